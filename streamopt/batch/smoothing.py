"""Losses that are straight almost everywhere: the hinge, and Huber's with a narrow middle.

Both are solved as a series of smooth problems whose quadratic part narrows. For the hinge this is
the method of multipliers, which ends when a duality gap shows that the true objective is reached.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamopt.batch.auto import Solved
from streamopt.batch.multipliers import Stage, shortfalls
from streamopt.batch.objective import Objective
from streamopt.batch.rowset import View
from streamopt.batch.shards import Shard
from streamopt.data.block import Floats
from streamopt.optimize import Reason

# Called with the smooth objective, a start, a tolerance and the share of rows that are curved.
Solve = Callable[[Objective, Floats, float, float], Solved]

FIRST_HINGE_WIDTH = 2.0
_MOST_STAGES = 100


def with_width(objective: Objective, width: float) -> Objective:
    return objective.with_loss(replace(objective.goal.loss, width=width))


def minimise_huber(objective: Objective, x: Floats, solve: Solve, tol: float) -> Solved:
    """Start wide enough that a fair share of the rows is curved."""
    own, found = objective.goal.loss.width, objective.evaluate(x, diagonal=True)
    assert found.mean_curvature is not None
    width = found.value / own if found.mean_curvature[0] < 0.1 else own
    while own < width < np.inf:
        result, curvature = solve(with_width(objective, width), x, 1e-6, 1.0)
        if not (result.converged or result.reason is Reason.STALLED):
            return replace(result, value=_whole_value(objective, result.x)), curvature
        x, width = result.x, width / 4
    return solve(objective, x, tol, 1.0)


def minimise_hinge(
    objective: Objective, x: Floats, solve: Solve, tol: float, has_hessian: bool
) -> Solved:
    """Without the Hessian, stages narrow slowly, and two in a row must agree on the answer."""
    width, curved, stage_tol = FIRST_HINGE_WIDTH, 1.0, 1e-4
    stages: tuple[Stage, ...] = ()
    previous = np.inf
    for _ in range(_MOST_STAGES):
        objective.rows.tally.passes += 2  # for the certificate, which must fit in the budget too
        shifted = objective.rows.seen_as(stages=stages, width=width)
        result, found = solve(
            replace(with_width(objective, width), rows=shifted), x, stage_tol, curved
        )
        x, (coef, intercept) = result.x, objective.to_user(result.x)
        stages += (Stage(coef[0], float(intercept[0]), width),)
        sums = objective.rows.data.sum(_certify, objective.rows.seen_as(stages=stages).view)
        loss, gap, curved = sums / objective.weight
        result = replace(result, value=loss + objective.goal.penalty(coef))
        if not (result.converged or result.reason is Reason.STALLED):
            return result, found
        if result.converged and gap <= tol * result.value and stage_tol <= tol:
            if has_hessian or abs(previous - result.value) <= tol * result.value:
                return replace(result, message=f"the duality gap fell to {gap:.3g}"), found
            stage_tol /= 3
        previous = result.value
        # A stage need only be well within the gap that it will leave.
        stage_tol = min(stage_tol, max(gap / (result.value or 1) / 500, tol / 100))
        width = max(width / (4 if has_hessian else 1.5), 1e-10)
    message = f"the duality gap would not fall below {gap:.3g}"
    return replace(result, reason=Reason.STALLED, message=message), found


def _whole_value(objective: Objective, x: Floats) -> float:
    return objective.value(x) + objective.goal.l1 * float(np.abs(objective.to_user(x)[0]).sum())


def _certify(shard: Shard, view: View) -> Floats:
    """Sums, at the last stage, of the hinge loss, of the duality gap and of the curved rows."""
    block, last = view.derive(shard), view.stages[-1]
    multipliers = view.multipliers(shard, block)
    shortfall = shortfalls(block, view.hypothesis.raw_predictions(block, last.coef, last.intercept))
    losses = np.maximum(shortfall, 0)
    terms = [losses, losses - multipliers * shortfall, (multipliers > 0) & (multipliers < 1)]
    return np.array([np.sum(t if block.weights is None else t * block.weights) for t in terms])
