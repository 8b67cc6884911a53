"""A network's parameters on a stream, with the running scales that give them their meaning."""

import math
from collections.abc import Sequence

import numpy as np

from streamopt.data.block import Floats
from streamopt.model import Loss, Model, Network
from streamopt.model.backpropagation import draw_weights
from streamopt.model.container import State
from streamopt.model.network import Layer
from streamopt.model.scaling import Scaling
from streamopt.online.arrays import fill_from, moved, padded, restated
from streamopt.online.network import kernels
from streamopt.online.network.kernels import AVERAGE, WEIGHTS
from streamopt.online.rows import TINY, Places, Rows, frozen
from streamopt.online.scaling import CENTRE, COUNT, INVERSE, MEAN, Scaler
from streamopt.vectors import enlarged

PREDICTING = [WEIGHTS, AVERAGE]
# Lines of `marks`, for each sparse feature. A scale is infinite until its feature is seen.
SCALE, LAST_STEP = range(2)
# A wild value is predicted from as it is, but learned from as one of this many scales.
_REACH = 10.0


class Parameters:
    """`tables[layer][plane, line, unit]` has the biases in line 0, and then a line for each input.

    The first layer's lines for sparse features are in `sparse`. When a scale changes, weights stay
    as they are, so a column that turns out to be wider than it seemed cannot swamp the others.
    """

    def __init__(self, network: Network, loss: Loss) -> None:
        self.network, self.loss = network, loss
        self.tables = [np.zeros((4, inputs + 1, units)) for inputs, units in network.shapes(0, 1)]
        self.sparse, self.marks = np.zeros((4, 0, network.units[0])), np.zeros((2, 0))
        self.sparse_width = 0
        self.columns, self.targets = Scaler.start(True), Scaler.start(True)

    @property
    def dense_width(self) -> int:
        return int(self.tables[0].shape[1]) - 1

    @property
    def outputs(self) -> int:
        return int(self.tables[-1].shape[2])

    def widen(self, dense: int, sparse: int) -> None:
        self.network.check_size(dense + sparse, self.outputs)
        units = self.network.units[0]
        if dense > self.dense_width:
            self.tables[0] = enlarged(self.tables[0], 4, dense + 1, units)
            self.columns.widen(dense)
        self.sparse_width = max(self.sparse_width, sparse)
        if sparse > (old := self.marks.shape[1]):
            room = max(sparse, old * 3 // 2)
            self.sparse, self.marks = (
                enlarged(self.sparse, 4, room, units),
                padded(self.marks, room),
            )
            self.marks[SCALE, old:] = np.inf

    def layers(self, plane: int) -> list[Layer]:
        return [Layer(table[plane, 1:], table[plane, 0]) for table in self.tables]

    def forward(self, rows: Rows, readings: Floats, plane: int, first: int = 0) -> list[Floats]:
        """Each layer's outputs, the last as raw predictions. `rows` are read from line `first`."""
        lines, layers = slice(first, first + len(rows.dense)), self.layers(plane)
        reach = math.inf if plane == AVERAGE else _REACH
        kernels.read_rows(rows.dense, *self.columns.arrays, reach, readings[lines])
        sums = readings @ layers[0].weights
        if len(rows.values):
            kernels.add_sparse_sums(rows, self.marks[SCALE], self.sparse[plane], sums[lines])
        *hidden, last = self.network.forward(sums, layers)
        level, unit = self.level_and_unit()
        return [*hidden, level + unit * last[lines] + rows.offset[:, None]]  # type: ignore[list-item]

    def observe(self, rows: Rows) -> Rows:
        """Bring the scales up to date. Returns the rows, with wild sparse values cut short."""
        kernels.observe_rows(rows.dense, *self.columns.arrays)
        if not self.loss.classifies:
            is_log = self.loss.link == "log"
            amounts = rows.target * np.exp(-rows.offset) if is_log else rows.target - rows.offset
            kernels.observe_rows(frozen(amounts[:, None]), *self.targets.arrays)
        return self._observe_sparse(rows) if len(rows.values) else rows

    def _observe_sparse(self, rows: Rows) -> Rows:
        """A feature's first values set its scale, which grows as values go beyond reach."""
        scales, sizes = self.marks[SCALE], np.abs(rows.values)
        is_new = (scales[rows.indices] == np.inf) & (sizes > TINY)
        scales[rows.indices[is_new]] = 0.0
        np.maximum.at(scales, rows.indices[is_new], sizes[is_new])
        ratios = sizes / scales[rows.indices]
        if ratios.max() <= _REACH:
            return rows
        lines, places, counts = np.unique(rows.indices, return_inverse=True, return_counts=True)
        growths = np.where(ratios > _REACH, np.minimum(ratios, _REACH**2), 1.0)
        scales[lines] *= np.exp(np.bincount(places, np.log(growths)) / counts)
        limits = _REACH * scales[rows.indices]
        return rows._replace(values=frozen(np.clip(rows.values, -limits, limits)))

    def level_and_unit(self) -> tuple[float, float]:
        centre, inverse, count = self.targets.table[:, 1][[CENTRE, INVERSE, COUNT]].tolist()
        if self.loss.classifies or self.loss.link == "logit":
            return 0.0, 1.0
        if self.loss.link == "log":
            return math.log(centre if centre > 0 else 1 / (1 + count)), 1.0
        return centre, 1 / inverse if inverse else 0.0

    def draw(self, entries_per_row: float) -> None:
        """Random weights for the features that have varied so far. Later ones start at zero."""
        varies = self.columns.table[INVERSE, 1 : self.dense_width + 1] > 0
        seen = np.flatnonzero(self.marks[SCALE] < np.inf)
        first, *rest = self.layers(WEIGHTS)
        drawn = np.empty((len(varies) + len(seen), self.network.units[0]))
        layers = [Layer(drawn, first.biases), *rest]
        draw_weights(self.network, layers, np.count_nonzero(varies) + entries_per_row)
        first.weights[:], rest[-1].weights[:] = drawn[: len(varies)] * varies[:, None], 0.0
        self.sparse[WEIGHTS, seen] = self.sparse[AVERAGE, seen] = drawn[len(varies) :]
        for table in self.tables:
            table[AVERAGE] = table[WEIGHTS]

    def scaling(self, dense: int, sparse: int, weight: float) -> Scaling:
        """A feature that has not varied yet has an infinite scale."""
        centre, inverse = padded(self.columns.table[[CENTRE, INVERSE], 1:], dense)
        with np.errstate(divide="ignore"):
            scale = np.append(1 / inverse, np.full(sparse, np.inf))
        scale[dense:][: self.sparse_width] = self.marks[SCALE, : min(sparse, self.sparse_width)]
        return Scaling(weight, padded(centre, dense + sparse), scale, *self.level_and_unit())

    def to_user(self, dense: int, sparse: int) -> tuple[Floats, Floats]:
        first, *rest = self.layers(AVERAGE)
        parts = (
            padded(self.tables[0][AVERAGE, 1:].T, dense).T,
            padded(self.sparse[AVERAGE].T, sparse).T,
        )
        layers = [Layer(np.vstack(parts), first.biases), *rest]
        return self.scaling(dense, sparse, 0.0).to_user(layers)

    def take_over(self, model: Model, dense: int) -> None:
        width, outputs = model.schema.width, np.size(model.intercept)
        known = model.scaling or Scaling(1.0, np.zeros(width), np.ones(width), 0.0, 1.0)
        self.tables[-1] = enlarged(self.tables[-1], *self.tables[-1].shape[:2], outputs)
        self.widen(dense, width - dense)
        spread, count = np.nan_to_num(known.scale[:dense], posinf=0.0), max(known.weight, 1.0)
        self.columns.adopt(known.centre[:dense], spread, count)
        if model.schema.bare_widths is None:
            self.columns.table[MEAN, 1 : dense + 1] = model.schema.fills
        self.marks[SCALE, : width - dense] = (known.scale + np.abs(known.centre))[dense:]
        level = math.exp(known.level) if self.loss.link == "log" else known.level
        spread = np.array([level if self.loss.link == "log" else known.unit or 1.0])
        self.targets.adopt(np.array([level]), spread, count)
        own = self.scaling(dense, width - dense, count)
        own.scale[own.scale == np.inf] = 0.0
        x = own.from_user(self.network.layers(model.coef, model.intercept))
        first, *rest = self.network.split(x, width, outputs)
        self.sparse[PREDICTING, : width - dense] = first.weights[dense:]
        layers = [Layer(first.weights[:dense], first.biases), *rest]
        for table, (weights, biases) in zip(self.tables, layers, strict=True):
            table[PREDICTING, 1:], table[PREDICTING, 0] = weights, biases

    def average(self, parts: Sequence[tuple["Parameters", Places, Places, float]]) -> None:
        """Become the weighted mean of parts, whose features are at the given places here."""
        places = [dense[: part.dense_width] for part, dense, _, _ in parts]
        self.columns, frames = self.columns.pool_with([part.columns for part, *_ in parts], places)
        self.targets = Scaler.pooled([part.targets for part, *_ in parts])
        tables = [np.zeros_like(table) for table in self.tables]
        for (part, _, _, share), (own, scaler) in zip(parts, frames, strict=True):
            first = moved(part.tables[0].transpose(0, 2, 1), own, self.columns.slots)
            first[PREDICTING] = restated(first[PREDICTING], *scaler.change_to(self.columns))
            first = first[..., : self.dense_width + 1].transpose(0, 2, 1)
            for total, table in zip(tables, [first, *part.tables[1:]], strict=True):
                total += share * table
        self.tables = tables
        self._average_sparse(parts)

    def _average_sparse(self, parts: Sequence[tuple["Parameters", Places, Places, float]]) -> None:
        """A feature's weights come only from the parts that have seen it."""
        sparse, (shares, scales) = np.zeros_like(self.sparse), np.zeros_like(self.marks)
        for part, _, places, share in parts:
            seen = np.flatnonzero(part.marks[SCALE] < np.inf)
            for total, plane in zip(sparse, part.sparse, strict=True):
                np.add.at(total, places[seen], share * plane[seen])
            np.add.at(scales, places[seen], share * part.marks[SCALE, seen])
            np.add.at(shares, places[seen], share)
        divisor = np.where(shares > 0, shares, 1.0)
        self.sparse = sparse / divisor[:, None]
        self.marks[SCALE] = np.where(shares > 0, scales / divisor, np.inf)

    def arrays(self) -> dict[str, Floats]:
        """Views of the whole state."""
        used = slice(self.sparse_width)
        arrays = {f"layer {number}": table for number, table in enumerate(self.tables)}
        arrays |= {"sparse": self.sparse[:, used], "marks": self.marks[:, used]}
        return arrays | {"columns": self.columns.table, "targets": self.targets.table}

    def restore(self, state: State) -> None:
        outputs = state[f"layer {len(self.tables) - 1}"].shape[2]
        self.tables[-1] = np.zeros((*self.tables[-1].shape[:2], outputs))
        self.widen(state["layer 0"].shape[1] - 1, state["marks"].shape[1])
        fill_from(state, self.arrays())
