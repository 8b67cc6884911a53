"""Running a named solver on the objective, with whatever curvature that solver needs."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from streamopt.batch import auto, smoothing
from streamopt.batch.objective import Goal, Objective
from streamopt.batch.runner import Runner
from streamopt.batch.start import Start
from streamopt.data.block import Floats
from streamopt.errors import SettingsError
from streamopt.model.formulas import HINGE, HUBER, LOGISTIC, SQUARED, ZERO_ONE
from streamopt.model.losses import get_loss
from streamopt.optimize import BFGS, LBFGS, NelderMead, Newton, NewtonCG, Solver, check_supported

# These cope with the sharp bends of a loss that is nearly straight. None stands for `auto`.
_SECOND_ORDER = BFGS | LBFGS | Newton | NewtonCG | None
_HIGHEST_CURVATURE = {SQUARED: 1.0, HUBER: 1.0, LOGISTIC: 0.25}


def check_pairing(solver: Solver, goal: Goal, size: int | None = None) -> None:
    loss = goal.loss
    if loss.kind == ZERO_ONE and not isinstance(solver, NelderMead):
        raise SettingsError(
            f"solver {solver.name!r} needs a gradient, and the zero-one loss has none: "
            "use nelder-mead"
        )
    if loss.kind == HINGE and not isinstance(solver, _SECOND_ORDER | NelderMead):
        raise SettingsError(
            f"solver {solver.name!r} cannot reach the optimum of the hinge loss, which is not "
            "smooth: use auto, bfgs, lbfgs, newton or newton-cg"
        )
    if getattr(solver, "step", None) == "1/L" and loss.kind not in _HIGHEST_CURVATURE:
        raise SettingsError(f"step '1/L' needs a bound on curvature, and {loss.name} has none")
    check_supported(solver, l1=goal.l1 > 0, bounds=goal.bounds is not None, size=size)


def minimise(start: Start, solver: Solver | None, runner: Runner) -> auto.Solved:
    objective, kind = start.objective, start.objective.goal.loss.kind
    tol = runner.tol
    if tol is None:
        is_tight = solver is None or isinstance(solver, Newton)
        tol = auto.default_tolerance(objective) if is_tight else 1e-14
        tol = smoothing.HINGE_TOLERANCE if kind == HINGE else tol

    def stage(smooth: Objective, x: Floats, tol: float, curved: float) -> auto.Solved:
        if solver is None and curved < 1 and auto.suits_newton(smooth, curved):
            return auto.newton(smooth, x, runner, tol, eager=False)
        if solver is None:
            return auto.minimise(smooth, x, runner, tol, start.guess if x is start.x else None)
        return _run_named(smooth, x, solver, runner, tol)

    if kind not in (HINGE, HUBER) or not isinstance(solver, _SECOND_ORDER):
        return stage(objective, start.x, tol, 1.0)
    if kind == HUBER and start.guess is not None:  # The sample has done the narrowing.
        return stage(objective, start.x, tol, 1.0)
    width = smoothing.starting_width(objective, start.x)
    return smoothing.minimise(objective, start.x, stage, tol, width)


def _run_named(
    objective: Objective, x: Floats, solver: Solver, runner: Runner, tol: float
) -> auto.Solved:
    if isinstance(solver, Newton):
        return auto.newton(objective, x, runner, tol)
    problem = replace(objective.problem(), lipschitz=cache(partial(_lipschitz, objective)))
    return runner.run(problem, x, solver, tol), None


def _lipschitz(objective: Objective) -> float:
    """The Hessian's largest eigenvalue if every row had the loss's highest curvature."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    coordinates = replace(objective.coordinates, outputs=1)
    squared = replace(objective.with_loss(get_loss("squared")), coordinates=coordinates)
    zero, size = np.zeros(coordinates.size), coordinates.size
    is_softmax = objective.coordinates.outputs > 1
    highest = 0.5 if is_softmax else _HIGHEST_CURVATURE[objective.goal.loss.kind]

    def product(vector: Floats) -> Floats:
        penalty = squared.stiffness * vector.ravel()
        return highest * (squared.hessian_product(zero, vector.ravel()) - penalty) + penalty

    if size <= 2:
        return float(np.linalg.eigvalsh([product(unit) for unit in np.eye(size)])[-1])
    first = np.random.default_rng(0).standard_normal(size)
    operator = LinearOperator((size, size), product, dtype=float)
    largest = eigsh(operator, 1, v0=first, ncv=min(size, 8), tol=1e-3, return_eigenvectors=False)
    return float(largest[0]) * 1.001
