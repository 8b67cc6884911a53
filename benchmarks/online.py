"""The online learner beside Vowpal Wabbit, river and scikit-learn, all at their defaults."""

import re
import statistics
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
import psutil
from river import compose, datasets, linear_model, preprocessing
from sklearn import datasets as bundled
from sklearn.linear_model import LogisticRegression, SGDClassifier

import streamopt as so
from benchmarks.harness import Figure, best_time, data_file
from benchmarks.online_peers import Stream, our_losses, peer_losses
from benchmarks.online_shapes import records, serving, shapes
from streamopt.river import Classifier


def _from_frame(name: str, frame: pd.DataFrame, target: pd.Series, task: str = "binary") -> Stream:
    return Stream(name, task, frame.to_dict("records"), target.tolist())


def _from_river(name: str, dataset: datasets.base.Dataset, task: str) -> Stream:
    records, targets = zip(*dataset, strict=True)
    return Stream(name, task, list(records), list(targets))


def _from_sklearn(name: str, task: str) -> Stream:
    X, y = getattr(bundled, f"load_{name}")(return_X_y=True, as_frame=True)
    return _from_frame(name, X, y, task)


def _public_streams() -> Iterator[Stream]:
    elec = pd.read_csv(data_file("elec.csv"))
    yield _from_frame("elec", elec, elec.pop("class"))
    flights = pd.read_csv(data_file("flights2013.csv.gz")).drop(columns=["arr_delay", "dep_delay"])
    yield _from_frame("flights", flights, flights.pop("delayed"))
    X, y = bundled.load_svmlight_file(data_file("a9a"))
    rows = [dict.fromkeys(map(str, row), 1) for row in np.split(X.indices, X.indptr[1:-1])]
    yield Stream("a9a", "binary", rows, (y > 0).tolist(), is_scaled=True, matrix=X)
    lines = [
        line.split("\t", 1)
        for line in data_file("SMSSpamCollection").read_text().split("\n")
        if line
    ]
    words = [dict.fromkeys(re.findall(r"\w+", text.lower()), 1) for _, text in lines]
    yield Stream("SMS", "binary", words, [label == "spam" for label, _ in lines], is_scaled=True)


def _beside_best_peer(stream: Stream) -> Figure:
    means = {peer: float(losses.mean()) for peer, losses in peer_losses(stream).items()}
    best, unit = (
        min(means, key=lambda peer: means[peer]),
        "MSE" if stream.task == "regression" else "log loss",
    )
    others = ", ".join(f"{peer} {mean:.4g}" for peer, mean in means.items() if peer != best)
    return Figure(stream.name, our_losses(stream).mean(), best, means[best], unit, remark=others)


def public_streams() -> Iterator[Figure]:
    figures = []
    for stream in _public_streams():
        figures.append(_beside_best_peer(stream))
        yield figures[-1]
    ours = statistics.geometric_mean(figure.ours for figure in figures)
    theirs = statistics.geometric_mean(figure.theirs for figure in figures)
    yield Figure("geometric mean of the four", ours, "best on each", theirs, "log loss")


def packaged_streams() -> Iterator[Figure]:
    streams = [
        _from_river("TrumpApproval", datasets.TrumpApproval(), "regression"),
        _from_river("ChickWeights", datasets.ChickWeights(), "regression"),
        _from_sklearn("diabetes", "regression"),
        _from_river("ImageSegments", datasets.ImageSegments(), "multiclass"),
        _from_sklearn("digits", "multiclass"),
        _from_river("Phishing", datasets.Phishing(), "binary"),
        _from_river("Shuttle", datasets.Shuttle(), "binary"),
        _from_sklearn("breast_cancer", "binary"),
    ]
    yield from map(_beside_best_peer, streams)


def _correlated(rows: int, columns: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Columns whose neighbours correlate at 0.8, and the same with scales and offsets."""
    plain = rng.normal(size=(columns, rows))
    for j in range(1, columns):
        plain[j] = 0.8 * plain[j - 1] + 0.6 * plain[j]
    scales = np.geomspace(0.1, 10, columns)
    return plain.T, np.ascontiguousarray((plain.T + rng.normal(0, 2, columns)) * scales)


def _labels(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (scores + rng.logistic(size=len(scores)) > 0).astype(int)


def _awkward_streams(rows: int = 10_000) -> Iterator[Stream]:
    rng = np.random.default_rng(11)

    def stream(name: str, X: np.ndarray, y: np.ndarray, task: str = "binary") -> Stream:
        return _from_frame(name, pd.DataFrame(X).add_prefix("x"), pd.Series(y), task)

    plain, coef = rng.normal(size=(rows, 12)), rng.normal(0, 0.5, 12)
    heavy = rng.standard_t(1.5, plain.shape)
    yield stream("heavy tails", heavy, _labels(heavy @ coef, rng))
    skewed = np.hstack([np.exp(2 * plain[:, :2]), plain[:, 2:]])
    yield stream("two skewed amounts", skewed, _labels(skewed @ coef, rng))
    yield stream("nearly separable", plain, _labels(plain @ coef * 30, rng))
    yield stream("a rare class", plain, _labels(plain @ coef - 6, rng))
    scores = plain @ rng.normal(0, 0.6, (12, 20)) + rng.gumbel(size=(rows, 20))
    yield stream("20 classes", plain, scores.argmax(axis=1), "multiclass")
    wandering = (plain * rng.normal(0, 0.02, plain.shape).cumsum(axis=0)).sum(axis=1)
    yield stream("wandering coefficients", plain, wandering + rng.normal(size=rows), "regression")


def awkward_streams() -> Iterator[Figure]:
    yield from map(_beside_best_peer, _awkward_streams())


def steady() -> Iterator[Figure]:
    rng, rows = np.random.default_rng(0), 1_000_000
    plain, X = _correlated(rows + 300_000, 50, rng)
    y = _labels(plain @ rng.normal(0, 0.3, 50), rng)
    learner = so.Learner("logistic")
    learner.learn(X[:rows], y[:rows])
    batch = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(X[:rows], y[:rows])
    chances = (model.predict_proba(X[rows:]) for model in (learner, batch))
    ours, theirs = (-np.log(own[np.arange(len(own)), y[rows:]]).mean() for own in chances)
    remark = f"{ours / theirs - 1:+.4%}"
    yield Figure(
        "held out, after one pass over 1M × 50",
        ours,
        "batch optimum",
        theirs,
        "log loss",
        remark=remark,
    )


def abrupt_change() -> Iterator[Figure]:
    """Rows until the loss over 200 rows is within 0.05 of the truth's, over five streams."""
    before, after, window, excess = 10_000, 15_000, 200, {}
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, (old, new) = rng.normal(size=(before + after, 10)), rng.normal(0, 0.8, (2, 10))
        scores = np.concatenate([X[:before] @ old, X[before:] @ new])
        y = _labels(scores, rng)
        stream = _from_frame("abrupt", pd.DataFrame(X).add_prefix("x"), pd.Series(y))
        for name, losses in {"ours": our_losses(stream), **peer_losses(stream)}.items():
            excess.setdefault(name, []).append(
                (losses - np.logaddexp(0, scores) + y * scores)[before:]
            )
    rows = {}
    for name, runs in excess.items():
        recovered = np.convolve(np.mean(runs, axis=0), np.ones(window) / window, "valid") < 0.05
        rows[name] = int(recovered.argmax()) + window if recovered.any() else after
    ours, best = rows.pop("ours"), min(rows, key=lambda name: rows[name])
    yield Figure("recovery from new coefficients", ours, best, rows[best], "rows")


def _twenty_columns(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 20))
    return X, _labels(X @ rng.normal(0, 0.3, 20), rng)


def _rate(case: str, ours: float, peer: str, theirs: float) -> Figure:
    return Figure(case, ours / 1e6, peer, theirs / 1e6, "M rows/s", higher_is_better=True)


def _dicts_per_second(model: compose.Pipeline | Classifier, rows: int = 10_000) -> float:
    X, y = _twenty_columns(rows)
    pairs = list(
        zip(pd.DataFrame(X).add_prefix("x").to_dict("records"), (y > 0).tolist(), strict=True)
    )

    def predict_and_learn() -> None:
        for x, label in pairs:
            model.predict_proba_one(x)
            model.learn_one(x, label)

    return rows / best_time(predict_and_learn, enough=1.0)[0]


def speed() -> Iterator[Figure]:
    X, y = _twenty_columns(rows := 1_000_000)
    rates = {}
    for name in ("auto", "sgd"):
        so.Learner("logistic", name).learn(X[:100], y[:100])
        rates[name] = rows / best_time(lambda: so.Learner("logistic", name).learn(X, y))[0]  # noqa: B023
    for peer, shuffle in (
        ("SGDClassifier.partial_fit", True),
        ("the same with shuffle=False", False),
    ):
        fit = SGDClassifier(loss="log_loss", shuffle=shuffle).partial_fit
        theirs = rows / best_time(lambda: fit(X, y, classes=[0, 1]), enough=1.0)[0]  # noqa: B023
        yield _rate("the default on arrays, 20 columns", rates["auto"], peer, theirs)
        yield _rate("plain SGD on arrays, 20 columns", rates["sgd"], peer, theirs)
    theirs = _dicts_per_second(preprocessing.StandardScaler() | linear_model.LogisticRegression())
    yield _rate("the default on arrays, 20 columns", rates["auto"], "river", theirs)
    yield _rate(
        "predict and learn one dict, 20 keys", _dicts_per_second(Classifier()), "river", theirs
    )


def endless_tokens(rows: int = 100_000_000, chunk: int = 200_000) -> Iterator[Figure]:
    """Each row brings a number and five tokens that no row has had."""
    import pyarrow as pa

    rng, names, marks = np.random.default_rng(0), [f"token{j}" for j in range(5)], []
    learner = so.Learner("logistic", columns=so.Columns(categorical=names))
    for first in range(0, rows, chunk):
        x, tokens = (
            rng.normal(size=chunk),
            pa.array(np.arange(first, first + chunk)).cast(pa.string()),
        )
        table = pa.table({"x": x} | dict.fromkeys(names, tokens))
        y, start = _labels(x, rng), time.thread_time()
        learner.learn(table, y)
        marks.append((time.thread_time() - start, psutil.Process().memory_info().rss))
    tenth = len(marks) // 10
    early, late = np.median(marks[tenth : 2 * tenth], axis=0), np.median(marks[-tenth:], axis=0)
    case, peer = f"last tenth of {rows // 10**6}M rows of new tokens", "second tenth"
    yield _rate(case, chunk / late[0], peer, chunk / early[0])
    yield Figure(f"{case}, memory", late[1] / 2**20, peer, early[1] / 2**20, "MiB")


CASES = [public_streams, packaged_streams, awkward_streams, steady, abrupt_change]
CASES += [speed, shapes, records, serving, endless_tokens]
