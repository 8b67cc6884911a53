"""The minimum of a quadratic model, with or without an L1 penalty and bounds."""

import numpy as np

from streamopt.optimize.kinks import Kinks, clip
from streamopt.optimize.problem import Floats, Mask, Point

# Curvature below this share of the largest, once the diagonal is scaled to 1, is rounding.
_FLAT = 1e-14


class Quadratic:
    """A symmetric matrix, made positive definite if it is not, and factorised.

    Eigenvalues are raised to the size of the most negative one, since less curvature than that
    cannot be relied on. `downhill` is a direction of negative curvature, if there was one.
    """

    def __init__(self, matrix: Floats) -> None:
        from scipy.linalg import lapack

        self.matrix = matrix
        self.downhill: Floats | None = None
        self._factor, failed = lapack.dpotrf(matrix.T)
        if failed or (self._factor.diagonal() ** 2 < 10 * _FLAT * matrix.diagonal()).any():
            self._repair()
            self._factor, _ = lapack.dpotrf(self.matrix.T)

    def _repair(self) -> None:
        scales = np.sqrt(np.abs(self.matrix.diagonal()))
        scales[scales == 0] = scales.max() or 1.0
        values, vectors = np.linalg.eigh(self.matrix / scales / scales[:, None])
        largest = np.abs(values).max() or 1 / _FLAT
        if values[0] < -1e-6 * largest:
            self.downhill = vectors[:, 0] / scales
        root = scales[:, None] * vectors * np.sqrt(values.clip(max(-values[0], _FLAT * largest)))
        self.matrix = root @ root.T

    def solve(self, vector: Floats) -> Floats:
        from scipy.linalg import lapack

        solution: Floats = lapack.dpotrs(self._factor, vector)[0]
        return solution

    def minimum(self, point: Point, kinks: Kinks | None) -> tuple[Floats, float]:
        """Where the model around `point` is lowest, and by how much it is lower there."""
        if kinks is None:
            move = self.solve(point.gradient)
            return point.x - move, float(point.gradient @ move) / 2
        x = self._active_set(point, kinks)
        move = x - point.x
        return x, -kinks.change(point.x, point.gradient, x) - float(move @ self.matrix @ move) / 2

    def _active_set(self, point: Point, kinks: Kinks) -> Floats:
        """Minimise over face after face. Coordinates leave a kink only from a face's minimum.

        Unlike coordinate descent, this is exact, and no slower on correlated columns.
        """
        x, residual, settled, gained = point.x, point.residual, True, 0.0
        for attempt in range(100 + 10 * len(x)):
            lower, upper = kinks.face(x, residual)
            inside = (lower < x) & (x < upper)
            leaving = ~inside & (residual != 0) & settled
            at_minimum = settled and attempt > 0
            if at_minimum and not leaving.any():
                break
            direction = self._face_direction(residual, inside, leaving)
            # Once the gains are down to rounding, coordinates could come and go for ever.
            gain = -float(residual @ direction)
            if at_minimum and (gain <= _FLAT * gained or not leaving.any()):
                break
            gained = max(gained, gain)
            x, settled = self._walk(x, residual, direction, lower, upper)
            residual = kinks.residual(x, point.gradient + self.matrix @ (x - point.x))
        return x

    def _face_direction(self, residual: Floats, inside: Mask, leaving: Mask) -> Floats:
        """Newton's direction. Coordinates that it would push backwards drop out of `leaving`."""
        while True:
            free = np.flatnonzero(inside | leaving)
            direction = np.zeros(len(residual))
            if len(free):
                whole = len(free) == len(residual)
                face = self if whole else Quadratic(self.matrix[free][:, free])
                direction[free] = -face.solve(residual[free])
            backwards = leaving & (direction * residual >= 0)
            if not backwards.any():
                return direction
            leaving &= ~backwards

    def _walk(
        self, x: Floats, residual: Floats, direction: Floats, lower: Floats, upper: Floats
    ) -> tuple[Floats, bool]:
        """Go along `direction`, sliding on the face's walls. True if none was in the way."""
        wall = np.where(direction > 0, upper, lower)
        room = np.divide(wall - x, direction, out=np.full(len(x), np.inf), where=direction != 0)
        first = float(room.min())
        if first >= 1:
            return clip(x + direction, lower, upper), True
        at_first_wall = float(residual @ direction) * first * (1 - first / 2)
        for step in 0.5 ** np.arange(12):
            if step <= first:
                break
            moved = clip(x + step * direction, lower, upper)
            move = moved - x
            if move @ (residual + self.matrix @ move / 2) < at_first_wall:
                return moved, False
        return np.where(room <= first, wall, clip(x + first * direction, lower, upper)), False
