"""CSV and TSV records to tables. Arrow parses; anything it would misread is set right first."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyarrow import csv

from streamopt.data import arrow, cells
from streamopt.data.readers.dialect import Dialect
from streamopt.data.readers.typist import Typist, placed
from streamopt.data.table import Table
from streamopt.data.values import SAMPLE_ROWS, Faults, Values

_BLOCK_BYTES = 1 << 18


class DelimitedReader:
    def __init__(self, typist: Typist, dialect: Dialect, threads: bool) -> None:
        self.typist, self.dialect, self._threads = typist, dialect, threads

    def prime(self, records: list[bytes]) -> None:
        """Settle the columns from the first records."""
        good = self._regular(records[:SAMPLE_ROWS])[0]
        self.typist.settle(self._columns(b"\n".join(good), len(good), typed=False) or {}, False)
        kinds = self.typist.kinds
        numeric = [at for at, name in enumerate(self.dialect.names) if kinds.get(name) == "number"]
        self.dialect = replace(self.dialect, numeric=numeric)

    def read_lines(self, data: bytes, rows: int) -> Table | None:
        """Read lines that are each a record, or give None if some need a closer look."""
        columns = self._columns(data, rows, typed=True, block=_BLOCK_BYTES)
        if columns is None:
            return None
        table, faults = self.typist.table(columns, rows, declared_text=False)
        return None if faults else table

    def read_records(self, records: list[bytes], places: list[int]) -> tuple[Table, Faults]:
        good, faults = self._regular(records)
        data, rows = b"\n".join(good), len(good)
        columns = self._columns(data, rows, typed=True) or self._columns(data, rows, typed=False)
        result = self.typist.table(columns or {}, rows, declared_text=False)
        kept = [place for at, place in enumerate(places) if at not in faults]
        return placed(result, kept, {places[at]: fault for at, fault in faults.items()})

    def is_header(self, record: bytes) -> bool:
        """Whether a record repeats the header, as where files were joined end to end."""
        fields = [field.decode(errors="replace") for field in self.dialect.fields(record) or ()]
        return self.typist.respell([field.strip("\ufeff ") for field in fields]) == list(
            self.dialect.names
        )

    def _regular(self, records: list[bytes]) -> tuple[list[bytes], Faults]:
        """The records that have the right fields, written so that Arrow reads them rightly."""
        mark, width = self.dialect.separator.encode(), len(self.dialect.names)
        good, faults = [], {}
        for at, record in enumerate(records):
            record = record.removesuffix(b"\r")
            if record.count(mark) == width - 1 and not (
                b'"' in record or b"\r" in record or b"\n" in record
            ):
                good.append(record)
                continue
            fields = self.dialect.fields(record)
            while fields and len(fields) > width and not fields[-1].strip():
                fields.pop()
            if fields is None:
                faults[at] = (
                    "a quote is not closed properly (--no-quotes reads quotes as plain text)"
                )
            elif len(fields) != width:
                faults[at] = f"{len(fields)} fields where {width} are expected"
            else:
                good.append(mark.join(b'"%s"' % field.replace(b'"', b'""') for field in fields))
        return good, faults

    def _columns(
        self, data: bytes, rows: int, typed: bool, block: int = 0
    ) -> dict[str, Values] | None:
        """Without a `block` size, the data must come from `_regular`."""
        typist = self.typist
        names = [
            name for name in self.dialect.names if typist.is_read(name) or name == typist.id_column
        ]
        names = names or list(self.dialect.names[:1])
        if not rows:
            return {name: arrow.texts([]) for name in names}
        decimal, numeric = self._numeric(names) if typed else (".", set())
        with suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(
                    column_names=self.dialect.names,
                    use_threads=self._threads and len(data) > block > 0,
                    block_size=max(block, 16 * len(data) // rows) if block else len(data) + 1,
                ),
                csv.ParseOptions(
                    delimiter=self.dialect.separator,
                    quote_char='"' if self.dialect.quotes or not block else False,
                    newlines_in_values=not block,
                ),
                csv.ConvertOptions(
                    column_types={
                        name: pa.float64() if name in numeric else arrow.TEXT for name in names
                    },
                    include_columns=names,
                    null_values=list(cells.NO_LEVEL),
                    decimal_point=decimal,
                    check_utf8=False,
                ),
            )
            if table.num_rows == rows:
                return {
                    name: _values(column) for name, column in zip(names, table.columns, strict=True)
                }
        return None

    def _numeric(self, names: list[str]) -> tuple[str, set[str]]:
        """A decimal mark, and the columns that Arrow can read as numbers with it."""
        readings = self.typist.readings
        marks = {
            name: reading.decimal
            for name in names
            if (reading := readings.get(name))
            and reading.kind == "number"
            and not reading.may_be_code
            and name != self.typist.id_column
        }
        decimal = "," if "," in marks.values() else "."
        return decimal, {name for name, mark in marks.items() if mark == decimal}


def _values(column: Any) -> Values:
    column = arrow.joined(column)
    return column if column.type == arrow.TEXT else arrow.numbers(column)
