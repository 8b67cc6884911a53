"""An L1 penalty on many columns: solve over the few that matter, then check the rest."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamopt.batch.gram import Indices
from streamopt.batch.objective import Objective
from streamopt.batch.runner import Runner
from streamopt.data.block import Floats
from streamopt.model.formulas import HINGE
from streamopt.model.hypotheses import Linear
from streamopt.optimize import Reason, Result

Solve = Callable[[Objective, Floats, Runner, float], tuple[Result, object]]

_ROUGH_TOL = 1e-4
_FEWEST_COLUMNS = 256
_FIRST_SIZE = 64
# The set is a copy. Past this share of the columns it saves too little.
_LARGEST_SHARE = 0.4


def suits(objective: Objective) -> bool:
    goal, view, coordinates = objective.goal, objective.rows.view, objective.coordinates
    is_plain = type(view.hypothesis) is Linear and view.columns is None and not view.sample_rates
    is_lasso = goal.l1 > 0 and goal.bounds is None and goal.loss.kind != HINGE
    return is_plain and is_lasso and coordinates.width > _FEWEST_COLUMNS


def minimise(
    objective: Objective, x: Floats, runner: Runner, tol: float, solve: Solve
) -> tuple[Floats, Result | None]:
    """The point reached, and the result unless the set grew too large."""
    coordinates, result = objective.coordinates, None
    chosen: Indices = np.arange(0)
    while runner.can_afford(3):
        excess = _excess(objective, x)
        wanting = np.count_nonzero(np.delete(excess, chosen) > 0)
        if result is not None and not wanting:
            return x, result
        used = x.reshape(coordinates.outputs, -1)[:, : coordinates.width].any(axis=0)
        size = max(_FIRST_SIZE, used.sum() + min(2 * wanting + 16, 3 * len(chosen) or used.sum()))
        if size > _LARGEST_SHARE * coordinates.width or not np.isfinite(excess).all():
            break
        chosen = np.sort(np.argpartition(np.where(used, -np.inf, -excess), size)[:size])
        # While many columns still want to join, the answer for these need only be rough.
        is_rough, before = wanting > size / 2 and tol < _ROUGH_TOL, runner.log.iterations
        result = _solve_within(objective, chosen, x, runner, _ROUGH_TOL if is_rough else tol, solve)
        x, is_idle = result.x, runner.log.iterations == before
        if not (result.converged or result.reason is Reason.STALLED) or (is_idle and not is_rough):
            return x, result
        if is_idle:
            break
        result = None if is_rough else result
    return x, None


def _excess(objective: Objective, x: Floats) -> Floats:
    """How far each standardised column's slope is past what the penalty holds back."""
    coordinates = objective.coordinates
    slopes = objective.evaluate(x).gradient.reshape(coordinates.outputs, -1)[:, : coordinates.width]
    excess: Floats = np.abs(slopes).max(axis=0) - objective.goal.l1 / coordinates.scale
    return excess


def _solve_within(
    objective: Objective, chosen: Indices, x: Floats, runner: Runner, tol: float, solve: Solve
) -> Result:
    coordinates, describe = objective.coordinates, runner.describe
    places = np.append(chosen, [coordinates.width] * coordinates.intercept).astype(np.intp)

    def widen(narrow: Floats) -> Floats:
        table = np.zeros((coordinates.outputs, coordinates.width + coordinates.intercept))
        table[:, places] = narrow.reshape(coordinates.outputs, -1)
        return table.ravel()

    rows = objective.rows.seen_as(columns=tuple(chosen.tolist()))
    narrow = replace(objective, rows=rows, coordinates=coordinates.of_columns(chosen))
    runner = replace(runner, describe=describe and (lambda x: describe(widen(x))))
    result, _ = solve(narrow, x.reshape(coordinates.outputs, -1)[:, places].ravel(), runner, tol)
    return replace(result, x=widen(result.x), gradient=None, hessian=None)
