"""The chunks that one worker visits for one data set.

Dask owns the data. This is only a cache of the shards built on it, which lets go of whatever Dask
spills, and can be dropped at any time.
"""

from __future__ import annotations

import asyncio
import threading
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import psutil
from distributed import Worker

from streamopt.batch.cluster import WorkerLostError, await_on
from streamopt.batch.shards.lines import Lines
from streamopt.batch.shards.messages import Fetch, Order, Reply
from streamopt.batch.shards.site import Chunk
from streamopt.threads import map_on_threads

# Dask does not count what a worker borrows from its peers, and starts to spill at 0.6.
ROOM = 0.5
_KEYS_PER_FETCH = 64


async def lend(worker: Worker, keys: list[Hashable]) -> Reply:
    def read() -> Reply:
        try:
            return Reply(results={key: _read_key(worker, key) for key in keys})
        except WorkerLostError as fault:
            return Reply(faults=[str(fault)])

    return await asyncio.to_thread(read) if getattr(worker.data, "disk", None) else read()


def _read_key(worker: Worker, key: Hashable) -> Any:
    """Read spilled data in place: loading it back would push another chunk out on every visit."""
    data: Any = worker.data
    for layer in (getattr(data, "memory", data), getattr(data, "disk", {}), data):
        try:
            return layer[key]
        except (KeyError, FileNotFoundError):
            continue
    raise WorkerLostError(f"worker {worker.address} no longer has {key}")


class Store:
    def __init__(self, worker: Worker, lines: Lines, order: Order, before: Store | None) -> None:
        plan = order.plan
        assert plan is not None
        self.edition = order.edition
        self.is_closed = False
        self._worker, self._lines, self._plan = worker, lines, plan
        self._loop = asyncio.get_running_loop()
        self._spilled = getattr(worker.data, "disk", {})
        self._lock = threading.Lock()
        self._built: dict[int, Sequence[Any]] = {}
        self._borrowed: dict[Hashable, Any] = {}
        if before is not None:
            before.is_closed = True
            self._borrowed = {k: v for k, v in before._borrowed.copy().items() if k in plan.holders}
            if before._plan.stage == plan.stage:
                self._built = {n: v for n, v in before._built.copy().items() if n in plan.chunks}

    def open(self, only: frozenset[int] | None) -> tuple[list[Any], list[Chunk]]:
        """The items that are in memory, and the chunks that must be loaded for each visit."""
        chunks = self._plan.chunks
        if only is not None:
            chunks = {n: chunk for n, chunk in chunks.items() if not only.isdisjoint(chunk.indices)}
        with self._lock:
            self._forget_spilled()
            if unbuilt := {n: chunk for n, chunk in chunks.items() if n not in self._built}:
                self._build(unbuilt)
            items = [item for n in chunks for item in self._built.get(n, ())]
            return items, [chunk for n, chunk in unbuilt.items() if n not in self._built]

    def load(self, chunk: Chunk) -> Sequence[Any]:
        return chunk.build(*map(self._input, chunk.inputs))

    def _forget_spilled(self) -> None:
        if len(self._spilled):
            for number in list(self._built):
                if any(key in self._spilled for key in self._plan.chunks[number].inputs):
                    del self._built[number]

    def _build(self, chunks: dict[int, Chunk]) -> None:
        self._borrow([key for chunk in chunks.values() for key in chunk.inputs[:1]], 1)
        self._borrow(
            [key for chunk in chunks.values() for key in chunk.inputs[1:]], _KEYS_PER_FETCH
        )
        ready = [n for n, chunk in chunks.items() if all(map(self._is_in_memory, chunk.inputs))]
        built = map_on_threads(self.load, [chunks[n] for n in ready], self._worker.state.nthreads)
        self._built.update(zip(ready, built, strict=True))

    def _is_in_memory(self, key: Hashable) -> bool:
        return key in self._borrowed if key in self._plan.holders else key not in self._spilled

    def _borrow(self, keys: list[Hashable], batch: int) -> None:
        wanted = defaultdict(list)
        for key in dict.fromkeys(keys):
            if key in self._plan.holders and key not in self._borrowed:
                wanted[self._plan.holders[key]].append(key)
        limit = self._worker.memory_manager.memory_limit
        for holder, held in wanted.items():
            for start in range(0, len(held), batch):
                if limit and psutil.Process().memory_info().rss > ROOM * limit:
                    return
                self._borrowed |= self._fetch(holder, held[start : start + batch])

    def _input(self, key: Hashable) -> Any:
        if key in self._borrowed:
            return self._borrowed[key]
        if key in self._plan.holders:
            return self._fetch(self._plan.holders[key], [key])[key]
        return _read_key(self._worker, key)

    def _fetch(self, holder: str, keys: list[Hashable]) -> dict[Hashable, Any]:
        def check() -> None:
            if self.is_closed:  # A frozen holder ends in a new plan, and so in a new store.
                raise WorkerLostError(f"gave up on worker {holder}")

        try:
            reply: Reply = await_on(self._loop, self._lines.ask(holder, Fetch(keys)), check)
        except OSError as error:
            raise WorkerLostError(f"no answer from worker {holder}: {error}") from error
        if reply.faults:
            raise WorkerLostError(reply.faults[0])
        return reply.results
