"""Exact least squares, in one pass when the columns allow it.

The first pass sums the Gram matrix. That squares the condition number, so the directions that it
cannot resolve are measured again from the rows themselves. Unless the problem was easy, the answer
is then refined against residuals worked out in twice the precision.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from streamopt.batch.normal_equations import gram_matrix, middle, probe_directions, typical_row
from streamopt.batch.residuals import residual_sums
from streamopt.batch.rowset import RowSet, Tally
from streamopt.data.block import Floats
from streamopt.errors import InputError

# Below this condition number of the scaled Gram matrix, the normal equations keep ten digits.
_EASY = 1e6
# The Gram matrix resolves a column if the others leave this share of its squared length.
_RESOLVED = 1e-8
# A combination of columns this short, relative to its terms, is zero but for their rounding.
_DEPENDENT = 1e-14
_MAX_PROBES = 4
_MAX_REFINEMENTS = 8


@dataclass(frozen=True)
class LeastSquares:
    """`gram` is Σ w·(x − means)(x − means)ᵀ: summed, not averaged, and without the penalty.

    `rank` is that of the columns, the intercept's included. `condition` is that of the penalised
    Hessian, with columns scaled alike and null directions left out; it is None beyond 512 columns.
    """

    coef: Floats
    intercept: float
    objective: float
    rank: int
    condition: float | None
    gram: Floats
    means: Floats


def solve_least_squares(rows: RowSet, *, l2: float, intercept: bool) -> LeastSquares:
    """Minimise the weighted mean of ½(z − y)² plus l2/2·‖coef‖²; of equal answers, the shortest."""
    width, dense_width = sum(rows.widths), rows.widths[0]
    shift = np.zeros(width + 2)
    if intercept:
        # A median is near the mean, and turns a constant column into exact zeros.
        glimpses = replace(rows, tally=Tally()).gather(typical_row)
        medians = middle(np.array([row for row in glimpses if row is not None]))
        shift[1 : dense_width + 1], shift[-1] = medians[:-1], medians[-1]
    moments = rows.sum(gram_matrix, shift).reshape(width + 2, width + 2)
    if not np.isfinite(moments).all():
        rows.data.raise_if_non_finite()
        raise InputError("the squares of the data overflow: scale down the largest columns")
    system = _System(rows, moments, shift, l2, intercept)
    parameters, squares = system.solve()
    total, sums = moments[0, 0], moments[0, 1:-1]
    return LeastSquares(
        coef=parameters[1:],
        intercept=float(parameters[0]),
        objective=max(squares, 0.0) / (2 * float(total)),
        rank=system.rank(),
        condition=system.condition(),
        gram=moments[1:-1, 1:-1] - sums[:, None] * (sums / total),
        means=shift[1:-1] + sums / total,
    )


def _in_units(gram: Floats, units: Floats) -> Floats:
    return gram / units / units[:, None]


def _whiten(gram: Floats, least: float) -> tuple[Floats, list[int]]:
    """Pivoted Cholesky: W with WᵀGW = I, and the columns left out of it.

    Those are the ones whose squared length, beyond the others, is under `least`.
    """
    from scipy.linalg import lapack

    if not gram.diagonal().max(initial=0) > least:
        return np.zeros((len(gram), 0)), list(range(len(gram)))
    factor, pivots, rank, _ = lapack.dpstrf(gram, tol=least)
    root = np.zeros((len(gram), rank))
    root[pivots[:rank] - 1] = lapack.dtrtrs(factor[:rank, :rank], np.eye(rank))[0]
    return root, (pivots[rank:] - 1).tolist()


def _eigenvalues(matrix: Floats) -> Floats:
    from scipy.linalg import lapack

    values: Floats = lapack.dsyev(matrix, compute_v=0)[0]
    return values


class _System:
    """The normal equations for the columns [1 | features − shift].

    `root` is a matrix W for which WWᵀ inverts them, with one column per unit of rank.
    """

    def __init__(
        self, rows: RowSet, moments: Floats, shift: Floats, l2: float, intercept: bool
    ) -> None:
        self.rows, self.moments, self.shift = rows, moments, shift
        total = moments[0, 0]
        self.ridge = np.full(len(shift) - 1, l2 * total)
        self.ridge[0] = 0
        self.matrix = moments[:-1, :-1] + np.diag(self.ridge)
        self.lengths = np.sqrt(moments.diagonal()[:-1] + total * shift[:-1] ** 2)
        self.first = first = 0 if intercept else 1
        self.scales = self._scales(self.matrix)
        self.scaled = _in_units(self.matrix, self.scales)
        root, doubtful = _whiten(self.scaled[first:, first:], _RESOLVED)
        self.root = root if intercept else np.vstack([np.zeros(root.shape[1]), root])
        self.root, inflation = self.root / self.scales[:, None], np.vdot(root, root)
        self.is_easy = not doubtful and inflation * np.abs(self.scaled).sum(axis=0).max() < _EASY
        if doubtful:
            self._resolve([column + first for column in doubtful])

    def _scales(self, gram: Floats) -> Floats:
        # A column that varies only by rounding must not be blown up into a real one.
        scales = np.maximum(np.sqrt(gram.diagonal()), 1e-8 * self.lengths)
        return np.where(scales > 0, scales, 1)

    def _resolve(self, doubtful: list[int]) -> None:
        """Find what each doubtful column adds to the others: something real, or nothing."""
        directions = -self.root @ (self.root.T @ self.matrix[:, doubtful])
        directions[doubtful, range(len(doubtful))] = 1
        directions /= self.scales[doubtful]
        for _ in range(_MAX_PROBES):
            directions, are_null = self._probe(directions)
            if not directions.size:
                return
            if are_null:
                break
        self._shorten(directions)

    def _probe(self, directions: Floats) -> tuple[Floats, bool]:
        """Add the real directions to `root`. Return the rest, and whether they are surely null."""
        size, count = directions.shape
        summed = self.rows.sum(probe_directions, self.shift, directions).reshape(-1, count)
        penalised = self.ridge[:, None] * directions
        inner = summed[size:] + directions.T @ penalised
        leak = self.root.T @ (summed[:size] + penalised)
        directions = directions - self.root @ leak
        rounding = _DEPENDENT * (self.lengths @ np.abs(directions)) + 1e-100
        # One pass sees only so far below the lengths that it measures.
        blur = 1e-5 * np.sqrt(inner.diagonal()) + 1e-2 * np.linalg.norm(leak, axis=0)
        gram, units = inner - leak.T @ leak, np.maximum(rounding, blur)
        mix, rest = _whiten(_in_units(gram, units), 1.0)
        mix /= units[:, None]
        real = directions @ mix
        self.root = np.hstack([self.root, real])
        remaining = directions[:, rest] - real @ (mix.T @ gram[:, rest])
        return remaining, bool((blur <= rounding)[rest].all())

    def _shorten(self, null: Floats) -> None:
        """Keep answers orthogonal to the directions that change no prediction."""
        # Rounding dust would matter if it fell on a tiny column with a huge coefficient.
        sizes = np.abs(null) * np.maximum(self.scales, self.lengths)[:, None]
        null = np.where(sizes > 1e-13 * sizes.max(axis=0), null, 0)
        null /= np.abs(null[1:]).max(axis=0)
        involved = 1 + np.flatnonzero(null[1:].any(axis=1))
        self.root -= null @ np.linalg.lstsq(null[involved], self.root[involved], rcond=1e-14)[0]

    def solve(self) -> tuple[Floats, float]:
        """The intercept and coefficients in the user's units, and the penalised sum of squares."""
        whitened = self.root.T @ self.moments[:-1, -1]
        parameters = self._unshift(self.root @ whitened)
        parameters[0] += self.shift[-1]
        squares = float(self.moments[-1, -1] - whitened @ whitened)
        # When the fit is nearly perfect, that subtraction leaves few digits.
        if self.is_easy and squares >= 1e-4 * self.moments[-1, -1]:
            return parameters, squares
        return self._refine(parameters)

    def _refine(self, parameters: Floats) -> tuple[Floats, float]:
        previous = math.inf
        for _ in range(_MAX_REFINEMENTS):
            parts = np.vstack(self.rows.gather(residual_sums, parameters))
            sums = np.array([math.fsum(column) for column in parts.T.tolist()])
            penalised = self.ridge * parameters
            whitened = self.root.T @ (sums[:-1] - self.shift[:-1] * sums[0] - penalised)
            squares = float(sums[-1] + penalised @ parameters - whitened @ whitened)
            correction = self._unshift(self.root @ whitened)
            parameters = parameters + correction
            size = float(np.abs(correction[1:] * self.scales[1:]).sum())
            if size <= 1e-9 * np.abs(parameters[1:]) @ self.scales[1:] or size > previous / 2:
                break
            previous = size
        return parameters, squares

    def _unshift(self, parameters: Floats) -> Floats:
        parameters[0] -= self.shift[:-1] @ parameters
        return parameters

    def rank(self) -> int:
        if not self.ridge.any():
            return int(self.root.shape[1])
        # The penalty hides dependence, so this is only as much as the Gram matrix can tell.
        gram, used = self.moments[:-1, :-1], slice(self.first, None)
        return int(_whiten(_in_units(gram, self._scales(gram))[used, used], 1e-13)[0].shape[1])

    def condition(self) -> float | None:
        if len(self.scales) > 513 or not self.root.size:
            return None
        if self.is_easy and self.first == 0:
            values = _eigenvalues(self.scaled)
            return float(values[-1] / values[0])
        root = self.root * self.scales[:, None]
        return float(_eigenvalues(self.scaled)[-1] * _eigenvalues(root.T @ root)[-1])
