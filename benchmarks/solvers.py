"""Exact least squares, one step of gradient descent, and evaluations on standard problems."""

from contextlib import contextmanager
from functools import partial

import numpy as np

import streamopt as so
from benchmarks.datasets import generate
from benchmarks.harness import Figure, best_time

ITERATIONS = 10


@contextmanager
def on_cluster(X, y):
    """The data in 16 chunks on two workers of one thread each."""
    import dask
    import dask.array as da
    from distributed import wait

    from streamopt.batch.cluster import connect

    with connect(workers=2) as client, client.as_current(), dask.config.set(scheduler=client):
        workers = sorted(client.scheduler_info()["workers"])

        def spread(array):
            parts = np.array_split(array, 16)
            held = [
                client.scatter(part, workers=workers[k % 2], hash=False, direct=True)
                for k, part in enumerate(parts)
            ]
            chunks = map(da.from_delayed, held, [part.shape for part in parts], [float] * 16)
            return client.persist(da.concatenate(list(chunks)))

        arrays = spread(X), spread(y)
        wait(arrays)
        yield arrays


def exact_beside(peer, fit_peer, X, y, given, case):
    """Both answers are scored by the same mean squared error."""
    ours, model = best_time(lambda: so.fit(*given, loss="squared", solver="exact"), enough=30)
    theirs, other = best_time(lambda: fit_peer(*given), repeats=2, enough=30)
    error, peer_error = (
        np.mean(np.square(X @ coef + intercept - y))
        for coef, intercept in ((model.coef, model.intercept), (other.coef_, other.intercept_))
    )
    remark = f"peer's error is {peer_error / error - 1:+.0e} relative to ours"
    return Figure(f"exact, 1M × 100, {case}", ours, peer, theirs, remark=remark)


def exact_in_process():
    from sklearn.linear_model import LinearRegression

    X, y = generate("squared")
    yield exact_beside("scikit-learn", LinearRegression().fit, X, y, (X, y), "in process")


def exact_on_cluster():
    from dask_ml.linear_model import LinearRegression

    X, y = generate("squared")
    # Newton's method is dask-ml's fastest here, since one step solves a quadratic.
    peer = LinearRegression(solver="newton", C=1e12)
    with on_cluster(X, y) as held:
        yield exact_beside("dask-ml newton", peer.fit, X, y, held, "2 workers")


def descent_step():
    """The cost of the iterations after the first, which leaves out each side's set-up."""
    from dask_glm.algorithms import gradient_descent

    def peer_seconds(iterations):
        return best_time(lambda: gradient_descent(X, y, max_iter=iterations, tol=0), repeats=2)[0]

    with on_cluster(*generate("logistic")) as (X, y):
        model = so.fit(X, y, loss="logistic", solver="gd", tol=0, max_iterations=1 + ITERATIONS)
        gradient_descent(X, y, max_iter=1)
        theirs = (peer_seconds(1 + ITERATIONS) - peer_seconds(1)) / ITERATIONS
    first, last = model.report.history[-1 - ITERATIONS], model.report.history[-1]
    yield Figure(
        "one gd iteration, logistic, 1M × 100, 2 workers",
        (last.seconds - first.seconds) / ITERATIONS,
        "dask-glm",
        theirs,
        remark=f"{(last.passes - first.passes) / ITERATIONS:.1f} passes per iteration",
    )


def evaluations():
    from scipy.optimize import minimize, rosen, rosen_der

    for solver, method in (("bfgs", "BFGS"), ("lbfgs", "L-BFGS-B")):
        for start in ([-1.2, 1.0], [0.0] * 30):
            ours = so.minimize(rosen, start, rosen_der, solver=solver)
            theirs = minimize(rosen, start, jac=rosen_der, method=method)
            yield Figure(
                f"{solver}, Rosenbrock in {len(start)} dimensions",
                ours.evaluations,
                f"SciPy {method}",
                theirs.nfev,
                unit="evaluations",
                remark=f"final values {ours.value:.0e} and {theirs.fun:.0e}",
            )


def own_work():
    """A function so cheap that the solver's own work shows. Each side has its default stop."""
    from scipy.optimize import minimize

    for size in (10, 300_000):
        curvatures, start = np.geomspace(1, 100, size), np.ones(size)

        def bowl(x, curvatures=curvatures):
            gradient = curvatures * x
            return 1 + gradient @ x / 2, gradient

        for solver, method in [("lbfgs", "L-BFGS-B")] + [("bfgs", "BFGS")] * (size == 10):
            ours, found = best_time(partial(so.minimize, bowl, start, True, solver=solver), 20, 1)
            theirs, other = best_time(
                partial(minimize, bowl, start, jac=True, method=method), 20, 1
            )
            yield Figure(
                f"{solver}, a quadratic in {size:,} dimensions",
                ours,
                f"SciPy {method}",
                theirs,
                remark=f"above the minimum by {found.value - 1:.0e} and {other.fun - 1:.0e}",
            )


CASES = [exact_in_process, exact_on_cluster, descent_step, evaluations, own_work]
