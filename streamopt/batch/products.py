"""The Gram matrix of up to 200 or so columns, straight from the rows.

At such widths much of BLAS's time goes on copying: once to shift the rows, and again to pack them.
Here a few rows at a time are shifted into the first-level cache and multiplied there.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import helper, kernel
from streamopt.data.block import Floats
from streamopt.vectors import (
    WIDE,
    Pointer,
    aligned,
    load8,
    pointer,
    pointer_to,
    prefetch,
    shifted,
    store,
    zeros8,
)

# A tile of this many lines of one vector each fills the registers of the narrowest processors.
_LINES = 6
_CACHED_VALUES = 3400


def dense_gram(dense: NDArray[Any], last: Floats, weights: Floats | None, shift: Floats) -> Floats:
    """The weighted Gram matrix of the columns [1 | dense − shift | last]."""
    size = dense.shape[1] + 2
    width = -(-size // WIDE) * WIDE
    # A spare line in each, since the last tile may overhang.
    buffer = aligned(max(_CACHED_VALUES // width // WIDE * WIDE, 32) + 1, width)
    gram = aligned(width + _LINES, width)
    roots = np.empty(0) if weights is None else np.sqrt(weights)
    dense = dense.view()
    dense.flags.writeable = False  # Or numba would compile for both kinds.
    _accumulate(dense, last, roots, np.array(shift), buffer, gram)
    upper = np.triu(gram[:size, :size])
    symmetric: Floats = upper + np.triu(upper, 1).T
    return symmetric


@kernel
def _accumulate(
    dense: NDArray[Any], last: Floats, roots: Floats, shift: Floats, buffer: Floats, gram: Floats
) -> None:
    (rows, columns), length, width = dense.shape, len(buffer) - 1, buffer.shape[1]
    values = pointer_to(dense.dtype, dense.ctypes.data)
    down, across = dense.strides[0] // dense.itemsize, dense.strides[1] // dense.itemsize
    for start in range(0, rows, length):
        count = min(length, rows - start)
        for i in range(count):
            line = shifted(pointer(buffer), i * width)
            root = roots[start + i] if len(roots) else 1.0
            line[0], line[columns + 1] = root, root * last[start + i]
            for j in range(columns):
                line[j + 1] = root * (dense[start + i, j] - shift[j])
        for j in range(0, width, WIDE):
            # On a diagonal, which meets every cache line of the next rows in either order.
            for i in range(length):
                prefetch(values, (start + length + i) * down + (j + i % WIDE) * across)
            for i in range(0, min(j + WIDE, columns + 2), _LINES):
                _add_tile(pointer(buffer), count, width, i, j, pointer(gram))


@helper
def _add_tile(rows: Pointer, count: int, width: int, i: int, j: int, gram: Pointer) -> None:
    a = b = c = d = e = f = zeros8()
    for start in range(count):
        right, left = load8(rows, start * width + j), shifted(rows, start * width + i)
        a, b, c = a + left[0] * right, b + left[1] * right, c + left[2] * right
        d, e, f = d + left[3] * right, e + left[4] * right, f + left[5] * right
    for line, sums in enumerate((a, b, c, d, e, f)):
        at = (i + line) * width + j
        store(gram, at, load8(gram, at) + sums)
