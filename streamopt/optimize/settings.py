"""The solvers by name, their settings, and what each can handle."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Literal

from streamopt.errors import SettingsError
from streamopt.optimize.problem import Problem

Step = float | Literal["1/L"] | None

# A square matrix of this side takes 512 MiB, and a solver holds a few.
MAX_MATRIX_SIDE = 8192


@dataclass(frozen=True)
class Solver:
    name: ClassVar[str]
    handles: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        step: Any = getattr(self, "step", None)
        is_length = isinstance(step, Real) and 0 < float(step) < float("inf")
        takes_lipschitz = not isinstance(self, NelderMead)
        if not (step is None or is_length or (takes_lipschitz and step == "1/L")):
            choices = "a positive number" + " or '1/L'" * takes_lipschitz
            raise SettingsError(f"step must be {choices}, not {step!r}")


@dataclass(frozen=True)
class GradientDescent(Solver):
    """A fixed step, the step "1/L", or (None) a line search. Proximal under l1 or bounds."""

    name = "gd"
    handles = ("l1", "bounds")
    step: Step = None


@dataclass(frozen=True)
class Momentum(Solver):
    """d ← βd + (1 − β)η∇E, then x ← x − d. With no step given, η adapts."""

    name = "momentum"
    step: Step = None
    momentum: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.momentum, Real) and 0 <= self.momentum < 1):
            raise SettingsError(f"momentum must be at least 0 and below 1, not {self.momentum!r}")


@dataclass(frozen=True)
class BoldDriver(Solver):
    """Halve η and discard a step that does not lower the value; else multiply η by 1.01.

    `step` is the first η. With none given, a line search finds it.
    """

    name = "bold-driver"
    step: Step = None


@dataclass(frozen=True)
class ConjugateGradient(Solver):
    name = "cg"


@dataclass(frozen=True)
class BFGS(Solver):
    name = "bfgs"
    handles = ("l1", "bounds", "constraints")


@dataclass(frozen=True)
class LBFGS(Solver):
    """`memory` is the number of steps remembered.

    None takes three per parameter, within the 8 MiB that a cache holds, but from 10 to 100.
    """

    name = "lbfgs"
    handles = ("l1", "bounds")
    memory: int | None = None

    def __post_init__(self) -> None:
        memory: Any = self.memory
        if memory is not None and not (isinstance(memory, Integral) and 1 <= int(memory) <= 2000):
            raise SettingsError(f"memory must be a whole number from 1 to 2000, not {memory!r}")


@dataclass(frozen=True)
class Newton(Solver):
    name = "newton"
    handles = ("l1", "bounds")


@dataclass(frozen=True)
class NewtonCG(Solver):
    """Hessian-free: conjugate gradients on Hessian products replace the matrix."""

    name = "newton-cg"


@dataclass(frozen=True)
class NelderMead(Solver):
    """`step` is the side of the first simplex. None scales it to the starting point."""

    name = "nelder-mead"
    handles = ("bounds", "no gradient")
    step: float | None = None


SOLVERS: dict[str, type[Solver]] = {
    kind.name: kind
    for kind in (
        GradientDescent,
        Momentum,
        BoldDriver,
        ConjugateGradient,
        BFGS,
        LBFGS,
        Newton,
        NewtonCG,
        NelderMead,
    )
}


def get_solver(solver: str | Solver, *, step: Step = None, momentum: float | None = None) -> Solver:
    """Turn a name and flat keywords into settings, refusing any that would have no effect."""
    flat = {"step": step, "momentum": momentum}
    given = {name: value for name, value in flat.items() if value is not None}
    if isinstance(solver, Solver):
        if given:
            raise SettingsError(f"give {' and '.join(given)} inside {type(solver).__name__}(...)")
        return solver
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise SettingsError(f"unknown solver {solver!r}: choose from {', '.join(SOLVERS)}")
    for option in given:
        takers = [name for name, kind in SOLVERS.items() if option in _options(kind)]
        if solver not in takers:
            raise SettingsError(
                f"solver {solver!r} takes no {option}: that is for {', '.join(takers)}"
            )
    return SOLVERS[solver](**given)


def _options(kind: type[Solver]) -> list[str]:
    return [field.name for field in fields(kind)]


def check_supported(
    solver: Solver,
    *,
    l1: bool = False,
    bounds: bool = False,
    constraints: bool = False,
    gradient: bool = True,
    size: int | None = None,
) -> None:
    """Refuse a pairing that cannot work. Leave out what is not known yet."""
    needs = {"l1": l1, "bounds": bounds, "constraints": constraints, "no gradient": not gradient}
    for need in (need for need, needed in needs.items() if needed):
        if need not in solver.handles:
            able = ", ".join(name for name, kind in SOLVERS.items() if need in kind.handles)
            what = {"l1": "an l1 penalty", "no gradient": "an objective with no gradient"}
            raise SettingsError(
                f"solver {solver.name!r} cannot handle {what.get(need, need)}: use {able}"
            )
    if l1 and constraints:
        raise SettingsError("no solver handles an l1 penalty together with constraints")
    holds_matrix = isinstance(solver, BFGS | Newton | NelderMead)
    if holds_matrix and size is not None and size > MAX_MATRIX_SIDE:
        raise SettingsError(
            f"solver {solver.name!r} needs a dense {size:,} × {size:,} matrix "
            f"({size * size / 2**27:,.1f} GiB): use lbfgs, or newton-cg, which is Hessian-free"
        )


def check_problem(solver: Solver, problem: Problem, size: int) -> None:
    """Refuse a solver that cannot handle a problem's penalty, bounds, constraints or size."""
    check_supported(
        solver,
        l1=problem.l1 is not None and bool(problem.l1.any()),
        bounds=problem.bounds is not None,
        constraints=bool(problem.constraints),
        size=size,
    )
