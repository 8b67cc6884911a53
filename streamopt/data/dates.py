"""Dates and times: from their usual spellings to seconds, and from seconds to features."""

import calendar
import math
import re
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import Any, Literal, get_args

import numpy as np

from streamopt.data.block import Floats
from streamopt.data.cells import AMBIGUOUS, CellError, is_missing
from streamopt.data.columns import Kind

DateOrder = Literal["dmy", "mdy", "ymd"]

_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

DAY = 86_400.0
_YEAR = 365.2425 * DAY
_START_OF_2000 = 946_684_800.0
_PERIODS = {"year": _YEAR, "week": 7 * DAY, "day": DAY}
CYCLES: dict[Kind, tuple[str, ...]] = {
    "date": ("year", "week"),
    "datetime": ("year", "week", "day"),
    "time": ("day",),
}

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s?(?P<half>[ap]\.?m\.?)?"
    r"\s?(?:z|utc|gmt)?(?:(?P<east>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_PART, _GAP = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?", r"(?:[-/.,] ?| )"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_MOMENT = re.compile(rf"{_WEEKDAY}{_PART}{_GAP}{_PART}{_GAP}{_PART}(?:(?:t|,? |, ){_CLOCK})?")
_MONTH = re.compile(r"((?:19|20)\d\d-\d\d)|[a-z]{3,9}[ -](?:19|20)\d\d")
_TIME = re.compile(_CLOCK)
_SERIAL = re.compile(r"\d{5}([.,]\d+)?")


def feature_names(column: str, kind: Kind) -> list[str]:
    """The dense features that a column becomes."""
    if kind not in CYCLES:
        return [column]
    waves = [f"{column}:{wave}({cycle})" for cycle in CYCLES[kind] for wave in ("sin", "cos")]
    return waves if kind == "time" else [f"{column}:years since 2000", *waves]


def features(seconds: Floats, kind: Kind) -> list[Floats]:
    """A trend, and the position within the year, the week and the day."""
    since = seconds - _START_OF_2000
    angles = [since % _PERIODS[cycle] * (2 * math.pi / _PERIODS[cycle]) for cycle in CYCLES[kind]]
    waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    return waves if kind == "time" else [since / _YEAR, *waves]


def moment(seconds: float) -> np.datetime64:
    return np.datetime64(round(seconds * 1e6), "us")


def seconds_of(value: Any, order: DateOrder | None = None) -> float:
    """Seconds since 1970 (since midnight for a bare time), or NaN where missing."""
    if is_missing(value):
        return math.nan
    if isinstance(value, np.datetime64):
        return float(value.astype("datetime64[us]").astype(np.int64) / 1e6)
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    if isinstance(value, date):
        return float(calendar.timegm(value.timetuple()))
    found = readings(str(value).strip()) if isinstance(value, str | time) else {}
    if not found and _SERIAL.fullmatch(str(value)):
        raise CellError(value, "is not a date; if it is a spreadsheet's, format the cell as one")
    if not found:
        raise CellError(value, "is not a date or time (--categorical reads a column as categories)")
    if order is None and len(set(found.values())) > 1:
        raise CellError(value, f"{AMBIGUOUS}: give the order of day and month with --date-order")
    if order is not None and order not in found:
        raise CellError(value, f"is not a date in the column's order, {order} (see --date-order)")
    return found[order or next(iter(found))]


def readings(text: str) -> dict[DateOrder, float]:
    """The moment that `text` spells under each order of day, month and year that can read it."""
    text = text[:80].lower()
    if month := _MONTH.fullmatch(text):
        text = f"{text}-01" if month[1] else f"1 {text}"
    parts = _MOMENT.fullmatch(text) or _TIME.fullmatch(text)
    clock = _clock(parts) if parts else None
    if parts is None or clock is None:
        return {}
    days = _days(*parts.groups()[:3]) if parts.re is _MOMENT else dict.fromkeys(_ORDERS, 0.0)
    return {order: day + clock for order, day in days.items()}


@lru_cache(maxsize=1 << 13)
def _days(first: str, second: str, third: str) -> dict[DateOrder, float]:
    layouts = ((third, second, first), (third, first, second), (first, second, third))
    days = {order: _day(*layout) for order, layout in zip(_ORDERS, layouts, strict=True)}
    found = {order: day for order, day in days.items() if day is not None}
    # A leading four-digit year or a month's name means the same under every order.
    if found and (len(first) == 4 or not (first + second).isdigit()):
        return dict.fromkeys(_ORDERS, next(iter(found.values())))
    return found


def _day(year: str, month: str, day: str) -> float | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        moment = date(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return None
    return float(calendar.timegm(moment.timetuple()))


def _clock(parts: re.Match[str]) -> float | None:
    hour, minute = int(parts["hour"] or 0), int(parts["minute"] or 0)
    second = float((parts["second"] or "0").replace(",", "."))
    if hour > (12 if parts["half"] else 24) or minute > 59 or second >= 61:
        return None
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"][0] == "p" else 0)
    zone = int(parts["zone_hour"] or 0) * 60 + int(parts["zone_minute"] or 0)
    return (hour * 60 + minute + (zone if parts["east"] == "-" else -zone)) * 60 + second


def is_time(text: str) -> bool:
    return _TIME.fullmatch(text.lower()) is not None


def kind_of(value: object) -> Kind | None:
    """The kind of a value that is, or spells, a date or time."""
    if isinstance(value, str):
        if not readings(text := value.strip()):
            return None
        return "time" if is_time(text) else "datetime" if ":" in text else "date"
    if isinstance(value, datetime | np.datetime64):
        return "datetime"
    return "date" if isinstance(value, date) else "time" if isinstance(value, time) else None
