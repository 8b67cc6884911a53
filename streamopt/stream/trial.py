"""Second thoughts on a loss that the first few targets picked."""

import logging

from streamopt.data import Table
from streamopt.data.values import SAMPLE_ROWS
from streamopt.model import get_loss
from streamopt.online import Learner
from streamopt.stream.sources.base import Records

log = logging.getLogger(__name__)

# After this many rows of two values, so many others may still be slips, such as a code of 99.
_ROWS_TO_TRUST, _MOST_SLIPS = 20, 2


class Trial:
    """Amounts that start with 0 or 1 look like two classes until other values come.

    So the first rows are held, to be learned again as amounts if they do.
    """

    def __init__(self, start: Learner, target: str | None) -> None:
        self._start = start.to_state() if start.loss is None else None
        self._target = target
        self._held: list[Table] = []
        self._others: set[float] = set()

    def reconsidered(self, learner: Learner, records: Records | None) -> Learner:
        """The learner that should take these records."""
        if self._start is None or not records or (labels := records.table.labels) is None:
            return learner
        is_late = learner.rows + learner.rows_left_out >= SAMPLE_ROWS
        if is_late or labels.names is not None or (learner.loss and learner.classes is None):
            return self._settled(learner)
        refused = list(learner.refusals(labels))
        self._others.update(labels.values[refused].tolist())
        if not refused or (learner.rows >= _ROWS_TO_TRUST and len(self._others) <= _MOST_SLIPS):
            if (kept := records.table.without(refused)).rows:
                self._held.append(kept)
            return learner
        log.info("the target has more than two values, so the loss is squared after all")
        self._start["settings"]["loss"] = get_loss("squared").to_state()
        learner = Learner.from_state(self._start)
        for table in self._held:
            learner.learn_runs(learner.encode(table, self._target))
        return self._settled(learner)

    def _settled(self, learner: Learner) -> Learner:
        self._start, self._held = None, []
        return learner
