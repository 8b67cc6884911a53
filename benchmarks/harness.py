"""What every benchmark shares: timing, the data folder, and the form of a result."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class SkippedError(Exception):
    """A case cannot run here, for the reason given."""


@dataclass(frozen=True)
class Figure:
    """One measurement of ours beside a peer's, taken in the same run."""

    case: str
    ours: float
    peer: str
    theirs: float
    unit: str = "s"
    higher_is_better: bool = False
    remark: str = ""

    @property
    def ratio(self) -> float:
        """Above 1 when ours is better."""
        return self.ours / self.theirs if self.higher_is_better else self.theirs / self.ours

    def __str__(self) -> str:
        ours, theirs = (f"{value:.4g} {self.unit}" for value in (self.ours, self.theirs))
        cells = (self.case, ours, self.peer, theirs, f"{self.ratio:.3g}×", self.remark)
        return f"| {' | '.join(cells)} |"


def best_time(work: Callable[[], T], repeats: int = 5, enough: float = 2.0) -> tuple[float, T]:
    """The shortest of a few runs, and the last result. Stops after `enough` seconds.

    A first run pays for fresh memory, so anything but a long one is run at least twice.
    """
    times: list[float] = []
    while True:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        if len(times) == repeats or sum(times) > (enough if len(times) > 1 else max(enough, 10)):
            return min(times), result


def data_file(name: str) -> Path:
    if "STREAMOPT_DATA" not in os.environ:
        raise SkippedError(f"needs {name} in the folder that STREAMOPT_DATA names")
    return Path(os.environ["STREAMOPT_DATA"], name)
