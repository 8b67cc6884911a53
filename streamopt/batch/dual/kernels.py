"""Epochs of dual coordinate ascent: each row in turn gets the slope that suits it best.

The coefficients are always minus the sum of the centred rows, times their slopes and weights and
each column's gain. Sparse columns cannot be centred entry by entry, so their share of the centring
is carried in two running sums for each output (see `Weights`).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from numpy.typing import NDArray

from streamopt.compiled import helper, kernel
from streamopt.data.block import Floats
from streamopt.model.formulas import HINGE, LossCode, pointwise, softmax
from streamopt.vectors import (
    WIDE,
    Pointer,
    borrowed,
    load8,
    load_padded,
    pointer,
    pointer_to,
    prefetch,
    shifted,
    store,
    total,
    zeros8,
)

# Addresses let an epoch jump between the rows of all shards without copying them. `reach` is how
# far a unit of slope moves the row's own prediction, and `overlap` its product with the centring.
ROW = np.dtype(
    [(name, np.int64) for name in ("dense", "indices", "values", "entries")]
    + [(name, np.float64) for name in ("target", "weight", "offset", "reach", "overlap")]
    + [(name, np.float64) for name in ("slope", "anchor", "curvature")]
)
Row = Any
Order = NDArray[np.int64]

_MOST_NEWTON_STEPS = 60
_TRUSTED_MOVE = 0.5  # of a log or a logit: the quadratic model holds this far


class Weights(NamedTuple):
    """The coefficients, as an epoch holds them. Each feature has a line, with a place per output.

    The last line is the intercept. Lines of sparse features lack `moved` × gain × centre.
    """

    table: Floats  # (features + 1, outputs padded to `WIDE` if there are several)
    gain: Floats  # (features + 1,), padded by `WIDE`
    centre: Floats  # (features,)
    dense: int
    dense_type: NDArray[np.floating[Any]]  # empty
    centre_reach: float  # Σ gain × centre² over the sparse features
    moved: Floats  # the sum of all steps, for each output
    at_centre: Floats  # Σ table × centre over the sparse features, for each output


@helper
def _borrow(w: Weights) -> Weights:
    arrays = borrowed(w.table), borrowed(w.gain), borrowed(w.centre)
    sums = borrowed(w.moved), borrowed(w.at_centre)
    return Weights(*arrays, w.dense, borrowed(w.dense_type), w.centre_reach, *sums)


@helper
def _shuffle(order: Order, count: int, seed: int) -> None:
    state = np.uint64(seed)
    for i in range(count - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> np.uint64(32)) * np.uint64(i + 1)) >> np.uint64(32)
        order[i], order[other] = order[other], order[i]


@helper
def _fetch_ahead(rows: NDArray[Any], order: Order, place: int, count: int) -> None:
    far = pointer(rows)
    prefetch(far, order[min(place + 8, count - 1)])
    prefetch(far, order[min(place + 8, count - 1)] + 1)
    near = rows[order[min(place + 3, count - 1)]]
    indices, values = pointer_to(np.uint32, near.indices), pointer_to(np.float64, near.values)
    for k in range(0, min(near.entries + WIDE, 64), WIDE):
        prefetch(indices, k)
        prefetch(values, k)


@helper
def _centring(row: Row, w: Weights, output: int) -> float:
    return float(w.moved[output] * (w.centre_reach - row.overlap) - w.at_centre[output])


@helper
def _predict(row: Row, w: Weights) -> float:
    x, coef, centre = pointer_to(w.dense_type.dtype, row.dense), pointer(w.table), pointer(w.centre)
    added = zeros8()
    for j in range(0, w.dense, WIDE):
        centred = load_padded(x, j, w.dense) - load_padded(centre, j, w.dense)
        added = added + centred * load_padded(coef, j, w.dense)
    indices, values = pointer_to(np.uint32, row.indices), pointer_to(np.float64, row.values)
    on_sparse, even, odd = shifted(coef, w.dense), total(added), coef[len(w.table) - 1]
    for k in range(0, row.entries - 1, 2):
        even += values[k] * on_sparse[indices[k]]
        odd += values[k + 1] * on_sparse[indices[k + 1]]
    if row.entries % 2:
        even += values[row.entries - 1] * on_sparse[indices[row.entries - 1]]
    return float(even + odd + row.offset + _centring(row, w, 0))


@helper
def _move(row: Row, w: Weights, step: float, ahead: Row) -> None:
    x, coef, centre = pointer_to(w.dense_type.dtype, row.dense), pointer(w.table), pointer(w.centre)
    gain, next_x = pointer(w.gain), pointer_to(w.dense_type.dtype, ahead.dense)
    for j in range(0, w.dense, WIDE):
        prefetch(next_x, j)
        centred = load_padded(x, j, w.dense) - load_padded(centre, j, w.dense)
        store(coef, j, load8(coef, j) + centred * (load8(gain, j) * step))
    indices, values = pointer_to(np.uint32, row.indices), pointer_to(np.float64, row.values)
    for k in range(row.entries):
        j = w.dense + indices[k]
        coef[j] += values[k] * step * gain[j]
    coef[len(w.table) - 1] += step * gain[len(w.table) - 1]
    w.moved[0] += step
    w.at_centre[0] += step * row.overlap


@helper
def _hinge_step(row: Row, z: float) -> tuple[float, float]:
    """The best slope, and the row's part of the duality gap before it takes that slope."""
    sign = 2 * row.target - 1
    shortfall, share = 1 - sign * z, -sign * row.slope
    best = min(max(share + shortfall / row.reach, 0.0), 1.0)
    return -sign * best, max(shortfall, 0.0) - share * shortfall


@helper
def _smooth_step(code: LossCode, row: Row, z: float) -> tuple[float, float]:
    """As `_hinge_step`. The slope is the loss's at the prediction that it leads to, the anchor."""
    anchor, slope, curvature = row.anchor, row.slope, row.curvature
    if math.isnan(anchor):
        anchor = z
        _, slope, curvature = pointwise(code, row.target, z)
    excess = first = anchor - z + row.reach * (slope - row.slope)
    # The excess grows at least as fast as the anchor, which brackets its root.
    low, high, before = min(anchor, anchor - excess), max(anchor, anchor - excess), curvature
    rounding = 1e-14 * (abs(z) + row.reach * (abs(row.slope) + abs(row.target)))
    allowed = min(0.2 * abs(first), _TRUSTED_MOVE) + rounding
    for attempt in range(_MOST_NEWTON_STEPS):
        anchor -= excess / (1 + row.reach * curvature)
        if attempt and (attempt % 4 == 0 or not low < anchor < high):
            anchor = (low + high) / 2
        _, slope, curvature = pointwise(code, row.target, anchor)
        excess = anchor - z + row.reach * (slope - row.slope)
        if abs(excess) <= allowed:
            break
        low, high = (anchor, high) if excess < 0 else (low, anchor)
    row.anchor, row.curvature = anchor, curvature
    return slope, (before + curvature) * first * first / 4


@kernel
def epoch(
    rows: NDArray[Any], order: Order, w: Weights, code: LossCode, margin: float, seed: int
) -> tuple[int, float, float]:
    """Visit the rows in `order`, shuffled. Returns how many are worth another visit, the gap that
    they showed, and the largest shortfall that moved one.

    Hinge rows that rest more than `margin` from the hinge go to the end of `order`.
    """
    rows, order, w = borrowed(rows), borrowed(order), _borrow(w)
    _shuffle(order, len(order), seed)
    kept, gap, largest = 0, 0.0, 0.0
    for place in range(len(order)):
        _fetch_ahead(rows, order, place, len(order))
        row = rows[order[place]]
        z = _predict(row, w)
        slope, own_gap = _hinge_step(row, z) if code.kind == HINGE else _smooth_step(code, row, z)
        gap += row.weight * own_gap
        distance = abs(z - (2 * row.target - 1))
        if slope != row.slope:
            ahead = rows[order[min(place + 1, len(order) - 1)]]
            _move(row, w, row.weight * (row.slope - slope), ahead)
            row.slope, largest = slope, max(largest, distance)
        elif code.kind == HINGE and distance > margin:
            continue
        order[kept], order[place] = order[place], order[kept]
        kept += 1
    return kept, gap, largest


@helper
def _fetch_lines(rows: NDArray[Any], number: int, w: Weights, states: Floats) -> None:
    row, length, state_size = rows[number], w.table.shape[1], 2 * states.shape[2]
    for k in range(0, state_size + WIDE, WIDE):
        prefetch(pointer(states), number * state_size + k)
    for first in range(0, length, WIDE):
        for k in range(row.entries):
            line = w.dense + pointer_to(np.uint32, row.indices)[k]
            prefetch(pointer(w.table), line * length + first)


@helper
def _add_lines(row: Row, w: Weights, first: int, into: Pointer) -> None:
    """The predictions for `WIDE` classes from `first` on."""
    x, lines = pointer_to(w.dense_type.dtype, row.dense), shifted(pointer(w.table), first)
    indices, values = pointer_to(np.uint32, row.indices), pointer_to(np.float64, row.values)
    length = w.table.shape[1]
    added = load8(lines, (len(w.table) - 1) * length)
    for j in range(w.dense):
        added = added + load8(lines, j * length) * (x[j] - pointer(w.centre)[j])
    for k in range(row.entries):
        added = added + load8(lines, (w.dense + indices[k]) * length) * values[k]
    store(into, first, added)


@helper
def _move_lines(row: Row, w: Weights, first: int, steps: Pointer) -> None:
    x, lines = pointer_to(w.dense_type.dtype, row.dense), shifted(pointer(w.table), first)
    indices, values = pointer_to(np.uint32, row.indices), pointer_to(np.float64, row.values)
    length, step, gain = w.table.shape[1], load8(steps, first), pointer(w.gain)
    for j in range(w.dense):
        factor = (x[j] - pointer(w.centre)[j]) * gain[j]
        store(lines, j * length, load8(lines, j * length) + step * factor)
    for k in range(row.entries):
        j = w.dense + indices[k]
        store(lines, j * length, load8(lines, j * length) + step * (values[k] * gain[j]))
    j = len(w.table) - 1
    store(lines, j * length, load8(lines, j * length) + step * gain[j])


@helper
def _normalise(anchor: Pointer, p: Pointer, classes: int) -> None:
    """Make the anchors the logs of their probabilities, and `p` those probabilities."""
    logits = carray(anchor, classes)
    excess = softmax(logits, 0, carray(p, classes)) + anchor[0]
    for k in range(classes):
        anchor[k] -= excess


@helper
def _softmax_step(row: Row, anchor: Pointer, old: Pointer, classes: int, work: Floats) -> float:
    """Newton's method on the anchors. Returns the row's part of the gap before it.

    The lines of `work` are the predictions, the new probabilities (the result) and scratch.
    """
    z, p, excess, damping = pointer(work[0]), pointer(work[1]), pointer(work[2]), pointer(work[3])
    for k in range(classes):
        p[k] = old[k]
    if math.isnan(row.anchor):
        for k in range(classes):
            anchor[k] = z[k]
        _normalise(anchor, p, classes)
        row.anchor = -1 - math.log(max(row.reach, 1.0))  # A class below this hardly counts.
    gap = 0.0
    for attempt in range(_MOST_NEWTON_STEPS):
        # The Hessian is a diagonal less a rank one, and so is its inverse.
        common = norm = zeros8()
        for k in range(0, classes, WIDE):
            chance = load_padded(p, k, classes)
            moved = (chance - load_padded(old, k, classes)) * row.reach
            own = load_padded(anchor, k, classes) - load8(z, k) + moved
            factor = 1 / (1 + chance * row.reach)
            store(excess, k, own)
            store(damping, k, factor)
            common, norm = common + chance * factor * own, norm + chance * factor
        mean, rise, change = total(common) / total(norm), 0.0, 0.0
        for k in range(classes):
            gap += 0.0 if attempt else p[k] * (mean - excess[k]) ** 2 / 2
            move = (mean - excess[k]) * damping[k]
            counted = move - max(row.anchor - anchor[k], 0.0)
            rise, change = max(rise, counted), change + p[k] * abs(move)
            if counted > _TRUSTED_MOVE:  # It is the probability that must grow by this factor.
                move += math.log1p(counted) - counted
            anchor[k] += move
        _normalise(anchor, p, classes)
        if max(rise, 4 * change) <= _TRUSTED_MOVE:
            break
    return gap


@kernel
def softmax_epoch(
    rows: NDArray[Any], order: Order, w: Weights, states: Floats, work: Floats, seed: int
) -> float:
    """As `epoch`. `states` holds each row's anchors and the probabilities at them."""
    rows, order, w = borrowed(rows), borrowed(order), _borrow(w)
    states, work = borrowed(states), borrowed(work)
    _shuffle(order, len(order), seed)
    z, p, steps = pointer(work[0]), pointer(work[1]), pointer(work[4])
    classes, gap = states.shape[2], 0.0
    for place in range(len(order)):
        _fetch_ahead(rows, order, place, len(order))
        _fetch_lines(rows, order[min(place + 1, len(order) - 1)], w, states)
        row, anchor = rows[order[place]], pointer(states[order[place]])
        old = shifted(anchor, classes)
        for first in range(0, classes, WIDE):
            _add_lines(row, w, first, z)
        for k in range(classes):
            z[k] += _centring(row, w, k)
        gap += row.weight * _softmax_step(row, anchor, old, classes, work)
        for k in range(classes):
            steps[k], old[k] = row.weight * (old[k] - p[k]), p[k]
            w.moved[k] += steps[k]
            w.at_centre[k] += steps[k] * row.overlap
        for first in range(0, classes, WIDE):
            _move_lines(row, w, first, steps)
    return gap
