"""Files, globs, folders and URLs, as pieces that workers read or as a run of tables."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Sequence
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
    from streamopt.data.readers.parser import Parser

PathLike = str | os.PathLike[str]
PIECE_BYTES = 16 << 20
_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Files(Format):
    """Where data is and how it is written. A malformed row is an error unless `skip_bad_rows`."""

    paths: PathLike | Sequence[PathLike]
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        paths = [self.paths] if isinstance(self.paths, str | os.PathLike) else self.paths
        object.__setattr__(self, "paths", tuple(map(os.fspath, paths)))

    def expanded(self) -> list[str]:
        return sources.expand(self.paths)  # type: ignore[arg-type]

    def tables(
        self, columns: Columns, schema: Schema | None = None, id_column: str | None = None
    ) -> Iterator[Table]:
        """Every row in order, in bounded memory. With a `schema`, only its columns are read."""
        parser = _parser(self, columns, schema, id_column, threads=True)
        for path in self.expanded():
            if self._is_parquet(path):
                for table, rejects, _ in parser.parse_parquet(path):
                    yield self.screened(table, rejects)
                continue
            with sources.open_bytes(path, self.encoding) as stream:
                for data in _whole_records(parser, stream, path):
                    yield self.screened(*parser.parse(data))

    def pieces(
        self,
        columns: Columns,
        schema: Schema | None = None,
        id_column: str | None = None,
        piece_bytes: int = PIECE_BYTES,
    ) -> list[Piece]:
        """Parts that can be read in any order and place. Only the files' heads are read here."""
        parser = _parser(self, columns, schema, id_column, threads=False)
        # Every piece carries these, so leave out the other paths and the model's levels.
        files, known = replace(self, paths=()), schema and Schema(schema.layout)
        pieces: list[Piece] = []
        for path in self.expanded():
            piece = Piece(
                files, columns, known, id_column, path, _absolute(path), parser.to_state()
            )
            if not sources.is_url(path) and not os.path.isfile(
                path
            ):  # A pipe can be read only once.
                with sources.open_raw(path) as pipe:
                    pieces.append(replace(piece, content=pipe.read()))
            elif self._is_parquet(path):
                pieces += _parquet_pieces(piece, parser, piece_bytes, is_first=not pieces)
            else:
                pieces += _text_pieces(piece, parser, piece_bytes, is_first=not pieces)
        return pieces

    def screened(self, table: Table, rejects: list[Reject]) -> Table:
        rejects = [reject for reject in rejects if reject.cause != BLANK]
        if rejects and not self.skip_bad_rows:
            raise InputError(f"{rejects[0]}; --skip-bad-rows sets such rows aside")
        return replace(table, rejects=tuple(rejects))

    def _is_parquet(self, path: str) -> bool:
        if name := self.format or format_of(path):
            return name == "parquet"
        if not sources.is_url(path) and not os.path.isfile(path):
            return False
        with sources.reporting(path), sources.open_raw(path) as stream:
            return bool(stream.read(4) == b"PAR1")


@dataclass(frozen=True)
class Piece:
    """A whole file or, with `bounds`, a range of its bytes (of its rows, for Parquet)."""

    files: Files
    columns: Columns
    schema: Schema | None
    id_column: str | None
    name: str
    path: str
    state: dict[str, Any]
    size: int = 0
    bounds: tuple[int, int] | None = None
    is_parquet: bool = False
    content: bytes | None = None

    def read(self) -> Table:
        parser = _parser(self.files, self.columns, self.schema, self.id_column, threads=False)
        parser.restore(self.state)
        if self.bounds and self.is_parquet:
            ((table, rejects, _),) = parser.parse_parquet(self.path, *self.bounds, name=self.name)
            return self.files.screened(table, rejects)
        if self.bounds:
            return self._read_range(parser, *self.bounds)
        source = self.path if self.content is None else io.BytesIO(self.content)
        with sources.open_bytes(source, self.files.encoding, self.name) as stream:
            data = _everything(parser, stream, self.name)
        return self.files.screened(*parser.parse(data))

    def _read_range(self, parser: Parser, start: int, stop: int) -> Table:
        with sources.reporting(self.name), sources.open_raw(self.path) as stream:
            if stream.seek(0, os.SEEK_END) < stop:
                raise InputError(f"{self.name} became shorter while it was being read")
            first = _boundary(stream, start, parser)
            last = _boundary(stream, stop, parser)
            stream.seek(first)
            if start:
                parser.preamble = 0
            table, rejects = parser.parse(stream.read(max(0, last - first)))
            if start and rejects and not self.files.skip_bad_rows:
                before = _lines_before(stream, first, parser.line_end)
                rejects = [replace(r, position=r.position + before) for r in rejects]
        unit = f"after byte {first}, line" if start else table.unit
        return replace(
            self.files.screened(table, rejects), unit=unit, lines=(bool(start), parser.line)
        )


def as_files(X: Any) -> Files | None:
    """X as Files if it is one, or a path, or a list of paths."""
    if isinstance(X, Files):
        return X
    paths = X if isinstance(X, list | tuple) else [X]
    return Files(paths) if paths and all(isinstance(p, str | os.PathLike) for p in paths) else None


def _parser(
    files: Files, columns: Columns, schema: Schema | None, id_column: str | None, threads: bool
) -> Parser:
    from streamopt.data.readers.parser import Parser

    return Parser(files, columns, schema, id_column, grow=False, threads=threads)


def _absolute(path: str) -> str:
    return path if sources.is_url(path) else os.path.abspath(path)


def _start(parser: Parser, stream: Any, name: str) -> bytes:
    """Start a source from its head, reading on until that shows a row. Returns what was read."""
    parser.start(name)
    head: bytes = b""
    while True:
        with sources.reporting(name):
            more = stream.read(max(len(head), 2 * SAMPLE_BYTES))
        head += more
        if parser.settle(head, final=len(more) < 2 * SAMPLE_BYTES) or not more:
            return head
        if len(head) > 2 * MAX_RECORD_BYTES:
            raise InputError(f"{name} has no rows in its first {len(head) >> 20} MiB")


def _whole_records(parser: Parser, stream: Any, name: str) -> Iterator[bytes]:
    buffer = _start(parser, stream, name)
    while buffer or stream.peek(1):
        more = stream.read(_CHUNK_BYTES)
        buffer += more
        if used := parser.frame(buffer, final=not stream.peek(1)):
            yield buffer[:used]
            buffer = buffer[used:]
        elif not more:
            return


def _everything(parser: Parser, stream: Any, name: str) -> bytes:
    """A whole source, refused as soon as a line in it passes the limit."""
    parts, unfinished = [_start(parser, stream, name)], 0
    while more := stream.read(_CHUNK_BYTES):
        parts.append(more)
        unfinished = 0 if parser.line_end in more else unfinished + len(more)
        if unfinished > MAX_RECORD_BYTES:
            line = sum(part.count(parser.line_end) for part in parts) + 1
            raise InputError(f"{name}, line {line}: {TOO_LONG}")
    return b"".join(parts)


def _text_pieces(whole: Piece, parser: Parser, piece_bytes: int, is_first: bool) -> list[Piece]:
    encoding = whole.files.encoding
    with sources.reporting(whole.name), sources.open_raw(whole.path) as stream:
        is_plain = sources.is_utf8(encoding) and not sources.compression_of(stream.read(8))
        size = stream.seek(0, os.SEEK_END) if stream.seekable() else 0
    count = -(-size // piece_bytes) if is_plain else 1
    if not is_first and count <= 1:
        return [replace(whole, size=size)]
    with sources.open_bytes(whole.path, encoding, whole.name) as stream:
        head = _start(parser, stream, whole.name)
    dialect = parser.dialect
    # Without numbers, a row cannot be told from a line of quoted text.
    is_blind = not dialect.numeric and any(b"\n" in record for record in dialect.split(head, False))
    if not is_plain or not size or not head.strip():
        return [replace(whole, size=size, state=parser.to_state())]
    header = (
        sum(map(len, head.split(parser.line_end, parser.preamble)[: parser.preamble]))
        + parser.preamble
    )
    cuts = [
        0,
        *(at for k in range(1, 1 if is_blind else count) if (at := size * k // count) > header),
        size,
    ]
    return [
        replace(whole, state=parser.to_state(), size=b - a, bounds=(a, b))
        for a, b in pairwise(cuts)
    ]


def _parquet_pieces(whole: Piece, parser: Parser, piece_bytes: int, is_first: bool) -> list[Piece]:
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
    return [
        replace(whole, size=(b - a) * row_bytes, bounds=(a, b))
        for a, b in pairwise([*cuts, starts[-1]])
    ]


def _boundary(stream: Any, offset: int, parser: Parser) -> int:
    """The start of a record at or after `offset`. The pieces on both sides find the same one.

    Should it fall within quoted text, the piece before it reports an unclosed quote.
    """
    if offset == 0:
        return 0
    dialect, window = parser.dialect, 1 << 16
    while True:
        stream.seek(offset - 1)
        data = stream.read(window)
        skipped, *lines = data.split(parser.line_end)
        at, is_all = offset + len(skipped), len(data) < window
        for place, line in enumerate(lines[:-1]):
            run = lines[place : min(place + 3, len(lines) - 1)]
            if not dialect.quotes or (all(map(dialect.is_row, run)) and (len(run) == 3 or is_all)):
                return at
            if (
                b'"' in line
                and (record := _record_at(dialect, lines, place))
                and dialect.is_row(record)
            ):
                return at
            at += len(line) + 1
        if is_all:
            return int(offset - 1 + len(data))
        if window > 2 * MAX_RECORD_BYTES:
            return offset + len(skipped)
        window *= 8


def _record_at(dialect: Any, lines: list[bytes], place: int) -> bytes | None:
    """The record that starts at a line, if it runs over several."""
    records = dialect.split(b"\n".join(lines[place : place + 50]), False)
    return records[0] if records and b"\n" in records[0] and dialect.numeric else None


def _lines_before(stream: Any, offset: int, line_end: bytes) -> int:
    stream.seek(0)
    sizes = (min(_CHUNK_BYTES, offset - at) for at in range(0, offset, _CHUNK_BYTES))
    return sum(stream.read(size).count(line_end) for size in sizes)
