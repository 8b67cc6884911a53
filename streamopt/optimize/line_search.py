"""Line searches. Each trial is one fused evaluation, and the first is the caller's best guess.

Where values are too close to tell apart, slopes decide instead (Hager and Zhang's approximate
Wolfe conditions).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from streamopt.optimize.problem import EPSILON, Floats, Point
from streamopt.optimize.result import Reason, Stop
from streamopt.optimize.run import Run

SUFFICIENT_DECREASE = 1e-4
# The relative error to expect in a value that is a long sum.
NOISE = 1e-13
_MAX_TRIALS = 60


class NoDescent(Exception):
    """A search found no lower point."""

    def __init__(self, non_finite: bool = False) -> None:
        self.non_finite = non_finite


class _Trial(NamedTuple):
    step: float
    value: float
    slope: float
    point: Point


def wolfe(
    run: Run, start: Point, direction: Floats, step: float = 1.0, flatness: float = 0.9
) -> tuple[Point, float]:
    """A point that meets the strong Wolfe conditions, or failing that a lower one, and its step."""
    slope = float(start.gradient.dot(direction))
    if not -math.inf < slope < 0:
        raise NoDescent
    noise = NOISE * abs(start.value)
    low = behind = _Trial(0.0, start.value, slope, start)
    high: _Trial | None = None
    unresolved = 0
    for _ in range(_MAX_TRIALS):
        x = start.x + (direction if step == 1 else step * direction)
        if high is not None and ((x == low.point.x).all() or (x == high.point.x).all()):
            break
        point = run.evaluate(x)
        trial = _Trial(step, point.value, float(point.gradient.dot(direction)), point)
        enough = start.value + SUFFICIENT_DECREASE * step * slope
        if trial.value > min(enough, low.value) + noise:
            high = trial
        elif abs(trial.slope) <= -flatness * slope:
            return point, step
        else:
            if trial.slope * (step - low.step) > 0:
                high = low
            behind, low = low, trial
        if high is None:
            step = _extrapolate(behind, low)
            continue
        unresolved += -slope * abs(high.step - low.step) <= noise
        if unresolved > 2:
            break
        step = _interpolate(low, high, noise)
    if low.value >= start.value - noise:
        raise NoDescent(high is not None and high.value == math.inf)
    if high is None:
        raise Stop(Reason.DIVERGED, "the value falls without limit")
    return low.point, low.step


def _extrapolate(behind: _Trial, ahead: _Trial) -> float:
    flattening = 1 - ahead.slope / behind.slope
    reach = 1 / flattening if flattening > 0 else 10.0
    return behind.step + (ahead.step - behind.step) * min(max(reach, 1.1), 100.0)


def _interpolate(low: _Trial, high: _Trial, noise: float) -> float:
    width = high.step - low.step
    if high.value == math.inf:
        return low.step + width * (0.1 if low.step == 0 else 0.5)
    rise, first, last = high.value - low.value, low.slope * width, high.slope * width
    if abs(rise) <= noise:
        rise = (first + last) / 2
    return low.step + width * _lowest_fraction(rise, first, last)


def _lowest_fraction(rise: float, first: float, last: float) -> float:
    """Where in (0, 1) a curve is lowest, from its rise and its slopes at both ends."""
    bend = rise - first
    if not (first < 0 < bend):
        return 0.5
    quadratic = -first / (2 * bend)
    square, cube = 3 * bend - (last - first), (last - first) - 2 * bend
    discriminant = square * square - 3 * cube * first
    divisor = square + math.sqrt(discriminant) if 0 <= discriminant < math.inf else 0.0
    fraction = -first / divisor if divisor > 0 else quadratic
    if rise > 0 and fraction > quadratic:
        # A cubic is too hopeful about a steep wall, and a parabola too fearful.
        fraction = (fraction + quadratic) / 2
    return min(max(fraction, 1e-3), 0.9)


def backtrack(
    run: Run, start: Point, path: Callable[[float], Floats], step: float = 1.0
) -> tuple[Point, float]:
    """The first point on a path, which may bend at bounds and zeros, that is low enough."""
    assert run.kinks is not None
    noise = NOISE * abs(start.value)
    point, guess, unresolved = start, step, 0
    for _ in range(_MAX_TRIALS):
        x = path(step)
        if unresolved > 2 or (x == start.x).all():
            break
        first = run.kinks.change(start.x, start.gradient, x)
        if not first < 0 or (x == point.x).all():
            step /= 2
            continue
        point = run.evaluate(x)
        rise, last = point.value - start.value, run.kinks.change(start.x, point.gradient, x)
        if abs(rise) <= noise:
            rise = (first + last) / 2
            # A slope that has not changed either means that the step was lost in rounding.
            lost = unresolved and last - first <= -math.sqrt(EPSILON) * first
            if lost:
                break
        if rise <= SUFFICIENT_DECREASE * first:
            is_short = step == guess and last < 0.9 * first
            return _stretch(run, point, path, step) if is_short else (point, step)
        unresolved += -first <= 100 * noise
        fraction = 0.1 if rise == math.inf else _lowest_fraction(rise, first, last)
        step *= min(max(fraction, 0.02), 0.7)
    raise NoDescent(point.value == math.inf)


def _stretch(
    run: Run, point: Point, path: Callable[[float], Floats], step: float
) -> tuple[Point, float]:
    """Lengthen a step that ended almost as steeply as it began, for as long as that helps."""
    assert run.kinks is not None
    for _ in range(_MAX_TRIALS):
        x = path(5 * step)
        first = run.kinks.change(point.x, point.gradient, x)
        if not first < 0:
            break
        further = run.evaluate(x)
        if not further.value < point.value:
            break
        flattened = run.kinks.change(point.x, further.gradient, x) > 0.9 * first
        point, step = further, 5 * step
        if flattened:
            break
    return point, step
