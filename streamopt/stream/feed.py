"""Reading and parsing ahead of the learner, by a bounded amount."""

from __future__ import annotations

import threading
from contextlib import closing, suppress
from queue import Empty, Queue

from streamopt.stream.sources.base import POLL_SECONDS, Cursor, Deliveries, Delivery, Demand, Source

_BATCHES_AHEAD = 2


def feed(source: Source, cursor: Cursor, demand: Demand) -> Deliveries:
    deliveries = _counted(source.read(cursor, demand), demand)
    return _read_ahead(deliveries, demand) if demand.threads else deliveries


def _counted(deliveries: Deliveries, demand: Demand) -> Deliveries:
    with closing(deliveries):
        try:
            for delivery in deliveries:
                demand.delivered += len(delivery.records or ())
                yield delivery
        except Exception as fault:
            yield Delivery(fault=fault)


def _read_ahead(deliveries: Deliveries, demand: Demand) -> Deliveries:
    queue: Queue[Delivery | BaseException | None] = Queue(_BATCHES_AHEAD)

    def read() -> None:
        try:
            with closing(deliveries):
                for delivery in deliveries:
                    queue.put(delivery)
                    if demand.is_withdrawn:
                        return
            queue.put(None)
        except BaseException as error:
            queue.put(error)

    thread = threading.Thread(target=read, name="streamopt-reader", daemon=True)
    thread.start()
    try:
        while (item := queue.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        demand.is_withdrawn = True
        while thread.is_alive():
            with suppress(Empty):
                queue.get_nowait()
            thread.join(POLL_SECONDS)
