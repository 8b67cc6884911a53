"""The rows that an objective runs over: all of a data set, a part or a sample, and as what."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import numpy as np

from streamopt.batch.multipliers import Stage, replay
from streamopt.batch.operands import Operands
from streamopt.data.block import Block, Floats
from streamopt.model.hypotheses import Linear

if TYPE_CHECKING:
    from streamopt.batch.shards import Dataset, Shard

T = TypeVar("T")

HELD_OUT_SHARE = 0.2
# Only so many shards keep their terms from pass to pass, which bounds the memory for any data.
_KEEPING_SHARDS = 4
# Multiples of the golden ratio spread evenly, whatever period the data has.
_GOLDEN = (math.sqrt(5) - 1) / 2


def is_held_out(row_numbers: Any, share: float) -> Any:
    return row_numbers * _GOLDEN % 1 < share


@dataclass(frozen=True)
class View:
    """A recipe that a worker applies to its shards, and can apply again after losing them."""

    hypothesis: Linear = field(default_factory=Linear)
    part: Literal["all", "training", "held-out"] = "all"
    class_factors: tuple[float, ...] = ()  # on the rows' weights
    sample_rates: tuple[float, ...] = ()  # one for all rows, or one per class
    columns: tuple[int, ...] | None = None  # the only ones to keep, in order
    against_rest: int | None = None  # the class that becomes 1, while the others become 0
    # The method of multipliers shifts each row's margin by `width` times its multiplier.
    stages: tuple[Stage, ...] = ()
    width: float = 0.0

    def unexpanded(self, shard: Shard) -> Operands:
        slot = "sample" if self.sample_rates else "columns" if self.columns else self.part
        view, operands = shard.scratch.get(slot, (None, None))
        if view != self:
            operands = Operands(self._shifted(shard, self.derive(shard)), shard.index)
            shard.scratch[slot] = self, operands
        return cast(Operands, operands)

    def operands(self, shard: Shard) -> Iterable[Operands]:
        operands = self.unexpanded(shard)
        if type(self.hypothesis) is Linear:
            return (operands,)
        if not self.sample_rates and shard.index < _KEEPING_SHARDS:
            source, terms = shard.scratch.get("terms", (None, None))
            if source is not operands:
                whole = self.hypothesis.worth_keeping(operands.block)
                terms = whole and Operands(whole, shard.index)
                shard.scratch["terms"] = operands, terms
            if terms:
                return (terms,)
        return (Operands(part, shard.index) for part in self.hypothesis.expand(operands.block))

    def multipliers(self, shard: Shard, block: Block) -> Any:
        known = shard.scratch.get("multipliers", (None, 0.0))
        known = shard.scratch["multipliers"] = replay(block, self.hypothesis, self.stages, known)
        return known[1]

    def _shifted(self, shard: Shard, block: Block) -> Block:
        if not self.stages:
            return block
        assert block.target is not None
        shift = (1 - 2 * block.target) * self.width * self.multipliers(shard, block)
        return replace(block, offset=shift if block.offset is None else shift + block.offset)

    def derive(self, shard: Shard) -> Block:
        block, factors = shard.block, []
        numbers: Any = None
        if self.sample_rates:
            numbers, rates = self._draw(shard)
            block = block.take(numbers)
            factors.append(1 / rates)
        if self.columns:
            block = _take_columns(block, np.array(self.columns))
        assert block.target is not None
        if self.part != "all":
            numbers = np.arange(block.rows) if numbers is None else numbers
            held_out = is_held_out(shard.first_row + numbers, HELD_OUT_SHARE)
            factors.append(held_out == (self.part == "held-out"))
        if self.class_factors:
            factors.append(np.take(self.class_factors, block.target.astype(np.intp)))
        if self.against_rest is not None:
            block = replace(block, target=(block.target == self.against_rest).astype(float))
        if not factors:
            return block
        weights = np.ones(block.rows) if block.weights is None else block.weights
        return replace(block, weights=math.prod(factors, start=weights))

    def _draw(self, shard: Shard) -> tuple[Any, Floats]:
        """One random row from each short run of rows, so that sorted data is covered evenly."""
        random, block, top = np.random.default_rng(shard.index), shard.block, max(self.sample_rates)
        runs = math.ceil(block.rows * top)
        numbers = ((np.arange(runs) + random.random(runs)) / top).astype(np.intp)
        numbers = numbers[numbers < block.rows]
        if min(self.sample_rates) == top:
            return numbers, np.full(len(numbers), top)
        assert block.target is not None
        rates = np.take(self.sample_rates, block.target[numbers].astype(np.intp))
        kept = random.random(len(numbers)) * top < rates
        return numbers[kept], rates[kept]


def _take_columns(block: Block, columns: Any) -> Block:
    dense, split = block.dense, block.dense.shape[1]
    own, others = columns[columns < split], columns[columns >= split] - split
    sparse = block.sparse[:, others] if block.sparse is not None and len(others) else None
    if sparse is not None:
        sparse.indices, sparse.indptr = (
            a.astype(np.int32) for a in (sparse.indices, sparse.indptr)
        )
    # Indexing walks down each column, and `take` along each row.
    is_by_row = dense.strides[1] == dense.itemsize
    return replace(block, dense=dense.take(own, 1) if is_by_row else dense[:, own], sparse=sparse)


@dataclass
class Tally:
    """Trips through the data. One through some rows or columns counts as their share."""

    passes: float = 0.0


@dataclass(frozen=True)
class RowSet:
    data: Dataset
    view: View = field(default_factory=View)
    tally: Tally = field(default_factory=Tally)
    share: float = 1.0

    @property
    def count(self) -> float:
        return self.share * self.data.rows

    @property
    def widths(self) -> tuple[int, int]:
        """The numbers of dense and of sparse features."""
        schema = self.data.schema
        if columns := self.view.columns:
            dense = bisect_left(columns, schema.dense_width)
            return dense, len(columns) - dense
        return self.view.hypothesis.widths(schema.dense_width, schema.width - schema.dense_width)

    @property
    def entries_per_row(self) -> float:
        """Stored values in an average row, the intercept's 1 included."""
        stored = self.data.nonzeros / self.data.rows
        if self.view.columns:  # At most.
            dense, sparse = self.widths
            return dense + min(sparse, stored - self.data.schema.dense_width) + 1
        return self.view.hypothesis.entries(self.data.schema.dense_width, stored) + 1

    def sum(self, task: Callable[..., Floats], *arguments: Any) -> Floats:
        """Add up `task(operands, *arguments)` over the rows."""
        self.count_pass()
        return self.data.sum(_sum_over_shard, self.view, task, *arguments)

    def gather(self, task: Callable[..., T], *arguments: Any) -> list[T]:
        """`task(blocks, *arguments)` for each shard, where `blocks` yields its operands."""
        self.count_pass()
        return self.data.gather(_visit_shard, self.view, task, *arguments)

    def count_pass(self) -> None:
        whole = self.data.nonzeros / self.data.rows + 1
        self.tally.passes += self.share * (self.entries_per_row / whole if self.view.columns else 1)

    def seen_as(self, **changes: Any) -> RowSet:
        return replace(self, view=replace(self.view, **changes))

    def sample(self, size: float, classes: Floats | None) -> RowSet:
        """About `size` rows, weighted to stand for all. Rare classes get more than their share."""
        rate = size / self.data.rows
        if classes is None:
            return replace(self.seen_as(sample_rates=(rate,)), share=rate)
        shares = np.maximum(classes / classes.sum(), 1e-300)
        rates = np.clip(rate / (4 * len(shares) * shares), rate, 1.0)
        return replace(
            self.seen_as(sample_rates=tuple(rates.tolist())), share=float(rates @ shares)
        )


def _sum_over_shard(shard: Shard, view: View, task: Callable[..., Floats], *arguments: Any) -> Any:
    total = None
    with np.errstate(all="ignore"):  # Trial points may overflow; the solver sees and backs off.
        for operands in view.operands(shard):
            part = task(operands, *arguments)
            total = part if total is None else total + part
    return total


def _visit_shard(shard: Shard, view: View, task: Callable[..., T], *arguments: Any) -> T:
    return task(view.operands(shard), *arguments)
