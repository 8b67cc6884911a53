"""What travels between the client and the workers during a pass, and by which route."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from streamopt.batch.shards.site import Chunk
from streamopt.batch.shards.total import Total
from streamopt.data.block import Floats


class Plan(NamedTuple):
    """One worker's chunks, with Dask keys for inputs, and who has the inputs that it lacks."""

    stage: int
    chunks: dict[int, Chunk]
    holders: dict[Hashable, str]


class Order(NamedTuple):
    """`plan` is sent only when it has changed; `edition` says which one is meant."""

    address: str
    edition: int
    plan: Plan | None = None


class Request(NamedTuple):
    """The first order is the receiver's own, and it passes the others on.

    `work` is the pickled task with its arguments; without it, the session is closed.
    """

    session: str
    work: bytes | None
    summing: bool = False
    only: frozenset[int] | None = None
    orders: Sequence[Order] = ()
    is_root: bool = False


class Fetch(NamedTuple):
    """Asks for the values of some Dask keys, which come back as a reply's `results`."""

    keys: list[Hashable]


@dataclass
class Reply:
    """`faults` are the cluster's and call for another try; `error` is the task's own."""

    visited: list[int] = field(default_factory=list)
    total: Total = field(default_factory=Total)
    value: Floats | None = None
    results: dict[Any, Any] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    error: Exception | None = None

    def merge(self, other: Reply) -> Reply:
        self.visited += other.visited
        self.results |= other.results
        self.faults += other.faults
        self.error = self.error or other.error
        try:
            self.total.merge(other.total)
        except ValueError as error:
            self.error = self.error or error
        return self


Sender = Callable[[str, Request], Awaitable[Reply]]


async def spread(send: Sender, request: Request, branches: int) -> Reply:
    """Split the orders into groups, and send each group to its first worker."""

    async def deliver(orders: Sequence[Order]) -> Reply:
        try:
            return await send(orders[0].address, request._replace(orders=orders))
        except OSError as error:
            return Reply(faults=[f"no answer from worker {orders[0].address}: {error}"])

    groups = [request.orders[k::branches] for k in range(min(branches, len(request.orders)))]
    return reduce(Reply.merge, await asyncio.gather(*map(deliver, groups)))
