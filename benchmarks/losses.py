"""The other losses and penalties, each beside the fastest peer that reaches the same objective."""

import time
import warnings

import numpy as np
from scipy import sparse

import streamopt as so
from benchmarks import datasets
from benchmarks.harness import Figure, best_time
from benchmarks.races import objective, race

TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)


def contest(case, X, y, peers, loss, l2, l1=0.0, their_gap=1e-6, **options):
    """`peers` maps a name to a function from a tolerance to an unfitted estimator."""

    def ours(tol=None):
        model = so.fit(X, y, loss=loss, l2=l2, l1=l1, tol=tol, **options)
        return model.coef, model.intercept

    def theirs(make, tol):
        peer = make(tol).fit(X, y)
        return peer.coef_, peer.intercept_

    def score(fitted):
        return objective(loss, X, y, *fitted, l2=l2, l1=l1)

    entries = {
        name: [lambda make=make, tol=tol: theirs(make, tol) for tol in TOLERANCES]
        for name, make in peers.items()
    }
    best = score(ours(1e-7 if loss == "hinge" else 1e-14))
    our_gap = 1e-5 if loss == "hinge" else 1e-8
    return race(case, ours, entries, score, best, our_gap, their_gap)


def poisson():
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import PoissonRegressor

    peers = {
        "scikit-learn newton-cholesky": lambda tol: PoissonRegressor(
            alpha=1e-6, solver="newton-cholesky", tol=tol
        ),
        "glum": lambda tol: GeneralizedLinearRegressor(
            family="poisson", alpha=1e-6, gradient_tol=tol
        ),
    }
    yield contest(
        "Poisson, 1M × 100", *datasets.generate("poisson", seed=1), peers, "poisson", 1e-6
    )


def huber():
    """scikit-learn fits the width too, so ours gets the width that it found.

    The columns are independent: on correlated ones the peer stops far from the optimum.
    """
    from sklearn.linear_model import HuberRegressor

    X, y = datasets.generate("huber", correlated=False, seed=2)
    start = time.perf_counter()
    peer = HuberRegressor(alpha=0).fit(X, y)
    theirs, width = time.perf_counter() - start, peer.epsilon * peer.scale_

    def score(fitted):
        return objective("huber", X, y / width, fitted[0] / width, fitted[1] / width)

    def ours():
        model = so.fit(X, y, loss=so.huber(width))
        return model.coef, model.intercept

    seconds, fitted = best_time(ours)
    assert score(fitted) <= score((peer.coef_, peer.intercept_)) * (1 + 1e-8)
    yield Figure("Huber, 1M × 100", seconds, "scikit-learn HuberRegressor", theirs)


def elastic_net_peers(l1, l2):
    from glum import GeneralizedLinearRegressor
    from skglm import GeneralizedLinearEstimator
    from skglm.datafits import Logistic
    from skglm.penalties import L1_plus_L2
    from skglm.solvers import ProxNewton

    alpha, ratio = l1 + l2, l1 / (l1 + l2)
    peers = {
        "glum": lambda tol: GeneralizedLinearRegressor(
            family="binomial", alpha=alpha, l1_ratio=ratio, gradient_tol=tol
        ),
        "skglm": lambda tol: GeneralizedLinearEstimator(
            Logistic(), L1_plus_L2(alpha, ratio), ProxNewton(tol=tol, fit_intercept=True)
        ),
    }
    X, y = datasets.generate("logistic", 100, 5)
    for form in (np.asarray, sparse.csc_matrix):  # skglm compiles on first use.
        peers["skglm"](1e-3).fit(form(X), y)
    return peers


def elastic_net():
    X, y = datasets.generate("logistic", 200_000, seed=3)
    peers = elastic_net_peers(3e-3, 1e-3)
    yield contest("elastic-net logistic, 200,000 × 100", X, y, peers, "logistic", 1e-3, 3e-3)
    # On raw, correlated columns this wide, the peers need minutes.
    X, y = datasets.generate("logistic", 5000, 2000, correlated=False, seed=4)
    X = np.asfortranarray(X)
    peers = elastic_net_peers(2e-2, 1e-3)
    yield contest("elastic-net logistic, 5,000 × 2,000", X, y, peers, "logistic", 1e-3, 2e-2)


def sparse_elastic_net():
    """liblinear has no elastic net, so it meets us on the pure L1 problem, without an intercept."""
    from sklearn.linear_model import LogisticRegression

    X, y = datasets.bags_of_words()
    peers = elastic_net_peers(1e-4, 1e-5)
    del peers["glum"]  # It would form the 50,000 × 50,000 Hessian.
    yield contest("elastic-net logistic, 100,000 × 50,000 CSR", X, y, peers, "logistic", 1e-5, 1e-4)
    options = {"C": 1e4 / len(y), "l1_ratio": 1, "solver": "liblinear", "fit_intercept": False}
    peers = {"liblinear": lambda tol: LogisticRegression(tol=tol, **options)}
    case = "L1 logistic, 100,000 × 50,000 CSR"
    yield contest(case, X, y, peers, "logistic", 0.0, 1e-4, intercept=False)


def svm():
    """liblinear gets its default 1,000 epochs on independent columns, where it does best."""
    from sklearn.svm import LinearSVC

    X, y = datasets.generate("hinge", correlated=False, seed=5)
    options = {"C": 1e4 / len(y), "loss": "hinge", "fit_intercept": False, "random_state": 0}
    peers = {"liblinear": lambda tol: LinearSVC(tol=100 * tol, **options)}
    case = "linear SVM, 1M × 100"
    yield contest(case, X, y, peers, "hinge", 1e-4, their_gap=1e-4, intercept=False)


def softmax():
    """Time to the objective at which scikit-learn's default stops, and then to the optimum."""
    from sklearn.linear_model import LogisticRegression

    (X, y), test = datasets.fashion_mnist()
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        peer = LogisticRegression().fit(X, y)
    theirs = time.perf_counter() - start
    reached = objective("logistic", X, y, peer.coef_, peer.intercept_, 1 / len(y))
    so.fit(X[:500], y[:500], loss="logistic", max_iterations=1)
    model = so.fit(X, y, loss="logistic")
    ours = next(entry.seconds for entry in model.report.history if entry.objective <= reached)
    remark = (
        f"to the peer's objective, {reached:.4f}; the optimum, {model.report.objective:.4f}, takes "
        f"{model.report.seconds:.1f} s and scores {np.mean(model.predict(test[0]) == test[1]):.1%}"
    )
    yield Figure("softmax, Fashion-MNIST", ours, "scikit-learn's default", theirs, remark=remark)


CASES = [poisson, huber, elastic_net, sparse_elastic_net, svm, softmax]
