from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from streamopt.batch.least_squares import solve_least_squares
from streamopt.batch.products import dense_gram
from streamopt.batch.rowset import RowSet
from streamopt.batch.shards import open_dataset
from streamopt.errors import InputError
from tests.optimize.problems import correct_digits, read_nist

NIST = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius"]
NIST += [f"Wampler{number}" for number in range(1, 6)]


def exact(X, y, *, l2=0.0, intercept=True, shards=1, **vectors):
    if shards > 1:
        X = da.from_array(X, chunks=(-(-len(X) // shards), -1))
    with open_dataset(X, y, classify=False, **vectors) as data:
        rows = RowSet(data)
        return solve_least_squares(rows, l2=l2, intercept=intercept), rows.tally.passes


def in_fractions(X, y):
    """The intercept and coefficients, by elimination without any rounding."""
    table = np.vectorize(Fraction)(np.column_stack([np.ones(len(y)), X, y]))
    system = (table.T @ table)[:-1]
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1].astype(float)


def shortest(X, y):
    return np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]


@pytest.mark.parametrize("width", [1, 6, 7, 45, 199])
@pytest.mark.parametrize("lay_out", [np.asarray, lambda X: np.asfortranarray(X, np.float32)[::-1]])
def test_the_gram_kernel_agrees_with_numpy(width, lay_out):
    random = np.random.default_rng(width)
    X, (y, weights) = lay_out(random.normal(size=(501, width))), random.random((2, 501))
    shift = random.normal(size=width)
    columns = np.column_stack([np.ones(501), X - shift, y])
    assert dense_gram(X, y, None, shift) == pytest.approx(columns.T @ columns)
    assert dense_gram(X, y, weights, shift) == pytest.approx(columns.T * weights @ columns)


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("shards", [1, 4])
def test_nist_linear_sets(data_folder, name, shards):
    parameters, table = read_nist(data_folder / "nist-linear" / f"{name}.dat")
    y, X, intercept = table[:, 0], table[:, 1:], not name.startswith("NoInt")
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(parameters) + 1 - intercept)
    fit, _ = exact(X, y, intercept=intercept, shards=shards)
    found = np.r_[fit.intercept, fit.coef] if intercept else fit.coef
    assert fit.rank == len(parameters)
    # Rounding Filip's powers to float64 already costs all but 7.6 digits.
    assert correct_digits(found, parameters[:, 0]) >= (7 if name == "Filip" else 9)


@given(seed=st.integers(0, 10**6), degree=st.integers(1, 9), noise=st.sampled_from([0, 1e-3, 10]))
def test_polynomials_match_exact_arithmetic(seed, degree, noise):
    random = np.random.default_rng(seed)
    X = random.uniform(1, 3, (30, 1)) ** np.arange(1, degree + 1) * random.lognormal(0, 5, degree)
    y = 1 + X @ (1 / X.std(axis=0)) + noise * random.normal(size=30)
    fit, _ = exact(X, y)
    assert correct_digits(np.r_[fit.intercept, fit.coef], in_fractions(X, y)) >= 8


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("noise", [1, 1e-6])
def test_weights_offset_and_ridge_match_the_closed_form(layout, intercept, noise):
    random = np.random.default_rng(0)
    X = random.normal(1, 1, (5000, 20)) * (random.random((5000, 20)) < 0.4)
    weights, offset, l2 = random.integers(0, 4, 5000) * 1.0, random.normal(size=5000), noise / 10
    y = X.sum(axis=1) + 2 * intercept + offset + noise * random.normal(size=5000)
    fit, _ = exact(layout(X), y, l2=l2, intercept=intercept, weights=weights, offset=offset)
    A, shares = np.column_stack([np.full(5000, intercept), X]), weights / weights.sum()
    hessian = A.T * shares @ A + np.diag([not intercept] + [l2] * 20)
    expected = np.linalg.solve(hessian, A.T * shares @ (y - offset))
    objective = shares @ (A @ expected + offset - y) ** 2 + l2 * expected[1:] @ expected[1:]
    assert np.r_[fit.intercept, fit.coef] == pytest.approx(expected, rel=1e-10)
    assert fit.objective == pytest.approx(objective / 2, rel=1e-9)
    assert fit.means == pytest.approx(shares @ X)
    assert fit.gram == pytest.approx(np.cov(X.T, aweights=weights, ddof=0) * weights.sum())


def test_easy_columns_take_one_pass_whatever_their_units():
    random = np.random.default_rng(1)
    X = random.normal(size=(2000, 3))
    y = X @ [1, 2, 3] + random.normal(size=2000)
    fit, passes = exact(X * [1e6, 1, 1e-6] + [0, 1e6, 0], y)
    assert (passes, fit.rank) == (1, 4)
    assert fit.condition < 10
    assert fit.coef * [1e6, 1, 1e-6] == pytest.approx(shortest(X, y), rel=1e-9)


@given(seed=st.integers(0, 10**6), rows=st.integers(1, 40), rank=st.integers(1, 8))
def test_dependent_columns_give_the_shortest_answer(seed, rows, rank):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, rank)) @ random.normal(size=(rank, 20)) + 5
    y = random.normal(size=rows)
    fit, _ = exact(X, y)
    assert fit.rank == min(rank + 1, rows)
    assert fit.coef == pytest.approx(shortest(X, y), rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_array])
def test_constant_duplicated_and_one_hot_columns(layout):
    random = np.random.default_rng(2)
    a, b = random.normal(size=(2, 300))
    levels, jitter = np.eye(3)[np.arange(300) % 3], np.resize([0.3, 0.1 + 0.2], 300)
    X = np.column_stack([1e6 * a, 2e6 * a, 1e-6 * b, np.full(300, 0.1), jitter, 0 * a, levels])
    y = 7 + 5 * a + b + levels @ [1, 2, -3]
    fit, _ = exact(layout(X), y)
    assert fit.rank == exact(layout(X), y, l2=1e-3)[0].rank == 5
    assert fit.coef[:3] == pytest.approx([1e-6, 2e-6, 1e6], rel=1e-7)
    assert [fit.intercept, *fit.coef[3:]] == pytest.approx([7, 0, 0, 0, 1, 2, -3], abs=1e-7)


def test_a_sparse_column_far_from_zero():
    x = 1e8 + np.arange(50.0)
    fit, _ = exact(scipy.sparse.csr_array(x[:, None]), 3 * (x - 1e8))
    assert (fit.coef[0], fit.intercept) == pytest.approx((3, -3e8), rel=1e-12)


def test_columns_of_zeros_with_no_intercept():
    fit, _ = exact(np.zeros((4, 2)), np.full(4, 2.0), intercept=False)
    assert (list(fit.coef), fit.intercept, fit.rank, fit.objective) == ([0, 0], 0, 0, 2)


def test_float32_is_summed_in_float64():
    random = np.random.default_rng(3)
    X = (random.normal(size=(400_000, 2)) + np.array([1e4, 0])).astype(np.float32)
    y = X @ [2.0, -1.0] + random.normal(size=len(X))
    assert exact(X, y)[0].coef == pytest.approx(shortest(X.astype(float), y), rel=1e-10)


def test_a_shard_of_weight_zero_counts_for_nothing():
    X = np.r_[np.full(20, 1e12), np.arange(20.0)][:, None]
    y = np.r_[np.zeros(20), 7 + 2 * np.arange(20.0)]
    fit, _ = exact(X, y, shards=2, weights=np.repeat([0.0, 1.0], 20))
    assert (fit.intercept, fit.coef[0]) == pytest.approx((7, 2), rel=1e-12)


def test_a_cluster_gives_the_same_answer_to_the_bit(request):
    X = np.linspace(1, 2, 200)[:, None] ** np.arange(1, 8)
    y = np.sin(5 * X[:, 0])
    local, _ = exact(X, y, shards=4)
    request.getfixturevalue("client")
    assert list(exact(X, y, shards=4)[0].coef) == list(local.coef)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "row 7"), (1e200, "overflow")])
def test_unusable_values_are_named(value, message):
    X = np.random.default_rng(4).normal(size=(20, 2))
    X[7, 1] = value
    with pytest.raises(InputError, match=message):
        exact(X, np.arange(20.0))
