"""A Dask cluster as the site of some chunks."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import cloudpickle
from distributed import Client

from streamopt.batch.cluster import Roster
from streamopt.batch.shards.holdings import Holdings
from streamopt.batch.shards.link import Link
from streamopt.batch.shards.messages import Request
from streamopt.batch.shards.session import Session
from streamopt.batch.shards.site import Chunk, Task
from streamopt.data.block import Floats


class RemoteSite:
    def __init__(self, client: Client) -> None:
        self._roster = roster = Roster(client)
        link = Link(roster)
        holdings = Holdings(roster, link)
        self.compute, self.map = holdings.compute, holdings.map
        self.send, self.release_all_but = holdings.send, holdings.release_all_but
        self._new_session = partial(Session, roster, link, holdings)
        self._session = self._new_session()
        self._sizes: dict[tuple[str, ...], int] = {}

    def hold(self, chunks: Sequence[Chunk]) -> None:
        if not chunks:  # Until the workers let go of the old ones, Dask cannot free or spill them.
            self._session.close()
            self._session = self._new_session()
        self._session.hold(chunks)

    def sum(self, task: Task, args: tuple[Any, ...]) -> Floats:
        work = cloudpickle.dumps((task, args))
        kind = tuple(getattr(part, "__qualname__", "") for part in (task, *args))
        # A new kind of sum may be huge, which only matters if it would come from many workers.
        size = self._sizes.get(kind, math.inf if len(self._roster.workers) > 2 else 0)
        request = Request(self._session.name, work, summing=True)
        reply = self._session.run(request, max(size, len(work)))
        value = reply.total.value() if reply.value is None else reply.value
        self._sizes[kind] = value.nbytes
        return value

    def gather(
        self, task: Task, args: tuple[Any, ...] = (), only: Collection[int] | None = None
    ) -> list[Any]:
        work, wanted = cloudpickle.dumps((task, args)), None if only is None else frozenset(only)
        reply = self._session.run(Request(self._session.name, work, only=wanted), len(work))
        return [reply.results[index] for index in (sorted(reply.results) if only is None else only)]

    def close(self) -> None:
        self.release_all_but(())
        self._session.close()
