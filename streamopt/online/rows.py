"""Rows as the kernels take them: one set of types, so that each kernel compiles once."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import helper
from streamopt.data.block import Block, Floats
from streamopt.online.boxes import is_given
from streamopt.vectors import Pointer, prefetch, shifted

# Beyond these magnitudes, squares and products would leave the range of a float.
HUGE, TINY = 1e100, 1e-100
# Rows go to a kernel in slices of about this many values, so a converted copy stays small.
_SLICE_VALUES = 1 << 20
_ENTRIES_AHEAD = 96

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


class Job(NamedTuple):
    """Rows to be boxed, with room for their scores and for whether each was learned."""

    dense: Floats
    starts: NDArray[np.int64]
    indices: NDArray[np.int32]
    values: Floats
    target: Floats
    weights: Floats
    offset: Floats
    scores: Floats
    learned: NDArray[np.uint8]
    rows: int
    columns: int
    outputs: int


class Row(NamedTuple):
    """One row of a job, in a kernel."""

    y: float
    weight: float
    offset: float
    indices: Pointer
    values: Pointer
    entries: int
    lead: int  # `indices` may be read this far beyond each entry


def job_of(rows: Rows, scores: Floats, learned: Flags) -> Job:
    count, outputs = scores.shape
    return Job(*rows, scores, learned.view(np.uint8), count, rows.dense.shape[1], outputs)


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


@helper
def row_of(job: Job, i: int) -> Row:
    y = job.target[i] if is_given(job.target) else math.nan
    weight = job.weights[i] if is_given(job.weights) else 1.0
    offset = job.offset[i] if is_given(job.offset) else 0.0
    first, last = (job.starts[i], job.starts[i + 1]) if is_given(job.starts) else (0, 0)
    lead = min(job.starts[job.rows] - last, _ENTRIES_AHEAD) if last > first else 0
    indices, values = shifted(job.indices, first), shifted(job.values, first)
    return Row(y, weight, offset, indices, values, last - first, lead)


@helper
def is_usable(row: Row) -> bool:
    return abs(row.y) <= HUGE and row.weight <= HUGE and abs(row.offset) <= HUGE


@helper
def prefetch_ahead(row: Row, entry: int, records: Pointer, length: int) -> None:
    """Ask for the record of a later entry. Asked for all at once, a row's records come late."""
    prefetch(records, row.indices[entry + row.lead] * length)
