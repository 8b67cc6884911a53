"""Derivatives by finite differences, which never step outside the bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamopt.optimize.problem import EPSILON, Floats, Operator, unbounded

# A little under the usual ∛ε, since truncation moves the minimum and rounding only blurs it.
_STEP = 1e-6


class Differences:
    """Steps follow each parameter's size, and its size at `x0` tells how small that may be."""

    def __init__(
        self, x0: Floats, bounds: tuple[Floats, Floats] | None = None, step: float = _STEP
    ) -> None:
        self.step = step
        self.least = np.where(x0 == 0, 1.0, np.minimum(np.abs(x0), 1.0)) / 10
        self.lower, self.upper = bounds or unbounded(len(x0))

    def derivative(self, function: Callable[[Floats], Any], x: Floats, value: Any) -> Floats:
        """Row i is the derivative along parameter i. `value` is `function(x)`."""
        return np.array([self._partial(function, x, value, index) for index in range(len(x))])

    def _partial(self, function: Callable[[Floats], Any], x: Floats, value: Any, index: int) -> Any:
        lower, upper = self.lower[index], self.upper[index]
        above, below = upper - x[index], x[index] - lower
        if lower == upper:
            return 0 * value

        def probe(offset: float) -> tuple[float, Any]:
            moved = x.copy()
            moved[index] = min(max(x[index] + offset, lower), upper)
            return moved[index] - x[index], function(moved) - value

        wanted = self.step * max(abs(x[index]), self.least[index])
        while True:
            step = min(wanted, max(above, below) / 2)
            sides = [probe(at) for at, room in ((step, above), (-step, below)) if step <= room]
            sides = [side for side in sides if np.isfinite(side[1]).all()]
            if not sides:
                return math.nan * value
            # A parameter that is tiny by accident needs a longer step to register at all, and so
            # does a function that rounds its answer.
            rise = np.max(np.abs(sides[0][1]))
            longest = max(abs(x[index]), 1.0) * (self.step if rise else 1e-3)
            if wanted >= longest or rise > 1e-12 * np.max(np.abs(value)):
                break
            wanted = min(1000 * wanted, longest)
        near, near_rise = sides[0]
        far, far_rise = sides[1] if len(sides) == 2 else probe(2 * near)
        if near in (0, far):
            return 0 * value
        return (near_rise * far / near - far_rise * near / far) / (far - near)

    def product(self, gradient: Operator, x: Floats, vector: Floats) -> Floats:
        """The Hessian times a vector, from two gradients."""
        step = self.step / float(np.max(np.abs(vector) / np.maximum(np.abs(x), self.least)))
        return (gradient(x + step * vector) - gradient(x - step * vector)) / (2 * step)


@dataclass(frozen=True)
class GradientCheck:
    """A gradient beside its finite differences. True if they agree; `wrong` lists where not."""

    gradient: Floats
    estimate: Floats
    wrong: tuple[int, ...]

    def __bool__(self) -> bool:
        return not self.wrong

    def __str__(self) -> str:
        if not self.wrong:
            return "the gradient agrees with finite differences"
        at = self.wrong[0]
        return (
            f"{len(self.wrong)} of {len(self.gradient)} partial derivatives disagree: number {at} "
            f"is {self.gradient[at]:.8g}, but finite differences give {self.estimate[at]:.8g}"
        )


def compare_gradient(
    function: Callable[[Floats], float], x: Floats, value: float, gradient: Floats, rtol: float
) -> GradientCheck:
    """Allow `rtol`, plus the differences' own error, which a second step length reveals."""
    fine, coarse = (
        Differences(x, step=step).derivative(function, x, value) for step in (_STEP, 3 * _STEP)
    )
    rounding = 10 * EPSILON * abs(value) / (_STEP * np.maximum(np.abs(x), 0.1))
    allowed = rtol * np.abs(fine) + 2 * np.abs(fine - coarse) + rounding
    wrong = np.flatnonzero(~(np.abs(gradient - fine) <= allowed))
    return GradientCheck(gradient, fine, tuple(wrong.tolist()))
