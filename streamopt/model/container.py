"""The one file format for models, learners and checkpoints. It holds data and never code.

    magic (10 bytes) | version (uint16) | header length (uint64) | header | arrays | CRC-32 (uint32)

Numbers are little-endian. The header is JSON: the kind of thing stored, and its state with each
array replaced by its type and shape. The arrays' bytes follow in the order of their mention.
"""

import json
import math
import os
import struct
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from streamopt.errors import InputError
from streamopt.paths import check_local, is_device

T = TypeVar("T")
State = dict[str, Any]
FilePath = str | os.PathLike[str]

VERSION = 1
_MAGIC = b"streamopt\x00"
_PREFIX = struct.Struct("<10sHQ")
_CHECKSUM = struct.Struct("<I")
_ARRAY = "\x00array"  # No key of a real state starts with NUL.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def write(path: FilePath, kind: str, state: State) -> None:
    """Store a state. Whatever happens, `path` holds either its old content or all of the new."""
    arrays: list[Any] = []

    def describe(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise InputError(f"{path}: cannot store a value of type {type(value).__name__}")
        stored = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
        arrays.append(stored.reshape(-1).view(np.uint8))
        return {_ARRAY: [stored.dtype.str, value.shape]}

    header = json.dumps({"kind": kind, "state": state}, default=describe).encode()
    checksum = 0
    with replacing(path) as file:
        for part in (_PREFIX.pack(_MAGIC, VERSION, len(header)), header, *arrays):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(_CHECKSUM.pack(checksum))


def read(path: FilePath, kind: str) -> State:
    return restore(path, {kind: lambda state: state})


def restore(path: FilePath, builders: dict[str, Callable[[State], T]]) -> T:
    """Read a file and build what it holds, with the builder for its kind."""
    header_length, body = _verified_body(path, " or ".join(builders))
    position = header_length

    def take_array(entry: State) -> Any:
        nonlocal position
        if _ARRAY not in entry:
            return entry
        dtype, shape = np.dtype(entry[_ARRAY][0]), entry[_ARRAY][1]
        if dtype.kind not in "biuf" or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("an array has an impossible type or shape")
        start, position = position, position + math.prod(shape) * dtype.itemsize
        if position > len(body):
            raise ValueError("it declares more data than it holds")
        return np.frombuffer(body[start:position], dtype).reshape(shape).copy()

    try:
        header = json.loads(bytes(body[:header_length]), object_hook=take_array)
        if header["kind"] in builders:
            return builders[header["kind"]](header["state"])
    except _MALFORMED as error:
        raise InputError(f"{path}: the file's content is not valid: {error}") from error
    raise InputError(f"{path} holds a {header['kind']!r}, not a {' or '.join(builders)}")


def _verified_body(path: FilePath, expected: str) -> tuple[int, memoryview]:
    try:
        with open(path, "rb") as file:
            prefix = file.read(_PREFIX.size)
            if len(prefix) < _PREFIX.size or not prefix.startswith(_MAGIC):
                raise InputError(f"{path} is not a streamopt {expected} file")
            # NumPy's memory comes in large pages, which makes a wide model twice as quick to read.
            rest = np.fromfile(file, np.uint8).data if file.seekable() else memoryview(file.read())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    _, version, header_length = _PREFIX.unpack(prefix)
    body, stored = rest[: -_CHECKSUM.size], rest[-_CHECKSUM.size :]
    if stored != _CHECKSUM.pack(zlib.crc32(body, zlib.crc32(prefix))):
        raise InputError(f"{path} is damaged or cut short: its checksum does not match")
    if version != VERSION:
        raise InputError(f"{path} has format version {version}; upgrade streamopt to open it")
    return header_length, body


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path`, durably, only if the block finishes."""
    check_local(Path(path))
    if is_device(Path(path)):  # Renaming would destroy it.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open(partial, "xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # The new name is durable only once its folder is.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
