"""The dual variables of all the rows, and the coefficients that they add up to."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.batch.dual import kernels
from streamopt.batch.dual.tether import Tether
from streamopt.batch.objective import Objective
from streamopt.batch.operands import Operands, Point
from streamopt.batch.rowset import RowSet
from streamopt.data.block import Block, Floats
from streamopt.model.formulas import HINGE
from streamopt.threads import map_on_threads
from streamopt.vectors import WIDE, aligned

# Steps this much too long speed up the slowest directions by as much. Any factor below 2 converges.
_OVER_RELAXATION = 1.45


class Dual:
    """Starts with every slope at zero, and the tethered features at their values in `x`."""

    def __init__(self, objective: Objective, gain: Floats, x: Floats) -> None:
        self._objective, coordinates = objective, objective.coordinates
        blocks = gather_blocks(objective.rows)
        dtype = np.result_type(*{block.dense.dtype for block in blocks})
        self._parts = map_on_threads(lambda block: Operands(_by_row(block, dtype)), blocks)
        self._outputs = outputs = coordinates.outputs
        length = 1 if outputs == 1 else -(-outputs // WIDE) * WIDE
        self._shift = gain[:-1] * coordinates.sparse_centre
        self._weights = kernels.Weights(
            aligned(len(gain) + WIDE, length)[: len(gain)],
            np.append(gain, np.zeros(WIDE)),
            coordinates.centre,
            coordinates.dense,
            np.empty(0, dtype),
            float(self._shift @ coordinates.centre),
            *np.zeros((2, length)),
        )
        self._tether = Tether(self._weights, objective, x)
        self._rows = np.concatenate(map_on_threads(self._describe, self._parts))
        self._order = np.flatnonzero(self._rows["weight"])
        self._epochs = 0
        if outputs > 1:
            self._states = np.zeros((len(self._rows), 2, outputs))
            self._states[np.arange(len(self._rows)), 1, self._rows["target"].astype(int)] = 1

    def __len__(self) -> int:
        return len(self._order)

    def epoch(self, count: int, margin: float) -> tuple[int, float, float]:
        """As `kernels.epoch`, over the `count` rows most worth a visit. The gap is a mean."""
        if self._epochs:
            self._tether.advance()
        self._epochs += 1
        shared = self._rows, self._order[:count], self._weights
        if self._outputs == 1:
            code = self._objective.goal.loss.code
            count, gap, margin = kernels.epoch(*shared, code, margin, self._epochs)
        else:
            work = np.zeros((5, self._weights.table.shape[1]))
            gap = kernels.softmax_epoch(*shared, self._states, work, self._epochs)
        return count, (gap + self._tether.gap()) / self._objective.weight, margin

    def certify(self) -> tuple[Floats, float, float]:
        """The solvers' vector, the objective there, and a bound on its height above the optimum."""
        objective, w = self._objective, self._weights
        coordinates, loss = objective.coordinates, objective.goal.loss
        table, moved = w.table.T[: self._outputs], w.moved[: self._outputs, None]
        coef = np.subtract(table[:, :-1], moved * self._shift, order="C")
        intercept = table[:, -1] - coef @ coordinates.sparse_centre
        point = Point(coordinates.centre[: w.dense], coef, intercept)
        z = np.hstack(map_on_threads(lambda part: part.predictions(point), self._parts))
        counted = self._rows["weight"] > 0
        rows = self._rows if counted.all() else self._rows[counted]
        z = z.T[counted] + rows["offset"][:, None]
        anchors, slopes = self._tangents(rows, counted)
        losses, at_anchors = (
            loss.row_losses(rows["target"], raw if self._outputs > 1 else raw[:, 0])
            for raw in (z, anchors)
        )
        # A row's part of the duality gap is its loss's height above the tangent at its anchor.
        heights = losses - at_anchors - np.sum(slopes * (z - anchors), axis=1)
        value = losses @ rows["weight"] / objective.weight + objective.goal.penalty(coef)
        gap = (heights @ rows["weight"] + self._tether.gap()) / objective.weight
        return coordinates.join(coef * coordinates.scale, table[:, -1]), float(value), float(gap)

    def _tangents(self, rows: NDArray[Any], counted: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        if self._outputs > 1:
            anchors, chances = self._states[counted].transpose(1, 0, 2)
            return anchors, chances - (rows["target"][:, None] == np.arange(self._outputs))
        is_hinge = self._objective.goal.loss.kind == HINGE
        anchors = 2 * rows["target"] - 1 if is_hinge else rows["anchor"]
        return anchors[:, None], rows["slope"][:, None]

    def _describe(self, operands: Operands) -> NDArray[Any]:
        block, w = operands.block, self._weights
        rows, gain = np.zeros(block.rows, kernels.ROW), w.gain[: len(w.table)]
        rows["dense"] = block.dense.ctypes.data + block.dense.strides[0] * np.arange(block.rows)
        reach = operands.row_sums(w.centre[: w.dense], gain[:-1], square=True) + gain[-1]
        if (sparse := block.sparse) is not None:
            for name, array in (("indices", sparse.indices), ("values", sparse.data)):
                rows[name] = array.ctypes.data + array.itemsize * sparse.indptr[:-1].astype(int)
            rows["entries"] = np.diff(sparse.indptr)
        if w.centre_reach:
            rows["overlap"] = overlap = operands.row_sums(w.centre[: w.dense], self._shift)
            reach += w.centre_reach - 2 * overlap
        rows["target"], rows["anchor"] = block.target, np.nan
        rows["weight"] = 1 if block.weights is None else block.weights
        rows["offset"] = 0 if block.offset is None else block.offset
        rows["reach"] = np.maximum(rows["weight"] * reach / _OVER_RELAXATION, 1e-300)
        return rows


def gather_blocks(rows: RowSet) -> list[Block]:
    return [block for blocks in rows.gather(_blocks) for block in blocks]


def _blocks(parts: Iterable[Operands]) -> list[Block]:
    return [operands.block for operands in parts]


def _by_row(block: Block, dtype: np.dtype[Any]) -> Block:
    is_ready = block.dense.dtype == dtype and block.dense.strides[1] == dtype.itemsize
    return block if is_ready else replace(block, dense=np.array(block.dense, dtype, order="C"))
