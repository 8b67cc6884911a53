"""The client's line to the workers: direct where they can be reached, else by the scheduler."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client

from streamopt.batch.cluster import Roster, WorkerLostError
from streamopt.batch.shards.messages import Reply, Request, send_directly, spread
from streamopt.batch.shards.worker import relay

_CLIENT_BRANCHES = 8
_PROBE_SECONDS = 2.0


@dataclass
class _Known:
    prepared: set[str] = field(default_factory=set)
    is_direct: bool | None = None


_known: WeakKeyDictionary[Client, _Known] = WeakKeyDictionary()


class Link:
    def __init__(self, roster: Roster) -> None:
        self._roster, self._client = roster, roster.client
        self._known = _known.setdefault(self._client, _Known())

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
        self._roster.check_versions()
        new = [address for address in self._roster.workers if address not in known.prepared]
        known.prepared.update(self._roster.run_on_each(equip, new))
        ready = known.prepared & self._roster.workers.keys()
        if known.is_direct is None and ready:
            allowed = self._client.direct_to_workers is not False
            known.is_direct = allowed and self._roster.ask(partial(self._can_reach, ready))
        return ready

    def distrust(self) -> None:
        """After a fault: a worker may have restarted at its old address, or be out of reach."""
        self._known.prepared.clear()
        self._known.is_direct = None

    def send(self, request: Request, is_wide: bool, needed: Collection[str]) -> Reply:
        """Wide messages go through one worker, so the client's traffic is that of one."""
        branches = _CLIENT_BRANCHES if self.is_direct and not is_wide else 1
        request = replace(request, is_root=branches == 1 or len(request.orders) == 1)
        try:
            reply, *others = self._roster.call(
                partial(spread, self._deliver, request, branches), needed
            )
        except WorkerLostError as fault:
            return Reply(faults=[str(fault)])
        for other in others:
            reply.merge(other)
        return reply

    def notify(self, request: Request) -> None:
        """Send without insisting on an answer."""
        branches = _CLIENT_BRANCHES if self.is_direct else len(request.orders)

        async def briefly() -> None:
            sending = asyncio.ensure_future(spread(self._deliver, request, branches))
            await asyncio.wait([sending], timeout=0.5)

        self._roster.ask(briefly)

    async def _deliver(self, address: str, request: Request) -> Reply:
        try:
            if self.is_direct:
                return await send_directly(self._client.rpc, address, request)
            replies = await self._client.run(relay, request, workers=[address])
            reply: Reply = replies[address]
        except Exception as error:  # Errors of the task itself come inside a reply.
            return Reply(faults=[f"no answer from worker {address}: {error!r}"])
        return reply

    async def _can_reach(self, workers: set[str]) -> bool:
        probes = (
            self._client.rpc(address).streamopt_fetch(keys=[])
            for address in sorted(workers)[:_CLIENT_BRANCHES]
        )
        try:
            await asyncio.wait_for(asyncio.gather(*probes), _PROBE_SECONDS)
        except (OSError, ValueError):
            return False
        return True
