"""Rows on their way to a learner, and the predictions on their way back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamopt.data import (
    Block,
    Columns,
    Encoder,
    Floats,
    Label,
    Labels,
    Table,
    as_table,
    raise_if_non_finite,
)
from streamopt.errors import InputError


@dataclass(frozen=True)
class Batch:
    """Encoded rows that are ready to be learned."""

    blocks: Sequence[Block]
    labels: Labels


@dataclass(frozen=True)
class Run:
    """The predictions for consecutive rows, and the classes that were known for them."""

    predictions: Floats
    classes: list[Label] | None

    def recast(self, final: list[Label] | None, is_chance: bool) -> Floats:
        """In the form that later classes give. Those still to come share what chance is left."""
        own, predictions = self.classes, self.predictions
        if own is None or final is None or own == final:
            return predictions
        if predictions.ndim == 1:
            predictions = np.column_stack([is_chance - predictions, predictions])
        known = [place for place, label in enumerate(own) if label in final]
        rest = -np.inf if len(final) > 2 else -predictions[:, known].sum(axis=1, keepdims=True)
        if is_chance:
            others = max(len(final) - len(known), 1)
            rest = np.delete(predictions, known, axis=1).sum(axis=1, keepdims=True) / others
        result = np.zeros((len(predictions), max(len(final), 2))) + rest
        result[:, [final.index(own[place]) for place in known]] = predictions[:, known]
        return result if len(final) > 2 else result[:, 1]


def checked_table(X: Any, given: dict[str, Any], columns: Columns) -> Table:
    """`given` holds the target, weights and offset that the caller passed, by role."""
    # A reader has set its own columns apart already.
    roles = given if isinstance(X, Table) else columns.roles | given
    y, weights, offset = (roles.get(role) for role in ("target", "weights", "offset"))
    table = as_table(X, y, weights=weights, offset=offset, columns=columns)
    if (bare := table.bare) is not None:
        parts = [bare.dense] if bare.sparse is None else [bare.dense, bare.sparse.data]
        with np.errstate(all="ignore"):
            is_finite = all(math.isfinite(part.sum()) for part in parts)
        if not is_finite:
            raise_if_non_finite(bare)
    return table


def encoded(table: Table, given: dict[str, Any], encoder: Encoder) -> Batch:
    if table.labels is None:
        raise InputError("learn needs targets: pass y, or use learn_stream for (x, y) pairs")
    blocks, columns = encoder.encode(replace(table, labels=None)), encoder.layout.columns
    names: Any = {role: name for role, name in given.items() if isinstance(name, str)}
    if names.keys() - columns.roles.keys():  # The model finds them by name, as a batch fit's does.
        encoder.layout = replace(encoder.layout, columns=replace(columns, **names))
    return Batch(blocks, table.labels)
