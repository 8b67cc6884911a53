"""A place in a file that can be recognised later, even under another name."""

import zlib
from dataclasses import dataclass
from typing import IO

from streamopt.model.container import State

_EDGE = 4096


@dataclass(frozen=True)
class Bookmark:
    """An offset, with the first and the last of the bytes before it."""

    offset: int = 0
    head: bytes = b""
    tail: bytes = b""

    def past(self, data: bytes) -> "Bookmark":
        head = self.head + data[: _EDGE - len(self.head)]
        return Bookmark(self.offset + len(data), head, (self.tail + data[-_EDGE:])[-_EDGE:])

    def to_state(self) -> State:
        """Checksums stand in for the bytes, so that a checkpoint holds no records."""
        return {"offset": self.offset, "head": zlib.crc32(self.head), "tail": zlib.crc32(self.tail)}

    @staticmethod
    def at(stream: IO[bytes], offset: int) -> "Bookmark":
        """Move a seekable or newly opened stream to `offset`, or as far as it goes."""
        if stream.seekable():
            stream.seek(0)
            head = stream.read(min(offset, _EDGE))
            start = stream.seek(max(offset - _EDGE, 0))
            tail = stream.read(offset - start)
            return Bookmark(start + len(tail), head, tail)
        mark = Bookmark()
        while data := stream.read(min(offset - mark.offset, 1 << 20)):
            mark = mark.past(data)
        return mark

    @staticmethod
    def find(stream: IO[bytes], state: State) -> "Bookmark | None":
        """Move to a stored mark, if the stream has the same bytes before it."""
        mark = Bookmark.at(stream, state["offset"])
        return mark if mark.to_state() == state else None
