"""Who takes part, and how each is trained on a finite set of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from streamopt.compare.clock import Clock
from streamopt.compare.judging import Objective, Predictor
from streamopt.compare.pupils import OwnPupil, Pupil, RiverPupil
from streamopt.compare.sources import Placed, Source, in_process
from streamopt.data import Block
from streamopt.errors import SettingsError
from streamopt.fitting import Update
from streamopt.online.optimizers import CLASSICS, Optimizer
from streamopt.optimize import SOLVERS, Solver

Regime = Literal["batch", "online", "hybrid"]
# Is told the passes so far and how to get the model, off the clock. True stops the training.
Watch = Callable[[float, Callable[[], Predictor] | None], bool]

DEFAULTS = ("gd", "bfgs", "batch", "sgd", "online", "hybrid")
# How batch fits follow a stream in the drift part: (refits, forgets old rows).
BATCH_POLICIES = {
    "frozen batch": (False, False),
    "refit on all": (True, False),
    "refit on recent": (True, True),
}
_LABELS = {
    "gd": "gradient descent",
    "bfgs": "BFGS",
    "lbfgs": "L-BFGS",
    "batch": "batch default",
    "sgd": "plain SGD",
    "online": "online default",
}
_BATCH = {"batch": "auto", "exact": "exact"} | {name: name for name in SOLVERS}
_ONLINE = {"online": "auto"} | {f"online-{n}" if n in _BATCH else n: n for n in CLASSICS}


@dataclass(frozen=True)
class Task:
    """`placed` holds the rows of `source` where batch solvers read them."""

    objective: Objective
    source: Source
    placed: Placed
    held_out: Block
    constant_loss: float  # of the best constant prediction, on the held-out rows
    target_loss: float | None  # the held-out loss to reach, if the user set one
    budget: float


@dataclass(frozen=True)
class BatchContender:
    name: str
    solver: str | Solver
    regime: Regime = "batch"
    spacing: float = 1.15  # the factor in passes between two looks at its model

    def train(self, task: Task, clock: Clock, watch: Watch, marks: Sequence[float]) -> str:
        """Reports each iteration, whatever the `marks`. Returns why it ended."""

        def callback(update: Update) -> bool:
            with clock.paused():
                return watch(update.passes, lambda: update.model)

        with clock:
            model = task.objective.fit(task.placed, solver=self.solver, callback=callback)
        assert model.report is not None
        return "converged" if model.report.converged else model.report.reason

    def rows_held(self, rows: int) -> int:
        return rows


@dataclass(frozen=True)
class StreamContender:
    """`method` is an online optimizer or a river estimator. A hybrid starts from a batch fit."""

    name: str
    method: Any
    regime: Regime = "online"

    @property
    def spacing(self) -> float:
        return 2.0 if self._is_river else 1.25  # river is slow to score.

    def start(self, objective: Objective, history: Block, clock: Clock) -> tuple[Pupil, float]:
        """A pupil, and the passes over `history` that a hybrid has made."""
        with clock:
            if self._is_river:
                return RiverPupil(objective, self.method), 0.0
            if self.regime == "online":
                return OwnPupil(objective, self.method), 0.0
            model = objective.fit(in_process(history))
            assert model.report is not None
            return OwnPupil(objective, self.method, model), model.report.passes

    def train(self, task: Task, clock: Clock, watch: Watch, marks: Sequence[float]) -> str:
        """Goes round the rows, and shows its model at each of the `marks`, which count passes."""
        source, rows = task.source, task.source.rows
        first = self._history(rows)
        pupil, passes = self.start(task.objective, source.block(0, max(first, 1)), clock)
        spent, done = round(passes * first), 0
        stops = sorted({max(round(mark * rows) - spent, 0 if first else 1) for mark in marks})
        for stop in stops:
            while done < stop:
                at = (first + done) % rows
                count = min(stop - done, rows - at, pupil.block_rows)
                pupil.learn(source.block(at, at + count), clock)
                done += count
                if done < stop and watch((spent + done) / rows, None):
                    stop = done
            if watch((spent + done) / rows, pupil.predictor):
                return "callback"
        return "finished"

    def rows_held(self, rows: int) -> int:
        block_rows = (RiverPupil if self._is_river else OwnPupil).block_rows
        return max(self._history(rows), min(block_rows, rows))

    def _history(self, rows: int) -> int:
        """A hybrid fits a tenth of the rows, within limits, in this process."""
        return min(max(rows // 10, 500), rows // 2, 100_000) if self.regime == "hybrid" else 0

    @property
    def _is_river(self) -> bool:
        return _is_river(self.method)


Contender = BatchContender | StreamContender


def choose(given: Iterable[Any] | Mapping[str, Any] | None) -> list[Contender]:
    """Names, solver or optimizer settings and river estimators, as a list or by label."""
    given = DEFAULTS if given is None else given
    given = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    labelled = given.items() if isinstance(given, Mapping) else [(None, each) for each in given]
    chosen = [_contender(label, each) for label, each in labelled]
    names = [contender.name for contender in chosen]
    names += BATCH_POLICIES
    if not chosen:
        raise SettingsError("name at least one contender")
    for name in (name for name in names if names.count(name) > 1):
        raise SettingsError(f"two contenders are called {name!r}; a dict gives each its own label")
    return chosen


def _contender(label: Any, given: Any) -> Contender:
    if not isinstance(given, str):
        name = str(label or getattr(given, "name", None) or given)
        if isinstance(given, Solver):
            return BatchContender(name, given)
        if isinstance(given, Optimizer) or _is_river(given):
            return StreamContender(name, given)
        raise SettingsError(
            "a contender is a name, a solver's or optimizer's settings, or a river estimator, "
            f"not a {type(given).__name__}"
        )
    name = str(label or _LABELS.get(given, given))
    if given in _BATCH:
        return BatchContender(name, _BATCH[given])
    if given in _ONLINE:
        return StreamContender(name, _ONLINE[given])
    if given == "hybrid":
        return StreamContender(name, "auto", "hybrid")
    choices = ", ".join([*_BATCH, *_ONLINE, "hybrid"])
    raise SettingsError(f"unknown contender {given!r}: choose from {choices}")


def _is_river(method: Any) -> bool:
    return all(hasattr(method, name) for name in ("learn_one", "predict_one", "clone"))
