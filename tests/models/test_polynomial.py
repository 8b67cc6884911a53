import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import PolynomialFeatures

import streamopt as so
from streamopt.data import Block
from streamopt.data.arrays import bare_block, csr
from tests.models.problems import TASKS, curved, mean_loss, mixed_frame


def expanded(polynomial, block):
    tiles = list(polynomial.expand(block))
    return np.vstack([t.dense if t.sparse is None else t.sparse.toarray() for t in tiles])


@given(st.integers(1, 6), st.integers(1, 5), st.integers(0, 30), st.booleans())
def test_terms_and_names_are_those_of_scikit_learn(columns, degree, rows, is_sparse):
    random = np.random.default_rng(rows)
    X = random.normal(size=(rows + 1, columns)) * (random.random((rows + 1, columns)) < 0.6)
    peer, polynomial = PolynomialFeatures(degree, include_bias=False), so.Polynomial(degree)
    expected, polynomial = peer.fit_transform(X)[:rows], polynomial.over(columns)
    block = bare_block(sparse.csr_array(X[:rows]) if is_sparse else X[:rows])
    np.testing.assert_allclose(expanded(polynomial, block), expected)
    names = polynomial.feature_names([f"x{j}" for j in range(columns)], 1)
    assert names == [name.replace(" ", "*") for name in peer.get_feature_names_out()]


@given(st.permutations(range(5)), st.integers(0, 5), st.integers(1, 4))
def test_terms_keep_their_values_among_more_columns(order, count, degree):
    X, columns = np.random.default_rng(0).normal(size=(2, 5)), np.array(order[:count], int)
    narrow, wide = so.Polynomial(degree).over(count), so.Polynomial(degree).over(5)
    found = expanded(wide, Block(X))[:, narrow.places_in(wide, columns)]
    np.testing.assert_allclose(found, expanded(narrow, Block(X[:, columns])))


def test_unsorted_and_repeated_entries_are_added_up_and_left_alone():
    matrix = csr([1.0, 5.0, 2.0], [1, 0, 1], [0, 3], 2)
    found = expanded(so.Polynomial(2).over(2), Block(np.empty((1, 0)), matrix))
    assert found.tolist() == [[5, 3, 25, 15, 9]]
    assert matrix.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_least_squares_over_many_tiles_matches_scikit_learn(store):
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 5)) * (random.random((20_000, 5)) < 0.8)
    y = X[:, 0] * X[:, 1] ** 2 + random.normal(size=len(X))
    peer = LinearRegression().fit(PolynomialFeatures(3, include_bias=False).fit_transform(X), y)
    model = so.fit(store(X), y, hypothesis=so.Polynomial(3))
    np.testing.assert_allclose(model.coef, peer.coef_, atol=1e-9)
    np.testing.assert_allclose(model.predict(X), model.predict(sparse.csr_array(X)), atol=1e-9)


def test_logistic_matches_scikit_learn():
    X, y = curved("logistic", 3)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    terms = PolynomialFeatures(2, include_bias=False).fit_transform(X)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(terms, y)
    model = so.fit(X, y, loss="logistic", hypothesis=so.Polynomial(2))
    np.testing.assert_allclose(model.coef, peer.coef_, atol=1e-6)


@pytest.mark.parametrize(("loss", "classes"), TASKS)
def test_every_loss_follows_a_product_dense_or_sparse(loss, classes):
    X, y = curved(loss, classes)
    model = so.fit(X, y, loss=loss, hypothesis=so.Polynomial(2))
    assert mean_loss(model, X, y) < 0.5 * mean_loss(so.fit(X, y, loss=loss), X, y)
    twin = so.fit(sparse.csr_array(X), y, loss=loss, hypothesis=so.Polynomial(2))
    assert twin.report.objective == pytest.approx(model.report.objective, rel=1e-5)


def test_a_cubic_in_years_is_recovered():
    years = np.arange(1990.0, 2030.0)[:, None]
    y = 0.01 * (years[:, 0] - 2005) ** 3 - years[:, 0]
    model = so.fit(years, y, loss="squared", hypothesis=so.Polynomial(3))
    np.testing.assert_allclose(model.predict(years), y, atol=1e-4)


def test_categories_and_gaps_enter_as_they_are(tmp_path):
    frame, y = mixed_frame()
    model = so.fit(frame, y, hypothesis=so.Polynomial(2))
    coef = dict(zip(model.feature_names, model.coef, strict=True))
    assert list(coef)[:9] == ["a", "b", "c", "a^2", "a*b", "a*c", "b^2", "b*c", "c^2"]
    assert not any("*" in name or "^" in name for name in list(coef)[9:])
    assert (coef["a^2"], coef["a*b"]) == pytest.approx((1, 2), abs=0.05)
    model.save(tmp_path / "model")
    reordered = frame[["town", "c", "b", "a"]]
    np.testing.assert_array_equal(
        so.load(tmp_path / "model").predict(reordered), model.predict(frame)
    )
    assert model.predict(frame[:0]).shape == (0,)


def test_a_table_of_categories_has_nothing_to_multiply():
    frame, y = mixed_frame()
    model = so.fit(frame[["town"]], y, hypothesis=so.Polynomial(2))
    np.testing.assert_allclose(model.coef, so.fit(frame[["town"]], y).coef)


def test_the_expansion_is_never_held_whole():
    X, y = np.random.default_rng(0).normal(size=(40_000, 12)), np.arange(40_000.0)
    model = so.fit(X[:1000], y[:1000], hypothesis=so.Polynomial(3))
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * len(X) * len(model.coef) * 8


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_too_many_terms_are_refused_with_size_and_alternative(store):
    X, y, message = store(np.eye(4, 1000)), np.arange(4.0), "167,668,500 .*GiB.*lower the degree"
    with pytest.raises(so.SettingsError, match=message):
        so.fit(X, y, hypothesis=so.Polynomial(3))
    with pytest.raises(so.SettingsError, match=message):
        so.Learner("squared", hypothesis=so.Polynomial(3)).learn(X, y)


@pytest.mark.parametrize("degree", [0, 2.5, "2", 10**9])
def test_a_senseless_degree_is_refused(degree):
    with pytest.raises(so.SettingsError, match="degree"):
        so.Polynomial(degree)


def test_a_value_that_is_not_finite_is_named_by_its_own_column():
    X, y = curved("squared", 0)
    X[7, 2] = np.nan
    with pytest.raises(so.InputError, match="row 7, column 2"):
        so.fit(X, y, hypothesis=so.Polynomial(2))


def test_a_cluster_finds_the_same_model(client):
    X, y = curved("logistic", 2)
    alone = so.fit(X, y, hypothesis=so.Polynomial(2), client=False)
    chunks = da.from_array(X, (130, -1))
    model = so.fit(chunks, da.from_array(y, 130), hypothesis=so.Polynomial(2))
    np.testing.assert_allclose(model.predict_raw(chunks).compute(), alone.predict_raw(X), atol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"l2": "auto"}, {"loss": "hinge"}])
def test_keeping_sparse_terms_between_passes_changes_nothing(monkeypatch, settings):
    X, y = curved("logistic", 2, rows=200)
    settings = {"loss": "logistic", "hypothesis": so.Polynomial(2), "client": False} | settings
    kept = so.fit(sparse.csr_array(X), y, **settings)
    monkeypatch.setattr("streamopt.model.polynomial._KEPT_VALUES", 0)
    np.testing.assert_array_equal(so.fit(sparse.csr_array(X), y, **settings).coef, kept.coef)
