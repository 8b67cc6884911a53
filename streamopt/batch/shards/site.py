"""Where chunks of data live, and the simplest such place: this process."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

from streamopt.batch.shards.total import Total
from streamopt.data.block import Floats
from streamopt.threads import map_on_threads

Task = Callable[..., Any]
Handle = Any  # A value, or on a cluster the future of one.


class Chunk(NamedTuple):
    """What is placed as a whole. `build(*inputs)` gives the items that passes visit.

    Each item has an `index`, from `indices`. The first input is the large one.
    """

    inputs: tuple[Handle, ...]
    build: Callable[..., Sequence[Any]]
    indices: range
    size: int = 1


class Site(Protocol):
    def compute(self, collections: Sequence[Any]) -> list[list[Handle]]:
        """The chunks of each Dask collection, with shared work done once."""

    def map(self, calls: list[tuple[Any, ...]]) -> list[Handle]:
        """Each call is a function followed by handles. The list may be used up."""

    def send(self, values: Sequence[Any]) -> list[Handle]:
        """Place values that stay available here in case they are lost."""

    def hold(self, chunks: Sequence[Chunk]) -> None:
        """Make these the chunks that passes visit."""

    def release_all_but(self, handles: Collection[Handle]) -> None:
        """Free the other values, once nothing that is being computed needs them."""

    def sum(self, task: Task, args: tuple[Any, ...]) -> Floats: ...

    def gather(
        self, task: Task, args: tuple[Any, ...] = (), only: Collection[int] | None = None
    ) -> list[Any]: ...

    def close(self) -> None: ...


def persist(run: Task, collections: Sequence[Any]) -> list[list[Handle]]:
    """The chunks that `run` leaves in each collection's graph, in order.

    All go in one call, or a shuffle could order X's rows differently from y's. The optimiser may
    change a frame's number of partitions, so its own list of keys cannot be relied on.
    """
    from dask.task_spec import Alias

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Computing mixed collections")
        graphs = [dict(collection.__dask_graph__()) for collection in run(collections)]
    return [[g[key] for key in sorted(g) if not isinstance(g[key], Alias)] for g in graphs]


class LocalSite:
    def __init__(self) -> None:
        self._items: list[Any] = []

    def compute(self, collections: Sequence[Any]) -> list[list[Handle]]:
        from dask import base

        return persist(lambda lazy: base.persist(*lazy, scheduler="threads"), collections)

    def map(self, calls: list[tuple[Any, ...]]) -> list[Handle]:
        def run(number: int) -> Any:
            (function, *inputs), calls[number] = calls[number], ()  # Frees the inputs early.
            return function(*inputs)

        return map_on_threads(run, range(len(calls)))

    def send(self, values: Sequence[Any]) -> list[Handle]:
        return list(values)

    def hold(self, chunks: Sequence[Chunk]) -> None:
        built = map_on_threads(lambda chunk: chunk.build(*chunk.inputs), chunks)
        self._items = [item for items in built for item in items]

    def release_all_but(self, handles: Collection[Handle]) -> None:
        """A value goes with its last reference."""

    def sum(self, task: Task, args: tuple[Any, ...]) -> Floats:
        if len(self._items) == 1:
            return task(self._items[0], *args) + 0.0  # type: ignore[no-any-return]
        total, lock = Total(), threading.Lock()

        def add(item: Any) -> None:
            term = task(item, *args)
            with lock:
                total.add(term)

        map_on_threads(add, self._items)
        return total.value()

    def gather(
        self, task: Task, args: tuple[Any, ...] = (), only: Collection[int] | None = None
    ) -> list[Any]:
        items = self._items if only is None else [self._items[index] for index in only]
        return map_on_threads(lambda item: task(item, *args), items)

    def close(self) -> None:
        self._items = []
