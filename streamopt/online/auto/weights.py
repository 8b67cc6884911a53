"""One row's trips through the weights: score it, then move them."""

import math

from streamopt.compiled import helper
from streamopt.online.auto.layout import (
    BLEND,
    CLOCK,
    DRIFT,
    FIELDS,
    FILTERS,
    HEADER,
    INFORMATION,
    INTERCEPT_DRIFT,
    L1,
    L2,
    LAST_SEEN,
    MEAN,
    PULL,
    SCALE,
    SCORE,
    SHOWN,
    SLOW,
    SPARSE_PRIOR,
    SPREAD,
    STEP,
    VARIANCE,
    WORK,
    Bank,
    covariance_of,
    dense_of,
)
from streamopt.online.loops import span
from streamopt.online.rows import TINY, Row, prefetch_ahead
from streamopt.online.scaling import INVERSE, Scales
from streamopt.vectors import (
    WIDE,
    Pointer,
    Vector,
    clip,
    load4,
    load8,
    shifted,
    store,
    total,
    vector4,
    zeros8,
)


@helper
def score(bank: Bank, x: Pointer, row: Row, output: int, will_learn: bool) -> float:
    """The blended score. Each filter's own, and its variance, go to the work area."""
    _score_dense(bank, x, output)
    _score_sparse(bank, row, output, will_learn)
    scores = load4(bank.work, output * WORK + SCORE)
    return float(total(scores * load4(bank.values, BLEND)) + row.offset)


@helper
def _score_dense(bank: Bank, x: Pointer, output: int) -> None:
    """Each filter's score from the dense columns, and its variance apart from the covariance's."""
    n, first = bank.slots, dense_of(bank, output, 0)
    a = b = c = d = spread_a = spread_b = spread_c = spread_d = zeros8()
    for j in span(0, n, WIDE):
        reading, own = load8(x, j), shifted(first, j)
        a = a + load8(own, MEAN * n) * (load8(own, SHOWN * n) * reading)
        if j >= bank.covered:
            spread_a = spread_a + load8(own, VARIANCE * n) * (reading * reading)
        b, spread_b = _add_terms(b, spread_b, shifted(own, FIELDS * n), n, reading)
        c, spread_c = _add_terms(c, spread_c, shifted(own, 2 * FIELDS * n), n, reading)
        d, spread_d = _add_terms(d, spread_d, shifted(own, 3 * FIELDS * n), n, reading)
    work = shifted(bank.work, output * WORK)
    store(work, SCORE, vector4(total(a), total(b), total(c), total(d)))
    store(work, SPREAD, vector4(total(spread_a), total(spread_b), total(spread_c), total(spread_d)))


@helper
def _add_terms(
    score: Vector, spread: Vector, own: Pointer, n: int, x: Vector
) -> tuple[Vector, Vector]:
    return score + load8(own, MEAN * n) * x, spread + load8(own, VARIANCE * n) * (x * x)


@helper
def find_gain(bank: Bank, x: Pointer, output: int) -> float:
    """One trip through the covariance applies the last row's correction and finds this row's gain.

    It takes the lower triangle in squares of four, each of which stands for its mirror image too.
    Returns the variance that the covered weights give the first filter's score.
    """
    n, zeros = bank.covered, vector4(0.0, 0.0, 0.0, 0.0)
    matrix, pending, gain = covariance_of(bank, output)
    for j in span(0, n, 4):
        a = b = c = d = zeros
        p, q, r, s = pending[j], pending[j + 1], pending[j + 2], pending[j + 3]
        t, u, v, w = x[j], x[j + 1], x[j + 2], x[j + 3]
        for k in span(0, j + 4, 4):
            cells, correction = shifted(matrix, j * n + k), load4(pending, k)
            readings, sums = load4(x, k), load4(gain, k)
            line = _corrected(cells, correction, p)
            a, sums = a + line * readings, sums + line * t
            line = _corrected(shifted(cells, n), correction, q)
            b, sums = b + line * readings, sums + line * u
            line = _corrected(shifted(cells, 2 * n), correction, r)
            c, sums = c + line * readings, sums + line * v
            line = _corrected(shifted(cells, 3 * n), correction, s)
            d = d + line * readings
            store(gain, k, sums + line * w)
        # This replaces the sums above, so the square on the diagonal counts once.
        store(gain, j, vector4(total(a), total(b), total(c), total(d)))
    spreads = zeros8()
    for j in span(0, n, WIDE):
        spreads = spreads + load8(gain, j) * load8(x, j)
    return float(total(spreads))


@helper
def _corrected(cells: Pointer, correction: Vector, factor: float) -> Vector:
    corrected = load4(cells, 0) - correction * factor
    store(cells, 0, corrected)
    return corrected


@helper
def _score_sparse(bank: Bank, row: Row, output: int, will_learn: bool) -> None:
    work, at = shifted(bank.work, output * WORK), HEADER + output * bank.fields
    scores, spreads = load4(work, SCORE), load4(work, SPREAD)
    for entry in span(0, row.entries):
        record, x = shifted(bank.sparse, row.indices[entry] * bank.record), row.values[entry]
        prefetch_ahead(row, entry, shifted(bank.sparse, output * bank.fields), bank.record)
        if record[SCALE] == 0 and will_learn and abs(x) > TINY:
            _open_record(bank, record, x)
        scores = scores + load4(record, at) * x
        spreads = spreads + load4(record, at + FILTERS) * (x * x)
    store(work, SCORE, scores)
    store(work, SPREAD, spreads)


@helper
def _open_record(bank: Bank, record: Pointer, x: float) -> None:
    """A feature's first value sets its prior, unless a batch fit has left it a tighter one."""
    record[SCALE] = abs(x)
    prior = load4(bank.values, SPARSE_PRIOR) / (x * x)
    for output in span(0, bank.outputs):
        at = HEADER + output * bank.fields + FILTERS
        store(record, at, min(prior, load4(record, at)) if record[at] > 0 else prior)


@helper
def _absorb(
    mean: Vector, variance: Vector, x: Vector, step: Vector, information: Vector
) -> tuple[Vector, Vector]:
    gain = variance * x
    return mean - gain * step, variance - gain * gain * information


@helper
def shrink(mean: Vector, variance: Vector, precision: Vector) -> tuple[Vector, Vector]:
    """Observe that a weight is zero, which is what L2 and a prior both say."""
    kept = 1.0 / (1.0 + variance * precision)
    return mean * kept, variance * kept


@helper
def pull_to_zero(
    mean: Vector, variance: Vector, pull: Vector, budget: Vector
) -> tuple[Vector, Vector]:
    """Spend what is left of the L1 force that the rows so far allow. Zeros come out exact."""
    move = max(min(mean, (budget - pull) * variance), (-budget - pull) * variance)
    return mean - move, clip(pull + move / (variance + 1e-300), budget)


@helper
def update_dense(bank: Bank, scales: Scales, output: int, drift_share: float) -> None:
    n, work = bank.slots, shifted(bank.work, output * WORK)
    _, pending, gain = covariance_of(bank, output)
    own, step, root = dense_of(bank, output, 0), work[STEP], math.sqrt(work[INFORMATION])
    for j in span(0, bank.covered, WIDE):
        store(own, MEAN * n + j, load8(own, MEAN * n + j) - load8(gain, j) * step)
        store(pending, j, load8(gain, j) * root)
    for j in span(0, n, WIDE):
        x, is_intercept = load8(scales.x, j), load8(scales.is_intercept, j)
        for member in range(FILTERS):
            if member > 0 or j >= bank.covered:
                at = shifted(own, member * FIELDS * n + j)
                step, information = work[STEP + member], work[INFORMATION + member]
                mean, variance = _absorb(
                    load8(at, MEAN * n), load8(at, VARIANCE * n), x, step, information
                )
                if member >= SLOW:
                    variance = variance + bank.values[DRIFT + member] * drift_share
                    variance = variance + is_intercept * bank.values[INTERCEPT_DRIFT + member]
                store(at, MEAN * n, mean)
                store(at, VARIANCE * n, variance)


@helper
def penalize_dense(bank: Bank, scales: Scales, output: int, elapsed: float) -> None:
    """One row's penalties, on the weights that the covariance does not cover."""
    n, l2, budget = bank.slots, bank.values[L2] * elapsed, bank.values[L1] * bank.values[CLOCK]
    for member in span(0, FILTERS):
        own = dense_of(bank, output, member)
        for j in span(bank.covered if member == 0 else 0, n, WIDE):
            inverse = load8(scales.table, INVERSE * n + j) * (1.0 - load8(scales.is_intercept, j))
            mean, variance = load8(own, MEAN * n + j), load8(own, VARIANCE * n + j)
            mean, variance = shrink(mean, variance, inverse * inverse * l2)
            if budget > 0:
                mean, pull = pull_to_zero(
                    mean, variance, load8(own, PULL * n + j), inverse * budget
                )
                store(own, PULL * n + j, pull)
            store(own, MEAN * n + j, mean)
            store(own, VARIANCE * n + j, variance)


@helper
def update_sparse(bank: Bank, row: Row, output: int, drift_share: float) -> None:
    work, at = shifted(bank.work, output * WORK), HEADER + output * bank.fields
    step, information = load4(work, STEP), load4(work, INFORMATION)
    drift = load4(bank.values, DRIFT) * drift_share
    for entry in span(0, row.entries):
        record, x = shifted(bank.sparse, row.indices[entry] * bank.record), row.values[entry]
        prefetch_ahead(row, entry, shifted(bank.sparse, at + 2 * FILTERS - 1), bank.record)
        if record[SCALE] == 0 or x == 0:
            continue
        mean, variance = load4(record, at), load4(record, at + FILTERS)
        mean, variance = _absorb(mean, variance, x, step, information)
        store(record, at, mean)
        store(record, at + FILTERS, variance + drift * (1 / (record[SCALE] * record[SCALE])))


@helper
def penalize_sparse(bank: Bank, row: Row, output: int) -> None:
    """Charge each of the row's sparse weights the penalties since it last appeared."""
    l1, l2, clock = bank.values[L1], bank.values[L2], bank.values[CLOCK]
    at = HEADER + output * bank.fields
    for entry in span(0, row.entries):
        record = shifted(bank.sparse, row.indices[entry] * bank.record)
        if record[SCALE] == 0 or row.values[entry] == 0:
            continue
        owed = l2 * max(clock - record[LAST_SEEN], 0.0)
        mean, variance = shrink(load4(record, at), load4(record, at + FILTERS), owed)
        if l1 > 0:
            mean, pull = pull_to_zero(mean, variance, load4(record, at + 2 * FILTERS), l1 * clock)
            store(record, at + 2 * FILTERS, pull)
        store(record, at, mean)
        store(record, at + FILTERS, variance)
