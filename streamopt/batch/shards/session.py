"""Passes over chunks on a cluster, which count every shard exactly once or are tried again."""

from __future__ import annotations

import time
import uuid
from collections.abc import Hashable, Sequence
from typing import Any

from distributed import Future

from streamopt.batch.cluster import Roster
from streamopt.batch.shards.holdings import Holdings
from streamopt.batch.shards.link import Link
from streamopt.batch.shards.messages import Order, Plan, Reply, Request
from streamopt.batch.shards.placement import Capacity, Improvement, improve, place
from streamopt.batch.shards.site import Chunk
from streamopt.batch.shards.store import ROOM
from streamopt.batch.shards.worker import look_busy
from streamopt.errors import ClusterError

_ATTEMPTS = 12
_REVIEW_SECONDS = 0.25
_LONG_FIT_SECONDS = 1.0


class Session:
    """The client's record of what each worker keeps under one `name`."""

    def __init__(self, roster: Roster, link: Link, holdings: Holdings) -> None:
        self.name = uuid.uuid4().hex
        self._roster, self._link, self._holdings = roster, link, holdings
        self._opened = time.monotonic()
        self._next_review = self._opened + _REVIEW_SECONDS
        self._chunks: Sequence[Chunk] = ()
        self._stage = self._edition = 0
        self._owners: list[str] = []
        self._holders: dict[Hashable, list[str]] = {}
        self._orders: list[Order] = []  # Empty when the chunks must be placed first.
        self._needed: set[str] = set()  # The owners, and those whom they borrow from.
        self._involved: set[str] = set()
        self._improvement: Improvement | None = None
        self._seconds_lost = 0.0
        self._leases: dict[str, Future[Any]] = {}

    def hold(self, chunks: Sequence[Chunk]) -> None:
        self._chunks, self._owners, self._orders = chunks, [], []
        self._stage += 1

    def run(self, request: Request, size: float) -> Reply:
        """`size` is the number of bytes to expect in a message."""
        everything = range(self._chunks[-1].indices.stop)
        expected = sorted(everything if request.only is None else request.only)
        for attempt in range(_ATTEMPTS):
            reply = self._try(request, size)
            if reply.error is not None and not reply.faults:
                raise reply.error
            if not reply.faults and sorted(reply.visited) == expected:
                return reply
            self._orders, self._holders = [], {}
            self._link.distrust()
            time.sleep(min(0.01 * 2**attempt, 1.0))  # The scheduler may not have noticed yet.
            self._roster.look()
        cause = reply.faults[0] if reply.faults else "shards were missed or counted twice"
        raise ClusterError(f"a pass failed {_ATTEMPTS} times in a row: {cause}")

    def close(self) -> None:
        """A worker that misses this forgets the idle session by itself."""
        if orders := [Order(a, 0) for a in self._involved & self._roster.workers.keys()]:
            self._link.notify(Request(self.name, None, orders=orders))
        while self._leases:
            self._leases.popitem()[1].release()
        self._chunks = ()

    def _try(self, request: Request, size: float) -> Reply:
        if self._orders and (started := time.monotonic()) > self._next_review:
            self._review()
            # A review of a large cluster is slow, so it is done less often.
            took = min(time.monotonic() - started, 0.2)
            self._next_review = started + max(_REVIEW_SECONDS, 10 * took)
        if not self._orders:
            self._place()
        elif self._improvement and self._seconds_lost > self._improvement.cost:
            # As with renting or buying: move once staying has cost as much as the move will.
            self._assign(self._improvement.owners)
        orders, started = self._orders, time.monotonic()
        reply = self._link.send(request._replace(orders=orders), size, self._needed)
        if orders[0].plan is not None:
            self._orders = [Order(order.address, order.edition) for order in orders]
        elif self._improvement:
            self._seconds_lost += self._improvement.saving * (time.monotonic() - started)
        return reply

    def _place(self) -> None:
        chunks = self._chunks
        if not all(key in self._holders for chunk in chunks for key in self._keys(chunk)):
            named = [(h, f"shard {chunk.indices.start}") for chunk in chunks for h in chunk.inputs]
            self._holders = self._holdings.locate(named)
        holders = [self._holders[self._keys(chunk)[0]] for chunk in chunks]
        before = [owner if owner in self._roster.workers else None for owner in self._owners]
        sizes = [chunk.size for chunk in chunks]
        self._assign(place(holders, sizes, before or [None] * len(sizes)))

    def _assign(self, owners: list[str]) -> None:
        plans = {owner: Plan(self._stage, {}, {}) for owner in owners}
        for number, (chunk, owner) in enumerate(zip(self._chunks, owners, strict=True)):
            keys = self._keys(chunk)
            plans[owner].chunks[number] = chunk._replace(inputs=keys)
            elsewhere = (key for key in keys if owner not in self._holders[key])
            plans[owner].holders.update((key, self._holders[key][0]) for key in elsewhere)
        self._edition += 1
        self._owners, self._improvement, self._seconds_lost = owners, None, 0.0
        self._orders = [Order(owner, self._edition, plan) for owner, plan in plans.items()]
        self._needed = set(plans).union(*(plan.holders.values() for plan in plans.values()))
        self._involved.update(plans)

    def _keys(self, chunk: Chunk) -> tuple[Hashable, ...]:
        return tuple(self._holdings.current(handle).key for handle in chunk.inputs)

    def _review(self) -> None:
        """Notice workers that have come or gone, and see what a better placement would save."""
        self._roster.look()
        ready = self._link.prepare()
        if not ready.issuperset(self._needed):
            self._orders, self._holders = [], {}
            return
        workers = {address: _capacity(self._roster.workers[address]) for address in ready}
        self._improvement = improve(self._owners, [chunk.size for chunk in self._chunks], workers)
        if time.monotonic() - self._opened > _LONG_FIT_SECONDS:
            self._renew_leases()

    def _renew_leases(self) -> None:
        owners = set(self._owners)
        for address, lease in list(self._leases.items()):
            if address not in owners or lease.done():
                self._leases.pop(address).release()
        for address in owners - self._leases.keys():
            self._leases[address] = self._roster.client.submit(
                look_busy, self.name, workers=[address], key=f"streamopt-fit-{uuid.uuid4().hex}"
            )


def _capacity(info: dict[str, Any]) -> Capacity:
    if info["status"] != "running":
        return Capacity(info["nthreads"], 0)
    limit = info["memory_limit"] or float("inf")
    return Capacity(info["nthreads"], ROOM * limit - info["metrics"]["memory"])
