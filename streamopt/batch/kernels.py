"""The compiled pass: predictions, loss and gradient in one trip through memory.

Rows go a tile at a time. A tile is read from memory for its predictions, and is still in the
cache for its gradient. Dense values are shifted by `centre` as they are read, so that a column far
from zero costs no precision and X is never copied.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamopt.batch.lanes import LANES, load, prefetch, repeat, store, total
from streamopt.compiled import helper, kernel
from streamopt.data.block import Floats
from streamopt.model.formulas import LOGISTIC, LossCode, logistic, pointwise, softmax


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
def _four_rows(rows: Rows, start: int, last: int) -> tuple[int, int, int, int]:
    """Where four rows begin. Past the end of the data, the last row stands in."""
    step = rows.row_step
    a, b, c, d = start, min(start + 1, last), min(start + 2, last), min(start + 3, last)
    return a * step, b * step, c * step, d * step


@helper
def _shifted(x: Any, position: int, count: int, centre: Any, square: bool) -> Any:
    values = load(x, position, count) - centre
    return values * values if square else values


@helper
def _predict_by_row(
    rows: Rows, start: int, count: int, centre: Floats, coef: Floats, square: bool, z: Floats
) -> None:
    x, columns = rows.dense, rows.columns
    # This loop fetches the first half of the next tile, and the gradient's loop the second.
    ahead = (start + rows.tile) * rows.row_step
    for i in range(0, count, 4):
        a, b, c, d = _four_rows(rows, start + i, start + count - 1)
        za = zb = zc = zd = repeat(0.0)
        for j in range(0, columns, LANES):
            prefetch(x, ahead + 2 * j)
            prefetch(x, ahead + 2 * j + LANES)
            left = columns - j
            shift, w = load(centre, j, left), load(coef, j, left)
            za = za + _shifted(x, a + j, left, shift, square) * w
            zb = zb + _shifted(x, b + j, left, shift, square) * w
            zc = zc + _shifted(x, c + j, left, shift, square) * w
            zd = zd + _shifted(x, d + j, left, shift, square) * w
        ahead += 2 * rows.row_step
        z[i], z[i + 1], z[i + 2], z[i + 3] = total(za), total(zb), total(zc), total(zd)


@helper
def _collect_by_row(
    rows: Rows, start: int, count: int, centre: Floats, factors: Floats, square: bool, sums: Floats
) -> None:
    x, columns = rows.dense, rows.columns
    ahead = (start + rows.tile + rows.tile // 2) * rows.row_step
    for i in range(0, count, 4):
        a, b, c, d = _four_rows(rows, start + i, start + count - 1)
        fa, fb = repeat(factors[i]), repeat(factors[i + 1])
        fc, fd = repeat(factors[i + 2]), repeat(factors[i + 3])
        for j in range(0, columns, LANES):
            prefetch(x, ahead + 2 * j)
            prefetch(x, ahead + 2 * j + LANES)
            left = columns - j
            shift = load(centre, j, left)
            added = load(sums, j, LANES) + _shifted(x, a + j, left, shift, square) * fa
            added = added + _shifted(x, b + j, left, shift, square) * fb
            added = added + _shifted(x, c + j, left, shift, square) * fc
            store(sums, j, added + _shifted(x, d + j, left, shift, square) * fd)
        ahead += 2 * rows.row_step


@helper
def _predict_by_column(
    rows: Rows, start: int, count: int, centre: Floats, coef: Floats, square: bool, z: Floats
) -> None:
    for j in range(rows.columns):
        first, shift, w = j * rows.column_step + start, repeat(centre[j]), repeat(coef[j])
        for i in range(0, count, LANES):
            prefetch(rows.dense, first + 2 * rows.column_step + i)
            values = _shifted(rows.dense, first + i, count - i, shift, square)
            store(z, i, load(z, i, LANES) + values * w)


@helper
def _collect_by_column(
    rows: Rows, start: int, count: int, centre: Floats, factors: Floats, square: bool, sums: Floats
) -> None:
    for j in range(rows.columns):
        first, shift, added = j * rows.column_step + start, repeat(centre[j]), repeat(0.0)
        for i in range(0, count, LANES):
            values = _shifted(rows.dense, first + i, count - i, shift, square)
            added = added + values * load(factors, i, count - i)
        sums[j] += total(added)


@helper
def _predict(
    rows: Rows, start: int, count: int, centre: Floats, coef: Floats, square: bool, z: Floats
) -> None:
    """Set z[i] to the sum over row i's features of the feature, or its square, times `coef`."""
    if rows.column_step == 1 and rows.columns:
        _predict_by_row(rows, start, count, centre, coef, square, z)
    else:
        for i in range(0, count, LANES):
            store(z, i, repeat(0.0))
        _predict_by_column(rows, start, count, centre, coef, square, z)
    first = np.uint64(rows.columns)  # Unsigned positions skip numba's test for negative ones.
    for i in range(count if len(rows.starts) else 0):
        added = 0.0
        for k in range(rows.starts[start + i], rows.starts[start + i + 1]):
            value = rows.values[k]
            added += (value * value if square else value) * coef[first + rows.indices[k]]
        z[i] += added


@helper
def _collect(
    rows: Rows, start: int, count: int, centre: Floats, factors: Floats, square: bool, sums: Floats
) -> None:
    """Add to sums[j] the sum over the rows of feature j, or its square, times `factors`."""
    if rows.column_step == 1 and rows.columns:
        _collect_by_row(rows, start, count, centre, factors, square, sums)
    else:
        _collect_by_column(rows, start, count, centre, factors, square, sums)
    first = np.uint64(rows.columns)
    for i in range(count if len(rows.starts) else 0):
        factor = factors[i]
        for k in range(rows.starts[start + i], rows.starts[start + i + 1]):
            value = rows.values[k]
            sums[first + rows.indices[k]] += (value * value if square else value) * factor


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

    `sums` has up to three rows, each padded by `LANES`. They gain the features' sums weighted by
    slope (the gradient), their sums weighted by curvature, and their squares' sums weighted by
    curvature. `weights`, `offset` and the output `row_curvatures` may be empty.
    """
    z, values, slopes, curvatures = work[0], work[1], work[2], work[3]
    loss_sum = slope_sum = curvature_sum = 0.0
    for start in range(0, rows.length, rows.tile):
        count, first = min(rows.tile, rows.length - start), np.uint64(start)
        _predict(rows, start, count, centre, coef, False, z)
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
        store(slopes, count, repeat(0.0))
        store(curvatures, count, repeat(0.0))
        for k in range(len(sums)):
            _collect(rows, start, count, centre, work[min(2 + k, 3)], k == 2, sums[k])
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
            _predict(rows, start, count, centre, coef[k], False, slopes[k])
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
                factors = work[min(order, 1), k]
                store(factors, count, repeat(0.0))
                _collect(rows, start, count, centre, factors, order == 2, sums[k, order])
                for i in range(count):
                    sums[k, order, -1] += factors[i]
    return loss_sum


@kernel
def row_sums(rows: Rows, centre: Floats, coef: Floats, square: bool, sums: Floats) -> None:
    """Each row's features, or their squares, times `coef`. `sums` is padded by `LANES`."""
    for start in range(0, rows.length, rows.tile):
        count = min(rows.tile, rows.length - start)
        _predict(rows, start, count, centre, coef, square, sums[start:])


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
