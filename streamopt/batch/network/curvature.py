"""A preconditioner for a network: one Kronecker product of two small matrices for each layer.

A layer's Gauss-Newton matrix is near the second moments of its inputs times those of the slopes by
its sums (Martens and Grosse, 2015). Both are taken from a sample of the rows, and damped.
"""

from collections.abc import Iterable

import numpy as np

from streamopt.batch.network.objective import NetworkObjective, Trial, weights_of
from streamopt.batch.operands import Operands
from streamopt.data.block import Floats
from streamopt.model.network import Matrix
from streamopt.optimize.problem import Operator

_SAMPLE_ROWS = 3000
_LARGEST_MATRIX = 1024  # Inputs or units past this many get a diagonal.
# Added to each diagonal, as a share of its typical entry. Less would chase the sample's noise.
_DAMPING = 0.4


def preconditioner(objective: NetworkObjective, x: Floats, variances: Floats) -> Operator | None:
    """`variances` are those of the standardised features. None if the sample shows nothing."""
    rows, trial = objective.rows, objective.trial(x)
    sample = rows.sample(_SAMPLE_ROWS, None) if rows.count > 2 * _SAMPLE_ROWS else rows
    sums = sample.sum(_moment_sums, trial, objective.mean_weight)
    if not (np.isfinite(sums).all() and sums[0] and sums[1]):
        return None
    moments = _unpacked(sums[2:] / sums[1], _sides(trial))
    # Squared slopes over twice the loss stand in for its curvature, which some losses lack.
    factor = (trial.unit * trial.slope_unit) ** 2 / abs(2 * sums[0] / sums[1])
    inverses = []
    for number, stiff in enumerate(objective.split(objective.stiffness)):
        (inputs, squares), (slopes, slope_squares) = moments[2 * number : 2 * number + 2]
        curvature = factor * slope_squares.mean()
        if not curvature > 0:
            return None
        squares = squares if number else np.append(1.0, variances)
        penalty = np.append(0.0, stiff.weights[:, 0] / curvature)
        by_input = _inverse(inputs, squares, penalty)
        inverses.append((by_input, _inverse(factor * slopes, factor * slope_squares, 0.0)))

    def apply(vector: Floats) -> Floats:
        parts = []
        for layer, (by_input, by_unit) in zip(objective.split(vector), inverses, strict=True):
            table = by_unit(by_input(np.vstack([layer.biases, layer.weights])).T).T
            parts += [table[1:], table[0]]
        return np.concatenate(parts, axis=None)

    return apply


def _inverse(head: Floats, diagonal: Floats, penalty: Floats | float) -> Operator:
    """Of the damped matrix that has `head` as its first block and is otherwise diagonal."""
    size = len(head)
    added = np.full(len(diagonal), _DAMPING * np.average(diagonal, weights=diagonal)) + penalty
    inverse, rest = np.linalg.inv(head + np.diag(added[:size])), (diagonal + added)[size:, None]
    return lambda table: np.vstack([inverse @ table[:size], table[size:] / rest])


def _sides(trial: Trial) -> list[int]:
    return [side for layer in trial.layers for side in (len(layer.weights) + 1, len(layer.biases))]


def _unpacked(sums: Floats, sides: list[int]) -> list[tuple[Floats, Floats]]:
    found = []
    for side in sides:
        size = min(side, _LARGEST_MATRIX)
        head, diagonal, sums = np.split(sums, [size * size, size * size + side])
        found.append((head.reshape(size, size), diagonal))
    return found


def _moment_sums(operands: Operands, trial: Trial, mean_weight: float) -> Floats:
    """The loss, the weight, and the moments of each layer's inputs (a 1 first) and slopes."""
    block = operands.block
    if not block.rows:
        return np.zeros(2 + sum(min(side, _LARGEST_MATRIX) ** 2 + side for side in _sides(trial)))
    roots = np.sqrt(weights_of(block) / mean_weight)
    _, losses, inputs, slopes = zip(*trial.traces(block, roots), strict=True)
    column = roots.astype(slopes[0][0].dtype)[:, None]
    parts = [np.array([np.concatenate(losses) @ roots**2, roots @ roots])]
    for number in range(len(trial.layers)):
        entering = np.vstack([tile[number] for tile in inputs])
        parts += _moments(np.hstack([column, column * entering]))
        parts += _moments(np.vstack([tile[number] for tile in slopes]))
    return np.concatenate(parts, axis=None)


def _moments(rows: Matrix) -> Iterable[Matrix]:
    head = rows[:, :_LARGEST_MATRIX]
    return head.T @ head, np.einsum("ij,ij->j", rows, rows)
