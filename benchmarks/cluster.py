"""What a cluster adds to a pass, and how a fit scales with workers, rows and network delay."""

import dataclasses
import json
import statistics
import subprocess
import sys

import dask.array as da
import numpy as np
from distributed import wait

import streamopt as so
from benchmarks.delay import address, delayed_network
from benchmarks.fleet import bare_read, echo, open_fleet
from benchmarks.harness import Figure, best_time
from benchmarks.races import objective, race
from streamopt.batch.shards import open_dataset

DELAY = 0.010


def _features(rows, width, seed):
    X = np.random.default_rng(seed).random((rows, width))
    X *= np.geomspace(0.1, 10, width)
    return X


def _labels(X, block_id=None):
    width = X.shape[1]
    slopes = np.random.default_rng(0).normal(size=width) * 6 / np.sqrt(width)
    signal = X @ (slopes / np.geomspace(0.1, 10, width)) - slopes.sum() / 2
    noise = np.random.default_rng([1, block_id[0]]).logistic(size=len(X))
    return (signal + noise > 0).astype(float)


def lazy_data(rows, chunks, width=100):
    """Uniform columns on scales from 0.1 to 10, generated where they are needed."""
    length = rows // chunks
    X = da.arange(chunks, chunks=1).map_blocks(
        lambda number: _features(length, width, int(number[0])),
        new_axis=1,
        chunks=(length, width),
        meta=np.empty((0, 0)),
    )
    return X, X.map_blocks(_labels, drop_axis=1, meta=np.empty(0))


def placed(client, rows, chunks):
    data = client.persist(list(lazy_data(rows, chunks)))
    wait(data)
    return data


def median_time(work, repeats):
    return statistics.median(best_time(work, 1)[0] for _ in range(repeats))


def _empty_pass(client, chunks):
    X, y = placed(client, 10 * chunks, chunks)
    coef = np.ones(101)
    with open_dataset(X, y) as data:
        data.sum(echo, coef)
        ours = median_time(lambda: data.sum(echo, coef), 50)
    futures = client.futures_of(X)
    theirs = median_time(lambda: client.gather(client.map(len, futures, pure=False)), 5)
    return Figure(
        f"empty pass, {chunks:,} chunks", 1e3 * ours, "a task per chunk", 1e3 * theirs, "ms"
    )


def empty_pass():
    with open_fleet() as fleet:
        fleet.fill(2)
        for chunks in (16, 1000):
            yield _empty_pass(fleet.client, chunks)


def _fit_time(client, rows):
    data = placed(client, rows, 16)
    so.fit(*data)
    seconds, model = best_time(lambda: so.fit(*data), 10, enough=4)
    assert model.report.converged
    with open_dataset(*data) as shards:
        reading, _ = best_time(lambda: shards.gather(bare_read))
    return seconds, reading, f"{model.report.passes:.2f}"


def scaling():
    with open_fleet() as fleet:
        fleet.fill(1)
        alone, reading_alone, _ = _fit_time(fleet.client, 4_000_000)
    with open_fleet() as fleet:
        fleet.fill(2)
        small, _, few = _fit_time(fleet.client, 400_000)
        large, reading, many = _fit_time(fleet.client, 4_000_000)
    remark = f"a bare read of the same bytes gains {reading_alone / reading:.2f}×"
    yield Figure(
        "logistic, 4M × 100, 2 workers", large, "streamopt, 1 worker", alone, remark=remark
    )
    remark = f"{large / small:.1f} times as long; {many} and {few} passes"
    yield Figure("ten times the rows", large, "streamopt, 400k × 100", small, remark=remark)


def slow_network():
    """The client and scheduler share one namespace, and each worker has its own."""
    with delayed_network(3, DELAY) as (hub, *workers):
        command = [*hub, sys.executable, "-m", "benchmarks.cluster", json.dumps(workers)]
        lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    for line in lines:
        figure = Figure(**json.loads(line))
        yield dataclasses.replace(figure, case=f"{figure.case}, {1e3 * DELAY:g} ms each way")


def _across_namespaces(prefixes):
    from dask_ml.linear_model import LogisticRegression

    with open_fleet(address(0)) as fleet:
        for prefix in prefixes:
            fleet.start(prefix)
        fleet.fill(len(prefixes))
        yield _empty_pass(fleet.client, 16)
        X, y = (each.compute(scheduler="threads") for each in lazy_data(1_000_000, 16))
        lazy = placed(fleet.client, 1_000_000, 16)

        def score(fitted):
            return objective("logistic", X, y, *fitted, l2=1 / len(y))

        def ours(*data, **options):
            model = so.fit(*data, **options)
            return model.coef, model.intercept

        def newton(tol):
            peer = LogisticRegression(solver="newton", tol=tol).fit(*lazy)
            return peer.coef_, peer.intercept_

        best = score(ours(X, y, solver="newton", tol=1e-15, client=False))
        peers = {"dask-ml newton": [lambda tol=tol: newton(tol) for tol in (0.1, 1e-2, 1e-4)]}
        yield race("logistic, 1M × 100, 2 workers", lambda: ours(*lazy), peers, score, best)


CASES = [empty_pass, scaling, slow_network]

if __name__ == "__main__":
    for result in _across_namespaces(json.loads(sys.argv[1])):
        print(json.dumps(dataclasses.asdict(result)), flush=True)
