"""Kernels for delimited text: skipping plainly quoted lines, and splitting plain lines.

Splitting here is much quicker than Arrow's reader, because numbers go straight to
their place in a row-major matrix. Whatever is not plain is left to the general readers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, uint8, uint64, void
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamopt.compiled import helper, strict_kernel
from streamopt.data.block import Floats

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

SKIPPED, NUMBER, TEXT = range(3)
WORD = 8

_QUOTE, _NEWLINE, _RETURN, _SPACE, _MINUS, _PLUS, _LOWER_E = b'"\n\r -+e'
_FIELD_START, _AFTER_SPACE, _BARE, _QUOTED, _CLOSED = range(5)
# Unsigned places spare numba its checks for negative indexes.
_ONE, _TEN, _DIGIT_ZERO, _EXACT = (np.uint64(n) for n in (1, 10, ord("0"), 2**53))
_SIGNS = np.array([1.0, -1.0])  # A look-up, since a branch would be mispredicted.
_EXACT_POWERS = np.array([float(10**n) for n in range(23)])


@strict_kernel
def first_odd_line(data: Bytes, start: int, separator: int) -> int:
    """Where the first line begins that is unfinished, or is not a well-quoted record by itself."""
    line: Any = start
    state = _FIELD_START
    for at in range(np.uint64(start), np.uint64(len(data))):
        byte = data[at]
        if byte == _NEWLINE:
            if state == _QUOTED:
                break
            line, state = np.int64(at) + 1, _FIELD_START
        elif state == _QUOTED:
            state = _CLOSED if byte == _QUOTE else _QUOTED
        elif byte == separator:
            state = _FIELD_START
        elif state != _BARE:
            if byte == _QUOTE and state != _AFTER_SPACE:
                state = _QUOTED
            elif byte == _QUOTE or (state == _CLOSED and byte != _RETURN):
                break
            else:
                state = _AFTER_SPACE if byte == _SPACE else _BARE
    return int(line)


@intrinsic  # type: ignore[untyped-decorator]
def _fused_multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    return float64(float64, float64, float64), lambda _, builder, __, args: builder.fma(*args)


@intrinsic  # type: ignore[untyped-decorator]
def _byte(context: Any, address: Any) -> Any:
    """Helpers read by address, because passing them an array counts references for every cell."""
    pointer = ir.IntType(8).as_pointer()
    return uint8(uint64), lambda _, build, __, args: build.load(build.inttoptr(args[0], pointer))


@helper
def _digits(at: Any, value: Any) -> tuple[Any, Any]:
    digit = np.uint64(_byte(at)) - _DIGIT_ZERO
    while digit < _TEN:
        value = value * _TEN + digit
        at += _ONE
        digit = np.uint64(_byte(at)) - _DIGIT_ZERO
    return at, value


@helper
def _scaled(digits: Any, exponent: Any) -> Any:
    """digits · 10^exponent, correctly rounded, or NaN where that is not certain."""
    if abs(exponent) >= len(_EXACT_POWERS) or (exponent > 0 and digits > _EXACT):
        return np.nan
    power, high = _EXACT_POWERS[np.uint64(abs(exponent))], np.float64(digits)
    if digits <= _EXACT:  # Both operands are exact, so one operation rounds correctly.
        return high * power if exponent > 0 else high / power
    quotient = high / power
    low = np.float64(np.int64(digits - np.uint64(high)))
    rest = (_fused_multiply_add(-quotient, power, high) + low) / power
    below, above = quotient + rest * (1 - 1e-9), quotient + rest * (1 + 1e-9)
    return below if below == above else np.nan


@helper
def _number(start: Any, decimal: int) -> tuple[Any, Any]:
    """Where the number at `start` ends, and its value or NaN."""
    is_negative = _byte(start) == _MINUS
    start += np.uint64(is_negative)
    at, digits = _digits(start, np.uint64(0))
    count, exponent = np.int64(at - start), np.int64(0)
    if _byte(at) == decimal:
        start = at + _ONE
        at, digits = _digits(start, digits)
        exponent = -np.int64(at - start)
        if count == 1 and _byte(start - _ONE - _ONE) == _DIGIT_ZERO:
            count = np.int64(0)
            while _byte(start) == _DIGIT_ZERO and at - start > _ONE:
                start += _ONE
        count += np.int64(at - start)
    if _byte(at) | 32 == _LOWER_E:
        sign = _byte(at + _ONE)
        start = at + _ONE + np.uint64((sign == _MINUS) | (sign == _PLUS))
        at, power = _digits(start, np.uint64(0))
        exponent += -np.int64(power) if sign == _MINUS else np.int64(power)
        count = count if 0 < at - start < 4 else np.int64(0)
    value = _scaled(digits, exponent) if 0 < count < 20 else np.nan
    return at, value * _SIGNS[np.uint64(is_negative)]


@strict_kernel
def split_lines(
    data: Bytes,
    marks: tuple[int, int, int],
    uses: Bytes,
    numbers: Floats,
    sources: Integers,
    starts: Integers,
    odd: Integers,
) -> int:
    """Split lines that all end in a line feed, given the separator, decimal mark and quote.

    Numbers go to `numbers`. For a text, `sources` gets its place in the data, and `starts` where
    the next one will start when the column's texts are put end to end. Cells that are
    neither empty nor plain numbers are listed in `odd` as (row, column, start, stop). Returns
    their count, or -1 if they do not fit or a line is not plain.
    """
    separator, decimal, quote = marks
    at = base = np.uint64(data.ctypes.data)
    odd_count, last = 0, len(uses) - 1
    for row in range(np.uint64(len(numbers))):
        column, text = np.uint64(0), np.uint64(0)
        for field in range(np.uint64(len(uses))):
            is_quoted = _byte(at) == quote
            if is_quoted:
                at += _ONE
            start, value, end = at, 0.0, quote if is_quoted else separator
            if uses[field] == NUMBER:
                at, value = _number(at, decimal)
            while _byte(at) != end and _byte(at) != _NEWLINE and _byte(at) != _RETURN:
                at, value = at + _ONE, np.nan
            if uses[field] == NUMBER:
                numbers[row, column] = value
                if value != value and at > start:
                    if odd_count == len(odd):
                        return -1
                    odd[odd_count, 0], odd[odd_count, 1] = row, column
                    odd[odd_count, 2], odd[odd_count, 3] = start - base, at - base
                    odd_count += 1
                column += _ONE
            elif uses[field] == TEXT:
                sources[row, text] = start - base
                starts[text, row + _ONE] = starts[text, row] + np.int64(at - start)
                text += _ONE
            if is_quoted:
                if _byte(at) != quote:
                    return -1
                at += _ONE
            if field == last and _byte(at) == _RETURN:
                at += _ONE
            if _byte(at) != (_NEWLINE if field == last else separator):
                return -1
            at += _ONE
    return odd_count


@intrinsic  # type: ignore[untyped-decorator]
def _copy_word(context: Any, to: Any, source: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, args: Any) -> None:
        to, source = (build.inttoptr(address, ir.IntType(64).as_pointer()) for address in args)
        build.store(build.load(source, align=1), to, align=1)

    return void(uint64, uint64), generate


@strict_kernel
def gather(data: Bytes, sources: Integers, starts: Integers, bases: Integers, text: Bytes) -> None:
    """Copy each column's texts end to end into `text`, from that column's base on.

    Whole words are copied, so each column needs WORD spare bytes after it.
    """
    for row in range(np.uint64(sources.shape[0])):
        for column in range(np.uint64(sources.shape[1])):
            source, at = sources[row, column], bases[column] + starts[column, row]
            stop = bases[column] + starts[column, row + _ONE]
            while at < stop and source + WORD <= len(data):
                _copy_word(text.ctypes.data + np.uint64(at), data.ctypes.data + np.uint64(source))
                at, source = at + WORD, source + WORD
            while at < stop:
                text[at] = data[source]
                at, source = at + 1, source + 1
