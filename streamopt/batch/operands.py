"""A block made ready for the kernels, and the sums that they take over it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from streamopt.batch import kernels
from streamopt.batch.softmax import add_softmax_sums
from streamopt.data.block import Block, Floats
from streamopt.model.formulas import SQUARED, LossCode
from streamopt.vectors import WIDE

# A tile of rows and the next one fit the first-level cache. Columns need longer runs to stream.
_TILE_BYTES = 12_800
_COLUMN_TILE_ROWS = 512


class Point(NamedTuple):
    """Raw predictions are `coef` times (dense columns − `centre`, sparse ones) + `intercept`."""

    centre: Floats  # (dense columns,)
    coef: Floats  # (outputs, features)
    intercept: Floats  # (outputs,)


def _read_only(array: NDArray[Any] | None, dtype: type | None = None) -> NDArray[Any]:
    """numba compiles anew for each mix of writable and read-only arrays; this makes it one mix."""
    view = np.empty(0, dtype) if array is None else array.view(dtype or array.dtype)
    view.flags.writeable = False
    return view


def _flatten(block: Block) -> kernels.Rows:
    dense, sparse = block.dense, block.sparse
    length, columns = dense.shape
    row_step, column_step = (stride // dense.itemsize for stride in dense.strides)
    if column_step != 1 and row_step != 1:
        dense, row_step, column_step = np.ascontiguousarray(dense), columns, 1
    tile = _COLUMN_TILE_ROWS
    if column_step == 1 and columns:
        tile = min(256, max(1, _TILE_BYTES // (WIDE * columns * dense.itemsize)) * WIDE)
    start = as_strided(dense, (1,), (dense.itemsize,), writeable=False)
    starts, indices, values = (
        (None, None, None) if sparse is None else (sparse.indptr, sparse.indices, sparse.data)
    )
    parts = _read_only(starts, np.uint32), _read_only(indices, np.uint32), _read_only(values)
    return kernels.Rows(start, length, columns, row_step, column_step, tile, *parts)


class Operands:
    """Views of a block in the form that the kernels take. Nothing is copied."""

    def __init__(self, block: Block, seed: int = 0) -> None:
        self.block, self.seed = block, seed
        self.rows = _flatten(block)
        self.target = _read_only(block.target)
        self.weights = _read_only(block.weights)
        self.offset = _read_only(block.offset)

    def with_target(self, target: Floats) -> "Operands":
        """The same features and weights with another target and no offset."""
        return Operands(replace(self.block, target=target, offset=None))

    def sums(self, code: LossCode, point: Point, orders: int, rows: Floats | None = None) -> Floats:
        """The summed loss, then an array (outputs, orders, features + 1), flattened.

        The orders are those of `kernels.sweep`, with the intercept as the last feature. `rows`
        receives each row's weighted curvature or, with several outputs, its probabilities.
        """
        outputs, width = point.coef.shape
        result = np.zeros(1 + outputs * orders * (width + 1))
        table = result[1:].reshape(outputs, orders, width + 1)
        if outputs > 1:
            result[0] = add_softmax_sums(self.block, *point, table, rows)
            return result
        result[0], slope, curvature = kernels.sweep(
            *(self.rows, self.target, self.weights, self.offset, code),
            *(_writable(point.centre), _writable(point.coef[0]), point.intercept[0]),
            np.zeros((4, self.rows.tile + WIDE)),
            padded := np.zeros((orders, width + WIDE)),
            np.empty(0) if rows is None else rows[0],
        )
        table[0, :, :-1] = padded[:, :width]
        table[0, :, -1] = (slope, curvature, curvature)[:orders]

        return result

    def row_sums(self, centre: Floats, coef: Floats, square: bool = False) -> Floats:
        sums = np.empty(self.block.rows + WIDE)
        kernels.row_sums(self.rows, _writable(centre), _writable(coef), square, sums)
        return sums[:-WIDE]

    def predictions(self, point: Point) -> Floats:
        """(outputs, rows), without the offset."""
        sums = np.array([self.row_sums(point.centre, coef) for coef in point.coef])
        return sums + point.intercept[:, None]

    def column_sums(self, centre: Floats, factors: Floats) -> Floats:
        """Each feature, and then a column of ones, times `factors` and the weights."""
        # At zero, the squared loss's slope is minus the target.
        zero = Point(centre, np.zeros((1, self.block.width)), np.zeros(1))
        return self.with_target(-factors).sums(LossCode(SQUARED), zero, 1)[1:]


def _writable(array: Floats) -> Floats:
    """Arrays that came over the network can be read-only."""
    return (
        array if array.flags.writeable and array.flags.c_contiguous else np.array(array, order="C")
    )
