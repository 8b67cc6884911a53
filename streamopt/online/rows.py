"""Rows as the kernels take them: one set of types, so that each kernel compiles once."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import helper, kernel
from streamopt.data.block import Block, Floats
from streamopt.vectors import borrowed

# Beyond these magnitudes, squares and products would leave the range of a float.
HUGE, TINY = 1e100, 1e-100
# Rows go to a kernel in slices of about this many values, so a converted copy stays small.
_SLICE_VALUES = 1 << 20
MOST_ROWS = _SLICE_VALUES // 16

Flags = NDArray[np.bool_]
Places = NDArray[np.integer[Any]]


class Rows(NamedTuple):
    """Read-only and contiguous. An absent part is empty; NaN is a missing value or target."""

    dense: Floats
    starts: NDArray[np.int64]
    indices: NDArray[np.int32]
    values: Floats
    target: Floats
    weights: Floats
    offset: Floats


def frozen(values: Any, dtype: type[np.generic] = np.float64) -> Any:
    view = np.ascontiguousarray(() if values is None else values, dtype).view()
    view.flags.writeable = False
    return view


def slices(block: Block) -> Iterator[tuple[slice, Rows]]:
    sparse = block.sparse
    starts, indices, values = (
        (None,) * 3 if sparse is None else (sparse.indptr, sparse.indices, sparse.data)
    )
    entries = frozen(indices, np.int32), frozen(values)
    step = max(_SLICE_VALUES // (block.dense.shape[1] + 16), 1)
    for first in range(0, block.rows, step):
        part = slice(first, min(first + step, block.rows))
        bounds = frozen(None if starts is None else starts[first : part.stop + 1], np.int64)
        vectors = (block.target, block.weights, block.offset)
        others = (frozen(None if vector is None else vector[part]) for vector in vectors)
        yield part, Rows(frozen(block.dense[part]), bounds, *entries, *others)


def sums_to_finite(values: NDArray[Any]) -> bool:
    """A quick sign that every value is finite."""
    if values.dtype == np.float64 and values.flags.forc:
        return math.isfinite(_sum(frozen(values.ravel("K"))))
    with np.errstate(all="ignore"):
        return math.isfinite(values.sum())


@kernel
def _sum(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@helper
def borrow(rows: Rows) -> Rows:
    entries = borrowed(rows.starts), borrowed(rows.indices), borrowed(rows.values)
    given = borrowed(rows.target), borrowed(rows.weights), borrowed(rows.offset)
    return Rows(borrowed(rows.dense), *entries, *given)


@helper
def entries_of(rows: Rows, i: int) -> tuple[int, int]:
    """Where a row's sparse entries start and stop."""
    return (rows.starts[i], rows.starts[i + 1]) if len(rows.starts) else (0, 0)


@helper
def given_for(rows: Rows, i: int) -> tuple[float, float, float]:
    """A row's target, weight and offset."""
    target = rows.target[i] if len(rows.target) else math.nan
    weight = rows.weights[i] if len(rows.weights) else 1.0
    return target, weight, rows.offset[i] if len(rows.offset) else 0.0


@helper
def is_usable(target: float, weight: float, offset: float) -> bool:
    return abs(target) <= HUGE and weight <= HUGE and abs(offset) <= HUGE
