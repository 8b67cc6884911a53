"""Stopping, honest reasons, and thrift with evaluations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamopt import minimize
from streamopt.optimize import SOLVERS, Problem, Reason, Stopping, get_solver, solve
from streamopt.optimize.inverse_hessian import FullMemory, LimitedMemory
from tests.optimize.problems import STANDARD

ROSENBROCK = STANDARD["rosenbrock"]
WITH_GRADIENT = [name for name in SOLVERS if name != "nelder-mead"]
CURVATURES = np.logspace(-4, 4, 30)


def rosenbrock(**options):
    return minimize(ROSENBROCK.both, ROSENBROCK.start, True, **options)


def bowl(x):
    return 1 + CURVATURES @ (x - 1) ** 2 / 2, CURVATURES * (x - 1)


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"gradient_norm": 0.1}, Reason.SMALL_GRADIENT),
        ({"step_length": 0.01}, Reason.SMALL_STEP),
        ({"progress": 0.1}, Reason.SMALL_PROGRESS),
        ({"max_seconds": 0}, Reason.MAX_SECONDS),
    ],
)
def test_each_rule_names_itself(rule, reason):
    result = rosenbrock(stopping=Stopping(**rule))
    assert result.reason is reason
    assert result.iterations < rosenbrock().iterations


@pytest.mark.parametrize("solver", SOLVERS)
def test_budgets_are_kept(solver):
    result = rosenbrock(solver=solver, max_iterations=3)
    assert (result.reason, result.iterations) == (Reason.MAX_ITERATIONS, 3)
    hess = {"hess": lambda x: np.eye(2)} if "newton" in solver else {}
    result = rosenbrock(solver=solver, max_passes=7, **hess)
    assert (result.reason, result.passes) == (Reason.MAX_PASSES, 7)
    assert result.value == ROSENBROCK.value(result.x)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_callback_sees_each_iterate_and_can_stop(solver):
    seen = []
    result = rosenbrock(solver=solver, callback=lambda at: seen.append(at) or at.iteration == 4)
    assert result.reason is Reason.CALLBACK
    assert [at.value for at in seen] == [at.value for at in result.history]
    assert [ROSENBROCK.value(at.x) for at in seen] == [at.value for at in seen]
    assert list(result.x) == list(seen[4].x)


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_interrupt_returns_the_best_point(solver):
    values = []

    def f(x):
        if len(values) == 12:
            raise KeyboardInterrupt
        values.append(ROSENBROCK.value(x))
        return ROSENBROCK.both(x)

    result = minimize(f, ROSENBROCK.start, True, solver=solver)
    assert result.reason is Reason.INTERRUPTED
    assert result.value in values
    assert result.value <= min(at.value for at in result.history)


@pytest.mark.parametrize("solver", ["gd", "cg", "bfgs", "lbfgs"])
def test_a_trusted_preconditioner_solves_a_quadratic_in_one_pass(solver):
    problem = Problem(bowl, preconditioner=lambda v: v / CURVATURES, trust_scale=True)
    result = solve(problem, np.zeros(30), get_solver(solver), evaluated=bowl(np.zeros(30)))
    assert (result.converged, result.passes) == (True, 1)
    assert result.x == pytest.approx(np.ones(30))


@pytest.mark.parametrize("solver", WITH_GRADIENT)
def test_a_preconditioner_of_the_wrong_size_still_helps(solver):
    rough = 1e5 * CURVATURES * np.linspace(1, 2, 30)
    problem = Problem(
        bowl,
        hessian=lambda x: np.diag(CURVATURES),
        hessian_product=lambda x, v: CURVATURES * v,
        preconditioner=lambda v: v / rough,
    )
    result = solve(problem, np.zeros(30), get_solver(solver))
    assert result.converged
    assert result.value == pytest.approx(1, abs=1e-10)
    assert result.passes < 300


@pytest.mark.parametrize("solver", ["gd", "momentum", "bold-driver", "cg", "bfgs", "lbfgs"])
def test_no_point_is_evaluated_twice(solver):
    points = []

    def f(x):
        points.append(tuple(x))
        return ROSENBROCK.both(x)

    result = minimize(f, ROSENBROCK.start, True, solver=solver, max_iterations=100)
    assert len(set(points)) == len(points) == result.evaluations


@pytest.mark.parametrize("solver", WITH_GRADIENT)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_searches_back_off_from_non_finite_values(solver, bad):
    def barrier(x):
        return (100 * x[0] - np.log(x[0]), 100 - 1 / x) if x[0] > 0 else (bad, None)

    result = minimize(barrier, 0.5, True, solver=solver)
    assert result.converged
    assert result.x[0] == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_non_finite_start_is_named(solver):
    assert minimize(lambda x: np.log(x[0]), -1, solver=solver).reason is Reason.NON_FINITE


@pytest.mark.parametrize("solver", ["gd", "bold-driver", "cg", "bfgs", "lbfgs"])
def test_a_cliff_of_nan_is_not_convergence(solver):
    def f(x):
        return x @ x if x[0] >= 1 else np.nan, 2 * x

    result = minimize(f, 3.0, True, solver=solver)
    assert result.reason is Reason.NON_FINITE
    assert result.x[0] == pytest.approx(1)


@pytest.mark.parametrize("solver", WITH_GRADIENT)
def test_a_wrong_gradient_is_a_stall(solver):
    result = minimize(lambda x: x @ x, [1, 2], lambda x: -2 * x, solver=solver)
    assert result.reason is Reason.STALLED
    assert result.value == pytest.approx(5)


@pytest.mark.parametrize("solver", ["gd", "cg", "bfgs", "lbfgs", "newton", "nelder-mead"])
@pytest.mark.parametrize("f", [np.sum, lambda x: -x @ x])
@pytest.mark.parametrize("bounds", [None, (None, 1e300)])
def test_a_function_with_no_minimum_diverges(solver, f, bounds):
    if solver == "cg":
        bounds = None
    assert minimize(f, [-1, -2], solver=solver, bounds=bounds).reason is Reason.DIVERGED


@pytest.mark.parametrize("solver", ["cg", "bfgs", "lbfgs", "newton"])
def test_the_gradient_leads_on_where_values_no_longer_resolve(solver):
    def lifted(x):
        return 1e12 + np.cosh(x - [1, 2]) @ [1, 9], np.sinh(x - [1, 2]) * [1, 9]

    result = minimize(lifted, [0, 0], True, solver=solver, tol=0)
    assert result.converged
    assert result.x == pytest.approx([1, 2], abs=1e-10)


@pytest.mark.parametrize("start", [[0, 0], [1, 0], [1, 0.1]])
def test_newton_leaves_a_saddle(start):
    result = minimize(lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, start, solver="newton")
    assert result.converged
    assert np.abs(result.x) == pytest.approx([0, 1], abs=1e-5)
    assert result.condition == pytest.approx(4, rel=1e-3)


def test_newton_copes_with_a_singular_hessian():
    result = minimize(
        lambda x: (x[0] + x[1] - 2) ** 2 + 1,
        [5, 0, 7],
        lambda x: 2 * (x[0] + x[1] - 2) * np.array([1, 1, 0]),
        lambda x: [[2, 2, 0], [2, 2, 0], [0, 0, 0]],
        solver="newton",
    )
    assert result.converged
    assert (result.x[0] + result.x[1], result.x[2]) == pytest.approx((2, 7))


def test_the_history_drops_long_vectors_unless_asked():
    def run(**options):
        return minimize(lambda x: (x @ x, 2 * x), np.ones(101), True, **options).history[0].x

    assert run() is None
    assert list(run(stopping=Stopping(keep_x=True))) == [1] * 101


@given(seed=st.integers(0, 10**6), memory=st.integers(1, 6), pairs=st.integers(1, 12))
def test_both_memories_match_the_textbook_update(seed, memory, pairs):
    random = np.random.default_rng(seed)
    diagonal, vector = random.uniform(0.5, 2, (2, 5))
    steps = random.normal(size=(pairs, 5))
    changes = steps * random.uniform(0.5, 2, (pairs, 5))
    limited = LimitedMemory(diagonal.__mul__, True, 5, memory)
    for estimate, kept in ((limited, memory), (FullMemory(diagonal.__mul__, True), pairs)):
        for step, change in zip(steps, changes, strict=True):
            estimate.update(step, change)
        expected = np.diag(diagonal)
        for s, y in zip(steps[-kept:], changes[-kept:], strict=True):
            left = np.eye(5) - np.outer(s, y) / (s @ y)
            expected = left @ expected @ left.T + np.outer(s, s) / (s @ y)
        assert estimate.times(vector) == pytest.approx(expected @ vector)


@pytest.mark.parametrize("solver", ["cg", "bfgs", "lbfgs"])
def test_a_minimum_of_zero_blurred_by_cancellation_is_no_stall(solver):
    def blurred(x):
        return (ROSENBROCK.value(x) + 1e4) - 1e4

    result = minimize(blurred, ROSENBROCK.start, ROSENBROCK.gradient, solver=solver)
    assert result.converged
    assert result.x == pytest.approx([1, 1], abs=1e-4)
