"""A place in a file that can be recognised later, even under another name."""

import zlib
from dataclasses import dataclass
from typing import IO

from streamopt.model.container import State

EDGE = 4096


@dataclass(frozen=True)
class Bookmark:
    """An offset, with the first and the last of the bytes before it."""

    offset: int = 0
    head: bytes = b""
    tail: bytes = b""

    def past(self, data: bytes) -> "Bookmark":
        head = self.head + data[: EDGE - len(self.head)]
        return Bookmark(self.offset + len(data), head, (self.tail + data[-EDGE:])[-EDGE:])

    def to_state(self) -> State:
        """Checksums stand in for the bytes, so that a checkpoint holds no records."""
        return {"offset": self.offset, "head": zlib.crc32(self.head), "tail": zlib.crc32(self.tail)}

    @staticmethod
    def at(stream: IO[bytes], offset: int) -> "Bookmark":
        """Move a seekable or newly opened stream to `offset`, or as far as it goes."""
        if stream.seekable():
            stream.seek(0)
            head = stream.read(min(offset, EDGE))
            start = stream.seek(max(offset - EDGE, 0))
            tail = stream.read(offset - start)
            return Bookmark(start + len(tail), head, tail)
        mark = Bookmark()
        while data := stream.read(min(offset - mark.offset, 1 << 20)):
            mark = mark.past(data)
        return mark

    @staticmethod
    def may_follow(head: bytes, state: State) -> bool:
        """Whether a stream whose first EDGE bytes are `head` begins as a stored mark's did."""
        return bool(zlib.crc32(head[: state["offset"]]) == state["head"])

    @staticmethod
    def find(stream: IO[bytes], state: State) -> "Bookmark | None":
        """Move to a stored mark, if the stream has the same bytes before it."""
        mark = Bookmark.at(stream, state["offset"])
        return mark if mark.to_state() == state else None
