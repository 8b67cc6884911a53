"""Small inputs with known answers, of the kinds that trip other tools."""

import math

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import streamopt as so
from tests.batch.reference import loss_for, problem

pytestmark = pytest.mark.filterwarnings("error::streamopt.errors.ConvergenceWarning")


def two_groups(low, high):
    X = np.repeat([[low], [high]], 100, axis=0).astype(float)
    return X, np.concatenate([np.arange(100) < 30, np.arange(100) < 50]).astype(int)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_plane_from_each_kind_of_input(client, solver):
    X = np.random.default_rng(0).random((40, 2))
    y = 7 + X @ [2, -3]
    frame = dd.from_pandas(pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}), npartitions=3)
    inputs = [(X, y), (da.from_array(X, chunks=(9, 2)), da.from_array(y, chunks=9)), (frame, "y")]
    for data in inputs:
        model = so.fit(*data, solver=solver)
        assert_allclose([*model.coef, model.intercept], [2, -3, 7], atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "gd", "bfgs", "newton"])
def test_the_intercept_is_not_penalised(solver):
    x = np.arange(-2.0, 3)
    model = so.fit(x[:, None], 100 + 2 * x, l2=1e6, solver=solver)
    assert model.intercept == pytest.approx(100)
    assert model.coef[0] == pytest.approx(4 / (2 + 1e6), rel=1e-4)


@pytest.mark.parametrize("solver", ["auto", "gd", "lbfgs"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_column_that_barely_varies(form, solver):
    X, y = two_groups(1.0, 1.06)
    model = so.fit(form(X), y, l2=0, solver=solver)
    assert_allclose([model.coef[0], model.intercept], [14.1216, -14.9689], atol=5e-5)


def test_standard_error_in_four_shards(client):
    X, y = two_groups(0, 1)
    model = so.fit(da.from_array(X, chunks=(50, 1)), da.from_array(y, chunks=50), l2=0)
    assert model.coef[0] == pytest.approx(0.8473, abs=5e-5)
    assert model.standard_errors.coef[0] == pytest.approx(0.2960, abs=5e-5)


@pytest.mark.parametrize("rows", [500, 40_000])
@pytest.mark.parametrize("solver", ["auto", "bfgs", "lbfgs", "newton"])
def test_scale_and_offset_change_nothing(solver, rows):
    X, y = problem("logistic", rows)
    moved = X * [1e6, 1, 1, 1] + [0, 1e6, 0, 0]
    plain, other = (so.fit(each, y, l2=0, solver=solver) for each in (X, moved))
    assert_allclose(other.predict_proba(moved), plain.predict_proba(X), atol=1e-6)
    assert other.report.passes <= plain.report.passes + 2


@pytest.mark.parametrize("solver", ["auto", "gd", "lbfgs", "newton"])
def test_poisson_on_a_raw_column(solver):
    x = np.arange(0.0, 4001, 100)
    model = so.fit(x[:, None], np.exp(1 + 0.001 * x).round(), loss="poisson", solver=solver)
    assert model.coef[0] == pytest.approx(0.001003, abs=5e-7)
    assert model.intercept == pytest.approx(0.9889, abs=5e-5)


def test_exposure_as_offset_and_as_weighted_rate():
    X = np.array([[0.0], [0], [1], [1]])
    counts, exposure = np.array([2.0, 4, 6, 18]), np.array([1.0, 2, 1, 3])
    with_offset = so.fit(X, counts, loss="poisson", offset=np.log(exposure))
    with_rate = so.fit(X, counts / exposure, loss="poisson", weights=exposure)
    for model in (with_offset, with_rate):
        assert_allclose([model.intercept, model.coef[0]], [math.log(2), math.log(3)], rtol=1e-7)
    assert_allclose(with_offset.predict(X, offset=np.log(exposure)), counts, rtol=1e-7)


@pytest.mark.parametrize("task", ["squared", "logistic", "softmax", "poisson", "huber"])
def test_a_weight_counts_as_copies(task):
    X, y = problem(task, 90)
    weights = np.repeat([3, 0, 1], 30)
    weighted = so.fit(da.from_array(X, chunks=(30, 4)), y, loss=loss_for(task), weights=weights)
    copied = so.fit(X.repeat(weights, axis=0), y.repeat(weights), loss=loss_for(task))
    assert_allclose(weighted.coef, copied.coef, atol=1e-7)
    assert weighted.report.objective == pytest.approx(copied.report.objective)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("task", ["squared", "logistic", "poisson"])
def test_constant_and_duplicated_columns(task, form):
    X, y = problem(task, 200)
    X[:100, 0] = 1.5
    padded = np.column_stack([X, np.full(200, 0.7), np.zeros(200), X[:, 1]])
    model = so.fit(form(padded), y, loss=task, l2=0)
    plain = so.fit(X, y, loss=task, l2=0)
    assert_allclose(model.predict_raw(padded), plain.predict_raw(X), atol=1e-6)
    assert np.abs(model.coef).max() < 10
    assert model.report.rank == 5
    assert "rank 5" in model.report.notes[-1]
    errors = model.standard_errors.coef
    assert_array_equal(np.isnan(errors), [False, True, False, False, True, True, True])
    assert_allclose(errors[[0, 2, 3]], plain.standard_errors.coef[[0, 2, 3]], rtol=1e-5)


def test_more_columns_than_rows():
    X, y = problem("squared", 5, 20)
    model = so.fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-9)
    assert model.report.rank == 5


def test_a_million_float32_rows():
    random = np.random.default_rng(0)
    X = (random.standard_normal((1_000_000, 2)) + np.array([1e4, 0])).astype(np.float32)
    y = X[:, 0] - 1e4 + X[:, 1] + random.logistic(size=len(X)) > 0
    single, double = so.fit(X, y), so.fit(X.astype(float), y)
    assert_allclose(single.coef, double.coef, rtol=1e-7)
    assert_allclose(single.coef, [1, 1], atol=0.02)


@pytest.mark.parametrize("solver", ["auto", "gd", "bfgs", "lbfgs", "newton", "cg"])
@pytest.mark.parametrize("classes", [2, 3])
def test_separable_classes_are_named(solver, classes):
    x = np.arange(12.0)
    with pytest.warns(so.ConvergenceWarning, match="separable"):
        model = so.fit(x[:, None], x * classes // 12, loss="logistic", l2=0, solver=solver)
    assert (model.report.converged, model.report.reason) == (False, "separable")
    assert_array_equal(model.predict(x[:, None]), x * classes // 12)


@pytest.mark.parametrize("rows", [300, 50_000])
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton"])
def test_a_level_of_one_class_is_separable_too(solver, rows):
    X, y = problem("logistic", rows)
    rare = np.arange(rows) < 5
    with pytest.warns(so.ConvergenceWarning, match="separable"):
        model = so.fit(np.column_stack([X, rare]), np.maximum(y, rare), l2=0, solver=solver)
    assert np.isfinite(model.coef).all()


def test_one_class_is_named():
    with pytest.raises(so.InputError, match="only one class, 'yes'"):
        so.fit(np.eye(3), ["yes"] * 3, loss="logistic")


def test_one_class_in_each_shard(client):
    X, y = problem("softmax", 90)
    order = np.argsort(y)
    chunks = tuple(np.bincount(y.astype(int)))
    labels = np.array(["a", "b", "c"])[y[order].astype(int)]
    model = so.fit(da.from_array(X[order], chunks=(chunks, 4)), da.from_array(labels, (chunks,)))
    assert list(model.classes) == ["a", "b", "c"]
    assert_allclose(model.coef, so.fit(X, y, loss="logistic", client=False).coef, atol=1e-7)


@pytest.mark.parametrize("labels", [(-1, 1), (False, True), ("no", "yes"), (0.5, 2.5)])
def test_labels_in_any_spelling(labels):
    X, y = problem("logistic")
    plain, model = so.fit(X, y), so.fit(X, np.array(labels)[y.astype(int)])
    assert_array_equal(model.coef, plain.coef)
    assert model.predict(X).tolist() == [labels[place] for place in plain.predict(X)]


@pytest.mark.parametrize("rows", [200, 30_000])
def test_any_sharding_gives_the_same_coefficients(client, rows):
    X, y = problem("logistic", rows)
    expected = so.fit(X, y, client=False).coef
    uneven = (0, 1, 0, *np.diff(np.linspace(1, rows, 35).astype(int)))
    for chunks in [(rows, 4), (rows // 4, 4), (rows // 5, 1), (uneven, (3, 1))]:
        lazy = da.from_array(X, chunks=chunks), da.from_array(y, chunks=rows // 3)
        first, second = so.fit(*lazy), so.fit(*lazy)
        assert_allclose(first.coef, expected, atol=1e-6)
        assert_array_equal(first.coef, second.coef)


def test_very_wide_sparse_data():
    X = sparse.random_array((1000, 2**18), density=4e-5, format="csr", rng=0)
    y = np.arange(1000) % 2
    model = so.fit(X, y)
    slopes = model.predict_proba(X)[:, 1] - y
    assert np.abs(X.T @ slopes + model.coef).max() < 1e-4
    with pytest.raises(so.SettingsError, match=r"262,145 matrix .* use lbfgs, or newton-cg"):
        so.fit(X, y, solver="newton")


def test_predictions_match_columns_by_name():
    frame = pd.DataFrame({"x": np.arange(8.0) ** 2, "city": list("abababab")})
    model = so.fit(frame, 1 + 2 * frame.x + 4 * (frame.city == "b"), l2=1e-9)
    assert model.feature_names == ["x", "city=a", "city=b"]
    assert_allclose(model.predict(frame[["city", "x"]]), model.predict(frame))
    assert model.predict({"city": "new", "x": 3.0}) == pytest.approx(model.intercept + 6)
