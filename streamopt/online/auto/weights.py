"""One row's trips through the weights: score it, then move them."""

import math

from streamopt.compiled import helper
from streamopt.online.auto.layout import (
    BLEND,
    CLOCK,
    DRIFT,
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
    STEP,
    VARIANCE,
    WORK,
    Bank,
    covariance_of,
    dense_of,
)
from streamopt.online.rows import TINY, Rows
from streamopt.online.scaling import INVERSE, Scales
from streamopt.online.vectors import (
    WIDE,
    Pointer,
    Vector,
    clip,
    load4,
    load8,
    shifted,
    store,
    total,
    zeros8,
)


@helper
def predict(bank: Bank, x: Pointer, rows: Rows, first: int, last: int, output: int) -> float:
    """The blended score alone. Changes nothing."""
    n, score = bank.slots, 0.0
    for member in range(FILTERS):
        own, sums = dense_of(bank, output, member), zeros8()
        for j in range(0, n, WIDE):
            sums = sums + load8(own, MEAN * n + j) * load8(own, SHOWN * n + j) * load8(x, j)
        score += bank.values[BLEND + member] * total(sums)
    for entry in range(first, last):
        means = load4(
            bank.sparse, rows.indices[entry] * bank.record + HEADER + output * bank.fields
        )
        score += total(means * load4(bank.values, BLEND)) * rows.values[entry]
    return score


@helper
def score_dense(bank: Bank, x: Pointer, output: int) -> None:
    """Each filter's score, and its variance, from the dense columns."""
    n, work = bank.slots, shifted(bank.work, output * WORK)
    for member in range(FILTERS):
        own, scores, spreads = dense_of(bank, output, member), zeros8(), zeros8()
        if member == 0:
            scores, spreads = _score_covered(bank, x, output)
        for j in range(bank.covered if member == 0 else 0, n, WIDE):
            reading = load8(x, j)
            scores = scores + load8(own, MEAN * n + j) * reading
            spreads = spreads + load8(own, VARIANCE * n + j) * (reading * reading)
        work[SCORE + member], work[SPREAD + member] = total(scores), total(spreads)


@helper
def _score_covered(bank: Bank, x: Pointer, output: int) -> tuple[Vector, Vector]:
    """One trip through the covariance applies the last row's correction and finds this gain."""
    n, own = bank.covered, dense_of(bank, output, 0)
    matrix, pending, gain = covariance_of(bank, output)
    scores, spreads = zeros8(), zeros8()
    for k in range(0, n, WIDE):
        correction, even, odd = load8(pending, k), zeros8(), zeros8()
        for j in range(0, n, 2):
            upper = load8(matrix, j * n + k) - correction * pending[j]
            lower = load8(matrix, j * n + n + k) - correction * pending[j + 1]
            even, odd = even + upper * x[j], odd + lower * x[j + 1]
            store(matrix, j * n + k, upper)
            store(matrix, j * n + n + k, lower)
        store(gain, k, even + odd)
        shown = load8(own, MEAN * bank.slots + k) * load8(own, SHOWN * bank.slots + k)
        scores, spreads = scores + shown * load8(x, k), spreads + (even + odd) * load8(x, k)
    for k in range(0, n, WIDE):
        store(pending, k, zeros8())
    return scores, spreads


@helper
def score_sparse(bank: Bank, rows: Rows, first: int, last: int, output: int) -> None:
    work, at = shifted(bank.work, output * WORK), HEADER + output * bank.fields
    scores, spreads = load4(work, SCORE), load4(work, SPREAD)
    for entry in range(first, last):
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
    for output in range(bank.outputs):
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
    for j in range(0, bank.covered, WIDE):
        store(own, MEAN * n + j, load8(own, MEAN * n + j) - load8(gain, j) * step)
        store(pending, j, load8(gain, j) * root)
    for member in range(FILTERS):
        own, drift = dense_of(bank, output, member), bank.values[DRIFT + member] * drift_share
        step, information = work[STEP + member], work[INFORMATION + member]
        for j in range(bank.covered if member == 0 else 0, n, WIDE):
            mean, variance = load8(own, MEAN * n + j), load8(own, VARIANCE * n + j)
            mean, variance = _absorb(mean, variance, load8(scales.x, j), step, information)
            store(own, MEAN * n + j, mean)
            extra = load8(scales.is_intercept, j) * bank.values[INTERCEPT_DRIFT + member]
            store(own, VARIANCE * n + j, variance + (extra + drift))


@helper
def penalize_dense(bank: Bank, scales: Scales, output: int, elapsed: float) -> None:
    """One row's penalties, on the weights that the covariance does not cover."""
    n, l2, budget = bank.slots, bank.values[L2] * elapsed, bank.values[L1] * bank.values[CLOCK]
    for member in range(FILTERS):
        own = dense_of(bank, output, member)
        for j in range(bank.covered if member == 0 else 0, n, WIDE):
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
    for entry in range(first, last):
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
