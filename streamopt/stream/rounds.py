"""A worker's part in a spread run: learn a share of the source for a while, and report.

A turn changes nothing outside its worker. It starts from the merged learner and positions, so one
that is lost or repeated leaves no trace, and each record counts once.
"""

from __future__ import annotations

import logging
import pickle
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from streamopt.stream.feed import feed
from streamopt.stream.lessons import Layout, Tally
from streamopt.stream.sources.base import Cursor, Deliveries, Demand, Source

_MOST_OUTPUT_BYTES = 64 << 20
# A feed that nobody comes back for belongs to a client that died.
_KEEP_SECONDS = 60.0
_kept: dict[str, tuple[Deliveries, threading.Timer]] = {}


@dataclass(frozen=True)
class Turn:
    """`learner` is pickled, so that no two turns can share one. `feed` is from the last report."""

    source: Source
    learner: bytes
    cursor: Cursor
    layout: Layout | None
    demand: tuple[int, int, int]  # The most records, this reader's number, and how many there are.
    seconds: float
    feed: str | None = None
    is_first: bool = False


@dataclass(frozen=True)
class Report:
    """`feed` names the open feed, and is None once the share has ended."""

    learner: bytes | None
    tally: Tally
    feed: str | None


def take_turn(turn: Turn, threads: bool) -> Report:
    learner, tally = pickle.loads(turn.learner), Tally(turn.layout)
    rows, index, readers = turn.demand
    demand = Demand(rows, index=index, readers=readers, threads=threads)
    deliveries = _reclaim(turn.feed) or feed(turn.source, turn.cursor, demand)
    deadline, name = time.monotonic() + turn.seconds, None
    with _warnings_into(tally), ExitStack() as unless_kept:
        for delivery in unless_kept.enter_context(closing(deliveries)):
            tally.learn(learner, delivery, turn.source.reading)
            is_over = time.monotonic() > deadline or (turn.is_first and tally.counts.read)
            if is_over or _is_full(tally, rows):
                unless_kept.pop_all()
                name = _keep(deliveries)
                break
    has_changed = tally.counts.learned or tally.counts.unlabelled
    return Report(pickle.dumps(learner) if has_changed else None, tally, name)


def release(names: list[str]) -> None:
    for name in names:
        if deliveries := _reclaim(name):
            deliveries.close()


def _is_full(tally: Tally, rows: int) -> bool:
    output = sum(map(len, [*tally.predictions, *tally.rejects]))
    return tally.counts.read >= rows or output > _MOST_OUTPUT_BYTES


def _keep(deliveries: Deliveries) -> str:
    """Opening a source anew is slow, so the next turn goes on with this one if it runs here."""
    name = uuid.uuid4().hex
    timer = threading.Timer(_KEEP_SECONDS, release, [[name]])
    timer.daemon = True
    _kept[name] = deliveries, timer
    timer.start()
    return name


def _reclaim(name: str | None) -> Deliveries | None:
    if (kept := _kept.pop(name or "", None)) is None:
        return None
    kept[1].cancel()
    return kept[0]


@contextmanager
def _warnings_into(tally: Tally) -> Iterator[None]:
    """What a source says on a worker has to reach the user."""

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tally.warnings.append(record.getMessage())

    log, handler = logging.getLogger("streamopt.stream.sources"), Collector()
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
