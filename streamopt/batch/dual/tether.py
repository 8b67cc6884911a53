"""Taming the features that would swamp every row's step.

These are the intercept, which has no penalty, and columns on a far larger scale than the rest. An
extra penalty tethers each to a post, and the post follows it after every epoch. That is the
proximal point method, so the optimum stays the same.
"""

import numpy as np

from streamopt.batch.dual.kernels import Weights
from streamopt.batch.objective import Objective
from streamopt.data.block import Floats
from streamopt.model.formulas import HINGE

# On wide data, no feature may weigh more in the steps than this many whole rows do. A tighter
# tether speeds the rows and slows the posts, and the hinge's rows are the slower.
_HEAVIEST, _HEAVIEST_FOR_HINGE = 30, 12
# Nothing bounds the intercept's distance from its optimum. This many of its last moves stand in.
_INTERCEPT_MOVES = 300


def choose_gains(objective: Objective, curvature: float) -> Floats:
    """How far a unit of slope moves each coefficient, and the intercept."""
    coordinates, count = objective.coordinates, objective.rows.count
    l2, variances = objective.goal.l2, coordinates.spread**2
    varies = variances > 0
    reach, loads = 0.0, variances[varies] / l2
    heaviest = _HEAVIEST_FOR_HINGE if objective.goal.loss.kind == HINGE else _HEAVIEST
    rows = heaviest * max(count / max(len(loads), 1), 1) ** 0.5
    for _ in range(6):  # The rows' mean reach depends on the limit in turn.
        highest = rows * (reach + 1 / curvature)

        reach = float(np.minimum(loads, highest).sum()) / count
    gain: Floats = np.append(
        varies / np.maximum(l2, variances / highest), coordinates.intercept * highest
    )
    return gain / objective.weight


class Tether:
    def __init__(self, weights: Weights, objective: Objective, x: Floats) -> None:
        self._weights, coordinates = weights, objective.coordinates
        penalty, gain = objective.goal.l2 * objective.weight, weights.gain[: coordinates.width]
        columns = np.flatnonzero((gain > 0) & (gain < (1 - 1e-9) / penalty))
        self._lines = np.append(columns, [coordinates.width] * coordinates.intercept).astype(int)
        is_column, gain = self._lines < coordinates.width, weights.gain[self._lines]
        self._strength = strength = 1 / gain - penalty * is_column
        self._pull = (strength * gain)[:, None]
        self._centre = np.zeros(len(gain))
        self._centre[is_column] = coordinates.sparse_centre[columns]
        self._shift = (gain * self._centre)[:, None]
        # A column at a distance d from its post leaves a gap of (strength × d)² / penalty / 2.
        ratio = np.where(is_column, np.minimum(strength / penalty, 1e10), _INTERCEPT_MOVES)
        self._gap_factor = strength * ratio / 2
        self._posts, start = np.zeros((2, len(gain), weights.table.shape[1]))
        start[:, : coordinates.outputs] = x.reshape(coordinates.outputs, -1)[:, self._lines].T
        start[is_column] /= coordinates.scale[columns, None]
        self._move_posts(start)
        self._last, self._streak = start, 0
        self._may_lead = objective.goal.loss.kind != HINGE  # Its kink makes them overshoot.

    def advance(self) -> None:
        """Dependent columns creep along together, so posts run ahead while they keep a course."""
        values = self._values()
        move = values - self._last
        is_steady = np.sum(self._strength @ (move * (values - self._posts))) > 0
        self._last, self._streak = values, self._streak + 1 if is_steady and self._may_lead else 0
        self._move_posts(values + move * max(self._streak - 3, 0) / (self._streak + 1))

    def gap(self) -> float:
        return float(np.sum(self._gap_factor @ (self._values() - self._posts) ** 2))

    def _values(self) -> Floats:
        values: Floats = self._weights.table[self._lines] - self._shift * self._weights.moved
        return values

    def _move_posts(self, posts: Floats) -> None:
        change = self._pull * (posts - self._posts)
        self._weights.table[self._lines] += change
        self._weights.at_centre[:] += self._centre @ change
        self._posts = posts
