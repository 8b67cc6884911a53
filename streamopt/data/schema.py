"""What a model's features are, and how any rows become them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamopt.data import cells, values
from streamopt.data.arrays import side_by_side, widened
from streamopt.data.block import Block, Floats
from streamopt.data.columns import Columns, Kind, require
from streamopt.data.frames import as_table
from streamopt.data.labels import Label
from streamopt.data.layout import CodedRecord, Layout
from streamopt.data.table import Table
from streamopt.data.vocabulary import Vocabulary
from streamopt.errors import InputError

Classes = Sequence[Label] | NDArray[Any] | None


@dataclass(frozen=True, eq=False)
class Schema:
    """Named columns and their levels or, if `bare_widths` is set, the columns of an array."""

    layout: Layout = field(default_factory=Layout)
    vocabulary: Vocabulary = field(default_factory=lambda: Vocabulary(1))
    # What stands in for a missing value of each dense feature.
    fills: Floats = field(default_factory=lambda: np.zeros(0))
    bare_widths: tuple[int, int] | None = None
    # The LIBSVM index of the first column, where the features came from such files.
    first_index: int | None = None

    @classmethod
    def positional(cls, dense_width: int, sparse_width: int = 0) -> Schema:
        return cls(fills=np.zeros(dense_width), bare_widths=(dense_width, sparse_width))

    @property
    def columns(self) -> Columns:
        return self.layout.columns

    @property
    def dense_width(self) -> int:
        return len(self.fills)

    @property
    def width(self) -> int:
        return sum(self.bare_widths or (self.dense_width, self.vocabulary.width))

    @cached_property
    def feature_names(self) -> list[str]:
        if self.first_index is not None:
            return [str(self.first_index + place) for place in range(self.width)]
        if self.bare_widths:
            return [f"x{place}" for place in range(self.width)]
        named = [*self.layout.dense_names, *self.vocabulary.names]
        return named + [f"(hashed {place})" for place in range(self.width - len(named))]

    def with_fills(self, fills: ArrayLike) -> Schema:
        return replace(self, fills=np.array(fills, np.float64).reshape(self.dense_width))

    def with_columns(self, columns: Columns) -> Schema:
        return replace(self, layout=replace(self.layout, columns=columns))

    def encode(self, X: Any, classes: Classes = None) -> Block:
        """The features of any rows in memory, and the targets, weights and offsets of a Table.

        Targets become places in `classes` if those are given. Bare arrays are not checked for NaN.
        """
        table = as_table(X, columns=self.columns)
        block = self._by_place(table) if self.bare_widths or table.bare else self._by_name(table)
        return with_vectors(block, table, classes)

    def _by_name(self, table: Table) -> Block:
        layout, table = self.layout, table.spelled_as(self.layout.kinds)
        if table.records is not None or layout.is_open:
            coded = [
                self._code(table, row, record) for row, record in enumerate(table.as_records())
            ]
            block = layout.stack(coded, self.vocabulary, grow=False)
        else:
            require(() if table.ragged else layout.kinds, table.columns, table.source)
            block = layout.encode(self._with_known_codes(table), self.vocabulary, grow=False)
        if block.dense is not table.matrix and (gaps := np.isnan(block.dense)).any():
            np.copyto(block.dense, self.fills, where=gaps, casting="same_kind")
        return block

    def _with_known_codes(self, table: Table) -> Table:
        """A frame may hold as 7 or True the levels "007" or "Yes"."""
        codes = {
            name: values.renamed(column, partial(self._level_meant, name))
            for name, column in table.columns.items()
            if isinstance(column, np.ndarray) and self.layout.kinds.get(name) == "category"
        }
        return replace(table, columns={**table.columns, **codes}) if codes else table

    def _level_meant(self, column: str, number: float) -> str | None:
        own, known = cells.level_of(number), self._levels_by_meaning.get((column, number), [])
        return known[0] if len(known) == 1 else own

    @cached_property
    def _levels_by_meaning(self) -> dict[tuple[str, Any], list[str]]:
        found: dict[tuple[str, Any], list[str]] = {}
        for name in self.vocabulary.names:
            column, _, level = name.rpartition("=")
            # Longer digits may not survive as a float.
            if (level.isdigit() and len(level) < 16) or level.lower() in cells.FLAGS:
                found.setdefault((column, cells.meaning_of(level)), []).append(level)
        return found

    def _code(self, table: Table, row: int, record: Any) -> CodedRecord:
        coder = self.layout.coder
        try:
            return coder.encode(record if coder.knows(record) else coder.regular(record))
        except InputError as error:
            raise InputError(f"{table.place(row)}, {error}") from None

    def _by_place(self, table: Table) -> Block:
        if table.bare is None:
            block = Block(self._unnamed(table))
        elif table.ragged and table.bare.sparse is not None and self.bare_widths:
            # LIBSVM rows list only the features that they have, and some may be new to the model.
            first = 1 if self.first_index is None else self.first_index
            sparse = widened(table.bare.sparse, max(table.bare.width, first + self.width))
            block = Block(
                table.bare.dense, widened(sparse[:, first : first + self.width], self.width)
            )
        else:
            block = table.bare
        if self.layout.dense_names != list(self.layout.kinds):
            raise InputError(
                "the model has text or date columns, so it needs a table with named columns"
            )
        if self.bare_widths is None and block.width == self.dense_width and block.sparse is None:
            return Block(block.dense, self.layout.sparse(table, {}, self.vocabulary, grow=False))
        if block.width != self.width:
            raise InputError(f"the model has {self.width} features but the data has {block.width}")
        return block

    def _unnamed(self, table: Table) -> NDArray[Any]:
        """The columns of a table, in order, for a model that was fitted to an array."""
        if table.records is not None:
            raise InputError("the model was fitted to an array, so it cannot match records by name")
        names = [name for name in table.columns if name not in self.columns.unused]
        if set(self.feature_names) <= set(names):
            names = self.feature_names
        if table.matrix is not None and table.matrix_names == names:
            return table.matrix
        converted = {
            name: values.convert(table.columns[name], values.Reading("number")) for name in names
        }
        for name, (_, faults) in converted.items():
            table.refuse(faults, name)
        return side_by_side([numbers for numbers, _ in converted.values()], table.rows)

    def to_state(self) -> dict[str, Any]:
        return {
            "columns": self.columns.to_state(),
            "kinds": [list(pair) for pair in self.layout.kinds.items()],
            "is_open": self.layout.is_open,
            "vocabulary": self.vocabulary.to_state(),
            "fills": self.fills,
            "bare_widths": self.bare_widths and list(self.bare_widths),
            "first_index": self.first_index,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        kinds = {str(name): kind for name, kind in state["kinds"]}
        layout = Layout(Columns.from_state(state["columns"]), kinds, bool(state["is_open"]))
        widths, fills = state["bare_widths"], np.asarray(state["fills"], np.float64)
        bare_widths = None if widths is None else (int(widths[0]), int(widths[1]))
        dense_width, sparse_width = bare_widths or (len(layout.dense_names), 0)
        if (
            fills.shape != (dense_width,)
            or sparse_width < 0
            or set(kinds.values()) - set(get_args(Kind))
        ):
            raise ValueError("the schema's parts disagree")
        first_index = None if state["first_index"] is None else int(state["first_index"])
        return cls(
            layout, Vocabulary.from_state(state["vocabulary"]), fills, bare_widths, first_index
        )


def with_vectors(block: Block, table: Table, classes: Classes) -> Block:
    target = None if table.labels is None else table.labels.numbers(classes)
    return Block(block.dense, block.sparse, target, table.weights, table.offset)
