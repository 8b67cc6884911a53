"""Encoding rows once the columns are settled. Batch, streams and predictions all come here."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import cells, dates, inference, values
from streamopt.data.arrays import csr, side_by_side
from streamopt.data.block import Block
from streamopt.data.columns import Columns, Kind
from streamopt.data.records import RecordCoder, level_prefix, missing_name, word_prefix
from streamopt.data.table import Table
from streamopt.data.vocabulary import Keys, Namer, Slots, Vocabulary, keys_of, text_keys, utf8

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CodedRecord = tuple[list[float], list[str], list[float]]
Gaps = dict[str, NDArray[np.bool_]]

_SPACES = bytes(byte for byte in range(128) if chr(byte).isspace())


@dataclass(frozen=True)
class Layout:
    """The feature columns in order. If `is_open`, any other key is a sparse feature too."""

    columns: Columns = field(default_factory=Columns)
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    is_open: bool = False

    @cached_property
    def dense_kinds(self) -> dict[str, Kind]:
        return {name: kind for name, kind in self.kinds.items() if values.is_dense(kind)}

    @cached_property
    def dense_names(self) -> list[str]:
        kinds = self.dense_kinds.items()
        return [feature for name, kind in kinds for feature in dates.feature_names(name, kind)]

    @cached_property
    def coder(self) -> RecordCoder:
        return RecordCoder(self.kinds, self.columns, self.is_open)

    def encode(self, table: Table, vocabulary: Vocabulary, grow: bool) -> Block:
        """Encode a table of columns, leaving NaN where numbers are missing."""
        numbers, gaps = self.numbers(table)
        if table.matrix is not None and table.matrix_names == self.dense_names:
            dense = table.matrix.copy() if gaps else table.matrix  # Gaps get filled in place.
        else:
            dense = side_by_side(numbers, table.rows)
        return Block(dense, self.sparse(table, gaps, vocabulary, grow))

    def numbers(self, table: Table) -> tuple[list[NDArray[Any]], Gaps]:
        """The dense features, and which rows are missing in the columns that have gaps."""
        features: list[NDArray[Any]] = []
        gaps = {}
        for name, kind in self.dense_kinds.items():
            column = table.columns[name] if name in table.columns else np.full(table.rows, np.nan)
            if not math.isfinite(table.totals.get(name, math.nan)):
                column, faults = values.convert(column, inference.reading_in_frame(column, kind))
                table.refuse(faults, name)
                if (gap := np.isnan(column)).any():
                    gaps[name] = gap
            features += dates.features(column, kind) if kind in dates.CYCLES else [column]
        return features, gaps

    def sparse(
        self, table: Table, gaps: Gaps, vocabulary: Vocabulary, grow: bool
    ) -> csr_array | None:
        """Indicators of missing numbers, of levels and of words, in that order within a row."""
        present = [(name, kind) for name, kind in self.kinds.items() if name in table.columns]
        levels = {
            n: values.categories(table.columns[n]) for n, kind in present if kind == "category"
        }
        keys, namer = _indicators(gaps, levels, table.rows)
        starts = np.arange(table.rows + 1) * (len(gaps) + len(levels))
        for name in (name for name, kind in present if kind == "text"):
            keys, namer, starts = _with_words(keys, namer, starts, name, table.columns[name])
        slots = vocabulary.slots(keys, namer if grow else None)
        return _matrix(slots, None, starts, vocabulary.width)

    def stack(self, coded: list[CodedRecord], vocabulary: Vocabulary, grow: bool) -> Block:
        dense = np.array([row[0] for row in coded], np.float64).reshape(
            len(coded), len(self.dense_names)
        )
        slots = vocabulary.slots_of([name for row in coded for name in row[1]], grow)
        weights = np.array([weight for row in coded for weight in row[2]], np.float64)
        starts = np.cumsum([0, *(len(row[1]) for row in coded)])
        return Block(dense, _matrix(slots, weights, starts, vocabulary.width))


def _matrix(slots: Slots, weights: Any, starts: NDArray[Any], width: int) -> csr_array | None:
    if width == 0:
        return None
    if slots.min(initial=0) < 0:
        kept = slots >= 0
        starts = starts - np.searchsorted(np.flatnonzero(~kept), starts)
        slots, weights = slots[kept], None if weights is None else weights[kept]
    return csr(np.ones(len(slots)) if weights is None else weights, slots, starts, width)


@lru_cache(maxsize=4096)
def _missing_levels(prefix: bytes) -> Keys:
    return keys_of([prefix + spelling for spelling in utf8(cells.NO_LEVEL)])


def _indicators(gaps: Gaps, levels: dict[str, values.Values], rows: int) -> tuple[Keys, Namer]:
    """One key for each row and column, row by row, with 0 where there is nothing to indicate."""
    prefixes = utf8([*map(missing_name, gaps), *map(level_prefix, levels)])
    columns = [*gaps.values(), *levels.values()]
    by_column = np.empty((len(columns), rows), np.uint64)
    for keys, prefix, column in zip(by_column, prefixes, columns, strict=True):
        if isinstance(column, np.ndarray):
            np.multiply(column, keys_of([prefix]), out=keys)
            continue
        from streamopt.data import arrow

        keys[:] = text_keys(*arrow.text_buffers(column), prefix, _missing_levels(prefix))
        if column.null_count:
            keys *= arrow.valid(column)

    def namer(entries: NDArray[np.intp]) -> list[bytes]:
        at_rows, at_columns = np.divmod(entries, len(columns))
        found = np.array(prefixes, object)[at_columns]
        for place in np.unique(at_columns[at_columns >= len(gaps)]):
            here, prefix = at_columns == place, prefixes[place]
            texts = values.take(columns[place], at_rows[here]).view("large_binary").to_pylist()
            found[here] = np.array([prefix + text.strip(_SPACES) for text in texts], object)
        return found.tolist()  # type: ignore[no-any-return]

    return by_column.T.ravel(), namer


def _with_words(
    keys: Keys, namer: Namer, starts: NDArray[Any], name: str, column: values.Values
) -> tuple[Keys, Namer, NDArray[Any]]:
    """Add the words of a text column to the end of each row."""
    from streamopt.data import patterns

    found, codes, rows = patterns.words(
        values.levels(column) if isinstance(column, np.ndarray) else column
    )
    words = utf8(word_prefix(name) + word for word in found)
    origins = np.insert(np.arange(len(keys)), starts[1:][rows], len(keys) + codes.astype(np.intp))

    def name_all(entries: NDArray[np.intp]) -> list[bytes]:
        places = origins[entries]
        earlier = iter(namer(places[places < len(keys)]))
        return [
            next(earlier) if at < len(keys) else words[at - len(keys)] for at in places.tolist()
        ]

    merged = np.concatenate([keys, keys_of(words)])[origins]
    return merged, name_all, starts + np.searchsorted(rows, np.arange(len(starts)))
