"""The online learner's speed on many shapes of input, beside the fastest peer for each."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from river import linear_model, preprocessing
from scipy import sparse
from sklearn.linear_model import SGDClassifier, SGDRegressor

import streamopt as so
from benchmarks.harness import Figure, best_time
from streamopt.river import Classifier, Regressor

_PEER = "SGD partial_fit, unshuffled"


def _seconds(work: Callable[[], Any]) -> float:
    work()
    return best_time(work, repeats=3, enough=0.5)[0]


def _tokens(rows: int, each: int, rng: np.random.Generator, width: int = 1 << 18) -> Any:
    columns = (width * rng.random(rows * each) ** 3).astype(np.int32)
    starts = np.arange(0, rows * each + 1, each, dtype=np.int32)
    X = sparse.csr_array((np.ones(rows * each), columns, starts), (rows, width))
    X.sum_duplicates()
    return X


def _targets(X: Any, classes: int, rng: np.random.Generator) -> np.ndarray:
    """Amounts if there are no classes."""
    scores = X @ rng.normal(size=(X.shape[1], max(classes, 1)))
    noisy = scores / scores.std() + rng.gumbel(size=scores.shape)
    return noisy.argmax(axis=1) if classes else noisy[:, 0]


def _ours(optimizer: str, batches: list[Any], classes: int) -> so.Learner:
    named = range(classes) if classes else None
    learner = so.Learner("logistic" if classes else "squared", optimizer, classes=named)
    for X, y in batches:
        learner.learn(X, y)
    return learner


def _theirs(batches: list[Any], classes: int) -> Any:
    peer = SGDClassifier("log_loss", shuffle=False) if classes else SGDRegressor(shuffle=False)
    for X, y in batches:
        peer.partial_fit(X, y, *[np.arange(classes)] * bool(classes))
    return peer


def shapes() -> Iterator[Figure]:
    rng = np.random.default_rng(3)
    tall, tokens = rng.normal(size=(200_000, 20)), _tokens(200_000, 40, rng)
    for case, X, classes, size in (
        ("20 columns, float32 in Fortran order", np.asfortranarray(tall, np.float32), 2, None),
        ("20 columns, a frame", pd.DataFrame(tall).add_prefix("x"), 2, None),
        ("20 columns, regression", tall, 0, None),
        ("20 columns, 10 classes", tall[:50_000], 10, None),
        ("20 columns, batches of 32", tall[:6400], 2, 32),
        ("100 columns", rng.normal(size=(50_000, 100)), 2, None),
        ("1,000 columns", rng.normal(size=(10_000, 1000)), 2, None),
        ("40 of 262,144 sparse columns", tokens, 2, None),
    ):
        y, rows = _targets(X if sparse.issparse(X) else np.asarray(X), classes, rng), X.shape[0]
        cuts = range(0, rows, size or rows)
        batches = [(X[i : i + size], y[i : i + size]) for i in cuts] if size else [(X, y)]
        theirs = _seconds(partial(_theirs, batches, classes))
        auto, sgd = (_seconds(partial(_ours, name, batches, classes)) for name in ("auto", "sgd"))
        remark = f"our plain SGD: {theirs / sgd:.2g}×"
        yield Figure(case, auto / rows * 1e6, _PEER, theirs / rows * 1e6, "µs a row", remark=remark)


def _one_by_one(make: Callable[[], Any], xs: list[Any], ys: list[Any]) -> None:
    model = make()
    predict = model.predict_one if isinstance(ys[0], float) else model.predict_proba_one
    for x, y in zip(xs, ys, strict=True):
        predict(x)
        model.learn_one(x, y)


def records(rows: int = 5000) -> Iterator[Figure]:
    """Each record is predicted and then learned. river's numbers go through its scaler."""
    rng = np.random.default_rng(4)
    X, tokens = rng.normal(size=(rows, 8)), _tokens(rows, 15, rng, 10_000)
    numbers = pd.DataFrame(X).add_prefix("x").to_dict("records")
    words = [{f"w{j}": 1 for j in row} for row in np.split(tokens.indices, tokens.indptr[1:-1])]

    def scaled(kind: Any) -> Callable[[], Any]:
        return lambda: preprocessing.StandardScaler() | kind()

    for case, xs, y, ours, peer in (
        (
            "8 numbers, regression",
            numbers,
            _targets(X, 0, rng),
            Regressor,
            scaled(linear_model.LinearRegression),
        ),
        (
            "8 numbers, 5 classes",
            numbers,
            _targets(X, 5, rng),
            Classifier,
            scaled(linear_model.SoftmaxRegression),
        ),
        (
            "15 words",
            words,
            _targets(tokens, 2, rng) > 0,
            Classifier,
            linear_model.LogisticRegression,
        ),
    ):
        own, theirs = (
            _seconds(partial(_one_by_one, make, xs, y.tolist())) for make in (ours, peer)
        )
        yield Figure(
            f"one dict of {case}", own / rows * 1e6, "river", theirs / rows * 1e6, "µs a row"
        )


def serving() -> Iterator[Figure]:
    rng = np.random.default_rng(5)
    tables = {"20 columns": rng.normal(size=(200_000, 20)), "sparse": _tokens(50_000, 40, rng)}
    for name, X in tables.items():
        batches = [(X, _targets(X, 2, rng))]
        learner, peer = _ours("auto", batches, 2), _theirs(batches, 2)
        with tempfile.TemporaryDirectory() as folder:
            own, theirs = Path(folder, "ours"), Path(folder, "theirs")
            for action, ours, tool, other in (
                (
                    "predict",
                    partial(learner.predict_proba, X),
                    "SGDClassifier",
                    partial(peer.predict_proba, X),
                ),
                ("save", partial(learner.save, own), "joblib", partial(joblib.dump, peer, theirs)),
                ("load", partial(so.Learner.load, own), "joblib", partial(joblib.load, theirs)),
            ):
                times = _seconds(ours) * 1e3, _seconds(other) * 1e3
                yield Figure(f"{action}, {name}", times[0], tool, times[1], "ms")
