"""The consumer over Dask workers: rounds of local learning, each ended by a merge."""

from __future__ import annotations

import logging
import math
import pickle
import threading
import time
import uuid
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from streamopt.batch.cluster import Roster
from streamopt.errors import ClusterError, InputError
from streamopt.online.network.rule import SHARED_ROWS
from streamopt.stream.ledger import Ledger
from streamopt.stream.lessons import Tally
from streamopt.stream.rounds import Report, Turn, release, take_turn

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

_GRACE_SECONDS, _LOOK_SECONDS, _POLL_SECONDS = 5.0, 0.5, 0.01


class Spread:
    def __init__(self, client: Client, ledger: Ledger, stop: threading.Event) -> None:
        self._client, self._ledger, self._stop = client, ledger, stop
        self._roster = Roster(client)
        self._workers: list[str] = []
        # For each share that has not ended, the name of its open feed.
        self._feeds: dict[int, str | None] = {}
        self._readers = 0
        self._has_rehearsed = False

    def rounds(self) -> Generator[list[Tally], None, None]:
        """Yield each round's tallies once the ledger's learner holds what they describe."""
        try:
            while not self._stop.is_set():
                self._share_out()
                if (reports := self._run_round()) is None:
                    return
                self._feeds = {i: report.feed for i, report in reports.items() if report.feed}
                yield self._merge(list(reports.values()))
                if not self._feeds:
                    return
        except ClusterError as error:
            if not self._stop.is_set():  # Ctrl-C reaches a local cluster too.
                yield [Tally(None, fault=error)]
        finally:
            with suppress(ClusterError):
                self._release()

    @property
    def _is_unsettled(self) -> bool:
        """One worker reads the first rows, so that all agree on the loss and the column types."""
        counts, learner = self._ledger.counts, self._ledger.learner
        # Networks can be averaged only once they share a past.
        is_young = (
            learner.rows < SHARED_ROWS and learner.settings["hypothesis"]["name"] == "network"
        )
        return learner.loss is None or is_young or not (counts.learned or counts.unlabelled)

    def _share_out(self) -> None:
        roster = self._roster
        roster.look()
        roster.wait_for_worker()
        roster.check_versions()
        workers = sorted(roster.running)
        if gone := [worker for worker in self._workers if worker not in workers]:
            log.warning("lost worker %s; the others take its share", gone[0])
        parts = self._ledger.source.count_parts(self._ledger.cursor)
        if len(workers) > parts and workers != self._workers:
            log.info("one worker reads each file or partition, so only %s will work", parts)
        readers = 1 if self._is_unsettled else len(workers)
        if (workers, readers) != (self._workers, self._readers):
            self._release()  # This also imports the package on new workers, side by side.
            self._feeds = dict.fromkeys(range(readers))
        self._workers, self._readers = workers, readers

    def _release(self) -> None:
        names = [name for name in self._feeds.values() if name]
        self._roster.run_on_each(partial(release, names), self._roster.running)

    def _run_round(self) -> dict[int, Report] | None:
        ledger, plan = self._ledger, self._ledger.plan
        rows = math.ceil(plan.checkpoint_rows / self._readers)
        seconds = min(plan.merge_seconds, plan.checkpoint_seconds)
        learner, futures = pickle.dumps(ledger.learner), {}
        common = Turn(ledger.source, learner, ledger.cursor, ledger.layout, (rows, 0, 1), seconds)
        for index, feed in self._feeds.items():
            worker, demand = self._workers[index], (rows, index, self._readers)
            futures[index] = self._client.submit(
                take_turn,
                replace(common, demand=demand, feed=feed, is_first=self._is_unsettled),
                self._roster.workers[worker]["nthreads"] > 1,
                key=f"streamopt-turn-{uuid.uuid4().hex}",
                workers=[worker],
                allow_other_workers=True,
            )
        try:
            if len(futures) > 1 and not self._has_rehearsed:
                # The first merge loads kernels, which is better done while the workers are busy.
                self._has_rehearsed = True
                pickle.loads(learner).merge(pickle.loads(learner))
            return self._gather(futures, seconds)
        finally:
            for future in futures.values():
                future.release()

    def _gather(self, futures: dict[int, Any], seconds: float) -> dict[int, Report] | None:
        """Dask runs a dead worker's turn again elsewhere. None if the round is given up."""
        roster, deadline = self._roster, time.monotonic() + seconds + _GRACE_SECONDS
        while not all(future.done() for future in futures.values()):
            time.sleep(_POLL_SECONDS)
            if time.monotonic() - roster.looked_at > _LOOK_SECONDS:
                roster.look()
                if self._stop.is_set() and (time.monotonic() > deadline or not roster.running):
                    return None
                roster.note_waiting()
        from distributed import KilledWorker

        try:
            return dict(roster.ask(lambda: self._client.gather(futures)))
        except KilledWorker:
            raise ClusterError(
                "several workers died on one share; are they out of memory?"
            ) from None

    def _merge(self, reports: list[Report]) -> list[Tally]:
        """The tallies of what the ledger's learner has taken in."""
        tallies = [report.tally for report in reports]
        if learners := [pickle.loads(report.learner) for report in reports if report.learner]:
            try:
                self._ledger.learner = learners[0].merge(*learners[1:], since=self._ledger.learner)
            except InputError as error:  # The workers met classes that do not go together.
                return [Tally(None, strays=tally.strays, fault=error) for tally in tallies]
        return tallies
