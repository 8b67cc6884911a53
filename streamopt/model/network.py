"""The network hypothesis: a small multi-layer perceptron, with backpropagation on BLAS."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamopt.data import Block, Floats, Schema
from streamopt.errors import SettingsError
from streamopt.model.linear import linear_scores

Matrix = NDArray[np.floating[Any]]

MAX_PARAMETERS = 1 << 27
_TILE_VALUES = 1 << 18


class Layer(NamedTuple):
    weights: Matrix  # (inputs, units)
    biases: Matrix  # (units,)


@dataclass(frozen=True)
class Network:
    """`hidden` holds the number of units in each hidden layer. `seed` fixes the first weights.

    The parameters are one vector: each layer's weights, input by input, and then its biases. A
    model's `coef` is that vector without the last biases, which are its `intercept`.
    """

    hidden: Sequence[int] | int = (64,)
    _: KW_ONLY
    activation: Literal["relu", "tanh"] = "relu"
    seed: int = 0

    def __post_init__(self) -> None:
        given: Any = self.hidden
        sizes = tuple(given) if isinstance(given, Iterable) else (given,)
        if not (sizes and all(isinstance(size, Integral) and int(size) > 0 for size in sizes)):
            raise SettingsError(
                f"hidden lists the units of each layer, such as [128] or [64, 32], not {given!r}"
            )
        if self.activation not in ("relu", "tanh"):
            raise SettingsError(f"unknown activation {self.activation!r}; choose relu or tanh")
        if not (isinstance(self.seed, Integral) and int(self.seed) >= 0):
            raise SettingsError(f"seed must be a whole number of at least 0, not {self.seed!r}")
        object.__setattr__(self, "hidden", tuple(map(int, sizes)))

    @property
    def units(self) -> tuple[int, ...]:
        assert isinstance(self.hidden, tuple)
        return self.hidden

    def shapes(self, width: int, outputs: int) -> list[tuple[int, int]]:
        """The numbers of inputs and of units in each layer."""
        return list(pairwise((width, *self.units, outputs)))

    def size(self, width: int, outputs: int) -> int:
        return sum((inputs + 1) * units for inputs, units in self.shapes(width, outputs))

    def bound(self, schema: Schema, outputs: int = 1) -> Self:
        self.check_size(schema.width, outputs)
        return self

    def check_size(self, width: int, outputs: int, limit: int = MAX_PARAMETERS) -> None:
        if (size := self.size(width, outputs)) > limit:
            raise SettingsError(
                f"a network with hidden units {list(self.units)} on {width:,} features has "
                f"{size:,} parameters ({size / 2**27:,.2f} GiB a copy), over the limit of "
                f"{limit:,}: use fewer units or fewer features"
            )

    def coef_shape(self, dense: int, sparse: int, outputs: tuple[int, ...]) -> tuple[int, ...]:
        return (self.size(dense + sparse, math.prod(outputs)) - math.prod(outputs),)

    def feature_names(self, names: Sequence[str], outputs: int) -> list[str]:
        """A name for each value of `coef`, such as "age -> h1.0"."""
        hidden = [[f"h{k}.{j}" for j in range(size)] for k, size in enumerate(self.units, 1)]
        nodes = pairwise([names, *hidden, [f"out.{j}" for j in range(outputs)]])
        links = [f"{a} -> {b}" for ins, outs in nodes for a in (*ins, "(bias)") for b in outs]
        return links[:-outputs]

    def split(self, parameters: Matrix, width: int, outputs: int) -> list[Layer]:
        """Views of a vector of parameters."""
        layers, start = [], 0
        for inputs, units in self.shapes(width, outputs):
            middle = start + inputs * units
            weights = parameters[start:middle].reshape(inputs, units)
            start = middle + units
            layers.append(Layer(weights, parameters[middle:start]))
        return layers

    def layers(self, coef: Floats, intercept: Floats | float) -> list[Layer]:
        """A fitted model's weights and biases, layer by layer, in the data's own units."""
        outputs = np.size(intercept)
        width = (len(coef) + outputs - self.size(0, outputs)) // self.units[0]
        *hidden, last = self.split(coef, width, outputs)
        return [*hidden, Layer(last.weights, np.atleast_1d(intercept))]

    def raw_predictions(self, block: Block, coef: Floats, intercept: Floats | float) -> Floats:
        layers = self.layers(coef, intercept)
        raw = np.empty((block.rows, np.size(intercept)))
        with np.errstate(invalid="ignore", over="ignore"):  # Callers name the bad value.
            # Fewer calls leave threads less to queue for.
            for rows in self.tiles(block, 4 * _TILE_VALUES):
                sums = linear_scores(block.take(rows), np.asarray(layers[0].weights.T, float))
                spoilt = 0 * sums[:, :1]  # An activation could hide an infinite input.
                raw[rows] = self.forward(sums, layers)[-1] + spoilt
        return raw if np.ndim(intercept) else raw[:, 0]

    def tiles(self, block: Block, values: int = _TILE_VALUES) -> Iterator[slice]:
        """Runs of rows whose inputs and activations stay in the cache."""
        step = max(values // (block.dense.shape[1] + 2 * sum(self.units)), 256)
        return (slice(start, start + step) for start in range(0, block.rows, step))

    def forward(self, sums: Matrix, layers: Sequence[Layer]) -> list[Matrix]:
        """Each layer's outputs. `sums`, the rows times the first weights, is overwritten."""
        outputs = []
        for layer, following in pairwise(layers):
            sums += layer.biases
            if self.activation == "relu":
                outputs.append(np.maximum(sums, 0, out=sums))
            else:
                outputs.append(np.tanh(sums, out=sums))
            sums = sums @ following.weights
        sums += layers[-1].biases
        return [*outputs, sums]

    def backward(
        self, hidden: Sequence[Matrix], slopes: Matrix, layers: Sequence[Layer]
    ) -> list[Matrix]:
        """The slopes by each layer's sums, given the hidden outputs and the last slopes."""
        found = [slopes]
        for layer, inputs in zip(layers[:0:-1], hidden[::-1], strict=True):
            slopes = np.dot(slopes, layer.weights.T)
            slopes *= inputs > 0 if self.activation == "relu" else 1 - inputs * inputs
            found.append(slopes)
        return found[::-1]

    def to_state(self) -> dict[str, Any]:
        settings = {"hidden": list(self.units), "activation": self.activation}
        return {"name": "network", **settings, "seed": int(self.seed)}
