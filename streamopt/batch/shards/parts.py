"""Chunks on their way to becoming shards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from streamopt.batch.shards.shard import size_of
from streamopt.batch.shards.site import Chunk, Handle, Site, Task
from streamopt.data import Block, Table


@dataclass(frozen=True, slots=True)
class Source:
    """`make(*inputs)` gives one chunk's table, or its block."""

    make: Callable[..., Any]
    inputs: tuple[Handle, ...]


@dataclass(frozen=True, slots=True)
class Stored:
    """Tells Dask the true size of a table or block, so that it spills in time."""

    value: Table | Block

    def __sizeof__(self) -> int:
        return size_of(self.value) if isinstance(self.value, Block) else table_size(self.value)

    def get(self) -> Any:
        return self.value


@dataclass(frozen=True, slots=True)
class _Numbered:
    index: int
    value: Any


def table_size(table: Table) -> int:
    vectors = (None if table.labels is None else table.labels.values, table.weights, table.offset)
    arrays = [*table.columns.values(), *(vector for vector in vectors if vector is not None)]
    cells = table.rows * len(table.records[0]) if table.records else 0
    bare = size_of(table.bare) if table.bare else 0
    return sum(int(array.nbytes) for array in arrays) + 100 * cells + bare


def store(site: Site, sources: list[Source]) -> list[Source]:
    """Make each source's value once and keep it. Empties the list, so that inputs go early."""
    calls = [(partial(_stored, source.make), *source.inputs) for source in sources]
    sources.clear()
    return [Source(Stored.get, (handle,)) for handle in site.map(calls)]


def look_at(site: Site, sources: Sequence[Source], task: Task) -> list[Any]:
    """`task(value)` for each source, run where its inputs are."""
    site.hold(
        [
            Chunk(source.inputs, partial(_numbered, number, source.make), range(number, number + 1))
            for number, source in enumerate(sources)
        ]
    )
    return site.gather(_apply, (task,))


def _stored(make: Task, *inputs: Any) -> Stored:
    return Stored(make(*inputs))


def _numbered(number: int, make: Task, *inputs: Any) -> list[_Numbered]:
    return [_Numbered(number, make(*inputs))]


def _apply(item: _Numbered, task: Task) -> Any:
    return task(item.value)
