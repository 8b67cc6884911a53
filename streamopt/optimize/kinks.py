"""The part of an objective that is not smooth: an L1 penalty and bounds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamopt.optimize.problem import Floats, Problem, unbounded


@dataclass(frozen=True)
class Kinks:
    l1: Floats
    lower: Floats
    upper: Floats

    @staticmethod
    def of(problem: Problem, size: int) -> Kinks | None:
        l1 = problem.l1 if problem.l1 is not None and problem.l1.any() else None
        if l1 is None and problem.bounds is None:
            return None
        return Kinks(np.zeros(size) if l1 is None else l1, *(problem.bounds or unbounded(size)))

    def penalty(self, x: Floats) -> float:
        return float(self.l1 @ np.abs(x))

    def change(self, x: Floats, gradient: Floats, moved: Floats) -> float:
        """The change from x to `moved`, were the smooth part linear. Exact for tiny moves too."""
        return float(gradient @ (moved - x) + self.l1 @ (np.abs(moved) - np.abs(x)))

    def project(self, x: Floats) -> Floats:
        return clip(x, self.lower, self.upper)

    def shrink(self, x: Floats, step: float) -> Floats:
        """The proximal map."""
        return self.project(x - clip(x, -step * self.l1, step * self.l1))

    def residual(self, x: Floats, gradient: Floats) -> Floats:
        """The shortest subgradient: the slope on whichever side leads down, or else 0."""
        rightward = gradient + np.where(x < 0, -self.l1, self.l1)
        leftward = gradient + np.where(x > 0, self.l1, -self.l1)
        residual: Floats = np.minimum(rightward, 0) * (x < self.upper)
        residual += np.maximum(leftward, 0) * (x > self.lower)
        return residual

    def face(self, x: Floats, residual: Floats) -> tuple[Floats, Floats]:
        """The box, around x and downhill from it, inside which the objective is smooth."""
        side = np.where(x == 0, -residual, x)
        penalised = self.l1 > 0
        lower = np.where(penalised & (side >= 0), np.maximum(self.lower, 0), self.lower)
        upper = np.where(penalised & (side <= 0), np.minimum(self.upper, 0), self.upper)
        return lower, upper


def clip(x: Floats, lower: Floats, upper: Floats) -> Floats:
    """As `np.clip`, at a third of its overhead."""
    clipped: Floats = np.minimum(np.maximum(x, lower), upper)
    return clipped
