"""From the filters' scores for a row to their steps, and to how far each is trusted."""

import math

from streamopt.compiled import helper
from streamopt.data.block import Floats
from streamopt.model.formulas import LOGISTIC, SQUARED, LossCode, pointwise, softmax
from streamopt.online.auto.layout import (
    AMOUNTS,
    BLEND,
    CAUTION,
    CLASSES,
    COUNTS,
    CURVATURE,
    DAMPING,
    FAMILY,
    FILTERS,
    FORGET,
    INFORMATION,
    LEAD,
    LEAD_ROWS,
    LEAST_NOISE,
    LOSS,
    MEAN_CURVATURE,
    MEAN_ERROR,
    MEAN_LOSS,
    MEAN_WEIGHT,
    MEMORY,
    SCORE,
    SHARPNESS,
    SLOPE,
    SPREAD,
    STEP,
    STEPS,
    STIFFNESS,
    TEMPER,
    TRUST,
    WORK,
    Bank,
    Extras,
)
from streamopt.online.auto.upkeep import MOST_SHRINKAGE
from streamopt.online.loops import span
from streamopt.online.rows import TINY
from streamopt.vectors import Pointer, Vector, clip, load4, shifted, store, total, vector4

# The least share of trust that returns to the losing filters on each row.
_LEAST_SHARE = 1e-5
# How far, in nats, the first filter may fall behind another before it forgets.
_MOST_LEAD = 15.0
_ROWS_PER_WEIGHT = 20  # It must have seen this many before it is held to that.
_FAR_WRONG = 8.0  # a loss
_LARGEST_LOG = 200.0


@helper
def temper(bank: Bank) -> Vector:
    """What scales each filter's score. An unsure classifier should not give extreme odds."""
    spread = load4(bank.work, SPREAD)
    for output in span(1, bank.outputs):
        spread = spread + load4(bank.work, output * WORK + SPREAD)
    sharpness = vector4(bank.values[SHARPNESS], 1.0, 1.0, 1.0)
    caution = load4(bank.values, CAUTION) * (sharpness * sharpness) * (1 / bank.outputs)
    return sharpness / math.sqrt(1.0 + spread * caution)


@helper
def rough_logistic(y: float, z: Vector) -> tuple[Vector, Vector, Vector]:
    """The logistic loss for all filters at once, as precisely as steering them needs.

    Four exact ones would take a third of a row's time. Reported losses never come from here.
    """
    t = min(abs(z), 40.0) * (1 / 64)
    odds = (1.0 + t) + t * t * ((0.5 + t * (1 / 6)) + t * t * (1 / 24))
    for _ in range(6):
        odds = odds * odds
    smaller, s = 1.0 / (1.0 + odds), 1.0 / (1.0 + 2.0 * odds)
    loss = max(z, 0.0) - z * y + s * (2.0 + s * s * (2 / 3 + s * s * 0.44))
    side = math.copysign(0.5, z)
    return loss, (side + (0.5 - y)) - smaller * (side * 2.0), smaller - smaller * smaller


@helper
def assess(bank: Bank, code: LossCode, y: float, chances: Floats, extras: Extras) -> None:
    """Each filter's loss, slopes and curvatures. STIFFNESS is the curvature that limits a step."""
    work, outputs = bank.work, bank.outputs
    if outputs == 1 and (code.kind == LOGISTIC or code.kind == SQUARED):
        z = load4(work, SCORE)
        if code.kind == LOGISTIC:
            losses, slopes, curvatures = rough_logistic(y, z)
        else:
            losses, slopes, curvatures = (z - y) * (z - y) * 0.5, z - y, vector4(1.0, 1.0, 1.0, 1.0)
        store(work, LOSS, losses)
        store(work, SLOPE, slopes)
        store(work, CURVATURE, curvatures)
        store(work, STIFFNESS, curvatures)
    elif code.kind == LOGISTIC:
        for member in span(0, FILTERS):
            _assess_softmax(y, shifted(work, member), chances)
    elif extras is not None:
        for member in span(0, FILTERS):
            own, loss = shifted(work, member), 0.0
            for k in span(0, outputs):
                target = y if outputs == 1 else 1.0 * (k == y)
                loss += _assess_one(bank.values, code, target, shifted(own, k * WORK))
            own[LOSS] = loss


@helper
def _assess_softmax(y: float, work: Pointer, chances: Floats) -> None:
    for k in span(0, len(chances)):
        chances[k] = work[k * WORK + SCORE]
    work[LOSS] = softmax(chances, int(y), chances)
    for k in span(0, len(chances)):
        own, chance = shifted(work, k * WORK), chances[k]
        own[SLOPE] = chance - (k == y)
        own[CURVATURE] = own[STIFFNESS] = chance * (1 - chance)


@helper
def _assess_one(values: Pointer, code: LossCode, y: float, own: Pointer) -> float:
    """Where a loss is flat or steep, the chord to its minimum stands in for its curvature."""
    z, family = own[SCORE], values[FAMILY]
    loss, slope, curvature = pointwise(code, y, min(z, _LARGEST_LOG) if family == COUNTS else z)
    stiffness = curvature
    if family == COUNTS:
        distance = math.log(abs(y) + 0.5) - z
        stiffness = abs(slope) / max(abs(distance), 2.0)
        if abs(distance) < 2:
            stiffness = max(stiffness, curvature)
        # A score far too high says little, however steep the loss is there.
        curvature = min(max(curvature, 0.0), 8 * (abs(y) + 0.5))
    else:
        distance = abs(z - y) if family == AMOUNTS else abs(loss) / (abs(slope) + TINY)
        chord = abs(slope) / max(distance, 2 * values[MEAN_ERROR], TINY)
        stiffness = curvature = max(curvature, chord)
    own[SLOPE], own[CURVATURE], own[STIFFNESS] = slope, curvature, stiffness
    return loss


@helper
def follow(mean: float, value: float, rate: float) -> float:
    """A step of a running mean that one wild value cannot run away with."""
    return mean + rate * ((min(value, 50 * mean) if mean > 0 else value) - mean)


@helper
def weigh(bank: Bank, y: float, weight: float) -> tuple[float, float]:
    """The row's weight beside a typical row's, and what turns its loss into evidence.

    Variances are in units of the noise, so neither the weights' nor the target's scale matters.
    """
    values, work = bank.values, bank.work
    values[STEPS] += 1
    rate = 1 / values[STEPS]
    values[MEAN_WEIGHT] += (weight - values[MEAN_WEIGHT]) * rate
    share = weight / values[MEAN_WEIGHT]
    if values[FAMILY] == CLASSES:
        return share, share
    trust, rate = load4(values, TRUST), max(min(3 * rate, 1.0), 0.02)
    usual = values[MEAN_CURVATURE] if values[MEAN_CURVATURE] > 0 else 1.0
    curvature = total(trust * load4(work, CURVATURE))
    values[MEAN_CURVATURE] = follow(values[MEAN_CURVATURE], curvature, rate)
    values[MEAN_LOSS] = follow(values[MEAN_LOSS], abs(total(trust * load4(work, LOSS))), rate)
    if values[FAMILY] == COUNTS:
        return share, share / max(usual, 1.0)
    error = abs(total(trust * load4(work, SCORE)) - y)
    values[MEAN_ERROR] = follow(values[MEAN_ERROR], error, rate)
    return share, share / usual


@helper
def plan_step(bank: Bank, output: int, tempering: Vector, evidence: float) -> None:
    work = shifted(bank.work, output * WORK)
    chord = vector4(0.0, 0.0, 0.0, 0.0)
    if bank.values[FAMILY] == CLASSES and bank.work[LOSS] > _FAR_WRONG:
        # Far out on the loss's straight part, a row pulls with full force however unsure the first
        # filter is. Tempered, wild values that contradict a weight would never be heeded.
        share = vector4(min(bank.work[LOSS] / _FAR_WRONG - 1, 1.0), 0.0, 0.0, 0.0)
        tempering = tempering + (load4(bank.values, TEMPER) - tempering) * share
        chord = abs(load4(work, SLOPE)) * share * (1 / bank.work[LOSS])
    spread, once = load4(work, SPREAD), tempering * evidence
    stiffness = (load4(work, STIFFNESS) + chord) * (once * tempering)
    curvature = (load4(work, CURVATURE) + chord) * (once * tempering)
    # Only a row of ordinary weight may take an undamped step.
    damping = max(load4(bank.values, DAMPING), 1.0 if evidence > 2 else 0.0)
    store(work, STEP, load4(work, SLOPE) * once / (1.0 + spread * damping * stiffness))
    store(work, INFORMATION, curvature * MOST_SHRINKAGE / (1.0 + spread * curvature))


@helper
def retrust(bank: Bank, tempering: Vector, share: float, weights: float) -> None:
    """Move trust toward the filters that did best, always leaving the others a way back."""
    values, work = bank.values, bank.work
    least = min(min(work[LOSS], work[LOSS + 1]), min(work[LOSS + 2], work[LOSS + 3]))
    nats = share / max(2 * values[MEAN_LOSS] * (values[FAMILY] != CLASSES), values[LEAST_NOISE])
    # (1 + e/8)⁻⁸ is exp(−e) with a softer tail, so that one row cannot decide everything.
    odds = 1.0 / (1.0 + min((load4(work, LOSS) - least) * (nats / 8), 100.0))
    odds = odds * odds
    odds = odds * odds
    trust = load4(values, TRUST) * (odds * odds)
    returned = max(1 / (values[STEPS] + 1), _LEAST_SHARE)
    trust = trust * ((1 - returned) / total(trust)) + returned / FILTERS
    usual = load4(values, TEMPER)
    usual = usual + (tempering - usual) * max(1 / values[STEPS], 0.05)
    store(values, TRUST, trust)
    store(values, TEMPER, usual)
    store(values, BLEND, trust * usual)
    values[MEMORY] += 1
    if values[MEMORY] > _ROWS_PER_WEIGHT * weights:
        _watch_first(values, clip((work[LOSS] - load4(work, LOSS)) * nats, 3.0))


@helper
def _watch_first(values: Pointer, behind: Vector) -> None:
    """The first filter assumes no drift. When another pulls well ahead, tell it to forget."""
    lead = max(load4(values, LEAD) + behind, 0.0)
    store(values, LEAD, lead)
    store(values, LEAD_ROWS, (load4(values, LEAD_ROWS) + 1.0) * min(lead * (1 / TINY), 1.0))
    if total(max(lead - _MOST_LEAD, 0.0)) > 0:
        kept = values[MEMORY] / 2
        for member in span(0, FILTERS):
            if values[LEAD + member] > _MOST_LEAD:
                kept = min(kept, values[LEAD_ROWS + member] / 8)
            values[LEAD + member] = values[LEAD_ROWS + member] = 0.0
        values[FORGET], values[MEMORY] = values[MEMORY] / kept, kept
        # Its record no longer says how it will do, so it gets a fresh hearing.
        store(values, TRUST, load4(values, TRUST) * 0.9 + vector4(0.1, 0.0, 0.0, 0.0))
