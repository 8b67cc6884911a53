"""Running a named solver on the objective, with whatever curvature that solver needs."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, partial

import numpy as np

from streamopt.batch import auto, smoothing
from streamopt.batch.dual import ascent
from streamopt.batch.objective import Goal, Objective
from streamopt.batch.preconditioning import is_whole
from streamopt.batch.rowset import RowSet
from streamopt.batch.runner import Runner
from streamopt.batch.start import Start
from streamopt.blas import SERIAL_BLAS
from streamopt.data.block import Floats
from streamopt.errors import SettingsError
from streamopt.model.formulas import HINGE, HUBER, LOGISTIC, SQUARED, ZERO_ONE
from streamopt.model.losses import get_loss
from streamopt.optimize import (
    BFGS,
    LBFGS,
    NelderMead,
    Newton,
    NewtonCG,
    Reason,
    Solver,
    check_supported,
)

# These cope with the sharp bends of a loss that is nearly straight. None stands for `auto`.
_SECOND_ORDER = BFGS | LBFGS | Newton | NewtonCG | None
# BLAS keeps jobs this small to one thread by itself.
_UNTHREADED_PRODUCTS = 2e5
_HIGHEST_CURVATURE = {SQUARED: 1.0, HUBER: 1.0, LOGISTIC: 0.25}


def check_pairing(solver: Solver, goal: Goal, size: int | None = None) -> None:
    loss = goal.loss
    if loss.kind == ZERO_ONE and not isinstance(solver, NelderMead):
        raise SettingsError(
            f"solver {solver.name!r} needs a gradient, and the zero-one loss has none: "
            "use nelder-mead"
        )
    if loss.kind == HINGE and not isinstance(solver, BFGS | LBFGS | Newton | NelderMead):
        raise SettingsError(
            f"solver {solver.name!r} cannot reach the optimum of the hinge loss, which is not "
            "smooth: use auto, bfgs, lbfgs or newton"
        )
    if getattr(solver, "step", None) == "1/L" and loss.kind not in _HIGHEST_CURVATURE:
        raise SettingsError(f"step '1/L' needs a bound on curvature, and {loss.name} has none")
    check_supported(solver, l1=goal.l1 > 0, bounds=goal.bounds is not None, size=size)


def quiet_blas(rows: RowSet) -> AbstractContextManager[None]:
    """After even a small factorisation, BLAS's threads spin on the cores that passes need."""
    import scipy.linalg  # noqa: F401  # Only libraries that are already loaded can be held.

    size = sum(rows.widths) + 1
    return SERIAL_BLAS if (rows.count + size) * size**2 > _UNTHREADED_PRODUCTS else nullcontext()


def minimise(start: Start, solver: Solver | None, runner: Runner) -> auto.Solved:
    if solver is None and ascent.suits(start, runner):
        result = ascent.minimise(start.objective, start.x, runner)
        if result.reason is not Reason.STALLED:
            return result, None
        start = replace(start, x=result.x)
    return _descend(start, solver, runner)


def _descend(start: Start, solver: Solver | None, runner: Runner) -> auto.Solved:
    objective, kind = start.objective, start.objective.goal.loss.kind
    tol, has_hessian = runner.tol, is_whole(objective.rows, objective.coordinates.outputs)
    if tol is None:
        is_tight = solver is None or isinstance(solver, Newton)
        tol = auto.default_tolerance(objective) if is_tight else 1e-14
        if kind == HINGE:  # Without the whole Hessian, each further digit costs many passes.
            tol = 1e-7 if has_hessian else 3e-5

    def stage(smooth: Objective, x: Floats, tol: float, curved: float) -> auto.Solved:
        if solver is None and curved < 1 and auto.suits_newton(smooth, curved):
            return auto.newton(smooth, x, runner, tol, eager=False)
        if solver is None:
            return auto.minimise(smooth, x, runner, tol, start.guess if x is start.x else None)
        return _run_named(smooth, x, solver, runner, tol)

    if kind == HINGE and isinstance(solver, _SECOND_ORDER):
        return smoothing.minimise_hinge(objective, start.x, stage, tol, has_hessian)
    # With a guess, the sample has done the narrowing.
    if kind == HUBER and isinstance(solver, _SECOND_ORDER) and start.guess is None:
        return smoothing.minimise_huber(objective, start.x, stage, tol)
    return stage(objective, start.x, tol, 1.0)


def _run_named(
    objective: Objective, x: Floats, solver: Solver, runner: Runner, tol: float
) -> auto.Solved:
    if isinstance(solver, Newton):
        return auto.newton(objective, x, runner, tol)
    problem = replace(objective.problem(), lipschitz=cache(partial(_lipschitz, objective)))
    if solver != NelderMead() or objective.goal.loss.kind != ZERO_ONE:
        return runner.run(problem, x, solver, tol), None
    # The 0/1 loss is a staircase: a simplex of any one size can sit on a single plateau.
    for size in (30, 3, 0.3):
        result = runner.run(problem, x, NelderMead(size * (float(np.linalg.norm(x)) or 1)), tol)
        if not result.converged:
            break
        x = result.x
    return result, None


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
