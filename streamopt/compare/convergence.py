"""Part 1: how near the optimum each contender comes, by passes and by seconds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from streamopt.compare import verdicts
from streamopt.compare.contenders import Contender, Task
from streamopt.compare.judging import mean_loss
from streamopt.compare.trials import MAX_EPOCHS, Point, Timing, Trial
from streamopt.compare.verdicts import Verdict
from streamopt.model import Model

# "Close" leaves this share of what the optimum gains over a constant on the held-out rows.
CLOSE = 0.01
# "Exact" is this near the optimal objective, in proportion.
EXACT = 1e-6


@dataclass(frozen=True)
class Curve:
    status: str
    points: list[Point]
    close: Timing | None
    exact: Timing | None


@dataclass(frozen=True)
class Convergence:
    """Gaps in the objective are measured in `unit`s: the optimum, unless that is about zero."""

    rows: int
    l2: float
    optimum: float
    unit: float
    optimum_held_out_loss: float
    constant_loss: float
    target_loss: float
    curves: dict[str, Curve]
    close: Verdict
    exact: Verdict

    @property
    def names(self) -> list[str]:
        return list(self.curves)

    @property
    def method(self) -> str:
        return (
            f"On {self.rows:,} shuffled rows, with l2 = {self.l2:.3g}. Close is a held-out loss of "
            f"{self.target_loss:.5g}, where the optimum has {self.optimum_held_out_loss:.5g} and a "
            f"constant {self.constant_loss:.5g}. Exact is within a millionth of the optimal "
            f"objective, {self.optimum:.8g}. Dotted lines mark both; crossing one only briefly "
            f"does not count. Learners make up to {MAX_EPOCHS} passes."
        )

    @property
    def sentences(self) -> list[str]:
        return [*self._early_gains(), self.close.text, self.exact.text]

    def _early_gains(self) -> list[str]:
        gain, shares = self.constant_loss - self.optimum_held_out_loss, []
        for name, curve in self.curves.items():
            early = [point.held_out_loss for point in curve.points if point.passes <= 0.1]
            if early and gain > 0 and early[-1] < self.constant_loss:
                shares.append(f"{(self.constant_loss - early[-1]) / gain:.1%} for {name}")
        start = "After a tenth of a pass, the share of the optimum's gain over a constant is"
        return [f"{start} {verdicts.listed(shares)}."] if shares else []

    def gap(self, point: Point) -> float | None:
        return None if point.objective is None else (point.objective - self.optimum) / self.unit

    def table(self) -> list[list[str]]:
        header = ["contender", "close", "passes", "exact", "passes", "gap", "held-out", "ended"]
        return [header, *([name, *self._cells(curve)] for name, curve in self.curves.items())]

    def _cells(self, curve: Curve) -> list[str]:
        cells = []
        for timing in (curve.close, curve.exact):
            cells += (
                [verdicts.seconds(timing.seconds), f"{timing.passes:.3g}"] if timing else ["-"] * 2
            )
        last = curve.points[-1] if curve.points else None
        gap = None if last is None else self.gap(last)
        cells.append("-" if gap is None else "0" if gap < 1e-15 else f"{gap:.0e}")
        return [*cells, "-" if last is None else f"{last.held_out_loss:.5g}", curve.status]


def close_loss(task: Task, best: Model) -> tuple[float, float]:
    """The optimum's held-out loss, and the loss that counts as close to it."""
    loss = mean_loss(task.objective.row_losses(best, task.held_out), task.held_out)
    close = loss + CLOSE * abs(task.constant_loss - loss)
    return loss, close if task.target_loss is None else task.target_loss


def measure(
    task: Task, contenders: Sequence[Contender], tell: Callable[[str], object]
) -> Convergence:
    tell("the optimum")
    best = task.objective.fit(task.placed)
    best_loss, target = close_loss(task, best)
    runs = []
    for contender in contenders:
        tell(contender.name)
        trial = Trial(contender, task)
        runs.append((trial, trial.trace()))
    values = [point.objective for _, outcome in runs for point in outcome.points]
    optimum = min(v for v in (task.objective.value(best, task.source), *values) if v is not None)
    unit = max(optimum, EXACT * task.constant_loss) or 1.0

    def is_exact(point: Point) -> bool:
        return point.objective is not None and point.objective - optimum <= EXACT * unit

    curves = {
        trial.contender.name: Curve(
            outcome.status,
            outcome.points,
            trial.first(outcome, lambda point: point.held_out_loss <= target),
            trial.first(outcome, is_exact),
        )
        for trial, outcome in runs
    }
    goals = f"Close (a held-out loss of {target:.4g})", "Exact (the objective to six digits)"
    close = verdicts.fastest({name: curve.close for name, curve in curves.items()}, goals[0])
    exact = verdicts.fastest({name: curve.exact for name, curve in curves.items()}, goals[1])
    facts = task.source.rows, best.l2, optimum, unit, best_loss, task.constant_loss, target
    return Convergence(*facts, curves, close, exact)
