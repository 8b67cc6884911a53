"""A block's part of the Hessian: Gram matrices of its rows, weighted by their curvatures."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamopt.batch.kernels import add_sparse_products, scale_dense
from streamopt.batch.operands import Operands, Point
from streamopt.data.block import Floats
from streamopt.model.losses import Loss

Indices = NDArray[np.int64]

# Rows are scaled this many values at a time: enough for BLAS, and little enough for the cache.
_BUFFER_VALUES = 1 << 16


class Plan(NamedTuple):
    """Which part of the Hessian to work out, and from how many rows.

    `head` lists the features that are covered, in order; the dense ones among them come first in
    the data too. With `leverage`, a row is kept with a chance of its curvature times the sum of
    its squared features times `leverage` (the intercept last), and is weighted up to match. That
    keeps every row of a rare column and every outlier, and only a sample of the ordinary rows.
    """

    head: Indices
    joint: bool = False  # one matrix across the classes, not one for each
    leverage: Floats | None = None


def hessian_sums(operands: Operands, loss: Loss, point: Point, plan: Plan, orders: int) -> Floats:
    """`Operands.sums`, followed by the matrices over the head and the intercept."""
    block, outputs = operands.block, len(point.coef)
    per_row = np.empty((outputs, block.rows))
    sums = operands.sums(loss.code, point, orders, per_row)
    weights: Any = 1.0 if block.weights is None else block.weights
    curvatures = per_row if outputs == 1 else weights * per_row * (1 - per_row)
    reach = None
    if plan.leverage is not None:
        reach = operands.row_sums(point.centre, plan.leverage[:-1], square=True) + plan.leverage[-1]
    if outputs > 1 and plan.joint:
        chosen, boosts = _choose(operands, curvatures.sum(axis=0), reach)
        scales = np.sqrt(boosts if block.weights is None else boosts * weights[chosen])
        matrices = [_joint_gram(operands, point.centre, plan.head, chosen, scales, per_row)]
    else:
        matrices = []
        for curvature in curvatures:
            chosen, boosts = _choose(operands, curvature, reach)
            scales = np.sqrt(curvature.take(chosen) * boosts)
            matrices.append(_gram(operands, point.centre, plan.head, chosen, scales))
    return np.concatenate([sums, *(matrix.ravel() for matrix in matrices)])


def _choose(operands: Operands, curvature: Floats, reach: Floats | None) -> tuple[Indices, Floats]:
    """The rows to use, and how many rows each stands for."""
    if reach is None:
        (chosen,) = (curvature > 0).nonzero()
        return chosen, np.ones(len(chosen))
    chance = curvature * reach
    chosen = np.flatnonzero(np.random.default_rng(operands.seed).random(len(chance)) < chance)
    return chosen, 1 / np.minimum(chance[chosen], 1)


def _scaled_dense(
    operands: Operands, centre: Floats, head: Indices, chosen: Indices, scales: Floats
) -> Iterator[tuple[Indices, Floats]]:
    """Some chosen rows at a time: their shifted dense head and a 1, times their scales."""
    width, centre = min(len(head), len(centre)), np.array(centre)
    step = max(_BUFFER_VALUES // (width + 1), min(4 * width, 2048))
    buffer = np.empty((min(step, len(chosen)), width + 1))
    for start in range(0, len(chosen), step):
        rows = chosen[start : start + step]
        scaled = buffer[: len(rows)]
        scale_dense(operands.rows, rows, scales[start : start + step], centre, scaled)
        yield rows, scaled


def _gram(
    operands: Operands, centre: Floats, head: Indices, chosen: Indices, scales: Floats
) -> Floats:
    dense, size = len(centre), len(head) + 1
    if size == 1:
        return np.array([[scales @ scales]])
    chunks = _scaled_dense(operands, centre, head, chosen, scales)
    if len(head) <= dense:
        return sum((scaled.T @ scaled for _, scaled in chunks), np.zeros((size, size)))
    places = np.full(operands.block.width - dense, -1)
    places[head[dense:] - dense] = np.arange(dense, len(head))
    half, among_dense = np.zeros((size, size)), np.zeros((dense + 1, dense + 1))
    for rows, scaled in chunks:
        among_dense += scaled.T @ scaled
        add_sparse_products(operands.rows, rows, scaled, places, half)
    gram: Floats = half + half.T
    gram[np.ix_(*2 * [[*range(dense), -1]])] = among_dense
    return gram


def _joint_gram(
    operands: Operands,
    centre: Floats,
    head: Indices,
    chosen: Indices,
    scales: Floats,
    probabilities: Floats,
) -> Floats:
    """Softmax: between classes k and l, the Gram matrix weighted by −pₖ·pₗ. Lines sum to zero."""
    classes, dense, size = len(probabilities), len(centre), len(head) + 1
    gram = np.zeros((classes * size, classes * size))
    step = max(16 * _BUFFER_VALUES // len(gram), 256)
    for start in range(0, len(chosen), step):
        some = slice(start, start + step)
        for rows, scaled in _scaled_dense(operands, centre, head, chosen[some], scales[some]):
            if operands.block.sparse is not None and len(head) > dense:
                sparse = operands.block.sparse[rows][:, head[dense:] - dense].toarray()
                scaled = np.hstack([scaled[:, :-1], sparse * scaled[:, -1:], scaled[:, -1:]])
            stacked = (probabilities.T[rows, :, None] * scaled[:, None]).reshape(len(rows), -1)
            gram -= stacked.T @ stacked
    blocks, own = gram.reshape(classes, size, classes, size), np.arange(classes)
    blocks[own, :, own] = 0
    blocks[own, :, own] = -blocks.sum(axis=2)
    return gram


def count_entries(operands: Operands) -> Floats:
    """How many rows hold each sparse feature."""
    sparse = operands.block.sparse
    assert sparse is not None
    return np.bincount(sparse.indices, minlength=sparse.shape[1]).astype(float)


def hessian_product_sums(operands: Operands, loss: Loss, point: Point, direction: Point) -> Floats:
    """The summed Hessian times a direction, without the matrix."""
    per_row = np.empty((len(point.coef), operands.block.rows))
    Operands(replace(operands.block, weights=None)).sums(loss.code, point, 0, per_row)
    moves = operands.predictions(direction)
    if len(moves) > 1:
        moves -= (per_row * moves).sum(axis=0)
    return np.concatenate([operands.column_sums(point.centre, line) for line in per_row * moves])
