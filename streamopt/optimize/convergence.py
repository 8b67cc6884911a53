"""Telling convergence from a stall."""

import math

import numpy as np

from streamopt.optimize.line_search import NOISE
from streamopt.optimize.method import Method
from streamopt.optimize.newton import DenseNewton
from streamopt.optimize.problem import Point
from streamopt.optimize.result import Reason, Stop
from streamopt.optimize.run import Run

# When no step helps any more, a predicted gain or move below this share is put down to rounding.
_ROUNDING = 1e-9
_PATIENCE = 50


class Convergence:
    def __init__(self, run: Run, method: Method) -> None:
        self.run, self.method = run, method
        self.decrease = math.inf
        # Nothing is small relative to a minimum of 0, so there this stands in for the value.
        self._unit = min(abs(run.history[0].value), 1.0)
        self._lowest, self._flattest, self._idle = math.inf, math.inf, 0
        self._failed_at = math.inf
        self._at_rounding = False
        self._steepest = np.zeros(run.size)

    def check(self, point: Point) -> None:
        """Plan the next step, and stop if it is not worth a pass."""
        gradient_norm = self.run.history[-1].gradient_norm or 0.0
        # Only Newton's method can see that a flat point is a saddle.
        if gradient_norm == 0 and not isinstance(self.method, DenseNewton):
            raise Stop(Reason.CONVERGED, "the gradient is zero")
        self.decrease = decrease = self.method.plan(point)
        tol, scale = self.run.stopping.tol, abs(point.value)
        if not self.method.trusted:
            np.maximum(self._steepest, np.abs(point.gradient), out=self._steepest)
        if gradient_norm == 0 and decrease < math.inf:
            raise Stop(Reason.CONVERGED, "the gradient is zero")
        if abs(decrease) <= tol * scale and (self.method.trusted or self._is_flat(point)):
            raise Stop(Reason.CONVERGED, f"the predicted decrease fell to {abs(decrease):.3g}")
        if max(abs(decrease), scale) <= tol * self._unit:
            raise Stop(Reason.CONVERGED, f"the value fell to {point.value:.3g}, as good as zero")
        progressed = point.value < self._lowest or gradient_norm < self._flattest
        self._idle = 0 if progressed else self._idle + 1
        self._lowest = min(self._lowest, point.value - NOISE * scale)
        self._flattest = min(self._flattest, gradient_norm)
        if self._idle > _PATIENCE and self.method.monotone:
            self.check_failure(point, non_finite=False)

    def _is_flat(self, point: Point) -> bool:
        """A second opinion, since learnt curvature knows nothing of directions not yet tried.

        Each slope must be small beside the value. A parameter in tiny units passes that test
        without having moved, so its slope must also be small beside its own steepest so far.
        """
        tol, slopes = self.run.stopping.tol, np.abs(point.residual)
        effects = slopes * np.maximum(np.abs(point.x), 1.0) / abs(point.value)
        flat = effects <= tol ** (1 / 3)
        if self.run.problem.preconditioner is None:
            flat &= (slopes <= tol**0.4 * self._steepest) | (effects <= tol**0.75)
        return bool(flat.all())

    def check_failure(self, point: Point, non_finite: bool) -> None:
        """After a step that found nothing lower, stop, unless starting afresh may help."""
        scale = max(abs(point.value), self._unit / 10)
        is_new = point.value < self._failed_at - _ROUNDING * scale
        # Rounding x alone would change the value by this much.
        granularity = 100 * NOISE * float(np.abs(point.residual) @ np.abs(point.x))
        small = abs(self.decrease) <= max(self.run.stopping.tol, _ROUNDING) * scale + granularity
        self._at_rounding = small or (self._at_rounding and not is_new)
        self._failed_at, self._idle = point.value, 0
        if is_new and not (small and self.method.trusted) and self.method.forget():
            return
        if non_finite:
            raise Stop(Reason.NON_FINITE, "every step downhill meets a value that is not finite")
        if self._at_rounding:
            raise Stop(Reason.CONVERGED, "the decrease that is left is lost in rounding")
        raise Stop(
            Reason.STALLED,
            "no step lowers the value, though the gradient says that one should: the gradient may "
            "be wrong, or the function noisy, badly scaled or not smooth",
        )
