"""Whole columns: converting them to numbers, dates or levels."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import cells, dates
from streamopt.data.block import Floats
from streamopt.data.cells import CellError
from streamopt.data.columns import Kind

# A NumPy array of numbers (NaN where missing), or an Arrow array of large strings.
Values = Any
# Values, and the kind that their source declares.
Column = tuple[Values, Kind | None]
# What is wrong with some rows, by row.
Faults = dict[int, str]

SAMPLE_ROWS = 10_000
CODE = re.compile(r"0[0-9]+|[0-9]{16,}")  # As a number it would lose digits.


@dataclass(frozen=True)
class Reading:
    """How to read one column's text. None leaves each value to settle the matter."""

    kind: Kind
    decimal: str | None = "."
    date_order: dates.DateOrder | None = None
    # The column is named like an id, so a later 007 must not pass for 7.
    may_be_code: bool = False

    def converter(self) -> Callable[[Any], float]:
        if self.kind in dates.CYCLES:
            return partial(dates.seconds_of, order=self.date_order)
        return cells.flag_of if self.kind == "flag" else self._number

    def _number(self, value: Any) -> float:
        if self.may_be_code and isinstance(value, str) and CODE.fullmatch(value.strip()):
            raise CellError(value, "is a code among numbers; choose --categorical or --numeric")
        return cells.number_of(value, self.decimal)


def is_dense(kind: Kind) -> bool:
    return kind not in ("category", "text")


def distinct(values: Values) -> tuple[list[Any], NDArray[np.integer[Any]]]:
    """The distinct values, and each row's place among them."""
    if isinstance(values, np.ndarray):
        found, places = np.unique(values, return_inverse=True)
        return found.tolist(), places
    from streamopt.data import arrow

    return arrow.distinct(values)


def take(values: Values, rows: slice | NDArray[np.integer[Any]]) -> Values:
    if isinstance(values, np.ndarray) or isinstance(rows, slice):
        return values[rows]
    from streamopt.data import arrow

    return arrow.take(values, rows)


def first_present(values: Values) -> int | None:
    """The first row that holds a value."""
    for part in (values[:1], values):
        if isinstance(part, np.ndarray):
            present = part == part
        else:
            found, places = distinct(part)
            present = np.array([cells.level_of(value) is not None for value in found], bool)[places]
        if present.any():
            return int(present.argmax())
    return None


def head(values: Values) -> Values:
    """The rows that a column is judged by."""
    start = (first_present(values) or 0) if len(values) > SAMPLE_ROWS else 0
    return values[start : start + SAMPLE_ROWS]


def convert(values: Values, reading: Reading) -> tuple[NDArray[Any], Faults]:
    """A dense column as numbers (seconds for dates), with NaN where missing or faulty."""
    if not isinstance(values, np.ndarray):
        numbers = cast(values, reading)
        is_done = numbers is not None and not np.isinf(numbers).any()
        return (numbers, {}) if is_done else _convert_slowly(values, reading)
    rows = np.flatnonzero(np.isinf(values))
    if not len(rows):
        return values, {}
    faults = {int(row): f"{values[row]} is not a finite number" for row in rows}
    return np.where(np.isinf(values), np.nan, values), faults


def _convert_slowly(values: Values, reading: Reading) -> tuple[Floats, Faults]:
    """Convert in Python only the values for which there is no quicker way."""
    from streamopt.data import arrow, patterns

    numbers = np.full(len(values), np.nan)
    if reading.kind == "number" and reading.decimal and not reading.may_be_code:
        numbers = patterns.amounts(values, reading.decimal)
    elif reading.kind in ("datetime", "time"):  # Moments seldom repeat, but their parts do.
        days, minutes, seconds = patterns.moment_parts(values, has_day=reading.kind != "time")
        numbers = _convert_distinct(minutes, reading)[0] + seconds
        numbers += 0 if reading.kind == "time" else _convert_distinct(days, reading)[0]
    others = np.flatnonzero(np.isnan(numbers))
    numbers[others], faults = _convert_distinct(arrow.take(values, others), reading)
    return numbers, {int(others[row]): fault for row, fault in faults.items()}


def _convert_distinct(values: Values, reading: Reading) -> tuple[Floats, Faults]:
    (found, places), converter = distinct(values), reading.converter()
    numbers, problems = np.full(len(found), np.nan), {}
    for place, value in enumerate(found):
        try:
            numbers[place] = converter(value)
        except CellError as error:
            problems[place] = str(error)
    rows = np.flatnonzero(np.isin(places, list(problems))).tolist() if problems else []
    return numbers[places], {row: problems[int(places[row])] for row in rows}


def cast(values: Values, reading: Reading) -> Any:
    """Arrow's conversion, which is quick, or None: it knows only plain numbers and ISO dates."""
    import pyarrow as pa

    from streamopt.data import arrow

    is_date = reading.kind in ("date", "datetime")
    if reading.kind == "time" or (
        not is_date and reading.decimal != "." and arrow.contains(values, b".")
    ):
        return None
    types = [pa.timestamp("us"), pa.timestamp("us", "UTC")] if is_date else [pa.float64()]
    for clean, type_ in product((arrow.joined, arrow.with_nulls), types):
        with suppress(pa.ArrowInvalid):
            clean(values[:16]).cast(type_)  # Failing is slow, so fail on a few.
            numbers = (text := clean(values)).cast(type_)
            if is_date:
                return arrow.numbers(numbers.view(pa.int64())) / 1e6
            return None if reading.may_be_code and _has_codes(text) else arrow.numbers(numbers)
    return None


def _has_codes(values: Values) -> bool:
    from streamopt.data import arrow

    starts, data = arrow.text_buffers(values)
    lengths = np.diff(starts)
    longer = np.flatnonzero(lengths > 1)
    suspects = longer[(data[starts[longer]] == ord("0")) | (lengths[longer] > 15)]
    texts = arrow.take(values, suspects)
    if not len(suspects) or (arrow.used_bytes(texts) == ord(".")).sum() == len(suspects):
        return False
    return any(CODE.fullmatch(text or "") for text in texts.to_pylist())


def levels(values: Values) -> Values:
    """A column as text in which equal levels have equal bytes, but for ASCII space around them."""
    return values if _is_ascii(values) else renamed(values, cells.level_of)


def categories(values: Values) -> Values:
    """Like `levels`, for a feature."""
    from streamopt.data import arrow

    whole = rf"^\s*{cells.WHOLE.pattern}\s*$"
    is_done = _is_ascii(values) and not (
        arrow.contains(values, b".") and arrow.matches(values, whole).any()
    )
    return values if is_done else renamed(values, cells.category_of)


def _is_ascii(values: Values) -> bool:
    from streamopt.data import arrow

    return not isinstance(values, np.ndarray) and arrow.used_bytes(values).max(initial=0) < 0x80


def renamed(values: Values, name_of: Callable[[Any], str | None]) -> Values:
    """A column as the names of its values."""
    from streamopt.data import arrow

    found, places = distinct(values)
    return arrow.take(arrow.texts(name_of(value) or "" for value in found), places)
