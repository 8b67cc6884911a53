"""Bytes or messages to tables and rejects, the same wherever the bytes are cut."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from streamopt.data.columns import Columns
from streamopt.data.readers import sources
from streamopt.data.readers.dialect import lines_of
from streamopt.data.readers.formats import BLANK, MAX_RECORD_BYTES, TOO_LONG, Format
from streamopt.data.readers.opening import Opening, is_utf8, open_source, problem_of, skip_lines
from streamopt.data.readers.typist import Typist
from streamopt.data.schema import Schema
from streamopt.data.table import Reject, Table
from streamopt.data.values import Faults

Parsed = tuple[Table, list[Reject]]
Buffer = bytes | bytearray | memoryview


class Parser:
    """Call `start` for each source, then `frame` and `parse` in turn, or `parse_messages`.

    Whatever an Encoder would refuse comes out as a reject. Unless `grow` is set, only the
    columns of `schema` are read, and all of them must be there.
    """

    def __init__(
        self,
        format: Format,
        columns: Columns,
        schema: Schema | None = None,
        id_column: str | None = None,
        *,
        grow: bool = True,
        threads: bool = True,
    ) -> None:
        self._format, self._threads = format, threads
        self._typist = Typist(format, columns, schema, id_column, grow)
        self.opening: Opening | None = None
        # The lines of this source that have been used.
        self.line = 0
        self._within_long_line = False

    @property
    def is_settled(self) -> bool:
        """Whether some rows have shown what the columns hold."""
        return bool(self._typist.readings)

    def start(self, source: str, head: Buffer = b"", final: bool = False) -> None:
        """Begin a file or pipe. Its header and its new columns are settled from `head`."""
        self._typist.begin(sources.display_name(source))
        self.opening, self.line, self._within_long_line = None, 0, False
        self._opened(head, final, self._format)

    def frame(self, buffer: Buffer, final: bool = False, max_records: int | None = None) -> int:
        """How many bytes at the start of `buffer` are ready for `parse`."""
        if not (opening := self._opened(buffer, final, self._format)):
            return len(buffer) if final else 0
        data, start = self._body(opening, buffer)
        end = len(data) if final else data.rfind(b"\n") + 1
        odd = list(opening.dialect.odd_records(data, start, final))
        if odd and odd[-1][1] is None:
            end = odd.pop()[0]
        if not end and (len(data) > MAX_RECORD_BYTES or self._within_long_line):
            return len(data)
        if max_records is None or _count_lines(data) < max_records:
            return end
        is_end = np.frombuffer(data, np.uint8, end) == ord("\n")
        for first, stop in [(0, start + 1), *odd]:
            is_end[first : (stop or 0) - 1] = False
        ends = np.flatnonzero(is_end)
        return int(ends[max_records - 1]) + 1 if len(ends) >= max_records else end

    def skip(self, data: bytes) -> int:
        """Pass over what `frame` passed, for another parser to read. Returns its lines."""
        lines = _count_lines(data, self.opening.line_end if self.opening else "\n")
        self.line += lines
        return lines

    def parse(self, buffer: Buffer) -> Parsed:
        """Parse what `frame` passed. Positions are line numbers."""
        if not (opening := self._opened(buffer, True, self._format)):
            return self._finish(*self._carefully([], {}), [], [], "line")
        data, start = self._body(opening, buffer)
        first = self.line + data.count(b"\n", 0, start) + 1
        data, was_long = data[start:], self._within_long_line
        lines = _count_lines(data)
        self.line = first - 1 + lines
        self._within_long_line = not lines and (was_long or len(data) > MAX_RECORD_BYTES)
        if not was_long and (table := _quickly(opening, data, lines + (data[-1:] != b"\n"))):
            return self._finish(table, {}, [], range(first, first + table.rows), "line")
        cut = skip_lines(data, was_long)
        records = lines_of(data[:cut]) + opening.dialect.split(data[cut:])
        positions = first + np.cumsum([0, *map(bytes.count, records, repeat(b"\n"))])
        positions += np.arange(len(positions))
        table, faults = self._carefully(records, {0: TOO_LONG} if cut else {})
        return self._finish(table, faults, records, positions, "line")

    def parse_messages(self, messages: Sequence[bytes | None]) -> Parsed:
        """Parse one record from each message. Positions are places in the list."""
        raw: Any = messages
        empty: Faults = {}
        if None in messages:
            empty = {at: "the message has no value" for at, m in enumerate(messages) if m is None}
            raw = [message or b"" for message in messages]
        encoding = self._format.encoding
        records = raw if sources.is_utf8(encoding) else [_recoded(each, encoding) for each in raw]
        if (data := _as_lines(records)) is None:
            data = _as_lines(records := [record.rstrip(b"\r\n") for record in records])
        opening = self.opening or self._opened_by_messages(records)
        table = _quickly(opening, data, len(records)) if opening else None
        result = (table, Faults()) if table else self._carefully(records, empty)
        return self._finish(*result, raw, range(len(raw)), "message")

    def _opened_by_messages(self, records: list[bytes]) -> Opening | None:
        head = b"".join(r.replace(b"\n", b" ") + b"\n" for r in records if not problem_of(r))
        format = self._format
        if head and format.resolve(self._typist.source, head) in ("csv", "tsv"):
            format = replace(format, header=False)
        return self._opened(head, True, format)

    def parse_parquet(
        self, path: str, first_row: int = 0, stop_row: int | None = None, name: str | None = None
    ) -> Iterator[tuple[Table, list[Reject], int]]:
        """A Parquet file's tables, each with its rejects and the number of rows that it used."""
        from streamopt.data.readers import parquet

        name = sources.display_name(name or path)
        self._format.resolve(name, b"PAR1")
        if self._typist.source != name:
            self.start(name)
        with sources.reporting(name), sources.open_raw(path) as stream:
            file = parquet.open_parquet(stream)
            for batch in parquet.batches(file, first_row, stop_row, self._threads):
                table, faults = parquet.read_batch(self._typist, batch, path)
                rows = {row: batch.slice(row, 1).to_pylist()[0] for row in faults}
                raw = {row: json.dumps(cells, default=str).encode() for row, cells in rows.items()}
                positions = range(first_row + 1, first_row + batch.num_rows + 1)
                yield *self._finish(table, faults, raw, positions, "row"), batch.num_rows
                first_row += batch.num_rows

    def _opened(self, head: Buffer, final: bool, format: Format) -> Opening | None:
        if self.opening is None:
            self.opening = open_source(bytes(head), final, format, self._typist, self._threads)
        return self.opening

    def _body(self, opening: Opening, buffer: Buffer) -> tuple[bytes, int]:
        """The bytes with line feeds for line ends, and where they pass the title and header."""
        data = bytes(buffer) if opening.line_end == "\n" else bytes(buffer).replace(b"\r", b"\n")
        mark = len(codecs.BOM_UTF8) if self.line == 0 and data.startswith(codecs.BOM_UTF8) else 0
        return data, max(mark, skip_lines(data, opening.preamble - self.line))

    def _carefully(self, records: list[bytes], faults: Faults) -> tuple[Table, Faults]:
        faults = _problems(records) | faults
        if self.opening is None:
            table, _ = self._typist.table(dict.fromkeys(self._typist.beside, np.zeros(0)), 0, False)
            return replace(table, records=[], ragged=True), faults
        places = np.delete(np.arange(len(records)), list(faults)).tolist()
        good = list(map(records.__getitem__, places))
        # Often a blank line is all that was wrong.
        data = _as_lines(good) if faults else None
        if all_good := _quickly(self.opening, data, len(good)):
            return replace(all_good, positions=np.array(places)), faults
        table, more = self.opening.reader.read_records(good, places)
        return table, faults | more

    def _finish(self, table: Table, faults: Faults, raw: Any, positions: Any, unit: str) -> Parsed:
        source, notes = self._typist.source, self.opening.notes if self.opening else ()
        rejects = [
            Reject(raw[at], int(positions[at]), faults[at], source, unit) for at in sorted(faults)
        ]
        if not isinstance(positions, range) or table.rows < len(positions):
            positions = np.asarray(positions, np.int64)[np.asarray(table.positions, np.int64)]
        self._typist.is_strict &= not table.rows
        return replace(table, positions=positions, source=source, unit=unit, notes=notes), rejects

    def to_state(self) -> dict[str, Any]:
        return {
            "typist": self._typist.to_state(),
            "opening": self.opening and self.opening.to_state(),
            "line": self.line,
            "within_long_line": self._within_long_line,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._typist.restore(state["typist"])
        self.opening = state["opening"] and Opening.from_state(
            state["opening"], self._typist, self._threads
        )
        self.line, self._within_long_line = state["line"], state["within_long_line"]


def _quickly(opening: Opening, data: bytes | None, rows: int) -> Table | None:
    """The table of lines that are all good records, or None."""
    if not data or not is_utf8(data):
        return None
    stride = MAX_RECORD_BYTES // 2
    if any(data.find(b"\n", at, at + stride) < 0 for at in range(0, len(data) - stride, stride)):
        return None
    odd = next(opening.dialect.odd_records(data, 0, final=True), None)
    # A last line with no line feed is odd only for that.
    if odd and next(opening.dialect.odd_records(data[odd[0] :] + b"\n", 0, final=True), None):
        return None
    return opening.reader.read_lines(data, rows)


def _as_lines(records: list[bytes]) -> bytes | None:
    """The records joined by line feeds, unless some have their own."""
    data = b"\n".join(records)
    return data if _count_lines(data) < len(records) else None


def _problems(records: list[bytes]) -> Faults:
    if max(map(len, records), default=0) <= MAX_RECORD_BYTES and is_utf8(b"\n".join(records)):
        return {at: BLANK for at, record in enumerate(records) if not record or record.isspace()}
    return {at: problem for at, record in enumerate(records) if (problem := problem_of(record))}


def _count_lines(data: bytes, end: str = "\n") -> int:
    view = np.frombuffer(data, np.uint8)
    # Dask's workers have malloc give larger temporaries back to the system each time.
    parts = range(0, len(view), 1 << 16)
    return sum(int(np.count_nonzero(view[at : at + (1 << 16)] == ord(end))) for at in parts)


def _recoded(record: bytes, encoding: str) -> bytes:
    try:
        return record.decode(encoding).encode()
    except UnicodeError:
        return b"\xff"  # Not UTF-8 either, so it is rejected as undecodable.
