"""One contender on one task: its curve, and the time and memory that it needs to reach a goal."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby

from streamopt.compare.clock import Clock, tracing_memory
from streamopt.compare.contenders import Contender, Task
from streamopt.compare.judging import Predictor, mean_loss
from streamopt.errors import StreamoptError
from streamopt.online import DivergenceError

MAX_EPOCHS = 5
OUT_OF_BUDGET = "out of budget"
_STATUSES = {"max-iterations": OUT_OF_BUDGET, "non-finite": "diverged"}
_FIRST_ROWS = 32
# A noisy learner has not reached a goal that it only touches by luck.
_LOOKS_TO_HOLD, _ROWS_TO_HOLD = 5, 250_000
_REPEATS, _ENOUGH_SECONDS = 5, 0.3


@dataclass(frozen=True)
class Point:
    passes: float
    seconds: float
    held_out_loss: float
    objective: float | None


@dataclass(frozen=True)
class Timing:
    """The median of some runs up to one point, and their range."""

    passes: float
    seconds: float
    fastest: float
    slowest: float


@dataclass
class Outcome:
    """`status` is how a run ended: converged, finished, out of budget, diverged or failed."""

    status: str = "finished"
    points: list[Point] = field(default_factory=list)


def _holds(
    points: list[Point], is_there: Callable[[Point], bool], task: Task
) -> Iterator[tuple[Point, bool]]:
    """The start of each stretch past a goal that is long enough to be sure of, or is the last."""
    for is_past, group in groupby(points, is_there):
        stretch = list(group)
        has_seen_enough = stretch[-1].passes >= min(_ROWS_TO_HOLD / task.source.rows, 1)
        is_sure = len(stretch) >= _LOOKS_TO_HOLD and has_seen_enough
        if is_past and (is_sure or stretch[-1] is points[-1]):
            yield stretch[0], is_sure


class _Recorder:
    """Scores a run's models at growing intervals. With `until`, it stops the run at that loss."""

    def __init__(self, trial: Trial, points: list[Point], until: float | None) -> None:
        self._task, self._spacing = trial.task, trial.contender.spacing
        self._points, self._until = points, until
        self._unseen: tuple[float, float, Callable[[], Predictor]] | None = None
        self.clock = Clock()

    @property
    def is_late(self) -> bool:
        return self.clock.seconds > self._task.budget

    def watch(self, passes: float, model: Callable[[], Predictor] | None) -> bool:
        points, until = self._points, self._until
        if model is not None:
            self._unseen = passes, self.clock.seconds, model
            if len(points) < 12 or passes >= 0.99 * self._spacing * points[-1].passes:
                self.look()
        has_arrived = until is not None and any(
            is_sure for _, is_sure in _holds(points, lambda p: p.held_out_loss <= until, self._task)
        )
        return has_arrived or self.is_late

    def look(self) -> None:
        """Score the latest model, unless that has been done."""
        if self._unseen is None:
            return
        (passes, seconds, model), self._unseen = self._unseen, None
        task, predictor = self._task, model()
        loss = mean_loss(task.objective.row_losses(predictor, task.held_out), task.held_out)
        value = task.objective.value(predictor, task.source) if self._until is None else None
        if not math.isfinite(loss + (value or 0.0)):
            raise DivergenceError("its loss is no longer finite")
        self._points.append(Point(passes, seconds, loss, value))


@dataclass(frozen=True)
class Trial:
    contender: Contender
    task: Task

    def trace(self, until: float | None = None) -> Outcome:
        """The whole curve or, without the objective, the curve down to a held-out loss."""
        outcome = Outcome()
        recorder = _Recorder(self, outcome.points, until)
        with contained(outcome):
            self._warm_up()
            reason = self.contender.train(self.task, recorder.clock, recorder.watch, self._marks())
            recorder.look()
            stopped = OUT_OF_BUDGET if recorder.is_late else "finished"
            outcome.status = stopped if reason == "callback" else _STATUSES.get(reason, reason)
        return outcome

    def first(self, outcome: Outcome, is_there: Callable[[Point], bool]) -> Timing | None:
        """Time the run to where it begins to pass a test, if that was within the budget.

        The run is repeated with no looks on the way, since they cut a learner's blocks short.
        """
        point, _ = next(_holds(outcome.points, is_there, self.task), (None, False))
        if point is None or point.seconds > self.task.budget:
            return None
        times = [point.seconds] if point.seconds > _ENOUGH_SECONDS else []
        while len(times) < _REPEATS and sum(times) < _ENOUGH_SECONDS * (1 if len(times) > 2 else 4):
            times.append(self._replay(point.passes, Clock()))
        return Timing(point.passes, statistics.median(times), min(times), max(times))

    def memory(self, passes: float) -> int:
        """The bytes of the rows that it must hold at once, and the most that it allocates here."""
        clock, source = Clock(), self.task.source
        with tracing_memory():
            self._replay(min(passes, 10), clock)
        return (
            round(self.contender.rows_held(source.rows) * source.bytes_per_row) + clock.peak_bytes
        )

    def _replay(self, goal: float, clock: Clock) -> float:
        arrivals = []

        def watch(passes: float, _: object) -> bool:
            arrivals.append(clock.seconds)
            return passes >= goal

        self.contender.train(self.task, clock, watch, [goal])
        return arrivals[-1]

    def _warm_up(self) -> None:
        """Compile or load the kernels that this data needs, here and on the workers."""
        updates = iter(range(1))
        marks = [min(2048 / self.task.source.rows, 1.0)]
        self.contender.train(self.task, Clock(), lambda *_: next(updates, None) is None, marks)

    def _marks(self) -> list[float]:
        spacing = self.contender.spacing
        count = math.log(MAX_EPOCHS * self.task.source.rows / _FIRST_ROWS, spacing)
        return [MAX_EPOCHS / spacing**k for k in range(math.ceil(count))]


@contextmanager
def contained(outcome: Outcome) -> Iterator[None]:
    """A contender's fault, in our code or a rival's, becomes its status and spares the study."""
    try:
        yield
    except (DivergenceError, OverflowError, FloatingPointError):
        outcome.status = "diverged"
    except Exception as error:
        cause = error if isinstance(error, StreamoptError) else repr(error)
        outcome.status = f"failed: {cause}"
