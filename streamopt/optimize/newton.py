"""Newton's method, with the Hessian as a matrix or through its products."""

import math

import numpy as np

from streamopt.optimize.kinks import clip
from streamopt.optimize.line_search import NoDescent, backtrack, wolfe
from streamopt.optimize.method import Method
from streamopt.optimize.problem import Floats, Point
from streamopt.optimize.quadratic import Quadratic
from streamopt.optimize.result import Reason, Stop
from streamopt.optimize.run import Run, norm


def approach(run: Run, point: Point, target: Floats) -> Point:
    """Search towards a model's minimum, trying the minimum itself first."""
    direction, kinks = target - point.x, run.kinks
    if kinks is None:
        return wolfe(run, point, direction)[0]

    def path(step: float) -> Floats:
        if step < 1:
            return kinks.project(point.x + step * direction)
        # Beyond the target, its zeros stay zero.
        return clip(target + (step - 1) * direction, *kinks.face(target, 0 * target))

    return backtrack(run, point, path)[0]


class DenseNewton(Method):
    trusted = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.model: Quadratic | None = None

    def plan(self, point: Point) -> float:
        run = self.run
        # Close to the optimum the last Hessian is good enough to say so, which saves a pass.
        scale = abs(point.value)
        if self.model and self.model.downhill is None and run.last_decrease <= 1e-3 * scale:
            self.target, decrease = self.model.minimum(point, run.kinks)
            if decrease <= run.stopping.tol * scale:
                return decrease
        assert run.problem.hessian is not None
        run.spend()
        hessian = run.problem.hessian(point.x)
        if not np.isfinite(hessian).all():
            raise Stop(Reason.NON_FINITE, "the Hessian is not finite")
        run.hessian, self.model = hessian, Quadratic(hessian)
        self.target, decrease = self.model.minimum(point, run.kinks)
        self.at_saddle = (
            self.model.downhill is not None
            and run.kinks is None
            and decrease <= max(run.stopping.tol, 1e-8) * scale
        )
        return math.inf if self.at_saddle else decrease

    def advance(self, point: Point) -> Point:
        return self._escape(point) if self.at_saddle else approach(self.run, point, self.target)

    def _escape(self, point: Point) -> Point:
        """Leave a saddle or a maximum, where the gradient shows no way."""
        assert self.model is not None
        assert self.model.downhill is not None
        direction = self.model.downhill * math.sqrt(abs(point.value) or 1.0)
        if direction @ point.gradient > 0:
            direction = -direction
        for step in 0.25 ** np.arange(12):
            reached = self.run.evaluate(point.x + step * direction)
            if reached.value < point.value:
                return reached
        raise NoDescent


class HessianFree(Method):
    """Truncated Newton: preconditioned conjugate gradients, more exact as the gradient shrinks."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.trusted = run.problem.trust_scale and run.problem.preconditioner is not None
        self.first_size: float | None = None

    def plan(self, point: Point) -> float:
        run, problem = self.run, self.run.problem
        assert problem.hessian_product is not None
        precondition = problem.preconditioner or np.copy
        remainder = -point.gradient
        search = precondition(remainder)
        size = float(remainder @ search)
        self.direction, decrease = np.zeros(run.size), 0.0
        if not size > 0:
            return 0.0
        self.first_size = self.first_size or size
        goal = size * min(0.1, max(math.sqrt(size / self.first_size), 1e-6))
        for _ in range(10 + 2 * run.size):
            run.spend()
            product = problem.hessian_product(point.x, search)
            curvature = float(search @ product)
            if not math.isfinite(curvature):
                raise Stop(Reason.NON_FINITE, "a Hessian product is not finite")
            if curvature <= 0:
                self.direction += search * (size / -curvature if curvature else 1 / norm(search))
                return decrease + (size * size / -curvature if curvature else math.inf)
            self.direction += size / curvature * search
            decrease += size * size / curvature / 2
            remainder = remainder - size / curvature * product
            eased = precondition(remainder)
            previous, size = size, float(remainder @ eased)
            if size <= goal:
                break
            search = eased + size / previous * search
        return decrease

    def advance(self, point: Point) -> Point:
        return wolfe(self.run, point, self.direction)[0]
