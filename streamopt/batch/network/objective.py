"""A network's objective, reduced over shards, in the units of its Scaling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamopt.batch.rowset import RowSet, View, is_held_out
from streamopt.batch.runner import Parameters
from streamopt.compiled import kernel
from streamopt.data.block import Block, Floats
from streamopt.model import backpropagation
from streamopt.model.losses import Loss
from streamopt.model.network import Layer, Matrix, Network
from streamopt.model.scaling import Scaling

if TYPE_CHECKING:
    from streamopt.batch.shards import Shard


class Trace(NamedTuple):
    """A tile's way through the network and back."""

    tile: Block
    losses: Floats
    inputs: list[Matrix]  # of each layer; the first has the dense columns only
    slopes: list[Matrix]  # weighted, and in units of `Trial.slope_unit`


@dataclass(frozen=True)
class Trial:
    """All that a worker needs to know of the network at one point."""

    network: Network
    loss: Loss
    centre: Floats  # of the dense columns
    inverse: Floats
    layers: list[Layer]  # the first has the dense columns' weights only
    on_sparse: Floats  # for the columns as they are, whose means make up `sparse_shift`
    sparse_shift: Floats
    level: float
    unit: float
    slope_unit: float

    def traces(self, block: Block, weights: Floats) -> Iterator[Trace]:
        dtype = self.layers[0].weights.dtype
        for rows in self.network.tiles(block):
            tile = block.take(rows)
            assert tile.target is not None
            readings = self.read(tile)
            sums = readings @ self.layers[0].weights
            if tile.sparse is not None:
                sums += tile.sparse @ self.on_sparse - self.sparse_shift
            *hidden, last = self.network.forward(sums, self.layers)
            raw = self.level + self.unit * last.astype(float)
            if tile.offset is not None:
                raw += tile.offset[:, None]
            losses, slopes = backpropagation.losses_and_slopes(self.loss, tile.target, raw)
            scaled = backpropagation.narrowed(slopes * weights[rows, None] / self.slope_unit, dtype)
            found = self.network.backward(hidden, scaled, self.layers)
            yield Trace(tile, losses, [readings, *hidden], found)

    def read(self, tile: Block) -> Matrix:
        readings = np.empty(tile.dense.shape, self.layers[0].weights.dtype)
        dense = np.ascontiguousarray(tile.dense).view()
        dense.flags.writeable = False  # One variant of the kernel then serves every array.
        _standardise(dense, self.centre.copy(), self.inverse.copy(), readings)
        return readings


@kernel
def _standardise(dense: Matrix, centre: Floats, inverse: Floats, readings: Matrix) -> None:
    for i in range(len(dense)):
        for j in range(len(centre)):
            readings[i, j] = (dense[i, j] - centre[j]) * inverse[j]


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    held_out_loss: float
    value_on_all_rows: float


@dataclass(frozen=True)
class NetworkObjective:
    """The `held_out` share of the rows is scored, but is no part of the value or the gradient."""

    rows: RowSet
    network: Network
    loss: Loss
    l2: float
    scaling: Scaling
    outputs: int
    dtype: Any = np.float64
    held_out: float = 0.0

    @cached_property
    def stiffness(self) -> Floats:
        """The penalty's Hessian, which is diagonal. Biases have none."""
        stiffness = np.zeros(self.network.size(len(self.scaling.scale), self.outputs))
        layers = self.split(stiffness)
        for layer in layers:
            layer.weights[:] = self.l2
        layers[0].weights[:] /= self.scaling.scale[:, None] ** 2
        layers[-1].weights[:] *= self.scaling.unit**2
        return stiffness

    @property
    def mean_weight(self) -> float:
        return self.scaling.weight / self.rows.data.rows

    def split(self, x: Floats) -> list[Layer]:
        return self.network.split(x, len(self.scaling.scale), self.outputs)

    def to_user(self, x: Floats) -> Parameters:
        coef, intercept = self.scaling.to_user(self.split(x))
        return coef[None], intercept

    def trial(self, x: Floats) -> Trial:
        scaling, dense = self.scaling, self.rows.widths[0]
        first, *rest = self.split(x)
        on_sparse = first.weights[dense:] / scaling.scale[dense:, None]
        layers = [Layer(first.weights[:dense], first.biases), *rest]
        return Trial(
            *(self.network, self.loss, scaling.centre[:dense], 1 / scaling.scale[:dense]),
            [Layer(*(part.astype(self.dtype) for part in layer)) for layer in layers],
            *(on_sparse, scaling.centre[dense:] @ on_sparse, scaling.level, scaling.unit),
            backpropagation.slope_unit(self.loss, scaling.unit),
        )

    def evaluate(self, x: Floats) -> Evaluation:
        rows, scaling, trial = self.rows, self.scaling, self.trial(x)
        rows.count_pass()
        sums = rows.data.sum(_sums, rows.view, trial, self.held_out, self.mean_weight)
        (loss, weight, held_loss, held_weight), gradient = sums[:4], sums[4:]
        first, sparse = self.split(gradient)[0], slice(rows.widths[0], None)
        with np.errstate(all="ignore"):
            first.weights[sparse] -= np.outer(scaling.centre[sparse], first.biases)
            first.weights[sparse] /= scaling.scale[sparse, None]
            pushback = self.stiffness * x
            gradient = gradient * (scaling.unit * trial.slope_unit / weight) + pushback
            penalty = x @ pushback / 2
            whole = (loss + held_loss) / (weight + held_weight) + penalty
            return Evaluation(loss / weight + penalty, gradient, held_loss / held_weight, whole)


def weights_of(block: Block) -> Floats:
    return np.ones(block.rows) if block.weights is None else block.weights


def _sums(shard: Shard, view: View, trial: Trial, share: float, mean_weight: float) -> Floats:
    """The loss and weight of the training rows, those of the held-out ones, and the gradient."""
    (operands,) = view.operands(shard)
    block, network, outputs = operands.block, trial.network, len(trial.layers[-1].biases)
    weights, dense = weights_of(block) / mean_weight, block.dense.shape[1]
    held = weights * is_held_out(shard.first_row + np.arange(block.rows), share)
    weights -= held
    part = np.empty(network.size(dense, outputs), trial.layers[0].weights.dtype)
    layers, cut = network.split(part, dense, outputs), trial.layers[0].weights.size
    gradient, on_sparse, by_tile = np.zeros(len(part)), np.zeros(trial.on_sparse.shape), []
    with np.errstate(all="ignore"):  # Trial points may overflow; the solver sees and backs off.
        for tile, losses, inputs, slopes in trial.traces(block, weights):
            backpropagation.fill_gradient(layers, inputs, slopes)
            gradient += part
            if (sparse := tile.sparse) is not None:
                entries = sparse.indptr, sparse.indices, sparse.data
                backpropagation.add_sparse_gradient(on_sparse, *entries, slopes[0].astype(float))
            by_tile.append(losses)
        losses = np.concatenate(by_tile)
        totals = [(np.sum(losses * each, where=each > 0), each.sum()) for each in (weights, held)]
    return np.concatenate([totals, gradient[:cut], on_sparse, gradient[cut:]], axis=None)
