"""Answers on real data beside statsmodels' and scikit-learn's."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import datasets, linear_model, svm

import streamopt as so
from tests.batch.reference import objective, objective_of, problem

pytestmark = pytest.mark.filterwarnings("error::streamopt.errors.ConvergenceWarning")


@pytest.mark.parametrize(
    ("name", "loss", "peer"),
    [
        ("longley", "squared", sm.OLS),
        ("spector", "logistic", sm.Logit),
        ("randhie", "poisson", sm.Poisson),
    ],
)
def test_coefficients_errors_and_intervals_match_statsmodels(name, loss, peer):
    data = getattr(sm.datasets, name).load_pandas()
    expected = peer(data.endog, sm.add_constant(data.exog)).fit(disp=0, tol=1e-13)
    table = so.fit(data.exog, data.endog, loss=loss, l2=0).coefficient_table(0.9)
    assert list(table["feature"][1:]) == list(data.exog.columns)
    assert_allclose(table["coef"], expected.params, rtol=1e-6, atol=1e-7)
    assert_allclose(table["standard_error"], expected.bse, rtol=1e-6)
    assert_allclose(np.c_[table["lower"], table["upper"]], expected.conf_int(0.1), 1e-6, 1e-7)


def test_softmax_matches_statsmodels():
    data = sm.datasets.anes96.load_pandas()
    expected = sm.MNLogit(data.endog, sm.add_constant(data.exog)).fit(disp=0, tol=1e-13)
    model = so.fit(data.exog, data.endog, loss="logistic", l2=0)
    table = np.column_stack([model.intercept, model.coef])
    assert_allclose(table[1:] - table[0], expected.params.T, atol=1e-6)
    # The peer fixes the first class at zero; ours sum to zero.
    centring = np.kron((np.eye(7) - 1 / 7)[:, 1:], np.eye(6))
    errors = np.sqrt(np.diag(centring @ np.asarray(expected.cov_params()) @ centring.T))
    assert_allclose(model.coefficient_table()["standard_error"], errors, rtol=1e-6)


@pytest.fixture(scope="module")
def a9a(data_folder):
    X, y = datasets.load_svmlight_file(data_folder / "a9a")
    X = sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)))
    return X, (y > 0).astype(float)


def assert_no_worse(model, peer, X, y, tolerance=1e-6):
    theirs = objective(model.loss.name, X, y, peer.coef_, peer.intercept_, model.l2, model.l1)
    assert objective_of(model, X, y) == pytest.approx(theirs, rel=tolerance)
    assert model.report.objective == pytest.approx(objective_of(model, X, y), rel=1e-10)


def test_logistic_on_a9a(a9a):
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(*a9a)
    assert_no_worse(so.fit(*a9a), peer, *a9a)


def test_l1_on_a9a_has_exact_zeros(a9a):
    options = {"l1_ratio": 1, "solver": "liblinear", "fit_intercept": False, "tol": 1e-6}
    if linear_model.LogisticRegression().l1_ratio is None:  # Older versions need the penalty named.
        options |= {"penalty": "l1", "l1_ratio": None}
    peer = linear_model.LogisticRegression(C=1 / (1e-3 * len(a9a[1])), **options).fit(*a9a)
    model = so.fit(*a9a, l1=1e-3, l2=0, intercept=False)
    assert_no_worse(model, peer, *a9a)
    assert np.count_nonzero(model.coef) <= np.count_nonzero(peer.coef_) + 2


def test_hinge_on_a9a(a9a):
    options = {"loss": "hinge", "fit_intercept": False, "tol": 1e-4, "max_iter": 10**6}
    peer = svm.LinearSVC(**options).fit(*a9a)
    assert_no_worse(so.fit(*a9a, loss="hinge", intercept=False), peer, *a9a, 1e-4)


def test_hinge_with_an_intercept_and_three_classes():
    X, y = datasets.load_iris(return_X_y=True)
    model = so.fit(X, y, loss="hinge")
    peers = [svm.SVC(kernel="linear", tol=1e-9).fit(X, y == k) for k in range(3)]
    coef, intercept = np.vstack([p.coef_ for p in peers]), np.hstack([p.intercept_ for p in peers])
    assert model.report.objective == pytest.approx(
        objective("hinge", X, y, coef, intercept, 1 / 150), 1e-5
    )
    assert_allclose(model.coef, coef, atol=1e-2)


@pytest.mark.parametrize(
    "load", [datasets.load_breast_cancer, datasets.load_wine, datasets.load_digits]
)
def test_logistic_on_raw_columns(load):
    X, y = load(return_X_y=True)
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert_no_worse(so.fit(X, y, loss="logistic"), peer, X, y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_elastic_net(form):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    peer = linear_model.ElasticNet(alpha=20, l1_ratio=0.9, tol=1e-12, max_iter=10**6).fit(X, y)
    model = so.fit(form(X), y, l1=18, l2=2)
    assert_allclose(model.coef, peer.coef_, atol=1e-7)
    assert ((model.coef == 0) == (peer.coef_ == 0)).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_lasso_on_more_columns_than_rows(form):
    X, y = problem("squared", 100, 900)
    peer = linear_model.Lasso(alpha=0.3, tol=1e-10, max_iter=10**6).fit(X, y)
    assert_no_worse(so.fit(form(X), y, l1=0.3), peer, X, y)


def test_poisson_and_huber():
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    peer = linear_model.PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert_no_worse(so.fit(X, y, loss="poisson", l2=0.1), peer, X, y)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    peer = linear_model.HuberRegressor(alpha=0, tol=1e-10, max_iter=1000).fit(X, y)
    model = so.fit(X, y, loss=so.huber(peer.epsilon * peer.scale_))
    assert_allclose(model.predict(X), peer.predict(X), atol=0.05)


def test_flights_reaches_the_reference_objective(data_folder):
    columns = so.Columns(drop=["arr_delay", "dep_delay"])
    model = so.fit(data_folder / "flights2013.csv.gz", "delayed", columns=columns)
    assert len(model.coef) == 4166
    assert model.report.objective == pytest.approx(0.5138427566, abs=1e-10)
