"""The linear hypothesis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamopt.data import Block, Floats, Schema
from streamopt.data.arrays import csr
from streamopt.model import kernels

# Of float32 rows that are widened for BLAS, or of the weights that a kernel goes through.
_CACHED_VALUES = 1 << 16
# Less would not repay the loading of a kernel and the arranging of its weights.
_FEWEST_ROWS, _FEWEST_PRODUCTS = 64, 1 << 19
# BLAS spends longer arranging the rows than multiplying them by so few columns.
_FEW_OUTPUTS = 64


@dataclass(frozen=True)
class Linear:
    """A weighted sum of features plus an intercept. Subclasses derive the features."""

    def bound(self, schema: Schema, outputs: int = 1) -> Self:
        """The hypothesis as it applies to these features, unless that would be too large."""
        return self

    def expand(self, block: Block) -> Iterator[Block]:
        """The block's rows, in order, as the features that the coefficients multiply."""
        yield block

    def worth_keeping(self, block: Block) -> Block | None:
        """All that `expand` yields as one block, if that is small and slow to make again."""
        return None

    def widths(self, dense: int, sparse: int) -> tuple[int, int]:
        """How many dense and sparse features `expand` makes of so many columns."""
        return dense, sparse

    def entries(self, dense: int, stored: float) -> float:
        """How many values `expand` stores for a row that had `stored`, its dense ones included."""
        return stored

    def coef_shape(self, dense: int, sparse: int, outputs: tuple[int, ...]) -> tuple[int, ...]:
        return *outputs, sum(self.widths(dense, sparse))

    def feature_names(self, names: Sequence[str], outputs: int) -> list[str]:
        return list(names)

    def raw_predictions(self, block: Block, coef: Floats, intercept: Floats | float) -> Floats:
        """One value a row, or a row of values when `coef` has one row per class."""
        parts = [linear_scores(part, coef) for part in self.expand(block)]
        scores = parts[0] if len(parts) == 1 else np.concatenate(parts)
        scores += intercept
        return scores

    def to_state(self) -> dict[str, Any]:
        return {"name": "linear"}


def linear_scores(block: Block, coef: Floats) -> Floats:
    dense, width = block.dense, block.dense.shape[1]
    if block.sparse is not None and not width:
        return _sparse_product(block.sparse, coef.T)
    scores = _dense_product(dense, coef.T[:width])
    if block.sparse is not None:
        scores += _sparse_product(block.sparse, coef.T[width:])
    return scores


def _dense_product(dense: NDArray[np.floating[Any]], weights: Floats) -> Floats:
    rows, width = dense.shape
    is_double, is_by_row = dense.dtype == np.float64, dense.strides[1] == dense.itemsize
    if rows >= _FEWEST_ROWS and rows * weights.size >= _FEWEST_PRODUCTS:
        if weights.ndim == 1 and not is_double and dense.itemsize in dense.strides:
            return kernels.times_vector(dense, weights)
        is_narrow = weights.ndim == 2 and weights.shape[1] <= _FEW_OUTPUTS
        if is_narrow and is_by_row and weights.size <= _CACHED_VALUES:
            return kernels.times_matrix(dense, weights)
    scores = np.empty((rows, *weights.shape[1:]))
    step = max(rows if is_double else _CACHED_VALUES // (width + 1), 128)
    with np.errstate(invalid="ignore", over="ignore"):  # Callers name the bad value.
        for start in range(0, rows, step):
            tile = slice(start, start + step)
            np.matmul(dense[tile].astype(float, copy=False), weights, out=scores[tile])
    return scores


def _sparse_product(sparse: Any, weights: Floats) -> Floats:
    if not weights.flags.c_contiguous and sparse.nnz < len(weights) // 8:
        # SciPy would copy all the weights into its order, and these rows need few of them.
        weights = weights[sparse.indices]
        sparse = csr(sparse.data, np.arange(len(weights)), sparse.indptr, len(weights))
    return np.asarray(sparse @ weights)
