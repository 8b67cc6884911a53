"""Delimited text: where its records and fields end."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamopt.data import cells
from streamopt.data.readers.formats import MAX_RECORD_BYTES

_RUN = 3
# Text without a single row in this many bytes is taken for malformed rows, not for one value.
_LONG_QUOTE = 1 << 20
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+'


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quotes: bool = True
    names: Sequence[str] = ()
    # The places of the columns that hold numbers, which help to tell a row from quoted text.
    numeric: Sequence[int] = ()

    @cached_property
    def _field(self) -> re.Pattern[bytes]:
        mark = re.escape(self.separator).encode()
        pad = b"" if self.separator == " " else b" *+"
        return re.compile(rb'(?:%s(%s")%s|(?!%s")([^%s\n]*+))' % (pad, _QUOTED, pad, pad, mark))

    def fields(self, record: bytes) -> list[bytes] | None:
        """A record's fields without their quotes, or None if its quoting is broken."""
        mark = self.separator.encode()
        record = record.rstrip(b"\r\n")
        if not self.quotes or b'"' not in record:
            return record.split(mark)
        found, at = [], 0
        while field := self._field.match(record, at):
            found.append(field[1][1:-1].replace(b'""', b'"') if field[1] else field[2])
            at = field.end() + 1
            if at > len(record):
                return found
            if record[at - 1 : at] != mark:
                break
        return None

    def is_row(self, line: bytes) -> bool:
        """Whether a line has a row's number of fields, and numbers where a row has them."""
        fields = self.fields(line)
        if fields is None or (self.quotes and line.count(b'"') % 2):
            return False
        if len(fields) < len(self.names) or any(fields[len(self.names) :]):
            return False
        texts = [fields[place].decode(errors="replace").strip() for place in self.numeric]
        present = [text for text in texts if not cells.is_missing(text)]
        return (bool(present) or not self.numeric) and all(map(cells.readings, present))

    def odd_records(self, data: bytes, start: int, final: bool) -> Iterator[tuple[int, int | None]]:
        """The start and end of each record that is not one plainly quoted line.

        An end of None means that more bytes are needed to tell, and nothing follows it.
        """
        if not self.quotes or data.find(b'"', start) < 0:
            return
        from streamopt.data.readers.scanning import first_odd_line

        view = np.frombuffer(data, np.uint8)
        while (start := first_odd_line(view, start, ord(self.separator))) < len(data):
            stop = self._end(data, start, final)
            yield start, stop
            if stop is None:
                return
            start = stop

    def _end(self, data: bytes, start: int, final: bool) -> int | None:
        """A record whose quote is not properly closed ends with its first line."""
        limit = min(len(data), start + MAX_RECORD_BYTES)
        is_all = final or limit == start + MAX_RECORD_BYTES
        line_end = data.find(b"\n", start) + 1
        if not line_end:
            return len(data) if final else None
        if self.fields(data[start:line_end]) is not None:
            return line_end
        next_end = data.find(b"\n", line_end) + 1 or (len(data) if final else 0)
        is_full = data.count(self.separator.encode(), start, line_end) >= len(self.names) - 1
        if next_end and self.numeric and is_full and self.is_row(data[line_end:next_end]):
            return line_end
        at, mark = start, self.separator.encode()
        while (field := self._field.match(data, at, limit)) and data.startswith(mark, field.end()):
            at = field.end() + 1
        rest = data[field.end() : field.end() + 2] if field else b""
        if field and (ending := re.match(rb"\r?\n", rest)):
            return field.end() + ending.end()
        if rest not in (b"", b"\r"):
            return line_end
        if not is_all:
            return None
        return len(data) if field and final and limit == len(data) else line_end

    def record_start(self, data: bytes, final: bool) -> int | None:
        """Where a record starts after the first line feed of bytes from the midst of a file.

        It takes a run of rows to be sure. None means that more bytes are needed.
        """
        start = at = data.find(b"\n") + 1
        if start and not self.quotes:
            return start
        while at:
            stop = at
            for _ in range(_RUN):
                stop, first = self._end(data, stop, final) or 0, stop
                if not stop:
                    return None
                if first < len(data) and not self.is_row(data[first:stop]):
                    break
            else:
                return at
            at = data.find(b"\n", at) + 1
            if at - start > _LONG_QUOTE:
                return start
        return len(data) if final else None

    def split(self, data: bytes, final: bool = True) -> list[bytes]:
        """The whole records in some bytes, without their last line feeds."""
        records, at, end = [], 0, len(data) if final else data.rfind(b"\n") + 1
        for start, stop in self.odd_records(data, 0, final):
            if stop is None:
                end = start
                break
            records += [*lines_of(data[at:start]), data[start:stop].removesuffix(b"\n")]
            at = stop
        return records + lines_of(data[at:end])


def lines_of(data: bytes) -> list[bytes]:
    return data.removesuffix(b"\n").split(b"\n") if data else []
