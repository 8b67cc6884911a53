"""One contender on one task: its curve, and the time and memory that it needs to reach a goal."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from streamopt.compare.clock import Clock, tracing_memory
from streamopt.compare.contenders import Contender, Task
from streamopt.compare.judging import Predictor, mean_loss
from streamopt.errors import StreamoptError
from streamopt.online import DivergenceError

MAX_EPOCHS = 5
OUT_OF_BUDGET = "out of budget"
_FIRST_ROWS = 32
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


@dataclass(frozen=True)
class Trial:
    contender: Contender
    task: Task

    def trace(self, until: float | None = None) -> Outcome:
        """The whole curve or, without the objective, the curve down to a held-out loss."""
        outcome, clock, spacing = Outcome(), Clock(), self.contender.spacing
        points, objective, held_out = outcome.points, self.task.objective, self.task.held_out
        skipped: list[tuple[float, float, Callable[[], Predictor]]] = []

        def look(passes: float, seconds: float, predictor: Predictor) -> None:
            loss = mean_loss(objective.row_losses(predictor, held_out), held_out)
            value = objective.value(predictor, self.task.source) if until is None else None
            if not math.isfinite(loss):
                raise DivergenceError("its held-out loss is no longer finite")
            points.append(Point(passes, seconds, loss, value))

        def watch(passes: float, model: Callable[[], Predictor] | None) -> bool:
            is_late = clock.seconds > self.task.budget
            if model is not None:
                skipped[:] = [(passes, clock.seconds, model)]
                if len(points) < 12 or is_late or passes >= 0.99 * spacing * points[-1].passes:
                    skipped.clear()
                    look(passes, clock.seconds, model())
            return is_late or (
                until is not None and bool(points) and points[-1].held_out_loss <= until
            )

        with contained(outcome):
            self._warm_up()
            reason = self.contender.train(self.task, clock, watch, self._marks())
            for passes, seconds, model in skipped:
                look(passes, seconds, model())
            stopped = OUT_OF_BUDGET if clock.seconds > self.task.budget else "finished"
            renamed = {
                "callback": stopped,
                "max-iterations": OUT_OF_BUDGET,
                "non-finite": "diverged",
            }
            outcome.status = renamed.get(reason, reason)
        return outcome

    def first(self, outcome: Outcome, is_there: Callable[[Point], bool]) -> Timing | None:
        """Time the run to its first point that passes a test, if it got there within the budget.

        The run is repeated with no looks on the way, since they cut a learner's blocks short.
        """
        point = next(
            (p for p in outcome.points if p.seconds <= self.task.budget and is_there(p)), None
        )
        if point is None:
            return None
        times = [point.seconds] if point.seconds > _ENOUGH_SECONDS else []
        while len(times) < _REPEATS and sum(times) < _ENOUGH_SECONDS * (1 if len(times) > 1 else 3):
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
