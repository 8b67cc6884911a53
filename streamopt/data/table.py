"""Rows as they were read, before they are encoded."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import values
from streamopt.data.block import Block, Floats
from streamopt.data.columns import Kind, aliases
from streamopt.data.dates import CYCLES, moment
from streamopt.data.labels import Labels
from streamopt.errors import InputError

Record = Mapping[Any, Any]


@dataclass(frozen=True)
class Reject:
    """A record that could not be read, kept whole."""

    raw: bytes
    position: int
    cause: str
    source: str = ""
    unit: str = "line"

    def __str__(self) -> str:
        joint = ", " if self.cause.startswith("column") else ": "
        return f"{self.source}, {self.unit} {self.position}{joint}{self.cause}"


@dataclass(frozen=True, eq=False)
class Table:
    """Features as named `columns`, as `records`, or as a `bare` matrix, and what goes with them.

    `positions` says where each row stands in its source: a line, a row or a place in a list.
    """

    positions: range | NDArray[np.int64]
    columns: Mapping[str, values.Values] = field(default_factory=dict)
    records: Sequence[Record] | None = None
    bare: Block | None = None
    labels: Labels | None = None
    weights: Floats | None = None
    offset: Floats | None = None
    # The exact text of a column that was asked for as the rows' id.
    ids: values.Values | None = None
    # The kinds that the source has settled. A column of dates then holds seconds.
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    # The array of which the columns in `matrix_names` are views, if there is one.
    matrix: NDArray[Any] | None = None
    matrix_names: Sequence[str] = ()
    # The source names only the features that a row has, so an absent one is no mistake.
    ragged: bool = False
    # The columns that options name and that no such row has had.
    unmet: frozenset[str] = frozenset()
    source: str = ""
    unit: str = "row"
    # Remarks on how the source was read.
    notes: tuple[str, ...] = ()
    # The malformed rows that were set aside.
    rejects: tuple[Reject, ...] = ()
    # For a range of a file: whether it follows another range, and how many lines it spans.
    lines: tuple[bool, int] = (False, 0)

    @property
    def rows(self) -> int:
        return len(self.positions)

    def place(self, row: int) -> str:
        return f"{self.source}{', ' if self.source else ''}{self.unit} {self.positions[row]}"

    def refuse(self, faults: values.Faults, column: str) -> None:
        """Raise an error for the first of the faults, if there are any."""
        if faults:
            row = min(faults)
            raise InputError(f"{self.place(row)}, column {column!r}: {faults[row]}")

    def take(self, rows: slice | NDArray[np.integer[Any]]) -> Table:
        records: Any = self.records
        if isinstance(rows, slice):
            if range(self.rows)[rows] == range(self.rows):
                return self
            positions, records = self.positions[rows], records and records[rows]
        else:
            positions, records = self._positions()[rows], records and [records[row] for row in rows]
        parts: dict[str, Any] = {
            name: values.take(part, rows)
            for name in ("weights", "offset", "ids", "matrix")
            if (part := getattr(self, name)) is not None
        }
        views = dict(zip(self.matrix_names, np.transpose(parts.get("matrix", [])), strict=True))
        columns = {
            name: views[name] if name in views else values.take(column, rows)
            for name, column in self.columns.items()
        }
        parts |= {"bare": self.bare and self.bare.take(rows), "records": records}
        labels = self.labels and self.labels.take(rows)
        return replace(self, positions=positions, columns=columns, labels=labels, **parts)

    def without(self, rows: Collection[int]) -> Table:
        return self.take(np.delete(np.arange(self.rows), list(rows))) if rows else self

    def _positions(self) -> NDArray[np.int64]:
        at = self.positions
        return np.arange(at.start, at.stop, at.step) if isinstance(at, range) else at

    def labelled(self) -> Table:
        """The rows that have a target."""
        if self.labels is None or not (absent := np.isnan(self.labels.values)).any():
            return self
        return self.take(np.flatnonzero(~absent))

    def spelled_as(self, names: Iterable[str]) -> Table:
        """With columns that differ from `names` only in case or spacing renamed to match."""
        if not (renamed := aliases(self.columns, names)):
            return self
        return replace(
            self,
            columns={renamed.get(name, name): column for name, column in self.columns.items()},
            kinds={renamed.get(name, name): kind for name, kind in self.kinds.items()},
            matrix_names=[renamed.get(name, name) for name in self.matrix_names],
        )

    @cached_property
    def totals(self) -> dict[str, float]:
        """The sum of each numeric column. Where it is finite, no value needs a closer look."""
        with np.errstate(all="ignore"):
            sums = (
                [] if self.matrix is None else np.einsum("ij->j", self.matrix, dtype=float).tolist()
            )
            totals = dict(zip(self.matrix_names, sums, strict=True))
            for name, column in self.columns.items():
                if isinstance(column, np.ndarray) and name not in totals:
                    totals[name] = float(column.sum(dtype=np.float64))
        return totals

    def as_records(self) -> Sequence[Record]:
        if self.records is not None:
            return self.records
        records: list[dict[str, Any]] = [{} for _ in range(self.rows)]
        for name, column in self.columns.items():
            is_date = self.kinds.get(name) in CYCLES and isinstance(column, np.ndarray)
            cells = column.tolist() if isinstance(column, np.ndarray) else column.to_pylist()
            for record, cell in zip(records, cells, strict=True):
                if cell is not None and cell == cell:
                    record[name] = moment(cell) if is_date else cell
        return records
