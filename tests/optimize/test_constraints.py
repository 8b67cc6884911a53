"""L1 penalties, bounds and general constraints."""

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

from streamopt import minimize
from streamopt.errors import SettingsError
from streamopt.optimize import BFGS, Constraint, Problem, Reason, as_bounds, solve
from tests.optimize.problems import STANDARD

SOLVERS = ["gd", "bfgs", "lbfgs", "newton"]


def least_squares(X, y):
    return lambda w: (np.square(X @ w - y).sum() / 2, X.T @ (X @ w - y))


@pytest.mark.parametrize("solver", SOLVERS)
def test_l1_soft_thresholds_with_exact_zeros(solver):
    f = least_squares(np.eye(5), np.array([3, -0.5, 0.9, -2, 0.3]))
    result = minimize(f, np.ones(5), True, solver=solver, l1=[1, 1, 1, 1, 0])
    assert result.x == pytest.approx([2, 0, 0, -1, 0.3], abs=1e-5)
    assert list(result.x[1:3]) == [0, 0]
    assert result.value == pytest.approx(3 + (1 + 0.25 + 0.81 + 1) / 2)


@pytest.mark.parametrize("solver", SOLVERS)
def test_non_negative_least_squares_matches_scipy(solver):
    random = np.random.default_rng(1)
    X, y = random.normal(size=(60, 15)) + 0.5, random.normal(size=60)
    expected, _ = scipy.optimize.nnls(X, y)
    result = minimize(least_squares(X, y), -np.ones(15), True, solver=solver, bounds=(0, None))
    assert result.converged
    assert result.x == pytest.approx(expected, abs=1e-5)
    assert list(result.x == 0) == list(expected == 0)


@pytest.mark.parametrize("solver", ["bfgs", "lbfgs", "newton"])
@given(seed=st.integers(0, 10**6), rows=st.integers(3, 30), size=st.integers(1, 10))
def test_optimality_conditions_hold_under_l1_and_bounds(solver, seed, rows, size):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, size)).cumsum(axis=1) * random.lognormal(size=size)
    f = least_squares(X, 3 * random.normal(size=rows))
    l1 = random.choice([0.01, 0.5, 3.0], size)
    lower = random.choice([-np.inf, -0.2, 0, 0.1], size)
    upper = random.choice([np.inf, 0.1, 0.5], size)
    result = minimize(
        f, random.normal(size=size), True, solver=solver, bounds=(lower, upper), l1=l1
    )
    # An optimum is a fixed point of the proximal gradient step.
    moved = result.x - f(result.x)[1]
    fixed = np.clip(np.sign(moved) * np.maximum(np.abs(moved) - l1, 0), lower, upper)
    assert result.converged
    assert fixed == pytest.approx(result.x, abs=2e-3)


def test_an_exact_hessian_solves_a_badly_conditioned_lasso_in_one_step():
    from sklearn.linear_model import LassoLars

    random = np.random.default_rng(2)
    X = random.normal(size=(200, 40)).cumsum(axis=1) + 30
    y = X[:, 5] - X[:, 20] + random.normal(size=200)
    problem = Problem(
        least_squares(X, y), approximate_hessian=X.T @ X, trust_scale=True, l1=np.full(40, 20.0)
    )
    result = solve(problem, np.zeros(40), BFGS())
    expected = LassoLars(alpha=20 / 200, fit_intercept=False).fit(X, y).coef_
    assert (result.converged, result.passes) == (True, 2)
    assert result.x == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("solver", [*SOLVERS[1:], "nelder-mead"])
def test_no_evaluation_leaves_the_bounds(solver):
    def guarded(x):
        assert -2 <= x[0] <= 0.5
        assert x[1] >= 0
        return STANDARD["rosenbrock"].value(x)

    result = minimize(guarded, [-3, 0], solver=solver, bounds=[(-2, 0.5), (0, None)])
    assert result.converged
    assert result.x == pytest.approx([0.5, 0.25], abs=1e-5)


@pytest.mark.parametrize("height", [1e-12, 1, 1e12])
def test_hock_schittkowski_71(height):
    result = minimize(
        lambda x: height * (x[0] * x[3] * x[:3].sum() + x[2]),
        [1, 5, 5, 1],
        bounds=(1, 5),
        constraints=[
            Constraint(lambda x: x.prod() - 25, ">="),
            Constraint(lambda x: x @ x - 40, "==", lambda x: 2 * x),
        ],
    )
    assert result.converged
    assert result.x == pytest.approx([1, 4.7429996, 3.8211500, 1.3794083], abs=1e-5)


def test_the_nearest_point_of_a_ball():
    inside = Constraint(lambda x: x @ x - 1, "<=")
    result = minimize(least_squares(np.eye(2), [3, 4]), [0, 0], True, constraints=inside)
    assert result.converged
    assert result.x == pytest.approx([0.6, 0.8], abs=1e-6)


def test_contradictory_constraints_are_infeasible():
    both = [Constraint(lambda x: x[0] - 1, ">="), Constraint(lambda x: x[0] + 1, "<=")]
    assert minimize(lambda x: x @ x, [0.5, 1], constraints=both).reason is Reason.INFEASIBLE


def test_a_constrained_problem_with_no_minimum_does_not_converge():
    result = minimize(np.sum, [0, 0], constraints=Constraint(lambda x: x[0] - x[1], "=="))
    assert not result.converged


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((0, None), [[0, 0], [np.inf, np.inf]]),
        ([(0, 1), (None, 3)], [[0, -np.inf], [1, 3]]),
        (((0, 1), (2, 3)), [[0, 2], [1, 3]]),
        ((np.array([0, 1]), np.array([2, 3])), [[0, 1], [2, 3]]),
        (([0, None], 5), [[0, -np.inf], [5, 5]]),
        (scipy.optimize.Bounds(0, [1, 2]), [[0, 0], [1, 2]]),
    ],
)
def test_forms_of_bounds(bounds, expected):
    assert np.array(as_bounds(bounds, 2)).tolist() == expected


@pytest.mark.parametrize("bounds", [(1, 0), (np.nan, 1), [(0, 1)] * 3, 5, ([0, 1], [2, 3]), "ab"])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(SettingsError, match="bounds"):
        as_bounds(bounds, 2)
