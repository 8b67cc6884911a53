"""The rejects and predictions files, which a checkpoint keeps free of gaps and repeats."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from streamopt.data import terminal_safe
from streamopt.errors import StreamoptError
from streamopt.model.container import State
from streamopt.paths import is_device
from streamopt.stream.bookmarks import Bookmark

log = logging.getLogger(__name__)

# These are written through their descriptors. The shell may have pointed one at a file, which is
# not ours to cut or rename, and which a second opening would write over.
STANDARD_STREAMS = {Path("-"): 1, Path("/dev/stdout"): 1, Path("/dev/stderr"): 2}


class Journal:
    """A file that is only appended to, and is made when it is first written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_device = path in STANDARD_STREAMS or is_device(path)
        self._file: IO[bytes] | None = None

    def resume(self, saved: State, rewind: bool) -> None:
        """Go on from a checkpoint. With `rewind`, drop what will be written again."""
        if self.is_device:
            return
        if not self.path.exists():
            if saved["offset"]:
                log.warning("%s is gone; starting it anew", self.path)
            return
        with open(self.path, "r+b") as file:
            if Bookmark.find(file, saved) is None:
                self.set_aside()
            elif rewind:
                file.truncate(saved["offset"])
            elif Bookmark.at(file, file.seek(0, os.SEEK_END)).tail[-1:] not in (b"", b"\n"):
                file.write(b"\n")

    def set_aside(self) -> None:
        """Start anew, keeping under another name what some other run wrote."""
        if not self.is_device and self.path.exists() and self.path.stat().st_size:
            names = (self.path.with_stem(f"{self.path.stem}.{n}") for n in itertools.count(1))
            kept = self.path.rename(next(name for name in names if not name.exists()))
            log.warning("moved the earlier %s to %s", self.path, kept)

    def empty(self) -> None:
        if not self.is_device and self.path.exists():
            self.path.write_bytes(b"")

    def append(self, data: bytes, header: bytes = b"") -> None:
        with self._naming_the_file():
            is_first = self._file is None
            file = self._file = self._file or self._open()
            needs_header = is_first if self.is_device else not os.fstat(file.fileno()).st_size
            data = header + data if needs_header else data
            file.write(_shown(data) if file.isatty() else data)
            file.flush()

    def _open(self) -> IO[bytes]:
        is_standard = self.path in STANDARD_STREAMS
        return open(STANDARD_STREAMS.get(self.path, self.path), "ab", closefd=not is_standard)

    def sync(self) -> State:
        """Make what was written durable, and mark its end."""
        if self.is_device:
            return Bookmark().to_state()
        with self._naming_the_file():
            if self._file is not None:
                os.fsync(self._file.fileno())
                self.close()  # Opening it by name again lets the user rotate it.
            with suppress(FileNotFoundError), open(self.path, "rb") as file:
                return Bookmark.at(file, file.seek(0, os.SEEK_END)).to_state()
        return Bookmark().to_state()

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):  # Every write was flushed, so any failure has been raised.
                file.close()

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise StreamoptError(
                f"nothing reads {self.path} any more, so the run stopped"
            ) from None
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from error


def _shown(data: bytes) -> bytes:
    return "\n".join(map(terminal_safe, data.decode().split("\n"))).encode()
