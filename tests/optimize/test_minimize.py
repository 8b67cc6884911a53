"""What `minimize` adds to the solvers: checks, restarts and objectives on shards."""

import math
import os

import numpy as np
import pytest
import scipy.sparse

from streamopt import minimize
from streamopt.errors import InputError, SettingsError
from streamopt.minimizing import ShardSum, check_gradient
from streamopt.optimize import LBFGS, Constraint, Stopping
from tests.optimize.problems import STANDARD


def two_wells(x):
    return (x[0] ** 2 - 1) ** 2 + 0.3 * x[0]


def gaussian(parameters, block):
    mean, sigma = parameters
    z = (block.dense[:, 0] - mean) / sigma
    return block.rows * np.log(sigma) + z @ z / 2, [-z.sum() / sigma, (block.rows - z @ z) / sigma]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "simplex"}, "unknown solver 'simplex'"),
        ({"step": 0.1}, "'bfgs' takes no step"),
        ({"solver": "gd", "momentum": 0.5}, "'gd' takes no momentum"),
        ({"solver": "gd", "step": -1}, "step must be"),
        ({"solver": "gd", "step": "1/L"}, "only fit"),
        ({"solver": "momentum", "momentum": 1}, "momentum must be"),
        ({"solver": LBFGS(), "step": 1}, "inside LBFGS"),
        ({"solver": "cg", "bounds": (0, 1)}, "'cg' cannot handle bounds"),
        ({"solver": "newton-cg", "l1": 1}, "'newton-cg' cannot handle an l1"),
        ({"solver": "lbfgs", "constraints": Constraint(sum, "==")}, "cannot handle constraints"),
        ({"constraints": {"type": "eq", "fun": sum}}, "as Constraint"),
        ({"l1": -1}, "l1 must be"),
        ({"tol": math.nan}, "tol must be"),
        ({"max_passes": 0}, "max_passes must be"),
        ({"tol": 1e-3, "stopping": Stopping(tol=1e-4)}, "given twice"),
        ({"seed": 1}, "without restarts"),
        ({"restarts": 1.5}, "restarts must be"),
        ({"x0": np.zeros(20_000)}, r"20,000 × 20,000 matrix \(3.0 GiB\): use lbfgs"),
    ],
)
def test_bad_settings_are_refused_before_any_evaluation(options, message):
    with pytest.raises(SettingsError, match=message):
        minimize(pytest.fail, **{"x0": [1.0, 2.0], **options})


@pytest.mark.parametrize(
    ("f", "x0", "grad", "message"),
    [
        (np.sum, [1, np.nan], None, "nan at position 1"),
        (np.sum, np.eye(2), None, "must be a vector"),
        (np.square, [1, 2], None, r"one real number, not shape \(2,\)"),
        (lambda x: None, [1, 2], None, "not NoneType"),
        (np.sum, [1, 2], np.sum, "the gradient must be"),
        (np.sum, [1, 2], True, r"must return \(value, gradient\)"),
        (lambda x: (1.0, x), [1, 2], None, "pass grad=True"),
    ],
)
def test_bad_functions_and_starts_are_named(f, x0, grad, message):
    with pytest.raises(InputError, match=message):
        minimize(f, x0, grad)


def test_a_function_may_overwrite_its_argument_and_reuse_its_buffer():
    buffer, x0 = np.empty(2), np.array([-1.2, 1])

    def careless(x):
        value, buffer[:] = STANDARD["rosenbrock"].both(x)
        x[:] = np.nan
        return value, buffer

    assert minimize(careless, x0, True).x == pytest.approx([1, 1], abs=1e-5)
    assert list(x0) == [-1.2, 1]


def test_derivatives_that_a_solver_does_not_need_describe_the_result():
    result = minimize(
        lambda x: [1, 50] @ (x - 1) ** 2,
        [0, 0],
        lambda x: [2, 100] * (x - 1),
        lambda x: np.diag([2, 100]),
        solver="nelder-mead",
    )
    assert result.gradient == pytest.approx([0, 0], abs=1e-4)
    assert result.condition == pytest.approx(50)


def test_an_overflow_in_pure_python_is_backed_off():
    result = minimize(lambda x: math.exp(2000 * x[0]) - 4000 * x[0], -0.1)
    assert result.x[0] == pytest.approx(math.log(2) / 2000, rel=1e-4)


@pytest.mark.parametrize("x0", [0, 1e-30, 1e6])
def test_differences_work_from_any_size_of_start(x0):
    assert minimize(lambda x: (x[0] - 3) ** 2 + 1, x0).x[0] == pytest.approx(3, abs=1e-5)


def test_hessian_free_newton_takes_a_sparse_hessian_too_large_to_hold_densely():
    matrix = scipy.sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(50_000,) * 2)
    result = minimize(
        lambda x: (x @ matrix @ x / 2 - x.sum(), matrix @ x - 1),
        np.zeros(50_000),
        True,
        lambda x: matrix,
        solver="newton-cg",
    )
    assert result.converged
    assert np.abs(matrix @ result.x - 1).max() < 1e-3


@pytest.mark.parametrize("bounds", [None, (-3, 3)])
def test_restarts_escape_a_local_minimum(bounds):
    assert minimize(two_wells, 0.9, bounds=bounds).x[0] == pytest.approx(0.9601, abs=1e-4)
    result = minimize(two_wells, 0.9, bounds=bounds, restarts=6)
    assert result.x[0] == pytest.approx(-1.0356, abs=1e-4)
    values = [run.value for run in (result, *result.others)]
    assert len(values) == 7
    assert values == sorted(values)
    assert values[-1] > 0


def test_restarts_follow_the_seed():
    def starts(seed):
        result = minimize(two_wells, 0.9, restarts=3, seed=seed)
        return {run.history[0].x[0] for run in (result, *result.others)}

    assert starts(1) == starts(1)
    assert starts(1) & starts(2) == {0.9}


def test_restarts_run_on_the_cluster_with_the_same_outcome(client):
    here = os.getpid()

    def elsewhere(x):
        assert os.getpid() != here
        return (x[0] ** 2 - 1) ** 2 + 0.3 * x[0]

    remote = minimize(elsewhere, 0.9, restarts=5)
    local = minimize(two_wells, 0.9, restarts=5, callback=lambda _: None)
    assert [run.value for run in remote.others] == [run.value for run in local.others]
    assert remote.x == local.x


def test_maximum_likelihood_on_shards_in_process():
    sample = np.random.default_rng(0).normal(3, 0.2, (300_000, 1))
    objective = ShardSum(gaussian, sample)
    assert check_gradient(objective, [1, 2])
    result = minimize(objective, [0, 1])
    assert result.converged
    assert result.x == pytest.approx([sample.mean(), sample.std()], rel=1e-5)


@pytest.mark.parametrize("y", [[-1, 1, 1, 1], [3.5, 7, 7, 7], [1, 1, 1, 1], [0, 1, 1, 1]])
def test_a_shard_sum_gets_a_target_of_few_values_as_it_is(y):
    def squares(mean, block):
        return np.sum((mean - block.target) ** 2) / 2, np.sum(mean - block.target)

    assert minimize(ShardSum(squares, np.ones((4, 1)), y), 9.0).x == pytest.approx(np.mean(y))


def test_a_client_that_would_be_idle_is_refused():
    with pytest.raises(SettingsError, match="nothing to do"):
        minimize(two_wells, 1.0, restarts=2, callback=print, client=object())
    with pytest.raises(SettingsError, match="nothing to do"):
        check_gradient(two_wells, 1.0, np.sin, client=object())
    assert minimize(two_wells, 1.0, client=False).converged


def test_auto_chooses_a_solver_that_can_do_the_job():
    from scipy.sparse import eye_array

    options = {"grad": lambda x: x, "hess": lambda x: eye_array(len(x)), "solver": "auto"}
    above_one = Constraint(lambda x: x - 1, ">=")
    held = minimize(lambda x: x @ x / 2, [3.0], constraints=above_one, **options)
    assert held.x == pytest.approx([1])
    assert minimize(lambda x: x @ x / 2, np.ones(10_000), **options).value < 1e-12


def test_a_users_regression_on_the_cluster(client):
    import dask.array as da

    X = np.random.default_rng(0).normal(size=(400, 3))
    y = X @ [1, -2, 3] + np.sin(np.arange(400))

    def squares(coef, block):
        residuals = block.dense @ coef - block.target
        return residuals @ residuals / 2, residuals @ block.dense

    objective = ShardSum(squares, da.from_array(X, chunks=(90, 3)), da.from_array(y, chunks=90))
    assert minimize(objective, np.zeros(3)).x == pytest.approx(np.linalg.lstsq(X, y)[0], abs=1e-5)


@pytest.mark.parametrize("name", ["rosenbrock-5", "brown-badly-scaled", "brown-dennis"])
def test_the_gradient_checker_passes_right_gradients(name):
    assert check_gradient(STANDARD[name].both, STANDARD[name].start)


def test_the_gradient_checker_names_a_wrong_element():
    problem = STANDARD["rosenbrock-5"]
    check = check_gradient(
        problem.value, problem.start, lambda x: problem.gradient(x) * [1, 1, 1.001, 1, 1]
    )
    assert not check
    assert check.wrong == (2,)
    assert "number 2" in str(check)
