"""Choosing a penalty's strength: a warm-started path, judged on held-out rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from streamopt.batch.objective import Goal
from streamopt.batch.operands import Operands
from streamopt.batch.rowset import RowSet
from streamopt.batch.runner import Parameters, Runner
from streamopt.batch.smoothing import with_width
from streamopt.batch.start import prepare
from streamopt.data.block import Floats
from streamopt.errors import InputError
from streamopt.model.formulas import HINGE
from streamopt.model.linear import linear_scores
from streamopt.model.losses import Loss

Penalty = Literal["l1", "l2"]
Path = tuple[tuple[float, float], ...]

_FEWEST_ROWS = 10
_MOST_STRENGTHS = 40


def choose_strength(
    rows: RowSet,
    goal: Goal,
    penalty: Penalty,
    runner: Runner,
    fit: Callable[[RowSet, Goal, Parameters | None], Parameters],
) -> tuple[Goal, Parameters, Path]:
    """The goal at the best strength, its fit to the training rows, and each strength's loss."""
    if rows.count < _FEWEST_ROWS:
        raise InputError(f"choosing {penalty} needs at least {_FEWEST_ROWS} rows")
    training, held_out = rows.seen_as(part="training"), rows.seen_as(part="held-out")
    path: list[tuple[float, float]] = []
    best, parameters = None, None
    for strength in _strengths(training, goal, penalty, runner):
        trial = replace(goal, l1=strength) if penalty == "l1" else replace(goal, l2=strength)
        parameters = fit(training, trial, parameters)
        loss, weight = held_out.sum(_loss_and_weight, goal.loss, parameters)
        if not weight:
            raise InputError(f"choosing {penalty} failed: the held-out rows all have weight zero")
        path.append((strength, float(loss / weight)))
        if best is None or path[-1][1] < best[0]:
            best = path[-1][1], trial, parameters
        # Three fits in a row clearly worse than the best, and getting worse, mean overfitting.
        recent = [loss for _, loss in path[-3:]]
        if recent[0] > 1.01 * best[0] and recent == sorted(recent):
            break
    assert best is not None
    return best[1], best[2], tuple(path)


def _strengths(rows: RowSet, goal: Goal, penalty: Penalty, runner: Runner) -> list[float]:
    """From one that flattens every coefficient to one that no column notices."""
    start = prepare(rows, goal, None, runner, may_sample=False)
    objective, coordinates = start.objective, start.objective.coordinates
    if goal.loss.kind == HINGE:
        objective = with_width(objective, 2.0)
    varies = coordinates.spread > 0
    if not varies.any():
        return [0.0]
    spread, found = coordinates.spread[varies], objective.evaluate(start.x, diagonal=True)
    assert found.mean_curvature is not None
    if penalty == "l2":
        curvatures = (found.mean_curvature.max() or 1.0) * spread**2
        highest, lowest = 100 * curvatures.max(), 0.01 * curvatures.min() / objective.weight
    else:
        table = found.gradient.reshape(coordinates.outputs, -1)[:, : coordinates.width]
        slopes = np.abs(table * coordinates.scale).max(axis=0)[varies] + 1e-300
        highest, lowest = slopes.max(), 1e-4 * (slopes / spread).max() * spread.min()
    count = int(min(3 * np.log10(highest / lowest) + 2, _MOST_STRENGTHS))
    return [float(f"{strength:.3g}") for strength in np.geomspace(highest, lowest, count)]


def _loss_and_weight(operands: Operands, loss: Loss, parameters: Parameters) -> Floats:
    block, (coef, intercept) = operands.block, parameters
    raw = linear_scores(block, coef) + intercept
    if len(coef) == 1:
        raw = raw[:, 0] + (0 if block.offset is None else block.offset)
    counted = operands.weights > 0
    losses = loss.row_losses(operands.target[counted], raw[counted])
    return np.array([losses @ operands.weights[counted], operands.weights.sum()])
