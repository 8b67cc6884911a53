"""What a batch fit learns about its data before encoding it: piece by piece, then merged."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import dates, inference
from streamopt.data.block import Floats
from streamopt.data.columns import Columns, Kind, require, shown
from streamopt.data.encoder import Encoder, check_options, merged_kinds, new_columns
from streamopt.data.labels import MAX_CLASSES, Label, sorted_classes, too_many_classes
from streamopt.data.layout import Layout
from streamopt.data.records import missing_name
from streamopt.data.remarks import id_like
from streamopt.data.schema import Schema
from streamopt.data.table import Reject, Table
from streamopt.data.vocabulary import Vocabulary
from streamopt.errors import InputError

BATCH_CAPACITY = 1 << 22
# For each dense feature, over the rows that have it: its weighted sum, their weight and number.
Sums = dict[str, Floats]


@dataclass(frozen=True)
class Survey:
    """Small and picklable. `schema` is final only in the survey that `merge_surveys` returns."""

    schema: Schema
    rows: int
    rows_left_out: int
    # The sorted classes, or None for regression.
    classes: list[Label] | None
    sums: Sums = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # The malformed rows that were set aside, and the lines that the piece spans.
    rejects: tuple[Reject, ...] = ()
    lines: tuple[bool, int] = (False, 0)
    unmet: frozenset[str] = frozenset()


def survey(table: Table, columns: Columns | None = None, classify: bool | None = None) -> Survey:
    """Survey the rows of a table that have a target. Bare arrays are not read."""
    columns, labelled = columns or Columns(), table.labelled()
    classes = None
    if labelled.labels is not None and classify is not False:
        is_classes = classify or labelled.labels.is_text
        classes = labelled.labels.distinct(MAX_CLASSES if is_classes else 2)
        if classes is None and is_classes:
            raise too_many_classes()
    check_options(columns, table)
    schema, sums = _features(labelled, columns)
    notes = (*table.notes, *id_like(labelled, schema.layout))
    rows = labelled.rows, table.rows - labelled.rows
    return Survey(schema, *rows, classes, sums, notes, table.rejects, table.lines, table.unmet)


def _features(table: Table, columns: Columns) -> tuple[Schema, Sums]:
    if (block := table.bare) is not None:
        schema = Schema.positional(block.dense.shape[1], block.width - block.dense.shape[1])
        if table.ragged and block.sparse is not None:
            schema = replace(schema, first_index=int(block.sparse.indices.min(initial=1)))
        return schema.with_columns(columns), {}
    capacity = columns.capacity or BATCH_CAPACITY
    sums: Sums = {}
    if table.ragged:
        encoder = Encoder(replace(columns, capacity=capacity))
        for block in encoder.encode(replace(table, labels=None)):
            for name, feature in zip(encoder.layout.dense_names, block.dense.T, strict=False):
                sums[name] = sums.get(name, 0) + _sum(feature, block.weights)
        return encoder.schema.with_columns(columns), sums
    found = {
        n: k for kinds in new_columns(table, Layout(columns)).values() for n, k in kinds.items()
    }
    layout = Layout(columns, {name: found[name] for name in table.columns if name in found})
    for name, feature in zip(layout.dense_names, layout.numbers(table)[0], strict=True):
        total = table.totals.get(name, math.nan)
        is_plain = math.isfinite(total) and table.weights is None
        sums[name] = (
            np.array([total, table.rows, table.rows]) if is_plain else _sum(feature, table.weights)
        )
    vocabulary = Vocabulary(capacity)
    layout.sparse(table, {}, vocabulary, grow=True)
    return Schema(layout, vocabulary.copy()), sums


def _sum(feature: NDArray[Any], weights: Floats | None) -> Floats:
    present = feature == feature
    weights = np.ones(len(feature)) if weights is None else weights
    total = np.sum(feature * weights, where=present)
    return np.array([total, weights.sum(where=present), np.count_nonzero(present)])


def merge_surveys(surveys: Sequence[Survey], classify: bool | None = None) -> Survey:
    """The survey of all the pieces. Left to choose, text or two values make a classification."""
    rows, left_out = sum(s.rows for s in surveys), sum(s.rows_left_out for s in surveys)
    rejects = tuple(_rejects(surveys))
    if rows == 0 and rejects:
        raise InputError(f"no row can be read; the first fault is at {rejects[0]}")
    if rows == 0:
        raise InputError(
            f"none of the {left_out:,} rows has a target" if left_out else "the data has no rows"
        )
    filled = [part for part in surveys if part.rows]
    sums: Sums = {}
    for part in filled:
        for name, more in part.sums.items():
            sums[name] = sums.get(name, 0) + more
    schemas = [part.schema for part in filled]
    schema = _bare(schemas) if any(s.bare_widths for s in schemas) else _named(schemas, sums, rows)
    require(sorted(frozenset.intersection(*(s.unmet for s in filled))), schema.layout.kinds, "")
    classes = _classes(filled, classify)
    notes = tuple(_notes(surveys, rejects, schema, classes))
    return Survey(schema, rows, left_out, classes, sums, notes, rejects)


def _notes(
    surveys: Sequence[Survey], rejects: Sequence[Reject], schema: Schema, classes: Any
) -> Iterator[str]:
    yield from dict.fromkeys(note for part in surveys for note in part.notes)
    if rejects:
        yield f"malformed rows set aside: {len(rejects):,}; the first is at {rejects[0]}"
    if schema.vocabulary.hashed:
        yield f"levels past the first {schema.vocabulary.capacity:,} share hashed features"
    spellings = {name for part in surveys for name in part.classes or () if isinstance(name, str)}
    if classes and (others := sorted(spellings.difference(classes))):
        listed = ", ".join(map(shown, others[:8]))
        yield f"these targets are read as other spellings of a class: {listed}"


def _rejects(surveys: Sequence[Survey]) -> Iterator[Reject]:
    """The rejects, with lines counted from the start of each file and not of each piece."""
    before = 0
    for part in surveys:
        follows, lines = part.lines
        before *= follows
        yield from (replace(reject, position=before + reject.position) for reject in part.rejects)
        before += lines


def _classes(surveys: list[Survey], classify: bool | None) -> list[Label] | None:
    if any(part.classes is None for part in surveys):
        return None
    found = {label for part in surveys for label in part.classes or ()}
    is_named = any(isinstance(label, str | bool) for label in found)
    if not (classify or is_named or len(found) == 2 or found <= {0, 1}):
        return None
    classes = sorted_classes(found)
    if classify is None and inference.are_amounts(each for each in found if isinstance(each, str)):
        raise InputError(
            f"the target is text with {len(classes):,} values that look like amounts, such as "
            f"{shown(classes[0])} and {shown(classes[-1])}; make it numeric, or name the loss "
            "logistic if they are classes"
        )
    return classes


def _bare(schemas: list[Schema]) -> Schema:
    if all(schema.first_index is not None for schema in schemas):
        first = min(schema.first_index or 0 for schema in schemas)
        width = max(0, max(schema.width for schema in schemas) - first)
        return replace(schemas[0], bare_widths=(0, width), first_index=first)
    if len({(schema.bare_widths, schema.first_index) for schema in schemas}) > 1:
        raise InputError("the parts of the data have different numbers or kinds of columns")
    return schemas[0]


def _named(schemas: list[Schema], sums: Sums, rows: int) -> Schema:
    layouts = [schema.layout for schema in schemas]
    kinds: dict[str, Kind] = {}
    for layout in layouts:
        kinds = merged_kinds(kinds, layout.kinds)
    is_open = any(layout.is_open for layout in layouts)
    keys = _open_keys(layouts) if is_open else {}
    layout = Layout(
        layouts[0].columns, {n: kind for n, kind in kinds.items() if n not in keys}, is_open
    )
    counts = {n: sums[dates.feature_names(n, kind)[0]][2] for n, kind in layout.dense_kinds.items()}
    vocabulary = Vocabulary(schemas[0].vocabulary.capacity)
    vocabulary.slots_of(
        [*(missing_name(n) for n, count in counts.items() if count < rows), *keys], True
    )
    for schema in schemas:
        vocabulary.absorb(schema.vocabulary)
    unused = set() if vocabulary.hashed else {*map(missing_name, keys), *layout.dense_names}
    fills = np.array([sums[name][0] / (sums[name][1] or 1) for name in layout.dense_names])
    # Sorted, the features come in one order however the data was split.
    return Schema(layout, vocabulary.sorted(without=unused), fills)


def _open_keys(layouts: list[Layout]) -> dict[str, None]:
    """The keys that become sparse: all but those that are plain numbers in every piece."""
    votes = Counter(pair for layout in layouts for pair in layout.kinds.items())
    return {
        name: None
        for (name, kind), count in votes.items()
        if kind == "count" or (kind == "number" and count < len(layouts))
    }
