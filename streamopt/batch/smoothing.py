"""Losses that are straight almost everywhere: the hinge, and Huber's with a narrow middle.

Both are solved as a series of problems whose quadratic part narrows, each starting from the last.
The hinge's series ends when a duality gap proves that the true objective is near its optimum.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamopt.batch.auto import Solved
from streamopt.batch.objective import Objective
from streamopt.batch.operands import Operands, Point
from streamopt.data.block import Floats
from streamopt.model.formulas import HINGE, pointwise_terms
from streamopt.model.losses import Loss
from streamopt.optimize import Reason

# Called with the smooth objective, a start, a tolerance and the share of rows that are curved.
Stage = Callable[[Objective, Floats, float, float], Solved]

HINGE_TOLERANCE = 1e-7
_NARROWING = 4
_NARROWEST = 1e-12


def with_width(objective: Objective, width: float) -> Objective:
    return objective.with_loss(replace(objective.goal.loss, width=width))


def minimise(objective: Objective, x: Floats, stage: Stage, tol: float, width: float) -> Solved:
    """Start at `width`, and narrow it to the loss's own."""
    loss, previous, curved = objective.goal.loss, None, 1.0
    while True:
        is_last = width <= loss.width
        smooth = with_width(objective, max(width, loss.width))
        result, found = stage(smooth, x, tol if is_last else min(1e-4, max(tol, 1e-9)), curved)
        if is_last:
            return result, found
        point = objective.coordinates.point(result.x)
        excess, gap, curved = objective.rows.sum(_compare, loss, width, point) / objective.weight
        value = result.value + excess
        if not (result.converged or result.reason is Reason.STALLED):
            return replace(result, value=value), found
        if loss.kind == HINGE and result.converged and gap <= tol * value:
            message = f"the duality gap fell to {gap:.3g}"
            return replace(result, value=value, reason=Reason.CONVERGED, message=message), found
        if width < _NARROWEST:
            message = f"the duality gap would not fall below {gap:.3g}"
            return replace(result, value=value, reason=Reason.STALLED, message=message), found
        narrower = max(width / _NARROWING, loss.width)
        x = result.x
        if previous is not None and not objective.goal.has_kinks:
            # While the same rows stay curved, the optimum moves in a straight line with the width.
            x = x + (x - previous[1]) * (narrower - width) / (width - previous[0])
        previous, curved, width = (width, result.x), curved * narrower / width, narrower


def starting_width(objective: Objective, x: Floats) -> float:
    """Wide enough that a fair share of the rows is curved at `x`."""
    loss = objective.goal.loss
    if loss.kind == HINGE:
        return 2.0
    point = objective.coordinates.point(x)
    _, _, curved = objective.rows.sum(_compare, loss, loss.width, point) / objective.weight
    typical_error = objective.value(x) / loss.width if curved < 0.1 else 0.0
    return max(loss.width, typical_error)


def _compare(operands: Operands, loss: Loss, width: float, point: Point) -> Floats:
    """Sums of: the true loss less the smooth one; the hinge's duality gap; and curved rows."""
    block = operands.block
    z = operands.predictions(point)[0] + (0 if block.offset is None else block.offset)
    smooth, slopes, curvatures = pointwise_terms(
        loss.code._replace(width=width), operands.target, z
    )
    excess = loss.row_losses(operands.target, z) - smooth
    terms = np.array([excess, excess - width * slopes**2 / 2, curvatures > 0])
    return np.asarray(terms.sum(axis=1) if block.weights is None else terms @ block.weights)
