"""The client's way to the workers: direct where they can be reached, else by the scheduler."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client

from streamopt.batch.cluster import Roster, WorkerLostError
from streamopt.batch.shards.lines import Lines
from streamopt.batch.shards.messages import Fetch, Reply, Request, spread
from streamopt.batch.shards.worker import relay

_CLIENT_BRANCHES = 8
_WIDE_BYTES = 2**18
_PROBE_SECONDS = 2.0


@dataclass
class _Known:
    """What outlasts one data set."""

    lines: Lines
    prepared: set[str] = field(default_factory=set)
    is_direct: bool | None = None


_known: WeakKeyDictionary[Client, _Known] = WeakKeyDictionary()


class Link:
    def __init__(self, roster: Roster) -> None:
        self._roster, self._client = roster, roster.client
        if self._client not in _known:
            _known[self._client] = _Known(Lines(self._client.security, "client"))
        self._known = _known[self._client]
        was_refused, ready = self._known.is_direct is False, self.prepare()
        if was_refused:  # The workers may only have been busy.
            roster.start(partial(self._probe, ready))

    @property
    def is_direct(self) -> bool:
        return bool(self._known.is_direct)

    def prepare(self) -> set[str]:
        """Check and equip the workers that are new to this client; return all that are ready."""

        async def equip(dask_worker: Any) -> None:
            # Local, so that it travels by value and the slow import can leave the event loop free.
            module = "streamopt.batch.shards.worker"
            loaded = await asyncio.to_thread(__import__, module, fromlist=["install"])
            loaded.install(dask_worker)

        known = self._known
        if new := [address for address in self._roster.workers if address not in known.prepared]:
            self._roster.check_versions()
            known.prepared.update(self._roster.run_on_each(equip, new))
        ready = known.prepared & self._roster.workers.keys()
        if known.is_direct is None and ready:
            self._roster.ask(partial(self._probe, ready))
        return ready

    def distrust(self) -> None:
        """After a fault: a worker may have restarted at its old address, or be out of reach."""
        self._known.prepared.clear()
        self._known.is_direct = None

    def send(self, request: Request, size: float, needed: Collection[str]) -> Reply:
        """Messages of a large `size` go through one worker, so the client's traffic is bounded."""
        branches = min(len(request.orders), _CLIENT_BRANCHES)
        if not self.is_direct or size * branches > _WIDE_BYTES:
            branches = 1
        work = partial(spread, self._deliver, request._replace(is_root=branches == 1), branches)
        try:
            return self._roster.call(work, needed)
        except WorkerLostError as fault:
            return Reply(faults=[str(fault)])

    def notify(self, request: Request) -> None:
        """Send without waiting for an answer."""
        branches = _CLIENT_BRANCHES if self.is_direct else len(request.orders)
        self._roster.start(partial(spread, self._deliver, request, branches))

    async def _deliver(self, address: str, request: Request) -> Any:
        if self.is_direct:
            return await self._known.lines.ask(address, request)
        try:
            return (await self._client.run(relay, request, workers=[address]))[address]
        except Exception as error:  # Errors of the task itself come inside a reply.
            raise ConnectionError(repr(error)) from error

    async def _probe(self, workers: set[str]) -> None:
        known, some = self._known, sorted(workers)[:_CLIENT_BRANCHES]
        if self._client.direct_to_workers is False or not some:
            known.is_direct = False
            return
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await asyncio.gather(*(known.lines.ask(address, Fetch([])) for address in some))
            known.is_direct = True
        except (OSError, ValueError):
            known.is_direct = False
