"""The start of a source: from its first bytes to a reader for the rest."""

from __future__ import annotations

import codecs
import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

from streamopt.data.frames import check_names
from streamopt.data.readers.delimited import DelimitedReader
from streamopt.data.readers.dialect import Dialect
from streamopt.data.readers.formats import BLANK, MAX_RECORD_BYTES, SAMPLE_BYTES, TOO_LONG, Format
from streamopt.data.readers.header import Header, find_header
from streamopt.data.readers.libsvm import LibsvmReader
from streamopt.data.readers.typist import Typist
from streamopt.data.table import Table
from streamopt.data.values import Faults
from streamopt.errors import InputError

_NOT_UTF8 = "not valid UTF-8 (--encoding names another encoding)"
_LINES_TO_FIND_A_HEADER = 8
_LINES = Dialect(quotes=False)


class Reader(Protocol):
    def prime(self, records: list[bytes]) -> None:
        """Settle the columns from the first records."""

    def read_lines(self, data: bytes, rows: int) -> Table | None:
        """The table of lines that are all good records, or None if some need a closer look."""

    def read_records(self, records: list[bytes], places: list[int]) -> tuple[Table, Faults]:
        """The good rows and the faults, both numbered by the records' places."""


@dataclass(frozen=True)
class Opening:
    format: str
    reader: Reader
    # The lines before the first row.
    preamble: int
    line_end: str = "\n"
    notes: tuple[str, ...] = ()

    @property
    def dialect(self) -> Dialect:
        """How records are delimited. JSON and LIBSVM records are just lines."""
        return self.reader.dialect if isinstance(self.reader, DelimitedReader) else _LINES

    def to_state(self) -> dict[str, Any]:
        details = {"dialect": asdict(self.dialect), "shape": getattr(self.reader, "shape", None)}
        # The details hold users' names as keys, so they go as text.
        return {
            "parts": [self.format, self.preamble, self.line_end, *self.notes],
            "details": json.dumps(details),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], typist: Typist, threads: bool) -> Opening:
        (format, preamble, line_end, *notes), details = state["parts"], json.loads(state["details"])
        reader = _reader(format, typist, threads, Dialect(**details["dialect"]), details["shape"])
        return cls(format, reader, preamble, line_end, tuple(notes))


def open_source(
    head: bytes, final: bool, format: Format, typist: Typist, threads: bool
) -> Opening | None:
    """Choose and prime a reader, or give None if `head` says too little."""
    source = typist.source
    line_end = "\r" if b"\n" not in head and b"\r" in head[:-1] else "\n"
    head = head.replace(line_end.encode(), b"\n").removeprefix(codecs.BOM_UTF8)
    head = head[skip_lines(head, format.skip_lines) :]
    if len(head) > MAX_RECORD_BYTES and b"\n" not in head[:MAX_RECORD_BYTES]:
        raise InputError(f"{source}, line {format.skip_lines + 1}: {TOO_LONG}")
    is_enough = final or len(head) > SAMPLE_BYTES
    if not (head := _sample(head + b"\n" * final)).strip():
        return None
    name, header = format.resolve(source, head), Header(_LINES, 0)
    if name == "parquet":
        raise InputError(f"{source} is Parquet, which must be read from an uncompressed file")
    if name in ("csv", "tsv"):
        wanted = [typist.columns.target] if typist.columns.target else typist.model_kinds
        header = find_header(head, format, name == "tsv", wanted, source)
        is_enough |= header.is_certain or head.count(b"\n") >= _LINES_TO_FIND_A_HEADER
        if wanted and not is_enough:
            return None
        header = _checked(header, format, typist)
    reader = _reader(name, typist, threads, header.dialect)
    records = header.dialect.split(head[skip_lines(head, header.lines) :])
    reader.prime([record for record in records if record != header.raw and not problem_of(record)])
    notes = _notes(header, format, typist) if header.dialect.names else ()
    return Opening(name, reader, format.skip_lines + header.lines, line_end, notes)


def _sample(head: bytes) -> bytes:
    """The whole lines within the first SAMPLE_BYTES, or the first two if they are longer."""
    end = max(head.rfind(b"\n", 0, SAMPLE_BYTES) + 1, skip_lines(head, 2))
    return head[: head.rfind(b"\n", 0, end) + 1]


def _checked(header: Header, format: Format, typist: Typist) -> Header:
    if header.raw is not None and not is_utf8(header.raw):
        raise InputError(f"{typist.source}, line {format.skip_lines + header.lines}: {_NOT_UTF8}")
    names = typist.respell(header.dialect.names)
    # pandas and R write the row labels in a first column with no name.
    if header.has_row_labels and names[0] not in typist.named and names[0] not in typist.kinds:
        names[0] = ""
    check_names(names, typist.source)
    typist.check(names)
    typist.usual_decimal = None if header.dialect.separator == ";" else "."
    return replace(header, dialect=replace(header.dialect, names=names))


def _notes(header: Header, format: Format, typist: Typist) -> tuple[str, ...]:
    """What was found out about a delimited file that the user might not expect."""
    names = set(header.dialect.names)
    absent = [name for name in typist.model_kinds if name not in names]
    remarks = {
        "it has no header, so its columns are column1, column2…": header.raw is None
        and not format.names,
        f"the header is on line {format.skip_lines + header.lines}": header.lines > 1,
        "the unnamed first column is left out": "" in names,
        "it has decimal commas": not format.decimal
        and any(r.decimal == "," for r in typist.readings.values()),
        f"the model's {', '.join(map(repr, absent[:5]))} will count as missing": absent,
    }
    said = "; ".join(remark for remark, applies in remarks.items() if applies)
    return (f"{typist.source}: {said}",) if said else ()


def _reader(
    format: str, typist: Typist, threads: bool, dialect: Dialect, shape: Any = None
) -> Reader:
    if format == "jsonl":
        from streamopt.data.readers.json_lines import JsonReader

        return JsonReader(typist, shape, threads)
    return LibsvmReader(typist) if format == "libsvm" else DelimitedReader(typist, dialect, threads)


def skip_lines(data: bytes, count: int) -> int:
    """Where `data` goes on after its first `count` lines."""
    at = 0
    for _ in range(min(count, len(data))):
        at = data.find(b"\n", at) + 1 or len(data)
    return at


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def problem_of(record: bytes) -> str | None:
    """What makes a record unreadable in any format."""
    if len(record) > MAX_RECORD_BYTES:
        return TOO_LONG
    if not record.strip():
        return BLANK
    return None if is_utf8(record) else _NOT_UTF8
