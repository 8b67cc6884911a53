"""Finding what kind of column some text is, and how its numbers or dates are written."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from streamopt.data import cells, dates, values
from streamopt.data.block import Floats
from streamopt.data.columns import Kind
from streamopt.data.values import Reading, Values

_MANY = 20  # More distinct values than a column of codes usually has.
# A plain number whose point cannot be a mark between thousands, as that of 1.234 can.
_DECIMAL_POINT = re.compile(r"\.(\d{0,2}(\D|$)|\d{4})|^\s*[-+]?(0\d*|\d{4,})?\.")


def sample(column: Values) -> Counter[str]:
    """How often each spelling occurs at the head of a text column."""
    found, places = values.distinct(values.head(column))
    counts: Counter[str] = Counter()
    for text, count in zip(found, np.bincount(places).tolist(), strict=True):
        if text is not None and (text := text.strip()).lower() not in cells.NO_VALUE:
            counts[text] = counts.get(text, 0) + count
    return counts


def infer(column: Values, declared_text: bool, kind: Kind | None = None) -> Reading | None:
    """The reading that suits a text column, of the given kind if any, or None if it is empty.

    Where a frame or a file format declares a column as text, digits are taken for codes unless
    they are plainly measurements.
    """
    if usual := _usual(values.head(column), declared_text, kind):
        return usual
    if not (counts := sample(column)):
        return None if kind or values.first_present(column) is None else Reading("category")
    if kind in dates.CYCLES:
        return Reading(kind, date_order=_favourite(map(dates.readings, counts)))
    if kind:
        return Reading(kind, _favourite(map(cells.readings, counts)))
    return (
        _as_flags(counts, declared_text)
        or _as_numbers(counts, declared_text)
        or _as_dates(counts)
        or Reading("category")
    )


def reading_in_frame(column: Values, kind: Kind) -> Reading:
    """Dates that a frame holds as text settle the order of day and month among themselves."""
    is_written_date = kind in dates.CYCLES and not isinstance(column, np.ndarray)
    return (is_written_date and infer(column, True, kind)) or Reading(kind)


def are_amounts(texts: Iterable[str]) -> bool:
    """Whether the distinct values of a text column are plainly measurements."""
    return _as_numbers(dict.fromkeys(texts, 1), declared_text=True) is not None


def _usual(head: Values, declared_text: bool, kind: Kind | None) -> Reading | None:
    """A short cut for plain numbers and ISO dates, which Arrow reads as they stand."""
    from streamopt.data import arrow

    if kind in (None, "number") and not declared_text:
        numbers = values.cast(head, Reading("number", may_be_code=True))
        if numbers is not None and np.isfinite(numbers).any():
            texts = filter(None, head.to_pylist() if arrow.contains(head, b".") else ())
            return Reading("number", "." if any(map(_DECIMAL_POINT.search, texts)) else None)
    if kind in (None, "date", "datetime") and arrow.contains(head, b"-"):
        seconds = values.cast(head, Reading("date"))
        if seconds is not None and np.isfinite(seconds).any():
            return Reading(kind or _date_kind(seconds, arrow.contains(head, b":")))
    return None


def _as_flags(counts: Mapping[str, int], declared_text: bool) -> Reading | None:
    spellings = set(map(str.lower, counts))
    flags = set(map(cells.FLAGS.get, spellings - {"0", "1"}))
    is_flag = spellings <= {"true", "false"} or (flags == {0.0, 1.0} and not declared_text)
    return Reading("flag") if is_flag else None


def _as_numbers(counts: Mapping[str, int], declared_text: bool) -> Reading | None:
    numbers = _readable(counts, cells.readings)
    fractional = any(value % 1 for found in numbers.values() for value in found.values())
    if not numbers or (any(map(values.CODE.fullmatch, numbers)) and not fractional):
        return None
    words = len(counts) - len(numbers)
    if declared_text and not (len(numbers) > _MANY and (words or fractional)):
        return None
    if not _are_strays(counts, numbers, varied=fractional or len(numbers) > _MANY):
        return None
    return Reading("number", _favourite(numbers.values()))


def _as_dates(counts: Mapping[str, int]) -> Reading | None:
    moments = _readable(counts, dates.readings)
    if 2 * len(moments) < len(counts) or not _are_strays(counts, moments, varied=True):
        return None
    seconds = np.array([next(iter(found.values())) for found in moments.values()])
    has_clock = any(":" in text for text in moments)
    kind = "time" if any(map(dates.is_time, moments)) else _date_kind(seconds, has_clock)
    return Reading(kind, date_order=_favourite(moments.values()))


def _date_kind(seconds: Floats, has_clock: bool) -> Kind:
    """Dates are often written with a time, which is then midnight throughout."""
    moments = np.unique(seconds[seconds == seconds])
    is_midnight = len(moments) > 2 and not (moments % dates.DAY).any()
    return "datetime" if has_clock and not is_midnight else "date"


def _readable(counts: Mapping[str, int], read: Callable[[str], Any]) -> dict[str, Any]:
    """What `read` makes of each text, or nothing once too many have failed to be strays."""
    found, rows, words = {}, max(1, sum(counts.values()) // 50), max(5, len(counts) // 20)
    for text, count in counts.items():
        if readings := read(text):
            found[text] = readings
            continue
        rows, words = rows - count, words - 1
        if rows < 0 and words < 0:
            return {}
    return found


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
