"""LIBSVM lines to tables. Column i of the result holds index i."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streamopt.data import arrow
from streamopt.data.arrays import csr
from streamopt.data.block import Block, Floats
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
_ONE_TO_A_LINE = bytes.maketrans(b" \t\r\f\v", b"\n" * 5)
_LABEL = b" -1:"  # Makes a line's label an entry like the others, with an index of its own.


class LibsvmReader:
    def __init__(self, typist: Typist) -> None:
        if named := [name for name in typist.named if name != typist.columns.target]:
            raise SettingsError(f"{typist.source} is LIBSVM, which has no column {named[0]!r}")

    def prime(self, records: list[bytes]) -> None:
        """LIBSVM has nothing to settle."""

    def read_lines(self, data: bytes, rows: int) -> Table | None:
        if b"x" in data or b"X" in data:  # Arrow would read an index in hexadecimal.
            return None
        try:
            indices, numbers = _entries(data.removesuffix(b"\n"), pa.int32())
        except pa.ArrowInvalid:
            return None
        if np.count_nonzero(indices >= 0) != len(indices) - rows or np.isnan(numbers).any():
            return None
        table, faults = _table(indices, numbers)
        return None if faults else table

    def read_records(self, records: list[bytes], places: list[int]) -> tuple[Table, Faults]:
        lines, faults = {}, {}
        for place, record in zip(places, records, strict=True):
            record = record.partition(b"#")[0].replace(b"\n", b" ")
            line = _LINE.match(record)
            if line and line.end() < len(record):
                word = record[line.end() :].decode().split(maxsplit=1)[:1] or [""]
                faults[place] = f"{shown(word[0])} is neither a numeric label nor index:value"
            elif line and record.strip():
                lines[place] = b"%s %s" % (line[1] or b"nan", line[2])
        entries = _entries(b"\n".join(lines.values()), pa.float64()) if lines else np.zeros((2, 0))
        table, more = placed(_table(*entries), list(lines), {})
        return table, faults | more


def _entries(lines: bytes, index_type: pa.DataType) -> tuple[Floats, Floats]:
    """The indices and the values. One to a line, they are a CSV file of two columns."""
    text = (b"\n" + lines).replace(b"\n", _LABEL).translate(_ONE_TO_A_LINE)
    types = {"index": index_type, "value": pa.float64()}
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=list(types), use_threads=False),
        csv.ParseOptions(delimiter=":", quote_char=False),
        csv.ConvertOptions(column_types=types, null_values=[]),
    )
    return arrow.numbers(arrow.joined(table["index"])), arrow.numbers(arrow.joined(table["value"]))


def _table(indices: Floats, numbers: Floats) -> tuple[Table, Faults]:
    is_feature = indices >= 0
    firsts = np.flatnonzero(~is_feature)
    problems = {
        f"an index is above {MAX_INDEX:,}": indices > MAX_INDEX,
        "a value is too large": np.abs(numbers) > HUGE,
    }
    faults: Faults = {}
    for problem, entries in problems.items():
        rows = np.searchsorted(firsts, np.flatnonzero(entries), side="right") - 1
        faults |= dict.fromkeys(rows.tolist(), problem)
    starts = np.append(firsts, len(indices)) - np.arange(len(firsts) + 1)
    indices = indices[is_feature]
    if faults:  # A faulty row must not widen the matrix.
        indices[np.repeat(np.isin(np.arange(len(firsts)), list(faults)), np.diff(starts))] = 0
    sparse = csr(numbers[is_feature], indices, starts, int(indices.max(initial=0)) + 1)
    block, labels = Block(np.empty((len(firsts), 0)), sparse), Labels(numbers[firsts])
    return Table(range(len(firsts)), bare=block, labels=labels, ragged=True), faults
