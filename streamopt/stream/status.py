"""How a run stands, and saying so in the log without flooding it."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from streamopt.online import Progress
from streamopt.stream.lessons import Tally

log = logging.getLogger(__name__)

_RATE_SECONDS = 5.0
_FIRST_REJECTS, _REJECT_SECONDS, _MOST_NOTES = 5, 60.0, 20


@dataclass(frozen=True)
class Status:
    """Counts cover every run on the checkpoint; `rows` covers the model's whole life.

    `rate` is in records a second. `lag` is the number of records waiting, where the source can
    tell. `checkpoint_age` is how many seconds' work a crash would undo. `trouble` says why the
    source cannot be read just now.
    """

    progress: Progress = field(default_factory=Progress)
    rejected: int = 0
    unlabelled: int = 0
    lost: int = 0
    rate: float = 0.0
    lag: int | None = None
    checkpoint_age: float = 0.0
    trouble: str | None = None

    @property
    def rows(self) -> int:
        return self.progress.rows

    @property
    def loss(self) -> float:
        """The mean loss, with each row predicted before it was learned."""
        return self.progress.loss


class Reporter:
    """Passes on what is worth telling: to the log, and as a Status to each of `listeners`."""

    def __init__(self, rejects: Path, listeners: list[Callable[[Status], object]]) -> None:
        self._rejects, self._listeners = rejects, listeners
        self._lag: dict[str, int] = {}
        self._trouble: str | None = None
        self._notes: set[str] = set()
        self._rejects_logged, self._reject_logged_at = 0, 0.0
        self._read = 0
        self._history = deque([(time.monotonic(), 0)])

    def hear(self, tally: Tally) -> None:
        self._lag.update(tally.lag)
        self._read += tally.counts.read
        for warning in tally.warnings:
            log.warning("%s", warning)
        for note in tally.notes:
            if note not in self._notes and len(self._notes) < _MOST_NOTES:
                self._notes.add(note)
                log.info("note: %s", note)
        for example in tally.examples:
            now = time.monotonic()
            is_due = now - self._reject_logged_at > _REJECT_SECONDS
            if self._rejects_logged < _FIRST_REJECTS or is_due:
                self._rejects_logged, self._reject_logged_at = self._rejects_logged + 1, now
                log.warning("rejected %s (kept in %s)", example, self._rejects)

    def hear_trouble(self, trouble: str | None) -> None:
        if trouble and not self._trouble:
            log.warning("%s; trying again", trouble)
        elif self._trouble and not trouble:
            log.warning("the source is back")
        self._trouble = trouble

    def tell(self, status: Status) -> Status:
        """Complete a status with the figures that are kept here, and pass it on."""
        now, history = time.monotonic(), self._history
        while len(history) > 1 and now - history[1][0] > _RATE_SECONDS:
            history.popleft()
        rate = (self._read - history[0][1]) / max(now - history[0][0], 1e-3)
        history.append((now, self._read))
        lag = sum(self._lag.values()) if self._lag else None
        told = replace(status, rate=rate, lag=lag, trouble=self._trouble)
        for listener in self._listeners:
            listener(told)
        return told
