"""What a learner was asked to do, checked and in one frozen value."""

import math
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from streamopt.data import Columns
from streamopt.errors import SettingsError
from streamopt.model import Hypothesis, Linear, Loss, Model, Network
from streamopt.model.backpropagation import check_trainable
from streamopt.model.container import State
from streamopt.model.hypotheses import hypothesis_from_state
from streamopt.online.optimizers import Optimizer, get_optimizer


@dataclass(frozen=True)
class Settings:
    """`loss` is None if the targets are to pick it, and `optimizer` is None for "auto"."""

    loss: Loss | None = None
    optimizer: Optimizer | None = None
    l1: float = 0.0
    l2: float = 0.0
    intercept: bool = True
    columns: Columns = field(default_factory=Columns)
    hypothesis: Hypothesis = field(default_factory=Linear)

    def __post_init__(self) -> None:
        for name, strength in (("l1", self.l1), ("l2", self.l2)):
            if not isinstance(strength, Real) or not 0 <= strength < math.inf:
                raise SettingsError(f"{name} must be a number of at least 0, not {strength!r}")
        if self.loss is not None and self.loss.name == "zero-one":
            raise SettingsError("the zero-one loss has no slope to follow; use logistic or hinge")
        if not isinstance(self.hypothesis, Hypothesis):
            raise SettingsError(f"hypothesis is a Polynomial or a Network, not {self.hypothesis!r}")
        if isinstance(self.hypothesis, Network):
            self._check_network()

    def _check_network(self) -> None:
        check_trainable(self.loss, self.l1, self.intercept)
        if (optimizer := self.optimizer) is not None and optimizer.name != "adam":
            raise SettingsError(f"a network learns by auto or adam, not by {optimizer.name}")
        if optimizer is not None and not optimizer.standardize:
            raise SettingsError("a network cannot be trained with standardize=False")

    def to_state(self) -> State:
        return {
            "loss": self.loss and self.loss.to_state(),
            "optimizer": "auto" if self.optimizer is None else self.optimizer.to_state(),
            "l1": self.l1,
            "l2": self.l2,
            "intercept": self.intercept,
            "columns": self.columns.to_state(),
            "hypothesis": self.hypothesis.to_state(),
        }

    @staticmethod
    def from_state(state: State) -> "Settings":
        return Settings(
            state["loss"] and Loss.from_state(state["loss"]),
            get_optimizer(state["optimizer"]),
            state["l1"],
            state["l2"],
            state["intercept"],
            Columns.from_state(state["columns"]),
            hypothesis_from_state(state["hypothesis"]),
        )


def inherited(model: Model, asked: dict[str, Any]) -> dict[str, Any]:
    """The settings that were asked for, with the rest taken from the model to go on from."""
    known = model.curvature
    # The default of 1/n stands for a fixed prior, which the model's curvature already holds.
    rows = (model.report.rows if model.report else 0, known.weight if known else 0)
    is_prior = model.classes is not None and any(math.isclose(model.l2 * n, 1) for n in rows)
    fixed = {"loss": model.loss, "intercept": model.has_intercept, "hypothesis": model.hypothesis}
    for name, value in fixed.items():
        if name in asked and asked[name] != value:
            shown = value.name if isinstance(value, Loss) else value
            raise SettingsError(f"the model to go on from has {name}={shown}, which cannot change")
    columns = model.schema.columns
    if (new := asked.get("columns")) is not None:
        lists = {
            option: tuple(dict.fromkeys([*getattr(columns, option), *getattr(new, option)]))
            for option in ("drop", "text", "categorical", "numeric")
        }
        columns = replace(new, **columns.roles | new.roles | lists)
    penalties = {"l1": model.l1, "l2": 0.0 if is_prior else model.l2}
    return penalties | asked | fixed | {"columns": columns}
