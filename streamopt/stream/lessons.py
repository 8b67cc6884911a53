"""Learning one delivery, and what that leaves to be written down."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamopt.data import Reject, Table, id_like, table_bytes
from streamopt.errors import SettingsError
from streamopt.model import as_classes
from streamopt.online import Learner, Run
from streamopt.stream.guess import Strays
from streamopt.stream.sources.base import Cursor, Delivery, Reading, Records

_EXAMPLES = 5


@dataclass(frozen=True)
class Counts:
    """Records by what became of them. The source dropped the `lost` ones unread."""

    learned: int = 0
    unlabelled: int = 0
    rejected: int = 0
    lost: int = 0

    @property
    def read(self) -> int:
        return self.learned + self.unlabelled + self.rejected

    def __add__(self, other: Counts) -> Counts:
        return Counts(**{name: count + getattr(other, name) for name, count in vars(self).items()})


@dataclass(frozen=True)
class Layout:
    """The form of the predictions file. Its first rows settle `columns`."""

    format: str
    id_column: str | None
    columns: Sequence[str] = ()


@dataclass
class Tally:
    """All that some deliveries changed, apart from the learner."""

    layout: Layout | None
    counts: Counts = field(default_factory=Counts)
    strays: Strays = field(default_factory=Strays)
    moved: Cursor = field(default_factory=Cursor)
    rejects: list[bytes] = field(default_factory=list)
    predictions: list[bytes] = field(default_factory=list)
    # A few of the rejects, as messages.
    examples: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    lag: dict[str, int] = field(default_factory=dict)
    trouble: str | None = None
    fault: Exception | None = None

    def learn(self, learner: Learner, delivery: Delivery, reading: Reading) -> None:
        if records := delivery.records:
            table, refused = self._learnable(learner, records)
            if table.rows:
                self._learn_table(learner, table, records, reading.columns.target)
            if rejects := sorted([*records.rejects, *refused], key=lambda each: each.position):
                self._set_aside(rejects, records)
        self.counts += Counts(lost=delivery.lost)
        self.moved = self.moved.moved(delivery.moved)
        self.trouble, self.fault = delivery.trouble, delivery.fault
        self.lag.update(delivery.lag)

    def _learnable(self, learner: Learner, records: Records) -> tuple[Table, list[Reject]]:
        """The table without the rows whose targets the learner refuses, and those as rejects."""
        table = records.table
        if not table.rows:
            return table, []
        if table.labels is None:
            raise SettingsError("name the column to predict with --target")
        if not (causes := learner.refusals(table.labels)):
            return table, []
        self.strays += Strays.among(table.labels, list(causes), learner)
        positions = {row: int(table.positions[row]) for row in causes}
        refused = [Reject(records.raw(at), at, causes[row]) for row, at in positions.items()]
        return table.without(causes), refused

    def _learn_table(
        self, learner: Learner, table: Table, records: Records, target: str | None
    ) -> None:
        assert table.labels is not None
        is_first = not learner.rows
        runs = learner.learn_runs(learner.encode(table, target))
        unlabelled = int(np.count_nonzero(np.isnan(table.labels.values)))
        self.counts += Counts(table.rows - unlabelled, unlabelled)
        self.notes += table.notes
        if is_first and learner.rows:
            self.notes += id_like(table, learner.model.schema.layout)
            self.warnings += [
                f"column {name!r} is named by an option, but no record has it so far"
                for name in sorted(table.unmet)
            ]
        if self.layout is None:
            return
        leading = records.places(np.asarray(table.positions))
        if (name := self.layout.id_column) is not None:
            leading = {key: column for key, column in leading.items() if key != name}
            leading[name] = table.ids
        if not self.layout.columns:
            has_chances = learner.loss is None or learner.loss.link == "logit"
            names = [*leading, "prediction", *["probability"] * has_chances]
            self.layout = replace(self.layout, columns=names)
        for columns in _predictions(learner, runs, leading):
            chosen = {name: columns[name] for name in self.layout.columns}
            self.predictions.append(table_bytes(chosen, self.layout.format, header=False))

    def _set_aside(self, rejects: list[Reject], records: Records) -> None:
        columns = records.places(np.array([reject.position for reject in rejects]))
        rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        lines = []
        for reject, row in zip(rejects, rows, strict=True):
            place = dict(zip(columns, row, strict=True))
            lines.append(reject_line(reject.raw, reject.cause, place))
            if len(self.examples) < _EXAMPLES:
                where = ", ".join(f"{key} {value}" for key, value in place.items())
                self.examples.append(f"{where.removeprefix('file ')}: {reject.cause}")
        self.rejects.append(b"".join(lines))
        self.counts += Counts(rejected=len(rejects))


def reject_line(raw: bytes, cause: str, place: dict[str, Any]) -> bytes:
    try:
        whole = {"record": raw.decode()}
    except UnicodeDecodeError:
        whole = {"record_base64": base64.b64encode(raw).decode()}
    return (json.dumps({**place, "cause": cause, **whole}) + "\n").encode()


def _predictions(
    learner: Learner, runs: list[Run], leading: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    start, has_chances = 0, learner.loss is not None and learner.loss.link == "logit"
    for run in runs:
        if rows := len(run.predictions):
            own = {name: column[start : start + rows] for name, column in leading.items()}
            prediction, chance = _decided(run, has_chances)
            blank = np.full(rows, np.nan)
            yield own | {"prediction": prediction, "probability": chance if has_chances else blank}
        start += rows


def _decided(run: Run, has_chances: bool) -> tuple[Any, Any]:
    """Each row's value or class, and the score of the second of two classes or else of its own."""
    scores, threshold = run.predictions, 0.5 * has_chances
    if run.classes is None:
        return scores, scores
    if scores.ndim == 2:
        return as_classes(run.classes)[scores.argmax(axis=1)], scores.max(axis=1)
    if len(run.classes) == 2:
        return as_classes(run.classes)[(scores > threshold).astype(int)], scores
    only = run.classes[0] if run.classes else None  # The score is for a class yet to come.
    return [only if score < threshold else None for score in scores], scores * np.nan
