"""Fit, predict and evaluate from each kind of frame and file, beside scikit-learn.

The peer reads files with polars, which is quicker than pandas, and LIBSVM with its own reader.
"""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import streamopt as so
from benchmarks.datasets import bags_of_words, generate
from benchmarks.harness import Figure, best_time

SIZES = (1000, 100_000)
NUMBERS = [f"x{place}" for place in range(10)]
LEVELS = {f"c{place}": count for place, count in enumerate((3, 12, 50, 200, 1000, 5000))}
READERS = {
    "CSV": ("data.csv", pl.read_csv),
    "gzipped CSV": ("data.csv.gz", pl.read_csv),
    "Parquet": ("data.parquet", pl.read_parquet),
    "JSON Lines": ("data.jsonl", pl.read_ndjson),
}


def mixed_table(rows):
    """Ten numeric columns, six of text with skewed levels, and the target `y`."""
    rng = np.random.default_rng(21)
    X, signal = generate("squared", rows, len(NUMBERS), seed=21)
    columns = dict(zip(NUMBERS, X.round(4).T, strict=True))
    for name, count in LEVELS.items():
        places = (count ** rng.random(rows)).astype(int)
        columns[name] = pl.Series([f"level {place}" for place in range(count)]).gather(places)
        signal += rng.normal(0, 0.5, count)[places]
    return pl.DataFrame(columns).with_columns(y=(signal > np.median(signal)).astype(int))


def write_table(table, path):
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(table.write_csv().encode(), 1))
    else:
        writers = {".csv": table.write_csv, ".parquet": table.write_parquet}
        writers.get(path.suffix, table.write_ndjson)(path)


def pipeline():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    steps = (StandardScaler(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), list(LEVELS))
    return make_pipeline(make_column_transformer(*steps), LogisticRegression(max_iter=1000))


def race(case, source, target, load, peer):
    """`load()` gives the peer its features and target, from the same `source` as ours."""
    from sklearn import metrics

    def their_scores():
        X, y = load()
        p = peer.predict_proba(X)[:, 1]
        return (
            metrics.log_loss(y, p),
            metrics.accuracy_score(y, p > 0.5),
            metrics.roc_auc_score(y, p),
        )

    def timed(work):
        seconds, result = best_time(work, repeats=1)
        if seconds < 1:  # A longer run gains little from being repeated.
            seconds, result = best_time(work, enough=0.3)
        return 1000 * seconds, result

    ours_fit, model = timed(partial(so.fit, source, target))
    ours_predict, _ = timed(partial(model.predict, source))
    ours_evaluate, scores = timed(partial(so.evaluate, model, source, target))
    their_fit, _ = timed(lambda: peer.fit(*load()))
    their_predict, _ = timed(lambda: peer.predict(load()[0]))
    their_evaluate, (their_loss, _, _) = timed(their_scores)
    remark = f"log loss {scores['loss']:.4f} against {their_loss:.4f}"
    yield Figure(f"`fit`, {case}", ours_fit, "scikit-learn", their_fit, "ms", remark=remark)
    yield Figure(f"`predict`, {case}", ours_predict, "scikit-learn", their_predict, "ms")
    yield Figure(f"`evaluate`, {case}", ours_evaluate, "scikit-learn", their_evaluate, "ms")


def with_target(read, *arguments):
    frame = read(*arguments)
    return frame, frame["y"]


def frames():
    for rows in SIZES:
        table = mixed_table(rows)
        for name, frame in (("pandas frame", table.to_pandas()), ("polars frame", table)):
            load = partial(with_target, lambda frame: frame, frame)
            yield from race(f"{name}, {rows:,} × 16", frame, "y", load, pipeline())


def tables():
    for rows in SIZES:
        table = mixed_table(rows)
        for name, (file_name, read) in READERS.items():
            with tempfile.TemporaryDirectory() as folder:
                write_table(table, path := Path(folder, file_name))
                load = partial(with_target, read, path)
                yield from race(f"{name}, {rows:,} × 16", path, "y", load, pipeline())


def libsvm():
    from sklearn.datasets import dump_svmlight_file, load_svmlight_file
    from sklearn.linear_model import LogisticRegression

    for rows in (1000, 50_000):
        X, y = bags_of_words(rows, seed=21)
        X.data[:] = np.random.default_rng(21).random(X.nnz).round(4)
        with tempfile.NamedTemporaryFile(suffix=".svm") as file:
            dump_svmlight_file(X, y, file.name, zero_based=False)
            load, peer = partial(load_svmlight_file, file.name), LogisticRegression(max_iter=1000)
            yield from race(f"LIBSVM, {rows:,} rows of 35 values", file.name, None, load, peer)


CASES = [frames, tables, libsvm]
