"""BFGS and L-BFGS."""

import math

import numpy as np

from streamopt.optimize.inverse_hessian import InverseHessian, LimitedMemory
from streamopt.optimize.kinks import clip
from streamopt.optimize.line_search import NOISE, backtrack, wolfe
from streamopt.optimize.method import Method, blind_step
from streamopt.optimize.newton import approach
from streamopt.optimize.problem import Floats, Point
from streamopt.optimize.quadratic import Quadratic
from streamopt.optimize.result import Reason, Stop
from streamopt.optimize.run import Run, norm

# A gain below this share of the one before shows that the quadratic model holds.
_STEADY = 0.05


class QuasiNewton(Method):
    """For smooth problems."""

    def __init__(self, run: Run, inverse: InverseHessian) -> None:
        super().__init__(run)
        self.inverse, self.trusted = inverse, inverse.trusted

    def plan(self, point: Point) -> float:
        self.direction = -self.inverse.times(point.gradient)
        self.decrease = -float(point.gradient.dot(self.direction)) / 2
        return self.decrease if self.inverse.has_scale else math.inf

    def advance(self, point: Point) -> Point:
        if self.run.problem.may_leap and len(self.run.history) >= 3:
            self._leap_if_steady(point)
        reached, _ = wolfe(self.run, point, self.direction, self._first_trial(point))
        self.inverse.update(reached.x - point.x, reached.gradient - point.gradient)
        return reached

    def _leap_if_steady(self, point: Point) -> None:
        """End on the planned step if, at the rate of the last gains, it leaves less than `tol`."""
        first, second = -np.diff([iterate.value for iterate in self.run.history[-3:]])
        third = self.decrease
        rate = max(second / first, third / second)
        if 0 < rate < _STEADY and 0 < third * rate <= self.run.stopping.tol * abs(point.value):
            unknown = np.empty(0)
            self.run.record(Point(point.x + self.direction, point.value - third, unknown, unknown))
            raise Stop(Reason.CONVERGED, f"the predicted decrease fell to {third * rate:.3g}")

    def _first_trial(self, point: Point) -> float:
        if not self.inverse.has_scale:
            return blind_step(self.direction)
        gained = self.run.last_decrease
        if self.inverse.errs_long and gained > NOISE * abs(point.value):
            # Expect to gain about as much as last time.
            return min(1.0, 1.01 * gained / (abs(self.decrease) or gained))
        return 1.0

    def forget(self) -> bool:
        return self.inverse.forget()


class OrthantWise(QuasiNewton):
    """L-BFGS within the face on which the objective is smooth, for l1 and bounds."""

    inverse: LimitedMemory

    def plan(self, point: Point) -> float:
        assert self.run.kinks is not None
        x, residual = point.x, point.residual
        self.lower, self.upper = self.run.kinks.face(x, residual)
        plain = -self.inverse.seeded(residual)
        if not self.inverse.has_scale:
            plain *= blind_step(plain)
        # A coordinate about to hit a wall goes straight there, lest it cut every step short.
        wall = np.where(residual > 0, self.lower, self.upper)
        arriving = (plain * residual < 0) & (np.abs(plain) >= np.abs(wall - x))
        self.free = ~arriving & ((residual != 0) | ((self.lower < x) & (x < self.upper)))
        direction = -self.inverse.times(residual * self.free, self.free)
        if not self.inverse.has_scale:
            direction *= blind_step(direction)
        self.direction = np.where(arriving, plain, direction)
        decrease = -float(residual @ np.where(arriving, 2 * (wall - x), direction)) / 2
        return decrease if self.inverse.has_scale else math.inf

    def advance(self, point: Point) -> Point:
        def path(step: float) -> Floats:
            return clip(point.x + step * self.direction, self.lower, self.upper)

        reached, _ = backtrack(self.run, point, path)
        move = reached.x - point.x
        self.inverse.update(move, (reached.gradient - point.gradient) * (self.free | (move != 0)))
        return reached


class ProximalBFGS(Method):
    """BFGS on the Hessian itself, whose model is minimised exactly under l1 and bounds."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.seed = run.problem.approximate_hessian
        self.trusted = run.problem.trust_scale and self.seed is not None
        self.updates = 0

    def plan(self, point: Point) -> float:
        if not self.updates:
            blind = self.seed is None
            self.matrix = np.eye(len(point.x)) * norm(point.residual) if blind else self.seed
        assert self.matrix is not None
        model = Quadratic(self.matrix)
        self.matrix = model.matrix
        self.target, decrease = model.minimum(point, self.run.kinks)
        return decrease if self.trusted or self.updates else math.inf

    def advance(self, point: Point) -> Point:
        reached = approach(self.run, point, self.target)
        self._learn(reached.x - point.x, reached.gradient - point.gradient)
        return reached

    def _learn(self, step: Floats, change: Floats) -> None:
        assert self.matrix is not None
        matrix, curvature = self.matrix, float(step @ change)
        mapped = matrix @ step
        expected = float(step @ mapped)
        if not expected > 0:
            return
        if not (self.updates or self.trusted) and curvature > 0:
            ratio = curvature / expected
            matrix, mapped, expected = ratio * matrix, ratio * mapped, curvature
        if curvature < 0.1 * expected:  # Powell's damping keeps the matrix positive definite.
            share = 0.9 * expected / (expected - curvature)
            change, curvature = share * change + (1 - share) * mapped, 0.1 * expected
        pair = np.array([change, mapped])
        self.matrix = matrix + (pair.T / [curvature, -expected]) @ pair
        self.updates += 1

    def forget(self) -> bool:
        learnt, self.updates = self.updates > 0, 0
        return learnt
