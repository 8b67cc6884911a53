import numpy as np
import pytest
import scipy.optimize

from streamopt import minimize
from streamopt.optimize import SOLVERS
from tests.optimize.problems import NIST_MODELS, STANDARD, SumOfSquares, correct_digits, read_nist


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("has_gradient", [True, False])
def test_every_solver_reaches_the_minimum(solver, has_gradient):
    problem = STANDARD["beale"]
    gradient = problem.gradient if has_gradient else None
    result = minimize(problem.value, problem.start, gradient, solver=solver)
    assert result.converged
    assert result.x == pytest.approx([3, 0.5], abs=1e-4)


@pytest.mark.parametrize("name", STANDARD)
@pytest.mark.parametrize(("solver", "peer"), [("bfgs", "BFGS"), ("lbfgs", "L-BFGS-B")])
def test_evaluations_stay_near_scipys(name, solver, peer):
    problem = STANDARD[name]
    theirs = scipy.optimize.minimize(problem.both, problem.start, jac=True, method=peer)
    ours = minimize(problem.both, problem.start, True, solver=solver)
    assert ours.converged
    assert ours.value == pytest.approx(problem.minimum, abs=1e-11, rel=1e-10)
    # Where SciPy stops well short of our accuracy, count what it takes to match it.
    needed = ours.evaluations
    if theirs.fun > problem.minimum + 1e-9:
        needed = next(step.passes for step in ours.history if step.value <= theirs.fun)
    assert needed <= 1.2 * theirs.nfev


@pytest.mark.parametrize("name", NIST_MODELS)
@pytest.mark.parametrize("solver", ["bfgs", "lbfgs"])
@pytest.mark.parametrize("has_gradient", [True, False])
def test_nist_nonlinear_sets(data_folder, name, solver, has_gradient):
    parameters, table = read_nist(data_folder / "nist-nonlinear" / f"{name}.dat")
    y, x = table.T
    problem = SumOfSquares(lambda b: NIST_MODELS[name](b, x) - y, parameters[:, 1])
    gradient = problem.gradient if has_gradient else None
    result = minimize(problem.value, problem.start, gradient, solver=solver)
    assert result.converged
    assert correct_digits(result.x, parameters[:, 2]) >= 4


@pytest.mark.parametrize("solver", ["bfgs", "lbfgs", "cg", "newton", "newton-cg", "nelder-mead"])
@pytest.mark.parametrize(("height", "width"), [(1e-20, 1), (1e20, 1), (1, 1e-6), (1, 1e6)])
def test_units_do_not_matter(solver, height, width):
    problem = STANDARD["rosenbrock"]

    def rescaled(x):
        value, gradient = problem.both(x / width)
        return height * (value + 1), height * gradient / width

    result = minimize(rescaled, width * np.array(problem.start), True, solver=solver)
    assert result.converged
    assert result.x / width == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize("solver", ["bfgs", "lbfgs"])
@pytest.mark.parametrize("bounds", [None, (-1e9, 1e9)])
def test_a_parameter_in_tiny_units_is_not_left_behind(solver, bounds):
    units = np.array([1e3, 1, 30, 1e-4])

    def f(x):
        miss = units * x - [1, 2, 1, 0.1]
        return np.cosh(miss).sum(), units * np.sinh(miss)

    result = minimize(f, np.zeros(4), True, solver=solver, bounds=bounds)
    assert result.converged
    assert result.value == pytest.approx(4, rel=1e-9)
