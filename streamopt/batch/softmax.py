"""The pass for more than two classes, where matrix products do most of the work."""

from collections.abc import Iterator

import numpy as np

from streamopt.compiled import kernel
from streamopt.data.block import Block, Floats
from streamopt.model.formulas import softmax

# Dense rows go in tiles that stay in the cache. Each sparse tile costs a table of all the columns.
_DENSE_TILE_VALUES = 1 << 17
_SPARSE_TILE_VALUES = 1 << 21


def add_softmax_sums(
    block: Block,
    centre: Floats,
    coef: Floats,
    intercept: Floats,
    sums: Floats,
    chances: Floats | None,
) -> float:
    """Add to `sums` what `kernels.sweep` would for each class, and return the summed loss.

    `chances` receives the probabilities, with one line for each class.
    """
    split, orders, loss = len(centre), sums.shape[1], 0.0
    on_dense, on_sparse = coef[:, :split].T, np.ascontiguousarray(coef[:, split:].T)
    for rows, tile, dense in _tiles(block, centre, len(coef)):
        raw = dense @ on_dense
        if tile.sparse is not None:
            raw += tile.sparse @ on_sparse
        weights = np.ones(tile.rows) if tile.weights is None else np.array(tile.weights)
        slopes = np.empty_like(raw)
        loss += _fill_slopes(np.array(tile.target), weights, np.array(intercept), raw, slopes)
        if chances is not None:
            chances[:, rows] = raw.T
        factors = [slopes, *2 * [weights[:, None] * raw * (1 - raw)]] if orders > 1 else [slopes]
        for order, factor in enumerate(factors[:orders]):
            sums[:, order, :split] += factor.T @ (dense * dense if order == 2 else dense)
            sums[:, order, -1] += np.ones(tile.rows) @ factor
            if (sparse := tile.sparse) is not None:
                sums[:, order, split:-1] += factor.T @ (sparse.power(2) if order == 2 else sparse)
    return loss


def _tiles(block: Block, centre: Floats, classes: int) -> Iterator[tuple[slice, Block, Floats]]:
    """Some rows at a time, with their dense columns shifted."""
    values = _DENSE_TILE_VALUES if block.sparse is None else _SPARSE_TILE_VALUES
    step = max(values // (len(centre) + 2 * classes), 64)
    buffer = np.empty_like(block.dense[:step], float)
    for start in range(0, block.rows, step):
        rows = slice(start, start + step)
        tile = block if step >= block.rows else block.take(rows)
        yield rows, tile, np.subtract(tile.dense, centre, out=buffer[: tile.rows])


@kernel
def _fill_slopes(y: Floats, weights: Floats, intercept: Floats, z: Floats, slopes: Floats) -> float:
    """Turn `z` into probabilities, and return the summed loss."""
    loss = 0.0
    for i in range(len(z)):
        line, label = z[i], int(y[i])
        for k in range(len(line)):
            line[k] += intercept[k]
        loss += weights[i] * softmax(line, label, line)
        for k in range(len(line)):
            slopes[i, k] = weights[i] * line[k]
        slopes[i, label] = weights[i] * (line[label] - 1)
    return loss
