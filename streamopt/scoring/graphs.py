"""Parts of files and Dask collections as tasks, which Dask runs again if a worker is lost."""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from dask.base import compute, persist
from dask.delayed import Delayed, delayed

from streamopt.batch.cluster import Roster, wait_for_workers
from streamopt.batch.shards.alignment import collection_sources, is_collection
from streamopt.batch.shards.site import Chunk, LocalSite, Task
from streamopt.data import Columns, Table
from streamopt.threads import THREADS

T = TypeVar("T")


def read(pieces: Iterable[Any]) -> list[Delayed]:
    return [_lazily(piece.read) for piece in pieces]


def align(X: Any, vectors: dict[str, Any], columns: Columns, client: Any) -> list[Delayed]:
    """The table of each chunk of X, with its rows of the vectors."""
    lazy = {name: each for name, each in {"X": X, **vectors}.items() if is_collection(each)}
    if len(lazy) > 1 and any(hasattr(each, "map_partitions") for each in lazy.values()):
        # Computed apart, a shuffle could order X's rows differently from y's.
        held = persist(*lazy.values(), scheduler=client or "threads")
        vectors = vectors | dict(zip(lazy, held, strict=True))
        X = vectors.pop("X")
    sources, _ = collection_sources(_GraphSite(client), X, vectors, columns)
    return [_lazily(source.make, *source.inputs) for source in sources]


def run(work: Callable[[Table, int], T], tables: list[Delayed], client: Any) -> Iterator[T]:
    shared = _lazily(lambda: work)  # One task holds the model, so it is sent only once.
    return _computed([_lazily(_call, shared, t, n) for n, t in enumerate(tables)], client)


class _GraphSite(LocalSite):
    """Holds nothing: its handles are tasks, computed anew for each visit."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._chunks: Sequence[Chunk] = ()

    def compute(self, collections: Sequence[Any]) -> list[list[Delayed]]:
        chunks = (collection.to_delayed() for collection in collections)
        return [each if isinstance(each, list) else list(each.flat) for each in chunks]

    def map(self, calls: list[tuple[Any, ...]]) -> list[Delayed]:
        return [_lazily(*call) for call in calls]

    def hold(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = chunks

    def gather(
        self, task: Task, args: tuple[Any, ...] = (), only: Collection[int] | None = None
    ) -> list[Any]:
        visits = [_lazily(partial(_visit, c.build, task, args), *c.inputs) for c in self._chunks]
        results = [result for each in _computed(visits, self._client) for result in each]
        return results if only is None else [results[index] for index in only]


def _lazily(function: Task, *inputs: Any) -> Delayed:
    name = f"streamopt-score-{uuid.uuid4().hex}"
    task: Delayed = delayed(function, name=name, traverse=False)(*inputs, dask_key_name=name)
    return task


def _call(function: Task, *arguments: Any) -> Any:
    return function(*arguments)


def _visit(build: Task, task: Task, args: tuple[Any, ...], *inputs: Any) -> list[Any]:
    return [task(item, *args) for item in build(*inputs)]


def _computed(tasks: list[Delayed], client: Any) -> Iterator[Any]:
    if client is None:
        for start in range(0, len(tasks), 8 * THREADS):
            yield from compute(*tasks[start : start + 8 * THREADS], scheduler="threads")
        return
    wait_for_workers(client)
    roster, futures = Roster(client), deque(client.compute(tasks))
    try:
        while futures:
            yield roster.result(futures[0], "a part of the data")
            futures.popleft().release()
    finally:
        for future in futures:
            future.release()
