"""Hypotheses map rows to raw predictions."""

from collections.abc import Callable
from typing import Any

from streamopt.model.linear import Linear
from streamopt.model.network import Network
from streamopt.model.polynomial import Polynomial

__all__ = ["Hypothesis", "Linear", "hypothesis_from_state"]

Hypothesis = Linear | Network

_KINDS: dict[str, Callable[..., Hypothesis]] = {
    "linear": Linear,
    "polynomial": Polynomial,
    "network": Network,
}


def hypothesis_from_state(state: dict[str, Any]) -> Hypothesis:
    return _KINDS[state["name"]](**{key: value for key, value in state.items() if key != "name"})
