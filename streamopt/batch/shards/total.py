"""A sum of vectors that comes out the same to the bit in any order and any grouping.

Every float is cut into base-2³² digits at fixed places. Each element of the sum keeps the three
highest places that any of its terms has reached, and adds up the digits there. Those additions
are exact for up to two million terms, so their order cannot matter; what is dropped lies at least
64 bits below the largest term. This is the binned summation of Demmel and Nguyen.
"""

from typing import Any

import numpy as np

from streamopt.compiled import helper, strict_kernel
from streamopt.data.block import Floats
from streamopt.vectors import Pointer, pointer, shifted

_BASE = 2.0**32
_WAITING = 8
# Digits are kept for this many elements at a time, which fit the first-level cache, in four
# lines: what a digit of the highest place is worth, and the three sums from there downwards.
_RUN = 120
_HIGH, _MIDDLE, _LOW = _RUN, 2 * _RUN, 3 * _RUN
_NOWHERE = np.empty(0)


class Total:
    """A few terms wait, unchanged, and are cut together, so most sums never store their digits."""

    def __init__(self) -> None:
        self._length: int | None = None
        self._terms: list[Floats] = []
        self._digits: Floats | None = None

    def add(self, term: Floats) -> None:
        self._expect(len(term) if term.ndim == 1 and term.dtype == np.float64 else -1)
        if len(self._terms) == _WAITING:
            self._settle()
        self._terms.append(term if term.flags.carray else term.copy())

    def merge(self, other: "Total") -> None:
        """Take in another total, which must not be used again."""
        if other._digits is not None:
            self._expect(other._length)
            digits = np.require(other._digits, requirements=("C", "A", "W"))
            if self._digits is None:
                self._digits = digits
            else:
                _merge(self._digits, digits)
        for term in other._terms:
            self.add(term)

    def value(self) -> Floats:
        """The sum, after which the total must not be used again."""
        assert self._length is not None
        value = np.empty(self._length)
        self._cut(np.zeros((1, 4, _RUN)) if self._digits is None else self._digits, value)
        return value

    def __getstate__(self) -> dict[str, Any]:
        """Whichever is smaller travels: the terms or their digits."""
        if self._terms and (self._digits is not None or len(self._terms) > 4):
            self._settle()
        return vars(self)

    def _expect(self, length: int | None) -> None:
        if length == -1 or self._length not in (None, length):
            raise ValueError("every shard must give a flat float64 array of the same length")
        self._length = length

    def _settle(self) -> None:
        if self._digits is None:
            self._digits = np.zeros((len(self._terms[0]) // _RUN + 1, 4, _RUN))
        self._cut(self._digits, _NOWHERE)
        self._terms = []

    def _cut(self, digits: Floats, value: Floats) -> None:
        terms = (*self._terms, *[_NOWHERE] * (_WAITING - len(self._terms)))
        _add(terms, self._length or 0, digits, value, np.empty(_RUN))


@strict_kernel
def _add(
    terms: tuple[Floats, ...], length: int, digits: Floats, value: Floats, spare: Floats
) -> None:
    """With a `value` to fill, the digits are used up, and one run can serve for all."""
    for start in range(0, length, _RUN):
        run = shifted(pointer(digits), start // _RUN % len(digits) * 4 * _RUN)
        count, scales = min(_RUN, length - start), pointer(spare)
        for j in range(count):
            scales[j] = run[j]
        for term in terms:
            numbers = shifted(pointer(term), start)
            for j in range(count if len(term) else 0):
                scales[j] = _higher_unit(scales[j], numbers[j])
        for j in range(count):
            _lift(run, j, scales[j])
            scales[j] = 1 / scales[j]
        for term in terms:
            numbers = shifted(pointer(term), start)
            for j in range(count if len(term) else 0):
                _add_digits(run, j, numbers[j] * scales[j])
        sums = shifted(pointer(value), start)
        for j in range(count if len(value) else 0):
            fraction = (run[_MIDDLE + j] + run[_LOW + j] / _BASE) / _BASE
            sums[j] = (run[_HIGH + j] + fraction) * run[j]
            run[j] = 0.0  # Any term's place is higher, so these digits will be dropped.


@strict_kernel
def _merge(digits: Floats, other: Floats) -> None:
    for start in range(0, digits.size, 4 * _RUN):
        run, more = shifted(pointer(digits), start), shifted(pointer(other), start)
        for j in range(_RUN):
            unit = max(run[j], more[j])
            _lift(run, j, unit)
            _lift(more, j, unit)
        for j in range(_HIGH, 4 * _RUN):
            run[j] += more[j]


@helper
def _higher_unit(unit: float, number: float) -> Any:
    """What the number's highest digit is worth, or `unit` if that is more."""
    exponent: Any = np.float64(number).view(np.int64) >> 52 & 2047
    own = np.int64((max(exponent - 1, 0) & ~31) + 1 << 52).view(np.float64)
    return max(own, unit) + 0.0  # The sum keeps the compiler from a conditional store: it is slow.


@helper
def _lift(run: Pointer, j: int, unit: float) -> None:
    was, high, middle, low = run[j], run[_HIGH + j], run[_MIDDLE + j], run[_LOW + j]
    for _ in range(3):
        if was < unit:
            was, high, middle, low = was * _BASE, 0.0, high, middle
    run[j], run[_HIGH + j], run[_MIDDLE + j], run[_LOW + j] = unit, high, middle, low


@helper
def _add_digits(run: Pointer, j: int, scaled: float) -> None:
    high = np.trunc(scaled)
    rest = (scaled - high) * _BASE if abs(scaled) < _BASE else 0.0  # It may be infinite.
    middle = np.trunc(rest)
    run[_HIGH + j] += high
    run[_MIDDLE + j] += middle
    run[_LOW + j] += np.trunc((rest - middle) * _BASE)
