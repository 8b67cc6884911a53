"""Finding a delimited file's separator and header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from streamopt.data import cells
from streamopt.data.columns import MAX_COLUMNS, folded, tidy
from streamopt.data.readers.dialect import Dialect
from streamopt.data.readers.formats import Format
from streamopt.errors import InputError

Row = list[str]

# In order of preference: a comma is the likeliest to be part of a value.
_SEPARATORS = "\t;|,"
_LOOKED_AT = 50
_UNNAMED = re.compile(r"column\d+")


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    # The lines before the first row, and the header's own bytes if there is one.
    lines: int
    raw: bytes | None = None
    # More lines could not change the finding.
    is_certain: bool = True
    has_row_labels: bool = False


def find_header(
    head: bytes, format: Format, is_tsv: bool, wanted: Collection[str], source: str
) -> Header:
    """A line that holds one of the `wanted` names is the header. Otherwise looks decide."""
    wanted = {folded(name) for name in [*wanted, *format.names]}
    separators = format.separator or ("\t" if is_tsv and b"\t" in head else _SEPARATORS)
    present = [separator for separator in separators if separator.encode() in head]
    trials = [_read(head, Dialect(each), format.quotes) for each in present or separators[-1]]
    dialect, records, rows = max(trials, key=lambda trial: _fitness(trial[2], wanted))
    if max(map(len, rows)) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns")
    at, is_certain = _header_place(rows, format, wanted)
    body = 0 if at is None else at + 1
    width = _usual_width(rows[body:]) or len(rows[body - 1])
    given = list(format.names or ([""] * width if at is None else rows[at]))
    while len(given) > width and not given[-1]:
        given.pop()
    names = [tidy(name) or f"column{place}" for place, name in enumerate(given, 1)]
    if not names:
        raise InputError(f"{source}, line 1: a quote is not closed properly (see --no-quotes)")
    lines = sum(record.count(b"\n") + 1 for record in records[:body])
    raw = None if at is None else records[at]
    return Header(
        replace(dialect, names=names), lines, raw, is_certain, at is not None and not given[0]
    )


def _header_place(rows: list[Row], format: Format, wanted: set[str]) -> tuple[int | None, bool]:
    """Which row is the header, if any is, and whether that is certain."""
    if format.header is False:
        return None, True
    width = _usual_width(rows)
    at = next((at for at, row in enumerate(rows) if _is_full(row, width)), 0)
    named = [
        place
        for place, row in enumerate(rows)
        # Further down, a wanted name may be just a value.
        if _names_any(row, wanted) and (place <= at or not _is_data(rows[place : place + 2]))
    ]
    if named:  # A title may name the target too.
        return next((place for place in named if _is_full(rows[place], width)), named[0]), True
    if format.header:
        return at, bool(format.names)
    if format.names or any(map(_UNNAMED.fullmatch, wanted)):
        return None, True
    return None if _is_data(rows[at : at + 2]) else at, False


def _read(
    head: bytes, dialect: Dialect, quotes: bool | None
) -> tuple[Dialect, list[bytes], list[Row]]:
    if quotes is None and dialect.separator == "\t":
        # Tab-separated text often has no quoting, so that a quotation mark is just a character.
        quotes = all(dialect.fields(record) is not None for record in dialect.split(head, False))
    dialect = replace(dialect, quotes=quotes is not False)
    lines = head.split(b"\n", 10 * _LOOKED_AT)[: 10 * _LOOKED_AT]
    records = dialect.split(b"\n".join(lines))[:_LOOKED_AT]
    fields = ((dialect.fields(record) or [])[: MAX_COLUMNS + 1] for record in records)
    rows = [[cell.decode(errors="replace").strip() for cell in row] for row in fields]
    return dialect, records, rows


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in reversed(rows) if any(row))
    return widths.most_common(1)[0][0] if widths else 0


def _fitness(rows: list[Row], wanted: set[str]) -> tuple[bool, int]:
    width = _usual_width(rows)
    has_header = any(len(row) > 1 and _names_any(row, wanted) for row in rows[:20])
    return has_header, sum(len(row) == width for row in rows) if width > 1 else 0


def _names_any(row: Row, wanted: set[str]) -> bool:
    """Whether a row holds one of the wanted names as a header would."""
    found = wanted.intersection(map(folded, row))
    if not found or not all(map(cells.readings, found)):
        return bool(found)
    # A name such as "3" may as well be a value.
    return len(set(row)) == len(row) and all(
        cell.isdigit() or not cells.readings(cell) for cell in row
    )


def _is_full(row: Row, width: int) -> bool:
    """Whether a row is neither blank nor a title."""
    return sum(map(bool, row)) > width / 2 and len(row) >= width - 1


def _is_data(rows: list[Row]) -> bool:
    """Whether the first of two rows has numbers, and just where the second has them."""
    pairs = zip(rows[0], rows[-1] if any(rows[-1]) else rows[0], strict=False)
    present = [pair for pair in pairs if not any(map(cells.is_missing, pair))]
    numbers = [(bool(cells.readings(a)), bool(cells.readings(b))) for a, b in present]
    return any(a for a, _ in numbers) and all(a == b for a, b in numbers)
