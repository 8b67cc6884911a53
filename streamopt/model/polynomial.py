"""The polynomial hypothesis: products of numeric columns, made a tile of rows at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import strict_kernel
from streamopt.data import Block, Floats, Schema
from streamopt.data.arrays import csr
from streamopt.errors import SettingsError
from streamopt.model.linear import Linear

Places = NDArray[np.int64]

MAX_DEGREE = 32
MAX_COEFFICIENTS = 1 << 22
# A tile stays in the cache, and is large enough to hide the cost of a call.
_TILE_VALUES = 1 << 18
_KEPT_VALUES = 1 << 22  # 50 MB


@dataclass(frozen=True)
class Polynomial(Linear):
    """Every product of up to `degree` numeric columns. Levels and words enter as they are.

    Terms are ordered by degree and then by column: a, b, a^2, a*b, b^2.
    """

    degree: int = 2
    # How many of the leading features are numbers. `bound` sets it.
    numbers: int = field(default=0, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        degree: Any = self.degree
        if not (isinstance(degree, Integral) and 1 <= int(degree) <= MAX_DEGREE):
            raise SettingsError(
                f"a polynomial's degree is a whole number from 1 to {MAX_DEGREE}, not {degree!r}"
            )
        object.__setattr__(self, "degree", int(degree))

    @property
    def terms(self) -> int:
        return math.comb(self.numbers + self.degree, self.degree) - 1

    def bound(self, schema: Schema, outputs: int = 1) -> Self:
        # Every column of a bare matrix is a number, however it is stored.
        return self.over(schema.width if schema.bare_widths else schema.dense_width, outputs)

    def over(self, numbers: int, outputs: int = 1) -> Self:
        bound = replace(self, numbers=numbers)
        bound.check_size(outputs)
        return bound

    def check_size(self, outputs: int) -> None:
        if (self.terms - self.numbers) * outputs > MAX_COEFFICIENTS:
            size = self.terms * outputs
            count = f"{size:,}" if size < 1e15 else f"{size:.3g}"
            raise SettingsError(
                f"a polynomial of degree {self.degree} in {self.numbers:,} columns has {count} "
                f"coefficients ({size / 2**27:.3g} GiB a copy, and a solver holds dozens), over "
                f"the limit of {MAX_COEFFICIENTS:,}: lower the degree, drop columns "
                "or use a Network"
            )

    def widths(self, dense: int, sparse: int) -> tuple[int, int]:
        products = self.terms - self.numbers
        return (dense + products, sparse) if dense else (0, sparse + products)

    def entries(self, dense: int, stored: float) -> float:
        if dense or not self.numbers:
            return stored + self.terms - self.numbers
        return float(self._terms_of(np.array(stored)))

    def feature_names(self, names: Sequence[str], outputs: int) -> list[str]:
        def name(term: list[int]) -> str:
            powers = ((names[column], len(list(run))) for column, run in groupby(term))
            return "*".join(base if power == 1 else f"{base}^{power}" for base, power in powers)

        terms = [name(term) for factors in self._factors() for term in factors.tolist()]
        return [*terms, *names[self.numbers :]]

    def places_in(self, wider: Polynomial, columns: NDArray[np.integer[Any]]) -> Places:
        """Where each term is in a polynomial that has this one's columns at `columns`."""
        places = []
        for degree, factors in enumerate(self._factors(), 1):
            highest_first = np.sort(columns[factors])[:, ::-1]
            places.append(wider._shifts[np.arange(degree), highest_first].sum(axis=1))
        return np.concatenate(places)

    def expand(self, block: Block) -> Iterator[Block]:
        if self.terms == self.numbers:
            yield block
        elif self._stays_sparse(block):
            yield from self._sparse_tiles(block)
        else:
            step = max(_TILE_VALUES // self.terms, min(32, MAX_COEFFICIENTS // self.terms), 1)
            for start in range(0, max(block.rows, 1), step):
                yield self._dense_tile(block.take(slice(start, start + step)))

    def worth_keeping(self, block: Block) -> Block | None:
        """Dense terms are made as quickly as they would be read."""
        if self._stays_sparse(block) and self._row_sizes(block).sum() <= _KEPT_VALUES:
            return self._sparse_tile(block)
        return None

    def to_state(self) -> dict[str, Any]:
        return {"name": "polynomial", "degree": self.degree}

    def _factors(self) -> Iterator[Places]:
        """For each degree, a line for each term that lists its columns in order."""
        factors = np.arange(self.numbers)[:, None]
        yield factors
        for lower, higher in pairwise(self._starts):
            lowest = np.arange(self.numbers).repeat(np.diff(higher))
            parents = np.arange(higher[0], higher[-1]) - (higher - lower)[lowest] - lower[0]
            factors = np.column_stack([lowest, factors[parents]])
            yield factors

    def _terms_of(self, count: NDArray[Any]) -> Any:
        """The number of terms in so many columns."""
        return math.prod((count + k) / k for k in range(1, self.degree + 1)) - 1

    @cached_property
    def _starts(self) -> Places:
        """[k, j] is the place of the first term of degree k + 1 whose lowest column is j.

        The terms from there to [k, j + 1] are column j times those of the degree below, from
        [k - 1, j] to their end.
        """
        starts = np.empty((self.degree, self.numbers + 1), np.int64)
        starts[0] = np.arange(self.numbers + 1)
        for lower, higher in pairwise(starts):
            higher[:] = np.cumsum(np.append(lower[-1], lower[-1] - lower[:-1]))
        return starts

    @cached_property
    def _shifts(self) -> Places:
        """[k, j] is how far a term of degree k moves on gaining j as its lowest column."""
        return np.diff(self._starts, axis=0, prepend=0)

    def _dense_tile(self, tile: Block) -> Block:
        tile = with_dense_width(tile, self.numbers)
        terms = np.empty((self.terms, tile.rows))
        terms[: self.numbers] = tile.dense.T
        _multiply_columns(terms, self._starts)
        return replace(tile, dense=terms.T)

    def _stays_sparse(self, block: Block) -> bool:
        return block.dense.shape[1] == 0 and block.width == self.numbers < self.terms

    def _row_sizes(self, block: Block) -> Any:
        assert block.sparse is not None
        return self._terms_of(np.minimum(np.diff(block.sparse.indptr), self.numbers)) + 1

    def _sparse_tiles(self, block: Block) -> Iterator[Block]:
        # A tile ends in sums over every term, so it holds at least about as many values.
        tile_numbers = np.cumsum(self._row_sizes(block)) // max(_TILE_VALUES, self.terms)
        cuts = np.flatnonzero(np.diff(tile_numbers)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), block.rows]):
            yield self._sparse_tile(block.take(slice(start, stop)))

    def _sparse_tile(self, tile: Block) -> Block:
        assert tile.sparse is not None
        if not (rows := tile.sparse).has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()  # This sorts each row too.
        starts = np.append(0, np.rint(self._terms_of(np.diff(rows.indptr))).cumsum())
        values, places = np.empty(int(starts[-1])), np.empty(int(starts[-1]), np.int32)
        runs = np.empty(self.numbers, np.int64)
        _multiply_entries(rows.data, rows.indices, rows.indptr, self._shifts, runs, values, places)
        return replace(tile, sparse=csr(values, places, starts, self.terms))


def with_dense_width(block: Block, width: int) -> Block:
    """The same features with the first `width` dense: a bare matrix may come stored either way."""
    if block.dense.shape[1] == width:
        return block
    from scipy import sparse

    parts = [sparse.csr_array(part) for part in (block.dense, block.sparse) if part is not None]
    whole = sparse.hstack(parts, format="csr")
    rest = whole[:, width:] if width < block.width else None
    return replace(block, dense=whole[:, :width].toarray(), sparse=rest)


@strict_kernel
def _multiply_columns(terms: Floats, starts: Places) -> None:
    columns = starts.shape[1] - 1
    place = columns
    for k in range(len(starts) - 1):
        for j in range(columns):
            for lower in range(starts[k, j], starts[k, columns]):
                for i in range(terms.shape[1]):
                    terms[place, i] = terms[j, i] * terms[lower, i]
                place += 1


@strict_kernel
def _multiply_entries(
    data: Floats,
    columns: NDArray[np.int32],
    starts: NDArray[np.int32],
    shifts: Places,
    runs: Places,
    values: Floats,
    places: NDArray[np.int32],
) -> None:
    """`runs` is for each entry of a row what a line of `Polynomial._starts` is for each column."""
    at = 0
    for i in range(len(starts) - 1):
        first, count = starts[i], starts[i + 1] - starts[i]
        for j in range(count):
            runs[j], values[at], places[at] = at, data[first + j], columns[first + j]
            at += 1
        for k in range(1, len(shifts)):
            end = at
            for j in range(count):
                factor, shift = data[first + j], shifts[k, columns[first + j]]
                begin, runs[j] = runs[j], at
                for step in range(end - begin):
                    # Unsigned places spare a test for counting from the end.
                    lower, higher = np.uint64(begin + step), np.uint64(at + step)
                    values[higher], places[higher] = factor * values[lower], places[lower] + shift
                at += end - begin
