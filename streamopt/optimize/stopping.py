"""When to stop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from streamopt.errors import SettingsError
from streamopt.optimize.result import Iterate

Callback = Callable[[Iterate], object]


@dataclass(frozen=True)
class Stopping:
    """A run ends at the first rule that holds. A tolerance of 0 turns its rule off.

    `tol` bounds the decrease still to be had, g'H⁻¹g/2, relative to the value. `gradient_norm`
    and `step_length` are absolute, and `progress` bounds one iteration's relative decrease.
    With no budget at all, a run gets 10,000 iterations. `callback` sees every iterate and
    ends the run by returning True. The history keeps x up to 100 parameters, or as `keep_x` says.
    """

    tol: float = 1e-12
    gradient_norm: float = 0.0
    step_length: float = 0.0
    progress: float = 0.0
    max_iterations: int | None = None
    max_passes: int | None = None
    max_seconds: float | None = None
    callback: Callback | None = None
    keep_x: bool | None = None

    def __post_init__(self) -> None:
        for name in ("tol", "gradient_norm", "step_length", "progress", "max_seconds"):
            self._check(name, Real, 0)
        self._check("max_iterations", Integral, 0)
        self._check("max_passes", Integral, 1)
        if self.callback is not None and not callable(self.callback):
            raise SettingsError(f"callback must be a function, not {self.callback!r}")

    def _check(self, name: str, kind: type, least: int) -> None:
        value = getattr(self, name)
        if value is None and name.startswith("max_"):
            return
        if not (isinstance(value, kind) and least <= value < float("inf")):  # type: ignore[operator]
            noun = "a whole number" if kind is Integral else "a finite number"
            raise SettingsError(f"{name} must be {noun} of at least {least}, not {value!r}")

    @property
    def iteration_limit(self) -> int | None:
        has_budget = (self.max_iterations, self.max_passes, self.max_seconds) != (None,) * 3
        return self.max_iterations if has_budget else 10_000


def get_stopping(
    stopping: Stopping | None = None,
    *,
    tol: float | None = None,
    max_iterations: int | None = None,
    max_passes: int | None = None,
    max_seconds: float | None = None,
    callback: Callback | None = None,
    default: Stopping = Stopping(),
) -> Stopping:
    """Lay a user's flat keywords over their `stopping`, or else over `default`."""
    flat: dict[str, Any] = {
        "tol": tol,
        "max_iterations": max_iterations,
        "max_passes": max_passes,
        "max_seconds": max_seconds,
        "callback": callback,
    }
    given = {name: value for name, value in flat.items() if value is not None}
    if stopping is None:
        return replace(default, **given) if given else default
    if not isinstance(stopping, Stopping):
        raise SettingsError(f"stopping must be a Stopping, not {stopping!r}")
    for name in given:
        if getattr(stopping, name) != getattr(Stopping, name):
            raise SettingsError(f"{name} is given twice: as a keyword and in stopping")
    return replace(stopping, **given)
