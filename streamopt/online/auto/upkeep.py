"""What the filters do only now and then: follow the scaler, settle penalties, forget."""

import math

from streamopt.compiled import helper
from streamopt.online.auto.layout import (
    ANCHOR,
    CLASSES,
    CLOCK,
    DENSE_PRIOR,
    FAMILY,
    FILTERS,
    FORGET,
    HEADER,
    INTERCEPT_PRIOR,
    L1,
    L2,
    MEAN,
    PAID,
    PULL,
    SCALE,
    SHOWN,
    SLOW,
    SPARSE_PRIOR,
    VARIANCE,
    Bank,
    covariance_of,
    dense_of,
)
from streamopt.online.auto.weights import pull_to_zero, shrink
from streamopt.online.loops import span
from streamopt.online.rows import Row
from streamopt.online.scaling import (
    ABSOLUTE,
    CENTRE,
    INVERSE,
    LATELY,
    NEXT_REFRESH,
    SEEN,
    SQUARE,
    STILLNESS,
    Scales,
)
from streamopt.vectors import WIDE, Pointer, load4, load8, shifted, store

# One observation may shrink a variance by this factor at most, which keeps it above rounding error.
MOST_SHRINKAGE = 1 - 1e-9
# A column whose scale falls this far below its prior's gets a fresh prior.
_STALE = 4.0
_PROOF = 3.0  # standard deviations
# Tails are heavy if the mean squared deviation is this many squares of the mean absolute one. For a
# bell curve it is 1.57. In such a column, row t counts as up to t to the power `_RECENCY`.
_HEAVY, _RECENCY = 3.0, 6.0
# After forgetting, a still column needs this many rows of evidence to earn a weight again.
_STILL_ROWS = 1000.0


@helper
def follow_scaler(bank: Bank, scales: Scales, regular: bool) -> None:
    """Restate the weights for the new readings, and keep each prior in step with its scale."""
    n = bank.slots
    # Penalties are charged for every row so far, so under them no row may fade.
    loosens = regular and bank.values[FAMILY] == CLASSES and bank.values[L1] + bank.values[L2] == 0
    for output in span(0, bank.outputs):
        _complete(bank, output)
        for j in span(1, n):
            if scales.ratio[j] != 1 or scales.shift[j] != 0:
                _restate(bank, output, j, scales.ratio[j], scales.shift[j])
            if regular and scales.table[STILLNESS * n + j] > 0:
                _calm(bank, output, j, shifted(scales.table, j))
            if loosens and j < bank.covered:
                _loosen(bank, scales, output, j)
        if bank.values[FORGET] > 0:
            _forget(bank, scales, output)
    bank.values[FORGET] = 0.0
    for j in span(1, n):
        inverse, anchor = scales.table[INVERSE * n + j], bank.marks[ANCHOR * n + j]
        changed = scales.ratio[j] != 1 or scales.shift[j] != 0
        if inverse == 0 or not (changed or (regular and anchor > 0)):
            continue
        growth = 1 - (inverse / anchor) ** 2 if inverse < anchor else 0.0
        stale = anchor > 0 and inverse > _STALE * anchor
        if growth > 0.2 or stale or anchor == 0:
            bank.marks[ANCHOR * n + j] = inverse
        else:
            growth = 0.0
        owed = bank.values[L2] * inverse**2 * (bank.values[CLOCK] - bank.marks[PAID * n + j])
        bank.marks[PAID * n + j] = bank.values[CLOCK]
        for output in span(0, bank.outputs):
            _adjust_prior(bank, output, j, growth, stale, owed)


@helper
def _loosen(bank: Bank, scales: Scales, output: int, j: int) -> None:
    """Let the evidence on a heavy-tailed column's weight fade.

    Its far values seem to say much while the weight is small, and say little once it has grown.
    """
    n, column, counters = bank.slots, shifted(scales.table, j), scales.counters
    absolute, square = column[ABSOLUTE * n], column[SQUARE * n]
    if square > _HEAVY * absolute * absolute:
        matrix, at = covariance_of(bank, output)[0], j * bank.covered + j
        fading = _RECENCY * (counters[NEXT_REFRESH] / counters[SEEN] - 1)
        half = dense_of(bank, output, 0)[j] / 2
        heaviness = 1 - _HEAVY * absolute * absolute / square
        matrix[at] += fading * heaviness * min(matrix[at], half * half)


@helper
def _complete(bank: Bank, output: int) -> Pointer:
    """An output's covariance, with both triangles up to date and nothing pending."""
    n, (matrix, pending, _) = bank.covered, covariance_of(bank, output)
    for j in span(1, n):
        for k in span(0, j):
            matrix[k * n + j] = matrix[j * n + k]
    _take_square(matrix, pending, n)
    return matrix


@helper
def _take_square(matrix: Pointer, vector: Pointer, n: int) -> None:
    """Subtract a vector's outer square from the matrix, and clear the vector."""
    for j in span(0, n):
        for k in span(0, n, WIDE):
            store(matrix, j * n + k, load8(matrix, j * n + k) - load8(vector, k) * vector[j])
    for j in span(0, n):
        vector[j] = 0.0


@helper
def _restate(bank: Bank, output: int, j: int, ratio: float, shift: float) -> None:
    """Old reading = ratio · new reading + shift. Predictions stay as they were."""
    n, covered, matrix = bank.slots, bank.covered, covariance_of(bank, output)[0]
    is_new = bank.marks[ANCHOR * n + j] == 0
    ratio = ratio if ratio > 0 else 1.0
    for member in span(0, FILTERS):
        own = dense_of(bank, output, member)
        if is_new:
            own[VARIANCE * n + j] = bank.values[DENSE_PRIOR + member] / ratio**2
        own[MEAN * n] += own[MEAN * n + j] * shift
        own[MEAN * n + j] *= ratio
        own[VARIANCE * n + j] *= ratio * ratio
        own[PULL * n + j] /= ratio
    if j < covered:
        if is_new:
            matrix[j * covered + j] = bank.values[DENSE_PRIOR] / ratio**2
        for k in span(0, covered):
            matrix[k] += matrix[j * covered + k] * shift
            matrix[j * covered + k] *= ratio
        for k in span(0, covered):
            matrix[k * covered] += matrix[k * covered + j] * shift
            matrix[k * covered + j] *= ratio


@helper
def _calm(bank: Bank, output: int, j: int, column: Pointer) -> None:
    """Hand the drift that a still column has soaked up over to the intercept.

    Recent rows cannot tell such a column (a month, say) from the intercept, so its weight would
    wander, and predictions would go wild when it next moves.
    """
    n = bank.slots
    reading = (column[LATELY * n] - column[CENTRE * n]) * column[INVERSE * n]
    for member in span(SLOW, FILTERS):
        own, share = dense_of(bank, output, member), column[STILLNESS * n] / 2
        own[MEAN * n] += own[MEAN * n + j] * share * reading
        own[MEAN * n + j] *= 1 - share
        own[VARIANCE * n + j] *= 1 - share


@helper
def _adjust_prior(bank: Bank, output: int, j: int, growth: float, stale: bool, owed: float) -> None:
    n, covered = bank.slots, bank.covered
    for member in span(0, FILTERS):
        own, prior = dense_of(bank, output, member), bank.values[DENSE_PRIOR + member]
        variance = own[VARIANCE * n + j] + stale * prior
        mean, variance = shrink(own[MEAN * n + j], variance, growth / prior)
        own[VARIANCE * n + j] = variance
        if member > 0 or j >= covered:
            own[MEAN * n + j] = mean
    if j < covered:
        matrix, at = covariance_of(bank, output)[0], j * covered + j
        matrix[at] += stale * bank.values[DENSE_PRIOR]
        # Tails may go on raising a scale. That must not shrink a weight that the rows have proven.
        weight = dense_of(bank, output, 0)[j] if bank.values[FAMILY] == CLASSES else 0.0
        proven = max(weight * weight - _PROOF * _PROOF * matrix[at], 0.0)
        precision = growth / (bank.values[DENSE_PRIOR] + proven) + owed
        if precision > 0:
            _observe(bank, output, j, precision, 1.0)


@helper
def _observe(bank: Bank, output: int, j: int, precision: float, toward_zero: float) -> None:
    """Observe one covered weight: as zero, or as what it already is."""
    n, means = bank.covered, dense_of(bank, output, 0)
    matrix, pending, _ = covariance_of(bank, output)
    information = MOST_SHRINKAGE * precision / (1 + matrix[j * n + j] * precision)
    step, root = toward_zero * means[j] * information, math.sqrt(abs(information))
    for k in span(0, n):
        means[k] -= matrix[j * n + k] * step
        pending[k] = matrix[j * n + k] * root
    _take_square(matrix, pending, n)


@helper
def _forget(bank: Bank, scales: Scales, output: int) -> None:
    """Scale down what the rows have taught the first filter, and leave it its prior."""
    n, factor, matrix = bank.covered, bank.values[FORGET], covariance_of(bank, output)[0]
    for j in span(0, n * n):
        matrix[j] *= factor
    for j in span(0, n):
        if matrix[j * n + j] > 0:
            prior = bank.values[DENSE_PRIOR if j else INTERCEPT_PRIOR]
            precision = 1 / prior + _STILL_ROWS * scales.table[STILLNESS * bank.slots + j]
            _observe(bank, output, j, (1 - 1 / factor) * precision, 1.0 * (j > 0))


@helper
def drop_covariances(bank: Bank, output: int) -> None:
    """Start the covariance afresh, after rounding has made it claim a negative variance."""
    n, (matrix, _, gain) = bank.covered, covariance_of(bank, output)
    for j in span(0, n):
        gain[j] = 0.0
        in_use = bank.marks[ANCHOR * bank.slots + j] > 0
        for k in span(0, n):
            matrix[j * n + k] = 0.0
        matrix[j * n + j] = in_use * bank.values[DENSE_PRIOR if j else INTERCEPT_PRIOR]


@helper
def pull_covered(bank: Bank, scales: Scales, output: int) -> None:
    """One sweep of coordinate ascent on the dual of the L1 problem that the covariance defines."""
    n, covered, own = bank.slots, bank.covered, dense_of(bank, output, 0)
    matrix = _complete(bank, output)
    for j in span(1, covered):
        budget = bank.values[L1] * bank.values[CLOCK] * scales.table[INVERSE * n + j]
        old = own[PULL * n + j]
        mean, pull = pull_to_zero(own[MEAN * n + j], matrix[j * covered + j], old, budget)
        own[PULL * n + j], own[SHOWN * n + j] = pull, mean != 0 or budget == 0
        for k in span(0, covered, WIDE):
            store(own, k, load8(own, k) - load8(matrix, j * covered + k) * (pull - old))


@helper
def largest_stretch(bank: Bank, row: Row) -> float:
    """The greatest ratio of a sparse value to its feature's scale, or to 1 for a new feature."""
    stretch = 0.0
    for entry in span(0, row.entries):
        scale, size = bank.sparse[row.indices[entry] * bank.record], abs(row.values[entry])
        if size > 2 * scale:
            stretch = max(stretch, size / scale if scale > 0 else size)
    return stretch


@helper
def stretch_sparse(bank: Bank, row: Row) -> None:
    """Raise the scale of features that have outgrown it, by steps, so one outlier does little."""
    for entry in span(0, row.entries):
        record = shifted(bank.sparse, row.indices[entry] * bank.record)
        old, size = record[SCALE], abs(row.values[entry])
        if 0 < 2 * old < size:
            record[SCALE] = new = min(size, 4 * old)
            precision = (new * new - old * old) / load4(bank.values, SPARSE_PRIOR)
            for output in span(0, bank.outputs):
                at = HEADER + output * bank.fields
                mean, variance = shrink(load4(record, at), load4(record, at + FILTERS), precision)
                store(record, at, mean)
                store(record, at + FILTERS, variance)
