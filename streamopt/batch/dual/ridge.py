"""Ridge regression on few rows, solved directly from the rows' products with each other."""

from itertools import pairwise

import numpy as np

from streamopt.batch.dual.state import gather_blocks
from streamopt.batch.objective import Objective
from streamopt.data.block import Block, Floats
from streamopt.model.formulas import SQUARED
from streamopt.threads import map_on_threads

# With more rows than this, the matrix costs several times what ascent on easy columns does.
_MOST_ROWS = 3000
_PANELS = 4
_PANEL_VALUES = 1 << 20


def suits(objective: Objective) -> bool:
    coordinates = objective.coordinates
    is_dense = coordinates.dense == coordinates.width
    return objective.goal.loss.kind == SQUARED and is_dense and objective.rows.count <= _MOST_ROWS


def solve(objective: Objective) -> Floats | None:
    """The optimum as the solvers' vector, unless rounding spoils the matrix."""
    from scipy.linalg import lapack

    blocks, coordinates = gather_blocks(objective.rows), objective.coordinates
    weights, target = np.hstack([_weights_and_target(block) for block in blocks])
    mean, roots = coordinates.intercept * np.average(target, weights=weights), np.sqrt(weights)

    def columns(part: slice) -> Floats:
        scaled = np.concatenate([block.dense[:, part] for block in blocks], dtype=float)
        scaled -= coordinates.centre[part]
        return scaled if (roots == 1).all() else scaled * roots[:, None]

    def products(parts: list[slice]) -> Floats:
        matrix: Floats = sum(panel @ panel.T for panel in map(columns, parts))  # type: ignore[assignment]
        return matrix

    count = -(-len(target) * coordinates.width // _PANEL_VALUES)
    count = count if count == 1 else -(-count // _PANELS) * _PANELS
    edges = np.linspace(0, coordinates.width, count + 1).astype(int)
    parts = [slice(*ends) for ends in pairwise(edges)]
    matrix, *others = map_on_threads(
        products, [parts[k::_PANELS] for k in range(min(_PANELS, count))]
    )
    for other in others:
        matrix += other
    matrix.ravel()[:: len(matrix) + 1] += objective.goal.l2 * objective.weight
    _, shares, failed = lapack.dposv(matrix.T, roots * (target - mean), overwrite_a=True)
    if failed:
        return None
    coef = np.concatenate(map_on_threads(lambda part: shares @ columns(part), parts))
    return coordinates.join(coef * coordinates.scale, mean)


def _weights_and_target(block: Block) -> Floats:
    assert block.target is not None
    weights = np.ones(block.rows) if block.weights is None else block.weights
    return np.array([weights, block.target - (0 if block.offset is None else block.offset)])
