"""Predictions on many rows, which go through kernels and threads, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax

import streamopt as so
from streamopt.data import Schema
from streamopt.model import get_loss, kernels, linear, parts

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "rows of a wider array": lambda X: np.hstack([X, X * np.nan])[:, : X.shape[1]],
    "columns of a taller array": lambda X: np.asfortranarray(np.vstack([X, X * np.nan]))[: len(X)],
}
STORES = LAYOUTS | {"csr": sparse.csr_matrix, "csc": sparse.csc_array}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "_MOST_ROWS", 2500)
    monkeypatch.setattr(linear, "_FEWEST_PRODUCTS", 0)


def drawn_model(width, classes):
    random, outputs = np.random.default_rng(0), (classes,) * (classes > 2)
    coef, intercept = random.normal(size=(*outputs, width)), random.normal(size=outputs)
    names = np.array([f"class {k}" for k in range(classes)], object)
    return so.Model(get_loss("logistic"), Schema.positional(width), coef, intercept, names)


@settings(deadline=None)
@given(
    st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 20)),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from(list(LAYOUTS)),
)
def test_products_of_any_shape_match_numpy(shape, dtype, layout):
    random = np.random.default_rng(shape)
    X = LAYOUTS[layout](random.normal(size=shape[:2]).astype(dtype))
    weights = random.normal(size=shape[1:])
    assert_allclose(kernels.times_vector(X, weights[:, 0]), X @ weights[:, 0], atol=1e-13)
    if layout.startswith("rows"):
        assert_allclose(kernels.times_matrix(X, weights), X @ weights, atol=1e-13)


@pytest.mark.parametrize("spread", [1, 150])
def test_even_tiny_probabilities_keep_their_digits(spread):
    raw = np.random.default_rng(0).uniform(-2, 2, size=(5000, 7)) * spread
    assert_allclose(kernels.probabilities(raw), softmax(raw, axis=1), rtol=1e-13)


def test_ties_go_to_the_first_class():
    raw = np.random.default_rng(0).integers(3, size=(20_000, 5)).astype(float)
    assert_array_equal(kernels.largest_places(raw), raw.argmax(axis=1))


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 11])
def test_parts_join_into_the_whole(small_parts, store, dtype, classes):
    random, model = np.random.default_rng(1), drawn_model(29, classes)
    X, offset = random.normal(size=(10_003, 29)).astype(dtype), random.normal(size=10_003)
    raw = (model.coef @ X.T + offset).T + model.intercept
    shares = softmax(raw if classes > 2 else np.outer(raw, [0, 1]), axis=1)
    X = STORES[store](X)
    assert_allclose(model.predict_raw(X, offset), raw, atol=1e-12)
    assert_allclose(model.predict_proba(X, offset), shares, atol=1e-12)
    assert_array_equal(model.predict(X, offset), model.classes[shares.argmax(axis=1)])


@pytest.mark.parametrize("store", ["rows", "columns", "csr"])
def test_the_first_bad_value_is_named_by_its_row_in_the_whole(small_parts, store):
    X = np.ones((10_000, 29), np.float32)
    X[6001, 28], X[9000, 0] = np.nan, np.inf
    with pytest.raises(so.InputError, match="NaN at row 6001, column 28"):
        drawn_model(29, 2).predict(STORES[store](X))


def test_a_few_sparse_rows_of_a_wide_model_with_many_classes():
    X, model = sparse.random_array((3, 5000), density=0.002, rng=0), drawn_model(5000, 4)
    assert_allclose(model.predict_raw(X), X.toarray() @ model.coef.T + model.intercept)


def test_dates_in_text_are_read_one_way_throughout(small_parts):
    days = pd.DataFrame({"day": pd.to_datetime(["2020-02-01"] * 9999 + ["2020-02-25"])})
    model = so.fit(days[-50:], np.arange(50.0), l2=0.1)
    as_text = pd.DataFrame({"day": days.day.dt.strftime("%d/%m/%Y")})
    assert_allclose(model.predict(as_text), model.predict(days))


@pytest.mark.parametrize("gaps", [[], [9000]])
def test_a_large_frame_has_its_gaps_filled(small_parts, gaps):
    X = np.random.default_rng(0).normal(size=(10_000, 2))
    model = so.fit(pd.DataFrame(X[:100], columns=["a", "b"]), X[:100] @ [2, 3])
    filled = X.copy()
    X[gaps, 0], filled[gaps, 0] = np.nan, X[:100, 0].mean()
    frame = pd.DataFrame(X, columns=["a", "b"])
    for order in (["a", "b"], ["b", "a"]):
        assert_allclose(model.predict(frame[order]), filled @ [2, 3], atol=1e-9)


def test_r2_is_undefined_for_a_constant_target():
    X = np.arange(7.0)[:, None]
    assert np.isnan(so.evaluate(so.fit(X, X[:, 0]), X, np.full(7, 0.1))["r2"])
