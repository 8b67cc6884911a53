"""The part of an objective that is not smooth: an L1 penalty and bounds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamopt.optimize.problem import Floats, Problem, unbounded


@dataclass(frozen=True)
class Kinks:
    l1: Floats
    lower: Floats
    upper: Floats
    is_bounded: bool

    @staticmethod
    def of(problem: Problem, size: int) -> Kinks | None:
        l1 = problem.l1 if problem.l1 is not None and problem.l1.any() else None
        if l1 is None and problem.bounds is None:
            return None
        bounds = problem.bounds or unbounded(size)
        return Kinks(np.zeros(size) if l1 is None else l1, *bounds, problem.bounds is not None)

    def penalty(self, x: Floats) -> float:
        return float(self.l1.dot(np.abs(x)))

    def change(self, x: Floats, gradient: Floats, moved: Floats) -> float:
        """The change from x to `moved`, were the smooth part linear. Exact for tiny moves too."""
        return float(gradient.dot(moved - x) + self.l1.dot(np.abs(moved) - np.abs(x)))

    def project(self, x: Floats) -> Floats:
        return clip(x, self.lower, self.upper)

    def shrink(self, x: Floats, step: float) -> Floats:
        """The proximal map."""
        return self.project(x - clip(x, -step * self.l1, step * self.l1))

    def residual(self, x: Floats, gradient: Floats) -> Floats:
        """The shortest subgradient: the slope on whichever side leads down, or else 0."""
        if not self.is_bounded:
            slack = self.l1 * (x == 0)
            slope: Floats = gradient + self.l1 * np.sign(x)
            return slope - clip(slope, -slack, slack)
        rightward = gradient + np.where(x < 0, -self.l1, self.l1)
        leftward = gradient + np.where(x > 0, self.l1, -self.l1)
        residual: Floats = np.minimum(rightward, 0) * (x < self.upper)
        residual += np.maximum(leftward, 0) * (x > self.lower)
        return residual

    def face(self, x: Floats, residual: Floats) -> tuple[Floats, Floats]:
        """The box, around x and downhill from it, inside which the objective is smooth."""
        side = np.where(x == 0, -residual, x)
        floor, ceiling = self._walls
        return np.where(side >= 0, floor, self.lower), np.where(side <= 0, ceiling, self.upper)

    @cached_property
    def _walls(self) -> tuple[Floats, Floats]:
        """The lower limits of the positive side, and the upper ones of the negative side."""
        reach = np.where(self.l1 > 0, 0, np.inf)
        return np.maximum(self.lower, 0 - reach), np.minimum(self.upper, reach)


def clip(x: Floats, lower: Floats, upper: Floats) -> Floats:
    """As `np.clip`, at a third of its overhead."""
    clipped: Floats = np.minimum(np.maximum(x, lower), upper)
    return clipped
