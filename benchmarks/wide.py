"""Many columns: text, and dense data with about as many columns as rows or more."""

from functools import partial

from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from benchmarks import datasets
from benchmarks.losses import contest


def logistic_peers():
    return {
        f"scikit-learn {solver}": partial(_logistic, solver=solver)
        for solver in ("newton-cg", "lbfgs")
    }


def _logistic(tol, **options):
    return LogisticRegression(tol=tol, max_iter=500, **options)


def texts():
    return {
        "30,000 × 80,000 CSR": datasets.bags_of_words(30_000, 80_000, seed=21),
        "SMS word pairs, 5,574 × 50,502 CSR": datasets.sms_tfidf(),
    }


def logistic():
    """liblinear penalises its intercept, so it meets us without one."""
    for case, (X, y) in texts().items():
        yield contest(f"logistic, {case}", X, y, logistic_peers(), "logistic", 1 / len(y))
        options = {"solver": "liblinear", "dual": True, "fit_intercept": False, "random_state": 0}
        peers = {"liblinear dual": lambda tol, options=options: _logistic(100 * tol, **options)}
        case = f"logistic, {case}, no intercept"
        yield contest(case, X, y, peers, "logistic", 1 / len(y), intercept=False)
    for seed, (rows, width, kind) in enumerate([(1500, 6000, True), (30_000, 700, False)], 22):
        X, y = datasets.generate("logistic", rows, width, correlated=kind, seed=seed)
        case = f"logistic, {rows:,} × {width:,}, {'correlated' if kind else 'independent'}"
        yield contest(case, X, y, logistic_peers(), "logistic", 1 / rows)


def svm():
    options = {"loss": "hinge", "fit_intercept": False, "random_state": 0}
    peers = {"liblinear": lambda tol: LinearSVC(tol=100 * tol, **options)}
    dense = {
        f"{rows:,} × {width:,}, independent": datasets.generate("hinge", rows, width, False, seed)
        for seed, (rows, width) in enumerate([(1500, 6000), (1000, 10)], 24)
    }
    for case, (X, y) in (texts() | dense).items():
        case = f"linear SVM, {case}"
        yield contest(case, X, y, peers, "hinge", 1 / len(y), their_gap=1e-4, intercept=False)


def softmax():
    words, _ = datasets.bags_of_words(15_000, 40_000, seed=26)
    dense, _ = datasets.generate("logistic", 60_000, 120, correlated=False, seed=27)
    for case, X in {"15,000 × 40,000 CSR": words, "60,000 × 120, independent": dense}.items():
        y = datasets.several_classes(X, 12, seed=28)
        yield contest(
            f"softmax, 12 classes, {case}", X, y, logistic_peers(), "logistic", 1 / len(y)
        )


def ridge():
    def peers(*solvers):
        return {
            f"scikit-learn {solver}": lambda tol, solver=solver: Ridge(solver=solver, tol=tol)
            for solver in solvers
        }

    X, y = texts()["30,000 × 80,000 CSR"]
    case = "ridge, 30,000 × 80,000 CSR"
    yield contest(case, X, y, peers("lsqr", "sparse_cg"), "squared", 1 / len(y))
    for seed, (rows, width, kind) in enumerate([(1500, 6000, True), (12_000, 900, False)], 29):
        X, y = datasets.generate("squared", rows, width, correlated=kind, seed=seed)
        case = f"ridge, {rows:,} × {width:,}, {'correlated' if kind else 'independent'}"
        solvers = ["cholesky"] + ["lsqr"] * (not kind)
        yield contest(case, X, y, peers(*solvers), "squared", 1 / rows)


def sparse_lasso():
    X, y = datasets.sms_tfidf()
    options = {"l1_ratio": 1, "solver": "liblinear", "fit_intercept": False, "C": 3}
    peers = {"liblinear": partial(_logistic, **options)}
    case = "L1 logistic, SMS word pairs, 5,574 × 50,502 CSR, no intercept"
    yield contest(case, X, y, peers, "logistic", 0.0, 1 / 3 / len(y), intercept=False)


def lasso():
    """The penalty is a fifth of the one that leaves every coefficient at zero."""
    for seed, (rows, width) in enumerate([(1500, 8000), (300, 600)], 31):
        X, y = datasets.generate("squared", rows, width, seed=seed)
        l1 = abs(X.T @ (y - y.mean())).max() / rows / 5
        peers = {"scikit-learn": lambda tol, l1=l1: Lasso(l1, tol=tol)}
        case = f"lasso, {rows:,} × {width:,}, correlated"
        yield contest(case, X.copy("F"), y, peers, "squared", 0.0, l1)


CASES = [logistic, svm, softmax, ridge, sparse_lasso, lasso]
