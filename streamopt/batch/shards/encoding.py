"""The two steps from tables to blocks: survey each one, then encode each by the merged survey."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from streamopt.data import (
    Block,
    Columns,
    Label,
    Schema,
    Survey,
    Table,
    merge_surveys,
    raise_if_non_finite,
    survey,
)
from streamopt.errors import InputError


@dataclass(frozen=True)
class Surveyor:
    """Finds the schema and the classes, unless they are given."""

    columns: Columns
    classify: bool | None
    schema: Schema | None
    classes: list[Label] | None

    def survey(self, table: Table) -> Survey:
        classify = self.classify if self.classes is None else False
        if self.schema is None:
            return survey(table, self.columns, classify)
        nothing = Block(np.empty((table.rows, 0)))
        targets = replace(table, columns={}, records=None, bare=nothing, matrix=None, ragged=False)
        return survey(targets, None, classify)

    def merge(self, surveys: Sequence[Survey]) -> Survey:
        merged = merge_surveys(surveys, self.classify)
        if self.schema is None and self.classes is None:
            return merged
        schema, classes = self.schema or merged.schema, self.classes or merged.classes
        return replace(merged, schema=schema, classes=classes)


@dataclass(frozen=True)
class Encoding:
    """The little of a merged survey that has to travel with every chunk."""

    schema: Schema
    classes: list[Label] | None
    leaves_rows_out: bool

    @classmethod
    def of(cls, found: Survey) -> Encoding:
        return cls(found.schema, found.classes, found.rows_left_out > 0)

    def __call__(self, rows: slice, make_table: Callable[..., Table], *inputs: Any) -> Block:
        """Encode a slice of the rows that have a target."""
        table = make_table(*inputs)
        if not self.leaves_rows_out or table.labels is None:
            return self.schema.encode(table.take(rows), self.classes)
        kept = np.flatnonzero(~np.isnan(table.labels.values))
        table = table.take(rows if len(kept) == table.rows else kept[rows])
        if table.bare is not None:
            _check_while_rows_are_known(table.bare, np.asarray(table.positions))
        return self.schema.encode(table, self.classes)


def _check_while_rows_are_known(block: Block, positions: Any) -> None:
    """Once rows are left out, a shard's row numbers are no longer the user's."""
    try:
        raise_if_non_finite(block)
    except InputError:
        gaps = np.flatnonzero(np.diff(positions) > 1) + 1
        for start, stop in pairwise([0, *gaps, block.rows]):
            try:
                raise_if_non_finite(block.take(slice(start, stop)), int(positions[start]))
            except InputError as error:
                raise error from None
