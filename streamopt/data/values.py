"""Whole columns: finding what kind they are, and converting them to that kind."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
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
_PLAIN = r"^-?[0-9]{1,99}(\.[0-9]+)?$"
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")  # As a number it would lose digits.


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
        if self.may_be_code and isinstance(value, str) and _CODE.fullmatch(value.strip()):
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
    start = first_present(values) or 0
    return values[start : start + SAMPLE_ROWS]


def sample(values: Values) -> Counter[str]:
    """How often each spelling occurs at the head of a text column."""
    counts: Counter[str] = Counter()
    for text, count in Counter(head(values).to_pylist()).items():
        if not cells.is_missing(text):
            counts[text.strip()] += count
    return counts


def infer(values: Values, declared_text: bool, kind: Kind | None = None) -> Reading | None:
    """The reading that suits a text column, of the given kind if any, or None if it is empty.

    Where a frame or a file format declares a column as text, digits are taken for codes unless
    they are plainly measurements.
    """
    if (
        kind in (None, "number")
        and not declared_text
        and (plain := _as_plain_numbers(head(values)))
    ):
        return plain
    if not (counts := sample(values)):
        return None if kind or first_present(values) is None else Reading("category")
    if kind in dates.CYCLES:
        return Reading(kind, date_order=_favourite(map(dates.readings, counts)))
    if kind:
        return Reading(kind, _favourite(map(cells.readings, counts)))
    spellings = {text.lower() for text in counts}
    flags = {cells.FLAGS.get(text) for text in spellings - {"0", "1"}}
    if spellings <= {"true", "false"} or (flags == {0.0, 1.0} and not declared_text):
        return Reading("flag")
    return _as_numbers(counts, declared_text) or _as_dates(counts) or Reading("category")


def reading_in_frame(values: Values, kind: Kind) -> Reading:
    """Dates that a frame holds as text settle the order of day and month among themselves."""
    is_written_date = kind in dates.CYCLES and not isinstance(values, np.ndarray)
    return (is_written_date and infer(values, True, kind)) or Reading(kind)


def _as_plain_numbers(values: Values) -> Reading | None:
    """A short cut for the usual column, which Arrow reads as it stands."""
    numbers = _cast(values, Reading("number", may_be_code=True))
    if numbers is None or not np.isfinite(numbers).any():
        return None
    from streamopt.data import arrow

    if not arrow.contains(values, b"."):
        return Reading("number", None)
    marks = (cells.readings((text or "").strip()) for text in values[:20].to_pylist())
    return Reading("number") if _favourite(marks) == "." else None


def are_amounts(texts: Iterable[str]) -> bool:
    """Whether the distinct values of a text column are plainly measurements."""
    return _as_numbers(dict.fromkeys(texts, 1), declared_text=True) is not None


def _as_numbers(counts: Mapping[str, int], declared_text: bool) -> Reading | None:
    if _is_mostly_words(counts, cells.readings):
        return None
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
    if _is_mostly_words(counts, dates.readings):
        return None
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


def _is_mostly_words(counts: Mapping[str, int], read: Callable[[str], object]) -> bool:
    """A short cut for columns with many levels."""
    return len(counts) > 200 and sum(map(bool, map(read, islice(counts, 200)))) < 20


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
    (best, most), (_, runner_up), *_ = [*votes.most_common(2), (None, 0), (None, 0)]
    return best if most > runner_up else None


def convert(values: Values, reading: Reading) -> tuple[NDArray[Any], Faults]:
    """A dense column as numbers (seconds for dates), with NaN where missing or faulty."""
    if not isinstance(values, np.ndarray):
        numbers = _cast(values, reading)
        is_done = numbers is not None and not np.isinf(numbers).any()
        return (numbers, {}) if is_done else _convert_slowly(values, reading)
    rows = np.flatnonzero(np.isinf(values))
    if not len(rows):
        return values, {}
    faults = {int(row): f"{values[row]} is not a finite number" for row in rows}
    return np.where(np.isinf(values), np.nan, values), faults


def _convert_slowly(values: Values, reading: Reading) -> tuple[Floats, Faults]:
    """Convert in Python only the values that are not plain numbers."""
    from streamopt.data import arrow

    numbers = np.full(len(values), np.nan)
    if reading == Reading("number"):
        plain = np.flatnonzero(arrow.matches(values, _PLAIN))
        numbers[plain] = _cast(arrow.take(values, plain), reading)
    others = np.flatnonzero(np.isnan(numbers))
    found, places = distinct(arrow.take(values, others))
    numbers[others], faults = _convert_each(found, reading.converter(), places)
    return numbers, {int(others[row]): fault for row, fault in faults.items()}


def _convert_each(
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


def _cast(values: Values, reading: Reading) -> Any:
    """Arrow's conversion, which is quick, or None: it knows only plain numbers and ISO dates."""
    import pyarrow as pa

    from streamopt.data import arrow

    if reading.kind in ("date", "datetime"):
        types = [pa.timestamp("us"), pa.timestamp("us", "UTC")]
    elif reading.kind == "time" or (reading.decimal != "." and arrow.contains(values, b".")):
        return None
    else:
        types = [pa.float64()]
    for clean in (False, True):
        values = arrow.with_nulls(values, cells.NO_LEVEL) if clean else values
        for type_ in types:
            with suppress(pa.ArrowInvalid):
                values[:16].cast(type_)  # Failing is slow, so fail on a few.
                cast = values.cast(type_)
                if type_ != pa.float64():
                    return arrow.numbers(cast.view(pa.int64())) / 1e6
                return None if reading.may_be_code and _has_codes(values) else arrow.numbers(cast)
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
    return any(_CODE.fullmatch(text or "") for text in texts.to_pylist())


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
