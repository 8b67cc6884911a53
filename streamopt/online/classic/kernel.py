"""The loop over rows. Its cost follows the dense columns and each row's sparse entries."""

import math
from typing import NamedTuple

from streamopt.compiled import helper, strict_kernel
from streamopt.data.block import Floats
from streamopt.model.formulas import HINGE, LOGISTIC, LossCode, pointwise, softmax
from streamopt.online.boxes import unbox
from streamopt.online.classic.steps import (
    ADAGRAD,
    ADAM,
    BASE_RATE,
    BATCH_SIZE,
    BETA,
    CLOCK,
    DECAY,
    ENERGY,
    EPSILON,
    FIELDS,
    FIRST,
    FIRST_BIAS,
    FTRL,
    GRADIENT,
    HEADER,
    HORIZON,
    IN_BATCH,
    IS_AMOUNT,
    IS_AVERAGED,
    IS_COUNT,
    IS_GUARDED,
    KIND,
    L1,
    L2,
    LARGEST_RATIO,
    LARGEST_TARGET,
    LAST_CLOCK,
    LAST_STEP,
    LEVEL,
    MEAN_TARGET,
    MEAN_WEIGHT,
    POWER,
    RATE,
    ROWS,
    SECOND,
    SECOND_BIAS,
    SGD,
    SPREAD,
    STEPS,
    WAITING,
    WAITING_COUNT,
    WEIGHT,
    descend,
    leader,
    penalized,
    settled,
    shown,
    steps_weight,
)
from streamopt.online.loops import span
from streamopt.online.rows import HUGE, Job, Row, is_usable, prefetch_ahead, row_of
from streamopt.online.scaling import (
    INVERSE,
    Scales,
    fetch,
    is_due,
    scales_of,
    standardize,
    take_in,
)
from streamopt.vectors import (
    WIDE,
    Pointer,
    borrowed,
    load8,
    pointer,
    shifted,
    store,
    total,
    zeros8,
)

# Weights have diverged once they are this many times what the targets could call for.
_RUNAWAY = 1e6


class Weights(NamedTuple):
    values: Floats
    dense: Floats
    sparse: Floats
    waiting: Floats  # the sparse features in the current mini-batch
    outputs: int
    record: int


@helper
def _score(own: Weights, scales: Scales, row: Row, k: int) -> tuple[float, float, float]:
    """The score that is learned from, the one that is predicted, and the row's squared length."""
    n, values = scales.slots, own.values
    dense = shifted(own.dense, k * FIELDS * n)
    sums, lags, squares = zeros8(), zeros8(), zeros8()
    for j in span(0, n, WIDE):
        x = load8(scales.x, j)
        sums, squares = sums + load8(dense, WEIGHT * n + j) * x, squares + x * x
        lags = lags + load8(dense, FIRST * n + j) * x
    score, lag, norm = total(sums), total(lags), total(squares)
    for entry in span(0, row.entries):
        record, value = shifted(own.sparse, row.indices[entry] * own.record), row.values[entry]
        prefetch_ahead(row, entry, shifted(own.sparse, HEADER + k * FIELDS), own.record)
        weight, behind = settled(values, record, HEADER + k * FIELDS)
        score, lag, norm = score + weight * value, lag + behind * value, norm + value * value
    return score, shown(values, score, lag) + values[LEVEL], norm


@helper
def _follow_scaler(own: Weights, scales: Scales) -> None:
    """Keep the predictions as they were, except where a column has far outgrown its scale."""
    n, values = scales.slots, own.values
    for k in span(0, own.outputs):
        dense = shifted(own.dense, k * FIELDS * n)
        for j in span(1, n):
            ratio, shift = scales.ratio[j], scales.shift[j]
            if ratio > values[LARGEST_RATIO]:
                ratio, shift = 1.0, shift / ratio
            elif ratio == 0:
                continue
            moved = dense[WEIGHT * n + j] * shift
            dense[WEIGHT * n] += moved
            dense[WEIGHT * n + j] *= ratio
            if values[KIND] == FTRL:
                dense[FIRST * n] -= moved * (math.sqrt(dense[SECOND * n]) + values[EPSILON])
            elif values[IS_AVERAGED]:
                dense[FIRST * n] += dense[FIRST * n + j] * shift
            else:
                continue
            dense[FIRST * n + j] *= ratio


@helper
def _note_target(values: Pointer, scales: Scales, row: Row) -> None:
    y, weight, offset = row.y, row.weight, row.offset
    values[ROWS] += 1
    share = 1 / values[ROWS]
    values[MEAN_WEIGHT] += (weight - values[MEAN_WEIGHT]) * share
    values[LARGEST_TARGET] = max(values[LARGEST_TARGET], abs(y) + abs(offset))
    if values[IS_GUARDED] and values[ROWS] == 1 and (values[IS_AMOUNT] or values[IS_COUNT]):
        level = y if values[IS_AMOUNT] else math.log(abs(y) + 0.5)
        if values[MEAN_TARGET] == 0:  # Nothing has placed the intercept yet.
            values[LEVEL] = values[MEAN_TARGET] = (level - offset) * scales.x[0]
    if values[IS_AMOUNT]:
        deviation = y - offset - values[MEAN_TARGET]
        values[MEAN_TARGET] += deviation * share * scales.x[0]
        values[SPREAD] += (abs(deviation) - values[SPREAD]) * share


@helper
def _find_slopes(values: Pointer, code: LossCode, row: Row, norm: float, z: Floats) -> bool:
    """Turn scores into weighted slopes, in place. False if a step on them would run away."""
    outputs, stiffness, largest, steepest = len(z), 0.5, 0.0, 0.0
    y, share = row.y, row.weight / values[MEAN_WEIGHT]
    is_held_back = values[IS_GUARDED] and values[KIND] < ADAGRAD
    overshoot = 2 * share * norm * values[BASE_RATE] / (1 - values[BETA]) * is_held_back
    for k in span(0, outputs):
        largest += abs(z[k])
        z[k] += values[LEVEL] + row.offset
    if outputs > 1 and code.kind == LOGISTIC:
        softmax(z, int(y), z)
        z[int(y)] -= 1
    else:
        for k in span(0, outputs):
            _, z[k], stiffness = pointwise(code, y if outputs == 1 else 1.0 * (k == y), z[k])
    share /= max(overshoot * (0.25 if code.kind == LOGISTIC else 1.0), 1.0)
    if code.kind > HINGE:  # These losses can be steeper than the squared one.
        stiffness = max(stiffness, abs(z[0]) * values[IS_COUNT])
        if overshoot * stiffness > max(overshoot, 1.0):
            share = row.weight / (values[MEAN_WEIGHT] * overshoot * stiffness)
    for k in span(0, outputs):
        z[k] *= share
        steepest += abs(z[k])
    reach = _RUNAWAY * (1 + values[LARGEST_TARGET])
    is_sane = values[IS_GUARDED] or largest * largest <= reach * reach * (1 + norm)
    return bool(is_sane and steepest * (1 + norm) * max(values[BASE_RATE], 1.0) < 1e150)


@helper
def _step_at_once(own: Weights, scales: Scales, row: Row, slopes: Floats) -> None:
    """Plain SGD keeps nothing but the weights, so its gradient need not be gathered first."""
    n, steps = scales.slots, own.values[STEPS]
    _advance(own.values)
    for k in span(0, own.outputs):
        weights, step = shifted(own.dense, k * FIELDS * n), slopes[k] * own.values[RATE]
        for j in span(0, n, WIDE):
            store(weights, j, load8(weights, j) - load8(scales.x, j) * step)
        for entry in span(0, row.entries):
            record, value = shifted(own.sparse, row.indices[entry] * own.record), row.values[entry]
            record[HEADER + k * FIELDS + WEIGHT] -= value * step
            if k == 0:
                record[LAST_STEP], record[ENERGY] = steps, record[ENERGY] + value * value


@helper
def _gather(own: Weights, scales: Scales, row: Row, slopes: Floats) -> None:
    n, values = scales.slots, own.values
    values[IN_BATCH] += 1
    for k in span(0, own.outputs):
        gradient, slope = shifted(own.dense, (k * FIELDS + GRADIENT) * n), slopes[k]
        for j in span(0, n, WIDE):
            store(gradient, j, load8(gradient, j) + load8(scales.x, j) * slope)
    for entry in span(0, row.entries):
        record, value = shifted(own.sparse, row.indices[entry] * own.record), row.values[entry]
        if not record[WAITING]:
            record[WAITING], own.waiting[int(values[WAITING_COUNT])] = 1.0, row.indices[entry]
            values[WAITING_COUNT] += 1
        record[ENERGY] += value * value
        for k in span(0, own.outputs):
            record[HEADER + k * FIELDS + GRADIENT] += slopes[k] * value


@helper
def _step(own: Weights, scales: Scales) -> None:
    values = own.values
    waiting, share = int(values[WAITING_COUNT]), 1 / values[IN_BATCH]
    for place in span(0, waiting):
        record = shifted(own.sparse, int(own.waiting[place]) * own.record)
        for at in span(HEADER, own.record, FIELDS):
            record[at + WEIGHT], record[at + FIRST] = settled(values, record, at)
        record[LAST_CLOCK], record[LAST_STEP], record[WAITING] = values[CLOCK], values[STEPS], 0.0
    lag = steps_weight(values[STEPS]) * values[IS_AVERAGED]
    _advance(values)
    for place in span(0, waiting):
        record = shifted(own.sparse, int(own.waiting[place]) * own.record)
        for at in span(HEADER, own.record, FIELDS):
            old, gradient = record[at + WEIGHT], record[at + GRADIENT] * share
            new, first, second = descend(
                values, old, gradient, record[at + FIRST], record[at + SECOND]
            )
            record[at + WEIGHT], record[at + GRADIENT] = new, 0.0
            record[at + FIRST], record[at + SECOND] = first + (new - old) * lag, second
    for k in span(0, own.outputs):
        _step_dense(values, shifted(own.dense, k * FIELDS * scales.slots), scales, share, lag)


@helper
def _advance(values: Pointer) -> None:
    rate = values[BASE_RATE]
    if values[POWER] > 0:
        age = 1 + values[STEPS] / values[HORIZON]
        rate /= age if values[POWER] == 1 else math.sqrt(age)
    if values[IS_GUARDED] and values[IS_AMOUNT] and values[KIND] >= ADAGRAD:
        rate *= values[SPREAD]
    if values[KIND] == ADAM:  # The floor keeps these from becoming subnormal, which is slow.
        values[FIRST_BIAS] = max(values[FIRST_BIAS] * values[BETA], 1e-30)
        values[SECOND_BIAS] = max(values[SECOND_BIAS] * values[DECAY], 1e-30)
    values[RATE], values[IN_BATCH], values[WAITING_COUNT] = rate, 0.0, 0.0
    values[STEPS] += 1
    is_exact = values[L2] > 0 and values[KIND] < ADAGRAD
    values[CLOCK] += math.log1p(rate * values[L2]) / values[L2] if is_exact else rate


@helper
def _step_dense(values: Pointer, dense: Pointer, scales: Scales, share: float, lag: float) -> None:
    n, is_ftrl = scales.slots, values[KIND] == FTRL
    for j in span(0, n, WIDE):
        at = shifted(dense, j)
        old, gradient = load8(at, WEIGHT * n), load8(at, GRADIENT * n) * share
        new, first, second = descend(
            values, old, gradient, load8(at, FIRST * n), load8(at, SECOND * n)
        )
        if is_ftrl or values[L1] + values[L2] > 0:
            inverse = load8(scales.table, INVERSE * n + j) * (1.0 - load8(scales.is_intercept, j))
            l1, l2 = inverse * values[L1], inverse * inverse * values[L2]
            if is_ftrl:
                new = leader(values, first, second, l1, l2)
            else:
                new = penalized(values, new, second, l1, l2)
        store(at, WEIGHT * n, new)
        store(at, GRADIENT * n, zeros8())
        store(at, FIRST * n, first + (new - old) * lag)
        store(at, SECOND * n, second)


@strict_kernel
def settle_all(values: Floats, sparse: Floats, weights: Floats) -> None:
    """Fill `weights[output, feature]` with what predictions use now."""
    for feature in span(0, weights.shape[1]):
        record = shifted(pointer(sparse), feature * sparse.shape[1])
        for k in span(0, weights.shape[0]):
            weight, first = settled(pointer(values), record, HEADER + k * FIELDS)
            weights[k, feature] = shown(pointer(values), weight, first)


@helper
def _meet(own: Weights, scales: Scales, row: Row, scores: Pointer, z: Floats) -> float:
    """Score a fetched row, and let the scaler see it. Returns its squared length, or NaN."""
    norm = 0.0
    for attempt in span(0, 2):  # A row that changes the scaler is scored again.
        unusual = standardize(scales)
        for k in span(0, own.outputs):
            z[k], prediction, norm = _score(own, scales, row, k)
            if attempt == 0:
                scores[k] = prediction + row.offset
        if not is_usable(row):
            return math.nan
        if attempt == 1 or row.weight == 0:
            break
        regular = is_due(scales)
        if not (norm <= HUGE * HUGE and take_in(scales, unusual or regular, regular)):
            return math.nan
        if not (unusual or regular):
            break
        _follow_scaler(own, scales)
    return norm


@strict_kernel
def learn_rows(
    job_at: int, own_at: int, code_at: int, table: Floats, scratch: Floats, slopes: Floats
) -> int:
    """Score each row and then learn it. Returns how many rows came before any divergence."""
    job, own, code = unbox(job_at, Job), unbox(own_at, Weights), unbox(code_at, LossCode)
    values, slopes, scales = own.values, borrowed(slopes), scales_of(table, scratch)
    is_plain = values[KIND] == SGD and values[BATCH_SIZE] == 1
    is_plain = is_plain and values[L1] + values[L2] + values[IS_AVERAGED] == 0
    for i in span(0, job.rows):
        row = row_of(job, i)
        fetch(scales, job.dense, job.columns, i)
        norm = _meet(own, scales, row, shifted(job.scores, i * own.outputs), slopes)
        job.learned[i] = not math.isnan(norm)
        if math.isnan(norm) or row.weight == 0:
            continue
        _note_target(values, scales, row)
        if not _find_slopes(values, code, row, norm, slopes):
            if not values[IS_GUARDED]:
                return i
            job.learned[i] = False
        elif is_plain:
            _step_at_once(own, scales, row, slopes)
        else:
            _gather(own, scales, row, slopes)
            if values[IN_BATCH] >= values[BATCH_SIZE]:
                _step(own, scales)
    return int(job.rows)
