"""The shape that JSON records share, and reading lines of that shape as columns."""

import re
from typing import Any

import pyarrow as pa
from pyarrow import json

from streamopt.data import arrow
from streamopt.data.columns import tidy
from streamopt.data.typed import arrow_leaves
from streamopt.data.values import Column
from streamopt.errors import InputError

# The name of a scalar type, a dict of shapes, or a list of one shape.
Shape = Any

_TYPES = {"null": pa.null(), "number": pa.float64(), "bool": pa.bool_(), "text": arrow.TEXT}
_SCALARS = {type(None): "null", int: "number", float: "number", bool: "bool", str: "text"}
_NOT_AN_OBJECT = re.compile(rb"\n[^{]")


def widened(shape: Shape, value: Any) -> Shape:
    """The shape, changed in place to fit `value` too. Where the two disagree, the shape stays."""
    if shape == "null":
        shape = _SCALARS.get(type(value)) or ({} if type(value) is dict else ["null"])
    if type(value) is type(shape) is dict:
        for key, item in value.items():
            shape[key] = widened(shape.get(key, "null"), item)
    elif type(value) is type(shape) is list and value:
        shape[0] = widened(shape[0], value[0])
    return shape


def count_leaves(shape: Shape) -> int:
    parts = shape.values() if type(shape) is dict else shape
    return 1 if type(shape) is str else sum(map(count_leaves, parts))


def read_shaped(data: bytes, rows: int, shape: Shape, threads: bool) -> list[tuple[str, Column]]:
    """The columns of lines that are all objects of the shape, or none."""
    if not shape or data[:1] != b"{" or _NOT_AN_OBJECT.search(data):
        return []
    schema = pa.schema(list(_arrow_type(shape)))
    reading = json.ReadOptions(use_threads=threads, block_size=1 << 19)
    parsing = json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    try:
        table = json.read_json(pa.BufferReader(data), reading, parsing)
        keys = table.column_names if len(table) == rows else []
        return [leaf for key in keys for leaf in arrow_leaves(tidy(key), table[key], False)]
    except (pa.ArrowException, InputError):
        return []


def _arrow_type(shape: Shape) -> Any:
    if isinstance(shape, dict):
        fields = [(key.encode(errors="replace"), _arrow_type(part)) for key, part in shape.items()]
        return pa.struct(fields)
    return pa.list_(_arrow_type(shape[0])) if isinstance(shape, list) else _TYPES[shape]
