"""A sum of vectors that comes out the same to the bit in any order and any grouping.

Every float is cut into base-2³² digits at fixed places. Each element of the sum keeps the three
highest places that any of its terms has reached, and adds up the digits there. Those additions
are exact for up to two million terms, so their order cannot matter; what is dropped lies at least
64 bits below the largest term. This is the binned summation of Demmel and Nguyen.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import helper, strict_kernel
from streamopt.data.block import Floats

_BASE = 2.0**32
_UNITS = np.ldexp(1.0, 32 * np.arange(64) - 1022)  # What a digit is worth at each place.
_PER_UNIT = 1.0 / _UNITS


class Total:
    """Holds, for each element, its highest place and the digit sums from there downwards."""

    def __init__(self) -> None:
        self._state: Floats | None = None

    def add(self, term: Floats) -> None:
        if self._state is None:
            self._state = np.zeros((len(term), 4))
        if term.shape != self._state.shape[:1] or term.dtype != np.float64:
            raise ValueError("every shard must give a flat float64 array of the same length")
        _add(self._state, term.view(np.int64), term)

    def merge(self, other: "Total") -> None:
        """Take in another total, which must not be used again."""
        if self._state is None:
            self._state = other._state
        elif other._state is not None:
            if other._state.shape != self._state.shape:
                raise ValueError("every shard must give a flat float64 array of the same length")
            _merge(self._state, other._state)

    def value(self) -> Floats:
        assert self._state is not None
        place, high, middle, low = self._state.T
        with np.errstate(over="ignore"):
            value: Floats = (high + (middle + low / _BASE) / _BASE) * _UNITS[place.astype(np.intp)]
        return value


@helper
def _lift(state: Floats, j: int, place: float) -> None:
    for _ in range(min(int(place - state[j, 0]), 3)):
        state[j, 3] = state[j, 2]
        state[j, 2] = state[j, 1]
        state[j, 1] = 0.0
    state[j, 0] = max(state[j, 0], place)


@strict_kernel
def _add(state: Floats, bits: NDArray[np.int64], term: Floats) -> None:
    for j in range(len(term)):
        if term[j] == 0.0:
            continue
        place = float(max(((bits[j] >> 52) & 2047) - 1, 0) >> 5)
        if place > state[j, 0]:
            _lift(state, j, place)
        if not math.isfinite(term[j]):
            state[j, 1] += term[j]
            continue
        rest = term[j] * _PER_UNIT[int(state[j, 0])]
        for k in range(1, 4):
            digit = float(int(rest))
            state[j, k] += digit
            rest = (rest - digit) * _BASE


@strict_kernel
def _merge(state: Floats, other: Floats) -> None:
    for j in range(len(state)):
        _lift(state, j, other[j, 0])
        gap = int(state[j, 0] - other[j, 0])
        for k in range(1 + gap, 4):
            state[j, k] += other[j, k - gap]
