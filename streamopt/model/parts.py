"""Predictions for many rows in memory, made a part at a time on this process's threads."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import Block, Schema, Table, as_table
from streamopt.data.block import sparse_rows
from streamopt.threads import map_on_threads

# A part's results stay in the cache, and its work hides the cost of handing it to a thread.
_PART_COST = 1 << 22
_MOST_ROWS = 1 << 16
# Each part pays again for arranging the coefficients and, in a table, for looking at each column.
_FEWEST_ROWS, _FEWEST_NAMED_ROWS = 256, 1 << 15
_SPARSE_ENTRY_COST = 4


class Parts:
    """Rows cut by their cost, for a model with `depth` coefficients to each feature."""

    def __init__(self, X: Any, offset: Any, schema: Schema, depth: float) -> None:
        is_csr = hasattr(X, "tocsr") and X.format == "csr"
        is_large = is_csr and X.ndim == 2 and X.dtype.kind in "fiub" and X.nnz > _MOST_ROWS
        # Its entries may need other types, which are better made a part at a time.
        self._csr = X if is_large else None
        features = X if self._csr is None else np.empty((X.shape[0], 0))
        self.table = as_table(features, offset=offset, columns=schema.columns)
        self.count = 1
        if self.table.rows > _FEWEST_ROWS and _can_be_cut(self.table, schema):
            # An even number shares out better.
            self.count = 2 * round(self.table.rows / self._part_rows(depth) / 2) or 1

    def whole(self) -> Table:
        return self._take(0, self.table.rows)

    def map(self, predict: Callable[[Table, int], NDArray[Any]], empty: NDArray[Any]) -> Any:
        """Join `predict(part, its first row)`, whose type and width are those of `empty`."""
        rows = self.table.rows
        bounds = [rows * number // self.count for number in range(self.count + 1)]
        joined = np.empty((rows, *empty.shape[1:]), empty.dtype)

        def fill(span: tuple[int, int]) -> None:
            joined[slice(*span)] = predict(self._take(*span), span[0])

        map_on_threads(fill, list(pairwise(bounds)))
        return joined

    def _part_rows(self, depth: float) -> float:
        table = self.table
        if self._csr is not None:
            stored = _SPARSE_ENTRY_COST * self._csr.nnz / table.rows
        elif table.bare is None:
            stored = len(table.columns)
        elif depth == 1 and table.bare.dense.dtype == np.float64:
            return math.inf  # BLAS does this at the speed of memory, on threads of its own.
        else:
            stored = table.bare.dense.shape[1]
        fewest = _FEWEST_NAMED_ROWS if table.bare is None else _FEWEST_ROWS
        return min(max(_PART_COST / ((stored + 1) * (1 + depth / 8)), fewest), _MOST_ROWS)

    def _take(self, start: int, stop: int) -> Table:
        part = self.table.take(slice(start, stop))
        if self._csr is None:
            return part
        rows = sparse_rows(self._csr, slice(start, stop))
        return replace(part, bare=Block(np.empty((part.rows, 0)), rows))


def _can_be_cut(table: Table, schema: Schema) -> bool:
    """How numbers and dates are spelled in a column of text is settled from all its rows."""
    numeric = (table.columns.get(name) for name in schema.layout.dense_kinds)
    is_read = table.bare is not None or all(isinstance(column, np.ndarray) for column in numeric)
    return is_read and table.records is None
