"""Encoding records (dicts) one at a time, at a cost that follows what each one holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamopt.data import cells, dates
from streamopt.data.cells import CellError
from streamopt.data.columns import MAX_COLUMNS, Columns, Kind, aliases, tidy
from streamopt.data.table import Record
from streamopt.data.values import Reading, is_dense
from streamopt.errors import InputError

MAX_DEPTH = 32
TOO_DEEP = f"the record is nested more than {MAX_DEPTH} deep"
EXACT = 2**53
_SCALARS = (str, float, int, bool, type(None))


def missing_name(column: str) -> str:
    return f"{column} is missing"


def level_prefix(column: str) -> str:
    return f"{column}="


def word_prefix(column: str) -> str:
    return f"{column}:"


def flattened(record: Record) -> dict[str, Any]:
    """A record with text keys, in which nested objects and lists have dotted names."""
    if not isinstance(record, Mapping):
        raise InputError(f"a record must be one object (a dict), not a {type(record).__name__}")
    flat: dict[str, Any] = {}
    _flatten(record.items(), "", flat, MAX_DEPTH)
    if len(flat) > MAX_COLUMNS:
        raise InputError(f"the record has more than {MAX_COLUMNS:,} values")
    return flat


def _flatten(
    items: Iterable[tuple[Any, Any]], prefix: str, flat: dict[str, Any], depth: int
) -> None:
    if depth == 0:
        raise InputError(TOO_DEEP)
    for key, value in items:
        name = prefix + (key.strip() if type(key) is str and key.isascii() else tidy(str(key)))
        if type(value) in _SCALARS:
            flat[name] = value
        elif isinstance(value, Mapping):
            _flatten(value.items(), f"{name}.", flat, depth - 1)
        elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            _flatten(enumerate(value), f"{name}.", flat, depth - 1)
        else:
            flat[name] = value


def respelled(record: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    renamed = aliases(record, names)
    return {renamed.get(key, key): value for key, value in record.items()} if renamed else record


def kind_of(value: Any) -> Kind:
    """The kind of a column that is known by one value."""
    if isinstance(value, bool | np.bool_):
        return "flag"
    if isinstance(value, str) and not cells.DECIMAL.fullmatch(value):
        is_flag = value.strip().lower() in ("true", "false")
        return "flag" if is_flag else dates.kind_of(value) or "category"
    return dates.kind_of(value) or "number"


class RecordCoder:
    """Turns a record into its dense values and the names and values of its sparse features."""

    def __init__(self, kinds: Mapping[str, Kind], columns: Columns, is_open: bool) -> None:
        self.known = frozenset([*kinds, *columns.unused])
        self._is_open = is_open
        self._spellings = [*columns.drop, *columns.forced] if is_open else [*columns.named, *kinds]
        self._dense = [
            (name, kind, kind in dates.CYCLES) for name, kind in kinds.items() if is_dense(kind)
        ]
        self._categories = [(n, level_prefix(n)) for n, kind in kinds.items() if kind == "category"]
        self._texts = [(n, word_prefix(n)) for n, kind in kinds.items() if kind == "text"]

    def knows(self, record: Record) -> bool:
        return type(record) is dict and self.known.issuperset(record)

    def regular(self, record: Record) -> dict[str, Any]:
        """A record with unknown keys, flattened and spelled like the known ones."""
        flat = flattened(record)
        return respelled(flat, self._spellings) if self._spellings else flat

    def encode(self, record: Record) -> tuple[list[float], list[str], list[float]]:
        dense: list[float] = []
        names: list[str] = []
        get = record.get
        for name, kind, is_date in self._dense:
            value = get(name)
            is_plain = type(value) is float or type(value) is int
            if is_plain and -EXACT < value < EXACT and not is_date:  # type: ignore[operator]
                dense.append(value)  # type: ignore[arg-type]
            elif value is None and kind == "count":
                dense.append(0.0)
            else:
                dense += _unusual(name, kind, value, names)
        for name, prefix in self._categories:
            if (level := cells.category_of(get(name))) is not None:
                names.append(prefix + level)
        for name, prefix in self._texts:
            names += [prefix + word for word in cells.words_of(get(name))]
        weights = [1.0] * len(names)
        if self._is_open:
            self._add_unknown(record, names, weights)
        return dense, names, weights

    def _add_unknown(self, record: Record, names: list[str], weights: list[float]) -> None:
        for name in sorted(record.keys() - self.known):
            value = record[name]
            if type(value) in (int, float) and 0 < abs(value) < EXACT:
                names.append(name)
                weights.append(float(value))
            elif isinstance(value, str) or dates.kind_of(value):
                if (level := cells.category_of(value)) is not None:
                    names.append(level_prefix(name) + level)
                    weights.append(1.0)
            elif number := _number(name, "count", value):
                names.append(name)
                weights.append(number)


def _number(name: str, kind: Kind, value: Any) -> float:
    try:
        number = Reading(kind).converter()(value)
    except CellError as error:
        raise InputError(f"column {name!r}: {error}") from None
    return 0.0 if kind == "count" and number != number else number


def _unusual(name: str, kind: Kind, value: Any, names: list[str]) -> list[float]:
    number = _number(name, kind, value)
    if number != number:
        names.append(missing_name(name))
    if kind in dates.CYCLES:
        return [float(part[0]) for part in dates.features(np.array([number]), kind)]
    return [number]
