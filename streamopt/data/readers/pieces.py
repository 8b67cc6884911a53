"""Cutting a file into pieces, and reading one piece."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from streamopt.data.columns import Columns
from streamopt.data.readers import sources
from streamopt.data.readers.formats import (
    BLANK,
    MAX_RECORD_BYTES,
    SAMPLE_BYTES,
    TOO_LONG,
    Format,
    format_of,
)
from streamopt.data.schema import Schema
from streamopt.data.table import Reject, Table
from streamopt.errors import InputError

if TYPE_CHECKING:
    from streamopt.data.readers.opening import Opening
    from streamopt.data.readers.parser import Parser

_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Job:
    """What is to be read from files, and how."""

    format: Format
    columns: Columns
    schema: Schema | None
    id_column: str | None
    skip_bad_rows: bool

    def parser(self, threads: bool) -> Parser:
        from streamopt.data.readers.parser import Parser

        return Parser(
            self.format, self.columns, self.schema, self.id_column, grow=False, threads=threads
        )

    def screened(self, table: Table, rejects: list[Reject]) -> Table:
        rejects = [reject for reject in rejects if reject.cause != BLANK]
        if rejects and not self.skip_bad_rows:
            raise InputError(f"{rejects[0]}; --skip-bad-rows sets such rows aside")
        return replace(table, rejects=tuple(rejects))


@dataclass(frozen=True)
class Piece:
    """A whole file or, with `bounds`, a range of its bytes (of its rows, for Parquet)."""

    job: Job
    name: str
    path: str
    state: dict[str, Any]
    size: int
    bounds: tuple[int, int] | None = None
    is_parquet: bool = False
    # What a pipe held, since it can be read only once.
    content: bytes | None = None

    def read(self) -> Table:
        parser = self.job.parser(threads=False)
        parser.restore(self.state)
        if self.bounds and self.is_parquet:
            ((table, rejects, _),) = parser.parse_parquet(self.path, *self.bounds, name=self.name)
            return self.job.screened(table, rejects)
        if self.bounds and parser.opening:
            with sources.reporting(self.name), sources.open_raw(self.path) as stream:
                return self._read_range(parser, parser.opening, stream, *self.bounds)
        source = self.path if self.content is None else io.BytesIO(self.content)
        with sources.open_bytes(source, self.job.format.encoding, self.name) as stream:
            data = _everything(parser, stream, self.name)
        return self.job.screened(*parser.parse(data))

    def _read_range(
        self, parser: Parser, opening: Opening, stream: Any, start: int, stop: int
    ) -> Table:
        if stream.seek(0, os.SEEK_END) < stop:
            raise InputError(
                f"{sources.display_name(self.name)} became shorter while it was being read"
            )
        first, last = _boundary(stream, start, opening), _boundary(stream, stop, opening)
        parser.opening = replace(opening, preamble=0) if start else opening
        stream.seek(first)
        table, rejects = parser.parse(stream.read(max(0, last - first)))
        if (
            start
            and not self.job.skip_bad_rows
            and any(reject.cause != BLANK for reject in rejects)
        ):
            before = _lines_before(stream, first, opening.line_end.encode())
            rejects = [replace(reject, position=reject.position + before) for reject in rejects]
        unit = f"after byte {first}, line" if start else table.unit
        return replace(self.job.screened(table, rejects), unit=unit, lines=(start > 0, parser.line))


def is_parquet(path: str, format: Format) -> bool:
    if name := format.format or format_of(sources.display_name(path)):
        return name == "parquet"
    if sources.is_pipe(path):
        return False
    with sources.reporting(path), sources.open_raw(path) as stream:
        return bool(stream.read(4) == b"PAR1")


def split_file(job: Job, parser: Parser, name: str, piece_bytes: int) -> list[Piece]:
    """A file's pieces. The first file with rows settles the kinds of the columns for all."""
    state = parser.to_state()
    whole = Piece(job, name, name if sources.is_url(name) else os.path.abspath(name), state, 0)
    is_first = not state["typist"]["readings"]
    if is_parquet(name, job.format):
        return _split_parquet(whole, parser, piece_bytes, is_first)
    with sources.reporting(name), sources.open_raw(name) as stream:
        if sources.is_pipe(name):
            content = stream.read()
            return [replace(whole, content=content, size=len(content))]
        is_plain = sources.is_utf8(job.format.encoding) and not sources.compression_of(
            stream.read(8)
        )
        size = stream.seek(0, os.SEEK_END) if stream.seekable() else 0
    count = -(-size // piece_bytes) if is_plain else 0
    if not is_first and count <= 1:
        return [replace(whole, size=size)]
    with sources.open_bytes(name, job.format.encoding) as stream:
        head = _start(parser, stream, name)
    whole = replace(whole, state=parser.to_state(), size=size)
    if not count or not parser.opening:
        return [whole]
    first_cut = _first_cut(parser.opening, head) if count > 1 else size
    cuts = [0, *(at for k in range(1, count) if (at := size * k // count) > first_cut), size]
    return [replace(whole, size=b - a, bounds=(a, b)) for a, b in pairwise(cuts)]


def _first_cut(opening: Opening, head: bytes) -> float:
    """The offset after which a file may be cut."""
    dialect = opening.dialect
    # Without numbers, a row cannot be told from a line of quoted text.
    if not dialect.numeric and any(b"\n" in record for record in dialect.split(head, False)):
        return float("inf")
    preamble = head.split(opening.line_end.encode(), opening.preamble)[: opening.preamble]
    return sum(len(line) + 1 for line in preamble)


def _split_parquet(whole: Piece, parser: Parser, piece_bytes: int, is_first: bool) -> list[Piece]:
    from streamopt.data.readers import parquet

    if is_first:
        next(parser.parse_parquet(whole.path, name=whole.name))
    with sources.reporting(whole.name), sources.open_raw(whole.path) as stream:
        file = parquet.open_parquet(stream)
        starts, row_bytes = parquet.group_starts(file), 8 * file.metadata.num_columns
    cuts = [0]
    for start in starts[1:-1]:
        if (start - cuts[-1]) * row_bytes >= piece_bytes:
            cuts.append(start)
    whole = replace(whole, state=parser.to_state(), is_parquet=True)
    bounds = pairwise([*cuts, starts[-1]])
    return [replace(whole, size=(b - a) * row_bytes, bounds=(a, b)) for a, b in bounds]


def _start(parser: Parser, stream: io.BufferedReader, name: str) -> bytes:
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


def whole_records(parser: Parser, stream: Any, name: str) -> Iterator[bytes]:
    buffer, is_all = _start(parser, stream, name), False
    while not is_all:
        with sources.reporting(name):
            buffer += stream.read(_CHUNK_BYTES)
            is_all = not stream.peek(1)
        if used := parser.frame(buffer, is_all):
            yield buffer[:used]
            buffer = buffer[used:]


def _everything(parser: Parser, stream: Any, name: str) -> bytes:
    """A whole source, refused as soon as a line in it passes the limit."""
    parts, unfinished = [_start(parser, stream, name)], 0
    line_end = parser.opening.line_end.encode() if parser.opening else b"\n"
    while more := stream.read(_CHUNK_BYTES):
        parts.append(more)
        unfinished = 0 if line_end in more else unfinished + len(more)
        if unfinished > MAX_RECORD_BYTES:
            line = sum(part.count(line_end) for part in parts) + 1
            raise InputError(f"{sources.display_name(name)}, line {line}: {TOO_LONG}")
    return b"".join(parts)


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
