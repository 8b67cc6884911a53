"""Arrow's many column types, reduced to numbers and text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamopt.data import arrow, cells
from streamopt.data.columns import MAX_COLUMNS
from streamopt.data.values import Column, Values
from streamopt.errors import InputError

_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def to_arrow(column: Any) -> Any:
    """A NumPy or pandas column as Arrow's. One that mixes types becomes text."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "UO":
        items = column.tolist()
        if set(map(type, items)) == {str}:
            return arrow.texts(items)
    kind = str(getattr(getattr(column, "cat", None), "categories", column).dtype)
    if kind.startswith(("period", "interval")):  # Arrow would hide how these are written.
        column = column.map(str, na_action="ignore")
    if hasattr(column, "sparse"):
        column = column.sparse.to_dense()
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return arrow.texts(cells.level_of(cell) or "" for cell in column)


def arrow_leaves(name: str, column: Any, as_text: bool) -> Iterator[tuple[str, Column]]:
    """The columns within a column: itself, a struct's fields, or a list's items by place."""
    column = arrow.joined(column)
    if pa.types.is_struct(column.type):
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from arrow_leaves(f"{name}.{field.name}", child, as_text)
    elif (
        isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        and not as_text
    ):
        for place, child in enumerate(_items(column)):
            yield from arrow_leaves(f"{name}.{place}", child, as_text)
    else:
        yield name, _plain(column, as_text)


def _items(column: Any) -> Iterator[Any]:
    lengths = np.nan_to_num(arrow.numbers(pc.list_value_length(column))).astype(np.int64)
    starts, flat = np.cumsum(lengths) - lengths, column.flatten()
    longest = int(lengths.max(initial=0))
    if longest > MAX_COLUMNS or longest * len(column) > 100 * (len(flat) + len(column)):
        raise InputError(
            f"a column of lists is too long or too uneven to spread over {longest:,} columns"
        )
    for place in range(longest):
        yield flat.take(pa.array(starts + place, mask=lengths <= place))


def _plain(column: Any, as_text: bool) -> Column:
    type_, types = column.type, pa.types
    if types.is_dictionary(type_):
        levels = _text(column.dictionary)
        return levels.take(column.indices), "category"
    if types.is_null(type_):
        return np.full(len(column), np.nan), None
    if types.is_floating(type_) or (types.is_integer(type_) and not as_text):
        return arrow.numbers(column), None
    if as_text:
        return _text(column), None
    if types.is_boolean(type_):
        flags = arrow.numbers(column.cast(pa.uint8()))
        return flags if column.null_count else flags.view(bool), "flag"
    if types.is_decimal(type_):
        return arrow.numbers(column.cast(arrow.TEXT).cast(pa.float64())), None
    if types.is_date(type_):
        return _seconds(column.cast(pa.timestamp("ms"))), "date"
    if types.is_timestamp(type_) or types.is_time(type_):
        return _seconds(column), "time" if types.is_time(type_) else "datetime"
    return _seconds(column) if types.is_duration(type_) else _text(column), None


def _seconds(column: Any) -> Values:
    ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return arrow.numbers(ticks) / _TICKS_PER_SECOND[column.type.unit]


def _text(column: Any) -> Values:
    try:
        return column.cast(arrow.TEXT)
    except pa.ArrowException:
        return arrow.texts(cells.level_of(cell) or "" for cell in column.to_pylist())
