"""When dual ascent is worth a try, and its rounds of epochs."""

import math
from dataclasses import replace

import numpy as np

from streamopt.batch.dual import ridge
from streamopt.batch.dual.state import Dual
from streamopt.batch.dual.tether import choose_gains
from streamopt.batch.objective import Objective
from streamopt.batch.preconditioning import is_whole
from streamopt.batch.runner import Runner
from streamopt.batch.shards.site import LocalSite
from streamopt.batch.start import Start
from streamopt.data.block import Floats
from streamopt.model.formulas import (
    CUSTOM,
    HINGE,
    HUBER,
    LOGISTIC,
    POISSON,
    ZERO_ONE,
    pointwise_terms,
)
from streamopt.model.hypotheses import Linear
from streamopt.optimize import Reason, Result

# Rows that must be fetched from workers, or expanded, are held only up to so many values.
_MOST_VALUES_HELD = 3e7
_GAP = "the duality gap fell to {:.3g}"
_NEAR = 1e-5  # as a share of the objective
_FIRST_ROUND, _LONGEST_ROUND = 5, 16  # in passes
# The passes that are worth spending on losses whose sharp bends slow the primal solvers too.
_PATIENCE = {HINGE: 10_000, HUBER: 2000}


def suits(start: Start, runner: Runner) -> bool:
    objective, rules = start.objective, runner.stopping
    goal, rows = objective.goal, objective.rows
    if not goal.l2 or goal.has_kinks or goal.loss.kind in (CUSTOM, ZERO_ONE):
        return False
    if runner.shortage(6):
        return False
    if rules.gradient_norm or rules.step_length or rules.progress:  # An epoch has none of these.
        return False
    is_at_hand = isinstance(rows.data.site, LocalSite) and type(rows.view.hypothesis) is Linear
    if not is_at_hand and rows.count * rows.entries_per_row > _MOST_VALUES_HELD:
        return False
    columns = int(np.count_nonzero(objective.coordinates.spread))

    is_wide = rows.count < columns * (3 if rows.entries_per_row < columns / 10 else 1.5)
    has_hessian = is_whole(rows, objective.coordinates.outputs)
    if goal.loss.kind == HINGE:
        return is_wide or not has_hessian
    return is_wide and not has_hessian and not (start.is_warm and _is_near(objective, start.x))


def _is_near(objective: Objective, x: Floats) -> bool:
    """Slopes start at zero whatever `x` is, so from near the optimum a primal solver is quicker."""
    found = objective.evaluate(x, diagonal=True)
    assert found.diagonal is not None
    curvature = found.diagonal.ravel() + objective.stiffness + 1e-300
    return bool(found.gradient @ (found.gradient / curvature) < _NEAR * found.value)


def default_tolerance(objective: Objective) -> float:
    is_small = objective.rows.count * objective.rows.entries_per_row < 1e5
    if objective.goal.loss.kind == HINGE:
        return 1e-8 if is_small else 1e-5
    return 1e-11 if is_small else 5e-9


def minimise(objective: Objective, x: Floats, runner: Runner) -> Result:
    """The best point found. The reason is `STALLED` if a primal solver should take over."""
    tol = default_tolerance(objective) if runner.tol is None else max(runner.tol, 1e-14)
    if ridge.suits(objective) and (direct := ridge.solve(objective)) is not None:
        value, gradient = objective.evaluate(direct).pair
        if (gap := objective.most_left(gradient)) <= tol * value:
            runner.note_vector(direct, value)
            return Result(direct, value, None, Reason.CONVERGED, _GAP.format(gap), 0, 0, ())
    return _ascend(objective, x, runner, tol)


def _ascend(objective: Objective, x: Floats, runner: Runner, tol: float) -> Result:
    best = Result(x, objective.value(x), None, Reason.STALLED, "", 0, 0, ())
    dual = Dual(objective, choose_gains(objective, _typical_curvature(objective, x)), x)
    patience = _PATIENCE.get(objective.goal.loss.kind, 400)
    passes, gaps, margin = [0.0], [math.inf], math.inf
    while not runner.note_vector(best.x, best.value):
        if gaps[-1] <= tol * best.value < math.inf:
            return replace(best, reason=Reason.CONVERGED, message=_GAP.format(max(gaps[-1], 0)))
        if shortage := runner.shortage(2):
            return replace(best, reason=shortage[0], message=shortage[1])
        needed = _foreseen(passes, gaps, tol * best.value) if passes[-1] > patience / 10 else 0
        if needed > patience or not np.isfinite(x).all():
            return best
        length = _LONGEST_ROUND if passes[-1] else _FIRST_ROUND
        with np.errstate(all="ignore"):
            spent, margin = _round(dual, objective, runner, length, margin, tol * best.value)
            x, value, gap = dual.certify()
        best = replace(best, x=x, value=value) if value < best.value else best
        passes.append(passes[-1] + spent + 1)
        gaps.append(min(gaps[-1], gap))
        runner.log.iterations += 1
    return replace(best, reason=Reason.CALLBACK, message="the callback asked to stop")


def _round(
    dual: Dual, objective: Objective, runner: Runner, length: float, margin: float, enough: float
) -> tuple[float, float]:
    """Epochs over ever fewer rows, until the gap that they show is small `enough`."""
    count, spent, tally = len(dual), 0.0, objective.rows.tally
    tally.passes += 1  # for the certificate
    while True:
        share = count / len(dual)
        spent, tally.passes = spent + max(share, 0.02), tally.passes + share
        count, gap, margin = dual.epoch(count, margin)
        if spent >= length or not gap > enough or not count or runner.shortage(1):
            return spent, margin


def _foreseen(passes: list[float], gaps: list[float], wanted: float) -> float:
    """The passes needed in all, at the rate of the later half so far."""
    half = len(passes) // 2
    rate = math.log(gaps[half] / gaps[-1]) / (passes[-1] - passes[half])
    return passes[-1] + math.log(gaps[-1] / wanted) / rate if rate > 0 < wanted else math.inf


def _typical_curvature(objective: Objective, x: Floats) -> float:
    """That of the loss at the intercept, where it depends on the prediction."""
    loss, coordinates = objective.goal.loss, objective.coordinates
    if coordinates.outputs > 1:
        return 1 / coordinates.outputs
    if loss.kind not in (LOGISTIC, POISSON) or not coordinates.intercept:
        return 1.0
    return max(float(pointwise_terms(loss.code, np.zeros(1), x[-1:])[2, 0]), 1e-4)
