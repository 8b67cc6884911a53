"""What the splitting kernels read bytes with: numbers, correctly rounded, and runs of text.

These take addresses, because passing a helper an array counts references for every cell.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, int64, uint8, uint64, void
from numba.extending import intrinsic

from streamopt.compiled import helper

# Unsigned places spare numba its checks for negative indexes.
ONE, WORD = np.uint64(1), np.uint64(16)
_TEN, _DIGIT_ZERO, _EXACT = (np.uint64(n) for n in (10, ord("0"), 2**53))
_MINUS, _PLUS, _LOWER_E = b"-+e"
_SIGNS = np.array([1.0, -1.0])  # A look-up, since a branch would be mispredicted.
_LAST_POWER = 22
_EXACT_POWERS = np.array([float(10**n) for n in range(_LAST_POWER + 1)])
_BYTE = ir.IntType(8)
_WORD = ir.VectorType(_BYTE, int(WORD))


def _load(build: Any, address: Any, type_: Any) -> Any:
    return build.load(build.inttoptr(address, type_.as_pointer()), align=1)


@intrinsic  # type: ignore[untyped-decorator]
def byte(context: Any, address: Any) -> Any:
    return uint8(uint64), lambda _, build, __, args: _load(build, args[0], _BYTE)


@intrinsic  # type: ignore[untyped-decorator]
def copy_word(context: Any, to: Any, source: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, args: Any) -> None:
        to = build.inttoptr(args[0], _WORD.as_pointer())
        build.store(_load(build, args[1], _WORD), to, align=1)

    return void(uint64, uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def text_in_word(context: Any, address: Any, end: Any) -> Any:
    """How many of WORD bytes come before the first `end`, backslash or control character."""

    def generate(context: Any, build: Any, signature: Any, args: Any) -> Any:
        word, first = _load(build, args[0], _WORD), ir.IntType(32)(0)
        ends = build.insert_element(_WORD(None), build.trunc(args[1], _BYTE), first)
        ends = build.shuffle_vector(ends, ends, ir.VectorType(first.type, _WORD.count)(None))
        stops = build.icmp_unsigned("<", word, _WORD(ord(" ")))
        for others in (ends, _WORD(ord("\\"))):
            stops = build.or_(stops, build.icmp_unsigned("==", word, others))
        bits = build.bitcast(stops, ir.IntType(_WORD.count))
        return build.zext(build.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))

    return uint64(uint64, int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _fused_multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    return float64(float64, float64, float64), lambda _, builder, __, args: builder.fma(*args)


@helper
def _digits(at: Any, value: Any) -> tuple[Any, Any]:
    digit = np.uint64(byte(at)) - _DIGIT_ZERO
    while digit < _TEN:
        value = value * _TEN + digit
        at += ONE
        digit = np.uint64(byte(at)) - _DIGIT_ZERO
    return at, value


@helper
def _scaled(digits: Any, exponent: Any) -> Any:
    """digits · 10^exponent, correctly rounded, or NaN where that is not certain."""
    size = abs(exponent)
    if size > _LAST_POWER or (exponent > 0 and digits > _EXACT):
        return np.nan
    power, high = _EXACT_POWERS[np.uint64(size)], np.float64(digits)
    if digits <= _EXACT:  # Both operands are exact, so one operation rounds correctly.
        return high * power if exponent > 0 else high / power
    quotient = high / power
    low = np.float64(np.int64(digits - np.uint64(high)))
    rest = (_fused_multiply_add(-quotient, power, high) + low) / power
    below, above = quotient + rest * (1 - 1e-9), quotient + rest * (1 + 1e-9)
    return below if below == above else np.nan


@helper
def number(start: Any, decimal: Any) -> tuple[Any, Any]:
    """Where the number at `start` ends, and its value or NaN."""
    is_negative = byte(start) == _MINUS
    start += np.uint64(is_negative)
    at, digits = _digits(start, np.uint64(0))
    count, exponent = np.int64(at - start), np.int64(0)
    if byte(at) == decimal:
        start = at + ONE
        at, digits = _digits(start, digits)
        exponent = -np.int64(at - start)
        if count == 1 and byte(start - ONE - ONE) == _DIGIT_ZERO:
            count = np.int64(0)
            while byte(start) == _DIGIT_ZERO and at - start > ONE:
                start += ONE
        count += np.int64(at - start)
    if byte(at) | 32 == _LOWER_E:
        sign = byte(at + ONE)
        start = at + ONE + np.uint64((sign == _MINUS) | (sign == _PLUS))
        at, power = _digits(start, np.uint64(0))
        exponent += -np.int64(power) if sign == _MINUS else np.int64(power)
        count = count if 0 < at - start < 4 else np.int64(0)
    value = _scaled(digits, exponent) if 0 < count < 20 else np.nan
    return at, value * _SIGNS[np.uint64(is_negative)]
