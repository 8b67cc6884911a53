"""The units in which a network is trained, which users never see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamopt.data.block import Floats
from streamopt.model.network import Layer


@dataclass(frozen=True)
class Scaling:
    """A network reads (feature − centre) / scale, and its output z stands for level + unit · z.

    A model keeps this so that a learner can go on with steps of the right size.
    """

    weight: float  # of the rows that the figures come from
    centre: Floats  # (features,)
    scale: Floats  # (features,)
    level: float
    unit: float

    def to_user(self, layers: Sequence[Layer]) -> tuple[Floats, Floats]:
        """A model's `coef` and intercepts."""
        first, *middle, last = layers
        weights = first.weights / self.scale[:, None]
        parts: list[Any] = [weights, first.biases - self.centre @ weights]
        parts += [*(part for layer in middle for part in layer), self.unit * last.weights]
        return np.concatenate(parts, axis=None), np.asarray(self.level + self.unit * last.biases)

    def from_user(self, layers: Sequence[Layer]) -> Floats:
        """The vector of parameters that `Network.split` takes."""
        first, *middle, last = layers
        parts: list[Any] = [first.weights * self.scale[:, None]]
        parts += [first.biases + self.centre @ first.weights]
        parts += [part for layer in middle for part in layer]
        parts += [last.weights / self.unit, (last.biases - self.level) / self.unit]
        return np.concatenate(parts, axis=None)

    def check_shapes(self, features: int) -> None:
        if not self.centre.shape == self.scale.shape == (features,):
            raise ValueError("the scaling does not match the features")
