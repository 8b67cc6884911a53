"""One fit may call the solver many times. A Runner gives those calls one budget and one history."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from streamopt.batch.rowset import Tally
from streamopt.data.block import Floats
from streamopt.model.report import Progress
from streamopt.optimize import Iterate, Problem, Reason, Result, Solver, Stopping, solve

# Coefficients (outputs, features) and intercepts (outputs,), in the user's units.
Parameters = tuple[Floats, Floats]
Observer = Callable[[Progress, Callable[[], Parameters]], object]


@dataclass
class Log:
    history: list[Progress] = field(default_factory=list)
    iterations: int = 0
    best: tuple[float, Callable[[], Parameters]] | None = None


@dataclass(frozen=True)
class Runner:
    """`tol` is the user's, if any. `describe` turns the solver's vector into parameters.

    A runner that cannot describe its iterates keeps them out of the history.
    """

    stopping: Stopping
    tol: float | None
    tally: Tally
    started: float
    observer: Observer | None = None
    describe: Callable[[Floats], Parameters] | None = None
    watcher: Callable[[Iterate], None] | None = None
    log: Log = field(default_factory=Log)

    def aside(self) -> Runner:
        """For rough, preparatory work, where only the budget of time applies."""
        stopping = Stopping(max_iterations=300, max_seconds=self.stopping.max_seconds)
        return Runner(stopping, None, self.tally, self.started)

    def can_afford(self, passes: float) -> bool:
        limit = self.stopping.max_passes
        return limit is None or self.tally.passes + passes < limit

    def shortage(self, passes: float) -> tuple[Reason, str] | None:
        """The budget, if any, that forbids another iteration of so many passes."""
        seconds = self.stopping.max_seconds
        if seconds is not None and time.perf_counter() - self.started >= seconds:
            return Reason.MAX_SECONDS, f"the budget of {seconds:g} seconds ran out"
        if not self.can_afford(passes):
            return Reason.MAX_PASSES, f"the budget of {self.stopping.max_passes:,} passes ran out"
        if self._iterations_left() == 0:
            return Reason.MAX_ITERATIONS, self._out_of_iterations()
        return None

    def was_paused(self, result: Result) -> bool:
        """Whether a run ended at the `pause_after` that it was given, with budget to go on."""
        return result.reason is Reason.MAX_ITERATIONS and self._iterations_left() != 0

    def rules(self, tol: float, pause_after: int | None = None) -> Stopping:
        limits = [limit for limit in (self._iterations_left(), pause_after) if limit is not None]
        return replace(
            self.stopping,
            tol=tol,
            max_iterations=min(limits, default=None),
            callback=None if self.describe is None else self._record,
            keep_x=False,
        )

    def run(
        self,
        problem: Problem,
        x: Floats,
        solver: Solver,
        tol: float,
        evaluated: tuple[float, Floats] | None = None,
        pause_after: int | None = None,
        pause_if: Callable[[Iterate], bool] | None = None,
    ) -> Result:
        stopping = self.rules(tol, pause_after)
        if pause_if is not None:
            record = stopping.callback or (lambda _: False)
            stopping = replace(stopping, callback=lambda step: record(step) or pause_if(step))
        result = solve(problem, x, solver, stopping, evaluated=evaluated, started=self.started)
        self.log.iterations += result.iterations
        if result.reason is Reason.INTERRUPTED:
            raise KeyboardInterrupt
        if result.reason is Reason.MAX_ITERATIONS:  # The solver knew only its part of the budget.
            return replace(result, message=self._out_of_iterations())
        return result

    def note(
        self, value: float, gradient_norm: float, parameters: Callable[[], Parameters]
    ) -> bool:
        """Add a point to the history. True if the observer wants the fit to stop."""
        seconds = time.perf_counter() - self.started
        progress = Progress(self.tally.passes, seconds, value, gradient_norm)
        self.log.history.append(progress)
        if self.log.best is None or value <= self.log.best[0]:
            self.log.best = value, parameters
        return self.observer is not None and self.observer(progress, parameters) is True

    def note_vector(self, x: Floats, value: float) -> bool:
        """As `note`, for a point that was reached without `run` and has no gradient."""

        describe = self.describe
        return describe is not None and self.note(value, 0.0, lambda: describe(x))

    def _record(self, iterate: Iterate) -> bool:
        history, describe, x = self.log.history, self.describe, iterate.x
        assert describe is not None
        assert x is not None
        if self.watcher is not None:
            self.watcher(iterate)
        if iterate.iteration == 0:  # A new run may have another objective.
            self.log.best = iterate.value, lambda: describe(x)
        if iterate.iteration == 0 and history and history[-1].objective == iterate.value:
            return False  # A run goes on from where the last one paused.
        return self.note(iterate.value, iterate.gradient_norm or 0.0, lambda: describe(x))

    def _out_of_iterations(self) -> str:
        return f"the budget of {self.log.iterations:,} iterations ran out"

    def _iterations_left(self) -> int | None:
        limit = self.stopping.iteration_limit
        return None if limit is None else max(limit - self.log.iterations, 0)
