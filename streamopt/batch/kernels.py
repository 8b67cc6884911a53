"""The compiled pass: predictions, loss and gradient in one trip through memory.

Rows go a tile at a time. A tile is read from memory for its predictions, and is still in the
cache for its gradient. Dense values are shifted by `centre` as they are read, so that a column far
from zero costs no precision and X is never copied.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import helper, kernel
from streamopt.data.block import Floats
from streamopt.model.formulas import LOGISTIC, LossCode, logistic, pointwise
from streamopt.vectors import (
    WIDE,
    Pointer,
    Vector,
    four_rows,
    load8,
    load_padded,
    pointer,
    prefetch,
    shifted,
    store,
    total,
    zeros8,
)


class Rows(NamedTuple):
    """A block's features as flat, read-only arrays: one compiled form for every layout."""

    dense: NDArray[np.floating[Any]]
    length: int
    columns: int
    row_step: int
    column_step: int
    tile: int
    starts: NDArray[np.uint32]  # of the sparse rows; empty without any
    indices: NDArray[np.uint32]
    values: Floats


# A tile's slopes and curvatures, the three lines of `sweep`'s sums, and whether the last two exist.
Sink = tuple[Pointer, Pointer, Pointer, Pointer, Pointer, bool]


@helper
def _centred(x: Pointer, at: int, length: int, centre: Vector, square: bool) -> Vector:
    values = load_padded(x, at, length) - centre
    return values * values if square else values


@helper
def _predict_by_row(
    rows: Rows, start: int, count: int, centre: Pointer, coef: Pointer, square: bool, z: Pointer
) -> None:
    columns = rows.columns
    # This loop fetches the first half of the next tile, and the gradient's loop the second.
    ahead = shifted(pointer(rows.dense), (start + rows.tile) * rows.row_step)
    for i in range(0, count, 4):
        a, b, c, d = four_rows(pointer(rows.dense), start + i, start + count, rows.row_step)
        za = zb = zc = zd = zeros8()
        for j in range(0, columns, WIDE):
            prefetch(ahead, 2 * j)
            prefetch(ahead, 2 * j + WIDE)
            shift, w = load_padded(centre, j, columns), load_padded(coef, j, columns)
            za = za + _centred(a, j, columns, shift, square) * w
            zb = zb + _centred(b, j, columns, shift, square) * w
            zc = zc + _centred(c, j, columns, shift, square) * w
            zd = zd + _centred(d, j, columns, shift, square) * w
        ahead = shifted(ahead, 2 * rows.row_step)
        z[i], z[i + 1], z[i + 2], z[i + 3] = total(za), total(zb), total(zc), total(zd)


@helper
def _collect_by_row(rows: Rows, start: int, count: int, centre: Pointer, into: Sink) -> None:
    columns, (slopes, curvatures, gradient, firsts, seconds, is_curved) = rows.columns, into
    ahead = shifted(pointer(rows.dense), (start + rows.tile + rows.tile // 2) * rows.row_step)
    for i in range(0, count, 4):
        pa, pb, pc, pd = four_rows(pointer(rows.dense), start + i, start + count, rows.row_step)
        sa, sb, sc, sd = slopes[i], slopes[i + 1], slopes[i + 2], slopes[i + 3]
        for j in range(0, columns, WIDE):
            prefetch(ahead, 2 * j)
            prefetch(ahead, 2 * j + WIDE)
            shift = load_padded(centre, j, columns)
            a, b = load_padded(pa, j, columns) - shift, load_padded(pb, j, columns) - shift
            c, d = load_padded(pc, j, columns) - shift, load_padded(pd, j, columns) - shift
            store(gradient, j, load8(gradient, j) + a * sa + b * sb + c * sc + d * sd)
            if is_curved:
                ha, hb = a * curvatures[i], b * curvatures[i + 1]
                hc, hd = c * curvatures[i + 2], d * curvatures[i + 3]
                store(firsts, j, load8(firsts, j) + (ha + hb) + (hc + hd))
                store(seconds, j, load8(seconds, j) + a * ha + b * hb + c * hc + d * hd)
        ahead = shifted(ahead, 2 * rows.row_step)


@helper
def _predict_by_column(
    rows: Rows, start: int, count: int, centre: Pointer, coef: Pointer, square: bool, z: Pointer
) -> None:
    for i in range(0, count, WIDE):
        store(z, i, zeros8())
    for j in range(rows.columns):
        column = shifted(pointer(rows.dense), j * rows.column_step + start)
        shift, w = zeros8() + centre[j], coef[j]
        for i in range(0, count if w else 0, WIDE):  # An L1 penalty leaves most at zero.
            prefetch(column, 2 * rows.column_step + i)
            store(z, i, load8(z, i) + _centred(column, i, count, shift, square) * w)


@helper
def _collect_by_column(rows: Rows, start: int, count: int, centre: Pointer, into: Sink) -> None:
    slopes, curvatures, gradient, firsts, seconds, is_curved = into
    for j in range(rows.columns):
        column, shift = shifted(pointer(rows.dense), j * rows.column_step + start), centre[j]
        sloped = first = second = zeros8()
        for i in range(0, count, WIDE):
            prefetch(column, 2 * rows.column_step + i)
            values = load_padded(column, i, count) - shift
            sloped = sloped + values * load8(slopes, i)
            if is_curved:
                curved = values * load8(curvatures, i)
                first, second = first + curved, second + values * curved
        gradient[j] += total(sloped)
        if is_curved:
            firsts[j] += total(first)
            seconds[j] += total(second)


@helper
def _predict(
    rows: Rows, start: int, count: int, centre: Pointer, coef: Pointer, square: bool, z: Pointer
) -> None:
    """Set z[i] to the sum over row i's features of the feature, or its square, times `coef`."""
    if rows.column_step == 1 and rows.columns:
        _predict_by_row(rows, start, count, centre, coef, square, z)
    else:
        _predict_by_column(rows, start, count, centre, coef, square, z)
    on_sparse = shifted(coef, rows.columns)
    for i in range(count if len(rows.starts) else 0):
        added = 0.0
        for k in range(rows.starts[start + i], rows.starts[start + i + 1]):
            value = rows.values[k]
            added += (value * value if square else value) * on_sparse[rows.indices[k]]
        z[i] += added


@helper
def _collect(
    rows: Rows,
    start: int,
    count: int,
    centre: Pointer,
    slopes: Pointer,
    curvatures: Pointer,
    sums: Floats,
) -> None:
    """Add a tile to `sums`, whose lines are described in `sweep`."""
    store(slopes, count, zeros8())
    store(curvatures, count, zeros8())
    gradient, length, is_curved = pointer(sums), sums.shape[1], len(sums) > 1
    firsts, seconds = shifted(gradient, length), shifted(gradient, 2 * length)
    into = slopes, curvatures, gradient, firsts, seconds, is_curved
    if rows.column_step == 1 and rows.columns:
        _collect_by_row(rows, start, count, centre, into)
    else:
        _collect_by_column(rows, start, count, centre, into)
    for i in range(count if len(rows.starts) else 0):
        slope, curvature = slopes[i], curvatures[i]
        for k in range(rows.starts[start + i], rows.starts[start + i + 1]):
            j, value = rows.columns + rows.indices[k], rows.values[k]
            gradient[j] += value * slope
            if is_curved:
                firsts[j] += value * curvature
                seconds[j] += value * value * curvature


@kernel
def sweep(
    rows: Rows,
    y: Floats,
    weights: Floats,
    offset: Floats,
    code: LossCode,
    centre: Floats,
    coef: Floats,
    intercept: float,
    work: Floats,
    sums: Floats,
    row_curvatures: Floats,
) -> tuple[float, float, float]:
    """Return the weighted sums of the loss, its slope and its curvature.

    `sums` has no, one or three lines, each padded by `WIDE`. They gain the features' sums weighted
    by slope (the gradient), their sums weighted by curvature, and their squares' sums weighted by
    curvature. `weights`, `offset` and the output `row_curvatures` may be empty.

    """
    z, values = pointer(work[0]), pointer(work[1])
    slopes, curvatures = pointer(work[2]), pointer(work[3])
    # Positions in arrays are unsigned here, which skips numba's test for negative ones.
    loss_sum = slope_sum = curvature_sum = 0.0
    for start in range(0, rows.length, rows.tile):
        count, first = min(rows.tile, rows.length - start), np.uint64(start)
        # A literal False would make numba compile the helper a second time for `row_sums`.
        _predict(rows, start, count, pointer(centre), pointer(coef), np.bool_(False), z)  # type: ignore[arg-type]
        for i in range(np.uint64(count if len(offset) else 0)):
            z[i] += offset[first + i]
        if code.kind == LOGISTIC:  # On its own, this loop vectorises.
            for i in range(np.uint64(count)):
                values[i], slopes[i], curvatures[i] = logistic(y[first + i], z[i] + intercept)
        else:
            for i in range(np.uint64(count)):
                terms = pointwise(code, y[first + i], z[i] + intercept)
                values[i], slopes[i], curvatures[i] = terms
        for i in range(np.uint64(count if len(weights) else 0)):
            weight = weights[first + i]  # A row of weight zero may overflow without harm.
            values[i] = values[i] * weight if weight else 0.0
            slopes[i] = slopes[i] * weight if weight else 0.0
            curvatures[i] = curvatures[i] * weight if weight else 0.0
        for i in range(np.uint64(count)):
            loss_sum += values[i]
            slope_sum += slopes[i]
            curvature_sum += curvatures[i]
        for i in range(np.uint64(count if len(row_curvatures) else 0)):
            row_curvatures[first + i] = curvatures[i]
        if len(sums):
            _collect(rows, start, count, pointer(centre), slopes, curvatures, sums)
    return loss_sum, slope_sum, curvature_sum


@kernel
def row_sums(rows: Rows, centre: Floats, coef: Floats, square: bool, sums: Floats) -> None:
    """Each row's features, or their squares, times `coef`. `sums` is padded by `WIDE`."""
    for start in range(0, rows.length, rows.tile):
        count = min(rows.tile, rows.length - start)
        _predict(rows, start, count, pointer(centre), pointer(coef), square, pointer(sums[start:]))


@kernel
def add_sparse_products(
    rows: Rows,
    chosen: NDArray[np.int64],
    scaled_dense: Floats,
    places: NDArray[np.int64],
    half: Floats,
) -> None:
    """Add the products that involve sparse features to `half`, which lacks only its transpose.

    `scaled_dense` holds the chosen rows' dense features and a 1, times the row's scale. Sparse
    column j goes to places[j], or nowhere if that is negative.
    """
    for n in range(len(chosen)):
        end, scale = rows.starts[chosen[n] + 1], scaled_dense[n, -1]
        for k in range(rows.starts[chosen[n]], end):
            place = places[rows.indices[k]]
            if place < 0:
                continue
            scaled, line = scale * rows.values[k], half[place]
            for j in range(scaled_dense.shape[1] - 1):
                line[j] += scaled * scaled_dense[n, j]
            line[-1] += scaled * scale
            line[place] -= scaled * scaled / 2
            for other in range(k, end):
                if places[rows.indices[other]] >= 0:
                    line[places[rows.indices[other]]] += scaled * scale * rows.values[other]


@kernel
def scale_dense(
    rows: Rows, chosen: NDArray[np.int64], scales: Floats, centre: Floats, scaled: Floats
) -> None:
    """Fill `scaled` with chosen rows' first dense features, shifted, and a 1, times `scales`."""
    for n in range(len(chosen)):
        first, line = chosen[n] * rows.row_step, scaled[n]
        if rows.column_step == 1:  # On its own, this loop vectorises.
            for j in range(len(line) - 1):
                line[j] = (rows.dense[np.uint64(first + j)] - centre[j]) * scales[n]
        else:
            for j in range(len(line) - 1):
                line[j] = (rows.dense[first + j * rows.column_step] - centre[j]) * scales[n]
        line[-1] = scales[n]
