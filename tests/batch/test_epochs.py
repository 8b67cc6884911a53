import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import streamopt as so
from tests.batch.reference import loss_for, objective_of, problem


@pytest.mark.parametrize("penalty", [{"l2": 0}, {"l2": 0.1}, {"l2": 0.02, "l1": 0.02}], ids=str)
@pytest.mark.parametrize("task", ["squared", "logistic", "softmax", "poisson", "huber", "hinge"])
def test_sgd_comes_near_the_same_optimum(task, penalty):
    X, y = problem(task, 1000)
    best = so.fit(X, y, loss=loss_for(task), **penalty)
    model = so.fit(X, y, loss=loss_for(task), solver="sgd", **penalty)
    assert model.report.converged
    assert model.report.objective == pytest.approx(objective_of(model, X, y))
    assert model.report.objective == pytest.approx(best.report.objective, rel=2e-4)


def test_an_exact_fit_converges():
    X, _ = problem("squared", 200, 2)
    model = so.fit(X, 7 + X @ [2, -3], solver="sgd")
    assert model.report.converged
    assert [*model.coef, model.intercept] == pytest.approx([2, -3, 7], abs=1e-2)


def test_weights_and_sparse_rows():
    X, y = problem("logistic", 1000)
    X, weights = sparse.csr_matrix(X.mean(axis=0) < X, dtype=float), np.where(y, 4.0, 0.5)
    best, model = (so.fit(X, y, weights=weights, l2=0.01, solver=s) for s in ("auto", "sgd"))
    assert model.report.objective == pytest.approx(best.report.objective, rel=2e-4)


def test_the_seed_settles_the_order_wherever_the_shards_are(client):
    X, y = problem("logistic", 600)
    lazy = da.from_array(X, chunks=(200, 4)), da.from_array(y, chunks=200)
    options = {"solver": "sgd", "batch_size": 8, "max_passes": 2}
    first = so.fit(*lazy, seed=1, **options)
    assert first.report.passes == 2
    assert_array_equal(so.fit(*lazy, seed=1, client=False, **options).coef, first.coef)
    assert (so.fit(*lazy, seed=2, **options).coef != first.coef).all()


def test_a_long_step_is_reported_as_divergence():
    with pytest.warns(so.ConvergenceWarning, match="smaller step"):
        model = so.fit(*problem("squared"), solver="sgd", step=10.0)
    assert model.report.reason == "diverged"
    assert np.isfinite(model.coef).all()
