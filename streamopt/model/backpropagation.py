"""What training a network takes in either regime: first weights, slopes and gradients."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import strict_kernel
from streamopt.data.block import Floats
from streamopt.errors import SettingsError
from streamopt.model import formulas
from streamopt.model.losses import Loss
from streamopt.model.network import Layer, Matrix, Network

# Smaller slopes would become subnormal float32 numbers, which many processors handle slowly.
_NEGLIGIBLE = 1e-15


def check_trainable(loss: Loss | None, l1: object, intercept: bool) -> None:
    refuse(
        {
            "the zero-one loss, which has no gradient": loss and loss.kind == formulas.ZERO_ONE,
            "an l1 penalty: use l2": l1,
            "intercept=False, since every unit has a bias": not intercept,
        }
    )


def refuse(faults: dict[str, object]) -> None:
    for fault in (fault for fault, found in faults.items() if found):
        raise SettingsError(f"a network cannot be trained with {fault}")


def draw_weights(network: Network, layers: Sequence[Layer], variance: float) -> None:
    """Give every unit's sum a variance near 1, when the inputs' variances add up to `variance`."""
    for number, (weights, biases) in enumerate(layers):
        random = np.random.default_rng([network.seed, number])
        inputs = len(weights) / 2 if number else variance or 1.0
        if number < len(layers) - 1:  # Without biases, every bend would pass through the centre.
            biases[:] = random.uniform(-0.5, 0.5, len(biases))
        else:
            inputs *= 4
        weights[:] = random.standard_normal(weights.shape) / math.sqrt(inputs)


def losses_and_slopes(loss: Loss, y: Floats, raw: Floats) -> tuple[Floats, Floats]:
    """Each row's loss, and its slopes by `raw`, which has one column for each output."""
    if raw.shape[1] > 1 and loss.kind == formulas.LOGISTIC:
        losses, slopes = formulas.softmax_terms(y, raw)
        slopes[np.arange(len(y)), y.astype(np.intp)] -= 1
        return losses, slopes
    targets = y if raw.shape[1] == 1 else y[:, None] == np.arange(raw.shape[1])
    terms = formulas.pointwise_terms(loss.code, targets.ravel(), raw.ravel())
    losses, slopes, _ = terms.reshape(3, *raw.shape)
    return losses.sum(axis=1), slopes


def narrowed(slopes: Floats, dtype: Any) -> Matrix:
    """Slopes of about unit size, in the type that the network computes in."""
    return np.where(np.abs(slopes) < _NEGLIGIBLE, 0, slopes).astype(dtype, copy=False)


def slope_unit(loss: Loss, unit: float) -> float:
    """The size of the loss's slope when predictions are off by about `unit`."""
    return min(unit, loss.width) if loss.kind == formulas.HUBER else unit


def fill_gradient(
    gradient: Sequence[Layer], inputs: Sequence[Matrix], slopes: Sequence[Matrix]
) -> None:
    """Sum over the rows, given what goes into each layer and the slopes by its sums."""
    for layer, entering, leaving in zip(gradient, inputs, slopes, strict=True):
        np.matmul(entering.T, leaving, out=layer.weights)
        np.matmul(np.ones(len(leaving), leaving.dtype), leaving, out=layer.biases)


@strict_kernel
def add_sparse_gradient(
    gradient: Floats,
    starts: NDArray[np.int32],
    columns: NDArray[np.int32],
    values: Floats,
    slopes: Floats,
) -> None:
    """Add the transposed sparse rows times `slopes`, touching only the columns that they have."""
    for i in range(len(slopes)):
        for at in range(starts[i], starts[i + 1]):
            column, value = columns[at], values[at]
            for unit in range(slopes.shape[1]):
                gradient[column, unit] += value * slopes[i, unit]
