"""Settling how each column of a source is read, and holding every later row to that."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamopt.data import arrow, cells, dates, inference, values
from streamopt.data.columns import Columns, Kind, aliases, require
from streamopt.data.frames import role_values
from streamopt.data.readers.formats import Format
from streamopt.data.schema import Schema
from streamopt.data.table import Table
from streamopt.data.values import Faults, Reading, Values
from streamopt.errors import InputError

_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|key|no|nr)$|zip|code|postal|phone)|[a-z](Id|ID)$")


class Typist:
    """Kinds last as long as a run. Decimal marks and date orders are settled for each source.

    Unless `grow` is set, only the columns of `schema` are features.
    """

    def __init__(
        self,
        format: Format,
        columns: Columns,
        schema: Schema | None,
        id_column: str | None,
        grow: bool,
    ) -> None:
        layout = (schema or Schema()).layout
        respelled = aliases([id_column or ""], [*columns.named, *layout.kinds])
        id_column = respelled.get(id_column or "", id_column)
        self.format, self.columns, self.id_column = format, columns, id_column
        self.model_kinds, self._grow = layout.kinds, grow
        self.is_closed = not grow and bool(layout.kinds) and not layout.is_open
        self.roles = {name: role for role, name in columns.roles.items()}
        # The columns that are read beside the features, and all that options name.
        self.beside = [*self.roles, *([] if id_column is None else [id_column])]
        self.named = [*columns.named, *self.beside]
        self.kinds: dict[str, Kind] = {**columns.forced, **layout.kinds}
        self.kinds.update((name, "number") for name, role in self.roles.items() if role != "target")
        self.begin("")

    def begin(self, source: str) -> None:
        self.source = source
        self.readings: dict[str, Reading] = {}
        # The decimal mark where nothing in the source shows it.
        self.usual_decimal: str | None = "."
        # Once rows have been read, a doubtful value costs its row and not the run.
        self.is_strict = True

    def respell(self, names: Collection[str]) -> list[str]:
        renamed = aliases(names, [*self.named, *self.kinds])
        return [renamed.get(name, name) for name in names]

    def check(self, names: Collection[str]) -> None:
        """Refuse a source that lacks a column that it must have."""
        features = self.model_kinds if self.is_closed else ()
        wanted = [*self.beside, *features] if self.model_kinds else self.named
        require(wanted, dict.fromkeys(names), self.source)

    def is_read(self, name: str) -> bool:
        if name in self.roles or name in self.model_kinds:
            return True
        return not (self.is_closed or name in self.columns.unused or name in (self.id_column, ""))

    def settle(self, columns: Mapping[str, Values], declared_text: bool) -> None:
        """Choose a reading for each column that has values and no reading yet."""
        found = {
            name: reading
            for name, column in columns.items()
            if name not in self.readings and self.is_read(name)
            if (reading := self._reading(name, column, declared_text))
        }
        # What a column leaves open, the other columns may settle.
        evidence = [*self.readings.values(), *found.values()] if found else []
        decimal = _agreed(reading.decimal for reading in evidence if reading.kind == "number")
        order = _agreed(reading.date_order for reading in evidence)
        for name, reading in found.items():
            self.kinds.setdefault(name, reading.kind)
            if isinstance(columns[name], np.ndarray) or not values.is_dense(reading.kind):
                self.readings[name] = Reading(
                    reading.kind, self.format.decimal or ".", self.format.date_order
                )
            else:
                reading = Reading(
                    reading.kind, reading.decimal or decimal, reading.date_order or order
                )
                self.readings[name] = self._completed(name, reading, values.head(columns[name]))

    def _reading(self, name: str, column: Values, declared_text: bool) -> Reading | None:
        kind = self.kinds.get(name)
        if kind and not values.is_dense(kind):
            return Reading(kind)
        if isinstance(column, np.ndarray):
            return None if values.first_present(column) is None else Reading(kind or "number", None)
        reading = inference.infer(column, declared_text and not kind, kind)
        if kind or not reading or reading.kind == "number" or self.roles.get(name) != "target":
            return reading
        # Classes such as yes and no keep the user's words.
        is_boolean = {text.lower() for text in inference.sample(column)} <= {"true", "false"}
        return Reading("flag" if is_boolean and not declared_text else "category")

    def _completed(self, name: str, reading: Reading, head: Values) -> Reading:
        decimal = self.format.decimal or reading.decimal
        if decimal is None and not arrow.contains(head, b","):
            decimal = self.usual_decimal
        order = self.format.date_order or reading.date_order
        is_chosen = name in self.columns.forced or name in self.model_kinds
        reading = Reading(
            reading.kind, decimal, order, not is_chosen and bool(_CODE_NAME.search(name))
        )
        if self.is_strict and (order if reading.kind in dates.CYCLES else decimal) is None:
            for problem in values.convert(head, reading)[1].values():
                if cells.AMBIGUOUS in problem:
                    raise InputError(f"{self.source}, column {name!r}: {problem}")
        return reading

    def table(
        self, columns: Mapping[str, Values], rows: int, declared_text: bool
    ) -> tuple[Table, Faults]:
        """The columns converted, as a table that still has its faulty rows."""
        self.settle(columns, declared_text)
        features: dict[str, Values] = {}
        parts: dict[str, Any] = {}
        faults: Faults = {}
        for name in filter(self.is_read, columns):
            column, problems = self._converted(name, columns[name])
            if role := self.roles.get(name):
                field = "labels" if role == "target" else role
                parts[field], more = role_values(field, column, self.kinds.get(name))
                problems = more | problems
            else:
                features[name] = column
            for row, problem in problems.items():
                faults.setdefault(row, f"column {name!r}: {problem}")
        ids = None if self.id_column is None else columns[self.id_column]
        ids = values.levels(ids) if isinstance(ids, np.ndarray) else ids
        kinds = {name: self.kinds[name] for name in features if name in self.readings}
        return Table(range(rows), columns=features, kinds=kinds, ids=ids, **parts), faults

    def flawless(
        self, columns: Mapping[str, Values], rows: int, declared_text: bool
    ) -> Table | None:
        table, faults = self.table(columns, rows, declared_text)
        return None if faults else table

    def _converted(self, name: str, column: Values) -> tuple[Values, Faults]:
        if (reading := self.readings.get(name)) is None:
            return np.full(len(column), np.nan), {}
        if values.is_dense(reading.kind):
            numbers, faults = values.convert(column, reading)
            huge = np.flatnonzero(np.abs(numbers) > np.float64(cells.HUGE)).tolist()
            return numbers, faults | {
                row: fault for row in huge if (fault := self.too_large(numbers[row]))
            }
        return values.levels(column) if name in self.roles else column, {}

    def too_large(self, number: float) -> str | None:
        is_huge = self._grow and abs(number) > cells.HUGE
        return f"{number} is too large to learn from" if is_huge else None

    def to_state(self) -> dict[str, Any]:
        return {
            "kinds": [list(pair) for pair in self.kinds.items()],
            "readings": [
                [name, *vars(reading).values()] for name, reading in self.readings.items()
            ],
            "source": [self.source, self.usual_decimal, self.is_strict],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.kinds = {**self.kinds, **dict(state["kinds"])}
        self.readings = {name: Reading(*parts) for name, *parts in state["readings"]}
        self.source, self.usual_decimal, self.is_strict = state["source"]


def _agreed(opinions: Iterable[Any]) -> Any:
    held = set(opinions) - {None}
    return held.pop() if len(held) == 1 else None


def placed(result: tuple[Table, Faults], places: list[int], unread: Faults) -> tuple[Table, Faults]:
    """The good rows and all the faults, numbered by the `places` of their records.

    `unread` has the faults of the records that never became rows of the result.
    """
    table, faults = result
    kept = [place for at, place in enumerate(places) if at not in unread] if unread else places
    table = replace(table, positions=np.array(kept, np.int64)).without(faults)
    earlier = {places[at]: fault for at, fault in unread.items()}
    return table, earlier | {kept[row]: fault for row, fault in faults.items()}
