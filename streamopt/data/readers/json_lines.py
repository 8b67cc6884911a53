"""JSON Lines to tables: by Arrow while records keep one shape, and one by one otherwise."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from streamopt.data import arrow, cells, dates, values
from streamopt.data.columns import require
from streamopt.data.readers.typist import Typist, placed
from streamopt.data.records import MAX_DEPTH, flattened, respelled
from streamopt.data.table import Table
from streamopt.data.typed import arrow_leaves
from streamopt.data.values import SAMPLE_ROWS, Faults, Reading, Values
from streamopt.errors import InputError

# A shape is the name of a scalar type, a dict of shapes, or a list of one shape.
Shape = Any

_TYPES = {"null": pa.null(), "number": pa.float64(), "bool": pa.bool_(), "text": arrow.TEXT}
_SHAPES = {type(None): "null", int: "number", float: "number", bool: "bool", str: "text"}
_SHAPE_ROWS = 200
# Keys past this many more than a record holds are open-ended, and have no settled kind.
_SPARE_KEYS = 1024
_NUMBER = Reading("number")


class JsonReader:
    def __init__(self, typist: Typist, shape: Shape, threads: bool) -> None:
        self.typist, self.shape, self._threads = typist, shape, threads

    def prime(self, records: list[bytes]) -> None:
        """Settle the keys of the first records."""
        flat = self._load(records[:SAMPLE_ROWS])[0]
        self._settle(flat)
        if len(flat) >= 2:
            keys = {key: None for record in flat for key in record}
            required = self.typist.required
            if self.typist.is_closed and not any(name in keys for name in required):
                require(required, keys, self.typist.source)
            if not required and self.typist.columns.target not in keys:
                require(self.typist.columns.roles.values(), keys, self.typist.source)

    def read_lines(self, data: bytes, rows: int) -> Table | None:
        """Read lines of the known shape, or give None if some need a closer look."""
        view = np.frombuffer(data, np.uint8)
        if (
            not self.shape
            or view[0] != ord("{")
            or (view[1:][view[:-1] == ord("\n")] != ord("{")).any()
        ):
            return None
        schema = pa.schema(list(_arrow_type(self.shape)))
        try:
            parsed = arrow_json.read_json(
                pa.BufferReader(data),
                arrow_json.ReadOptions(use_threads=self._threads, block_size=1 << 19),
                arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
        except pa.ArrowException:
            return None
        named = zip(parsed.column_names, parsed.columns, strict=True)
        leaves = {
            leaf.strip(): part
            for name, column in named
            for leaf, part in arrow_leaves(name, column, False)
        }
        leaves = dict(zip(self.typist.respell(leaves), leaves.values(), strict=True))
        if parsed.num_rows != rows or not all(
            self._is_settled(n, column) for n, (column, _) in leaves.items()
        ):
            return None
        blank = {name: np.full(rows, np.nan) for name in self.typist.columns.roles.values()}
        table, faults = self.typist.table(
            blank | {n: column for n, (column, _) in leaves.items()}, rows, True
        )
        return None if faults else replace(table, ragged=True, ids=self._ids(table.ids, rows))

    def _is_settled(self, name: str, column: Values) -> bool:
        """Whether Arrow's values are what reading one record at a time would give."""
        kind = self.typist.kinds.get(name)
        if isinstance(column, np.ndarray) and (
            name == self.typist.id_column or kind not in (None, "number", "flag", "count")
        ):
            is_whole = (
                column.dtype != bool
                and not (np.abs(column) >= 2**53).any()
                and not (column % 1 > 0).any()
            )
            return is_whole and kind not in dates.CYCLES
        is_known = name in self.typist.readings or not self.typist.is_read(name)
        return is_known or values.first_present(column) is None

    def _ids(self, ids: Values | None, rows: int) -> Values | None:
        if self.typist.id_column is None:
            return None
        return (
            arrow.texts([""] * rows)
            if ids is None
            else values.levels(ids)
            if isinstance(ids, np.ndarray)
            else ids
        )

    def read_records(self, records: list[bytes], places: list[int]) -> tuple[Table, Faults]:
        flat, faults = self._load(records)
        self._settle(flat)
        typist = self.typist
        beside = [
            *typist.columns.roles.values(),
            *([] if typist.id_column is None else [typist.id_column]),
        ]
        columns = {name: _as_text([record.get(name) for record in flat]) for name in beside}
        table, problems = typist.table(columns, len(flat), declared_text=True)
        for row, record in enumerate(flat):
            for name in beside:
                if name not in typist.required:
                    record.pop(name, None)
            if problem := self._convert(record):
                problems.setdefault(row, problem)
        table = replace(table, columns={}, records=flat, kinds=dict(typist.kinds), ragged=True)
        kept = [place for at, place in enumerate(places) if at not in faults]
        return placed((table, problems), kept, {places[at]: fault for at, fault in faults.items()})

    def _load(self, records: list[bytes]) -> tuple[list[dict[str, Any]], Faults]:
        flat, faults, nested = [], {}, list[Any]()
        known = {*self.typist.named, *self.typist.kinds}
        spellings = (
            self.typist.named
            if len(known) > _SPARE_KEYS // 4
            else [*self.typist.named, *self.typist.kinds]
        )
        for at, line in enumerate(records):
            try:
                loaded = json.loads(line.decode())
                if not isinstance(loaded, dict):
                    raise InputError("each line must be one JSON object")
                record = flattened(loaded)
            except RecursionError:
                faults[at] = f"the record is nested more than {MAX_DEPTH} deep"
            except InputError as error:
                faults[at] = str(error)
            except ValueError as error:
                faults[at] = f"not a JSON object on one line: {getattr(error, 'msg', error)}"
            else:
                flat.append(record if known.issuperset(record) else respelled(record, spellings))
                if len(nested) < _SHAPE_ROWS or (
                    len(nested) < 2 * _SHAPE_ROWS and not known.issuperset(record)
                ):
                    nested.append(loaded)
        self._reshape(nested, flat)
        return flat, faults

    def _reshape(self, nested: list[Any], flat: list[dict[str, Any]]) -> None:
        shape = self.shape or {}
        for record in nested:
            shape = _merged(shape, record)
        # Columns would waste time and memory where each record has few of the keys.
        usual = sum(map(len, flat[:_SHAPE_ROWS])) / max(1, len(flat[:_SHAPE_ROWS]))
        self.shape = shape if len(flattened(shape)) <= 4 * usual + 16 else None

    def _settle(self, flat: list[dict[str, Any]]) -> None:
        typist = self.typist
        room = _SPARE_KEYS + max(map(len, flat), default=0) - len(typist.readings)
        samples: dict[str, list[Any]] = defaultdict(list)
        for record in flat:
            for name in (name for name in record if name not in typist.readings):
                has_room = name in samples or len(samples) < room or name in typist.kinds
                if record[name] is not None and has_room and typist.is_read(name):
                    samples[name].append(record[name])
        for name, sample in samples.items():
            types = set(map(type, sample[:SAMPLE_ROWS]))
            if types == {bool}:
                typist.kinds.setdefault(name, "flag")
            column = _as_text(sample[:SAMPLE_ROWS]) if str in types else np.zeros(1)
            typist.settle({name: column}, declared_text=types == {str})

    def _convert(self, record: dict[str, Any]) -> str | None:
        """Turn the values of dense keys into numbers and dates in place, or say what is wrong."""
        readings = self.typist.readings
        for name, value in record.items():
            is_text = type(value) is str
            reading = readings.get(name) or (None if is_text else _NUMBER)
            is_plain = type(value) in (float, int) and -1e300 < value < 1e300
            if reading is None or value is None or (is_plain and reading.kind not in dates.CYCLES):
                continue
            if values.is_dense(reading.kind) and self.typist.is_read(name):
                try:
                    number = reading.converter()(value)
                except cells.CellError as error:
                    return f"column {name!r}: {error}"
                is_date = reading.kind in dates.CYCLES
                record[name] = (
                    None if math.isnan(number) else dates.moment(number) if is_date else number
                )
        return None


def _as_text(items: list[Any]) -> Values:
    return arrow.texts(item if type(item) is str else cells.level_of(item) or "" for item in items)


def _merged(shape: Shape, value: Any) -> Shape:
    """A shape that also fits `value`. Where the two disagree, the first stays."""
    if isinstance(value, dict) and (shape == "null" or isinstance(shape, dict)):
        fields = {} if shape == "null" else shape
        return fields | {key: _merged(fields.get(key, "null"), item) for key, item in value.items()}
    if isinstance(value, list) and (shape == "null" or isinstance(shape, list)):
        return [_merged("null" if shape == "null" else shape[0], value[0] if value else None)]
    return _SHAPES[type(value)] if shape == "null" else shape


def _arrow_type(shape: Shape) -> Any:
    if isinstance(shape, dict):
        return pa.struct(
            [(key.encode(errors="replace"), _arrow_type(part)) for key, part in shape.items()]
        )
    return pa.list_(_arrow_type(shape[0])) if isinstance(shape, list) else _TYPES[shape]
