"""What one block adds to exact least squares.

The columns are [1 | dense | sparse | target − offset], less a shift that is 0 for the constant
and for sparse columns, and each row is scaled by the root of its weight.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from streamopt.batch import products
from streamopt.data.block import Block, Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from streamopt.batch.operands import Operands


def response(block: Block) -> Floats:
    assert block.target is not None
    return block.target if block.offset is None else block.target - block.offset


def typical_row(blocks: Iterable[Operands]) -> Floats | None:
    """The medians of the dense columns and the response, over a few rows that carry weight."""
    for block in (operands.block for operands in blocks):
        rows = np.arange(block.rows) if block.weights is None else np.flatnonzero(block.weights)
        if len(rows):
            rows = rows[:: len(rows) // 16 + 1]
            return middle(np.concatenate([block.dense[rows], response(block)[rows, None]], axis=1))
    return None


def middle(rows: Floats) -> Floats:
    """A median of each column that is one of its values. Sorts in place."""
    rows.sort(axis=0)
    row: Floats = rows[len(rows) // 2]
    return row


def gram_matrix(operands: Operands, shift: Floats) -> Floats:
    block = operands.block
    split = block.dense.shape[1] + 1
    # A small block would not repay compiling or loading the kernel.
    if block.sparse is None and split <= 200 and block.dense.size > 2**16:
        last = response(block) - shift[-1]
        return products.dense_gram(block.dense, last, block.weights, shift[1:-1]).ravel()
    dense_gram = np.zeros((split + 1, split + 1))
    cross = np.zeros((block.width + 1 - split, split + 1))
    for dense, sparse in _chunks(block, shift, split):
        dense_gram += dense.T @ dense
        if sparse is not None:
            cross += sparse.T @ dense
    if block.sparse is None:
        return dense_gram.ravel()
    gram = np.empty((len(shift), len(shift)))
    dense_at = [*range(split), -1]
    gram[np.ix_(dense_at, dense_at)] = dense_gram
    gram[split:-1, dense_at], gram[dense_at, split:-1] = cross, cross.T
    weighted = block.sparse if block.weights is None else _scale_rows(block.sparse, block.weights)
    gram[split:-1, split:-1] = (block.sparse.T @ weighted).toarray()
    return gram.ravel()


def probe_directions(operands: Operands, shift: Floats, directions: Floats) -> Floats:
    """With A the columns bar the response and Z = A·directions: AᵀZ stacked on ZᵀZ."""
    size, count = directions.shape
    split = operands.block.dense.shape[1] + 1
    sums = np.zeros((size + count, count))
    for dense, sparse in _chunks(operands.block, shift, split + count):
        images = dense[:, :-1] @ directions[:split]
        if sparse is not None:
            images += sparse @ directions[split:]
            sums[split:size] += sparse.T @ images
        sums[:split] += dense[:, :-1].T @ images
        sums[size:] += images.T @ images
    return sums.ravel()


def _chunks(block: Block, shift: Floats, width: int) -> Iterator[tuple[Floats, csr_array | None]]:
    """[1 | dense | response] in float64, in a reused buffer that stays in cache, and the rest."""
    columns, targets = block.dense.shape[1], response(block)
    length = min(max(2**16 // width, 512), block.rows)
    # NumPy copies fastest along the longer run of neighbouring numbers.
    by_column = columns < 16 or block.dense.strides[0] < block.dense.strides[1]
    buffer = np.empty((length, columns + 2), order="F" if by_column else "C")
    for start in range(0, block.rows, length):
        rows = slice(start, start + length)
        dense = buffer[: block.rows - start]
        dense[:, 0] = 1
        np.subtract(block.dense[rows], shift[1 : columns + 1], out=dense[:, 1:-1])
        np.subtract(targets[rows], shift[-1], out=dense[:, -1])
        sparse = None if block.sparse is None else block.sparse[rows]
        if block.weights is not None:
            roots = np.sqrt(block.weights[rows])
            dense *= roots[:, None]
            sparse = None if sparse is None else _scale_rows(sparse, roots)
        yield dense, sparse


def _scale_rows(matrix: csr_array, factors: Floats) -> csr_array:
    values = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)
