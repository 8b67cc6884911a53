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
from streamopt.model.formulas import LOGISTIC, LossCode, logistic, pointwise, softmax
from streamopt.vectors import (
    WIDE,
    Pointer,
    Vector,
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


@helper
def _four_rows(rows: Rows, start: int, last: int) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    """Where four rows begin. Past the end of the data, the last row stands in."""
    x, step = pointer(rows.dense), rows.row_step
    a, b, c, d = start, min(start + 1, last), min(start + 2, last), min(start + 3, last)
    return shifted(x, a * step), shifted(x, b * step), shifted(x, c * step), shifted(x, d * step)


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
        a, b, c, d = _four_rows(rows, start + i, start + count - 1)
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
def _collect_by_row(
    rows: Rows, start: int, count: int, centre: Pointer, by: Pointer, square: bool, sums: Pointer
) -> None:
    columns = rows.columns
    ahead = shifted(pointer(rows.dense), (start + rows.tile + rows.tile // 2) * rows.row_step)
    for i in range(0, count, 4):
        a, b, c, d = _four_rows(rows, start + i, start + count - 1)
        fa, fb, fc, fd = by[i], by[i + 1], by[i + 2], by[i + 3]
        for j in range(0, columns, WIDE):
            prefetch(ahead, 2 * j)
            prefetch(ahead, 2 * j + WIDE)
            shift = load_padded(centre, j, columns)
            added = load8(sums, j) + _centred(a, j, columns, shift, square) * fa
            added = added + _centred(b, j, columns, shift, square) * fb
            added = added + _centred(c, j, columns, shift, square) * fc
            store(sums, j, added + _centred(d, j, columns, shift, square) * fd)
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
        for i in range(0, count, WIDE):
            prefetch(column, 2 * rows.column_step + i)
            store(z, i, load8(z, i) + _centred(column, i, count, shift, square) * w)


@helper
def _collect_by_column(
    rows: Rows, start: int, count: int, centre: Pointer, by: Pointer, square: bool, sums: Pointer
) -> None:
    for j in range(rows.columns):
        column = shifted(pointer(rows.dense), j * rows.column_step + start)
        shift, added = zeros8() + centre[j], zeros8()
        for i in range(0, count, WIDE):
            prefetch(column, 2 * rows.column_step + i)
            added = added + _centred(column, i, count, shift, square) * load_padded(by, i, count)
        sums[j] += total(added)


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
    rows: Rows, start: int, count: int, centre: Pointer, by: Pointer, square: bool, sums: Pointer
) -> None:
    """Add to sums[j] the sum over the rows of feature j, or its square, times `by`."""
    if rows.column_step == 1 and rows.columns:
        _collect_by_row(rows, start, count, centre, by, square, sums)
    else:
        _collect_by_column(rows, start, count, centre, by, square, sums)
    on_sparse = shifted(sums, rows.columns)
    for i in range(count if len(rows.starts) else 0):
        factor = by[i]
        for k in range(rows.starts[start + i], rows.starts[start + i + 1]):
            value = rows.values[k]
            on_sparse[rows.indices[k]] += (value * value if square else value) * factor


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

    `sums` has up to three rows, each padded by `WIDE`. They gain the features' sums weighted by
    slope (the gradient), their sums weighted by curvature, and their squares' sums weighted by
    curvature. `weights`, `offset` and the output `row_curvatures` may be empty.
    """
    z, values = pointer(work[0]), pointer(work[1])
    slopes, curvatures = pointer(work[2]), pointer(work[3])
    # Positions in arrays are unsigned here, which skips numba's test for negative ones.
    loss_sum = slope_sum = curvature_sum = 0.0
    for start in range(0, rows.length, rows.tile):
        count, first = min(rows.tile, rows.length - start), np.uint64(start)
        _predict(rows, start, count, pointer(centre), pointer(coef), False, z)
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
        store(slopes, count, zeros8())
        store(curvatures, count, zeros8())
        for k in range(len(sums)):
            by = curvatures if k else slopes
            _collect(rows, start, count, pointer(centre), by, k == 2, pointer(sums[k]))
    return loss_sum, slope_sum, curvature_sum


@kernel
def sweep_softmax(
    rows: Rows,
    y: Floats,
    weights: Floats,
    centre: Floats,
    coef: Floats,
    intercept: Floats,
    work: Floats,
    sums: Floats,
    row_probabilities: Floats,
) -> float:
    """As `sweep`, with classes along the first axis; returns only the loss.

    The last column of `sums` gains the sums of slope and curvature themselves.
    """
    classes, loss_sum = len(coef), 0.0
    slopes, curvatures, p = work[0], work[1], work[2, 0]
    for start in range(0, rows.length, rows.tile):
        count = min(rows.tile, rows.length - start)
        for k in range(classes):
            z = pointer(slopes[k])
            _predict(rows, start, count, pointer(centre), pointer(coef[k]), False, z)
        for i in range(count):
            label, weight = int(y[start + i]), weights[start + i] if len(weights) else 1.0
            for k in range(classes):
                p[k] = slopes[k, i] + intercept[k]
            loss_sum += weight * softmax(p[:classes], label, p)
            for k in range(classes):
                slopes[k, i] = weight * (p[k] - (k == label))
                curvatures[k, i] = weight * p[k] * (1 - p[k])
            for k in range(len(row_probabilities)):
                row_probabilities[k, start + i] = p[k]
        for k in range(classes):
            for order in range(sums.shape[1]):
                factors, line = pointer(work[min(order, 1), k]), pointer(sums[k, order])
                store(factors, count, zeros8())
                _collect(rows, start, count, pointer(centre), factors, order == 2, line)
                for i in range(count):
                    sums[k, order, -1] += factors[i]
    return loss_sum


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
