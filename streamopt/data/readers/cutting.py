"""Cutting a file into pieces. The first file with rows settles the kinds of the columns for all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from streamopt.data.readers import sources
from streamopt.data.readers.formats import Format, format_of
from streamopt.data.readers.pieces import Job, Piece, Range, Rows, read_head

if TYPE_CHECKING:
    from streamopt.data.parallel import Part
    from streamopt.data.readers.opening import Opening


class Cutter:
    """Cuts files in turn into pieces of about `size` bytes."""

    def __init__(self, job: Job, size: int) -> None:
        self._job, self._size, self._parser = job, size, job.parser(threads=True)

    def for_workers(self, name: str) -> Iterator[Piece]:
        """Only the file's head is read here, so one that has no ranges stays whole."""
        whole = self._whole(name)
        if is_parquet(name, self._job.format):
            yield from self._row_groups(whole, self._row_bounds(whole)[0])
        elif sources.is_pipe(name):
            yield from self._runs(whole)
        elif ranges := self._ranges(whole):
            yield from ranges
        else:
            if not self._parser.is_settled:
                with sources.open_bytes(name, self._job.format.encoding) as stream:
                    read_head(self._parser, stream, name)
            yield replace(whole, state=self._parser.to_state())

    def for_threads(self, name: str) -> Iterator[Part]:
        """Parts that are all small. Whatever can be read only in order is read here."""
        whole = self._whole(name)
        if not is_parquet(name, self._job.format):
            ranges = [] if sources.is_pipe(name) else self._ranges(whole)
            yield from (piece.read for piece in ranges or self._runs(whole))
            return
        bounds, largest = self._row_bounds(whole)
        if largest < 4 * self._size and (len(bounds) > 1 or self._parser.is_settled):
            yield from (piece.read for piece in self._row_groups(whole, bounds))
            return
        for table, rejects, _ in self._parser.parse_parquet(whole.path, name=name):
            yield partial(self._job.screened, table, rejects)

    def _whole(self, name: str) -> Piece:
        is_local = not (sources.is_url(name) or name == "-")
        return Piece(self._job, name, os.path.abspath(name) if is_local else name, {})

    def _runs(self, whole: Piece) -> Iterator[Piece]:
        with sources.open_bytes(whole.name, self._job.format.encoding) as stream:
            yield from whole.runs(self._parser, stream, self._size // 2)

    def _ranges(self, whole: Piece) -> list[Range]:
        """No ranges unless the file is large, and a record's start can be found anywhere in it."""
        name, parser = whole.name, self._parser
        with sources.reporting(name), sources.open_raw(name) as stream:
            size = stream.seek(0, os.SEEK_END) if stream.seekable() else 0
        if size <= self._size or not sources.is_plain(name, self._job.format.encoding):
            return []
        with sources.open_bytes(name) as stream:
            head = read_head(parser, stream, name)
        if not parser.opening or (first := _first_cut(parser.opening, head)) is None:
            return []
        count, state = -(-size // self._size), parser.to_state()
        cuts = [0, *(at for k in range(1, count) if (at := size * k // count) > first), size]
        return [Range(self._job, name, whole.path, state, *bounds) for bounds in pairwise(cuts)]

    def _row_bounds(self, whole: Piece) -> tuple[list[tuple[int, int]], int]:
        """The rows of each run of row groups, and the bytes that the largest run will take."""
        from streamopt.data.readers import parquet

        with sources.reporting(whole.name), sources.open_raw(whole.path) as stream:
            file = parquet.open_parquet(stream)
            starts, row_bytes = parquet.group_starts(file), 8 * file.metadata.num_columns
        cuts = [0]
        for start in starts[1:-1]:
            if (start - cuts[-1]) * row_bytes >= self._size:
                cuts.append(start)
        bounds = list(pairwise([*cuts, starts[-1]]))
        return bounds, row_bytes * max(stop - start for start, stop in bounds)

    def _row_groups(self, whole: Piece, bounds: list[tuple[int, int]]) -> list[Rows]:
        if not self._parser.is_settled:
            next(self._parser.parse_parquet(whole.path, name=whole.name))
        state = self._parser.to_state()
        return [Rows(self._job, whole.name, whole.path, state, *rows) for rows in bounds]


def is_parquet(path: str, format: Format) -> bool:
    if name := format.format or format_of(sources.display_name(path)):
        return name == "parquet"
    if sources.is_pipe(path):
        return False
    with sources.reporting(path), sources.open_raw(path) as stream:
        return bool(stream.read(4) == b"PAR1")


def _first_cut(opening: Opening, head: bytes) -> int | None:
    """The offset after which a file may be cut, if it may be."""
    dialect = opening.dialect
    # Without numbers, a row cannot be told from a line of quoted text.
    if not dialect.numeric and any(b"\n" in record for record in dialect.split(head, False)):
        return None
    preamble = head.split(opening.line_end.encode(), opening.preamble)[: opening.preamble]
    return sum(len(line) + 1 for line in preamble)
