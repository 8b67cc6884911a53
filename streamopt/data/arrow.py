"""Moving values between Arrow and NumPy.

These go through buffers because Arrow's own conversions import pandas, which takes longer than
fitting a small file.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamopt.data.cells import NO_LEVEL

TEXT = pa.large_string()


def joined(column: Any) -> Any:
    """One array from a chunked one, without a copy where there is one chunk."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


def valid(array: Any) -> NDArray[np.bool_]:
    if not array.null_count:
        return np.ones(len(array), bool)
    bits = np.frombuffer(array.buffers()[0], np.uint8)
    flags = np.unpackbits(bits, count=array.offset + len(array), bitorder="little")
    return flags[array.offset :].view(bool)


def numbers(array: Any) -> NDArray[Any]:
    """Integers or floats as a NumPy view, or as a copy with NaN where some are null."""
    is_float, is_signed = pa.types.is_floating(array.type), pa.types.is_signed_integer(array.type)
    dtype = np.dtype(f"{'f' if is_float else 'i' if is_signed else 'u'}{array.type.byte_width}")
    values = np.frombuffer(
        array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize
    )
    return np.where(valid(array), values, np.nan) if array.null_count else values


def text_buffers(array: Any) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Where each string starts (and the last ends), and the bytes."""
    _, offsets, data = array.buffers()
    starts = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return starts, np.frombuffer(data or b"", np.uint8)


def used_bytes(array: Any) -> NDArray[np.uint8]:
    starts, data = text_buffers(array)
    return data[starts[0] : starts[-1]]


def contains(array: Any, byte: bytes) -> bool:
    return bool((used_bytes(array) == ord(byte)).any())


def matches(array: Any, pattern: str) -> NDArray[np.bool_]:
    import pyarrow.compute as pc

    return numbers(pc.match_substring_regex(array, pattern).cast(pa.uint8())) > 0


def with_nulls(array: Any) -> Any:
    """Trimmed text in which the spellings of a missing value are null."""
    import pyarrow.compute as pc

    trimmed = pc.ascii_trim_whitespace(array)
    return pc.if_else(pc.is_in(trimmed, _NO_LEVEL), pa.nulls(1, TEXT)[0], trimmed)


def texts(values: Iterable[str]) -> Any:
    encoded = [value.encode(errors="replace") for value in values]
    starts = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=starts[1:])
    return from_text_buffers(starts, b"".join(encoded))


def from_text_buffers(starts: NDArray[np.int64], data: Any) -> Any:
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(data)]
    return pa.Array.from_buffers(TEXT, len(starts) - 1, buffers)


def from_numbers(values: NDArray[Any]) -> Any:
    if values.dtype == bool:
        return from_numbers(values.view(np.uint8)).cast(pa.bool_())
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def take(array: Any, rows: NDArray[np.integer[Any]]) -> Any:
    return array.take(from_numbers(rows))


def distinct(array: Any) -> tuple[list[Any], NDArray[np.int32]]:
    """The distinct values, None included, and each row's place among them."""
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), numbers(encoded.indices)


_NO_LEVEL = texts(NO_LEVEL)
