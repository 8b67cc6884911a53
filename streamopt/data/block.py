"""The numeric form of some rows, which is all that kernels ever see."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Block:
    """Rows whose features are the dense columns followed by the sparse ones.

    `dense` is float32 or float64, may have no columns, and is often a read-only view of the
    user's array, contiguous along one of its axes. `sparse` has int32 indices and float64 values.
    `target` holds class numbers in classification. The vectors are contiguous.
    """

    dense: NDArray[np.floating[Any]]
    sparse: csr_array | None = None
    target: Floats | None = None
    weights: Floats | None = None
    offset: Floats | None = None

    @property
    def rows(self) -> int:
        return len(self.dense)

    @property
    def width(self) -> int:
        return int(self.dense.shape[1] + (0 if self.sparse is None else self.sparse.shape[1]))

    def take(self, rows: slice | NDArray[np.integer[Any]]) -> Block:
        vectors = self.target, self.weights, self.offset
        sparse = None if self.sparse is None else sparse_rows(self.sparse, rows)
        return Block(self.dense[rows], sparse, *(v if v is None else v[rows] for v in vectors))


def sparse_rows(matrix: csr_array, rows: slice | NDArray[np.integer[Any]]) -> csr_array:
    """A run of rows is a view, in a Block's types. SciPy's slicing would copy entry by entry."""
    from scipy.sparse import csr_array

    if not isinstance(rows, slice) or not (run := range(matrix.shape[0])[rows]) or run.step != 1:
        return matrix[rows]
    starts = matrix.indptr[run.start : run.stop + 1]
    entries = slice(starts[0], starts[-1])
    view = csr_array((len(run), matrix.shape[1]))  # The constructor would copy a small view.
    view.data = np.ascontiguousarray(matrix.data[entries], np.float64)
    view.indices = np.ascontiguousarray(matrix.indices[entries], np.int32)
    view.indptr = (starts - starts[0]).astype(np.int32)
    return view
