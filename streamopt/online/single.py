"""One record at a time, without the cost of building a block for it."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamopt.data import Encoder
from streamopt.online.counts import NUMBERS, CountCoder
from streamopt.online.engine import Engine
from streamopt.online.rows import Rows, frozen
from streamopt.online.rule import LinearRule

_GIVEN = 3  # The target, the weight and the offset come before the dense values.


def _picker(names: list[str]) -> Callable[[Any], Sequence[Any]]:
    """`itemgetter` gives no tuple for one name."""
    return operator.itemgetter(*names) if len(names) > 1 else lambda x: (x[names[0]],)


class SingleRow:
    """Buffers and bound kernels, which hold while the classes and the features stay the same."""

    def __init__(self, engine: Engine, encoder: Encoder, entries: int = 0) -> None:
        self.layout, self._engine, loss = encoder.layout, engine, engine.objective.loss
        self._encoder = encoder
        self._widths = dense, sparse = encoder.dense_width, encoder.sparse_width
        self._lowest, classes = max(loss.lowest_target, -1e300), engine.classes
        self._places = (
            {label: classes.place(label) for label in classes.seen} if loss.classifies else None
        )
        kinds = encoder.layout.kinds
        self._pick = _picker(list(kinds)) if set(kinds.values()) == {"number"} else None
        self._is_bare = dense > 0 and not (kinds or sparse)
        self._pack = struct.Struct(f"{_GIVEN + dense}d").pack_into
        self._numbers, starts = np.zeros(_GIVEN + dense), np.zeros(2, np.int64)
        self._values = np.zeros(2 * entries + 256)
        self._indices = self._values.astype(np.int32)
        self._starts, self.scores = starts.data, np.zeros(engine.outputs)
        self._bytes = self._numbers.data
        row = self._numbers[_GIVEN:], starts, self._indices, self._values
        suits = CountCoder.suits(self.layout)
        self._counts = CountCoder(self.layout, encoder.vocabulary, row) if suits else None
        rows = Rows(
            frozen(self._numbers[None, _GIVEN:]),
            frozen(starts, np.int64),
            frozen(self._indices, np.int32),
            frozen(self._values),
            *(frozen(self._numbers[at : at + 1]) for at in range(_GIVEN)),
        )
        engine.rule.widen(dense, sparse)
        own = rows, self.scores[None], np.zeros(1, bool)
        self._run, self._watch = engine.rule.bind(*own), engine.watcher(*own)

    def number_for(self, y: Any) -> float | None:
        """What a target stands for, or None if it needs a closer look."""
        if self._places is not None:
            return self._places.get(y)
        return y if type(y) in NUMBERS and self._lowest <= y < 1e300 else None

    def take_plain(self, x: Any, target: float = math.nan, weight: float = 1.0) -> bool:
        """Take in a row if it has just the known columns and all are finite numbers."""
        try:
            if isinstance(x, dict):
                if self._pick is None or len(x) != self._widths[0]:
                    return False
                values = self._pick(x)
            elif self._is_bare:
                values = x.tolist() if isinstance(x, np.ndarray) else x
            else:
                return False
            self._pack(self._bytes, 0, target, weight, 0.0, *values)
            self._starts[1] = 0
            return math.isfinite(sum(values))
        except (KeyError, TypeError, OverflowError, struct.error):
            return False

    def take_counts(self, x: dict[Any, Any], target: float, weight: float) -> bool:
        """Take in a record with open-ended keys, if it has only plain names and numbers."""
        try:
            if self._counts is None or not self._counts.take(x, target == target):
                return False
        except (TypeError, ValueError, OverflowError, struct.error):
            return False
        self._numbers[0], self._numbers[1] = target, weight
        return self._encoder.vocabulary.width == self._widths[1] or self._widen()

    def take(
        self,
        dense: list[float],
        slots: list[int],
        values: list[float],
        target: float,
        weight: float,
    ) -> bool:
        """Take in an encoded record. False if the buffers or the weights have no room for it."""
        self._starts[1] = count = len(slots)
        if len(dense) != self._widths[0] or count > len(self._indices):
            return False
        self._pack(self._bytes, 0, target, weight, 0.0, *dense)
        if not count:
            return True
        self._indices[:count], self._values[:count] = slots, values
        return max(slots) < self._widths[1] or self._widen()

    def _widen(self) -> bool:
        rule, sparse = self._engine.rule, self._encoder.sparse_width
        if not isinstance(rule, LinearRule) or sparse > len(rule.sparse):
            return False
        self._widths = self._widths[0], sparse
        rule.widen(*self._widths)  # There is room, so the arrays stay where they are.
        return True

    def score(self) -> list[float]:
        self._run()
        return self.scores.tolist()

    def learn(self) -> Any:
        """The prediction that was made before learning."""
        if not self._run():
            raise self._engine.divergence()
        self._engine.monitor.watch(self._watch)
        return self.scores.item() if len(self.scores) == 1 else self.scores.tolist()
