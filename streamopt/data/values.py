"""Whole columns: finding what kind they are, and converting them to that kind."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import cells, dates
from streamopt.data.block import Floats
from streamopt.data.cells import CellError
from streamopt.data.columns import Kind

# A NumPy array of numbers (NaN where missing), or an Arrow array of large strings.
Values = Any
# What is wrong with some rows, by row.
Faults = dict[int, str]

SAMPLE_ROWS = 10_000
_MANY = 20  # More distinct values than a column of codes usually has.
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")  # As a number it would lose digits.


@dataclass(frozen=True)
class Reading:
    """How to read one column's text. None leaves each value to settle the matter."""

    kind: Kind
    decimal: str | None = "."
    date_order: dates.DateOrder | None = None

    def converter(self) -> Callable[[Any], float]:
        if self.kind in dates.CYCLES:
            return partial(dates.seconds_of, order=self.date_order)
        return (
            cells.flag_of if self.kind == "flag" else partial(cells.number_of, decimal=self.decimal)
        )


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


def sample(values: Values) -> Counter[str]:
    """How often each spelling occurs among the first values of a text column."""
    start = first_present(values)
    head = [] if start is None else values[start : start + SAMPLE_ROWS].to_pylist()
    counts: Counter[str] = Counter()
    for text, count in Counter(head).items():
        if not cells.is_missing(text):
            counts[text.strip()] += count
    return counts


def infer(counts: Mapping[str, int], declared_text: bool) -> Reading | None:
    """The reading that suits a sample of text, or None if the sample is empty.

    Where a frame or a file format declares a column as text, digits are taken for codes unless
    they are plainly measurements.
    """
    if not counts:
        return None
    spellings = {text.lower() for text in counts}
    if spellings <= {"true", "false"}:
        return Reading("flag")
    flags = {cells.FLAGS.get(text) for text in spellings - {"0", "1"}}
    if flags == {0.0, 1.0} and not declared_text:
        return Reading("flag")
    return _as_numbers(counts, declared_text) or _as_dates(counts) or Reading("category")


def _as_numbers(counts: Mapping[str, int], declared_text: bool) -> Reading | None:
    numbers = {text: found for text in counts if (found := cells.readings(text))}
    fractional = any(value % 1 for found in numbers.values() for value in found.values())
    if not numbers or (any(map(_CODE.fullmatch, numbers)) and not fractional):
        return None
    words = len(counts) - len(numbers)
    if declared_text and not (len(numbers) > _MANY and (words or fractional)):
        return None
    if not _are_strays(counts, numbers, varied=fractional or len(numbers) > _MANY):
        return None
    return Reading("number", _favourite(numbers.values()))


def _as_dates(counts: Mapping[str, int]) -> Reading | None:
    moments = {text: found for text in counts if (found := dates.readings(text))}
    if 2 * len(moments) < len(counts) or not _are_strays(counts, moments, varied=True):
        return None
    kinds = Counter(map(dates.kind_of, moments))
    midnight = len(moments) > 2 and not any(
        seconds % dates.DAY for found in moments.values() for seconds in found.values()
    )
    kind: Kind = (
        "time" if kinds["time"] else "datetime" if kinds["datetime"] and not midnight else "date"
    )
    return Reading(kind, date_order=_favourite(moments.values()))


def _are_strays(counts: Mapping[str, int], readable: Mapping[str, Any], varied: bool) -> bool:
    """Whether the unreadable values are slips in a typed column and not levels of a category."""
    total, words = sum(counts.values()), len(counts) - len(readable)
    unreadable = total - sum(counts[text] for text in readable)
    if 2 * unreadable < total and unreadable <= max(1, total // 50):
        return True
    return varied and words <= min(len(readable), max(5, len(readable) // 20))


def _favourite(readings: Iterable[Mapping[Any, float]]) -> Any:
    """The convention that reads more of the values than any other, if there is one."""
    votes = Counter(convention for found in readings for convention in found)
    # Two-digit years come first too rarely to cast doubt on the other orders.
    if votes["ymd"] <= max(votes["dmy"], votes["mdy"]):
        del votes["ymd"]
    (best, most), *others = votes.most_common(2)
    return None if others and others[0][1] == most else best


def convert(values: Values, reading: Reading) -> tuple[NDArray[Any], Faults]:
    """A dense column as numbers (seconds for dates), with NaN where missing or faulty."""
    if not isinstance(values, np.ndarray):
        numbers = _cast(values, reading)
        if numbers is None or np.isinf(numbers).any():
            found, places = distinct(values)
            return convert_each(found, reading.converter(), places)
        return numbers, {}
    rows = np.flatnonzero(np.isinf(values))
    if not len(rows):
        return values, {}
    faults = {int(row): f"{values[row]} is not a finite number" for row in rows}
    return np.where(np.isinf(values), np.nan, values), faults


def convert_each(
    found: list[Any], converter: Callable[[Any], float], places: NDArray[np.integer[Any]]
) -> tuple[Floats, Faults]:
    """Convert the values `found`, of which each row holds the one at its place."""
    numbers, problems = np.full(len(found), np.nan), {}
    for place, value in enumerate(found):
        try:
            numbers[place] = converter(value)
        except CellError as error:
            problems[place] = str(error)
    rows = np.flatnonzero(np.isin(places, list(problems))).tolist() if problems else []
    return numbers[places], {row: problems[int(places[row])] for row in rows}


def _cast(values: Values, reading: Reading) -> Floats | None:
    """Arrow's conversion, which is quick but knows only plain numbers and ISO dates."""
    import pyarrow as pa

    from streamopt.data import arrow

    if reading.kind in ("date", "datetime"):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return arrow.numbers(values.cast(pa.timestamp("us", zone)).cast(pa.int64())) / 1e6
    elif reading.kind != "time":
        with suppress(pa.ArrowInvalid):
            plain = pa.float64() if reading.decimal == "." else pa.int64()
            return arrow.numbers(values.cast(plain)).astype(np.float64, copy=False)
    return None


def levels(values: Values) -> Values:
    """A column as text in which equal levels have equal bytes, but for ASCII space around them."""
    from streamopt.data import arrow

    if not isinstance(values, np.ndarray):
        starts, data = arrow.text_buffers(values)
        if data[starts[0] : starts[-1]].max(initial=0) < 0x80:
            return values
    found, places = distinct(values)
    return arrow.take(arrow.texts(cells.level_of(value) or "" for value in found), places)
