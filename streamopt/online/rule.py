"""What a Learner needs of an update rule, and what the linear rules share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np

from streamopt.data.block import Floats
from streamopt.model.container import State
from streamopt.model.curvature import Curvature
from streamopt.model.fitted import Model
from streamopt.model.losses import Loss
from streamopt.online.arrays import fill_from, joined, padded, reciprocal
from streamopt.online.rows import Flags, Places, Rows
from streamopt.online.scaling import CENTRE, INVERSE, MEAN, Scaler
from streamopt.vectors import aligned, enlarged

R = TypeVar("R", covariant=True)


@dataclass(frozen=True)
class Objective:
    loss: Loss
    l1: float = 0.0
    l2: float = 0.0
    intercept: bool = True


@dataclass(frozen=True)
class Part(Generic[R]):
    """One of the rules to merge, where its features go, and its share of the new rows."""

    rule: R
    dense: Places
    sparse: Places
    share: float


class Rule(Protocol):
    """Weights, and how a row moves them. There is one output, or one per class beyond two.

    A rule may have an array `drift_signal`, which its kernel fills with a loss for each row. The
    drift detector then watches that in place of the loss of the predictions.
    """

    @property
    def outputs(self) -> int: ...

    def take_over(self, model: Model, dense: int) -> None:
        """Start from a model that has so many dense features."""

    def widen(self, dense: int, sparse: int) -> None:
        """Make room for at least so many features."""

    def bind(self, rows: Rows, scores: Floats, learned: Flags) -> Callable[[], int]:
        """A call that scores each row and then learns it, good until the rule next changes shape.

        It clears `learned` for a row that it only scores, and returns how many rows it got through
        before the weights diverged. A row with no target must leave the state as it was.
        """

    def parameters(self, dense: int, sparse: int) -> tuple[Floats, Floats]:
        """Each output's coefficients and intercept, in the user's units."""

    def fills(self, dense: int) -> Floats: ...

    def curvature(self, dense: int, sparse: int, mean_loss: float) -> Curvature | None: ...

    def flip(self) -> None:
        """Swap the two classes."""

    def add_class(self, place: int) -> None:
        """Add an output for a third or later class, which starts out as unlikely."""

    def merge(self, parts: Sequence[Part[Self]], since: Self | None) -> None:
        """Become the merger of the parts, the first of which is this rule."""

    def to_state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class LinearRule(ABC):
    """Holds `dense[output, ..., slot]`, and `sparse[feature]`: a header and outputs' fields."""

    header: ClassVar[int]
    # The arrays that make up the state, besides the scaler and the sparse records.
    stored: ClassVar[tuple[str, ...]]

    def __init__(self, objective: Objective, scaler: Scaler, dense: Floats, fields: int) -> None:
        self.objective, self.scaler, self.dense, self.fields = objective, scaler, dense, fields
        self.sparse, self.sparse_width = aligned(0, self.header + fields), 0

    @property
    def outputs(self) -> int:
        return len(self.dense)

    @property
    def records(self) -> Floats:
        """A view of the sparse fields, by feature and output."""
        fields = self.sparse[: self.sparse_width, self.header :]
        return fields.reshape(self.sparse_width, self.outputs, self.fields)

    def widen(self, dense: int, sparse: int) -> None:
        if dense >= (old := self.scaler.slots):
            self.scaler.widen(dense)
            self.dense = enlarged(self.dense, *self.dense.shape[:-1], self.scaler.slots)
            self._open_slots(old)
        self.sparse_width = max(self.sparse_width, sparse)
        if sparse > (room := len(self.sparse)):
            self.sparse = enlarged(self.sparse, max(sparse, 2 * room), self.sparse.shape[1])

    def parameters(self, dense: int, sparse: int) -> tuple[Floats, Floats]:
        on_readings, on_sparse = self._weights()
        coef, intercept = self.scaler.to_user_units(on_readings, min(dense, self.scaler.slots - 1))
        return joined(coef, dense, on_sparse, sparse), intercept

    def fills(self, dense: int) -> Floats:
        return self.scaler.fills(dense)

    def to_state(self) -> State:
        return {name: array.copy() for name, array in self._arrays().items()}

    def restore(self, state: State) -> None:
        self._set_outputs(np.zeros(len(state["dense"]), int))
        self.widen(state["scaler"].shape[1] - 1, len(state["sparse"]))
        fill_from(state, self._arrays())

    def _arrays(self) -> dict[str, Floats]:
        arrays = {name: getattr(self, name) for name in self.stored}
        return arrays | {"scaler": self.scaler.table, "sparse": self.sparse[: self.sparse_width]}

    def _set_outputs(self, sources: Places) -> None:
        """Make each output a copy of an old one."""
        fields = self.header + np.add.outer(sources * self.fields, np.arange(self.fields))
        columns = np.append(np.arange(self.header), fields)
        self.sparse = enlarged(self.sparse[: self.sparse_width].take(columns, axis=1))
        self.dense = enlarged(self.dense[sources])

    def add_class(self, place: int) -> None:
        """Classes tend to arrive while most records are blank, so only the others are moved."""
        width = self.sparse_width
        (used,) = np.nonzero(self.sparse[:width].any(axis=1))
        self.sparse, self.sparse_width = self.sparse[used], len(used)
        self._insert_output(place)
        self._start_output(place)
        records, self.sparse = self.sparse, aligned(width, self.sparse.shape[1])
        self.sparse[used], self.sparse_width = records, width

    def _insert_output(self, place: int) -> None:
        """Add a copy of an output at `place`.

        The odds between two classes become a score for each: half each for softmax, whole against
        the rest. The first class's is negative.
        """
        is_split = self.outputs == 1
        self._set_outputs(np.insert([0, 0] if is_split else range(self.outputs), place, 0))
        if is_split:
            factor = 0.5 if self.objective.loss.link == "logit" else 1.0
            for output, sign in zip(np.delete(range(3), place), (-1, 1), strict=True):
                self._multiply(output, sign * factor)

    def _unlikely(self, intercepts: Floats, rows: float) -> float:
        """The intercept of a class that so many rows have not shown."""
        is_softmax = self.objective.loss.link == "logit"
        return float(intercepts.max() - np.log1p(rows)) if is_softmax else -1.0

    def flip(self) -> None:
        self._multiply(0, -1.0)

    def _inherit_scaler(self, model: Model, dense: int) -> Flags:
        """Standardise as the model's rows did. Returns the columns that it has no scale for."""
        known, coef = model.curvature, np.atleast_2d(model.coef)
        self._set_outputs(np.zeros(len(coef), int))
        self.widen(dense, coef.shape[1] - dense)
        fills = padded(model.schema.fills, dense)
        mean = fills if known is None else known.centre[:dense]
        scale = np.zeros(dense) if known is None else known.spread[:dense]
        rows = 1.0 if known is None else max(rows_behind(model), 1)
        unscaled = self.scaler.inherit(mean, scale, rows, coef)
        if model.schema.bare_widths is None and dense == model.schema.dense_width:
            self.scaler.table[MEAN, 1 : dense + 1] = fills
        return unscaled

    def _describe(
        self,
        widths: tuple[int, int],
        weight: float,
        mean_loss: float,
        dense: Floats,
        sparse: Floats,
    ) -> Curvature:
        """A curvature with only a diagonal, from the precisions of each output's weights."""
        spread = reciprocal(self.scaler.table[INVERSE, 1:])
        diagonal = joined(dense[:, 1:] * spread**2, widths[0], sparse, widths[1])
        none = np.zeros(0)
        return Curvature(
            weight,
            mean_loss,
            joined(self.scaler.table[CENTRE, 1:], widths[0], none, widths[1]),
            joined(spread, widths[0], none, widths[1]),
            np.hstack([diagonal, dense[:, :1]]),
            np.zeros(0, np.int64),
            dense[:, :1, None].copy(),
        )

    def _pool_scalers(self, parts: Sequence[Part[Any]]) -> list[tuple[Places, Scaler]]:
        """Take the parts' pooled scaler. Returns each part's slots here, and its scaler on them."""
        scalers = [part.rule.scaler for part in parts]
        self.scaler, frames = self.scaler.pool_with(scalers, [part.dense for part in parts])
        return frames

    @abstractmethod
    def _start_output(self, place: int) -> None:
        """Make an output that of a class which no row has shown."""

    @abstractmethod
    def _open_slots(self, first: int) -> None:
        """Set up the dense slots from `first` on."""

    @abstractmethod
    def _weights(self) -> tuple[Floats, Floats]:
        """Each output's weights on the readings and on the sparse features."""

    @abstractmethod
    def _multiply(self, output: int, factor: float) -> None:
        """Scale an output's scores."""


def rows_behind(model: Model) -> int:
    """How many rows made a model, as far as it tells."""
    if model.report is not None:
        return model.report.rows
    return 0 if model.curvature is None else round(model.curvature.weight)
