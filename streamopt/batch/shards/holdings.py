"""The futures behind a data set on a cluster: making them, finding them and letting them go."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Collection, Hashable, Sequence
from itertools import cycle, islice
from operator import call
from typing import Any

from dask.core import flatten
from dask.task_spec import Alias, Task
from distributed import Future

from streamopt.batch.cluster import POLL_SECONDS, Roster, WorkerLostError
from streamopt.batch.shards.link import Link
from streamopt.batch.shards.site import persist
from streamopt.errors import ClusterError

_SENDING_ATTEMPTS = 10


class Holdings:
    """Handles are the futures first given out. One that was sent again has a successor here."""

    def __init__(self, roster: Roster, link: Link) -> None:
        self._roster, self._link, self._client = roster, link, roster.client
        self._owned: list[Future[Any]] = []
        self._sent: dict[Hashable, Any] = {}
        self._successors: dict[Hashable, Future[Any]] = {}

    def current(self, handle: Future[Any]) -> Future[Any]:
        return self._successors.get(handle.key, handle)

    def compute(self, collections: Sequence[Any]) -> list[list[Future[Any]]]:
        found = [_existing_futures(collection) for collection in collections]
        lazy = [position for position, futures in enumerate(found) if not futures]
        if lazy:
            computed = persist(self._client.persist, [collections[position] for position in lazy])
            for position, futures in zip(lazy, computed, strict=True):
                found[position] = futures
                self._owned += futures
        return found

    def map(self, calls: list[tuple[Any, ...]]) -> list[Future[Any]]:
        name = f"streamopt-{uuid.uuid4().hex}"
        tasks = [Task((name, n), call, *arguments) for n, arguments in enumerate(calls)]
        graph = {task.key: task for task in tasks}
        futures: list[Future[Any]] = self._client.get(graph, list(graph), sync=False)
        self._owned += futures
        return futures

    def send(self, values: Sequence[Any]) -> list[Future[Any]]:
        futures = self._scatter(values)
        self._sent.update(zip((future.key for future in futures), values, strict=True))
        return futures

    def locate(self, handles: Sequence[tuple[Future[Any], str]]) -> dict[Hashable, list[str]]:
        """Wait until every input is on a ready worker. Each comes with its name for messages."""
        last_work = time.monotonic()
        while True:
            futures = [self.current(handle) for handle, _ in handles]
            holders = self._holders(futures)
            if holders and all(holders.values()):
                return holders
            if not holders:
                if not self._replace_lost(handles):
                    self._roster.note_waiting()
                    _wait_a_moment(futures)
                last_work = time.monotonic()
            elif time.monotonic() - last_work > self._roster.patience:
                name = next(name for h, name in handles if not holders[self.current(h).key])
                raise ClusterError(f"no worker that answers has {name}")
            else:
                time.sleep(0.01)  # The client has yet to hear of a loss, or of a new worker.
            self._roster.look()

    def _holders(self, futures: list[Future[Any]]) -> dict[Hashable, list[str]]:
        """Empty unless all are computed."""
        ready = self._link.prepare()
        if any(future.status != "finished" for future in futures):
            return {}
        has = self._roster.ask(lambda: self._client.who_has(futures))
        return {f.key: [a for a in has.get(f.key, ()) if a in ready] for f in futures}

    def release_all_but(self, handles: Collection[Future[Any]]) -> None:
        """Explicitly, since a traceback can keep futures alive for a long time."""
        kept = {self.current(handle).key for handle in handles}
        for future in self._owned:
            if future.key not in kept:
                future.release()
        self._owned = [future for future in self._owned if future.key in kept]

    def _replace_lost(self, handles: Sequence[tuple[Future[Any], str]]) -> bool:
        lost = []
        for handle, name in handles:
            future = self.current(handle)
            if handle.key in self._sent and future.status != "finished":
                lost.append(handle.key)
            elif future.status in ("cancelled", "error"):
                self._roster.result(future, name)  # Raises the cause.
        self._successors.update(
            zip(lost, self._scatter([self._sent[k] for k in lost]), strict=True)
        )
        return bool(lost)

    def _scatter(self, values: Sequence[Any]) -> list[Future[Any]]:
        """One value to each worker at a time, which bounds the copies in flight."""
        futures: list[Future[Any]] = []
        failures = 0
        while len(futures) < len(values):
            self._roster.wait_for_worker()
            self._link.prepare()
            try:
                futures += self._scatter_round(values[len(futures) :])
            except (OSError, WorkerLostError, KeyError) as error:
                failures += 1
                if failures == _SENDING_ATTEMPTS:
                    raise ClusterError(f"cannot send the data to the workers: {error}") from error
                time.sleep(POLL_SECONDS * failures)
                self._roster.look()
        return futures

    def _scatter_round(self, values: Sequence[Any]) -> list[Future[Any]]:
        running = self._roster.running
        start = len(self._owned) % max(len(running), 1)
        workers = list(islice(cycle(running), start, start + min(len(values), len(running))))

        async def put(value: Any, address: str) -> Future[Any]:
            options = {"hash": False, "direct": self._link.is_direct, "timeout": 2}
            future: Future[Any]
            [future] = await self._client.scatter([value], workers=[address], **options)
            self._owned.append(future)
            return future

        return self._roster.call(lambda: asyncio.gather(*map(put, values, workers)), workers)


def _existing_futures(collection: Any) -> list[Future[Any]]:
    """The futures of a persisted collection in order, or none if any chunk is still lazy."""
    graph = collection.__dask_graph__()
    futures = []
    for key in flatten(collection.__dask_keys__()):
        node = graph[key]
        while isinstance(node, Alias) and node.target != node.key:
            node = graph[node.target]
        if not isinstance(node, Future):
            return []
        futures.append(node)
    return futures


def _wait_a_moment(futures: list[Future[Any]]) -> None:
    """`distributed.wait` would need a default client, and would outwait the first error."""
    deadline = time.monotonic() + POLL_SECONDS
    for future in futures:
        while not future.done() and time.monotonic() < deadline:
            time.sleep(0.002)
