"""Delimited text: where its records and fields end, and finding its separator and header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamopt.data import cells
from streamopt.data.columns import MAX_COLUMNS, folded, tidy
from streamopt.data.readers.formats import MAX_RECORD_BYTES, Format
from streamopt.errors import InputError

_SEPARATORS = "\t;|,"
_LOOKED_AT = 100
_UNNAMED = re.compile(r"column\d+")
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+'


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quotes: bool = True
    names: Sequence[str] = ()
    # The places of the columns that hold numbers, which help to tell a row from quoted text.
    numeric: Sequence[int] = ()

    @cached_property
    def _field(self) -> re.Pattern[bytes]:
        mark = re.escape(self.separator).encode()
        pad = b"" if self.separator == " " else b" *+"
        return re.compile(rb'(?:%s(%s")%s|(?!%s")([^%s\n]*+))' % (pad, _QUOTED, pad, pad, mark))

    def fields(self, record: bytes) -> list[bytes] | None:
        """A record's fields without their quotes, or None if its quoting is broken."""
        mark = self.separator.encode()
        record = record.rstrip(b"\r\n")
        if not self.quotes or b'"' not in record:
            return record.split(mark)
        found, at = [], 0
        while field := self._field.match(record, at):
            found.append(field[1][1:-1].replace(b'""', b'"') if field[1] else field[2])
            at = field.end() + 1
            if at > len(record):
                return found
            if record[at - 1 : at] != mark:
                break
        return None

    def is_row(self, line: bytes) -> bool:
        """Whether a line has a row's number of fields, and numbers where a row has them."""
        fields = self.fields(line)
        if fields is None or len(fields) != len(self.names):
            return False
        texts = [fields[place].decode(errors="replace").strip() for place in self.numeric]
        present = [text for text in texts if not cells.is_missing(text)]
        return (bool(present) or not self.numeric) and all(map(cells.readings, present))

    def odd_records(self, data: bytes, start: int, final: bool) -> Iterator[tuple[int, int | None]]:
        """The start and end of each record that is not one plainly quoted line.

        An end of None means that more bytes are needed to tell, and nothing follows it.
        """
        if not self.quotes or data.find(b'"', start) < 0:
            return
        from streamopt.data.readers.quotes import first_odd_line

        view = np.frombuffer(data, np.uint8)
        while (start := first_odd_line(view, start, ord(self.separator))) < len(data):
            stop = self._end(data, start, final)
            yield start, stop
            if stop is None:
                return
            start = stop

    def _end(self, data: bytes, start: int, final: bool) -> int | None:
        """A record whose quote is not properly closed ends with its first line."""
        limit = min(len(data), start + MAX_RECORD_BYTES)
        is_all = final or limit == start + MAX_RECORD_BYTES
        line_end = data.find(b"\n", start) + 1
        if not line_end:
            return len(data) if final else None
        if self.fields(data[start:line_end]) is not None:
            return line_end
        next_end = data.find(b"\n", line_end) + 1 or (len(data) if final else 0)
        is_full = data.count(self.separator.encode(), start, line_end) >= len(self.names) - 1
        if next_end and self.numeric and is_full and self.is_row(data[line_end:next_end]):
            return line_end
        at, mark = start, self.separator.encode()
        while (field := self._field.match(data, at, limit)) and data[
            field.end() : field.end() + 1
        ] == mark:
            at = field.end() + 1
        rest = data[field.end() : field.end() + 2] if field else b""
        if field and (ending := re.match(rb"\r?\n", rest)):
            return field.end() + ending.end()
        if rest not in (b"", b"\r"):
            return line_end
        if not is_all:
            return None
        return len(data) if field and final and limit == len(data) else line_end

    def split(self, data: bytes, final: bool = True) -> list[bytes]:
        """The whole records in some bytes, without their last line feeds."""
        records, at, end = [], 0, len(data) if final else data.rfind(b"\n") + 1
        for start, stop in self.odd_records(data, 0, final):
            if stop is None:
                end = start
                break
            records += [*lines_of(data[at:start]), data[start:stop].removesuffix(b"\n")]
            at = stop
        return records + lines_of(data[at:end])


def lines_of(data: bytes) -> list[bytes]:
    return data.removesuffix(b"\n").split(b"\n") if data else []


def find_dialect(
    head: bytes, format: Format, is_tsv: bool, wanted: Collection[str], source: str
) -> tuple[Dialect, int, bool]:
    """The dialect of a file that starts with `head`, how many lines come before its first row,
    and whether it is certain. A line that holds one of the `wanted` names is the header.
    """
    wanted = {folded(name) for name in [*wanted, *format.names]}
    separators = format.separator or ("\t" if is_tsv and b"\t" in head else _SEPARATORS)
    readings = [_read(head, Dialect(separator), format.quotes) for separator in separators]
    dialect, records, rows = max(readings, key=lambda reading: _fitness(reading[2], wanted))
    has_header = format.header
    at = (
        None
        if has_header is False
        else next((i for i, row in enumerate(rows) if _names_any(row, wanted)), None)
    )
    is_certain = at is not None
    if at is None:
        is_certain = (
            has_header is False or bool(format.names) or any(map(_UNNAMED.fullmatch, wanted))
        )
        at = _first_full(rows) if has_header or not is_certain else 0
        if has_header is None:
            has_header = not is_certain and not _is_data(rows[at : at + 2])
        at = at if has_header else 0
    else:
        has_header = True
    width = _usual_width(rows[at + has_header :]) or len(rows[at] if rows else ())
    if max(width, len(rows[at] if rows else ())) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns")
    names = list(format.names or (rows[at] if has_header and rows else [""] * width))
    while len(names) > width and not names[-1]:
        names.pop()
    names = [tidy(name) or f"column{place}" for place, name in enumerate(names, 1)]
    skipped = sum(record.count(b"\n") + 1 for record in records[: at + has_header])
    return replace(dialect, names=names), skipped, is_certain


def _read(
    head: bytes, dialect: Dialect, quotes: bool | None
) -> tuple[Dialect, list[bytes], list[list[str]]]:
    if quotes is None and dialect.separator == "\t" and b"\t" in head:
        # Tab-separated text often has no quoting, so that a quotation mark is just a character.
        quotes = all(dialect.fields(record) is not None for record in dialect.split(head, False))
    dialect = replace(dialect, quotes=quotes is not False)
    start = b"\n".join(head.split(b"\n", 10 * _LOOKED_AT)[: 10 * _LOOKED_AT])
    records = dialect.split(start)[:_LOOKED_AT]
    rows = [
        [
            field.decode(errors="replace").strip()
            for field in (dialect.fields(record) or [])[: MAX_COLUMNS + 1]
        ]
        for record in records
    ]
    return dialect, records, rows


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in reversed(rows) if any(row))
    return widths.most_common(1)[0][0] if widths else 0


def _fitness(rows: list[list[str]], wanted: set[str]) -> tuple[bool, int]:
    width = _usual_width(rows)
    has_header = any(len(row) > 1 and _names_any(row, wanted) for row in rows[:20])
    return has_header, sum(len(row) == width for row in rows) if width > 1 else 0


def _names_any(row: list[str], wanted: set[str]) -> bool:
    """Whether a row is a header that holds one of the wanted names."""
    found = wanted.intersection(map(folded, row))
    if not found or not all(map(cells.readings, found)):
        return bool(found) and (len(wanted) == 1 or len(row) < 2 or sum(map(bool, row)) > 1)
    # A name such as "3" may as well be a value.
    return len(set(row)) == len(row) and all(
        cell.isdigit() or not cells.readings(cell) for cell in row
    )


def _first_full(rows: list[list[str]]) -> int:
    """The first row that is neither blank nor a title."""
    width = _usual_width(rows)
    full = (
        at
        for at, row in enumerate(rows)
        if sum(map(bool, row)) > width / 2 and len(row) >= width - 1
    )
    return next(full, 0)


def _is_data(rows: list[list[str]]) -> bool:
    """Whether the first of two rows has numbers, and just where the second has them."""
    if not rows:
        return False
    pairs = [
        pair
        for pair in zip(rows[0], rows[-1], strict=False)
        if not any(map(cells.is_missing, pair))
    ]
    numbers = [(bool(cells.readings(a)), bool(cells.readings(b))) for a, b in pairs]
    return any(a for a, _ in numbers) and all(a == b for a, b in numbers)
