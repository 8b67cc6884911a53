"""The quick way through a large run of plain lines, delimited or JSON."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from streamopt.data import arrow
from streamopt.data.block import Floats
from streamopt.data.cells import HUGE, CellError, number_of
from streamopt.data.readers import scanning
from streamopt.data.readers.dialect import Dialect
from streamopt.data.readers.scanning import FLAG, NUMBER, SKIPPED, TEXT
from streamopt.data.readers.tokens import WORD
from streamopt.data.records import flattened
from streamopt.data.values import Column, Values
from streamopt.errors import InputError

# The numeric columns as a matrix, and the text columns.
Split = tuple[Floats, list[Values]]

# Past one odd cell in this many, Arrow is quicker than converting them here one by one.
_CELLS_PER_ODD_CELL = 100
# A key, which is passed over, or else a value that is neither an object nor a list.
_JSON_VALUE = re.compile(rb'"(?:[^"\\]|\\.)*+"\s*+:|("(?:[^"\\]|\\.)*+"|[-+.\w]++)')
_JSON_USES = {"number": NUMBER, "text": TEXT, "bool": FLAG}


def split_plain(
    data: bytes,
    rows: int,
    dialect: Dialect,
    decimal: str,
    numeric: Sequence[str],
    texts: Sequence[str],
) -> Split | None:
    """None if the lines are not plain. Both lists of names are in the file's order."""
    if dialect.separator in f"{decimal}+-eE0123456789":
        return None
    use = dict.fromkeys(numeric, NUMBER) | dict.fromkeys(texts, TEXT)
    marks = ord(dialect.separator), ord(decimal), ord('"') if dialect.quotes else -1
    data = data if data.endswith(b"\n") else data + b"\n"
    kernel = partial(scanning.split_lines, np.frombuffer(data, np.uint8), marks)
    return _split(kernel, data, rows, [use.get(name, SKIPPED) for name in dialect.names], decimal)


def split_json(data: bytes, rows: int, types: Mapping[str, str]) -> dict[str, Column]:
    """The columns of lines that are all laid out like the first, or none. `types` is by name."""
    data += (b"" if data.endswith(b"\n") else b"\n") + bytes(int(WORD))
    line = data[: data.index(b"\n") + 1]
    try:
        names = list(flattened(json.loads(line.decode())))
    except (ValueError, RecursionError, InputError):
        return {}
    frame = _JSON_VALUE.sub(lambda found: b"\0" if found[1] else found[0], line)
    # A shape gives the type of a list's first item for all of them.
    shapes = (types.get(name) or types.get(re.sub(r"\.\d+\b", ".0", name), "") for name in names)
    uses = [_JSON_USES.get(shape, SKIPPED) for shape in shapes]
    if SKIPPED in uses or frame.count(0) != len(uses):
        return {}
    views = np.frombuffer(data, np.uint8), np.frombuffer(frame + b"\0", np.uint8)
    if not (split := _split(partial(scanning.split_objects, *views), data, rows, uses, ".")):
        return {}
    numbers, texts = iter(split[0].T), iter(split[1])
    return {
        name: (next(texts if use == TEXT else numbers), "flag" if use == FLAG else None)
        for name, use in zip(names, uses, strict=True)
    }


def _split(
    kernel: Callable[..., int], data: bytes, rows: int, uses: list[int], decimal: str
) -> Split | None:
    if rows * len(uses) > len(data):
        return None
    numbers = np.empty((rows, uses.count(NUMBER) + uses.count(FLAG)))
    sources = np.empty((rows, uses.count(TEXT)), np.int64)
    starts = np.empty((uses.count(TEXT), rows + 1), np.int64)
    starts[:, 0] = 0
    odd = np.empty((numbers.size // _CELLS_PER_ODD_CELL + 1, 4), np.int64)
    if (count := kernel(np.array(uses, np.uint8), numbers, sources, starts, odd)) < 0:
        return None
    try:
        for row, column, start, stop in odd[:count].tolist():
            numbers[row, column] = number_of(data[start:stop].decode(), decimal)
    except CellError:
        return None
    if (np.abs(numbers[odd[:count, 0], odd[:count, 1]]) > HUGE).any():
        return None
    bases = np.cumsum([0, *(starts[:, -1] + int(WORD))])
    text = np.empty(bases[-1], np.uint8)
    if len(text):
        scanning.gather(np.frombuffer(data, np.uint8), sources, starts, bases, text)
    return numbers, list(map(arrow.from_text_buffers, starts, np.split(text, bases[1:-1])))
