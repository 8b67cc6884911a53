"""Estimates of the inverse Hessian, learnt from steps and the changes in gradient over them.

Here and in the rest of an iteration, `dot` stands for `@`, which takes twice as long to start.
"""

from abc import ABC, abstractmethod

import numpy as np

from streamopt.optimize.problem import EPSILON, Floats, Mask, Operator


class InverseHessian(ABC):
    """Starts as `seed`, times a scale that is learnt unless the seed's own is trusted."""

    def __init__(self, seed: Operator | None, trusted: bool) -> None:
        self.seed = seed
        self.trusted = trusted and seed is not None
        self.scale = 1.0
        self.updates = 0

    @property
    def errs_long(self) -> bool:
        """Whether the scale is too large on purpose."""
        return False

    @property
    def has_scale(self) -> bool:
        return self.trusted or self.updates > 0

    def seeded(self, vector: Floats, free: Mask | None = None) -> Floats:
        """The starting estimate, within the free coordinates, times a vector."""
        if free is not None:
            return self.seeded(vector * free) * free
        if self.seed is None:
            return self.scale * vector
        return self.seed(vector) if self.trusted else self.scale * self.seed(vector)

    def update(self, step: Floats, change: Floats) -> None:
        curvature = float(step.dot(change))
        # Anything less is rounding, or would make the estimate indefinite.
        if curvature > EPSILON * float(np.abs(step).dot(np.abs(change))) + 1e-290:
            self._learn(step, change, curvature)
            self.updates += 1

    def forget(self) -> bool:
        learnt, self.updates, self.scale = self.updates > 0, 0, 1.0
        return learnt

    def _rescale(self, change: Floats, curvature: float) -> None:
        if not self.trusted and (expected := float(change.dot(self.seeded(change)))) > 0:
            self.scale *= curvature / expected

    @abstractmethod
    def times(self, vector: Floats) -> Floats: ...

    @abstractmethod
    def _learn(self, step: Floats, change: Floats, curvature: float) -> None: ...


class FullMemory(InverseHessian):
    """BFGS, held as a dense correction to the seed so that the seed need not be a matrix."""

    @property
    def errs_long(self) -> bool:
        return self.seed is None

    def times(self, vector: Floats) -> Floats:
        seeded = self.seeded(vector)
        return seeded + self._correction.dot(vector) if self.updates else seeded

    def _learn(self, step: Floats, change: Floats, curvature: float) -> None:
        if not self.updates:
            self._rescale(change, curvature)
            if self.errs_long:
                # The first step meets the steepest curvature, and BFGS corrects an estimate that
                # is too large far sooner than one that is too small: keep to 1, within reason.
                self.scale = min(max(self.scale, 1.0), 1e8 * self.scale)
            self._correction = np.zeros((len(step), len(step)))
        mapped = self.times(change)
        other = ((1 + float(change.dot(mapped)) / curvature) / 2 * step - mapped) / curvature
        pair = np.array([step, other])
        self._correction += pair.T.dot(pair[::-1].copy())


class LimitedMemory(InverseHessian):
    """L-BFGS in the compact form of Byrd, Nocedal and Schnabel: four matrix-vector products.

    Steps S and changes Y sit in a ring. `inverse` is that of R, where R[i, j] = sᵢ·yⱼ if pair i
    is no newer than pair j, and 0 otherwise.
    """

    def __init__(self, seed: Operator | None, trusted: bool, size: int, memory: int) -> None:
        super().__init__(seed, trusted)
        self._room = *np.empty((2, memory, size)), np.empty(memory), np.zeros((memory, memory))

    def times(self, vector: Floats, free: Mask | None = None) -> Floats:
        if not self.updates:
            return self.seeded(vector, free)
        steps, changes, curvatures, inverse = self._held
        shares = inverse.dot(steps.dot(vector))
        seeded = self.seeded(vector - shares.dot(changes), free)
        product: Floats = (curvatures * shares - changes.dot(seeded)).dot(inverse).dot(steps)
        product += seeded
        return product if free is None else product * free

    def _learn(self, step: Floats, change: Floats, curvature: float) -> None:
        self._rescale(change, curvature)
        steps, changes, curvatures, inverse = self._room
        slot, held = self.updates % len(steps), slice(self.updates + 1)
        steps, changes, inverse = steps[held], changes[held], inverse[held, held]
        self._held = steps, changes, curvatures[held], inverse
        steps[slot], changes[slot], curvatures[slot] = step, change, curvature
        inverse[slot] = inverse[:, slot] = 0
        inverse[:, slot] = inverse.dot(steps.dot(change)) / -curvature
        inverse[slot, slot] = 1 / curvature
