"""Our Learner and river's estimators behind one face, for learning rows in order."""

from __future__ import annotations

from typing import Any

import numpy as np
import river.drift  # noqa: F401  # Learners import this at their first alarm, which is on the clock.

from streamopt.compare.clock import Clock
from streamopt.compare.judging import Objective, Predictor
from streamopt.compare.sources import table_of
from streamopt.data import Block, Floats
from streamopt.errors import SettingsError
from streamopt.model import Model
from streamopt.online import Learner


class OwnPupil:
    block_rows = 16_384

    def __init__(self, objective: Objective, optimizer: Any, init: Model | None = None) -> None:
        self._objective = objective
        classes = list(range(objective.classes)) or None
        penalties: dict[str, Any] = {"l1": objective.l1, "l2": objective.full_l2}
        self._learner = Learner(objective.loss, optimizer, **penalties, classes=classes, init=init)

    @property
    def alarms(self) -> int:
        return self._learner.progress.alarms

    def predictor(self) -> Predictor:
        return self._learner.model

    def learn(self, block: Block, clock: Clock) -> None:
        self._learn(block, clock)

    def predict_and_learn(self, block: Block, clock: Clock) -> Floats:
        """Each row's raw prediction before it was learned."""
        return self._objective.raw_from_predictions(self._learn(block, clock))

    def _learn(self, block: Block, clock: Clock) -> Floats:
        table = table_of(block)
        with clock:
            return self._learner.learn(table)


class RiverPupil:
    """Rows become dicts off the clock. A copy learns, so the user's estimator stays as it was."""

    block_rows = 1024
    alarms = 0

    def __init__(self, objective: Objective, estimator: Any) -> None:
        self._objective, self._estimator = objective, estimator.clone()
        self.classes = np.arange(objective.classes)
        self._gives_chances = bool(objective.classes) and objective.loss.link == "logit"

    def predictor(self) -> Predictor:
        return self

    def learn(self, block: Block, clock: Clock) -> None:
        examples = self._examples(block)
        with clock:
            for x, y, weight in examples:
                self._estimator.learn_one(x, y, **weight)

    def predict_and_learn(self, block: Block, clock: Clock) -> Floats:
        examples, answers = self._examples(block), []
        with clock:
            for x, y, weight in examples:
                answers.append(self._answer(x))
                self._estimator.learn_one(x, y, **weight)
        return self._raw(answers)

    def raw_from_block(self, block: Block) -> Floats:
        return self._raw([self._answer(x) for x, _, _ in self._examples(block)])

    def _answer(self, x: dict[int, float]) -> Any:
        estimator = self._estimator
        return estimator.predict_proba_one(x) if self._gives_chances else estimator.predict_one(x)

    def _raw(self, answers: list[Any]) -> Floats:
        count = self._objective.classes
        if not count:
            predictions = np.array([answer or 0.0 for answer in answers], float)
        elif self._gives_chances:  # A classifier that has seen nothing answers with no chances.
            rows = [[a.get(k, 0.0) if a else 1 / count for k in range(count)] for a in answers]
            predictions = np.array(rows, float)
        else:
            predictions = np.where(np.array(answers, object)[:, None] == self.classes, 1.0, -1.0)
        return self._objective.raw_from_predictions(
            predictions[:, 1] if count == 2 else predictions
        )

    def _examples(self, block: Block) -> list[tuple[dict[int, float], Any, dict[str, float]]]:
        if block.offset is not None:
            raise SettingsError("a river estimator takes no offset")
        assert block.target is not None
        rows = [dict(enumerate(row)) for row in block.dense.tolist()]
        if block.sparse is not None:
            entries, first = block.sparse.tocoo(), block.dense.shape[1]
            places = zip(entries.row.tolist(), (first + entries.col).tolist(), strict=True)
            for (row, column), value in zip(places, entries.data.tolist(), strict=True):
                rows[row][column] = rows[row].get(column, 0.0) + value
        # river's two-class models expect booleans, which also match 0 and 1 as keys.
        kind = {0: float, 2: bool}.get(self._objective.classes, int)
        weights = [{}] * block.rows if block.weights is None else [{"w": w} for w in block.weights]
        return list(zip(rows, block.target.astype(kind).tolist(), weights, strict=True))


Pupil = OwnPupil | RiverPupil
