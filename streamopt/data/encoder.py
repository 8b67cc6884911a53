"""A schema that grows as a stream brings new columns and levels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import cells, inference, values
from streamopt.data.arrays import widened
from streamopt.data.block import Block
from streamopt.data.columns import MAX_COLUMNS, Columns, Kind, refuse_misspelt, require
from streamopt.data.frames import as_table
from streamopt.data.layout import CodedRecord, Layout
from streamopt.data.records import flattened, kind_of
from streamopt.data.schema import Classes, Schema, with_vectors
from streamopt.data.table import Record, Table
from streamopt.errors import InputError, SettingsError

STREAM_CAPACITY = 1 << 18
# How many keys records may bring after the first record before keys count as open-ended. A key
# that arrives with the value 1 looks like a token, and counts for eight.
_LATE_KEYS = 256


class Encoder:
    """Encodes rows in order. Dense and sparse features are each only ever appended to.

    The outcome does not depend on how the rows are split into calls. Missing numbers stay NaN.
    """

    def __init__(self, columns: Columns | None = None, schema: Schema | None = None) -> None:
        start = schema or Schema()
        self.layout = replace(start.layout, columns=columns or start.columns)
        self.vocabulary = start.vocabulary.copy()
        self._bare_widths, self._first_index = start.bare_widths, start.first_index
        self._late_keys = 0
        capacity = self.layout.columns.capacity
        if not self.vocabulary.hashed:
            self.vocabulary.capacity = capacity or self.vocabulary.size + STREAM_CAPACITY
        if capacity and not self.vocabulary.size <= capacity == self.vocabulary.capacity:
            raise SettingsError(f"the model's sparse features do not fit a capacity of {capacity}")
        for name, kind in self.layout.columns.forced.items():
            known = self.layout.kinds.get(name, kind)
            if known != kind and not (values.is_dense(known) and kind == "number"):
                raise SettingsError(f"the model reads {name!r} as {known}, so it cannot be {kind}")
        if used := self.layout.columns.unused & self.layout.kinds.keys():
            raise SettingsError(f"column {min(used)!r} is one of the model's features")

    @property
    def dense_width(self) -> int:
        return self._bare_widths[0] if self._bare_widths else len(self.layout.dense_names)

    @property
    def sparse_width(self) -> int:
        return self._bare_widths[1] if self._bare_widths else self.vocabulary.width

    @property
    def schema(self) -> Schema:
        """The features so far, with fills of zero."""
        fills = np.zeros(self.dense_width)
        return Schema(
            self.layout, self.vocabulary.copy(), fills, self._bare_widths, self._first_index
        )

    def encode(self, X: Any, classes: Classes = None) -> list[Block]:
        """The rows as blocks, a new one wherever a column first appears.

        Targets become places in `classes` if those are given. An error changes nothing.
        """
        table = as_table(X, columns=self.layout.columns)
        vectors = with_vectors(Block(np.empty((table.rows, 0))), table, classes)
        before = (self.layout, self._late_keys, self.vocabulary.size, self.vocabulary.hashed)
        try:
            blocks = self._blocks(table) if table.rows else []
        except InputError:
            self.layout, self._late_keys, size, hashed = before
            self.vocabulary.rewind(size, hashed)
            raise
        stops = np.cumsum([block.rows for block in blocks], dtype=int).tolist()
        return [
            replace(
                vectors.take(slice(stop - block.rows, stop)), dense=block.dense, sparse=block.sparse
            )
            for block, stop in zip(blocks, stops, strict=True)
        ]

    def encode_one(
        self, record: Record, grow: bool = True
    ) -> tuple[list[float], list[int], list[float]]:
        """One record's dense values, sparse slots and sparse values."""
        dense, names, weights = self._code(record, grow)
        if not names:
            return dense, [], weights
        slots = self.vocabulary.few_slots_of(names, grow)
        if not grow and -1 in slots:
            weights = [weight for weight, slot in zip(weights, slots, strict=True) if slot >= 0]
            slots = [slot for slot in slots if slot >= 0]
        return dense, slots, weights

    def absorb(self, other: Schema) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        """Add another schema's features. Returns where its dense and its sparse ones are here."""
        if other.bare_widths:
            dense, sparse = other.bare_widths
            own = self._bare_widths or (dense, 0)
            if self.layout.kinds or own[0] != dense:
                raise InputError("the two models have different features")
            self._bare_widths = dense, max(sparse, own[1])
            self._first_index = other.first_index
            return np.arange(dense), np.arange(sparse, dtype=np.int32)
        if self._bare_widths and other.width:
            raise InputError("the two models have different features")
        kinds = merged_kinds(self.layout.kinds, other.layout.kinds)
        self.layout = Layout(
            self.layout.columns, kinds, self.layout.is_open or other.layout.is_open
        )
        places = {name: place for place, name in enumerate(self.layout.dense_names)}
        dense_places = np.array([places[name] for name in other.layout.dense_names], np.intp)
        return dense_places, self.vocabulary.absorb(other.vocabulary)

    def _blocks(self, table: Table) -> list[Block]:
        if not self.layout.kinds and not self._bare_widths:
            check_options(self.layout.columns, table)
        if table.bare is not None or self._bare_widths:
            return [self._by_place(table)]
        if table.records is not None or self.layout.is_open:
            return self._from_records(table)
        table = table.spelled_as(self.layout.kinds)
        blocks, start = [], 0
        for row, kinds in sorted(new_columns(table, self.layout).items()):
            if row > start:
                blocks.append(
                    self.layout.encode(table.take(slice(start, row)), self.vocabulary, True)
                )
            start = row
            if table.ragged:
                self._admit(table.take(slice(row, row + 1)).as_records()[0], kinds)
            else:
                self._add(kinds)
            if self.layout.is_open:
                return blocks + self._from_records(table.take(slice(row, None)))
        return [*blocks, self.layout.encode(table.take(slice(start, None)), self.vocabulary, True)]

    def _by_place(self, table: Table) -> Block:
        block = table.bare
        if block is not None and not self.layout.kinds:
            if self._bare_widths is None:
                self._bare_widths = block.dense.shape[1], block.width - block.dense.shape[1]
                self._first_index = 0 if table.ragged else None
            elif table.ragged and not self.dense_width:
                first = 1 if self._first_index is None else self._first_index
                self._bare_widths = 0, max(self.sparse_width, block.width - first)
        block = self.schema.encode(replace(table, labels=None))
        if block.dense.shape[1] == self.dense_width:
            return block
        # The same columns came dense before and sparse now, or the other way round.
        from scipy.sparse import csr_array

        whole = block.dense if block.sparse is None else block.sparse.toarray()
        rest = widened(csr_array(whole[:, self.dense_width :]), self.sparse_width)
        return Block(whole[:, : self.dense_width], rest if self.sparse_width else None)

    def _from_records(self, table: Table) -> list[Block]:
        blocks: list[Block] = []
        coded: list[CodedRecord] = []
        for row, record in enumerate(table.as_records()):
            layout = self.layout
            try:
                one = self._code(record, True, table.kinds)
            except InputError as error:
                raise InputError(f"{table.place(row)}, {error}") from None
            if coded and len(one[0]) != len(coded[0][0]):
                blocks.append(layout.stack(coded, self.vocabulary, grow=True))
                coded = []
            coded.append(one)
        return [*blocks, self.layout.stack(coded, self.vocabulary, grow=True)]

    def _code(
        self, record: Record, grow: bool, hints: Mapping[str, Kind] | None = None
    ) -> CodedRecord:
        coder = self.layout.coder
        if coder.knows(record) and not self._bare_widths:
            return coder.encode(record)
        if self._bare_widths:
            raise InputError("the model was fitted to an array, so it cannot match records by name")
        record, before = coder.regular(record), (self.layout, self._late_keys)
        try:
            if grow and (not self.layout.is_open or self.layout.columns.forced):
                self._admit(record, hints or {})
            return self.layout.coder.encode(record)
        except InputError:
            self.layout, self._late_keys = before
            raise

    def _admit(self, record: Record, hints: Mapping[str, Kind]) -> None:
        """Give a record's new keys columns of their own, unless keys turn out to be open-ended."""
        layout, forced = self.layout, self.layout.columns.forced
        new: dict[str, Kind] = {
            name: forced.get(name) or hints.get(name) or kind_of(record[name])
            for name in (forced.keys() & record.keys() if layout.is_open else record)
            if name not in layout.coder.known and cells.level_of(record[name]) is not None
        }
        if new and layout.kinds and not layout.is_open:
            tokens = sum(kind == "number" and record[name] == 1 for name, kind in new.items())
            numbers = [name for name, kind in layout.kinds.items() if kind == "number"]
            absent = {name for name in numbers if cells.is_missing(record.get(name))}
            self._late_keys += len(new) + 7 * tokens
            if self._late_keys > _LATE_KEYS or (tokens and len(absent) > max(2, len(numbers) / 2)):
                counts = [name for name in numbers if name in absent or record[name] == 1]
                kinds = {**layout.kinds, **dict.fromkeys(counts, _COUNT)}
                self.layout = Layout(layout.columns, kinds, is_open=True)
                new = {name: kind for name, kind in new.items() if name in forced}
        self._add(new)

    def _add(self, kinds: Mapping[str, Kind]) -> None:
        if len(self.layout.kinds) + len(kinds) > MAX_COLUMNS:
            raise InputError(f"the data has more than {MAX_COLUMNS:,} columns")
        if kinds:
            self.layout = replace(self.layout, kinds={**self.layout.kinds, **kinds})

    def to_state(self) -> dict[str, Any]:
        return {"schema": self.schema.to_state(), "late_keys": self._late_keys}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Encoder:
        schema = Schema.from_state(state["schema"])
        encoder = cls(schema=schema)
        encoder.vocabulary.capacity = schema.vocabulary.capacity
        encoder._late_keys = int(state["late_keys"])
        return encoder


_COUNT: Kind = "count"


def check_options(columns: Columns, table: Table) -> None:
    """Refuse options that name columns which an in-memory table lacks. Readers check their own."""
    named = [name for name in columns.named if name not in columns.roles.values()]
    if table.source or not named:
        return
    if table.records is None:
        require(named, [*table.columns, *columns.roles.values()], "")
    elif table.rows > 1:
        keys = {key: None for record in table.records[:1000] for key in flattened(record)}
        refuse_misspelt(named, keys, "")


def new_columns(table: Table, layout: Layout) -> dict[int, dict[str, Kind]]:
    """The columns that a layout lacks and their kinds, by the row of their first value."""
    found: dict[int, dict[str, Kind]] = {}
    for name, column in table.columns.items():
        if name in layout.coder.known or (row := values.first_present(column)) is None:
            continue
        kind = layout.columns.forced.get(name) or table.kinds.get(name)
        if kind is None and not isinstance(column, np.ndarray):
            reading = inference.infer(column, declared_text=True)
            kind = reading.kind if reading else "category"
        found.setdefault(row, {})[name] = kind or "number"
    return found


def merged_kinds(first: Mapping[str, Kind], second: Mapping[str, Kind]) -> dict[str, Kind]:
    for name in first.keys() & second.keys():
        kinds = {first[name], second[name]}
        if len(kinds) > 1 and not kinds <= {"number", "flag", "count"}:
            raise InputError(
                f"column {name!r} is a {first[name]} in one part of the data and a {second[name]} "
                "in another; settle it with --numeric or --categorical"
            )
    return {**first, **second, **first}
