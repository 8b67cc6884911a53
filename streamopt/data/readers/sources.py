"""Finding files, and opening them as plain UTF-8."""

from __future__ import annotations

import codecs
import glob
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from xopen import xopen

from streamopt.errors import InputError, StreamoptError

_FAILURES = (OSError, ValueError, ImportError, NotImplementedError)
_CHUNK = 1 << 20


def is_url(path: str) -> bool:
    return "://" in path


def is_pipe(path: str) -> bool:
    """Whether a path can be read only once, and only by this process."""
    is_own = path == "-" or path.startswith(("/dev/stdin", "/dev/fd/"))
    return is_own or not (is_url(path) or os.path.isfile(path))


def display_name(path: str) -> str:
    """A path for messages, without the password or token that a URL may carry."""
    return re.sub(r"(?<=://)[^/]*@|(?<=\w)\?\w+=.*", "", path) if is_url(path) else path


@contextmanager
def reporting(path: str, failures: tuple[type[Exception], ...] = _FAILURES) -> Iterator[None]:
    """Report a failure to read `path` as bad input."""
    try:
        yield
    except StreamoptError:
        raise
    except FileNotFoundError:
        raise InputError(f"{display_name(path)}: no such file") from None
    except UnicodeError as error:
        raise InputError(f"{display_name(path)}: {error}; check --encoding") from None
    except failures as error:
        cause = str(getattr(error, "strerror", None) or error).replace(path, display_name(path))
        raise InputError(f"cannot read {display_name(path)}: {' '.join(cause.split())}") from None


def expand(patterns: Iterable[str]) -> list[str]:
    """The files that paths, globs, folders and URLs name, each group in order of name."""
    paths = []
    for pattern in patterns:
        with reporting(pattern):
            found = _remote(pattern) if is_url(pattern) else _local(os.path.expanduser(pattern))
        if not found:
            raise InputError(f"{display_name(pattern)}: no such file, or no files in it")
        paths += found
    return paths


def _local(pattern: str) -> list[str]:
    found = []
    is_exact = pattern == "-" or os.path.exists(pattern)
    for path in [pattern] if is_exact else glob.glob(pattern, recursive=True):
        if os.path.isdir(path):
            inside = glob.glob(os.path.join(glob.escape(path), "**"), recursive=True)
            found += [name for name in inside if os.path.isfile(name) and _is_data(name, path)]
        else:
            found.append(path)
    return sorted(set(found), key=_natural)


def _remote(url: str) -> list[str]:
    from fsspec.core import url_to_fs

    system, root = url_to_fs(url)
    is_web = url.startswith(("http://", "https://"))
    if (is_web and "*" not in url) or system.isfile(root):
        return [url]
    found = {
        name
        for path in (system.glob(root) if glob.has_magic(root) else [root])
        for name in system.find(path)
        if _is_data(name, path)
    }
    # The URL's own start and end keep the host, the credentials and any outer file system.
    before, matched, after = url.partition(root.lstrip("/"))
    return [
        before + name.lstrip("/") + after if matched else system.unstrip_protocol(name)
        for name in sorted(found, key=_natural)
    ]


def _is_data(path: str, folder: str) -> bool:
    """Hidden files and markers such as _SUCCESS are not."""
    return not any(part.startswith((".", "_")) for part in re.split(r"[/\\]", path[len(folder) :]))


def _natural(path: str) -> list[Any]:
    """Sorts part-2 before part-10."""
    return [
        (int(part), part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path))
    ]


def open_raw(path: str) -> Any:
    with reporting(path):
        if not is_url(path):
            return open(0 if path == "-" else path, "rb", closefd=path != "-")
        from fsspec.core import url_to_fs

        system, inner = url_to_fs(path)
        return system.open(inner, "rb")


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def is_plain(path: str, encoding: str = "utf-8") -> bool:
    """Whether a file holds UTF-8 as it stands, so that any range of its bytes can be read."""
    with reporting(path), open_raw(path) as raw:
        stream = _buffered(raw, path)
        return is_utf8(encoding) and xopen(stream, "rb", threads=0) is stream


def open_bytes(source: Any, encoding: str = "utf-8", name: str | None = None) -> io.BufferedReader:
    """A path or a binary stream, decompressed and in UTF-8. `read1` returns what has arrived."""
    is_path = isinstance(source, str | os.PathLike)
    name = name or (os.fspath(source) if is_path else "the input")
    raw = _buffered(open_raw(os.fspath(source)) if is_path else source, name)
    with reporting(name):
        stream: Any = xopen(raw, "rb", threads=0)
    if is_utf8(encoding) and raw is stream:
        return raw  # type: ignore[no-any-return]
    chunks = iter(partial(stream.read1, _CHUNK), b"")
    if not is_utf8(encoding):
        chunks = map(str.encode, codecs.iterdecode(chunks, encoding))
    return io.BufferedReader(_Chunks(chunks, raw, name))


def _buffered(stream: Any, name: str) -> io.BufferedReader:
    if hasattr(stream, "peek"):
        return stream  # type: ignore[no-any-return]
    read = stream.read1 if isinstance(stream, io.BufferedIOBase) else stream.read
    return io.BufferedReader(_Chunks(iter(partial(read, _CHUNK), b""), stream, name))


class _Chunks(io.RawIOBase):
    """Chunks of bytes that come from `origin`, as a stream whose failures are bad input."""

    def __init__(self, chunks: Iterator[bytes], origin: Any, name: str) -> None:
        self._chunks, self._origin, self._name = chunks, origin, name
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reporting(self._name, (Exception,)):  # Each codec has an error class of its own.
            ready = self._ready or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(ready))
        buffer[:count], self._ready = ready[:count], ready[count:]
        return count

    def close(self) -> None:
        self._origin.close()
        super().close()
