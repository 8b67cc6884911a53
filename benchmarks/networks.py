"""Networks, polynomials and the scikit-learn estimators, each beside scikit-learn's own."""

import time
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, SGDClassifier
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import streamopt as so
from benchmarks.datasets import fashion_mnist, generate
from benchmarks.harness import Figure, best_time, data_file
from streamopt.sklearn import Classifier, Regressor

ACCURACY = 0.88
SEEDS = range(3)
MOST_EPOCHS = 40


def _time_by_epochs(epoch, accuracy):
    """Seconds of training until the test accuracy is reached. Testing is off the clock."""
    seconds = 0.0
    for _ in range(MOST_EPOCHS):
        seconds += best_time(epoch, repeats=1)[0]
        if accuracy() >= ACCURACY:
            return seconds
    return np.inf


def _time_in_batch(X, y, test, network):
    tested, reached = 0.0, np.inf

    def is_accurate(update):
        nonlocal tested, reached
        start = time.perf_counter()
        if np.mean(update.model.predict(test[0]) == test[1]) >= ACCURACY:
            reached = update.seconds - tested
        tested += time.perf_counter() - start
        return reached < np.inf

    so.fit(X, y, loss="logistic", hypothesis=network, callback=is_accurate)
    return reached


def _time_online(X, y, test, network):
    learner = so.Learner("logistic", hypothesis=network)
    return _time_by_epochs(
        lambda: learner.learn(X, y), lambda: np.mean(learner.predict(test[0]) == test[1])
    )


def _time_of_peer(X, y, test, seed):
    peer = MLPClassifier([128], random_state=np.random.RandomState(seed))
    epoch = partial(peer.partial_fit, X, y, classes=range(10))
    with config_context(assume_finite=True):  # `fit` would scan the images only once.
        return _time_by_epochs(epoch, lambda: peer.score(*test))


def fashion_network():
    """The median over seeds. The peer is given float32 images, on which it is quicker."""
    (X, y), test = fashion_mnist()
    single = X.astype(np.float32)
    theirs = np.median([_time_of_peer(single, y, test, seed) for seed in SEEDS])
    so.fit(X[:3000], y[:3000], loss="logistic", hypothesis=so.Network(128), max_iterations=1)
    so.Learner("logistic", hypothesis=so.Network(128)).learn(X[:100], y[:100])
    for regime, measure in ("batch", _time_in_batch), ("online", _time_online):
        times = [measure(X, y, test, so.Network(128, seed=seed)) for seed in SEEDS]
        case = f"Fashion-MNIST, 128 hidden units to {ACCURACY:.0%}, {regime}"
        remark = f"{min(times):.2f} to {max(times):.2f} s over the seeds"
        yield Figure(case, np.median(times), "MLPClassifier", theirs, remark=remark)


def _logistic_objective(model, coef, X, y):
    return log_loss(y, model.predict_proba(X)) + np.sum(coef**2) / (2 * len(y))


def _against_logistic(case, X, y, degree, solvers):
    """Against the quickest solver that comes within 1e-6 of our objective."""
    estimator = Classifier(hypothesis=so.Polynomial(degree) if degree > 1 else None)
    estimator.fit(X[:1000], y[:1000])
    ours, _ = best_time(lambda: estimator.fit(X, y), repeats=50)
    value, times = _logistic_objective(estimator, estimator.coef_, X, y), {}
    for solver in solvers:
        last = LogisticRegression(solver=solver, tol=1e-6, max_iter=5000)
        terms = PolynomialFeatures(degree, include_bias=False)
        peer = make_pipeline(terms, last) if degree > 1 else last
        with warnings.catch_warnings(action="ignore"):
            seconds, _ = best_time(lambda peer=peer: peer.fit(X, y), repeats=50)
        excess = _logistic_objective(peer, last.coef_, X, y) / value - 1
        times[f"scikit-learn {solver}"] = seconds, excess
    best = min(times, key=lambda name: (times[name][1] > 1e-6, times[name][0]))
    remark = f"peer's objective {times[best][1]:+.0e} relative to ours"
    return Figure(case, ours, best, times[best][0], remark=remark)


def polynomials():
    X, y = generate("squared", 200_000, 10, correlated=False)
    so.fit(X[:1000], y[:1000], hypothesis=so.Polynomial(3))
    ours, _ = best_time(lambda: so.fit(X, y, hypothesis=so.Polynomial(3)))
    peer = make_pipeline(PolynomialFeatures(3, include_bias=False), Ridge(alpha=0))
    theirs, _ = best_time(lambda: peer.fit(X, y))
    yield Figure("cubic least squares, 200k × 10", ours, "PolynomialFeatures + Ridge", theirs)
    X, y = generate("logistic", 200_000, 20)
    yield _against_logistic("quadratic logistic, 200k × 20", X, y, 2, ["newton-cholesky"])
    X, y = generate("logistic", 200_000, 20, correlated=False)
    case = "the same on independent, scaled columns"
    yield _against_logistic(case, X, y, 2, ["lbfgs", "newton-cholesky"])


def sparse_polynomial():
    X, y = load_svmlight_file(str(data_file("a9a")))
    yield _against_logistic("quadratic logistic, a9a, sparse", X, y, 2, ["newton-cg"])


def estimators():
    for rows, width in (1000, 10), (500_000, 100):
        shape, solvers = f"{rows:,} × {width}", ["newton-cholesky"] + ["lbfgs"] * (rows < 1e5)
        X, y = generate("logistic", rows, width)
        yield _against_logistic(f"Classifier.fit, {shape}", X, y, 1, solvers)
        X, y = generate("squared", rows, width)
        ours, _ = best_time(lambda X=X, y=y: Regressor().fit(X, y), repeats=50)
        peers = {"LinearRegression": LinearRegression(), "Ridge": Ridge(alpha=0)}
        times = {
            name: best_time(lambda peer=peer, X=X, y=y: peer.fit(X, y), repeats=50, enough=1)[0]
            for name, peer in peers.items()
        }
        best = min(times, key=times.get)
        yield Figure(f"Regressor.fit, {shape}", ours, best, times[best])
    X, y = generate("logistic", 1_000_000, 20, correlated=False)
    ours, _ = best_time(lambda: Classifier().partial_fit(X, y))
    theirs, _ = best_time(lambda: SGDClassifier("log_loss").partial_fit(X, y, [0, 1]))
    yield Figure("Classifier.partial_fit, 1M × 20", ours, "SGDClassifier", theirs)


def _rows(rows, width, store):
    random = np.random.default_rng(rows + width)
    if store == "sparse":
        return sparse.random_array((rows, width), density=30 / width, format="csr", rng=random)
    X = random.random((rows, width), np.float32 if "float32" in store else float)
    if store == "frame":
        return pd.DataFrame(X).add_prefix("x")
    return np.asfortranarray(X) if "Fortran" in store else X


def _barely_trained(X, classes, form):
    """Our estimator and its peer. The time to predict does not depend on the coefficients."""
    X, y = X[:300], np.arange(300) % (classes or 7)
    hypothesis, peer = None, LogisticRegression(max_iter=1) if classes else Ridge()
    if form == "quadratic":
        hypothesis, peer = so.Polynomial(2), make_pipeline(PolynomialFeatures(2), peer)
    elif form == "network":
        hypothesis, peer = so.Network(64), MLPClassifier([64], max_iter=1)
    kind = Classifier if classes else Regressor
    ours = kind(hypothesis=hypothesis, l2=0.1, solver="lbfgs", max_iterations=1)
    with warnings.catch_warnings(action="ignore"):
        return ours.fit(X, y), peer.fit(X, y)


def _quickest_call(method, X):
    method(X)
    time.sleep(0.15)  # BLAS's threads spin for a while after the other side's call.
    return 1000 * best_time(partial(method, X), repeats=200, enough=0.2)[0]


# Rows, columns, how they are stored, classes (none in regression) and hypothesis.
PREDICTIONS = [
    (1, 30, "float64", 0, "linear"),
    (1, 30, "frame", 2, "linear"),
    (1, 200_000, "sparse", 12, "linear"),
    (1000, 30, "float64", 12, "linear"),
    (1000, 30, "float32", 2, "network"),
    (500_000, 60, "float32", 0, "linear"),
    (500_000, 60, "float32, Fortran order", 0, "linear"),
    (500_000, 60, "frame", 2, "linear"),
    (2000, 15_000, "float32", 2, "linear"),
    (300_000, 200_000, "sparse", 2, "linear"),
    (300_000, 60, "float64", 12, "linear"),
    (60_000, 60, "float32", 120, "linear"),
    (100_000, 16, "float64", 2, "quadratic"),
    (200_000, 60, "float64", 2, "network"),
    (200_000, 60, "float32", 2, "network"),
]


def predictions():
    for rows, width, store, classes, form in PREDICTIONS:
        X = _rows(max(rows, 300), width, store)
        pair, X = _barely_trained(X, classes, form), X[:rows]
        name = "predict_proba" if classes > 2 else "predict"
        ours, theirs = (_quickest_call(getattr(each, name), X) for each in pair)
        task = f"{classes} classes" if classes else "regression"
        case = f"`{name}`, {rows:,} × {width:,}, {store}, {form}, {task}"
        yield Figure(case, ours, "scikit-learn", theirs, "ms")


def wide_model_file():
    estimator, peer = _barely_trained(_rows(300, 1_000_000, "sparse"), 2, "linear")
    remark = "ours also holds the curvature, has a checksum, and is saved durably"
    with TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        pairs = {
            "save": (partial(estimator.model_.save, ours), partial(joblib.dump, peer, theirs)),
            "load": (partial(so.load, ours), partial(joblib.load, theirs)),
        }
        for name, pair in pairs.items():
            first, second = (1000 * best_time(work)[0] for work in pair)
            case = f"{name} a model of 1,000,000 features"
            yield Figure(case, first, "joblib", second, "ms", remark=remark)


CASES = [fashion_network, polynomials, sparse_polynomial, estimators, predictions, wide_model_file]
