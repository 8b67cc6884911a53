"""The linear hypothesis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamopt.data import Block, Floats, Schema

# Widening float32 rows this many values at a time keeps the copy in the cache.
_WIDENED_VALUES = 1 << 16


@dataclass(frozen=True)
class Linear:
    """A weighted sum of features plus an intercept. Subclasses derive the features."""

    def bound(self, schema: Schema, outputs: int = 1) -> Self:
        """The hypothesis as it applies to these features, unless that would be too large."""
        return self

    def expand(self, block: Block) -> Iterator[Block]:
        """The block's rows, in order, as the features that the coefficients multiply."""
        yield block

    def widths(self, dense: int, sparse: int) -> tuple[int, int]:
        """How many dense and sparse features `expand` makes of so many columns."""
        return dense, sparse

    def entries(self, dense: int, stored: float) -> float:
        """How many values `expand` stores for a row that had `stored`, its dense ones included."""
        return stored

    def coef_shape(self, dense: int, sparse: int, outputs: tuple[int, ...]) -> tuple[int, ...]:
        return *outputs, sum(self.widths(dense, sparse))

    def feature_names(self, names: Sequence[str], outputs: int) -> list[str]:
        return list(names)

    def raw_predictions(self, block: Block, coef: Floats, intercept: Floats | float) -> Floats:
        """One value a row, or a row of values when `coef` has one row per class."""
        parts = [linear_scores(part, coef) for part in self.expand(block)]
        scores = parts[0] if len(parts) == 1 else np.concatenate(parts)
        scores += intercept
        return scores

    def to_state(self) -> dict[str, Any]:
        return {"name": "linear"}


def linear_scores(block: Block, coef: Floats) -> Floats:
    width = block.dense.shape[1]
    on_dense = coef.T[:width]
    scores = np.empty((block.rows, *coef.shape[:-1]))
    step = block.rows if block.dense.dtype == np.float64 else _WIDENED_VALUES // (width + 1)
    with np.errstate(invalid="ignore", over="ignore"):  # Callers name the bad value.
        for start in range(0, block.rows, max(step, 16)):
            rows = slice(start, start + max(step, 16))
            np.matmul(block.dense[rows].astype(float, copy=False), on_dense, out=scores[rows])
    if block.sparse is not None:
        scores += block.sparse @ coef.T[width:]
    return scores
