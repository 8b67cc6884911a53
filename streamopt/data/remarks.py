"""Telling the user how the columns were read."""

import re
from collections.abc import Iterator

import numpy as np

from streamopt.data import values
from streamopt.data.columns import Kind, shown
from streamopt.data.layout import Layout
from streamopt.data.schema import Schema
from streamopt.data.table import Table

_HEADINGS: dict[Kind, str] = {
    "number": "numbers",
    "count": "numbers",
    "flag": "true or false",
    "date": "dates",
    "datetime": "dates and times",
    "time": "times of day",
    "category": "categories",
    "text": "words",
}
_LISTED = 12
_ENOUGH_ROWS = 20
_MEASURE = re.compile(r"[-+]?[0-9][0-9.,]* ?[^\d\s]{1,6}")
_DATE_NAME = re.compile(r"(?i:date|[\W_](at|on)$)")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index))$|[a-z](Id|ID)$")


def describe(schema: Schema) -> list[str]:
    """A line for each kind of column, such as "categories: origin, dest"."""
    if schema.bare_widths:
        return [f"numbers: {schema.width:,} unnamed columns"]
    groups: dict[str, list[str]] = {}
    for name, kind in schema.layout.kinds.items():
        groups.setdefault(_HEADINGS[kind], []).append(name)
    lines = [
        f"{heading}: {', '.join(names[:_LISTED])}"
        + (f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else "")
        for heading, names in groups.items()
    ]
    return lines + ["any other key: a sparse feature, zero where absent"] * schema.layout.is_open


def id_like(table: Table, layout: Layout) -> Iterator[str]:
    """A note on each feature column whose first rows suggest that it is misread."""
    for name, kind in layout.kinds.items():
        head = table.columns.get(name, np.zeros(0))[:2000]
        if len(head) < _ENOUGH_ROWS or name in layout.columns.forced:
            continue
        if kind == "category" and _has_units(head):
            yield f"column {shown(name)} is read as categories because its numbers have units"
        elif kind == "number" and _are_day_numbers(name, head):
            yield f"column {shown(name)} looks like a spreadsheet's dates, but is read as numbers"
        elif _is_id(name, kind, head):
            yield f"column {shown(name)} looks like an id; --drop leaves it out"


def _has_units(head: values.Values) -> bool:
    levels = values.distinct(head)[0][:100]
    measures = sum(bool(_MEASURE.fullmatch(str(level))) for level in levels)
    return len(levels) > 10 and measures > 0.9 * len(levels)


def _are_day_numbers(name: str, head: values.Values) -> bool:
    """Spreadsheets count days from 1900, so these are the years from 1954 to 2064."""
    is_named = isinstance(head, np.ndarray) and _DATE_NAME.search(name)
    return bool(is_named and not ((head < 20_000) | (head > 60_000)).any())


def _is_id(name: str, kind: Kind, head: values.Values) -> bool:
    if kind == "number" and isinstance(head, np.ndarray):
        if head[0] % 1 or (head % 1).any():
            return False
        if not _ID_NAME.search(name):
            return bool((np.diff(head) == 1).all())
    elif kind != "category":
        return False
    return len(values.distinct(head)[0]) > 0.98 * len(head)
