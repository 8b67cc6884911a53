"""The classic update rules, as settings.

A `rate` that is given is used as it is. Left out, it is a usual value for the rule, held back
wherever a step would overshoot its own row and scaled to the target's spread where the rule would
otherwise ignore it.
"""

import math
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, ClassVar, Literal

from streamopt.errors import SettingsError

Schedule = Literal["constant", "inverse", "inverse-sqrt"]
SCHEDULE_POWERS = {"constant": 0.0, "inverse": 1.0, "inverse-sqrt": 0.5}


@dataclass(frozen=True)
class Optimizer:
    """Takes a step for each row, or each `batch_size` rows, by default on standardised columns."""

    name: ClassVar[str]
    usual_rate: ClassVar[float]

    rate: float | None = None
    batch_size: int | None = None
    standardize: bool = True

    def __post_init__(self) -> None:
        settings = asdict(self)
        for name in ("rate", "horizon", "epsilon", "smoothing"):
            if (value := settings.get(name)) is not None and not 0 < value < math.inf:
                raise SettingsError(f"{name} must be a positive number, not {value!r}")
        for name in ("momentum", "decay"):
            if not 0 <= settings.get(name, 0) < 1:
                raise SettingsError(f"{name} must be from 0 to below 1, not {settings[name]!r}")
        if (size := self.batch_size) is not None and (not isinstance(size, Integral) or size < 1):
            raise SettingsError(f"batch_size must be a whole number of rows, not {self.batch_size}")
        if (schedule := settings.get("schedule", "constant")) not in SCHEDULE_POWERS:
            choices = ", ".join(SCHEDULE_POWERS)
            raise SettingsError(f"unknown schedule {schedule!r}; choose from {choices}")

    def to_state(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}


@dataclass(frozen=True, kw_only=True)
class Sgd(Optimizer):
    """After t steps the rate is divided by (1 + t / horizon), or by its square root.

    With `average`, predictions use the mean of the weights so far, step t counting t times.
    """

    name, usual_rate = "sgd", 0.01

    schedule: Schedule = "constant"
    horizon: float = 1.0
    average: bool = False


@dataclass(frozen=True, kw_only=True)
class Momentum(Optimizer):
    name, usual_rate = "momentum", 0.001

    schedule: Schedule = "constant"
    horizon: float = 1.0
    momentum: float = 0.9


@dataclass(frozen=True, kw_only=True)
class Adagrad(Optimizer):
    name, usual_rate = "adagrad", 0.2

    epsilon: float = 1e-8


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """`momentum` and `decay` are the β₁ and β₂ of the literature."""

    name, usual_rate = "adam", 0.005

    schedule: Schedule = "constant"
    horizon: float = 1.0
    momentum: float = 0.9
    decay: float = 0.999
    epsilon: float = 1e-8


@dataclass(frozen=True, kw_only=True)
class Ftrl(Optimizer):
    """Follow the regularised leader, proximal form. `rate` and `smoothing` are its α and β."""

    name, usual_rate = "ftrl", 0.3

    smoothing: float = 1.0


CLASSICS = {kind.name: kind for kind in (Sgd, Momentum, Adagrad, Adam, Ftrl)}
OPTIMIZERS = ("auto", *CLASSICS)


def get_optimizer(optimizer: str | Optimizer | dict[str, Any]) -> Optimizer | None:
    """The settings for a name or a stored state. None stands for "auto", which has none."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    options = dict(optimizer) if isinstance(optimizer, dict) else {"name": optimizer}
    if (name := options.pop("name")) not in OPTIMIZERS:
        raise SettingsError(f"unknown optimizer {name!r}; choose from {', '.join(OPTIMIZERS)}")
    return None if name == "auto" else CLASSICS[name](**options)
