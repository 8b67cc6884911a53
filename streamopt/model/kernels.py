"""Compiled steps of prediction, for the shapes that BLAS and NumPy handle slowly.

Whatever type the rows have, products and sums are float64.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import helper, kernel
from streamopt.data.block import Floats
from streamopt.model.elementary import exp_of_negative
from streamopt.vectors import (
    WIDE,
    Pointer,
    Vector,
    four_rows,
    load8,
    load_padded,
    pointer,
    pointer_to,
    prefetch,
    shifted,
    store,
    total,
    vector4,
    zeros8,
)

# So many sums or probabilities stay in the first-level cache between steps.
_TILE_VALUES = 2048
# A process's first kernel takes a third of a second to load, which a small job should not wait for.
_FEWEST_VALUES = 1 << 15
_AHEAD = 1024  # values, at which memory is asked for
_LOWEST_EXPONENT = -200.0  # that `exp_of_negative` takes


def times_vector(dense: NDArray[np.floating[Any]], weights: Floats) -> Floats:
    """`dense @ weights`, where `dense` is contiguous along one axis."""
    row_step, column_step = (stride // dense.itemsize for stride in dense.strides)
    times, step = (_times_by_row, row_step) if column_step == 1 else (_times_by_column, column_step)
    sums = np.zeros(len(dense) + WIDE)
    # An address spares numba a variant for each layout, and another for each read-only one.
    times(dense.dtype, dense.ctypes.data, step, np.array(weights, float), sums)
    return sums[:-WIDE]


def times_matrix(dense: NDArray[np.floating[Any]], weights: Floats) -> Floats:
    """`dense @ weights`, where each row of `dense` is contiguous."""
    (rows, columns), outputs = dense.shape, weights.shape[1]
    panels = np.zeros((math.ceil(outputs / WIDE), columns, WIDE))
    for start, panel in zip(range(0, outputs, WIDE), panels, strict=True):
        panel[:, : outputs - start] = weights[:, start : start + WIDE]
    sums, step = np.empty(rows * outputs + 4 * (outputs + WIDE)), dense.strides[0] // dense.itemsize
    widened = np.empty((4, columns + WIDE))
    _times_panels(dense.dtype, dense.ctypes.data, step, (rows, outputs), panels, widened, sums)
    return sums[: rows * outputs].reshape(rows, outputs)


def probabilities(raw: Floats) -> Floats:
    """The softmax of each row."""
    if raw.size < _FEWEST_VALUES:
        shares: Floats = np.exp(raw - raw.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        return shares
    shares = np.array(raw, float, order="C")
    _softmax(shares.reshape(-1), shares.shape[1])
    return shares


def largest_places(raw: Floats) -> NDArray[np.intp]:
    """Where each row has its first largest value."""
    if raw.size < _FEWEST_VALUES or raw.shape[1] > 32:  # NumPy is slow on short rows only.
        return np.asarray(raw.argmax(axis=1))
    places = np.empty(len(raw), np.intp)
    _find_largest(np.ascontiguousarray(raw), places)
    return places


@helper
def _widened(x: Pointer, at: int) -> Vector:
    """Eight values of either type. With these bounds, the compiler leaves out the mask."""
    return load_padded(shifted(x, at), 0, WIDE)


@kernel
def _times_by_row(dtype: Any, address: int, step: int, weights: Floats, sums: Floats) -> None:
    rows, columns, whole = len(sums) - WIDE, len(weights), len(weights) // WIDE * WIDE
    for i in range(0, rows, 4):
        a, b, c, d = four_rows(pointer_to(dtype, address), i, rows, step)
        za = zb = zc = zd = zeros8()
        for j in range(0, whole, WIDE):
            prefetch(d, 4 * j + _AHEAD)
            prefetch(d, 4 * j + _AHEAD + 2 * WIDE)
            w = load8(pointer(weights), j)
            za, zb = za + _widened(a, j) * w, zb + _widened(b, j) * w
            zc, zd = zc + _widened(c, j) * w, zd + _widened(d, j) * w
        w = load_padded(pointer(weights), whole, columns)
        za, zb = za + load_padded(a, whole, columns) * w, zb + load_padded(b, whole, columns) * w
        zc, zd = zc + load_padded(c, whole, columns) * w, zd + load_padded(d, whole, columns) * w
        store(pointer(sums), i, vector4(total(za), total(zb), total(zc), total(zd)))


@kernel
def _times_by_column(dtype: Any, address: int, step: int, weights: Floats, sums: Floats) -> None:
    rows = len(sums) - WIDE
    for start in range(0, rows, _TILE_VALUES):
        count, into = min(_TILE_VALUES, rows - start), shifted(pointer(sums), start)
        whole = count // WIDE * WIDE
        for j in range(len(weights)):
            column, w = shifted(pointer_to(dtype, address), j * step + start), weights[j]
            for i in range(0, whole, WIDE):
                prefetch(column, 2 * step + i)
                store(into, i, load8(into, i) + _widened(column, i) * w)
            store(into, whole, load8(into, whole) + load_padded(column, whole, count) * w)


@kernel
def _times_panels(
    dtype: Any,
    address: int,
    step: int,
    shape: tuple[int, int],
    panels: Floats,
    widened: Floats,
    sums: Floats,
) -> None:
    """Four rows times eight outputs at a time."""
    (rows, outputs), columns = shape, panels.shape[1]
    a, b, c, d = copies = four_rows(pointer(widened), 0, 4, widened.shape[1])
    for i in range(0, rows, 4):
        sources = four_rows(pointer_to(dtype, address), i, rows, step)
        for k in range(4):
            for j in range(0, columns, WIDE):
                prefetch(sources[k], 8 * step + j)
                store(copies[k], j, load_padded(sources[k], j, columns))
        # The last panel goes first, since its padding spills into the next row.
        for panel in range(len(panels) - 1, -1, -1):
            w = shifted(pointer(panels), panel * columns * WIDE)
            za = zb = zc = zd = zeros8()
            for j in range(columns):
                line = load8(w, j * WIDE)
                za, zb = za + line * a[j], zb + line * b[j]
                zc, zd = zc + line * c[j], zd + line * d[j]
            into = shifted(pointer(sums), i * outputs + panel * WIDE)
            store(into, 0, za)
            store(into, outputs, zb)
            store(into, 2 * outputs, zc)
            store(into, 3 * outputs, zd)


@kernel
def _find_largest(raw: Floats, places: NDArray[np.intp]) -> None:
    for i in range(len(raw)):
        top, place = raw[i, 0], 0
        for k in range(1, raw.shape[1]):  # Arithmetic, since a branch here cannot be foreseen.
            place = max(place, k * (raw[i, k] > top))
            top = raw[i, k] if raw[i, k] > top else top
        places[i] = place


@kernel
def _softmax(values: Floats, classes: int) -> None:
    """Exponentials are taken over many rows at once, since one is too short to vectorise."""
    tile = max(_TILE_VALUES // classes, 1) * classes
    for start in range(0, len(values), tile):
        z, count = shifted(pointer(values), start), min(tile, len(values) - start)
        for first in range(0, count, classes):
            top = z[first]
            for k in range(first + 1, first + classes):
                top = z[k] if z[k] > top else top
            for k in range(first, first + classes):
                z[k] -= top
        extremes = 0
        for k in range(count):
            extremes += z[k] < _LOWEST_EXPONENT
        if extremes:
            for k in range(count):
                z[k] = math.exp(z[k])
        else:
            for k in range(count):
                z[k] = exp_of_negative(z[k])
        for first in range(0, count, classes):
            whole = 0.0
            for k in range(first, first + classes):
                whole += z[k]
            for k in range(first, first + classes):
                z[k] *= 1 / whole
