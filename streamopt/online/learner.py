"""Learning from rows as they go by."""

import math
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import (
    Columns,
    Encoder,
    Floats,
    Label,
    Labels,
    sorted_classes,
)
from streamopt.errors import InputError, SettingsError
from streamopt.model import Hypothesis, Loss, Model, as_classes, container, get_loss
from streamopt.online.batches import Batch, Run, checked_table, encoded
from streamopt.online.engine import Engine, rule_for
from streamopt.online.monitor import Progress
from streamopt.online.optimizers import Optimizer, get_optimizer
from streamopt.online.rule import Objective
from streamopt.online.settings import Settings, inherited
from streamopt.online.single import SingleRow
from streamopt.online.targets import Classes, pick_loss, refusals


class Learner:
    """Predicts each row and then learns it, in bounded memory.

    With no `loss`, the first targets pick one. `init` is a model to go on from, and supplies the
    settings that are left out. `classes` names classes ahead of their first rows.
    """

    def __init__(
        self,
        loss: str | Loss | None = None,
        optimizer: str | Optimizer = "auto",
        *,
        l1: float | None = None,
        l2: float | None = None,
        intercept: bool | None = None,
        columns: Columns | None = None,
        classes: Iterable[Label] | None = None,
        init: Model | None = None,
        hypothesis: Hypothesis | None = None,
    ) -> None:
        for name, value, kind in (("init", init, Model), ("columns", columns, Columns)):
            if not (value is None or isinstance(value, kind)):
                raise SettingsError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
        loss = "logistic" if loss is None and init is None and classes is not None else loss
        given: dict[str, Any] = {"loss": loss and get_loss(loss), "l1": l1, "l2": l2}
        given |= {"intercept": intercept, "columns": columns, "hypothesis": hypothesis}
        asked: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        chosen = asked if init is None else inherited(init, asked)
        settings = Settings(optimizer=get_optimizer(optimizer), **chosen)
        self._start(settings, Encoder(settings.columns, init.schema if init else None))
        if init is not None:
            self._ready.take_over(init, self._widths()[0])
        if classes is not None:
            self._declare(classes)

    def _start(self, settings: Settings, encoder: Encoder) -> None:
        self._settings, self._encoder, self._encoding = settings, encoder, threading.Lock()
        self._engine = self._new_engine(settings.loss) if settings.loss else None
        self._left_out_early = 0  # while no target had picked the loss
        self._single: SingleRow | None = None
        self._model: Model | None = None

    def _new_engine(self, loss: Loss) -> Engine:
        settings = self._settings
        objective = Objective(loss, settings.l1, settings.l2, settings.intercept)
        # A bound method would make a cycle, and a dropped learner's memory would stay in use.
        build = partial(rule_for, settings.hypothesis, partial(_is_bare, self._encoder))
        return Engine(objective, settings.optimizer, settings.loss is None, build)

    def _declare(self, labels: Iterable[Label]) -> None:
        engine = self._ready
        if not (loss := engine.objective.loss).classifies:
            raise SettingsError(f"the {loss.name} loss takes no classes")
        for label in sorted_classes(np.asarray(label).item() for label in labels):
            if engine.classes.place(label) is None:
                engine.set_classes(engine.classes.with_label(label, loss))

    @property
    def _ready(self) -> Engine:
        if self._engine is None:
            raise SettingsError("the learner has seen no target yet, so it needs its loss named")
        return self._engine

    @property
    def loss(self) -> Loss | None:
        return self._engine.objective.loss if self._engine else None

    @property
    def rows(self) -> int:
        """Rows learned over the model's whole life, those of the model it began from included."""
        return self._engine.rows if self._engine else 0

    @property
    def rows_left_out(self) -> int:
        """Rows that were only scored: they had no target, or numbers too large to learn from."""
        return self._left_out_early + (self._engine.rows_left_out if self._engine else 0)

    @property
    def classes(self) -> list[Label] | None:
        labels = self._engine.labels if self._engine else None
        return None if labels is None else labels.copy()

    @property
    def progress(self) -> Progress:
        return self._engine.monitor.progress if self._engine else Progress()

    @property
    def settings(self) -> container.State:
        return self._settings.to_state()

    def learn(self, X: Any, y: Any = None, weights: Any = None, offset: Any = None) -> Floats:
        """Learn rows in order. Returns what was predicted for each before it was learned.

        That is a value; or for two classes the probability of the second; or beyond two a column
        for each of `classes`. The hinge loss gives margins in place of probabilities. `y`,
        `weights` and `offset` are each one value per row or the name of a column.
        """
        return self.learn_batch(self.encode(X, y, weights, offset))

    def encode(self, X: Any, y: Any = None, weights: Any = None, offset: Any = None) -> Batch:
        """The first half of `learn`, which one thread may run while another learns."""
        parts = {"target": y, "weights": weights, "offset": offset}
        given = {role: part for role, part in parts.items() if part is not None}
        table = checked_table(X, given, self._encoder.layout.columns)
        with self._encoding:
            return encoded(table, given, self._encoder)

    def refusals(self, labels: Labels) -> dict[int, str]:
        """The rows whose targets would make `learn_batch` raise an error now, and why."""
        if self._engine is not None:
            return refusals(labels, self._engine.objective.loss, self._engine.classes)
        loss = pick_loss(labels)
        return {} if loss is None else refusals(labels, loss, Classes())

    def learn_batch(self, batch: Batch) -> Floats:
        """The second half of `learn`."""
        runs, final = self.learn_runs(batch), self.classes
        is_chance = self.loss is not None and self.loss.link == "logit"
        if not (parts := [run.recast(final, is_chance) for run in runs]):
            return np.empty((0, len(final)) if final and len(final) > 2 else 0)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def learn_runs(self, batch: Batch) -> list[Run]:
        """Like `learn_batch`, but no prediction is recast for a class that came after its row."""
        self._model = self._single = None
        if self._engine is None:
            if (picked := pick_loss(batch.labels)) is None:
                self._left_out_early += len(batch.labels.values)
                return [Run(np.full(len(batch.labels.values), np.nan), None)]
            self._engine = self._new_engine(picked)
        return self._engine.learn(batch)

    def learn_one(self, x: Any, y: Any, weight: float = 1.0, offset: float | None = None) -> Any:
        """Learn one record, or one row of numbers. Returns what `learn` would for that row."""
        single = self._single_for(x) if offset is None and 0 <= weight < math.inf else None
        if single is None or (target := single.number_for(y)) is None:
            return self._learn_as_batch(x, y, weight, offset)
        if not single.take_plain(x, target, weight):
            if not isinstance(x, dict):
                return self._learn_as_batch(x, y, weight, offset)
            single = self._take(single, x, target, weight)
        self._model = None
        return single.learn()

    def _learn_as_batch(self, x: Any, y: Any, weight: float, offset: float | None) -> Any:
        weights, offsets = None if weight == 1 else [weight], None if offset is None else [offset]
        return self.learn(_as_rows(x), [y], weights, offsets).tolist()[0]

    def score_one(self, x: Any) -> list[float]:
        """One record's raw predictions, quickly. There is one, or one per class beyond two."""
        if (single := self._single_for(x)) is not None:
            if single.take_plain(x):
                return single.score()
            if isinstance(x, dict):
                return self._take(single, x, math.nan, 1.0).score()
        return self.predictor.predict_raw(_as_rows(x)).ravel().tolist()  # type: ignore[no-any-return]

    def _single_for(self, x: Any) -> SingleRow | None:
        """The quick way for a row, unless its weight or offset is to be found by name."""
        single, layout = self._single, self._encoder.layout
        if not isinstance(x, (dict, np.ndarray, list, tuple)):
            return None
        if single is None or single.layout is not layout:
            if self._engine is None or layout.columns.weights or layout.columns.offset:
                return None
            single = self._single = SingleRow(self._engine, self._encoder)
        return single

    def _take(self, single: SingleRow, x: Any, target: float, weight: float) -> SingleRow:
        with self._encoding:
            if single.take_counts(x, target, weight):
                return single
            coded = self._encoder.encode_one(x, grow=not math.isnan(target))
        if not single.take(*coded, target, weight):
            single = self._single = SingleRow(self._ready, self._encoder, len(coded[1]))
            single.take(*coded, target, weight)
        return single

    def learn_stream(self, stream: Iterable[Any], rows: int | None = None) -> Progress:
        """Learn `(x, y)` pairs until they end, or until at least `rows` more rows have gone by.

        Each pair is one record and its target, or a table or array of rows and their targets.
        """
        items, gone = iter(stream), 0
        while (rows is None or gone < rows) and (item := next(items, None)) is not None:
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise InputError(f"a stream must yield (x, y) pairs, not {type(item).__name__}")
            x, y = item
            if isinstance(y, str | float | int | None) or np.ndim(y) == 0:
                self.learn_one(x, y)
                gone += 1
            else:
                gone += len(self.learn(x, y))
        return self.progress

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        return self.predictor.predict(X, offset)  # type: ignore[no-any-return]

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        return self.predictor.predict_proba(X, offset)  # type: ignore[no-any-return]

    def _widths(self) -> tuple[int, int]:
        return self._encoder.dense_width, self._encoder.sparse_width

    @property
    def model(self) -> Model:
        """A snapshot that predicts exactly as the learner now would."""
        if (model := self.predictor).curvature is None:
            loss, dense = self.progress.recent_loss, model.schema.dense_width
            widths = dense, model.schema.width - dense
            known = self._ready.rule.curvature(*widths, 0.0 if math.isnan(loss) else loss)
            model = self._model = model if known is None else replace(model, curvature=known)
        return model

    @property
    def predictor(self) -> Model:
        """Like `model`, but quicker to make, as it may lack the curvature that `init` uses."""
        if self._model is None:
            self._model = self._snapshot()
        return self._model

    def _snapshot(self) -> Model:
        rule, settings, classes = self._ready.rule, self._settings, self.classes
        with self._encoding:
            schema, widths = self._encoder.schema, self._widths()
        coef, intercept = rule.parameters(*widths)
        return Model(
            self._ready.objective.loss,
            schema.with_fills(rule.fills(schema.dense_width)),
            coef[0] if len(coef) == 1 else coef,
            float(intercept[0]) if rule.outputs == 1 else intercept,
            None if classes is None else as_classes(classes),
            settings.l1,
            settings.l2,
            settings.hypothesis,
            settings.intercept,
            scaling=rule.scaling(*widths) if hasattr(rule, "scaling") else None,
        )

    def merge(self, *others: "Learner", since: "Learner | None" = None) -> "Learner":
        """Take in what other learners have learned, and return this learner.

        If they all began as copies of one learner, pass that as `since`, so its rows count once.
        """
        active = [other for other in others if other._engine is not None]
        for other in active:
            theirs = replace(
                other._settings, columns=self._settings.columns, loss=self._settings.loss
            )
            if self.loss not in (None, other.loss) or theirs != self._settings:
                raise SettingsError("learners must have the same settings to merge")
            if since is not None and min(self.rows, other.rows) < since.rows:
                raise SettingsError("a learner has fewer rows than the one that it was copied from")
        shared = since._left_out_early if since else 0
        self._left_out_early += sum(other._left_out_early - shared for other in others)
        if not active:
            return self
        engine = self._engine = self._engine or self._new_engine(active[0]._ready.objective.loss)
        self._model = self._single = None
        with self._encoding:
            places = [self._encoder.absorb(other._encoder.schema) for other in active]
            dense, sparse = self._widths()
        engine.rule.widen(dense, sparse)
        parts = [(other._ready, *own) for other, own in zip(active, places, strict=True)]
        engine.merge(
            [(engine, np.arange(dense), np.arange(sparse)), *parts],
            since._engine if since else None,
        )
        return self

    def to_state(self) -> container.State:
        with self._encoding:
            encoder = self._encoder.to_state()
        engine, loss = self._engine and self._engine.to_state(), self.loss and self.loss.to_state()
        parts = {"settings": self.settings, "encoder": encoder, "loss": loss, "engine": engine}
        return parts | {"left_out_early": self._left_out_early}

    @staticmethod
    def from_state(state: container.State) -> "Learner":
        learner = Learner.__new__(Learner)
        learner._start(Settings.from_state(state["settings"]), Encoder.from_state(state["encoder"]))
        learner._restore(state)
        return learner

    def _restore(self, state: container.State) -> None:
        self._left_out_early = int(state["left_out_early"])
        if state["engine"] is not None:
            self._engine = self._engine or self._new_engine(Loss.from_state(state["loss"]))
            self._engine.restore(state["engine"])

    def save(self, path: container.FilePath) -> None:
        """Store everything, so that a loaded learner goes on as this one would, to the bit."""
        container.write(path, "learner", self.to_state())

    @staticmethod
    def load(path: container.FilePath) -> "Learner":
        return container.restore(path, {"learner": Learner.from_state})

    def __getstate__(self) -> tuple[Settings, container.State]:
        """Unlike a file, a pickle carries the formula of a user's own loss."""
        return self._settings, self.to_state()

    def __setstate__(self, parts: tuple[Settings, container.State]) -> None:
        settings, state = parts
        self._start(settings, Encoder.from_state(state["encoder"]))
        self._restore(state)

    def _repr_html_(self) -> str | None:
        from streamopt.model.display import learner_html

        return learner_html(self.model, self.progress) if self.loss else None

    def __repr__(self) -> str:
        return f"<Learner: {self.loss.name if self.loss else 'undecided'} loss, {self.rows:,} rows>"


def _is_bare(encoder: Encoder) -> bool:
    return not (encoder.layout.kinds or encoder.layout.is_open)


def _as_rows(x: Any) -> Any:
    return [x] if isinstance(x, Mapping) else x if np.ndim(x) == 2 else np.reshape(x, (1, -1))
