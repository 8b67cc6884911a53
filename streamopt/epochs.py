"""The `sgd` solver: the online update rule, run over shards in a seeded random order.

Its state travels from shard to shard, so the rows still stay where they are.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from streamopt.batch.objective import Goal, Objective
from streamopt.batch.rowset import RowSet, Tally, View
from streamopt.batch.runner import Parameters, Runner
from streamopt.batch.shards import Shard
from streamopt.batch.start import prepare
from streamopt.batch.training import Fitted
from streamopt.errors import SettingsError
from streamopt.optimize import Reason
from streamopt.optimize.result import Stop
from streamopt.optimize.run import Run

_TOLERANCE = 1e-5
# Shards take turns of about this many rows, so that sorted data is mixed.
_ROWS_PER_TURN = 16_384


@dataclass(frozen=True)
class EpochSolver:
    """A `step` is constant. With none, steps fall as 1/√t and the iterates are averaged."""

    step: Any = None
    batch_size: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if not (
            self.step is None or (isinstance(self.step, Real) and 0 < float(self.step) < math.inf)
        ):
            raise SettingsError(f"solver 'sgd' needs a positive number as step, not {self.step!r}")
        for name, least in (("batch_size", 1), ("seed", 0)):
            value = getattr(self, name)
            if not (value is None or (isinstance(value, Integral) and least <= int(value))):
                raise SettingsError(f"{name} must be a whole number from {least}, not {value!r}")

    def run(self, rows: RowSet, goal: Goal, runner: Runner, init: Parameters | None) -> Fitted:
        """Only epochs count as passes; the objective measured after each is for the report."""
        start = prepare(replace(rows, tally=Tally()), goal, init, runner, may_sample=False)
        objective = start.objective
        runner = replace(runner, describe=objective.to_user)
        problem = replace(objective.problem(), passes=lambda: round(rows.tally.passes))
        rules = runner.rules(_TOLERANCE if runner.tol is None else runner.tol)
        run = Run(problem, rules, len(start.x), runner.started)
        try:
            run.record(run.evaluate(start.x))
            self._descend(run, objective, rows.tally)
        except Stop as stop:
            point = run.best if stop.reason is Reason.DIVERGED else run.latest
            assert point is not None
            return Fitted(objective.to_user(point.x), point.value, stop.reason, stop.message)

    def _descend(self, run: Run, objective: Objective, tally: Tally) -> NoReturn:
        from streamopt.online.engine import DivergenceError

        assert run.latest is not None
        rows, descent = objective.rows, self._begin(objective, run.latest.x)
        random = np.random.default_rng(self.seed or 0)
        while True:
            run.check_progress()
            run.check_iterations()
            run.spend()
            try:
                for shard, turn, turns in random.permutation(_turns(rows.data.shard_rows)).tolist():
                    arguments = rows.view, descent, turn, turns, int(random.integers(2**32))
                    (descent,) = rows.data.gather(_take_turn, *arguments, only=[shard])
            except DivergenceError:
                raise Stop(Reason.DIVERGED, "the steps overflowed; use a smaller step") from None
            tally.passes += 1
            x = objective.coordinates.from_user(*descent.parameters())
            point = run.point(x, *objective.evaluate(x).pair)
            if not point.value <= 1e6 * run.history[0].value:
                raise Stop(Reason.DIVERGED, "the objective exploded; use a smaller step")
            run.record(point)
            # Progress is noisy and ever slower, so it is judged over the later half of the run.
            later = [each.value for each in run.history[len(run.history) // 2 :]]
            scale = max(point.value, 1e-6 * run.history[0].value)  # An exact fit tends to zero.
            if len(later) > 2 and np.ptp(later) <= run.stopping.tol * scale:
                message = f"the last {len(later) - 1} epochs moved the value by {np.ptp(later):.3g}"
                raise Stop(Reason.SMALL_PROGRESS, message)

    def _begin(self, objective: Objective, x: Any) -> Any:
        from streamopt.online import epochs, optimizers, rule

        goal, coordinates, size = objective.goal, objective.coordinates, self.batch_size or 1
        optimizer = optimizers.Sgd(self.step, size)
        if self.step is None:
            horizon = max(min(objective.rows.count, 1e4), 1e3) / size
            optimizer = replace(optimizer, schedule="inverse-sqrt", horizon=horizon, average=True)
        dense = slice(coordinates.dense)
        return epochs.Epochs.start(
            rule.Objective(goal.loss, goal.l1, goal.l2, goal.intercept),
            optimizer,
            coordinates.centre[dense],
            coordinates.spread[dense],
            *objective.to_user(x),
        )


def _turns(shard_rows: Iterable[int]) -> list[tuple[int, int, int]]:
    counts = [math.ceil(rows / _ROWS_PER_TURN) for rows in shard_rows]
    return [(shard, turn, turns) for shard, turns in enumerate(counts) for turn in range(turns)]


def _take_turn(shard: Shard, view: View, descent: Any, turn: int, turns: int, seed: int) -> Any:
    block = view.unexpanded(shard).block
    for part in view.hypothesis.expand(block.take(np.arange(turn, block.rows, turns))):
        descent = descent.after(part, seed)
    return descent
