"""A worker's side of a pass: visit its shards, and add in the replies of those below it.

Passes bypass the scheduler, whose batched messages would cost 10 ms a round. They use a handler
added to the worker's own server. Actors would do the same job but cannot be rebuilt or retired.
"""

from __future__ import annotations

import asyncio
import pickle
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cloudpickle
from distributed import Status, Worker, get_worker, secede
from distributed.comm.core import Comm

from streamopt.batch.cluster import WorkerLostError
from streamopt.batch.shards.lines import HANDLER, Lines, answer_line
from streamopt.batch.shards.messages import Fetch, Order, Reply, Request, spread
from streamopt.batch.shards.site import Chunk
from streamopt.batch.shards.store import Store, lend
from streamopt.threads import map_on_threads

_BRANCHES = 4
_IDLE_SECONDS = 60.0


class Service:
    def __init__(self, worker: Worker) -> None:
        self.stores: dict[str, Store] = {}
        self.session_ended = threading.Condition()
        self._worker = worker
        self._lines = Lines(worker.security, "worker")
        self._expiries: dict[str, asyncio.TimerHandle] = {}
        # Passes wait for their peers' fetches, so the two must not share threads.
        self._passes = ThreadPoolExecutor(thread_name_prefix="streamopt-pass")

    async def on_line(self, comm: Comm) -> None:
        await answer_line(comm, self.serve)

    async def serve(self, request: Request | Fetch) -> Reply:
        if isinstance(request, Fetch):
            return await lend(self._worker, request.keys)
        own, *others = request.orders
        if others:
            onward = request._replace(orders=others, is_root=False)
            below = spread(self._lines.ask, onward, _BRANCHES)
            reply = Reply.merge(*await asyncio.gather(below, self._obey(request, own)))
        else:
            reply = await self._obey(request, own)
        if request.is_root and request.summing and not (reply.faults or reply.error):
            return Reply(reply.visited, value=reply.total.value())
        return reply

    async def _obey(self, request: Request, order: Order) -> Reply:
        session = request.session
        if request.work is None:
            self._close(session)
            return Reply()
        if order.plan is not None:
            before = self.stores.get(session)
            self.stores[session] = Store(self._worker, self._lines, order, before)
        store = self.stores.get(session)
        if store is None or store.edition != order.edition:
            return Reply(faults=[f"worker {order.address} has no current plan"])
        self._cancel_expiry(session)
        loop, threads = asyncio.get_running_loop(), self._worker.state.nthreads
        try:
            return await loop.run_in_executor(self._passes, _visit, store, request, threads)
        finally:
            if session in self.stores:  # A client that dies never closes its session.
                self._cancel_expiry(session)
                self._expiries[session] = loop.call_later(_IDLE_SECONDS, self._close, session)

    def _cancel_expiry(self, session: str) -> None:
        if expiry := self._expiries.pop(session, None):
            expiry.cancel()

    def _close(self, session: str) -> None:
        self._cancel_expiry(session)
        if store := self.stores.pop(session, None):
            store.is_closed = True
            with self.session_ended:
                self.session_ended.notify_all()


def install(worker: Worker) -> None:
    if "streamopt" not in worker.extensions:
        service = worker.extensions["streamopt"] = Service(worker)
        worker.handlers[HANDLER] = service.on_line


async def relay(request: Request, dask_worker: Worker) -> Reply:
    """For `Client.run`, when the client can reach only the scheduler."""
    service: Service = dask_worker.extensions["streamopt"]
    return await service.serve(request)


def look_busy(session: str) -> None:
    """A task that lasts as long as the session, lest an adaptive cluster close the worker."""
    worker = get_worker()
    service: Service = worker.extensions["streamopt"]
    secede()
    with service.session_ended:
        while session in service.stores and worker.status not in (Status.closing, Status.closed):
            service.session_ended.wait(0.2)


def _visit(store: Store, request: Request, threads: int) -> Reply:
    reply, lock, only = Reply(), threading.Lock(), request.only

    def visit(unit: Any) -> None:
        if store.is_closed:
            raise WorkerLostError("the pass was given up")
        for item in store.load(unit) if type(unit) is Chunk else (unit,):
            if only is None or item.index in only:
                result = task(item, *args)
                with lock:
                    reply.visited.append(item.index)
                    if request.summing:
                        reply.total.add(result)
                    else:
                        reply.results[item.index] = result

    try:
        task, args = pickle.loads(request.work or b"")
        items, chunks = store.open(only)
        map_on_threads(visit, items + chunks, threads)
    except WorkerLostError as fault:
        return Reply(faults=[str(fault)])
    except Exception as error:
        return Reply(error=_portable(error))
    return reply


def _portable(error: Exception) -> Exception:
    error.add_note("On the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        copy: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
    return copy
