"""Second thoughts on a loss that the first targets picked.

Amounts that start with 0 or 1 look like two classes until other values come.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from streamopt.data import Labels, Table
from streamopt.errors import InputError
from streamopt.model import Loss
from streamopt.online import Learner
from streamopt.stream.sources.base import Records

log = logging.getLogger(__name__)

YOUNG_ROWS = 10_000
_ROWS_TO_TRUST = 20
# Slips, such as a code of 99, have few values and make up few of the rows.
_SLIP_VALUES_WHILE_YOUNG, _SLIP_VALUES = 2, 20
_SLIP_ROWS, _SLIP_SHARE = 20, 0.01


class WrongGuessError(InputError):
    """The target is not the two classes that it seemed to be."""


@dataclass(frozen=True)
class Strays:
    """Rows that were refused only because of the guess, and some of their distinct targets."""

    rows: int = 0
    values: Sequence[float] = ()

    @staticmethod
    def among(labels: Labels, refused: list[int], learner: Learner) -> Strays:
        if not refused or labels.names is not None or not _has_guessed_classes(learner):
            return Strays()
        return Strays() + Strays(len(refused), labels.values[refused].tolist())

    def __add__(self, other: Strays) -> Strays:
        values = list(dict.fromkeys([*self.values, *other.values]))
        return Strays(self.rows + other.rows, values[: _SLIP_VALUES + 1])

    def refute(self, learner: Learner) -> bool:
        """Whether they are too early, too varied or too many to be slips."""
        if not self.rows or not _has_guessed_classes(learner):
            return False
        rows = learner.rows
        most_values = _SLIP_VALUES_WHILE_YOUNG if rows < YOUNG_ROWS else _SLIP_VALUES
        most_rows = max(_SLIP_ROWS, _SLIP_SHARE * rows)
        return rows < _ROWS_TO_TRUST or len(self.values) > most_values or self.rows > most_rows

    def error(self) -> WrongGuessError:
        return WrongGuessError(
            f"the target looked like two classes, but has other values, such as "
            f"{self.values[0]:g}, in {self.rows:,} of the rows; give --loss logistic if those are "
            "classes too, or start anew with --loss squared"
        )


def _has_guessed_classes(learner: Learner) -> bool:
    return learner.classes is not None and learner.settings["loss"] is None


def with_loss(learner: Learner, loss: Loss) -> Learner:
    """A copy whose loss is named. It must have picked no other."""
    state = learner.to_state()
    state["settings"]["loss"] = loss.to_state()
    if state["engine"] is not None:
        state["engine"]["is_guessed"] = False
    return Learner.from_state(state)


class Trial:
    """Holds the first rows of a source that cannot start over, to teach `fallback` if need be."""

    def __init__(self, fallback: Learner | None, target: str | None) -> None:
        self._fallback, self._target = fallback, target
        self._held: list[Table] = []
        self._strays = Strays()

    def reconsidered(self, learner: Learner, records: Records | None) -> Learner:
        """The learner that should take these records."""
        if self._fallback is None or not records or (labels := records.table.labels) is None:
            return learner
        is_late = learner.rows + learner.rows_left_out >= YOUNG_ROWS
        if is_late or (learner.loss and not _has_guessed_classes(learner)):
            return self._settled(learner)
        refused = list(learner.refusals(labels))
        self._strays += Strays.among(labels, refused, learner)
        if not self._strays.refute(learner):
            if (kept := records.table.without(refused)).rows:
                self._held.append(kept)
            return learner
        log.warning("the target has more than two values, so the loss is squared after all")
        for table in self._held:
            self._fallback.learn_runs(self._fallback.encode(table, self._target))
        return self._settled(self._fallback)

    def _settled(self, learner: Learner) -> Learner:
        self._fallback, self._held = None, []
        return learner
