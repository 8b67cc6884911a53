"""The rows that contenders train on: encoded once, so that all get the same features."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from streamopt.batch.shards import Dataset
from streamopt.batch.shards.shard import plan_cuts, size_of
from streamopt.data import Block, Labels, Table
from streamopt.data.arrays import csr

# The arguments of `fit` that carry data.
Placed = dict[str, Any]


class Source(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def bytes_per_row(self) -> float: ...

    def head(self, rows: int) -> Source: ...

    def block(self, start: int, stop: int) -> Block: ...

    def scatter(self, client: Any) -> Placed:
        """The rows as Dask collections that the workers hold."""


@dataclass(frozen=True)
class InMemory:
    whole: Block

    @property
    def rows(self) -> int:
        return self.whole.rows

    @property
    def bytes_per_row(self) -> float:
        return size_of(self.whole) / self.rows

    def head(self, rows: int) -> InMemory:
        return InMemory(self.block(0, rows))

    def block(self, start: int, stop: int) -> Block:
        return self.whole if stop - start >= self.rows else self.whole.take(slice(start, stop))

    def scatter(self, client: Any) -> Placed:
        import dask.array as da

        [cut] = plan_cuts([self.rows], [size_of(self.whole)])
        blocks = [self.block(*rows) for rows in pairwise(cut.bounds)]

        def collection(parts: list[Any]) -> Any:
            futures = client.scatter(parts, hash=False)
            pairs = zip(futures, parts, strict=True)
            chunks = [da.from_delayed(f, part.shape, meta=part[:0]) for f, part in pairs]
            return client.persist(da.concatenate(chunks))

        vectors = {"y": "target", "weights": "weights", "offset": "offset"}
        return {"X": collection([_matrix(block) for block in blocks])} | {
            role: collection([getattr(block, name) for block in blocks])
            for role, name in vectors.items()
            if getattr(self.whole, name) is not None
        }


@contextmanager
def placed(source: Source, client: Any) -> Iterator[Placed]:
    """The rows where batch solvers read them, so that putting them there is on no one's clock."""
    if client is None:
        yield in_process(source.block(0, source.rows))
        return
    from distributed import futures_of, wait

    collections = source.scatter(client)
    futures = futures_of(list(collections.values()))
    try:
        with client.as_current():
            wait(futures)
        yield collections | {"client": client}
    finally:
        client.cancel(futures)


def in_process(block: Block) -> Placed:
    return {"X": table_of(block), "client": False}


def table_of(block: Block) -> Table:
    assert block.target is not None
    features, labels = Block(block.dense, block.sparse), Labels(block.target)
    vectors = {"weights": block.weights, "offset": block.offset}
    return Table(range(block.rows), bare=features, labels=labels, **vectors)  # type: ignore[arg-type]


def first_rows(data: Dataset, limit: int | None) -> Block:
    """A data set's first rows, or all of them, in this process."""
    starts = [0, *accumulate(data.shard_rows[:-1])]
    wanted = [number for number, start in enumerate(starts) if limit is None or start < limit]
    whole = joined(data.gather(lambda shard: shard.block, only=wanted))
    return whole if limit is None else whole.take(slice(limit))


def joined(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]

    def join(name: str, stack: Callable[[list[Any]], Any] = np.concatenate) -> Any:
        parts = [getattr(block, name) for block in blocks]
        return None if parts[0] is None else stack(parts)

    return Block(join("dense"), join("sparse", _stack), *map(join, ("target", "weights", "offset")))


def _stack(parts: list[Any]) -> Any:
    from scipy.sparse import vstack

    matrix = vstack(parts, format="csr")
    return csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])


def _matrix(block: Block) -> Any:
    """A Dask array's chunk is one matrix, so dense columns join the sparse ones."""
    if block.sparse is None:
        return block.dense
    from scipy.sparse import csr_matrix, hstack

    return hstack([csr_matrix(block.dense), csr_matrix(block.sparse)], format="csr")
