"""Wide data, which dual ascent or a diagonal solves, against closed forms and other methods."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.preprocessing import PolynomialFeatures

import streamopt as so
from tests.batch.reference import loss_for, objective, objective_of, problem, row_losses

pytestmark = pytest.mark.filterwarnings("error::streamopt.errors.ConvergenceWarning")

FORMS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "sparse": sparse.csr_array,
}


def is_dual(model):
    return "duality gap" in model.report.message


def words(rows=300, width=1500, seed=0):
    random = np.random.default_rng(seed)
    X = (random.random((rows, width)) < 2 / np.arange(2, width + 2)).astype(float)
    score = X @ random.standard_normal(width)
    return X, (score > np.median(score)).astype(float)


@pytest.mark.parametrize("form", FORMS)
def test_ridge_matches_the_kernel_form(form):
    X, y = problem("squared", 50, 2400)
    X = X.astype(np.float32).astype(float)
    centred = X - X.mean(axis=0)
    shares = np.linalg.solve(centred @ centred.T + 50 * 3.0 * np.eye(50), y - y.mean())
    model = so.fit(FORMS[form](X), y, l2=3.0, tol=1e-13)
    assert is_dual(model)
    assert_allclose(model.coef, centred.T @ shares, atol=1e-8)
    assert model.intercept == pytest.approx(y.mean() - X.mean(axis=0) @ model.coef, abs=1e-5)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    task=st.sampled_from(["logistic", "poisson", "huber", "softmax", "squared"]),
    intercept=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_weights_and_offsets_give_newtons_answer(task, intercept, seed):
    random = np.random.default_rng(seed)
    X, y = problem(task, 40, 280, seed)
    budget = {"max_seconds": 100}  # which keeps the squared loss from the exact solver
    weights = random.exponential(size=40) * (np.arange(40) % 7 > 0)
    offset = None if task == "softmax" else random.standard_normal(40)
    options = {"weights": weights, "offset": offset, "intercept": intercept, "l2": 1.0} | budget

    model, newton = (
        so.fit(X, y, loss=loss_for(task), solver=name, **options) for name in ("auto", "newton")
    )
    raw = X @ model.coef.T + model.intercept + (0 if offset is None else offset)
    reached = np.average(row_losses(loss_for(task), y, raw), weights=weights)
    reached += np.sum(model.coef**2) / 2
    assert model.report.objective == pytest.approx(reached, rel=1e-9)
    assert reached <= newton.report.objective * (1 + 1e-9)


def test_hinge_matches_the_quadratic_programme():
    X, y = words(40, 400)
    signs, l2 = 2 * y - 1, 0.3
    kernel = np.outer(signs, signs) * (X @ X.T) / (l2 * 40)
    dual = optimize.minimize(
        lambda shares: (shares @ kernel @ shares / 2 - shares.sum(), kernel @ shares - 1),
        np.zeros(40),
        jac=True,
        bounds=[(0, 1)] * 40,
        constraints={"type": "eq", "fun": signs.dot, "jac": lambda _: signs},
        tol=1e-13,
    )
    model = so.fit(sparse.csr_array(X), y, loss="hinge", l2=l2)
    assert objective_of(model, X, y) == pytest.approx(-dual.fun / 40, rel=1e-7)


def test_a_huge_column_beside_words_does_not_slow_the_fit():
    X, y = words()
    plain = so.fit(sparse.csr_array(X), y)
    X[:, 7] = 1e6 + 1e4 * (y + np.random.default_rng(1).standard_normal(len(y)))
    model = so.fit(sparse.csr_array(X), y)
    assert is_dual(model)
    assert model.report.passes < 3 * plain.report.passes
    best = so.fit(X, y, solver="newton")
    assert objective_of(model, X, y) == pytest.approx(best.report.objective, rel=1e-8)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_budgets_and_callbacks_hold(loss):
    X, y = words()
    for reason, rule in {
        "max-passes": {"max_passes": 12},
        "max-iterations": {"max_iterations": 1},
        "callback": {"callback": lambda update: update.passes > 4},
    }.items():
        model = so.fit(X, y, loss=loss, **rule)
        assert model.report.reason == reason
        assert model.report.passes <= rule.get("max_passes", 20)
        assert model.report.objective == pytest.approx(objective_of(model, X, y))
        assert model.report.objective < 0.9 * model.report.history[0].objective


@pytest.mark.parametrize("task", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize("form", ["rows", "columns", "sparse"])
def test_a_lasso_on_a_working_set_meets_the_conditions_for_every_column(task, form):
    X, y = problem(task, 150, 700)
    X, l1 = X / X.std(axis=0), 0.06
    model = so.fit(FORMS[form](X), y, loss=loss_for(task), l1=l1, l2=0, tol=1e-15)
    fitted = model.predict(X)[:, None] if task == "squared" else model.predict_proba(X)
    wanted = y[:, None] if task == "squared" else y[:, None] == model.classes
    coef = np.atleast_2d(model.coef)
    slopes = ((fitted - wanted).T @ X / 150)[-len(coef) :]
    assert 0 < np.count_nonzero(coef) < 150
    assert_allclose(slopes[coef != 0], -l1 * np.sign(coef[coef != 0]), atol=1e-6)
    assert np.abs(slopes).max() <= l1 + 1e-6


def test_a_working_set_spans_numbers_and_levels():
    random = np.random.default_rng(3)
    frame = pd.DataFrame({"a": random.normal(size=900), "b": random.normal(size=900)})
    frame["level"] = [f"v{number}" for number in random.zipf(1.1, 900) % 700]
    y = frame["b"] + 3 * (frame["level"] == "v1") + random.normal(size=900)
    model, whole = (so.fit(frame, y, l1=0.003, solver=name) for name in ("auto", "lbfgs"))
    assert len(model.coef) > 300
    assert_allclose(model.coef, whole.coef, atol=1e-5)


def test_a_start_is_kept_if_near_and_never_made_worse():
    X, y = words()
    first = so.fit(X, y)
    assert so.fit(X, y, init=first).report.passes < first.report.passes / 2
    other = so.fit(X, y, l2=2 * first.l2)
    cut_short = so.fit(X, y, init=other, max_iterations=1)
    assert cut_short.report.objective <= objective(
        "logistic", X, y, other.coef, other.intercept, first.l2
    ) * (1 + 1e-12)


@pytest.mark.parametrize("form", ["rows", "sparse"])
def test_a_wide_polynomial_matches_its_terms_written_out(form):
    X, y = words(120, 40)
    terms = PolynomialFeatures(2, include_bias=False).fit_transform(X)
    model = so.fit(FORMS[form](X), y, hypothesis=so.Polynomial(2), tol=1e-13)
    assert_allclose(model.coef, so.fit(terms, y, solver="newton").coef, atol=1e-5)


def test_a_cluster_gives_the_same_answer(client):
    X, y = words()
    remote, local = (so.fit(sparse.csr_array(X), y, client=each) for each in (client, False))
    assert is_dual(remote)
    assert_allclose(remote.coef, local.coef, atol=1e-9)


@pytest.mark.parametrize("overlap", [0.0, 0.999])
def test_many_dense_columns_reach_the_optimum_correlated_or_not(overlap):
    random = np.random.default_rng(2)
    X = random.standard_normal((3000, 310))
    y = X @ random.standard_normal(310) + random.standard_normal(3000)
    X[:, 1:] = overlap * X[:, :-1].cumsum(axis=1) + (1 - overlap) * X[:, 1:]
    model = so.fit(X, y, l2=1e-4)
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + 0.3 * np.eye(310), centred.T @ y)
    assert_allclose(model.coef, expected, atol=1e-5 * np.abs(expected).max())
    assert model.report.passes < 40
