"""What travels between the client and the workers during a pass, and by which route."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from distributed.protocol.serialize import to_serialize

from streamopt.batch.shards.site import Chunk
from streamopt.batch.shards.total import Total
from streamopt.data.block import Floats

BRANCHES = 4


@dataclass(frozen=True, slots=True)
class Plan:
    """One worker's chunks, with Dask keys for inputs, and who has the inputs that it lacks."""

    stage: int
    chunks: dict[int, Chunk]
    holders: dict[Hashable, str]


@dataclass(frozen=True, slots=True)
class Order:
    """`plan` is sent only when it has changed; `edition` says which one is meant."""

    address: str
    edition: int
    plan: Plan | None = None


@dataclass(frozen=True, slots=True)
class Request:
    """The first order is the receiver's own, and it passes the others on.

    `work` is the pickled task with its arguments; without it, the session is closed.
    """

    session: str
    work: bytes | None
    summing: bool = False
    only: frozenset[int] | None = None
    orders: Sequence[Order] = ()
    is_root: bool = False


@dataclass(slots=True)
class Reply:
    """`faults` are the cluster's and call for another try; `error` is the task's own."""

    visited: list[int] = field(default_factory=list)
    total: Total = field(default_factory=Total)
    value: Floats | None = None
    results: dict[int, Any] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    error: Exception | None = None

    def merge(self, other: Reply) -> None:
        self.visited += other.visited
        self.results |= other.results
        self.faults += other.faults
        self.error = self.error or other.error
        try:
            self.total.merge(other.total)
        except ValueError as error:
            self.error = self.error or error


Sender = Callable[[str, Request], Awaitable[Reply]]


async def spread(send: Sender, request: Request, branches: int) -> list[Reply]:
    """Split the orders into groups, and send each group to its first worker."""

    async def deliver(orders: Sequence[Order]) -> Reply:
        try:
            return await send(orders[0].address, replace(request, orders=orders))
        except OSError as error:
            return Reply(faults=[f"no answer from worker {orders[0].address}: {error}"])

    groups = [request.orders[k::branches] for k in range(min(branches, len(request.orders)))]
    return await asyncio.gather(*map(deliver, groups))


async def send_directly(pool: Any, address: str, request: Request) -> Reply:
    """`pool` is a client's or worker's connection pool, which carries its TLS settings."""
    answer = await pool(address).streamopt_pass(request=to_serialize(request))
    reply: Reply = answer["reply"]
    return reply
