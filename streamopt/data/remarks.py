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
    """A note on each feature column whose first rows look like ids, or like numbers with units."""
    for name, kind in layout.kinds.items():
        head = table.columns.get(name, np.zeros(0))[:2000]
        if len(head) < _ENOUGH_ROWS or name in layout.columns.forced:
            continue
        if kind == "category" and _has_units(head):
            yield f"column {shown(name)} is read as categories because its numbers have units"
        elif _is_id(name, kind, head):
            yield f"column {shown(name)} looks like an id; --drop leaves it out"


def _has_units(head: values.Values) -> bool:
    levels = values.distinct(head)[0][:100]
    return len(levels) > 10 and sum(bool(_MEASURE.fullmatch(str(v))) for v in levels) > 0.9 * len(
        levels
    )


def _is_id(name: str, kind: Kind, head: values.Values) -> bool:
    if kind == "number" and isinstance(head, np.ndarray):
        if head[0] % 1 or (head % 1).any():
            return False
        if not _ID_NAME.search(name):
            return bool((np.diff(head) == 1).all())
    elif kind != "category":
        return False
    return len(values.distinct(head)[0]) > 0.98 * len(head)
