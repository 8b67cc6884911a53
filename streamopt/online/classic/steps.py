"""How each classic rule moves one weight. The formulas serve single floats and vectors alike."""

import math

from streamopt.compiled import helper
from streamopt.online.rows import TINY
from streamopt.vectors import Pointer, Vector, clip

SGD, MOMENTUM, ADAGRAD, ADAM, FTRL = range(5)

# A weight's fields. FIRST is a velocity, FTRL's linear term, or how far averaging lags the weight.
# SECOND gathers squared gradients.
WEIGHT, GRADIENT, FIRST, SECOND, FIELDS = range(5)
# A sparse feature's header: the clock and the step count when it last moved, whether it is waiting
# for the end of a mini-batch, and the sum of its squared values.
LAST_CLOCK, LAST_STEP, WAITING, ENERGY, HEADER = range(5)
# Settings, then running values. BETA is the momentum, and EPSILON is also FTRL's smoothing.
(
    KIND, BASE_RATE, IS_GUARDED, POWER, HORIZON, BETA, DECAY, EPSILON, BATCH_SIZE, IS_AVERAGED,
    L1, L2, IS_AMOUNT, IS_COUNT, LARGEST_RATIO,
    ROWS, STEPS, CLOCK, RATE, FIRST_BIAS, SECOND_BIAS, MEAN_WEIGHT, LEVEL, MEAN_TARGET, SPREAD,
    LARGEST_TARGET, IN_BATCH, WAITING_COUNT, VALUES,
) = range(29)  # fmt: skip


@helper
def _gain(values: Pointer, second: Vector) -> Vector:
    """What multiplies the rate for this weight, and so for its penalty."""
    if values[KIND] == ADAGRAD or values[KIND] == ADAM:
        return 1.0 / (math.sqrt(second * (1 / (1 - values[SECOND_BIAS]))) + values[EPSILON])
    return second * 0.0 + (1 / (1 - values[BETA]) if values[KIND] == MOMENTUM else 1.0)


@helper
def descend(
    values: Pointer, weight: Vector, gradient: Vector, first: Vector, second: Vector
) -> tuple[Vector, Vector, Vector]:
    """One step, without the penalty."""
    kind, rate, beta = values[KIND], values[RATE], values[BETA]
    if kind == SGD:
        return weight - gradient * rate, first, second
    if kind == MOMENTUM:
        first = first * beta + gradient
        return weight - first * rate, first, second
    if kind == FTRL:
        grown = second + gradient * gradient
        first = first + gradient * rate - (math.sqrt(grown) - math.sqrt(second)) * weight
        return weight, first, grown
    direction = gradient
    if kind == ADAM:
        first = first * beta + gradient * (1 - beta)
        second = second * values[DECAY] + gradient * gradient * (1 - values[DECAY])
        direction = first * (1 / (1 - values[FIRST_BIAS]))
    else:
        second = second + gradient * gradient
    return weight - direction * _gain(values, second) * rate, first, second


@helper
def leader(values: Pointer, first: Vector, second: Vector, l1: Vector, l2: Vector) -> Vector:
    """FTRL's weight, which minimises all the steps' linear losses and penalties."""
    reach = values[RATE] * values[STEPS]
    return (clip(first, l1 * reach) - first) / (math.sqrt(second) + values[EPSILON] + l2 * reach)


@helper
def penalized(values: Pointer, weight: Vector, second: Vector, l1: Vector, l2: Vector) -> Vector:
    """One step's penalty, in the implicit form, which no strength makes unstable."""
    rate = _gain(values, second) * values[RATE]
    return (weight - clip(weight, l1 * rate)) / (l2 * rate + 1.0)


@helper
def steps_weight(steps: float) -> float:
    """The total weight in the average of so many steps."""
    return steps * (steps + 1) / 2


@helper
def settled(values: Pointer, record: Pointer, at: int) -> tuple[float, float]:
    """A sparse weight and its FIRST, after the penalties of the steps that passed it by.

    Each step divides |w| + l1/l2 by 1 + rate·l2, and the clock adds up the logarithms of those.
    """
    weight, first, l1, l2 = record[at + WEIGHT], record[at + FIRST], values[L1], values[L2]
    if values[KIND] == FTRL:
        return leader(values, first, record[at + SECOND], l1, l2), first
    if weight == 0 or l1 + l2 == 0:
        return weight, first
    time = (values[CLOCK] - record[LAST_CLOCK]) * _gain(values, record[at + SECOND])
    force = l1 + l2 * abs(weight)
    lost = min(force * (-math.expm1(-l2 * time) / l2 if l2 > 0 else time), abs(weight))
    change = -math.copysign(lost, weight)
    if values[IS_AVERAGED]:  # Date the change halfway through the time that it took.
        taken = (values[STEPS] - record[LAST_STEP]) * lost / (force * time + TINY)
        first += steps_weight(record[LAST_STEP] + taken / 2 - 0.5) * change
    return weight + change, first


@helper
def shown(values: Pointer, weight: Vector, first: Vector) -> Vector:
    """The weight that predictions use."""
    lag = 1 / max(steps_weight(values[STEPS]), 1.0) if values[IS_AVERAGED] else 0.0
    return weight - first * lag
