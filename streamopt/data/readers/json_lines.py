"""JSON Lines to tables: by columns while records keep one shape, and one by one otherwise."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from streamopt.data import arrow, cells, dates, values
from streamopt.data.columns import Kind, refuse_misspelt, require
from streamopt.data.readers.formats import KERNEL_BYTES
from streamopt.data.readers.shapes import Shape, count_leaves, read_shaped, widened
from streamopt.data.readers.typist import Typist, placed
from streamopt.data.records import TOO_DEEP, flattened, respelled
from streamopt.data.table import Table
from streamopt.data.values import SAMPLE_ROWS, Column, Faults, Reading, Values
from streamopt.errors import InputError

Flat = dict[str, Any]

_SHAPE_ROWS = 200
_GROUP = 128
# Keys past this many more than a record holds are open-ended, and have no settled kind.
_SPARE_KEYS = 1024
# Enough records to show the usual shape, and a target: a few may be there only to be scored.
_FIRST_LOOK = 20
_NUMBER = Reading("number")
_ONE_TO_A_LINE = "JSON Lines needs one object on each line"


class JsonReader:
    def __init__(self, typist: Typist, shape: Shape, threads: bool) -> None:
        self.typist, self.shape, self._threads = typist, shape, threads
        self._bytes = 0

    def prime(self, records: list[bytes]) -> None:
        """Settle the keys of the first records."""
        typist, records = self.typist, records[:SAMPLE_ROWS]
        flat = self._load(records[:_FIRST_LOOK])[0]
        keys: dict[str, Any]
        if keys := self._columns(b"\n".join(records), len(records)):
            self._settle({name: _present(*leaf) for name, leaf in keys.items()})
        else:
            flat = self._load(records)[0]
            self._settle(self._samples(flat))
            keys = {key: None for record in flat for key in record}
        if not typist.model_kinds:
            refuse_misspelt(typist.named, keys, typist.source)
            require(typist.roles if len(flat) >= _FIRST_LOOK else (), keys, typist.source)
        elif typist.is_closed and keys and keys.keys().isdisjoint(typist.model_kinds):
            require(typist.model_kinds, keys, typist.source)

    def read_lines(self, data: bytes, rows: int) -> Table | None:
        """Read lines of the known shape, or give None if some need a closer look."""
        self._bytes += len(data)
        columns = {name: column for name, (column, _) in self._columns(data, rows).items()}
        if not columns or not all(map(self._is_exact, columns, columns.values())):
            return None
        absent = {name: np.full(rows, np.nan) for name in self.typist.beside}
        table = self.typist.flawless(absent | columns, rows, declared_text=True)
        return table and replace(table, ragged=True, unmet=self._unmet([columns]))

    def _unmet(self, records: list[Flat]) -> frozenset[str]:
        named = () if self.typist.model_kinds else self.typist.columns.named
        return frozenset(name for name in named if not any(name in each for each in records))

    def _columns(self, data: bytes, rows: int) -> dict[str, Column]:
        """Nothing unless all the lines are objects of the known shape."""
        leaves = []
        if self.shape and self._bytes >= KERNEL_BYTES:
            from streamopt.data.readers.plain import split_json

            leaves = list(split_json(data, rows, flattened(self.shape)).items())
        leaves = leaves or read_shaped(data, rows, self.shape, self._threads)
        names = self.typist.respell([name for name, _ in leaves])
        columns = {name: column for name, (_, column) in zip(names, leaves, strict=True)}
        return columns if len(columns) == len(leaves) else {}

    def _is_exact(self, name: str, column: Values) -> bool:
        """Whether Arrow's values are what reading one record at a time would give."""
        typist = self.typist
        kind = "category" if name == typist.id_column else typist.kinds.get(name)
        is_new = name not in typist.readings and typist.is_read(name)
        if is_new or (kind is None and typist.respell([name]) != [name]):  # Or spelled two ways.
            return values.first_present(column) is None
        if not isinstance(column, np.ndarray) or kind in (None, "number", "flag", "count"):
            return True
        # Whole numbers may be levels, but a float may have lost their last digits.
        is_whole = column.dtype != bool and not ((np.abs(column) >= 2**53) | (column % 1 > 0)).any()
        return is_whole and kind not in dates.CYCLES

    def read_records(self, records: list[bytes], places: list[int]) -> tuple[Table, Faults]:
        return self._sifted(records, places) or self._one_by_one(records, places)

    def _sifted(self, records: list[bytes], places: list[int]) -> tuple[Table, Faults] | None:
        """Find a few bad records group by group, so that Arrow can still read all the others."""
        if not self.shape or len(records) < 4 * _GROUP or any(b"\n" in r for r in records):
            return None
        suspects: list[int] = []
        for at in range(0, len(records), _GROUP):
            group = records[at : at + _GROUP]
            if not read_shaped(b"\n".join(group), len(group), self.shape, threads=False):
                suspects += range(at, at + len(group))
        if len(suspects) > len(records) / 2:
            return None
        faults = self._one_by_one([records[at] for at in suspects], suspects)[1]
        good = [record for at, record in enumerate(records) if at not in faults]
        table = self.read_lines(b"\n".join(good), len(good))
        return None if table is None else placed((table, {}), places, faults)

    def _one_by_one(self, records: list[bytes], places: list[int]) -> tuple[Table, Faults]:
        typist, (flat, unread) = self.typist, self._load(records)
        self._settle(self._samples(flat))
        unmet = self._unmet(flat)
        columns = {name: _as_text([record.get(name) for record in flat]) for name in typist.beside}
        table, faults = typist.table(columns, len(flat), declared_text=True)
        taken = [name for name in typist.beside if name not in typist.model_kinds]
        for row, record in enumerate(flat):
            for name in taken:
                record.pop(name, None)
            if problem := self._convert(record):
                faults.setdefault(row, problem)
        kinds = dict(typist.kinds)
        table = replace(table, columns={}, records=flat, kinds=kinds, ragged=True, unmet=unmet)
        return placed((table, faults), places, unread)

    def _load(self, records: list[bytes]) -> tuple[list[Flat], Faults]:
        flat, faults, examples = [], {}, list[Any]()
        known = dict.fromkeys([*self.typist.named, *self.typist.kinds])
        spellings = list(known) if len(known) < _SPARE_KEYS // 4 else self.typist.named
        seen = set(known)
        for at, line in enumerate(records):
            try:
                loaded, record = _loaded(line)
            except InputError as error:
                faults[at] = str(error)
                continue
            flat.append(record if record.keys() <= known.keys() else respelled(record, spellings))
            if at < _SHAPE_ROWS or (len(examples) < 2 * _SHAPE_ROWS and record.keys() - seen):
                examples.append(loaded)
                seen.update(record)
        if flat:
            shape = reduce(widened, examples, self.shape or {})
            # Columns would waste time and memory where each record has few of the keys.
            is_dense = count_leaves(shape) <= 4 * sum(map(len, flat)) / len(flat) + 16
            self.shape = shape if is_dense else None
        return flat, faults

    def _samples(self, flat: list[Flat]) -> dict[str, list[Any]]:
        """The values of each key that has no reading yet."""
        typist = self.typist
        room = _SPARE_KEYS + max(map(len, flat), default=0) - len(typist.readings)
        samples: dict[str, list[Any]] = defaultdict(list)
        for record in flat:
            for name in (name for name in record if name not in typist.readings):
                has_room = name in samples or len(samples) < room or name in typist.kinds
                if has_room and record[name] is not None and record[name] == record[name]:
                    samples[name].append(record[name])
        return samples

    def _settle(self, samples: dict[str, list[Any]]) -> None:
        typist, only_text, others = self.typist, dict[str, Values](), dict[str, Values]()
        for name in filter(typist.is_read, samples):
            if not (sample := samples[name][:SAMPLE_ROWS]):
                continue
            types = set(map(type, sample))
            if types == {bool}:
                typist.kinds.setdefault(name, "flag")
            column = _as_text(sample) if str in types else np.zeros(1)
            is_text = types == {str} and not any(map(cells.DECIMAL.fullmatch, sample[:100]))
            (only_text if is_text else others)[name] = column
        # Where a source quotes even its decimals and has no bare number, quotes say nothing.
        types = {type(sample[0]) for sample in samples.values() if sample}
        quotes_all = not typist.readings and types <= {str, bool}
        quotes_all &= any(not isinstance(column, np.ndarray) for column in others.values())
        typist.settle(others, declared_text=False)
        typist.settle(only_text, declared_text=not quotes_all)

    def _convert(self, record: Flat) -> str | None:
        """Turn the values of dense keys into numbers and dates in place, or say what is wrong."""
        readings = self.typist.readings
        for name, value in record.items():
            reading = readings.get(name) or (None if type(value) is str else _NUMBER)
            if reading is None or value is None:
                continue
            is_date = reading.kind in dates.CYCLES
            is_plain = type(value) in (float, int) and abs(value) <= cells.HUGE and not is_date
            if not is_plain and values.is_dense(reading.kind) and self.typist.is_read(name):
                try:
                    number = reading.converter()(value)
                except cells.CellError as error:
                    return f"column {name!r}: {error}"
                if fault := self.typist.too_large(number):
                    return f"column {name!r}: {fault}"
                record[name] = (
                    None if math.isnan(number) else dates.moment(number) if is_date else number
                )
        return None


def _loaded(line: bytes) -> tuple[Any, Flat]:
    if line.lstrip()[:1] == b"[":
        raise InputError(f"{_ONE_TO_A_LINE}: this is an array, which jq -c '.[]' turns into lines")
    try:
        loaded = json.loads(line.decode())
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"{_ONE_TO_A_LINE}: {getattr(error, 'msg', error)}") from None
    return loaded, flattened(loaded)


def _present(column: Values, kind: Kind | None) -> list[Any]:
    """A column's texts, or else one value that shows its type."""
    if not isinstance(column, np.ndarray):
        return [text for text in column.to_pylist() if text is not None]
    return [] if np.isnan(column).all() else [True if kind == "flag" else 0]


def _as_text(items: list[Any]) -> Values:
    return arrow.texts(item if type(item) is str else cells.level_of(item) or "" for item in items)
