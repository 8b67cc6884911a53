"""Kernels for delimited text and JSON: skipping plainly quoted lines, and splitting plain lines.

Splitting here is much quicker than Arrow's readers, because numbers go straight to their place in
a row-major matrix. Whatever is not plain is left to the general readers.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import strict_kernel
from streamopt.data.block import Floats
from streamopt.data.readers.tokens import ONE, WORD, byte, copy_word, number, text_in_word

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

SKIPPED, NUMBER, TEXT, FLAG = range(4)

_QUOTE, _NEWLINE, _RETURN, _SPACE, _POINT, _MINUS = b'"\n\r .-'
_ZERO, _NINE, _LOWER_A, _LOWER_Z, _N, _A = b"09azNA"
_FIELD_START, _AFTER_SPACE, _BARE, _QUOTED, _CLOSED = range(5)
_NULL, _TRUE, _FALSE = (int.from_bytes(word) for word in (b"null", b"true", b"false"))


@strict_kernel
def first_odd_line(data: Bytes, start: int, separator: int) -> int:
    """Where the first line begins that is unfinished, or is not a well-quoted record by itself."""
    line: Any = start
    state = _FIELD_START
    for at in range(np.uint64(start), np.uint64(len(data))):
        code = data[at]
        if code == _NEWLINE:
            if state == _QUOTED:
                break
            line, state = np.int64(at) + 1, _FIELD_START
        elif state == _QUOTED:
            state = _CLOSED if code == _QUOTE else _QUOTED
        elif code == separator:
            state = _FIELD_START
        elif state != _BARE:
            if code == _QUOTE and state != _AFTER_SPACE:
                state = _QUOTED
            elif code == _QUOTE or (state == _CLOSED and code != _RETURN):
                break
            else:
                state = _AFTER_SPACE if code == _SPACE else _BARE
    return int(line)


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
    not empty, NA or plain numbers are listed in `odd` as (row, column, start, stop). Returns
    their count, or -1 if they do not fit or a line is not plain.
    """
    separator, decimal, quote = marks
    at = base = np.uint64(data.ctypes.data)
    odd_count, last, limit = 0, len(uses) - 1, base + np.uint64(len(data))
    for row in range(np.uint64(len(numbers))):
        column, text = np.uint64(0), np.uint64(0)
        for field in range(np.uint64(len(uses))):
            is_quoted = byte(at) == quote
            if is_quoted:
                at += ONE
            start, value, end = at, 0.0, quote if is_quoted else separator
            if uses[field] == NUMBER:
                at, value = number(at, decimal)
            else:
                length = WORD
                while length == WORD and at + WORD < limit:
                    length = text_in_word(at, end)
                    at += length
            while byte(at) != end and byte(at) != _NEWLINE and byte(at) != _RETURN:
                at, value = at + ONE, np.nan
            if uses[field] == NUMBER:
                numbers[row, column] = value
                if value != value and not (
                    at == start or (at - start == 2 and byte(start) == _N and byte(at - ONE) == _A)
                ):
                    if odd_count == len(odd):
                        return -1
                    odd[odd_count, 0], odd[odd_count, 1] = row, column
                    odd[odd_count, 2], odd[odd_count, 3] = start - base, at - base
                    odd_count += 1
                column += ONE
            elif uses[field] == TEXT:
                sources[row, text] = start - base
                starts[text, row + ONE] = starts[text, row] + np.int64(at - start)
                text += ONE
            if is_quoted:
                if byte(at) != quote:
                    return -1
                at += ONE
            if field == last and byte(at) == _RETURN:
                at += ONE
            if byte(at) != (_NEWLINE if field == last else separator):
                return -1
            at += ONE
    return odd_count


@strict_kernel
def split_objects(
    data: Bytes,
    frame: Bytes,
    uses: Bytes,
    numbers: Floats,
    sources: Integers,
    starts: Integers,
    odd: Integers,
) -> int:
    """Like `split_lines`, for JSON lines that differ only in their values and have no escapes.

    `frame` is such a line with a zero byte for each value and one at its end. The data must have
    WORD bytes after its last line.
    """
    at = base = np.uint64(data.ctypes.data)
    odd_count = 0
    for row in range(np.uint64(len(numbers))):
        column, text, place = np.uint64(0), np.uint64(0), np.uint64(0)
        for field in range(np.uint64(len(uses) + 1)):
            while frame[place]:
                if byte(at) != frame[place]:
                    return -1
                at, place = at + ONE, place + ONE
            if field == len(uses):
                break
            place += ONE
            start, value, word, length = at, np.nan, 0, WORD
            while _LOWER_A <= byte(at) <= _LOWER_Z and at - start < 6:
                at, word = at + ONE, word << 8 | byte(at)
            if word == _NULL:
                start = at
            elif uses[field] == FLAG and word in (_TRUE, _FALSE):
                value = 1.0 if word == _TRUE else 0.0
            elif word or uses[field] == FLAG or (uses[field] == TEXT) != (byte(at) == _QUOTE):
                return -1
            elif uses[field] == TEXT:
                at = start = at + ONE
                while length == WORD:
                    length = text_in_word(at, _QUOTE)
                    at += length
                if byte(at) != _QUOTE:
                    return -1
            else:
                first = at + np.uint64(byte(at) == _MINUS)
                at, value = number(at, np.int64(_POINT))
                is_code = byte(first) == _ZERO <= byte(first + ONE) <= _NINE
                if is_code or not _ZERO <= byte(first) <= _NINE or byte(at - ONE) == _POINT:
                    return -1
                if value != value:
                    if odd_count == len(odd):
                        return -1
                    odd[odd_count, 0], odd[odd_count, 1] = row, column
                    odd[odd_count, 2], odd[odd_count, 3] = start - base, at - base
                    odd_count += 1
            if uses[field] == TEXT:
                sources[row, text] = start - base
                starts[text, row + ONE] = starts[text, row] + np.int64(at - start)
                at, text = at + np.uint64(word == 0), text + ONE
            else:
                numbers[row, column] = value
                column += ONE
    return odd_count


@strict_kernel
def gather(data: Bytes, sources: Integers, starts: Integers, bases: Integers, text: Bytes) -> None:
    """Copy each column's texts end to end into `text`, from that column's base on.

    Whole words are copied, so each column needs WORD spare bytes after it.
    """
    origin, target, size = np.uint64(data.ctypes.data), np.uint64(text.ctypes.data), len(data)
    for row in range(np.uint64(sources.shape[0])):
        for column in range(np.uint64(sources.shape[1])):
            source, at = (
                np.uint64(sources[row, column]),
                np.uint64(bases[column] + starts[column, row]),
            )
            stop = np.uint64(bases[column] + starts[column, row + ONE])
            while at < stop and source + WORD <= np.uint64(size):
                copy_word(target + at, origin + source)
                at, source = at + WORD, source + WORD
            while at < stop:
                text[at] = data[source]
                at, source = at + ONE, source + ONE
