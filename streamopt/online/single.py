"""One record at a time, without the cost of building a block for it."""

import math
import struct

import numpy as np

from streamopt.online.engine import Engine
from streamopt.online.rows import Rows, frozen

Coded = tuple[list[float], list[int], list[float]]


class SingleRow:
    """Buffers and kernel arguments that hold while the engine keeps its shape."""

    def __init__(self, engine: Engine, dense: int, sparse: int, entries: int) -> None:
        self.dense, self.sparse, self.entries = dense, sparse, 2 * entries + 16
        engine.rule.widen(dense, sparse)
        self._engine, (self._kernel, arguments) = engine, engine.rule.call()
        self._numbers, self._starts = np.zeros(dense + 3), np.zeros(2, np.int64)
        self._indices, self._values = np.zeros(self.entries, np.int32), np.zeros(self.entries)
        self._pack = struct.Struct(f"{dense + 3}d").pack_into
        given = [frozen(self._numbers[at : at + 1]) for at in range(3)]
        entry_parts = (
            frozen(self._starts, np.int64),
            frozen(self._indices, np.int32),
            frozen(self._values),
        )
        self._rows = Rows(frozen(self._numbers[None, 3:]), *entry_parts, *given)
        self.scores, self._learned = np.zeros((1, engine.outputs)), np.zeros(1, bool)
        self._arguments = self._rows, self.scores, self._learned, *arguments

    def score(self, coded: Coded, offset: float) -> list[float]:
        self._run(coded, math.nan, 1.0, offset)
        return self.scores.tolist()[0]  # type: ignore[no-any-return]

    def learn(self, coded: Coded, target: float, weight: float, offset: float) -> None:
        done = self._run(coded, target, weight, offset)
        self._engine.finish(self._rows, self.scores, self._learned, done)

    def _run(self, coded: Coded, target: float, weight: float, offset: float) -> int:
        dense, slots, values = coded
        self._pack(self._numbers, 0, target, weight, offset, *dense)
        self._starts[1] = count = len(slots)
        if count:
            self._indices[:count], self._values[:count] = slots, values
        return self._kernel(*self._arguments)
