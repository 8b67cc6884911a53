"""Each loss formula, once, for the batch and the online kernels.

A formula maps a target `y` and a raw prediction `z` to the loss and its first two derivatives
in `z`. With two classes, `y` is 0 or 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamopt.compiled import helper, kernel
from streamopt.data.block import Floats
from streamopt.model.elementary import exp_of_negative, log1p_of_fraction

Terms = tuple[float, float, float]

SQUARED, LOGISTIC, HINGE, POISSON, HUBER, ZERO_ONE, CUSTOM = range(7)


class LossCode(NamedTuple):
    """A loss as plain numbers, so that one cached kernel serves every loss."""

    kind: int
    width: float = 0.0  # of the quadratic part of Huber's loss or of a smoothed hinge
    address: int = 0  # of a user's compiled formula, valid in this process only


@helper
def logistic(y: float, z: float) -> Terms:
    odds = exp_of_negative(-abs(z))
    larger = 1 / (1 + odds)
    smaller = odds * larger
    value = ((z if z > 0 else 0.0) - y * z) + log1p_of_fraction(odds)
    slope = (1 - y) - smaller if z > 0 else smaller - y
    return value, slope, smaller * larger


@helper
def _huber(residual: float, width: float) -> Terms:
    clipped = max(-width, min(width, residual))
    return clipped * (residual - clipped / 2), clipped, 1.0 if abs(residual) <= width else 0.0


@helper
def _hinge(y: float, z: float, width: float) -> Terms:
    sign = 2 * y - 1
    shortfall = 1 - sign * z
    if shortfall <= 0:
        return 0 * z, 0.0, 0.0  # The product lets an infinite prediction show as NaN.
    if shortfall < width:
        share = shortfall / width
        return shortfall * share / 2, -sign * share, 1 / width
    return shortfall - width / 2, -sign, 0.0


@helper
def _poisson(y: float, z: float) -> Terms:
    """Half the deviance, which is zero for a perfect prediction."""
    mean = math.exp(z)
    return (mean - y) + y * ((math.log(y) if y > 0 else 0.0) - z), mean - y, mean


@intrinsic  # type: ignore[untyped-decorator]
def _call_custom(typing_context: Any, address: Any, y: Any, z: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        terms = cgutils.alloca_once(builder, ir.ArrayType(double, 3))
        formula = ir.FunctionType(ir.VoidType(), [double, double, double.as_pointer()])
        target = builder.inttoptr(arguments[0], formula.as_pointer())
        builder.call(target, [*arguments[1:], builder.bitcast(terms, double.as_pointer())])
        return builder.load(terms)

    return types.UniTuple(types.float64, 3)(types.int64, types.float64, types.float64), generate


@helper
def pointwise(code: LossCode, y: float, z: float) -> Terms:
    """The loss, its slope and its curvature."""
    if code.kind == LOGISTIC:
        return logistic(y, z)
    if code.kind == SQUARED:
        return (z - y) * (z - y) / 2, z - y, 1.0
    if code.kind == HINGE:
        return _hinge(y, z, code.width)
    if code.kind == POISSON:
        return _poisson(y, z)
    if code.kind == HUBER:
        return _huber(z - y, code.width)
    if code.kind == ZERO_ONE:
        return 0 * z + (1.0 if (z > 0) != (y > 0) else 0.0), 0.0, 0.0
    terms: Terms = _call_custom(code.address, y, z)
    return terms


@helper
def softmax(z: Floats, y: int, p: Floats) -> float:
    """Fill `p` (which may be `z`) with one row's probabilities; return the loss for class `y`."""
    top, own = z[0], z[y]
    for k in range(1, len(z)):
        top = max(top, z[k])
    total = 0.0
    for k in range(len(z)):
        p[k] = exp_of_negative(z[k] - top)
        total += p[k]
    for k in range(len(z)):
        p[k] *= 1 / total
    return float(math.log(total) + (top - own))


@kernel
def _fill_pointwise(code: LossCode, y: Floats, z: Floats, terms: Floats) -> None:
    for i in range(len(y)):
        terms[0, i], terms[1, i], terms[2, i] = pointwise(code, y[i], z[i])


@kernel
def _fill_softmax(y: Floats, z: Floats, losses: Floats) -> None:
    for i in range(len(y)):
        losses[i] = softmax(z[i], int(y[i]), z[i])


def pointwise_terms(code: LossCode, y: Floats, z: Floats) -> Floats:
    """Losses, slopes and curvatures of many rows, as the three rows of an array."""
    terms = np.empty((3, len(y)))
    _fill_pointwise(code, np.array(y, float), np.array(z, float), terms)
    return terms


def softmax_terms(y: Floats, z: Floats) -> tuple[Floats, Floats]:
    """Losses and class probabilities of many rows."""
    losses, probabilities = np.empty(len(y)), np.array(z, float, order="C")
    _fill_softmax(np.array(y, float), probabilities, losses)
    return losses, probabilities
