"""Writing tables and showing text, so that users' text stays text."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import IO, Any, Self

import numpy as np

from streamopt.data.readers.formats import COMPRESSED, format_of
from streamopt.errors import SettingsError

OUTPUT_FORMATS = ("csv", "tsv", "jsonl", "parquet")
_UNWRITTEN = (*COMPRESSED, ".zip", ".json", ".xlsx")

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# Control characters, line separators, surrogates, and the marks that reorder text.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def terminal_safe(text: object) -> str:
    """Text with its control characters spelled out. Give rich the result as `Text`, not markup."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def neutralised(cell: str) -> str:
    """A CSV cell with an apostrophe before it if a spreadsheet would take it for a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def output_format(path: object) -> str:
    """The format that an output file's name asks for, which is CSV unless it says otherwise."""
    format = format_of(path) or "csv"
    # Such a file would not hold what its name promises.
    if format not in OUTPUT_FORMATS or str(path).lower().endswith(_UNWRITTEN):
        raise SettingsError(f"cannot write {path}: name it .csv, .tsv, .jsonl or .parquet")
    return format


def table_bytes(columns: Mapping[str, Any], format: str, header: bool = True) -> bytes:
    """Columns (arrays or lists) as CSV, TSV or JSON Lines. Numbers keep every digit."""
    import pyarrow.compute as pc

    from streamopt.data import arrow

    if format not in OUTPUT_FORMATS[:3]:
        raise SettingsError(f"cannot write text in the format {format!r}")
    is_json, mark = format == "jsonl", "\t" if format == "tsv" else ","
    parts = []
    for place, (name, column) in enumerate(columns.items()):
        before = ("," if place else "{") + f"{_json_cell(name)}:" if is_json else mark * bool(place)
        parts += [arrow.texts([before])[0], _cells(_to_arrow(column), is_json)]
    lines = pc.binary_join_element_wise(*parts, *arrow.texts(["}\n" if is_json else "\n", ""]))
    title = mark.join(map(_csv_cell, columns)) + "\n" if header and not is_json else ""
    return title.encode(errors="replace") + arrow.used_bytes(lines).tobytes()


def _to_arrow(column: Any) -> Any:
    import pyarrow as pa

    from streamopt.data import arrow

    if isinstance(column, np.ndarray) and column.dtype.kind in "fiub":
        return arrow.from_numbers(column)
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return arrow.joined(column)
    items = column.tolist() if isinstance(column, np.ndarray) else list(column)
    return arrow.texts(items) if all(type(item) is str for item in items) else pa.array(items)


def _cells(column: Any, is_json: bool) -> Any:
    import pyarrow as pa

    from streamopt.data import arrow

    is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    if is_number and np.isfinite(arrow.numbers(column)).all():
        return column.cast(arrow.TEXT)
    if pa.types.is_null(column.type):
        column = column.cast(arrow.TEXT)
    found, places = arrow.distinct(column)
    return arrow.take(arrow.texts(map(_json_cell if is_json else _csv_cell, found)), places)


def _json_cell(value: Any) -> str:
    is_finite = not isinstance(value, float) or math.isfinite(value)
    text = json.dumps(value if is_finite else None, ensure_ascii=False, default=str)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _csv_cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool | int | float):
        return str(value).lower()
    text = neutralised(str(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


class TableWriter:
    """Appends columns to an open binary file, which it leaves open."""

    def __init__(self, file: IO[bytes], format: str) -> None:
        self._file, self._format = file, format
        self._parquet: Any = None
        self._is_first = True

    def write(self, columns: Mapping[str, Any]) -> None:
        if self._format == "parquet":
            self._write_parquet(columns)
        else:
            data = table_bytes(columns, self._format, header=self._is_first)
            if self._file.isatty():
                rows = (line.split("\t") for line in data.decode().split("\n"))
                data = "\n".join("\t".join(map(terminal_safe, row)) for row in rows).encode()
            self._file.write(data)
        self._is_first = False

    def _write_parquet(self, columns: Mapping[str, Any]) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        table = pa.Table.from_arrays(
            [_to_arrow(column) for column in columns.values()], list(columns)
        )
        if self._parquet is None:
            self._parquet = parquet.ParquetWriter(self._file, table.schema)
        self._parquet.write_table(table)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._parquet is not None:
            self._parquet.close()
