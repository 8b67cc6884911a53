"""Parts of files that can be read in any order and place."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.data.columns import Columns
from streamopt.data.readers import sources
from streamopt.data.readers.formats import BLANK, MAX_RECORD_BYTES, SAMPLE_BYTES, TOO_LONG, Format
from streamopt.data.schema import Schema
from streamopt.data.table import Reject, Table
from streamopt.errors import InputError

if TYPE_CHECKING:
    from streamopt.data.readers.opening import Opening
    from streamopt.data.readers.parser import Parser

_CHUNK_BYTES = 4 << 20
_TOTALS = "this is a row of totals, since its target is the sum of those above"


@dataclass(frozen=True)
class Job:
    """What is to be read from files, and how."""

    format: Format
    columns: Columns
    schema: Schema | None
    id_column: str | None
    skip_bad_rows: bool

    def parser(self, state: dict[str, Any] | None = None, threads: bool = False) -> Parser:
        from streamopt.data.readers.parser import Parser

        reading = self.format, self.columns, self.schema, self.id_column
        parser = Parser(*reading, grow=False, threads=threads)
        if state:
            parser.restore(state)
        return parser

    def screened(self, table: Table, rejects: list[Reject]) -> Table:
        rejects = [reject for reject in rejects if reject.cause != BLANK]
        if _ends_in_totals(table):
            rejects.append(Reject(b"", int(table.positions[-1]), _TOTALS, table.source, table.unit))
            table = table.take(slice(-1))
        if rejects and not self.skip_bad_rows:
            raise InputError(f"{rejects[0]}; --skip-bad-rows sets such rows aside")
        return replace(table, rejects=tuple(rejects))


@dataclass(frozen=True)
class Piece:
    """A whole text file. `state` is that of a parser which has read the files before it."""

    job: Job
    name: str
    path: str
    state: dict[str, Any]

    def read(self) -> Table:
        parser, data = self.job.parser(self.state), io.BytesIO()
        with sources.open_bytes(self.path, self.job.format.encoding, self.name) as stream:
            for run in self.runs(parser, stream, _CHUNK_BYTES):
                data.write(run.content)
        parser.line = 0
        return self.job.screened(*parser.parse(data.getvalue()))

    def runs(self, parser: Parser, stream: io.BufferedReader, size: int) -> Iterator[Run]:
        """Cut a stream into runs of whole records, of about `size` bytes."""
        buffer, is_all = read_head(parser, stream, self.name), False
        while not is_all:
            with sources.reporting(self.name):
                buffer += stream.read(size)
                is_all = not stream.peek(1)
            state, used = parser.to_state(), parser.frame(buffer, is_all)
            content, buffer = buffer[:used], buffer[used:]
            if not parser.skip(content) and used > MAX_RECORD_BYTES:
                name = sources.display_name(self.name)
                raise InputError(f"{name}, line {parser.line + 1}: {TOO_LONG}")
            if content or is_all:
                yield Run(self.job, self.name, self.path, state, content)


@dataclass(frozen=True)
class Run(Piece):
    """Records that were taken from a source which can be read only in order."""

    content: bytes

    def read(self) -> Table:
        return self.job.screened(*self.job.parser(self.state).parse(self.content))


@dataclass(frozen=True)
class Rows(Piece):
    """Row groups of a Parquet file."""

    start: int
    stop: int

    def read(self) -> Table:
        parser = self.job.parser(self.state)
        ((table, rejects, _),) = parser.parse_parquet(self.path, self.start, self.stop, self.name)
        return self.job.screened(table, rejects)


@dataclass(frozen=True)
class Range(Piece):
    """The records of a plain file that start within a range of its bytes."""

    start: int
    stop: int

    def read(self) -> Table:
        parser = self.job.parser(self.state)
        opening = parser.opening
        assert opening is not None
        parser.opening = replace(opening, preamble=0) if self.start else opening
        with sources.reporting(self.name), sources.open_raw(self.path) as stream:
            if stream.seek(0, os.SEEK_END) < self.stop:
                name = sources.display_name(self.name)
                raise InputError(f"{name} became shorter while it was being read")
            first, last = (_boundary(stream, at, opening) for at in (self.start, self.stop))
            stream.seek(first)
            table, rejects = parser.parse(stream.read(max(0, last - first)))
            if not self.job.skip_bad_rows and any(reject.cause != BLANK for reject in rejects):
                before = _lines_before(stream, first, opening.line_end.encode())
                rejects = [replace(each, position=each.position + before) for each in rejects]
        table = self.job.screened(table, rejects)
        unit = f"after byte {first}, line" if self.start else table.unit
        return replace(table, unit=unit, lines=(self.start > 0, parser.line))


def _ends_in_totals(table: Table) -> bool:
    """Spreadsheets often do, and that one row would outweigh all the others."""
    if table.labels is None or table.labels.names is not None or not table.rows:
        return False
    above, last = table.labels.values[:-1], table.labels.values[-1]
    if not abs(last) > 3 * np.nanmax(np.abs(above), initial=0) > 0:
        return False
    return math.isclose(np.nansum(above), last, rel_tol=1e-6)


def read_head(parser: Parser, stream: io.BufferedReader, name: str) -> bytes:
    """Start a source from its head, reading on until that shows a row. Returns what was read."""
    head: bytes = b""
    while len(head) <= 2 * MAX_RECORD_BYTES:
        with sources.reporting(name):
            head += stream.read(max(len(head), 2 * SAMPLE_BYTES))
            is_all = not stream.peek(1)
        parser.start(name, head, is_all)
        if parser.opening or is_all:
            return head
    raise InputError(f"{sources.display_name(name)} has no rows in its first {len(head) >> 20} MiB")


def _boundary(stream: Any, offset: int, opening: Opening) -> int:
    """The start of a record at or after `offset`. The pieces on both sides find the same one.

    Should it fall within quoted text, the piece before it reports an unclosed quote.
    """
    window = 1 << 14
    while offset:
        stream.seek(offset - 1)
        data = stream.read(window).replace(opening.line_end.encode(), b"\n")
        is_all = len(data) < window
        if (at := opening.dialect.record_start(data, is_all)) is not None:
            return offset - 1 + at
        if window > 2 * MAX_RECORD_BYTES:
            break
        window *= 8
    return offset


def _lines_before(stream: Any, offset: int, line_end: bytes) -> int:
    stream.seek(0)
    sizes = (min(_CHUNK_BYTES, offset - at) for at in range(0, offset, _CHUNK_BYTES))
    return sum(stream.read(size).count(line_end) for size in sizes)
