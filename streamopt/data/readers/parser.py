"""Bytes or messages to tables and rejects, the same wherever the bytes are cut."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.data.columns import Columns
from streamopt.data.frames import check_names
from streamopt.data.readers import sources
from streamopt.data.readers.delimited import DelimitedReader
from streamopt.data.readers.dialect import Dialect, find_dialect, lines_of
from streamopt.data.readers.formats import BLANK, MAX_RECORD_BYTES, SAMPLE_BYTES, TOO_LONG, Format
from streamopt.data.readers.libsvm import LibsvmReader
from streamopt.data.readers.typist import Typist
from streamopt.data.schema import Schema
from streamopt.data.table import Reject, Table
from streamopt.data.values import Faults
from streamopt.errors import InputError

if TYPE_CHECKING:
    from streamopt.data.readers.json_lines import JsonReader

_NOT_UTF8 = "not valid UTF-8 (--encoding names another encoding)"
_LINES_TO_FIND_A_HEADER = 8
Parsed = tuple[Table, list[Reject]]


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
        self._reader: DelimitedReader | JsonReader | LibsvmReader | None = None
        self.line = 0
        # The lines before the first row, and the byte that ends a line.
        self.preamble, self.line_end = 0, b"\n"
        self._within_long_line = False

    @property
    def dialect(self) -> Dialect:
        """How records are delimited. JSON and LIBSVM records are just lines."""
        return (
            self._reader.dialect
            if isinstance(self._reader, DelimitedReader)
            else Dialect(quotes=False)
        )

    def start(self, source: str, head: bytes = b"") -> None:
        """Begin a file or pipe. Its header and its new columns are settled from `head`."""
        self._typist.source, self._typist.readings = sources.display_name(source), {}
        self._reader, self.line, self._within_long_line = None, 0, False
        self._typist.is_strict = True
        self.settle(bytes(head), final=False)

    def frame(
        self, buffer: bytes | bytearray, final: bool = False, max_records: int | None = None
    ) -> int:
        """How many bytes at the start of `buffer` are ready for `parse`."""
        if self._reader is None and not self.settle(bytes(buffer), final):
            return 0
        data = self._with_line_feeds(buffer)
        start, end = self._body_start(data), len(data) if final else data.rfind(b"\n") + 1
        odd = list(self.dialect.odd_records(data, start, final))
        if odd and odd[-1][1] is None:
            end = odd.pop()[0]
        if not end and (len(data) > MAX_RECORD_BYTES or self._within_long_line):
            return len(data)
        if max_records is not None and _count_lines(data) >= max_records:
            is_end = np.frombuffer(data, np.uint8, end) == ord("\n")
            for first, stop in [(0, start + 1), *odd]:
                is_end[first : (stop or 0) - 1] = False
            ends = np.flatnonzero(is_end)
            return int(ends[max_records - 1]) + 1 if len(ends) >= max_records else end
        return end

    def parse(self, buffer: bytes | bytearray | memoryview) -> Parsed:
        """Parse what `frame` passed. Positions are line numbers."""
        data = bytes(buffer)
        if self._reader is None and not self.settle(data, final=True):
            return self._finish(Table(range(0), records=[], ragged=True), {}, [], [], "line")
        data = self._with_line_feeds(data)
        start, was_long = self._body_start(data), self._within_long_line
        first = self.line + data.count(b"\n", 0, start) + 1
        data, ends_line = data[start:], data.endswith(b"\n")
        lines = _count_lines(data)
        self.line = first - 1 + lines
        is_unfinished = bool(data) and not ends_line
        self._within_long_line = not lines and (was_long or len(data) > MAX_RECORD_BYTES)
        if not was_long and (table := self._quickly(data, lines + is_unfinished)):
            return self._finish(table, {}, [], range(first, first + table.rows), "line")
        cut = (data.find(b"\n") + 1 or len(data)) if was_long else 0
        records = lines_of(data[:cut]) + self.dialect.split(data[cut:])
        positions = np.cumsum([first, *(record.count(b"\n") + 1 for record in records)])
        table, faults = self._carefully(records, {0: TOO_LONG} if cut else {})
        return self._finish(table, faults, records, positions, "line")

    def parse_messages(self, messages: Sequence[bytes | None]) -> Parsed:
        """Parse one record from each message. Positions are places in the list."""
        faults = {at: "the message has no value" for at, m in enumerate(messages) if m is None}
        raw = records = [message or b"" for message in messages]
        if not sources.is_utf8(self._format.encoding):
            records = [_recoded(record, self._format.encoding) for record in raw]
        data = b"\n".join(records)
        if _count_lines(data) >= len(records):
            records = [record.rstrip(b"\r\n") for record in records]
            data = b"\n".join(records)
        if self._reader is None and not self.settle(data + b"\n", final=True, has_header=False):
            faults = dict.fromkeys(range(len(raw)), BLANK) | faults
            return self._finish(
                Table(range(0), records=[], ragged=True), faults, raw, range(len(raw)), "message"
            )
        table = (
            self._quickly(data, len(records)) if _count_lines(data) == len(records) - 1 else None
        )
        if table is None:
            table, faults = self._carefully(records, faults)
        return self._finish(table, faults, raw, range(len(raw)), "message")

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
            for batch in parquet.batches(parquet.open_parquet(stream), first_row, stop_row):
                table, faults = parquet.read_batch(self._typist, batch)
                rows = {row: batch.slice(row, 1).to_pylist()[0] for row in faults}
                raw = {row: json.dumps(cells, default=str).encode() for row, cells in rows.items()}
                positions = range(first_row + 1, first_row + batch.num_rows + 1)
                yield *self._finish(table, faults, raw, positions, "row"), batch.num_rows
                first_row += batch.num_rows

    def _with_line_feeds(self, data: bytes | bytearray) -> bytes:
        return bytes(data if self.line_end == b"\n" else data.replace(b"\r", b"\n"))

    def _body_start(self, data: bytes) -> int:
        """Where the rows begin: past any byte-order mark, title and header."""
        at = len(codecs.BOM_UTF8) if self.line == 0 and data.startswith(codecs.BOM_UTF8) else 0
        for _ in range(min(self.preamble - self.line, len(data))):
            at = data.find(b"\n", at) + 1 or len(data)
        return at

    def settle(self, head: bytes, final: bool, has_header: bool | None = None) -> bool:
        """Choose and prime a reader, unless `head` says too little."""
        source = self._typist.source
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head[:2]:
            raise InputError(f"{source}, line 1: {_NOT_UTF8}")
        self.line_end = b"\r" if b"\r" in head[:-1] and b"\n" not in head else b"\n"
        head = self._with_line_feeds(head)
        self.preamble = self._format.skip_lines
        head = head[self._body_start(head) :]
        if len(head) > MAX_RECORD_BYTES and b"\n" not in head[:MAX_RECORD_BYTES]:
            raise InputError(f"{source}, line {self.preamble + 1}: {TOO_LONG}")
        is_cut = len(head) > SAMPLE_BYTES or not final
        head = (
            head[: head.rfind(b"\n", 0, SAMPLE_BYTES) + 1 or head.find(b"\n") + 1]
            if is_cut and (b"\n" in head or not final)
            else head
        )
        if not head.strip():
            return False
        name = self._format.resolve(source, head)
        if name == "parquet":
            raise InputError(f"{source} is Parquet, which must be read from an uncompressed file")
        if name in ("csv", "tsv"):
            format = (
                self._format if has_header is None else replace(self._format, header=has_header)
            )
            if (
                body := self._settle_dialect(
                    head, format, name == "tsv", final or len(head) > SAMPLE_BYTES // 2
                )
            ) is None:
                return False
            head = body
        else:
            self._reader = self._line_reader(name, None)
        assert self._reader is not None
        self._reader.prime([r for r in self.dialect.split(head) if not _problem(r)])
        return True

    def _settle_dialect(
        self, head: bytes, format: Format, is_tsv: bool, final: bool
    ) -> bytes | None:
        """Returns the rows of `head`, or None to wait for more lines."""
        typist = self._typist
        wanted = [typist.columns.target] if typist.columns.target else typist.required
        dialect, lines, is_certain = find_dialect(head, format, is_tsv, wanted, typist.source)
        if wanted and not (is_certain or final or _count_lines(head) >= _LINES_TO_FIND_A_HEADER):
            return None
        parts = head.split(b"\n", lines)
        if any("\ufffd" in name for name in dialect.names) and lines and _problem(parts[lines - 1]):
            raise InputError(f"{typist.source}, line {self.preamble + lines}: {_NOT_UTF8}")
        check_names(list(dialect.names), typist.source)
        dialect = replace(dialect, names=typist.respell(dialect.names))
        typist.check(dialect.names)
        typist.usual_decimal = None if dialect.separator == ";" else "."
        self.preamble += lines
        self._reader = DelimitedReader(typist, dialect, self._threads)
        return parts[lines] if len(parts) > lines else b""

    def _line_reader(self, name: str, shape: Any) -> JsonReader | LibsvmReader:
        if name == "libsvm":
            return LibsvmReader(self._typist)
        from streamopt.data.readers.json_lines import JsonReader

        return JsonReader(self._typist, shape, self._threads)

    def _quickly(self, data: bytes, rows: int) -> Table | None:
        """The table of lines that are all good records, or None."""
        assert self._reader is not None
        if not data or not _is_utf8(data):
            return None
        odd = next(self.dialect.odd_records(data, 0, final=True), None)
        # A last line with no line feed is odd only for that.
        if odd and next(self.dialect.odd_records(data[odd[0] :] + b"\n", 0, final=True), None):
            return None
        return self._reader.read_lines(data, rows)

    def _carefully(self, records: list[bytes], faults: Faults) -> tuple[Table, Faults]:
        reader = self._reader
        assert reader is not None
        faults = {at: problem for at, r in enumerate(records) if (problem := _problem(r))} | faults
        places = [at for at in range(len(records)) if at not in faults]
        table, more = reader.read_records([records[at] for at in places], places)
        if isinstance(reader, DelimitedReader):
            more = {at: fault for at, fault in more.items() if not reader.is_header(records[at])}
        return table, faults | more

    def _finish(self, table: Table, faults: Faults, raw: Any, positions: Any, unit: str) -> Parsed:
        source = self._typist.source
        rejects = [
            Reject(raw[at], int(positions[at]), faults[at], source, unit) for at in sorted(faults)
        ]
        kept = (
            positions
            if isinstance(table.positions, range) and table.rows == len(positions)
            else np.asarray(positions, np.int64)[np.asarray(table.positions, np.int64)]
        )
        self._typist.is_strict &= not table.rows
        return replace(table, positions=kept, source=source, unit=unit), rejects

    def to_state(self) -> dict[str, Any]:
        reader = self._reader
        return {
            "typist": self._typist.to_state(),
            "reader": type(reader).__name__,
            "dialect": json.dumps(asdict(self.dialect)),
            "shape": json.dumps(getattr(reader, "shape", None)),
            "position": [self.line, self.preamble, self.line_end.decode(), self._within_long_line],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._typist.restore(state["typist"])
        self.line, self.preamble, line_end, self._within_long_line = state["position"]
        self.line_end = line_end.encode()
        if state["reader"] == DelimitedReader.__name__:
            dialect = Dialect(**json.loads(state["dialect"]))
            self._reader = DelimitedReader(self._typist, dialect, self._threads)
        elif state["reader"] != type(None).__name__:
            name = "libsvm" if state["reader"] == LibsvmReader.__name__ else "jsonl"
            self._reader = self._line_reader(name, json.loads(state["shape"]))


def _count_lines(data: bytes) -> int:
    view = np.frombuffer(data, np.uint8)
    parts = range(0, len(view), 1 << 18)  # Small enough to stay in the cache.
    return sum(int(np.count_nonzero(view[at : at + (1 << 18)] == ord("\n"))) for at in parts)


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _problem(record: bytes) -> str | None:
    if len(record) > MAX_RECORD_BYTES:
        return TOO_LONG
    return BLANK if not record.strip() else None if _is_utf8(record) else _NOT_UTF8


def _recoded(record: bytes, encoding: str) -> bytes:
    try:
        return record.decode(encoding).encode()
    except UnicodeError:
        return b"\xff"  # Not UTF-8 either, so it is rejected as undecodable.
