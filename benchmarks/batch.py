"""Logistic regression on a million rows: in process, on a cluster, and pass by pass."""

import os
import tempfile
import tracemalloc
import warnings
from functools import cache

import numpy as np

import streamopt as so
from benchmarks import datasets
from benchmarks.harness import Figure, best_time
from benchmarks.races import objective, race
from streamopt.batch.rowset import RowSet
from streamopt.batch.shards import open_dataset
from streamopt.compiled import kernel
from streamopt.threads import map_on_threads
from streamopt.vectors import WIDE, load8, pointer, prefetch, total, zeros8

CHUNKS = 16
KINDS = {"correlated": True, "independent": False}


@cache
def headline(kind):
    """The data, its scoring function and the optimal objective, from exact Newton steps."""
    X, y = datasets.generate("logistic", correlated=KINDS[kind])

    def score(fitted):
        return objective("logistic", X, y, *fitted, l2=1 / len(y))

    best = so.fit(X, y, solver="newton", tol=1e-15, client=False)
    return X, y, score, score((best.coef, best.intercept))


def ours(X, y, **options):
    model = so.fit(X, y, loss="logistic", **options)
    return model.coef, model.intercept


def scikit_learn(X, y, solver, tol):
    from sklearn.linear_model import LogisticRegression

    peer = LogisticRegression(solver=solver, tol=tol, max_iter=200).fit(X, y)
    return peer.coef_, peer.intercept_


def scikit_learn_entries(X, y, solvers):
    """Each solver from a loose tolerance to a tight one; the first that is accurate counts."""
    return {
        f"scikit-learn {solver}": [
            lambda solver=solver, tol=tol: scikit_learn(X, y, solver, tol)
            for tol in (1e-3, 1e-4, 1e-6, 1e-8)
        ]
        for solver in solvers
    }


def in_process():
    for kind in KINDS:
        X, y, score, best = headline(kind)
        # On correlated columns lbfgs needs hundreds of passes, many times Newton's time.
        peers = scikit_learn_entries(
            X, y, ["newton-cholesky"] + ["lbfgs"] * (kind == "independent")
        )
        passes = so.fit(X, y).report.passes
        case = f"logistic, 1M × 100, {kind} ({passes:.2f} passes)"
        yield race(case, lambda X=X, y=y: ours(X, y), peers, score, best)


def persisted(client, X, y):
    import dask.array as da
    from distributed import wait

    rows = len(y) // CHUNKS
    with client.as_current(), warnings.catch_warnings(action="ignore"):
        lazy = client.persist([da.from_array(X, (rows, -1)), da.from_array(y, rows)])
        wait(lazy)
    return lazy


def on_cluster():
    from dask_ml.linear_model import LogisticRegression

    from streamopt.batch.cluster import connect

    def dask_ml(X, y, solver, tol):
        peer = LogisticRegression(solver=solver, tol=tol, max_iter=300).fit(X, y)
        return peer.coef_, peer.intercept_

    for kind in KINDS:
        X, y, score, best = headline(kind)
        with connect(workers=2, scheduler=None) as client, client.as_current():
            lazy = persisted(client, X, y)
            # ADMM and, on correlated columns, lbfgs take many times as long as these.
            peers = {
                f"dask-ml {solver}": [
                    lambda solver=solver, tol=tol, lazy=lazy: dask_ml(*lazy, solver, tol)
                    for tol in tols
                ]
                for solver, tols in {"newton": (0.1, 1e-2, 1e-4), "lbfgs": (1e-4,)}.items()
                if solver == "newton" or kind == "independent"
            }
            case = f"logistic, 1M × 100, {kind}, 2 workers"
            yield race(case, lambda lazy=lazy: ours(*lazy, client=client), peers, score, best)


def spark():
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import SparkSession

    from streamopt.batch.cluster import connect

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.memory": "6g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    for kind in KINDS:
        X, y, score, best = headline(kind)
        with tempfile.TemporaryDirectory() as folder, connect(workers=2, scheduler=None) as client:
            features = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
            table = pa.table({"x": features, "label": y})
            plain = {"compression": None, "use_dictionary": False}
            pq.write_table(
                table, f"{folder}/rows.parquet", row_group_size=len(y) // CHUNKS, **plain
            )
            frame = session.read.parquet(folder).select(
                array_to_vector("x").alias("features"), "label"
            )
            frame = frame.cache()
            frame.count()
            LogisticRegression(maxIter=3).fit(frame)  # Lets the JVM compile.
            lazy = persisted(client, X, y)

            def mllib(tol, frame=frame, l2=1 / X.shape[0]):
                peer = LogisticRegression(regParam=l2, standardization=False, tol=tol).fit(frame)
                return peer.coefficients.toArray(), peer.intercept

            peers = {"Spark MLlib local[2]": [lambda tol=tol: mllib(tol) for tol in (1e-6, 1e-8)]}
            case = f"logistic, 1M × 100, {kind}, 2 workers"
            yield race(case, lambda lazy=lazy: ours(*lazy, client=client), peers, score, best)
            frame.unpersist()
    session.stop()


@kernel
def _read(values):
    added, start = zeros8(), pointer(values)
    for i in range(0, len(values) - WIDE, WIDE):
        prefetch(start, i + 512)
        added = added + load8(start, i)
    return total(added)


def one_pass():
    from streamopt.batch.coordinates import Coordinates, measure
    from streamopt.batch.objective import Goal, Objective
    from streamopt.model import get_loss

    X, y = datasets.generate("logistic")
    parts = [part.ravel() for part in np.split(X, CHUNKS)]
    with open_dataset(X, y, classify=True, client=False) as data:
        rows = RowSet(data)
        coordinates = Coordinates.of(measure(rows), X.shape[1], 1, True, 0.0)
        f = Objective(rows, Goal(get_loss("logistic")), coordinates, len(y))
        seconds, _ = best_time(lambda: f.evaluate(np.full(coordinates.size, 0.01)), 20)
    reads = [lambda: map_on_threads(_read, parts), lambda: map_on_threads(np.sum, parts)]
    bare = min(best_time(read, 20)[0] for read in reads)
    rates = X.nbytes / 1e9 / seconds, X.nbytes / 1e9 / bare
    yield Figure("one pass, 1M × 100", rates[0], "a bare read", rates[1], "GB/s", True)

    so.fit(X, y)
    tracemalloc.start()
    so.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    remark = f"{peak / X.nbytes:.1%} of the data"
    yield Figure(
        "peak memory beyond the data", peak / 1e6, "the data", X.nbytes / 1e6, "MB", remark=remark
    )


def flights():
    X, y = datasets.flights_one_hot()

    def score(fitted):
        return objective("logistic", X, y, *fitted, l2=1 / len(y))

    peers = scikit_learn_entries(X, y, ["newton-cholesky"])
    best = score(ours(X, y, tol=1e-15))
    yield race("logistic, flights, one-hot CSR", lambda: ours(X, y), peers, score, best)


def shapes():
    """Other sizes, types and layouts, each from its own seed."""
    import pandas as pd

    cases = [
        (1000, 10, "float64", np.asarray),
        (20_000, 30, "float64", np.asarray),
        (3_000_000, 8, "float64", np.asarray),
        (500_000, 60, "float32", lambda X: X.astype(np.float32)),
        (500_000, 60, "Fortran order", np.asfortranarray),
        (500_000, 60, "pandas frame", pd.DataFrame),
        (40_000, 900, "float64", np.asarray),
    ]
    for seed, (rows, width, form, convert) in enumerate(cases, 1):
        X, y = datasets.generate("logistic", rows, width, seed=seed)
        given = convert(X)

        def score(fitted, X=np.asarray(given, float), y=y):  # noqa: B008
            return objective("logistic", X, y, *fitted, l2=1 / len(y))

        peers = scikit_learn_entries(given, y, ["newton-cholesky"] + ["lbfgs"] * (rows <= 20_000))
        best = score(ours(given, y, tol=1e-14))
        case = f"logistic, {rows:,} × {width}, {form}"
        yield race(case, lambda X=given, y=y: ours(X, y), peers, score, best)


CASES = [in_process, on_cluster, spark, one_pass, flights, shapes]
