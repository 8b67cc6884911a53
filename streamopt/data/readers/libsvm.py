"""LIBSVM lines to tables. Column i of the result holds index i."""

from __future__ import annotations

import re

import numpy as np

from streamopt.data.arrays import csr
from streamopt.data.block import Block
from streamopt.data.cells import HUGE
from streamopt.data.columns import shown
from streamopt.data.labels import Labels
from streamopt.data.readers.typist import Typist, placed
from streamopt.data.table import Table
from streamopt.data.values import Faults
from streamopt.errors import SettingsError

MAX_INDEX = 1 << 25

_NUMBER = rb"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?+"
_LINE = re.compile(
    rb"\s*+(%s(?!\S))?+(?:\s++qid:\d++)?+((?:\s*+\d++:%s(?![^\s#]))*+)\s*+" % (_NUMBER, _NUMBER)
)


class LibsvmReader:
    def __init__(self, typist: Typist) -> None:
        if named := [name for name in typist.named if name != typist.columns.target]:
            raise SettingsError(f"{typist.source} is LIBSVM, which has no column {named[0]!r}")

    def prime(self, records: list[bytes]) -> None:
        """LIBSVM has nothing to settle."""

    def read_lines(self, data: bytes, rows: int) -> Table | None:
        return None

    def read_records(self, records: list[bytes], places: list[int]) -> tuple[Table, Faults]:
        labels, pairs, kept, faults = [], [], [], {}
        for place, record in zip(places, records, strict=True):
            record = record.partition(b"#")[0]
            line = _LINE.match(record)
            if line and line.end() < len(record):
                word = record[line.end() :].decode().split(maxsplit=1)[:1] or [""]
                faults[place] = f"{shown(word[0])} is neither a numeric label nor index:value"
            elif line and record.strip():
                labels.append(float(line[1] or "nan"))
                pairs.append(line[2])
                kept.append(place)
        table, more = placed(_table(np.array(labels), pairs), kept, {})
        return table, faults | more


def _table(labels: np.typing.NDArray[np.float64], pairs: list[bytes]) -> tuple[Table, Faults]:
    starts = np.cumsum([0, *(line.count(b":") for line in pairs)])
    text = b" ".join(pairs).replace(b":", b" ")
    indices, numbers = (
        (np.fromstring(text, sep=" ") if starts[-1] else np.zeros(0)).reshape(-1, 2).T
    )
    problems = {
        f"an index is above {MAX_INDEX:,}": indices > MAX_INDEX,
        "a value is too large": np.abs(numbers) > HUGE,
    }
    faults = dict.fromkeys(np.flatnonzero(np.abs(labels) > HUGE).tolist(), "the label is too large")
    for problem, entries in problems.items():
        rows = np.searchsorted(starts, np.flatnonzero(entries), side="right") - 1
        faults |= dict.fromkeys(rows.tolist(), problem)
    # A faulty row must not widen the matrix.
    indices[np.repeat(np.isin(np.arange(len(labels)), list(faults)), np.diff(starts))] = 0
    block = Block(
        np.empty((len(labels), 0)), csr(numbers, indices, starts, int(indices.max(initial=0)) + 1)
    )
    return Table(range(len(labels)), bare=block, labels=Labels(labels), ragged=True), faults
