"""Files that keep growing, and that may be rotated by renaming or by copying and truncating."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import IO

from streamopt.data import open_bytes
from streamopt.errors import InputError
from streamopt.model.container import State
from streamopt.stream.bookmarks import Bookmark
from streamopt.stream.sources.base import POLL_SECONDS, Cursor, Deliveries, Delivery, Demand
from streamopt.stream.sources.files import FileSource
from streamopt.stream.sources.text_file import TextFile

log = logging.getLogger(__name__)

_PACKED = (".gz", ".zst", ".bz2")


class FollowedFiles(FileSource):
    @property
    def is_endless(self) -> bool:
        return True

    def begin(self, saved: Cursor | None, stop: Event) -> Cursor | None:
        """Note each file at once, in case it is rotated before any of it is learned."""
        start = {"mark": Bookmark().to_state(), "line": 0}
        saved = saved or Cursor()
        parts = {
            path: start | _traits(os.stat(path)) | saved.parts.get(path, {}) for path in self.paths
        }
        return replace(saved, parts=parts, has_gaps=True)  # Rows may be rotated away at any time.

    def read(self, cursor: Cursor, demand: Demand) -> Deliveries:
        with ExitStack() as stack:
            followers = []
            for path in self.share(demand):
                saved = cursor.parts[path]
                parser = self.reading.parser(saved.get("parser", cursor.parser), demand.threads)
                follower = _Follower(Path(path), self.text_file(path, parser), self.skip_lost)
                followers.append(stack.enter_context(closing(follower)))
                follower.resume(saved)
            caught_up = dict.fromkeys(self.share(demand), 0)
            while demand.is_open:
                is_quiet = True
                for follower in followers:
                    if delivery := follower.poll(demand.limit):
                        is_quiet = False
                        yield delivery
                if is_quiet:
                    time.sleep(POLL_SECONDS)
                    yield Delivery(lag=caught_up)


class _Follower:
    """Reads each file that has had one name, oldest first."""

    def __init__(self, path: Path, file: TextFile, skip_lost: bool) -> None:
        self._path, self._file, self._skip_lost = path, file, skip_lost
        self._open = ExitStack()
        self._is_superseded = False

    def close(self) -> None:
        self._open.close()

    def resume(self, saved: State) -> None:
        if not self._find(saved):
            self._lose("records that it had not read may have gone with it")

    def poll(self, limit: int) -> Delivery | None:
        file = self._file
        if self._was_truncated():
            self._recover()
        delivery = file.next(limit, is_whole=self._is_superseded)
        if delivery is None and self._is_superseded:
            return Delivery() if self._move_on() else None
        if delivery is None and self._has_been_replaced():
            self._is_superseded = True  # Read once more: it may have grown since.
            return Delivery()
        return delivery

    def _move_on(self) -> bool:
        with suppress(FileNotFoundError), ExitStack() as attempt:
            if (sequel := self._sequel()) is None:
                return False
            raw = attempt.enter_context(open(sequel, "rb"))
            # Names shift during a rotation, so look again now that the file is held.
            if self._sequel() == sequel and os.path.samestat(os.fstat(raw.fileno()), sequel.stat()):
                attempt.pop_all()
                return self._attach(raw)
        return False

    def _attach(self, raw: IO[bytes], mark: State | None = None) -> bool:
        """Take over `raw`: from `mark` if it has that, or with no mark as the file that is next."""
        with ExitStack() as attempt:
            attempt.enter_context(raw)
            stream = attempt.enter_context(open_bytes(raw, name=raw.name))
            if (found := Bookmark() if mark is None else Bookmark.find(stream, mark)) is None:
                return False
            self._open.close()
            self._open, self._is_superseded = attempt.pop_all(), False
        self._raw = raw
        self._file.attach(stream, found, is_sequel=mark is None)
        self._look()
        return True

    def _look(self) -> None:
        self._known = os.fstat(self._raw.fileno())
        self._file.extras = _traits(self._known)

    def _find(self, position: State) -> bool:
        """Go on in whichever file of the family holds the position."""
        family, inode = dict(_family(self._path)), position["inode"]
        paths = sorted(family, key=lambda p: (family[p].st_ino != inode, p != self._path))
        if position["line"] <= 1:  # Every file may have that line, so prefer those written since.
            rotated = _rotations(self._path).items()
            since = [p for p, status in rotated if status.st_mtime_ns > position["modified"]]
            paths = [*since, self._path, *paths]
        for path in paths:
            with suppress(OSError, InputError):
                if self._attach(path.open("rb"), position["mark"]):
                    return True
        return False

    def _was_truncated(self) -> bool:
        mark, descriptor = self._file.read_mark, self._raw.fileno()
        if self._file.stream is not self._raw:  # A compressed copy does not change.
            return False
        if os.pread(descriptor, len(mark.tail), mark.offset - len(mark.tail)) != mark.tail:
            return True
        self._look()
        return False

    def _recover(self) -> None:
        file = self._file
        if self._find(file.position()):
            return
        if (unread := self._known.st_size - file.mark.offset) > 0:
            self._lose(f"at least {unread:,} bytes of it were never read")
        else:
            log.warning("%s was truncated; reading it from its start", self._path)
            self._attach(self._path.open("rb"))

    def _lose(self, extent: str) -> None:
        fault = f"{self._path} is no longer the file that was being read, and {extent}"
        if not self._skip_lost:
            raise InputError(f"{fault}; --skip-lost goes on from the start of the new one")
        log.warning("%s", fault)
        self._attach(self._path.open("rb"))

    def _has_been_replaced(self) -> bool:
        """An empty new file is no proof: the writer may still have the old one open."""
        with suppress(FileNotFoundError):
            if os.path.samestat(live := self._path.stat(), self._known):
                return False
            if live.st_size:
                return True
        return self._sequel() not in (None, self._path)

    def _sequel(self) -> Path | None:
        """The file that came after the open one. Several rotations may have gone by."""
        rotated = _rotations(self._path)
        paths = list(rotated)
        own = [path for path in paths if os.path.samestat(rotated[path], self._known)]
        # Compressing a file gives it another inode.
        own = own or [path for path in paths if self._is_copy(path, rotated[path])]
        if own:
            later = paths[paths.index(own[-1]) + 1 :]
        else:
            later = [path for path in paths if rotated[path].st_mtime_ns > self._known.st_mtime_ns]
        return later[0] if later else self._path if self._path.exists() else None

    def _is_copy(self, path: Path, status: os.stat_result) -> bool:
        if status.st_mtime < self._known.st_mtime - 1:
            return False
        with suppress(OSError, InputError), open_bytes(path) as stream:
            mark = self._file.read_mark
            return Bookmark.at(stream, mark.offset) == mark and not stream.read(1)
        return False


def _traits(status: os.stat_result) -> State:
    return {"inode": status.st_ino, "modified": status.st_mtime_ns}


def _family(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The files beside `path` whose names start as its does, bar any still being compressed."""
    for other in path.parent.iterdir():
        if not other.name.startswith(path.stem):
            continue
        with suppress(FileNotFoundError):
            is_unfinished = other.suffix in _PACKED and other.with_suffix("").exists()
            if other.is_file() and not is_unfinished:
                yield other, other.stat()


def _rotations(path: Path) -> dict[Path, os.stat_result]:
    """Files named like log.csv.1, log.csv-20270102.gz or log-2027-01-02.csv, oldest first."""
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    date = r"\d{4}-?\d\d[-_T.\d]*"
    pattern = (
        rf"(?:{name}[-._](?:(\d{{1,3}})|{date})|{stem}[-._]{date}{suffix})(?:\.gz|\.zst|\.bz2)?"
    )
    found = [
        (status.st_mtime_ns, -int(match[1] or 0), other, status)
        for other, status in _family(path)
        if (match := re.fullmatch(pattern, other.name))
    ]
    return {other: status for _, _, other, status in sorted(found)}
