"""Residuals and their products with the columns, in twice the precision of float64.

A number is held as a high part plus a low part, by Knuth's exact sum and Dekker's exact product.
Both need arithmetic exactly as written, so even the helpers here are strict kernels.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamopt.batch.normal_equations import response
from streamopt.compiled import strict_kernel
from streamopt.data.block import Block, Floats

if TYPE_CHECKING:
    from streamopt.batch.operands import Operands

Indices = NDArray[np.integer[Any]]


def residual_sums(blocks: Iterable[Operands], parameters: Floats) -> Floats:
    """High and low rows of Σ w·r·[1 | features | r], for parameters [intercept | coef]."""
    sums = np.zeros((2, len(parameters) + 1))
    for operands in blocks:
        _add_block(operands.block, parameters, sums)
    return sums


def _add_block(block: Block, parameters: Floats, sums: Floats) -> None:
    targets, length = response(block), max(2**16 // (block.dense.shape[1] + 4), 16)
    for start in range(0, block.rows, length):
        rows = slice(start, start + length)
        # Small copies give the kernel one signature whatever the data's type and layout.
        dense = np.array(block.dense[rows], dtype=np.float64, order="C")
        weights = np.ones(len(dense)) if block.weights is None else block.weights[rows].copy()
        if block.sparse is None:
            ends, columns, values = np.zeros(len(dense) + 1), np.zeros(0), np.zeros(0)
        else:
            part = block.sparse[rows]
            ends, columns, values = part.indptr, part.indices, part.data
        sparse = (ends.astype(np.intp), columns.astype(np.intp), values.copy())
        _accumulate(dense, sparse, targets[rows].copy(), weights, parameters.copy(), *sums)


@strict_kernel
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """(high + low) + a·b."""
    a_big, b_big = a * 134217729.0, b * 134217729.0
    a_top, b_top = a_big - (a_big - a), b_big - (b_big - b)
    a_rest, b_rest = a - a_top, b - b_top
    product = a * b
    lost = ((a_top * b_top - product) + a_top * b_rest + a_rest * b_top) + a_rest * b_rest
    total = high + product
    taken = total - high
    return total, low + (((high - (total - taken)) + (product - taken)) + lost)


@strict_kernel
def _accumulate(
    dense: Floats,
    sparse: tuple[Indices, Indices, Floats],
    targets: Floats,
    weights: Floats,
    parameters: Floats,
    highs: Floats,
    lows: Floats,
) -> None:
    ends, columns, values = sparse
    rows, width = dense.shape
    for row in range(rows):
        high, low = _add_product(targets[row], 0.0, -parameters[0], 1.0)
        for j in range(width):
            high, low = _add_product(high, low, -parameters[j + 1], dense[row, j])
        for k in range(ends[row], ends[row + 1]):
            high, low = _add_product(high, low, -parameters[columns[k] + width + 1], values[k])
        # Rounding a residual is a harmless change to its target; rounding the sums is not.
        pull = weights[row] * (high + low)
        highs[-1] += pull * (high + low)
        highs[0], lows[0] = _add_product(highs[0], lows[0], pull, 1.0)
        for j in range(width):
            highs[j + 1], lows[j + 1] = _add_product(highs[j + 1], lows[j + 1], pull, dense[row, j])
        for k in range(ends[row], ends[row + 1]):
            at = columns[k] + width + 1
            highs[at], lows[at] = _add_product(highs[at], lows[at], pull, values[k])
