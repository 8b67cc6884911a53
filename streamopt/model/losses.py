"""Losses as settings: what they are called, which targets they take, and how users add one."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numba
import numpy as np

from streamopt.data.block import Floats
from streamopt.errors import InputError, SettingsError
from streamopt.model import formulas
from streamopt.model.formulas import LossCode, Terms

Link = Literal["identity", "logit", "log"]
Formula = Callable[[float, float], Terms]


@dataclass(frozen=True)
class Loss:
    """How a raw prediction is scored. `link` says what the raw prediction is a transform of."""

    name: str
    kind: int = field(repr=False)
    classifies: bool = False
    link: Link = "identity"
    width: float = 0.0
    lowest_target: float = field(default=-math.inf, repr=False)
    formula: Formula | None = field(default=None, repr=False, compare=False)
    # Copies that reach a worker share this, so the formula compiles once there.
    token: str = field(default="", repr=False, compare=False)

    @property
    def code(self) -> LossCode:
        if self.kind != formulas.CUSTOM:
            return LossCode(self.kind, self.width)
        if self.formula is None:
            if (defined := self._as_defined()) is self:
                raise SettingsError(
                    f"define the loss {self.name!r} with custom_loss, link={self.link!r} "
                    f"and classifies={self.classifies} to use it"
                )
            return defined.code
        if self.token not in _COMPILED:
            _COMPILED[self.token] = self._compile()
        return LossCode(self.kind, self.width, _COMPILED[self.token].address)

    def check_targets(self, y: Floats) -> None:
        if len(y) and (lowest := np.min(y)) < self.lowest_target:
            raise InputError(
                f"the {self.name} loss needs targets of at least {self.lowest_target:g}, "
                f"but the target holds {lowest:g}"
            )

    def check_class_count(self, count: int) -> None:
        if count > 2 and self.kind not in (formulas.LOGISTIC, formulas.HINGE):
            raise SettingsError(f"the {self.name} loss takes two classes, not {count}")

    def row_losses(self, y: Floats, raw: Floats) -> Floats:
        """Each row's loss. Beyond two classes, logistic is softmax and hinge is one-vs-rest."""
        if raw.ndim == 1:
            return np.asarray(formulas.pointwise_terms(self.code, y, raw)[0])
        if self.kind == formulas.LOGISTIC:
            return formulas.softmax_terms(y, raw)[0]
        return np.asarray(sum(self.row_losses(y == k, z) for k, z in enumerate(raw.T)))

    def to_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "classifies", "link", "width")}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Loss":
        """A file holds no code, so a user's loss gets its formula from `custom_loss`, by name."""
        if state["name"] == "huber":
            return huber(state["width"])
        stored = Loss(state["name"], formulas.CUSTOM, state["classifies"], state["link"])
        return stored._as_defined()

    def _as_defined(self) -> "Loss":
        """A namesake with another link would give the coefficients another meaning."""
        known = _BY_NAME.get(self.name, self)
        return known if (known.link, known.classifies) == (self.link, self.classifies) else self

    def _compile(self) -> Any:
        def store(y: float, z: float, terms: Any) -> None:
            terms[0], terms[1], terms[2] = formula(y, z)

        try:
            signature = "UniTuple(float64, 3)(float64, float64)"
            formula = numba.njit(signature, error_model="numpy")(self.formula)
            return numba.cfunc("void(float64, float64, CPointer(float64))")(store)
        except (numba.NumbaError, TypeError) as error:
            raise SettingsError(
                f"the loss {self.name!r} must take (y, z), use only what numba compiles, "
                "and return (value, slope, curvature)"
            ) from error


def huber(delta: float = 1.0) -> Loss:
    """Squared for errors up to `delta`, in the target's units, and linear beyond."""
    if not 0 < delta < math.inf:
        raise SettingsError(f"Huber's delta must be a positive number, not {delta!r}")
    return Loss("huber", formulas.HUBER, width=float(delta))


def custom_loss(
    name: str,
    formula: Formula,
    *,
    classifies: bool = False,
    link: Link = "identity",
    lowest_target: float = -math.inf,
) -> Loss:
    """Add a smooth loss. `formula(y, z)` returns its value and two derivatives in `z`."""
    if name in BUILT_IN_LOSSES:
        raise SettingsError(f"{name!r} is a built-in loss; choose another name")
    if link not in ("identity", "logit", "log"):
        raise SettingsError(f"unknown link {link!r}; choose identity, logit or log")
    token = uuid.uuid4().hex
    loss = Loss(name, formulas.CUSTOM, classifies, link, 0.0, lowest_target, formula, token)
    _COMPILED[token] = loss._compile()
    _BY_NAME[name] = loss
    return loss


def get_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if loss not in _BY_NAME:
        raise SettingsError(f"unknown loss {loss!r}; choose from {', '.join(_BY_NAME)}")
    return _BY_NAME[loss]


_BY_NAME = {
    loss.name: loss
    for loss in (
        Loss("squared", formulas.SQUARED),
        Loss("logistic", formulas.LOGISTIC, classifies=True, link="logit"),
        Loss("hinge", formulas.HINGE, classifies=True),
        Loss("poisson", formulas.POISSON, link="log", lowest_target=0.0),
        huber(),
        Loss("zero-one", formulas.ZERO_ONE, classifies=True),
    )
}
BUILT_IN_LOSSES = tuple(_BY_NAME)
_COMPILED: dict[str, Any] = {}
