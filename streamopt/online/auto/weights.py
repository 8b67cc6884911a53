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
    SPARSE_PRIOR,
    SPREAD,
    STEADY_FILTERS,
    STEP,
    VARIANCE,
    WORK,
    Bank,
    covariance_of,
    dense_of,
)
from streamopt.online.loops import span
from streamopt.online.rows import TINY, Rows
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
def predict(bank: Bank, x: Pointer, rows: Rows, first: int, last: int, output: int) -> float:
    """The blended score alone. Changes nothing."""
    n, score = bank.slots, 0.0
    for member in span(0, FILTERS):
        own, sums = dense_of(bank, output, member), zeros8()
        for j in span(0, n, WIDE):
            sums = sums + load8(own, MEAN * n + j) * load8(own, SHOWN * n + j) * load8(x, j)
        score += bank.values[BLEND + member] * total(sums)
    for entry in span(first, last):
        means = load4(
            bank.sparse, rows.indices[entry] * bank.record + HEADER + output * bank.fields
        )
        score += total(means * load4(bank.values, BLEND)) * rows.values[entry]
    return score


@helper
def score_dense(bank: Bank, x: Pointer, output: int) -> None:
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
def find_gain(bank: Bank, x: Pointer, output: int, used: int) -> float:
    """One trip through the covariance applies the last row's correction and finds this row's gain.

    Returns the variance that the covered weights give the first filter's score.
    """
    n, spreads = bank.covered, zeros8()
    matrix, pending, gain = covariance_of(bank, output)
    for k in span(0, n, 3 * WIDE):  # Up to three vectors of columns share each row's factors.
        cells, has_b, has_c = shifted(matrix, k), k + WIDE < n, k + 2 * WIDE < n
        at_b, at_c = k + WIDE * has_b, k + 2 * WIDE * has_c
        for_a, for_b, for_c = load8(pending, k), load8(pending, at_b), load8(pending, at_c)
        a = b = c = zeros8()
        for j in span(0, min(used, n)):
            factor, reading = pending[j], x[j]
            a = a + _corrected(cells, 0, for_a, factor) * reading
            if has_b:
                b = b + _corrected(cells, WIDE, for_b, factor) * reading
            if has_c:
                c = c + _corrected(cells, 2 * WIDE, for_c, factor) * reading
            cells = shifted(cells, n)
        store(gain, at_c, c)
        store(gain, at_b, b)
        store(gain, k, a)
        spreads = spreads + (a * load8(x, k) + b * load8(x, at_b) + c * load8(x, at_c))
    return float(total(spreads))


@helper
def _corrected(cells: Pointer, at: int, correction: Vector, factor: float) -> Vector:
    corrected = load8(cells, at) - correction * factor
    store(cells, at, corrected)
    return corrected


@helper
def score_sparse(bank: Bank, rows: Rows, first: int, last: int, output: int) -> None:
    work, at = shifted(bank.work, output * WORK), HEADER + output * bank.fields
    scores, spreads = load4(work, SCORE), load4(work, SPREAD)
    for entry in span(first, last):
        record, x = shifted(bank.sparse, rows.indices[entry] * bank.record), rows.values[entry]
        if record[SCALE] == 0 and abs(x) > TINY:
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
                if member >= STEADY_FILTERS:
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
def update_sparse(
    bank: Bank, rows: Rows, first: int, last: int, output: int, drift_share: float
) -> None:
    """Move the row's sparse weights, and charge each the penalties since it last appeared."""
    work, at = shifted(bank.work, output * WORK), HEADER + output * bank.fields
    step, information = load4(work, STEP), load4(work, INFORMATION)
    drift = load4(bank.values, DRIFT) * drift_share
    l1, l2, clock = bank.values[L1], bank.values[L2], bank.values[CLOCK]
    for entry in span(first, last):
        record, x = shifted(bank.sparse, rows.indices[entry] * bank.record), rows.values[entry]
        if record[SCALE] == 0 or x == 0:
            continue
        mean, variance = load4(record, at), load4(record, at + FILTERS)
        mean, variance = _absorb(mean, variance, x, step, information)
        variance = variance + drift * (1 / (record[SCALE] * record[SCALE]))
        if l2 > 0:
            mean, variance = shrink(mean, variance, l2 * max(clock - record[LAST_SEEN], 0.0))
        if output == bank.outputs - 1:
            record[LAST_SEEN] = clock
        if l1 > 0:
            mean, pull = pull_to_zero(mean, variance, load4(record, at + 2 * FILTERS), l1 * clock)
            store(record, at + 2 * FILTERS, pull)
        store(record, at, mean)
        store(record, at + FILTERS, variance)
