"""An update rule, its classes and its monitor, kept in step."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamopt.data import Block, Floats, Label
from streamopt.errors import StreamoptError
from streamopt.model import Hypothesis, Model, Network, Polynomial
from streamopt.model.container import State
from streamopt.online.batches import Batch, Run
from streamopt.online.monitor import LEFT_OUT, ROWS, Monitor
from streamopt.online.optimizers import Adam, Optimizer
from streamopt.online.rows import Flags, Places, Rows, job_of, slices
from streamopt.online.rule import Objective, Part, Rule, rows_behind
from streamopt.online.targets import Classes


class DivergenceError(StreamoptError, ArithmeticError):
    """A step size that the user chose is too large. The learner keeps its last finite weights."""


def _linear_rule(objective: Objective, optimizer: Optimizer | None, breadth: float = 1.0) -> Rule:
    if optimizer is None:
        from streamopt.online.auto.rule import Filters

        return Filters(objective, breadth)
    from streamopt.online.classic.rule import Descent

    return Descent(objective, optimizer)


def rule_for(
    hypothesis: Hypothesis,
    is_bare: Callable[[], bool],
    objective: Objective,
    optimizer: Optimizer | None,
) -> Rule:
    if isinstance(hypothesis, Network):
        from streamopt.online.network.rule import NetworkRule

        adam = optimizer if isinstance(optimizer, Adam) else Adam()
        return NetworkRule(objective, hypothesis, adam)
    if isinstance(hypothesis, Polynomial):
        from streamopt.online.polynomial import BREADTH, PolynomialRule

        linear = _linear_rule(objective, optimizer, BREADTH if hypothesis.degree > 1 else 1.0)
        return PolynomialRule(linear, hypothesis, is_bare)
    return _linear_rule(objective, optimizer)


def divergence(optimizer: Optimizer | None, place: str) -> DivergenceError:
    culprit = "learning" if optimizer is None else f"{optimizer.name} with rate {optimizer.rate:g}"
    return DivergenceError(
        f"{culprit} diverged at {place}, and the last finite model is kept; "
        'lower the rate, or use the "auto" optimizer'
    )


class Engine:
    def __init__(
        self,
        objective: Objective,
        optimizer: Optimizer | None,
        is_guessed: bool,
        build: Callable[[Objective, Optimizer | None], Rule],
    ) -> None:
        self.objective, self.optimizer, self._build = objective, optimizer, build
        self.rule, self.monitor = build(objective, optimizer), Monitor(objective.loss)
        self.classes = Classes((), is_guessed)

    @property
    def rows(self) -> int:
        return int(self.monitor.values[ROWS])

    @property
    def rows_left_out(self) -> int:
        return int(self.monitor.values[LEFT_OUT])

    @property
    def labels(self) -> list[Label] | None:
        return self.classes.labels if self.objective.loss.classifies else None

    @property
    def outputs(self) -> int:
        return count if (count := len(self.classes.seen)) > 2 else 1

    def take_over(self, model: Model, dense: int) -> None:
        self.rule.take_over(model, dense)
        self.monitor.values[ROWS] = rows_behind(model)
        if model.classes is not None:
            self.classes = Classes(tuple(model.classes.tolist()))
            self.monitor.reorder_classes([-1] * max(len(model.classes), 2))

    def set_classes(self, classes: Classes) -> None:
        """Grow to more classes, one at a time."""
        for label in classes.seen:
            if label not in (old := self.classes).seen:
                self.classes = Classes(tuple(sorted((*old.seen, label))), classes.is_guessed)
                place = self.classes.seen.index(label)
                if len(old.seen) >= 2:
                    self.rule.add_class(place)
                    self.monitor.reorder_classes([*range(place), -1, *range(place, len(old.seen))])
                elif old.seen and old.place(old.seen[0]) == place:
                    self.rule.flip()
                    self.monitor.reorder_classes([1, 0])

    def learn(self, batch: Batch) -> list[Run]:
        """Each row's prediction, made before it is learned. A bad target stops it up front."""
        labels, loss, runs, first = batch.labels, self.objective.loss, [], 0
        changes = dict(self.classes.runs(labels, loss)) if loss.classifies else {}
        if not loss.classifies:
            loss.check_targets(np.fmin.reduce(labels.numbers(None), keepdims=True, initial=np.inf))
        for block in batch.blocks:
            cuts = [row - first for row in changes if first < row < first + block.rows]
            for start, stop in itertools.pairwise([0, *cuts, block.rows]):
                self.set_classes(changes.get(first + start, self.classes))
                part = block.take(slice(start, stop)) if cuts else block
                target = labels.take(slice(first + start, first + stop)).numbers(self.labels)
                runs.append(Run(self._learn_block(replace(part, target=target)), self.labels))
            first += block.rows
        return runs

    def _learn_block(self, block: Block) -> Floats:
        dense = block.dense.shape[1]
        self.rule.widen(dense, block.width - dense)
        scores, learned = np.empty((block.rows, self.outputs)), np.empty(block.rows, bool)
        for part, rows in slices(block):
            done = self.rule.bind(rows, scores[part], learned[part])()
            self.monitor.watch(self.watcher(rows, scores[part][:done], learned[part]))
            if done < len(rows.dense):
                raise self.divergence()
        return scores[:, 0] if self.outputs == 1 else scores

    def watcher(self, rows: Rows, scores: Floats, learned: Flags) -> Callable[[], int]:
        """The monitor's call for the rows that the rule was last bound to."""
        signal = getattr(self.rule, "drift_signal", None)
        return self.monitor.bind(job_of(rows, scores, learned), signal)

    def divergence(self) -> DivergenceError:
        return divergence(self.optimizer, f"row {self.rows + 1:,}")

    def merge(
        self, parts: Sequence[tuple["Engine", Places, Places]], since: "Engine | None"
    ) -> None:
        """Become the merger of the parts: this engine first, each with its features' places."""
        engines = [engine for engine, _, _ in parts]
        classes = self.classes
        for label in sorted({label for own in engines for label in own.classes.seen}, key=str):
            if classes.place(label) is None:
                classes = classes.with_label(label, self.objective.loss)
        self.set_classes(classes)
        engines = [engine._with_classes(classes) for engine in engines]
        since = since and since._with_classes(classes)
        news = np.array([engine.rows - (since.rows if since else 0) for engine in engines], float)
        if news[1:].any():
            shares = news / news.sum()
            rules = [
                Part(e.rule, *part[1:], share)
                for e, part, share in zip(engines, parts, shares, strict=True)
            ]
            self.rule.merge(rules, since.rule if since else None)
        self.monitor.merge([own.monitor for own in engines[1:]], since.monitor if since else None)

    def _with_classes(self, classes: Classes) -> "Engine":
        if self.classes.seen == classes.seen:
            return self
        copy = Engine(self.objective, self.optimizer, classes.is_guessed, self._build)
        copy.restore(self.to_state())
        copy.set_classes(classes)
        return copy

    def to_state(self) -> State:
        parts: dict[str, Any] = {"rule": self.rule.to_state(), "monitor": self.monitor.to_state()}
        return parts | {"classes": list(self.classes.seen), "is_guessed": self.classes.is_guessed}

    def restore(self, state: State) -> None:
        self.classes = Classes(tuple(state["classes"]), bool(state["is_guessed"]))
        self.rule.restore(state["rule"])
        self.monitor.restore(state["monitor"], len(self.classes.seen))
        if self.rule.outputs != self.outputs:
            raise ValueError("the learner's weights do not match its classes")
