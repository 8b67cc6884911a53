"""Behaviour that can be worked out on paper."""

from itertools import pairwise

import numpy as np
import pytest

from streamopt import minimize
from streamopt.optimize import GradientDescent, Problem, Reason, Stopping, solve


def descend(**options):
    return minimize(lambda w: w @ w, [1.0], lambda w: 2 * w, **{"solver": "gd", **options})


def path(result):
    return np.array([iterate.x for iterate in result.history]).squeeze()


def test_a_small_fixed_step_shrinks_geometrically():
    result = descend(step=0.1)
    assert path(result)[:4] == pytest.approx([1, 0.8, 0.64, 0.512])
    assert path(result)[24] == pytest.approx(0.00472, abs=5e-6)
    assert result.reason is Reason.CONVERGED


@pytest.mark.parametrize("budget", [None, 3])
def test_a_large_fixed_step_is_divergence(budget):
    result = descend(step=1.1, max_iterations=budget)
    assert path(result)[1:4] == pytest.approx([-1.2, 1.44, -1.728])
    assert result.reason is Reason.DIVERGED
    assert not result.converged
    assert result.value == 1


@pytest.mark.parametrize("step", [1e-6, 1e-14, 1.0])
def test_a_step_that_gets_nowhere_runs_out_of_budget(step):
    result = descend(step=step, max_iterations=None if step == 1e-6 else 200)
    assert result.reason.out_of_budget
    assert not result.converged


def test_a_step_lost_in_rounding_is_a_stall():
    assert descend(step=1e-20).reason is Reason.STALLED


def test_momentum_follows_its_recurrence():
    w, d, expected = 1.0, 0.0, []
    for _ in range(5):
        d = 0.7 * d + 0.3 * 0.2 * 2 * w
        w -= d
        expected.append(w)
    assert path(descend(solver="momentum", step=0.2, momentum=0.7))[1:6] == pytest.approx(expected)


def test_bold_driver_halves_on_failure_and_grows_on_success():
    result = descend(solver="bold-driver", step=1.5)
    first = 1 - 2 * 0.75
    assert path(result)[1:3] == pytest.approx([first, first * (1 - 2 * 0.75 * 1.01)])
    assert [iterate.passes for iterate in result.history[:3]] == [1, 3, 4]


def test_step_one_over_l_contracts_at_the_promised_rate():
    factor = np.random.default_rng(0).normal(size=(20, 6))
    matrix, optimum = factor.T @ factor, np.arange(6.0)
    mu, *_, lipschitz = np.linalg.eigvalsh(matrix)

    def quadratic(x):
        return (x - optimum) @ matrix @ (x - optimum) / 2, matrix @ (x - optimum)

    problem = Problem(quadratic, lipschitz=lambda: lipschitz)
    result = solve(problem, np.zeros(6), GradientDescent("1/L"), Stopping())
    distances = np.square(path(result) - optimum).sum(axis=1)
    assert result.converged
    assert (distances[1:] <= (1 - mu / lipschitz) * distances[:-1]).all()


def test_newton_converges_quadratically():
    result = minimize(
        lambda x: np.exp(x[0]) - 2 * x[0], 1.5, lambda x: np.exp(x) - 2, np.exp, solver="newton"
    )
    errors = np.abs(path(result) - np.log(2))
    assert len(errors) >= 5
    assert all(after <= 0.6 * before**2 + 1e-15 for before, after in pairwise(errors))


@pytest.mark.parametrize("steps", [(0.01, 0.1), (None, None)])
def test_momentum_beats_plain_descent_in_a_narrow_valley(steps):
    curvatures = np.array([0.2, 100.0, 7.0])
    plain, heavy = (
        minimize(
            lambda x: (curvatures @ x**2 / 2, curvatures * x), np.ones(3), True, solver=s, step=step
        )
        for s, step in zip(("gd", "momentum"), steps, strict=True)
    )
    assert plain.converged
    assert heavy.converged
    assert heavy.passes < plain.passes / 2


@pytest.mark.parametrize("bounds", [None, (0, None), [(1e-9, 10)]])
@pytest.mark.parametrize("solver", ["bfgs", "lbfgs", "newton", "gd", "nelder-mead"])
def test_gaussian_maximum_likelihood(solver, bounds):
    def negative_log_likelihood(sigma):
        return np.sum(np.log(sigma) + (np.array([0.5, 1.0]) - 0.8) ** 2 / (2 * sigma**2))

    result = minimize(negative_log_likelihood, 1.0, solver=solver, bounds=bounds)
    assert result.converged
    assert result.x[0] == pytest.approx(0.254951, abs=1e-6)
