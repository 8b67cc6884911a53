"""exp and log1p on the ranges that losses need.

The C library's versions are calls, which stop a loop from vectorising. These are branch-free
arithmetic, good to a few units in the last place.
"""

import math

import numpy as np

from streamopt.compiled import helper

_LOG2_E = 1 / math.log(2)
_LN2 = math.log(2)
# ln 2 in two parts; the first has few bits, so its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469057e-4
# Adding this rounds to a whole number and leaves it, biased as an exponent, in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023


@helper
def exp_of_negative(x: float) -> float:
    """exp(x) for x ≤ 0, and about 1e-87 wherever the true value is smaller."""
    x = -200.0 if x < -200.0 else x
    shifted = x * _LOG2_E + _ROUNDER
    exponent = shifted - _ROUNDER
    r = (x - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    # The Taylor series, in groups that a processor can work on side by side.
    low = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    series = (low + r4 * middle) + r4 * r4 * (high + r4 * (1 / 479001600))
    power_of_two = np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)
    return series * power_of_two


@helper
def log1p_of_fraction(x: float) -> float:
    """log(1 + x) for 0 ≤ x ≤ 1, as twice an inverse hyperbolic tangent."""
    halve = x > 0.41421356
    s = (x - 1 if halve else x) / (x + 3 if halve else x + 2)
    kept = s if abs(s) > 1e-20 else 0.0  # Powers of less would be subnormal, which is slow.
    t = kept * kept
    t2 = t * t
    t4 = t2 * t2
    low = (2 + t * (2 / 3)) + t2 * (2 / 5 + t * (2 / 7))
    middle = (2 / 9 + t * (2 / 11)) + t2 * (2 / 13 + t * (2 / 15))
    series = low + t4 * (middle + t4 * (2 / 17 + t * (2 / 19)))
    return s * series + (_LN2 if halve else 0.0)
