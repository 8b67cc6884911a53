"""Two settings that the rows decide: the size of the weights, and how fast they drift."""

from streamopt.compiled import helper
from streamopt.online.auto.judging import follow
from streamopt.online.auto.layout import (
    DRIFT,
    FIRMNESS,
    LEAST_DRIFT,
    MEAN_HINT,
    SCORE,
    SHARPNESS,
    SLOPE,
    SLOW,
    STEPS,
    WORK,
    Bank,
)
from streamopt.online.loops import span
from streamopt.online.rows import TINY
from streamopt.vectors import clip, shifted

# Row t counts as t to this power in the firmness, so early rows do not pin the sharpness down.
_RECENCY = 3.0
_PRIOR_FIRMNESS = 30.0
_LEAST_SHARPNESS, _MOST_SHARPNESS = 0.3, 100.0
# The drift's relative change for a hint of the usual size, and the mean hint that counts as none.
_DRIFT_STEP, _DRIFT_SLACK = 0.005, 0.05
_DRIFT_RANGE = 200.0


@helper
def sharpen(bank: Bank, offset: float, share: float) -> None:
    """Take a Newton step on the factor that multiplies all of the first filter's weights.

    A filter grows sure of its weights while they are small, and then can only creep. The factor
    makes up for that when classes separate well, or when heavy tails inflate a column's scale.
    """
    values, slope = bank.values, 0.0
    for output in span(0, bank.outputs):
        work = shifted(bank.work, output * WORK)
        slope += work[SLOPE] * (work[SCORE] - offset)
    slope = clip(slope * share, 1e3)
    kept = values[STEPS] / (values[STEPS] + _RECENCY)
    values[FIRMNESS] = values[FIRMNESS] * kept + slope * slope
    sharpness = values[SHARPNESS] * (1 - slope / (values[FIRMNESS] + _PRIOR_FIRMNESS))
    values[SHARPNESS] = min(max(sharpness, _LEAST_SHARPNESS), _MOST_SHARPNESS)


@helper
def match_drift(bank: Bank) -> None:
    """Raise the slow filter's drift while the fast filter foresees its errors, or else lower it.

    At the right drift, nothing that is known before a row says which way its error will go.
    """
    values, hint = bank.values, 0.0
    for output in span(0, bank.outputs):
        slow = shifted(bank.work, output * WORK + SLOW)
        hint += slow[SLOPE] * (slow[SCORE] - slow[SCORE + 1])
    hint = clip(hint, 1e300)
    values[MEAN_HINT] = follow(values[MEAN_HINT], abs(hint), max(1 / values[STEPS], 0.02))
    change = _DRIFT_STEP * (clip(hint / (values[MEAN_HINT] + TINY * TINY), 4.0) - _DRIFT_SLACK)
    drift, least = values[DRIFT + SLOW] * (1 + change), values[LEAST_DRIFT]
    values[DRIFT + SLOW] = min(max(drift, least), _DRIFT_RANGE * least)
