"""The quick way through a large run of plain delimited lines."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamopt.data import arrow
from streamopt.data.block import Floats
from streamopt.data.cells import HUGE, CellError, number_of
from streamopt.data.readers import scanning
from streamopt.data.readers.dialect import Dialect
from streamopt.data.values import Values

# Past one odd cell in this many, Arrow is quicker than converting them here one by one.
_CELLS_PER_ODD_CELL = 100


def split_plain(
    data: bytes,
    rows: int,
    dialect: Dialect,
    decimal: str,
    numeric: Sequence[str],
    texts: Sequence[str],
) -> tuple[Floats, Mapping[str, Values]] | None:
    """The numeric columns as a matrix and the text columns, or None if the lines are not plain.

    Both lists of names are in the file's order.
    """
    data = data if data.endswith(b"\n") else data + b"\n"
    view = np.frombuffer(data, np.uint8)
    use = dict.fromkeys(numeric, scanning.NUMBER) | dict.fromkeys(texts, scanning.TEXT)
    uses = np.array([use.get(name, scanning.SKIPPED) for name in dialect.names], np.uint8)
    if (
        rows * len(uses) > len(data)
        or decimal == dialect.separator
        or dialect.separator in "+-eE0123456789"
    ):
        return None
    numbers, sources = np.empty((rows, len(numeric))), np.empty((rows, len(texts)), np.int64)
    starts = np.empty((len(texts), rows + 1), np.int64)
    starts[:, 0] = 0
    odd = np.empty((numbers.size // _CELLS_PER_ODD_CELL + 1, 4), np.int64)
    marks = ord(dialect.separator), ord(decimal), ord('"') if dialect.quotes else -1
    if (count := scanning.split_lines(view, marks, uses, numbers, sources, starts, odd)) < 0:
        return None
    try:
        for row, column, start, stop in odd[:count].tolist():
            numbers[row, column] = number_of(data[start:stop].decode(), decimal)
    except CellError:
        return None
    if (np.abs(numbers[odd[:count, 0], odd[:count, 1]]) > HUGE).any():
        return None
    bases = np.cumsum([0, *(starts[:, -1] + scanning.WORD)])
    text = np.empty(bases[-1], np.uint8)
    scanning.gather(view, sources, starts, bases, text)
    parts = zip(texts, starts, np.split(text, bases[1:-1]), strict=False)
    return numbers, {name: arrow.from_text_buffers(*buffers) for name, *buffers in parts}
