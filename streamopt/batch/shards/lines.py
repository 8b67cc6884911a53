"""Open connections to workers' own ports, through Dask's communication layer and so its TLS."""

from __future__ import annotations

import asyncio
import pickle
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import cloudpickle
from distributed import Security
from distributed.comm.core import Comm, connect
from distributed.protocol.serialize import to_serialize

# The name of the handler that a worker's server hands each such connection to.
HANDLER = "streamopt"
_IDLE_SECONDS = 30.0
_LARGE_BYTES = 2**16


class Lines:
    """For use on one event loop. A line carries one message at a time, and closes when idle."""

    def __init__(self, security: Security, role: str) -> None:
        self._options = security.get_connection_args(role)
        self._free: defaultdict[str, list[Comm]] = defaultdict(list)
        self._was_used = False
        self._closer: asyncio.Task[None] | None = None

    async def ask(self, address: str, message: Any) -> Any:
        """The worker's answer, or an OSError."""
        packed = _packed(message)
        comm = self._take(address) or await self._open(address)
        answer = await _exchange(comm, packed)
        self._free[address].append(comm)
        self._was_used = True
        self._closer = self._closer or asyncio.create_task(self._close_when_idle())
        if isinstance(answer, str):
            raise ConnectionError(answer)
        return _unpacked(answer)

    def _take(self, address: str) -> Comm | None:
        while self._free[address]:
            if not (comm := self._free[address].pop()).closed():
                return comm
        return None

    async def _open(self, address: str) -> Comm:
        comm: Comm = await connect(address, **self._options)
        if await _exchange(comm, {"op": HANDLER}) != HANDLER:
            comm.abort()
            raise ConnectionError("it does not serve streamopt")
        return comm

    async def _close_when_idle(self) -> None:
        try:
            while self._was_used:
                self._was_used = False
                await asyncio.sleep(_IDLE_SECONDS)
        finally:  # Also when the event loop ends.
            self._closer = None
            while self._free:
                for comm in self._free.popitem()[1]:
                    comm.abort()


async def answer_line(comm: Comm, answer: Callable[[Any], Awaitable[Any]]) -> None:
    """The worker's end of a line, until it closes. It keeps no message, as they may be large."""
    try:
        with suppress(OSError):
            await comm.write(HANDLER)
            while True:
                await comm.write(await _answered(await comm.read(), answer))
    finally:
        comm.abort()


async def _answered(message: Any, answer: Callable[[Any], Awaitable[Any]]) -> Any:
    try:
        return _packed(await answer(_unpacked(message)))
    except Exception as error:  # Such as a class that cannot be imported here.
        return repr(error)


async def _exchange(comm: Comm, message: Any) -> Any:
    try:
        await comm.write(message, on_error="raise")
        return await comm.read()
    except BaseException:  # A late answer would be taken for the next message's.
        comm.abort()
        raise


def _packed(message: Any) -> Any:
    """Dask's own serialisation copies no array, but takes several times as long to start."""
    large = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes > _LARGE_BYTES:
            large.append(buffer)
        return not large

    pickled = cloudpickle.dumps(message, buffer_callback=is_small)
    return to_serialize(message) if large or len(pickled) > _LARGE_BYTES else pickled


def _unpacked(message: Any) -> Any:
    return pickle.loads(message) if isinstance(message, bytes) else message
