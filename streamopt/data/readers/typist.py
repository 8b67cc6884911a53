"""Settling how each column of a source is read, and holding every later row to that."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from streamopt.data import arrow, cells, dates, values
from streamopt.data.columns import Columns, Kind, aliases, require
from streamopt.data.frames import role_values
from streamopt.data.readers.formats import Format
from streamopt.data.schema import Schema
from streamopt.data.table import Table
from streamopt.data.values import Faults, Reading, Values
from streamopt.errors import InputError

_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|number)$|zip|code|postal|phone)|[a-z](Id|ID)$")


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
        self.format, self.columns, self.id_column = format, columns, id_column
        layout = (schema or Schema()).layout
        self.is_closed = not grow and bool(layout.kinds) and not layout.is_open
        self.required = [] if schema is None or layout.is_open else list(layout.kinds)
        self._roles = {name: role for role, name in columns.roles.items()}
        numbers: dict[str, Kind] = {
            n: "number" for n, role in self._roles.items() if role != "target"
        }
        self.kinds: dict[str, Kind] = {**columns.forced, **layout.kinds, **numbers}
        self.readings: dict[str, Reading] = {}
        self.source = ""
        # What "1.234" means where nothing in the source says.
        self.usual_decimal: str | None = "."
        # Once rows have been read, a doubtful value costs its row and not the run.
        self.is_strict = True

    @property
    def named(self) -> list[str]:
        """The columns that options name."""
        return [*self.columns.named, *([] if self.id_column is None else [self.id_column])]

    def respell(self, names: Collection[str]) -> list[str]:
        renamed = aliases(names, [*self.named, *self.kinds])
        return [renamed.get(name, name) for name in names]

    def check(self, names: Collection[str]) -> None:
        """Refuse a source that lacks a column that it must have."""
        if self.required:
            extras = [*self._roles, *([] if self.id_column is None else [self.id_column])]
            require([*extras, *(self.required if self.is_closed else ())], names, self.source)
        else:
            require(self.named, names, self.source)

    def is_read(self, name: str) -> bool:
        if name in self._roles:
            return True
        return (
            name not in self.columns.unused
            and name != self.id_column
            and (name in self.kinds or not self.is_closed)
        ) or name in self.required

    def settle(self, columns: Mapping[str, Values], declared_text: bool) -> None:
        """Choose a reading for each column that has values and no reading yet."""
        found, samples = {}, {}
        for name, column in columns.items():
            if name in self.readings or not self.is_read(name):
                continue
            if reading := self._reading(name, column, declared_text):
                found[name], samples[name] = reading, column
        evidence = [*self.readings.values(), *found.values()]
        marks = {r.decimal for r in evidence if r.kind == "number"} - {None}
        orders = {r.date_order for r in evidence} - {None}
        for name, reading in found.items():
            self.kinds.setdefault(name, reading.kind)
            self.readings[name] = self._complete(name, reading, samples[name], marks, orders)

    def _reading(self, name: str, column: Values, declared_text: bool) -> Reading | None:
        kind = self.kinds.get(name)
        if kind and not values.is_dense(kind):
            return Reading(kind)
        if isinstance(column, np.ndarray):
            return None if values.first_present(column) is None else Reading(kind or "number", None)
        reading = values.infer(column, declared_text and not kind, kind)
        if reading and not kind and self._roles.get(name) == "target":
            words = (
                {text.lower() for text in values.sample(column)}
                if reading.kind == "flag"
                else set()
            )
            if (
                reading.kind in dates.CYCLES
                or words - {"true", "false"}
                or (declared_text and words)
            ):
                return Reading("category")
        return reading

    def _complete(
        self, name: str, reading: Reading, column: Values, marks: set[Any], orders: set[Any]
    ) -> Reading:
        """Fill in what a column leaves open from the options, or from the other columns."""
        if isinstance(column, np.ndarray) or not values.is_dense(reading.kind):
            return Reading(reading.kind)
        decimal = (
            self.format.decimal
            or reading.decimal
            or (marks.copy().pop() if len(marks) == 1 else None)
        )
        order = (
            self.format.date_order
            or reading.date_order
            or (orders.copy().pop() if len(orders) == 1 else None)
        )
        head = values.head(column)
        if decimal is None and not arrow.contains(head, b","):
            decimal = self.usual_decimal
        is_code = (
            reading.kind == "number"
            and bool(_CODE_NAME.search(name))
            and name not in self.columns.forced
        )
        reading = Reading(reading.kind, decimal, order, is_code and not self.required)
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
        features, faults = {}, dict[int, str]()
        parts: dict[str, Any] = {}
        for name in filter(self.is_read, columns):
            column, kind, problems = columns[name], self.kinds.get(name), dict[int, str]()
            if name not in self.readings:
                column = np.full(rows, np.nan)
            elif values.is_dense(self.readings[name].kind):
                column, problems = values.convert(column, self.readings[name])
            if role := self._roles.get(name):
                field = "labels" if role == "target" else role
                column = values.levels(column) if kind == "category" else column
                parts[field], more = role_values(field, column, kind)
                problems = more | problems
            else:
                features[name] = column
            faults = {
                row: f"column {name!r}: {problem}" for row, problem in problems.items()
            } | faults
        ids = columns.get(self.id_column or "")
        kinds = {name: self.kinds[name] for name in features if name in self.readings}
        return Table(range(rows), columns=features, kinds=kinds, ids=ids, **parts), faults

    def to_state(self) -> dict[str, Any]:
        return {
            "kinds": [list(pair) for pair in self.kinds.items()],
            "readings": [[name, *astuple(reading)] for name, reading in self.readings.items()],
            "source": self.source,
            "usual_decimal": self.usual_decimal,
            "is_strict": self.is_strict,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.kinds = {**self.kinds, **dict(state["kinds"])}
        self.readings = {name: Reading(*parts) for name, *parts in state["readings"]}
        self.source, self.usual_decimal = state["source"], state["usual_decimal"]
        self.is_strict = state["is_strict"]


def without(table: Table, faults: Faults) -> Table:
    """A table without its faulty rows."""
    return table.take(np.delete(np.arange(table.rows), list(faults))) if faults else table


def placed(result: tuple[Table, Faults], places: list[int], others: Faults) -> tuple[Table, Faults]:
    """Number a table's rows and faults by the `places` of the records that they came from."""
    table, faults = result
    table = without(replace(table, positions=np.array(places, np.int64)), faults)
    return table, others | {places[row]: fault for row, fault in faults.items()}
