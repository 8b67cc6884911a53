"""The books of one run: every evaluation, the budgets, the history and the best point so far."""

import math
import time
from dataclasses import replace

import numpy as np

from streamopt.optimize.kinks import Kinks
from streamopt.optimize.problem import Floats, Point, Problem
from streamopt.optimize.result import Iterate, Reason, Result, Stop
from streamopt.optimize.stopping import Stopping


def norm(vector: Floats) -> float:
    return math.sqrt(vector.dot(vector))


class Run:
    def __init__(self, problem: Problem, stopping: Stopping, size: int, started: float) -> None:
        self.problem, self.stopping, self.size, self.started = problem, stopping, size, started
        self.kinks = Kinks.of(problem, size)
        self.history: list[Iterate] = []
        self.evaluations = 0
        self.best: Point | None = None
        self.latest: Point | None = None
        self.hessian: Floats | None = None
        self._calls = 0
        self._keeps_x = size <= 100 if stopping.keep_x is None else stopping.keep_x

    @property
    def passes(self) -> int:
        return self._calls if self.problem.passes is None else self.problem.passes()

    def spend(self) -> None:
        """Account for a call that is about to be made. The start is always evaluated."""
        passes, seconds = self.stopping.max_passes, self.stopping.max_seconds
        if self.history and passes is not None and self.passes >= passes:
            raise Stop(Reason.MAX_PASSES, f"the budget of {passes:,} passes ran out")
        if self.history and seconds is not None and time.perf_counter() - self.started >= seconds:
            raise Stop(Reason.MAX_SECONDS, f"the budget of {seconds:g} seconds ran out")
        self._calls += 1

    def evaluate(self, x: Floats) -> Point:
        assert self.problem.value_and_gradient is not None
        self.spend()
        self.evaluations += 1
        return self.point(x, *self.problem.value_and_gradient(x))

    def value(self, x: Floats) -> float:
        if self.problem.value is None:
            return self.evaluate(x).value
        self.spend()
        self.evaluations += 1
        return self.point(x, self.problem.value(x), np.empty(0)).value

    def point(self, x: Floats, value: float, gradient: Floats) -> Point:
        """Whatever is not finite in an evaluation shows as a value of +inf (or a true -inf)."""
        value, residual = float(value), gradient
        if value != -math.inf and not math.isfinite(value + gradient.dot(gradient)):
            value = math.inf
        elif self.kinks is not None and len(gradient):
            value += self.kinks.penalty(x)
            residual = self.kinks.residual(x, gradient)
        point = Point(x, value, gradient, residual)
        if value == -math.inf and self.history:
            raise Stop(Reason.DIVERGED, "the value fell to minus infinity")
        if self.best is None or value < self.best.value:
            self.best = point
        return point

    def record(self, point: Point) -> None:
        """Take `point` as the next iterate."""
        iterate = Iterate(
            len(self.history),
            point.value,
            norm(point.residual) if len(point.residual) else None,
            0.0 if self.latest is None else norm(point.x - self.latest.x),
            self.passes,
            time.perf_counter() - self.started,
            point.x if self._keeps_x else None,
        )
        self.history.append(iterate)
        self.latest = point
        if not math.isfinite(point.value):
            raise Stop(Reason.NON_FINITE, "the value or gradient is not finite at the start")
        if self.stopping.callback is not None:
            answer = self.stopping.callback(replace(iterate, x=point.x.copy()))
            if answer is True or answer is np.True_:
                raise Stop(Reason.CALLBACK, "the callback asked to stop")

    def check_progress(self) -> None:
        """Apply the rules that need only the history."""
        rules, last = self.stopping, self.history[-1]
        if last.value < -1e30 * max(abs(self.history[0].value), 1.0) and last.step > 1e15:
            raise Stop(Reason.DIVERGED, "the value falls without limit")
        if last.gradient_norm is not None and last.gradient_norm < rules.gradient_norm:
            raise Stop(Reason.SMALL_GRADIENT, f"the gradient norm fell to {last.gradient_norm:.3g}")
        if 0 < last.step < rules.step_length:
            raise Stop(Reason.SMALL_STEP, f"the step length fell to {last.step:.3g}")
        if last.step and 0 <= self.last_decrease < rules.progress * abs(last.value):
            raise Stop(Reason.SMALL_PROGRESS, f"the value fell by only {self.last_decrease:.3g}")

    def check_iterations(self) -> None:
        limit = self.stopping.iteration_limit
        if limit is not None and len(self.history) > limit:
            raise Stop(Reason.MAX_ITERATIONS, f"the budget of {limit:,} iterations ran out")

    @property
    def last_decrease(self) -> float:
        history = self.history
        return history[-2].value - history[-1].value if len(history) > 1 else math.inf

    def result(self, point: Point, stop: Stop) -> Result:
        gradient = point.gradient if len(point.gradient) else None
        counts = (self.evaluations, self.passes, tuple(self.history))
        return Result(
            point.x, point.value, gradient, stop.reason, stop.message, *counts, self.hessian
        )
