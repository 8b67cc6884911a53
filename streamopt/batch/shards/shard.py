"""Shards, and how a block of rows is cut into them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from streamopt.data.block import Block

_MB = 2**20


@dataclass(frozen=True, slots=True)
class Shard:
    """Some consecutive rows, never none. `scratch` may be emptied between any two visits."""

    index: int
    first_row: int
    block: Block
    scratch: dict[Any, Any] = field(default_factory=dict)


class Cut(NamedTuple):
    """Where one chunk's shards begin and end, and their place in the whole data."""

    first_shard: int
    first_row: int
    bounds: tuple[int, ...]

    @property
    def indices(self) -> range:
        return range(self.first_shard, self.first_shard + len(self.bounds) - 1)

    def shards(self, block: Block) -> list[Shard]:
        if len(self.indices) == 1:
            return [Shard(self.first_shard, self.first_row, block)]
        return [
            Shard(index, self.first_row + start, block.take(slice(start, stop)))
            for index, (start, stop) in zip(self.indices, pairwise(self.bounds), strict=True)
        ]


def plan_cuts(rows: list[int], sizes: list[int]) -> list[Cut]:
    """Cut chunks by their size in bytes alone, so that results do not depend on the machine."""
    total = max(sum(sizes), 1)
    wanted = _shard_count(total)
    cuts, first_shard, first_row = [], 0, 0
    for length, size in zip(rows, sizes, strict=True):
        count = min(max(wanted * size // total, 1), length)
        bounds = (0, *(length * (k + 1) // count for k in range(count)))
        cuts.append(Cut(first_shard, first_row, bounds))
        first_shard += count
        first_row += length
    return cuts


def size_of(block: Block) -> int:
    vectors = (block.target, block.weights, block.offset)
    size = block.dense.nbytes + sum(vector.nbytes for vector in vectors if vector is not None)
    return size if block.sparse is None else size + 12 * int(block.sparse.nnz) + 4 * block.rows


def _shard_count(size: int) -> int:
    """Counts that share out evenly over 2, 4 or 8 threads, of at most 48 MB each."""
    if size < 2 * _MB:
        return 1
    return 4 if size < 64 * _MB else 8 * math.ceil(size / (8 * 48 * _MB))
