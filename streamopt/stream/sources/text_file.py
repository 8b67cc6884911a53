"""One open file of text, read in batches from a position."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING

from streamopt.data import SAMPLE_BYTES
from streamopt.model.container import State
from streamopt.stream.bookmarks import Bookmark
from streamopt.stream.sources.base import BATCH_BYTES, Cursor, Delivery
from streamopt.stream.sources.lines import Lines

if TYPE_CHECKING:
    from streamopt.data import Parser


class TextFile:
    """`part` is the file's key in cursors, and `name` is what messages call it."""

    def __init__(self, part: str, name: str, parser: Parser, label: dict[str, str]) -> None:
        self.part, self._name, self._lines = part, name, Lines(parser, label)
        self.mark = self.read_mark = Bookmark()
        self.is_at_end = self._is_new = self._is_sequel = False
        self.extras: State = {}

    def attach(self, stream: IO[bytes], mark: Bookmark, is_sequel: bool = False) -> None:
        """Go on in `stream`, which stands at `mark`. A sequel may lack the header."""
        self.stream, self.mark, self.read_mark = stream, mark, mark
        self._is_new, self._is_sequel = not mark.offset, is_sequel
        self._lines.waiting = b""

    def next(self, limit: int, is_whole: bool) -> Delivery | None:
        """The next batch, if one is there. Unless the file `is_whole`, a half line must wait."""
        lines = self._lines
        # Small batches come from small buffers, or finding each would cost a large one's time.
        wanted = min(BATCH_BYTES, max(limit * 1024, 1 << 14))
        self.is_at_end = False
        if self._is_new:
            self._fill(SAMPLE_BYTES + 1)
            if not (is_whole or b"\n" in lines.waiting):
                return None
            self._start()
        elif len(lines.waiting) < wanted:
            self._fill(wanted)
        while (taken := lines.take(limit, is_whole and self.is_at_end)) is None:
            if self.is_at_end:
                return None
            self._fill(BATCH_BYTES)
        data, records = taken
        self.mark = self.mark.past(data)
        return Delivery(records, self.cursor(), self._lag())

    def cursor(self) -> Cursor:
        state = self._lines.parser.to_state()
        return Cursor({self.part: self.position() | {"parser": state}}, state)

    def position(self) -> State:
        return {"mark": self.mark.to_state(), "line": self._lines.parser.line, **self.extras}

    def _fill(self, size: int) -> None:
        with suppress(OSError):  # A read that ends with a line is passed on without a copy.
            beyond = os.pread(self.stream.fileno(), 4096, self.read_mark.offset + size)
            size += beyond.find(b"\n") + 1
        data = self.stream.read(size)
        self._lines.waiting += data
        self.read_mark, self.is_at_end = self.read_mark.past(data), len(data) < size

    def _start(self) -> None:
        parser, head, self._is_new = self._lines.parser, self._lines.waiting, False
        opening = parser.opening if self._is_sequel else None
        if opening and not opening.dialect.names:
            parser.line = 0
        elif opening and opening.dialect.numeric and opening.dialect.is_row(head.splitlines()[0]):
            parser.opening, parser.line = replace(opening, preamble=0), 0
        else:
            parser.start(self._name, head)

    def _lag(self) -> dict[str, int]:
        """Records still to read, judged by the length of those so far."""
        with suppress(OSError):  # A decompressed or a remote stream has no size to ask for.
            left = os.fstat(self.stream.fileno()).st_size - self.mark.offset
            return {self.part: max(0, round(left * self._lines.parser.line / self.mark.offset))}
        return {}
