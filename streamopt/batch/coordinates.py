"""Standardised coordinates: what solvers see in place of the user's coefficients.

A solver's vector holds, for each output, the coefficients times their columns' spreads, and then
the prediction at the columns' means. Only coefficients are transformed, never the data.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamopt.batch.gram import Indices
from streamopt.batch.operands import Operands, Point
from streamopt.batch.rowset import RowSet
from streamopt.data.block import Floats
from streamopt.errors import InputError
from streamopt.model.formulas import SQUARED, LossCode


@dataclass(frozen=True)
class Moments:
    """Weighted means and standard deviations."""

    weight: float
    mean: Floats
    deviation: Floats
    target_mean: float
    target_deviation: float
    offset_mean: float


def measure(rows: RowSet) -> Moments:
    """One pass, or two if a dense column is so far from zero that its variance is lost."""
    dense, sparse = rows.widths
    centre = np.zeros(dense + sparse)
    for _ in range(2):
        sums = rows.sum(_moment_sums, centre[:dense])
        if not np.isfinite(sums).all():
            rows.data.raise_if_non_finite()
            raise InputError("the data holds values too large to square; rescale them")
        weight = float(sums[3])
        target, target_square, offset = sums[:3] / (weight or 1)
        shift, square = sums[4:].reshape(2, -1) / (weight or 1)
        variance = square - shift**2
        centre += shift
        if (variance >= 1e-8 * square)[:dense].all():
            break
    variance[variance <= 1e-14 * square] = 0
    target_deviation = max(target_square - target**2, 0) ** 0.5
    return Moments(weight, centre, np.sqrt(variance), target, target_deviation, offset)


def _moment_sums(operands: Operands, centre: Floats) -> Floats:
    block = operands.block
    zero = Point(centre, np.zeros((1, block.width)), np.zeros(1))
    plain = operands if block.offset is None else operands.with_target(operands.target)
    sums = plain.sums(LossCode(SQUARED), zero, 3)
    slopes, firsts, seconds = sums[1:].reshape(3, -1)
    weights = 1.0 if block.weights is None else block.weights
    offset = 0.0 if block.offset is None else np.sum(weights * block.offset)
    return np.concatenate(
        [[-slopes[-1], 2 * sums[0], offset, firsts[-1]], firsts[:-1], seconds[:-1]]
    )


@dataclass(frozen=True)
class Coordinates:
    centre: Floats  # zero without an intercept
    spread: Floats
    scale: Floats
    dense: int
    outputs: int
    intercept: bool

    @staticmethod
    def of(moments: Moments, dense: int, outputs: int, intercept: bool, l2: float) -> "Coordinates":
        centre = moments.mean * intercept
        spread = moments.deviation if intercept else np.hypot(moments.deviation, moments.mean)
        # A constant column gets a scale that keeps its rounding errors small.
        scale = np.where(spread > 0, spread, np.abs(centre))
        scale = np.sqrt(scale**2 + l2)
        return Coordinates(
            centre, spread, np.where(scale > 0, scale, 1.0), dense, outputs, intercept
        )

    def of_columns(self, columns: Indices) -> "Coordinates":
        parts = self.centre[columns], self.spread[columns], self.scale[columns]
        return Coordinates(*parts, int(np.sum(columns < self.dense)), self.outputs, self.intercept)

    @property
    def width(self) -> int:
        return len(self.scale)

    @property
    def size(self) -> int:
        return self.outputs * (self.width + self.intercept)

    @cached_property
    def sparse_centre(self) -> Floats:
        """Kernels shift dense columns. The shift of sparse ones goes into the intercept."""
        return np.concatenate([np.zeros(self.dense), self.centre[self.dense :]])

    @cached_property
    def noise_floor(self) -> Floats:
        """Curvature to give constant sparse columns, whose own is nothing but rounding error."""
        return self.join(1e-8 * (self.spread == 0) * (self.sparse_centre / self.scale) ** 2, 0.0)

    def point(self, x: Floats) -> Point:
        table = x.reshape(self.outputs, -1)
        coef = table[:, : self.width] / self.scale
        intercept = np.zeros(self.outputs)
        if self.intercept:
            intercept = table[:, -1] - coef @ self.sparse_centre
        return Point(self.centre[: self.dense], coef, intercept)

    def to_user(self, x: Floats) -> tuple[Floats, Floats]:
        """Coefficients (outputs, features) and intercepts (outputs,) for the raw columns."""
        centre, coef, intercept = self.point(x)
        return coef, intercept - coef[:, : self.dense] @ centre

    def from_user(self, coef: Floats, intercept: Floats) -> Floats:
        return self.join(coef * self.scale, intercept + coef @ self.centre)

    def join(self, for_features: Floats | float, for_intercept: Floats | float) -> Floats:
        """A solver's vector from its parts, either of which may be the same for every output."""
        table = np.empty((self.outputs, self.width + self.intercept))
        table[:, : self.width] = for_features
        if self.intercept:
            table[:, -1] = for_intercept
        return table.ravel()

    def pull(self, sums: Floats, features: Indices | slice = slice(None)) -> Floats:
        """Derivatives by a Point's parts, along the last axis, as ones by the solver's."""
        pulled = sums.copy()
        if self.dense < self.width:
            pulled[..., :-1] -= sums[..., -1:] * self.sparse_centre[features]
        pulled[..., :-1] /= self.scale[features]
        return pulled if self.intercept else pulled[..., :-1]

    def pull_diagonal(self, firsts: Floats, seconds: Floats) -> Floats:
        """The Hessian's diagonal from curvature-weighted sums of the features and their squares."""
        shift, diagonal = self.sparse_centre, seconds.copy()
        diagonal[:, :-1] += shift * (shift * seconds[:, -1:] - 2 * firsts[:, :-1])
        diagonal[:, :-1] /= self.scale**2
        return np.maximum(diagonal if self.intercept else diagonal[:, :-1], 0)
