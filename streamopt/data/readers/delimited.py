"""CSV and TSV records to tables. Anything that Arrow would misread is set right first."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyarrow import csv

from streamopt.data import arrow, cells
from streamopt.data.readers.dialect import Dialect
from streamopt.data.readers.formats import KERNEL_BYTES
from streamopt.data.readers.typist import Typist, placed
from streamopt.data.table import Table
from streamopt.data.values import SAMPLE_ROWS, Faults, Values

_QUOTE, _RETURN, _NEWLINE = b'"\r\n'
_BLOCK_BYTES = 1 << 19


class DelimitedReader:
    def __init__(self, typist: Typist, dialect: Dialect, threads: bool) -> None:
        self.typist, self.dialect, self._threads = typist, dialect, threads
        self._bytes = 0

    def prime(self, records: list[bytes]) -> None:
        """Settle the columns from the first records."""
        good = self._regular(records[:SAMPLE_ROWS])[0]
        self.typist.settle(self._columns(b"\n".join(good), len(good), typed=False) or {}, False)
        kinds = self.typist.kinds
        numeric = [at for at, name in enumerate(self.dialect.names) if kinds.get(name) == "number"]
        self.dialect = replace(self.dialect, numeric=numeric)

    def read_lines(self, data: bytes, rows: int) -> Table | None:
        """Read lines that are each a record, or give None if some need a closer look."""
        self._bytes += len(data)
        is_large = self._bytes >= KERNEL_BYTES and len(self.dialect.names) > 1
        if is_large and (table := self._plain(data, rows)):
            return table
        columns = self._columns(data, rows, typed=True, as_lines=True)
        return None if columns is None else self.typist.flawless(columns, rows, declared_text=False)

    def read_records(self, records: list[bytes], places: list[int]) -> tuple[Table, Faults]:
        good, faults = self._regular(records)
        data, rows = b"\n".join(good), len(good)
        columns = self._columns(data, rows, typed=True) or self._columns(data, rows, typed=False)
        table, faults = placed(self.typist.table(columns or {}, rows, False), places, faults)
        # Files joined end to end repeat their header.
        by_place = dict(zip(places, records, strict=True)) if faults else {}
        return table, {
            at: fault for at, fault in faults.items() if not self._is_header(by_place[at])
        }

    def _is_header(self, record: bytes) -> bool:
        fields = [field.decode().strip("\ufeff ") for field in self.dialect.fields(record) or ()]
        names = list(self.dialect.names)
        return len(fields) == len(names) and self.typist.respell(fields) == names

    def _plain(self, data: bytes, rows: int) -> Table | None:
        from streamopt.data.readers.plain import split_plain

        names = self._wanted()
        decimal, numbers = self._numbers(names)
        numeric = [name for name in names if name in numbers and name not in self.typist.roles]
        texts = [name for name in names if name not in numbers or name in self.typist.roles]
        if not (parts := split_plain(data, rows, self.dialect, decimal, numeric, texts)):
            return None
        columns = dict(zip(texts, parts[1], strict=True))
        if not (table := self.typist.flawless(columns, rows, declared_text=False)):
            return None
        found = {**table.columns, **dict(zip(numeric, parts[0].T, strict=True))}
        return replace(
            table,
            columns={name: found[name] for name in names if name in found},
            kinds={**table.kinds, **{name: self.typist.kinds[name] for name in numeric}},
            matrix=parts[0],
            matrix_names=numeric,
        )

    def _regular(self, records: list[bytes]) -> tuple[list[bytes], Faults]:
        """The records that have the right fields, written so that Arrow reads them rightly."""
        mark, width = self.dialect.separator.encode(), len(self.dialect.names)
        good, faults = [], {}
        for at, record in enumerate(records):
            record = record.removesuffix(b"\r")
            is_simple = not (_QUOTE in record or _RETURN in record or _NEWLINE in record)
            if is_simple and record.count(mark) == width - 1:
                good.append(record)
                continue
            fields = self.dialect.fields(record)
            while fields and len(fields) > width and not fields[-1].strip():
                fields.pop()
            if fields is None:
                faults[at] = "a quote is not closed properly (--no-quotes reads quotes as text)"
            elif len(fields) != width:
                found = "1 field" if len(fields) == 1 else f"{len(fields)} fields"
                faults[at] = f"{found} where {width} are expected"
            else:
                good.append(mark.join([b'"%s"' % field.replace(b'"', b'""') for field in fields]))
        return good, faults

    def _columns(
        self, data: bytes, rows: int, typed: bool, as_lines: bool = False
    ) -> dict[str, Values] | None:
        """Unless it is read `as_lines`, the data must come from `_regular`."""
        names = self._wanted() or list(self.dialect.names[:1])
        if not rows:
            return {name: arrow.texts([]) for name in names}
        decimal, numbers = self._numbers(names) if typed else (".", set())
        block = max(_BLOCK_BYTES, 16 * len(data) // rows) if as_lines else len(data) + 1
        reading = csv.ReadOptions(
            column_names=self.dialect.names,
            use_threads=self._threads and len(data) > block,
            block_size=min(block, 2**31 - 1),
        )
        parsing = csv.ParseOptions(
            delimiter=self.dialect.separator,
            quote_char='"' if self.dialect.quotes or not as_lines else False,
            newlines_in_values=not as_lines,
        )
        converting = csv.ConvertOptions(
            column_types={name: pa.float64() if name in numbers else arrow.TEXT for name in names},
            include_columns=names,
            null_values=list(cells.NO_LEVEL),
            decimal_point=decimal,
            check_utf8=False,
        )
        try:
            table = csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        columns = zip(names, table.columns, strict=True)
        return {name: _values(column) for name, column in columns} if len(table) == rows else None

    def _wanted(self) -> list[str]:
        typist = self.typist
        return [
            name for name in self.dialect.names if typist.is_read(name) or name == typist.id_column
        ]

    def _numbers(self, names: list[str]) -> tuple[str, set[str]]:
        """A decimal mark, and the columns that can be parsed as numbers with it at once."""
        marks = {
            name: reading.decimal
            for name in names
            if (reading := self.typist.readings.get(name)) and name != self.typist.id_column
            if reading.kind == "number" and not reading.may_be_code
        }
        decimal = "," if "," in marks.values() else "."
        return decimal, {name for name, mark in marks.items() if mark == decimal}


def _values(column: Any) -> Values:
    column = arrow.joined(column)
    return column if column.type == arrow.TEXT else arrow.numbers(column)
