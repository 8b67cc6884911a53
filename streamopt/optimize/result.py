"""What a run reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np

from streamopt.optimize.problem import Floats


class Reason(StrEnum):
    """Why a run ended."""

    CONVERGED = "converged"
    SMALL_GRADIENT = "small-gradient"
    SMALL_STEP = "small-step"
    SMALL_PROGRESS = "small-progress"
    MAX_ITERATIONS = "max-iterations"
    MAX_PASSES = "max-passes"
    MAX_SECONDS = "max-seconds"
    CALLBACK = "callback"
    INTERRUPTED = "interrupted"
    STALLED = "stalled"
    DIVERGED = "diverged"
    NON_FINITE = "non-finite"
    INFEASIBLE = "infeasible"

    @property
    def converged(self) -> bool:
        return self is Reason.CONVERGED or self.startswith("small-")

    @property
    def out_of_budget(self) -> bool:
        return self.startswith("max-")


class Stop(Exception):
    """Ends a run from wherever the reason comes to light."""

    def __init__(self, reason: Reason, message: str) -> None:
        self.reason, self.message = reason, message


@dataclass(frozen=True, slots=True)
class Iterate:
    """One iteration; number 0 is the start. `step` is the distance moved.

    `passes` and `seconds` are running totals. `gradient_norm` is None without a gradient.
    A callback always gets `x`; the history keeps it as `Stopping.keep_x` says.
    """

    iteration: int
    value: float
    gradient_norm: float | None
    step: float
    passes: int
    seconds: float
    x: Floats | None


@dataclass(frozen=True)
class Result:
    """`value` includes any L1 penalty; `gradient` and `hessian` are those of the smooth part.

    `evaluations` counts the points at which the function was evaluated, and `passes` adds the
    Hessians and their products. `hessian` is the last one evaluated, if any.
    `others` holds the remaining runs when there were restarts, best first.
    """

    x: Floats
    value: float
    gradient: Floats | None = field(repr=False)
    reason: Reason
    message: str
    evaluations: int
    passes: int
    history: tuple[Iterate, ...] = field(repr=False)
    hessian: Floats | None = field(default=None, repr=False)
    others: tuple[Result, ...] = field(default=(), repr=False)

    @property
    def converged(self) -> bool:
        return self.reason.converged

    @property
    def iterations(self) -> int:
        return max(len(self.history) - 1, 0)

    @cached_property
    def condition(self) -> float | None:
        """The condition number of `hessian`, worked out on first use."""
        return None if self.hessian is None else float(np.linalg.cond(self.hessian))
