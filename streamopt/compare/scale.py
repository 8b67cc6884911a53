"""Part 2: the time and memory to reach a held-out loss, as the rows grow tenfold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from streamopt.compare import verdicts
from streamopt.compare.contenders import Contender, Task
from streamopt.compare.convergence import close_loss
from streamopt.compare.trials import Timing, Trial
from streamopt.compare.verdicts import Verdict

_FEWEST_ROWS = 1000


@dataclass(frozen=True)
class Arrival:
    status: str
    timing: Timing | None = None
    bytes: int | None = None


@dataclass(frozen=True)
class Size:
    rows: int
    target_loss: float
    arrivals: dict[str, Arrival]
    verdict: Verdict


@dataclass(frozen=True)
class Scale:
    sizes: list[Size]

    @property
    def names(self) -> list[str]:
        return list(self.sizes[-1].arrivals)

    @property
    def method(self) -> str:
        targets = verdicts.listed([f"{size.target_loss:.4g}" for size in self.sizes])
        return (
            f"The time to reach a held-out loss of {targets}, size by size. Memory is the rows "
            "that a contender must hold at once, plus the most that it allocates in the study's "
            "process. A contender has no point where it did not get there."
        )

    @property
    def sentences(self) -> list[str]:
        return [self.sizes[-1].verdict.text, *self._changes(), *self._memory()]

    def table(self) -> list[list[str]]:
        header = ["contender", *(f"{size.rows:,} rows" for size in self.sizes), "memory"]
        rows = [header]
        for name, last in self.sizes[-1].arrivals.items():
            arrivals = [size.arrivals[name] for size in self.sizes]
            times = [verdicts.seconds(a.timing.seconds) if a.timing else a.status for a in arrivals]
            cells = [cell.partition(":")[0] for cell in times]
            rows.append([name, *cells, "-" if last.bytes is None else verdicts.size(last.bytes)])
        return rows

    def _changes(self) -> list[str]:
        """The lead changes hands only when all who held it fall behind by more than noise."""
        sizes = [size for size in self.sizes if size.verdict.winner is not None]
        if len(sizes) < 2:
            return []
        changes, leaders = [], list(sizes[0].verdict.leaders)
        for before, size in pairwise(sizes):
            still = [name for name in leaders if name in size.verdict.leaders]
            if not still:
                changes.append(
                    f"Between {before.rows:,} and {size.rows:,} rows the lead passes from "
                    f"{leaders[0]} to {size.verdict.winner}."
                )
            leaders = still or list(size.verdict.leaders)
        steady = f"From {sizes[0].rows:,} rows up, {leaders[0]} is first or within noise of first."
        return changes or [steady]

    def _memory(self) -> list[str]:
        used = {n: a.bytes for n, a in self.sizes[-1].arrivals.items() if a.bytes is not None}
        if not used or max(used.values()) < 2 * min(used.values()):
            return []
        least, *_, most = (
            f"{verdicts.size(used[n])} ({n})" for n in sorted(used, key=used.__getitem__)
        )
        return [f"At {self.sizes[-1].rows:,} rows, memory ranges from {least} to {most}."]


def row_counts(rows: int) -> list[int]:
    """Powers of ten, and then all the rows."""
    powers = (_FEWEST_ROWS * 10**k for k in range(len(str(rows))))
    return [*(count for count in powers if 2 * count <= rows), rows]


def measure(task: Task, contenders: Sequence[Contender], tell: Callable[[str], object]) -> Size:
    rows, target_loss = task.source.rows, task.target_loss
    if target_loss is None:
        tell(f"{rows:,} rows, the optimum")
        _, target_loss = close_loss(task, task.objective.fit(task.placed))
    arrivals = {}
    for contender in contenders:
        tell(f"{rows:,} rows, {contender.name}")
        arrivals[contender.name] = _arrive(Trial(contender, task), target_loss)
    timings = {name: arrival.timing for name, arrival in arrivals.items()}
    return Size(rows, target_loss, arrivals, verdicts.fastest(timings, f"At {rows:,} rows"))


def _arrive(trial: Trial, target: float) -> Arrival:
    outcome = trial.trace(until=target)
    timing = trial.first(outcome, lambda point: point.held_out_loss <= target)
    if timing is not None:
        return Arrival("reached", timing, trial.memory(timing.passes))
    return Arrival("not reached" if outcome.status in ("finished", "converged") else outcome.status)
