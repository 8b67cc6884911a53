"""Recognising classes that a hyperplane separates, where an unpenalised fit has no optimum."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from streamopt.batch.objective import Goal, Objective
from streamopt.batch.operands import Operands, Point
from streamopt.data.block import Floats
from streamopt.model.formulas import LOGISTIC
from streamopt.optimize import Iterate, Result

MESSAGE = (
    "the classes are separable, in all rows or in some, so with no penalty the coefficients grow "
    "without limit; set l2 above 0"
)


def is_possible(goal: Goal) -> bool:
    unbounded = goal.bounds is None or np.isin(goal.bounds, (-np.inf, 0, np.inf)).all()
    return bool(goal.loss.kind == LOGISTIC and goal.l1 == goal.l2 == 0 and unbounded)


class Drift:
    """Follows a fit, to see where it still moves once its value has all but stopped falling."""

    def __init__(self) -> None:
        self._settled: deque[Iterate] = deque()

    def __call__(self, iterate: Iterate) -> None:
        while self._settled and self._settled[0].value > iterate.value * (1 + 1e-6):
            self._settled.popleft()
        if len(self._settled) < 50:
            self._settled.append(iterate)

    def separates(self, objective: Objective, result: Result) -> bool:
        """Whether the fit itself, or its drift, raises some margins and lowers none."""
        if result.value < 1e-6 or not result.converged:
            lowest, _ = _margin_range(objective, result.x)
            if lowest > 0:
                return True
        if not self._settled or self._settled[0].x is None:
            return False
        drift = result.x - self._settled[0].x
        if np.linalg.norm(drift) * objective.weight**0.5 < 1:  # Too short to move any margin far.
            return False
        lowest, highest = _margin_range(objective, drift)
        return highest > 1 and lowest > -2e-3 * highest


def _margin_range(objective: Objective, direction: Floats) -> tuple[float, float]:
    ranges = np.array(objective.rows.gather(_margins, objective.coordinates.point(direction)))
    return float(ranges[:, 0].min()), float(ranges[:, 1].max())


def _margins(blocks: Iterable[Operands], direction: Point) -> tuple[float, float]:
    lowest, highest = np.inf, -np.inf
    for operands in blocks:
        z, weights = operands.predictions(direction), operands.block.weights
        z = np.vstack([np.zeros_like(z), z]) if len(z) == 1 else z
        is_own = np.arange(len(z))[:, None] == operands.target
        counted = ~is_own if weights is None else ~is_own & (weights > 0)
        margins = (z.sum(axis=0, where=is_own) - z)[counted]
        lowest, highest = margins.min(initial=lowest), margins.max(initial=highest)
    return lowest, highest
