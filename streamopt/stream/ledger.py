"""All that a run has done, saved in one piece so that each record counts once."""

from __future__ import annotations

import glob
import logging
import time
from collections.abc import Callable
from dataclasses import asdict, replace

from streamopt.data import table_bytes
from streamopt.errors import InputError, SettingsError
from streamopt.model import get_loss
from streamopt.model.container import State
from streamopt.online import Learner
from streamopt.stream.checkpoints import Checkpoints
from streamopt.stream.guess import YOUNG_ROWS, Strays, with_loss
from streamopt.stream.identity import difference, identity_of
from streamopt.stream.journals import Journal
from streamopt.stream.lessons import Counts, Tally
from streamopt.stream.plan import Plan
from streamopt.stream.sources.base import Cursor, Source
from streamopt.stream.status import Status

log = logging.getLogger(__name__)

# How many records may go by without one usable row: in all, and before the source falls quiet.
_TRIAL_RECORDS, _TRIAL_REJECTS_WHEN_QUIET = 1000, 20


class Ledger:
    """Call `restore` and `open`; then `record` and `save`.

    `fallback` is the learner to start over with, should the first targets pick the wrong loss.
    """

    def __init__(self, plan: Plan, source: Source, learner: Learner) -> None:
        self.plan, self.source, self.learner = plan, source, learner
        self.cursor, self.counts, self.layout = Cursor(), Counts(), plan.layout
        self.fallback = None if learner.loss else with_loss(learner, get_loss("squared"))
        self._strays = Strays()
        self._start: Cursor | None = None
        self.checkpoints = Checkpoints(plan.checkpoint) if plan.checkpoint else None
        self._identity = identity_of(source, learner)
        self._rejects = Journal(plan.rejects)
        self._predictions = plan.predictions and Journal(plan.predictions)
        self._marks: State | None = None
        self._first_reject: str | None = None
        self._unsaved_since: float | None = None
        self._read_here = self._read_at_save = 0
        self._acknowledge: Callable[[Cursor], None] = lambda cursor: None

    def restore(self) -> Cursor | None:
        """Take up the last checkpoint, if there is one, and return its position."""
        if not self.checkpoints or (state := self.checkpoints.load()) is None:
            return None
        counts, folder = Counts(**state["counts"]), self.checkpoints.folder
        learner, saved = Learner.from_state(state["learner"]), state["identity"]
        if saved["loss"] is None and learner.loss and learner.loss == self.learner.loss:
            # Naming the loss that was guessed only ends the doubt about it.
            learner = with_loss(learner, learner.loss)
            saved = saved | {"loss": self._identity["loss"]}
        if other := difference(saved, self._identity, self.learner, self.plan.output):
            if not counts.read:  # It is a false start, with nothing to protect.
                return None
            raise SettingsError(f"the checkpoint in {folder} is from another run: {other}")
        self.learner, self.counts, self._strays = learner, counts, Strays(**state.get("strays", {}))
        self._identity, self._marks = state["identity"], state["journals"]
        if self.layout and self._predictions_key in state["journals"]:
            self.layout = replace(self.layout, columns=state["prediction_columns"])
        if counts.read:
            log.info("going on from %s, after %s records", folder, f"{counts.read:,}")
        if counts.read and not self.source.is_replayable:
            log.warning("%s cannot be read again, so all that it gives is new", self.source.name)
        return Cursor(**state["cursor"])

    def open(self, cursor: Cursor, acknowledge: Callable[[Cursor], None]) -> None:
        """Bring the files in step with the checkpoint, and note where a new run starts."""
        self.cursor, marks = cursor, self._marks
        if self.source.is_replayable and not (self._predictions and self._predictions.is_device):
            self._start = self.source.rewound(cursor) if self.counts.read else cursor
        for key, journal in self._journals.items():
            if marks is not None and key in marks:
                journal.resume(marks[key], rewind=self.source.is_replayable)
            elif marks is None and journal is self._predictions:
                journal.empty()
            else:
                journal.set_aside()
        if self.checkpoints:
            self._acknowledge = acknowledge
            if (output := self.plan.output) is not None:  # A kill while publishing leaves these.
                for leftover in output.parent.glob(f".{glob.escape(output.name)}.*.partial"):
                    leftover.unlink()
            if self._sync() != marks:
                self._write_checkpoint()

    @property
    def can_start_over(self) -> bool:
        """A model that has served an endless stream for long is not replaced unasked."""
        is_established = self.source.is_endless and self.learner.rows >= YOUNG_ROWS
        return self.fallback is not None and self._start is not None and not is_established

    def start_over(self) -> None:
        """Undo all that was done, so that the run ends as one with the right loss would have."""
        assert self.fallback is not None
        assert self._start is not None
        self.learner, self.cursor, self.fallback = self.fallback, self._start, None
        self.counts, self._strays, self.layout = Counts(), Strays(), self.plan.layout
        self._read_here = self._read_at_save = 0
        for journal in self._journals.values():
            journal.empty()
        if self.checkpoints:
            self._write_checkpoint()

    def close(self) -> None:
        for journal in self._journals.values():
            journal.close()

    def record(self, tally: Tally) -> None:
        """Write down what the learner has just done."""
        if tally.rejects:
            self._rejects.append(b"".join(tally.rejects))
            self._first_reject = self._first_reject or tally.examples[0]
        if self._predictions and (layout := tally.layout) and tally.predictions:
            self.layout = layout
            header = table_bytes({name: [] for name in layout.columns}, layout.format)
            self._predictions.append(b"".join(tally.predictions), header)
        if (tally.counts.read or tally.moved.parts) and self._unsaved_since is None:
            self._unsaved_since = time.monotonic()
        self.cursor, self.counts = self.cursor.moved(tally.moved), self.counts + tally.counts
        self._strays += tally.strays
        self._read_here += tally.counts.read

    def check_guess(self) -> None:
        if self._strays.refute(self.learner):
            if not self.source.is_replayable:
                self.save()
            raise self._strays.error()

    def check_usable(self, is_quiet: bool, has_ended: bool = False) -> None:
        """Stop a run whose every record goes to waste, as under a wrong format or target."""
        counts = self.counts
        is_enough = counts.read >= _TRIAL_RECORDS or (has_ended and counts.read > 0)
        is_enough |= is_quiet and counts.rejected >= _TRIAL_REJECTS_WHEN_QUIET
        if self._has_been_useful or not is_enough:
            return
        cause = f"none has a value for the target {self.source.reading.columns.target!r}"
        if counts.rejected > counts.unlabelled:
            cause = f"{self._first_reject}; they are kept in {self.plan.rejects}"
        raise InputError(f"none of the first {counts.read:,} records can be learned: {cause}")

    def save_if_due(self) -> None:
        rows = self.plan.checkpoint_rows
        is_due = self._read_here // rows > self._read_at_save // rows
        if is_due or self._unsaved_seconds >= self.plan.checkpoint_seconds:
            self.save()

    def save(self) -> None:
        """The files go to disk before the checkpoint that counts on them, and the model after."""
        if self.checkpoints and self._unsaved_since is not None and self._has_been_useful:
            self._write_checkpoint()
            self._acknowledge(self.cursor)
        else:
            self._sync()
        if self._has_been_useful or not self.counts.read:
            self.publish()
        self._unsaved_since, self._read_at_save = None, self._read_here

    def publish(self) -> None:
        if self.plan.output is not None and self.learner.rows:
            self.learner.model.save(self.plan.output)

    @property
    def status(self) -> Status:
        counts = self.counts
        figures = counts.rejected, counts.unlabelled, counts.lost
        return Status(self.learner.progress, *figures, checkpoint_age=self._unsaved_seconds)

    @property
    def _has_been_useful(self) -> bool:
        return bool(self.counts.learned or (self.counts.unlabelled and self.layout))

    @property
    def _unsaved_seconds(self) -> float:
        return 0.0 if self._unsaved_since is None else time.monotonic() - self._unsaved_since

    @property
    def _predictions_key(self) -> str:
        path = self.plan.predictions
        return f"predictions by {self.plan.id_column} in {path and path.absolute()}"

    @property
    def _journals(self) -> dict[str, Journal]:
        journals = {f"rejects in {self.plan.rejects.absolute()}": self._rejects}
        return journals | ({self._predictions_key: self._predictions} if self._predictions else {})

    def _sync(self) -> State:
        return {key: journal.sync() for key, journal in self._journals.items()}

    def _write_checkpoint(self) -> None:
        assert self.checkpoints is not None
        self.checkpoints.save(
            {
                "identity": self._identity,
                "journals": self._sync(),
                "prediction_columns": self.layout and list(self.layout.columns),
                "cursor": vars(self.cursor),
                "counts": asdict(self.counts),
                "strays": asdict(self._strays),
                "learner": self.learner.to_state(),
            }
        )
