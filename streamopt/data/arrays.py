"""Bare arrays and sparse matrices, whose columns have places and no names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data.block import Block
from streamopt.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_INDEX = 2**31 - 1


def csr(values: Any, indices: Any, starts: Any, width: int) -> csr_array:
    """A sparse matrix of the types that kernels take, sharing the arrays that already have them."""
    from scipy.sparse import csr_array

    if max(len(values), width) > _MAX_INDEX:
        raise InputError(
            f"a block holds at most {_MAX_INDEX:,} sparse values; pass the rows in chunks"
        )
    types = ((values, np.float64), (indices, np.int32), (starts, np.int32))
    parts = tuple(np.ascontiguousarray(part, dtype) for part, dtype in types)
    return csr_array(parts, shape=(len(starts) - 1, width))


def widened(matrix: csr_array, width: int) -> csr_array:
    return csr(matrix.data, matrix.indices, matrix.indptr, width)


def bare_block(X: Any) -> Block:
    """An array or sparse matrix as a block, copied only if kernels cannot read it in place."""
    if hasattr(X, "tocsr") and X.ndim == 2:
        _check_real(X.dtype)
        return Block(np.empty((X.shape[0], 0)), widened(X.tocsr(), X.shape[1]))
    try:
        array = np.ma.filled(X.astype(float), np.nan) if hasattr(X, "mask") else np.asarray(X)
        if array.dtype not in (np.float32, np.float64):
            _check_real(array.dtype)
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"X must hold numbers, or be a table with named columns: {error}"
        ) from None
    if array.ndim != 2:
        raise InputError(f"X must have rows and columns, but its shape is {array.shape}")
    in_place = array.flags.aligned and (array.itemsize in array.strides or not array.size)
    return Block(array if in_place and min(array.strides) >= 0 else np.ascontiguousarray(array))


def _check_real(dtype: np.dtype[Any]) -> None:
    if dtype.kind in "cmM":
        raise InputError(f"values of type {dtype} are not real numbers")


def raise_if_non_finite(block: Block, first_row: int = 0) -> None:
    """Name the first NaN or infinity among the features. For use once a result is not finite."""
    faults: list[tuple[int, int, float]] = []
    for start in range(0, block.rows, 4096):
        if len(places := np.argwhere(~np.isfinite(block.dense[start : start + 4096]))):
            row, column = start + places[0, 0], places[0, 1]
            faults.append((row, column, block.dense[row, column]))
            break
    if block.sparse is not None:
        for at in np.flatnonzero(~np.isfinite(block.sparse.data))[:1]:
            row = np.searchsorted(block.sparse.indptr, at, side="right") - 1
            faults.append(
                (row, block.dense.shape[1] + block.sparse.indices[at], block.sparse.data[at])
            )
    if faults:
        row, column, value = min(faults)
        raise InputError(
            f"X has {str(value).replace('nan', 'NaN')} at row {first_row + row}, "
            f"column {column}; only tables and records may have missing values"
        )


def side_by_side(columns: list[NDArray[Any]], rows: int) -> NDArray[np.floating[Any]]:
    """A new row-major matrix, float32 if every column is."""
    single = columns and all(column.dtype == np.float32 for column in columns)
    matrix = np.empty((rows, len(columns)), np.float32 if single else np.float64)
    # Transposing by tiles stays within the cache. The odd length avoids cache-set conflicts.
    tile = np.empty((min(len(columns), 32), min(rows, 4104)), matrix.dtype)
    for start in range(0, rows, 4104):
        stop = min(start + 4104, rows)
        for left in range(0, len(columns), 32):
            group = columns[left : left + 32]
            for line, column in zip(tile, group, strict=False):
                line[: stop - start] = column[start:stop]
            matrix[start:stop, left : left + 32] = tile[: len(group), : stop - start].T
    return matrix
