"""Encoded rows in shards, wherever they are, and the facts that every fit needs about them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamopt.batch.shards.shard import Shard
from streamopt.batch.shards.site import Site
from streamopt.data import Block, Floats, Label, Reject, Schema, Survey, raise_if_non_finite

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Dataset:
    site: Site
    schema: Schema
    classes: list[Label] | None
    shard_rows: list[int]
    rows_left_out: int
    # The malformed rows of files that were read with `skip_bad_rows`.
    rejects: tuple[Reject, ...]
    notes: tuple[str, ...]
    total_weight: float
    # The total weight of each class; None in regression.
    class_weights: Floats | None
    target_range: tuple[float, float]
    # The number of stored feature values, dense ones included.
    nonzeros: int

    @classmethod
    def describe(cls, site: Site, survey: Survey) -> Dataset:
        """Take one look at the vectors of the shards that the site holds."""
        count = len(survey.classes or ())
        rows, nonzeros, weights, lows, highs = zip(*site.gather(_facts, (count,)), strict=True)
        by_class = sum(weights[1:], weights[0])
        return cls(
            site,
            survey.schema,
            survey.classes,
            list(rows),
            survey.rows_left_out,
            survey.rejects,
            survey.notes,
            math.fsum(by_class),
            by_class if count else None,
            (min(lows), max(highs)),
            sum(nonzeros),
        )

    @property
    def rows(self) -> int:
        return sum(self.shard_rows)

    @property
    def has_target(self) -> bool:
        return not math.isnan(self.target_range[0])

    def sum(self, task: Callable[..., Floats], *args: Any) -> Floats:
        """Add up `task(shard, *args)`, to the same bits wherever the shards are.

        After a fault a task may run again, so it must have no effect beyond `shard.scratch`.
        """
        return self.site.sum(task, args)

    def gather(
        self, task: Callable[..., T], *args: Any, only: Collection[int] | None = None
    ) -> list[T]:
        """`task(shard, *args)` for every shard in order, or for those numbered in `only`."""
        return self.site.gather(task, args, only)

    def raise_if_non_finite(self) -> None:
        """Name the first NaN or infinity among the features, if there is one."""
        for error in filter(None, self.gather(_non_finite_error)):
            raise error


class _Facts(NamedTuple):
    rows: int
    nonzeros: int
    class_weights: Floats
    lowest: float
    highest: float


def _facts(shard: Shard, classes: int) -> _Facts:
    block = shard.block
    nonzeros = block.dense.size + (0 if block.sparse is None else int(block.sparse.nnz))
    if block.target is None:
        lowest = highest = math.nan
    elif classes:
        lowest, highest = 0.0, max(classes - 1.0, 0.0)
    else:
        lowest, highest = float(block.target.min()), float(block.target.max())
    return _Facts(block.rows, nonzeros, _class_weights(block, classes), lowest, highest)


def _class_weights(block: Block, classes: int) -> Floats:
    if classes < 2 or block.target is None:
        return np.array([block.rows if block.weights is None else block.weights.sum()], float)
    if classes == 2 and block.weights is None:
        positives = block.target.sum()
        return np.array([block.rows - positives, positives])
    return np.bincount(block.target.astype(np.intp), block.weights, classes).astype(float)


def _non_finite_error(shard: Shard) -> ValueError | None:
    """Returned, not raised, so that the first in the data is reported and not the quickest."""
    try:
        raise_if_non_finite(shard.block, shard.first_row)
    except ValueError as error:
        return error
    return None
