"""Gradient descent, momentum, bold driver and conjugate gradient.

A step that the user gives applies to the plain gradient. One that is found here applies to the
preconditioned gradient, if there is a preconditioner.
"""

import math
from abc import abstractmethod

import numpy as np

from streamopt.errors import SettingsError
from streamopt.optimize.inverse_hessian import LimitedMemory
from streamopt.optimize.line_search import NOISE, NoDescent, backtrack, wolfe
from streamopt.optimize.method import Method, blind_step
from streamopt.optimize.problem import Floats, Point
from streamopt.optimize.result import Reason, Stop
from streamopt.optimize.run import Run
from streamopt.optimize.settings import Step


class FirstOrder(Method):
    """These methods hold no curvature, so a short L-BFGS memory judges how far they have to go.

    Their own progress would not do: a tiny step makes little of it anywhere.
    """

    def __init__(self, run: Run, step: Step = None) -> None:
        super().__init__(run)
        problem = run.problem
        self.judge = LimitedMemory(problem.preconditioner, problem.trust_scale, run.size, 5)
        self.trusted = self.judge.trusted
        self.preconditioner = problem.preconditioner if step is None else None
        if step == "1/L":
            if problem.lipschitz is None:
                raise SettingsError("step '1/L' needs a bound on the curvature, and none is known")
            step = 1 / (problem.lipschitz() or 1.0)
        self.step = step or 0.0

    def plan(self, point: Point) -> float:
        if not self.judge.has_scale:
            return math.inf
        free = None if self.run.kinks is None else point.residual != 0
        return float(point.residual @ self.judge.times(point.residual, free)) / 2

    def advance(self, point: Point) -> Point:
        reached = self.move(point)
        move, change = reached.x - point.x, reached.gradient - point.gradient
        self.judge.update(move, change if self.run.kinks is None else change * (move != 0))
        return reached

    @abstractmethod
    def move(self, point: Point) -> Point: ...

    def downhill(self, point: Point) -> Floats:
        gradient = point.gradient
        return -(gradient if self.preconditioner is None else self.preconditioner(gradient))

    def search(self, point: Point, direction: Floats, flatness: float) -> Point:
        guess = self.step or (1.0 if self.trusted else blind_step(direction))
        reached, self.step = wolfe(self.run, point, direction, guess, flatness)
        return reached


def _is_lower(reached: Point, point: Point) -> bool:
    rise = reached.value - point.value
    if abs(rise) > NOISE * abs(point.value):
        return rise < 0
    return float((point.gradient + reached.gradient) @ (reached.x - point.x)) < 0


def _moved(point: Point, x: Floats, non_finite: bool = False) -> Floats:
    if (x == point.x).all():
        raise NoDescent(non_finite)
    return x


class FixedStep(FirstOrder):
    """Gradient descent and momentum exactly as the textbook has them, divergence included."""

    monotone = False

    def __init__(self, run: Run, step: Step, momentum: float = 0.0) -> None:
        super().__init__(run, step)
        self.momentum, self.velocity = momentum, np.zeros(run.size)
        self.new_highs, self.highest = 0, -math.inf

    def move(self, point: Point) -> Point:
        push = (1 - self.momentum) * self.step * point.gradient
        self.velocity = self.momentum * self.velocity + push
        x = point.x - self.velocity
        if self.run.kinks is not None:
            x = self.run.kinks.shrink(x, self.step)
        reached = self.run.evaluate(_moved(point, x))
        if reached.value == math.inf and not self.new_highs:
            raise Stop(Reason.NON_FINITE, f"step {self.step:g} led to a value that is not finite")
        self.highest = max(self.highest, point.value)
        self.new_highs += reached.value > self.highest + NOISE * abs(self.highest)
        if reached.value == math.inf or self.new_highs > 10 / (1 - self.momentum):
            raise Stop(Reason.DIVERGED, f"the value keeps rising: step {self.step:g} is too large")
        return reached


class SearchedDescent(FirstOrder):
    """Each search starts from the step that would have been best last time."""

    def move(self, point: Point) -> Point:
        kinks = self.run.kinks
        if kinks is None:
            reached = self.search(point, self.downhill(point), 0.9)
        else:
            reached, self.step = backtrack(
                self.run,
                point,
                lambda step: kinks.shrink(point.x - step * point.gradient, step),
                self.step or blind_step(point.residual),
            )
        move = reached.x - point.x
        curvature = float(move @ (reached.gradient - point.gradient))
        descent = -float(move @ point.gradient) if kinks is None else float(move @ move) / self.step
        self.step *= descent / curvature if curvature > 0 and descent > 0 else 2.0
        return reached


class Adaptive(FirstOrder):
    """Bold driver. With momentum, a step that fails first costs the velocity and only then η."""

    def __init__(self, run: Run, step: Step, momentum: float = 0.0) -> None:
        super().__init__(run, step)
        self.momentum = momentum
        self.velocity: Floats | None = None

    def move(self, point: Point) -> Point:
        downhill = self.downhill(point)
        if not self.step:
            return self.search(point, downhill, 0.5)
        reached = point
        for _ in range(200):
            move = self.step * downhill
            if self.velocity is not None:
                move += self.momentum * self.velocity
            reached = self.run.evaluate(_moved(point, point.x + move, reached.value == math.inf))
            if _is_lower(reached, point):
                self.step *= 1.01
                self.velocity = move if self.momentum else None
                return reached
            if self.velocity is None or move @ point.gradient < 0:
                self.step /= 2
            self.velocity = None
        raise NoDescent(reached.value == math.inf)


class Conjugate(FirstOrder):
    """Polak and Ribière's rule, starting afresh whenever it would not lead down."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.last: tuple[Point, Floats, Floats] | None = None

    def move(self, point: Point) -> Point:
        direction = downhill = self.downhill(point)
        if self.last is not None:
            before, old_downhill, old_direction = self.last
            share = downhill @ (point.gradient - before.gradient) / (old_downhill @ before.gradient)
            mixed = downhill + max(float(share), 0.0) * old_direction
            direction = mixed if mixed @ point.gradient < 0 else downhill
            ratio = float((old_direction @ before.gradient) / (direction @ point.gradient))
            self.step *= min(ratio, 2.0)
        reached = self.search(point, direction, 0.2)
        self.last = (point, downhill, direction)
        return reached

    def forget(self) -> bool:
        learnt, self.last, self.step = self.last is not None, None, 0.0
        return learnt
