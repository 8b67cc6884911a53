"""Where a fit starts: its coordinates, and on tall data the optimum of a small sample."""

import math
from dataclasses import dataclass

import numpy as np

from streamopt.batch import auto, preconditioning, smoothing
from streamopt.batch.coordinates import Coordinates, Moments, measure
from streamopt.batch.objective import Evaluation, Goal, Objective
from streamopt.batch.operands import Operands
from streamopt.batch.rowset import RowSet
from streamopt.batch.runner import Parameters, Runner
from streamopt.data.block import Floats
from streamopt.model.formulas import HINGE, HUBER, LOGISTIC


@dataclass(frozen=True)
class Start:
    objective: Objective
    x: Floats
    guess: Evaluation | None = None
    is_warm: bool = False


def prepare(
    rows: RowSet, goal: Goal, init: Parameters | None, runner: Runner, may_sample: bool
) -> Start:
    classes = class_totals(rows) if goal.loss.classifies else None
    outputs = len(classes) if classes is not None and len(classes) > 2 else 1
    sample = _sample(rows, goal, outputs) if may_sample else None
    moments = measure(sample or rows)
    coordinates = Coordinates.of(moments, rows.widths[0], outputs, goal.intercept, goal.l2)
    weight = moments.weight if sample is None else total_weight(rows)
    objective = Objective(rows, goal, coordinates, weight)
    if init is None:
        x = coordinates.join(0.0, null_prediction(goal, moments, classes))
    else:
        x = coordinates.from_user(*init)
    if (bounds := objective.problem().bounds) is not None:
        x = np.clip(x, *bounds)
    if sample is None or not moments.weight:
        return Start(objective, x, is_warm=init is not None)
    # A slight ridge keeps the sample's optimum finite when only the sample is separable.
    small = Objective(sample, goal, coordinates, moments.weight, ridge=0.01 / sample.count)
    if init is not None:
        guess = small.evaluate(x, plan=preconditioning.choose_plan(small))
        return Start(objective, x, guess, is_warm=True)
    result, found = _solve_roughly(small, x, runner.aside())
    return Start(objective, result.x, found, is_warm=True)


def class_totals(rows: RowSet) -> Floats:
    """The weight in each class, as the rows' view has them."""
    view = rows.view
    totals: Floats = np.asarray(rows.data.class_weights, float) * (view.class_factors or 1)
    if view.against_rest is None:
        return totals
    return np.array([totals.sum() - totals[view.against_rest], totals[view.against_rest]])


def total_weight(rows: RowSet) -> float:
    if rows.view.part != "all":
        return float(rows.sum(_weight_sum)[0])
    return float(class_totals(rows).sum() if rows.view.class_factors else rows.data.total_weight)


def _weight_sum(operands: Operands) -> Floats:
    return np.array([operands.weights.sum()])


def _sample(rows: RowSet, goal: Goal, outputs: int) -> RowSet | None:
    """A sample large enough to place every coefficient, if that is a small part of the data."""
    parameters = outputs * (sum(rows.widths) + 1)
    size = max(0.02 * rows.count, 60 * parameters, 4000)
    if rows.count < 4 * size or not preconditioning.is_whole(rows, outputs):
        return None
    classes = np.asarray(rows.data.class_weights, float) if goal.loss.classifies else None
    return rows.sample(size, classes)


def null_prediction(goal: Goal, moments: Moments, classes: Floats | None) -> Floats | float:
    """The best constant prediction, or near it."""
    if classes is not None and goal.loss.kind == LOGISTIC:
        logs = np.log(np.maximum(classes / classes.sum(), 1e-12))
        log_odds = float(logs[1] - logs[0] - moments.offset_mean)
        return np.asarray(logs - logs.mean()) if len(logs) > 2 else log_odds
    if goal.loss.link == "log":
        return math.log(max(moments.target_mean, 1e-12)) - moments.offset_mean
    is_level = goal.loss.link == "identity" and classes is None
    return moments.target_mean - moments.offset_mean if is_level else 0.0


def _solve_roughly(small: Objective, x: Floats, runner: Runner) -> auto.Solved:
    # The sample's optimum is this far from the true one, so a fifth of it is close enough.
    tol = 0.2 * small.coordinates.size / small.rows.count

    def stage(smooth: Objective, x: Floats, *_: float) -> auto.Solved:
        return auto.minimise(smooth, x, runner, tol)

    if small.goal.loss.kind == HUBER:
        return smoothing.minimise_huber(small, x, stage, tol)
    if small.goal.loss.kind == HINGE:
        small = smoothing.with_width(small, smoothing.FIRST_HINGE_WIDTH)
    return stage(small, x)
