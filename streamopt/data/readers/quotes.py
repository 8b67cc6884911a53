"""The kernel that skips over lines whose quoting is plain."""

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import strict_kernel

_QUOTE, _NEWLINE, _RETURN, _SPACE = b'"\n\r '
_FIELD_START, _AFTER_SPACE, _BARE, _QUOTED, _CLOSED = range(5)


@strict_kernel
def first_odd_line(data: NDArray[np.uint8], start: int, separator: int) -> int:
    """Where the first line begins that is unfinished, or is not a well-quoted record by itself."""
    line, state = start, _FIELD_START
    for at in range(np.uint64(start), np.uint64(len(data))):
        byte = data[at]
        if byte == _NEWLINE:
            if state == _QUOTED:
                break
            line, state = np.int64(at) + 1, _FIELD_START  # type: ignore[assignment]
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
    return line
