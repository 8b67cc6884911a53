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
        parts: tuple[Any, ...] = (self.sparse, self.target, self.weights, self.offset)
        return Block(self.dense[rows], *(None if part is None else part[rows] for part in parts))
