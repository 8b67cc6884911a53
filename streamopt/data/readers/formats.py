"""How a source is written. Whatever is left as None is found from the source itself."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import PurePosixPath
from typing import Any, get_args

from streamopt.data.dates import DateOrder
from streamopt.errors import InputError, SettingsError

FORMATS = ("csv", "tsv", "jsonl", "parquet", "libsvm")
MAX_RECORD_BYTES = 16 << 20
SAMPLE_BYTES = 1 << 20
# Until a source has given this much, a kernel is not worth loading, and perhaps compiling.
KERNEL_BYTES = 2 << 20
BLANK = "the record is blank"
TOO_LONG = f"the record is longer than {MAX_RECORD_BYTES >> 20} MiB"

_SUFFIXES = {f".{name}": name for name in FORMATS}
_SUFFIXES |= {
    ".tab": "tsv",
    ".json": "jsonl",
    ".ndjson": "jsonl",
    ".pq": "parquet",
    ".svm": "libsvm",
}
COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_DELIMITED_ONLY = ("separator", "header", "names", "quotes")
_LIBSVM_START = re.compile(rb"[-+0-9.eE]*(?:[ \t]+qid:\d+)?[ \t]+\d+:[-+0-9.eE]+(?:\s|$)")


@dataclass(frozen=True, kw_only=True)
class Format:
    """`names` replaces the header's names or, with `header=False`, stands in for a header."""

    format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    date_order: DateOrder | None = None
    header: bool | None = None
    names: Sequence[str] = ()
    skip_lines: int = 0
    quotes: bool | None = None

    def __post_init__(self) -> None:
        names = self.names.split(",") if isinstance(self.names, str) else self.names
        object.__setattr__(self, "names", tuple(names))
        if self.separator in (r"\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        choices = {"format": FORMATS, "decimal": (".", ","), "date_order": get_args(DateOrder)}
        for option, allowed in choices.items():
            if (value := getattr(self, option)) not in (None, *allowed):
                raise SettingsError(
                    f"{option} must be {' or '.join(map(repr, allowed))}, not {value!r}"
                )
        if self.separator is not None and not re.fullmatch(r"[\x01-\t -!#-~]", self.separator):
            raise SettingsError(f"separator must be one ASCII character, not {self.separator!r}")
        if self.skip_lines < 0:
            raise SettingsError(f"skip_lines must not be negative, but is {self.skip_lines}")
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise SettingsError(f"unknown text encoding {self.encoding!r}") from None

    def resolve(self, source: str, head: bytes) -> str:
        """The format of one source: as given, or else by its name, or else by its first bytes."""
        name = self.format or format_of(source) or _sniff(head)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{source} is a workbook or an archive; save or unpack it as CSV")
        unused: tuple[str, ...] = () if name in ("csv", "tsv") else _DELIMITED_ONLY
        unused += {"parquet": ("encoding", "skip_lines"), "libsvm": ("decimal", "date_order")}.get(
            name, ()
        )
        for option in unused:
            if getattr(self, option) != getattr(Format, option):
                raise SettingsError(
                    f"the option {option} does not apply to {source}, which is {name}"
                )
        return name

    def to_state(self) -> dict[str, Any]:
        state = {option.name: getattr(self, option.name) for option in fields(Format)}
        return state | {"names": list(self.names)}


def format_of(path: object) -> str | None:
    """The format that a file's name shows, looking past a compression suffix."""
    name = PurePosixPath(str(path).lower())
    return _SUFFIXES.get((name.with_suffix("") if name.suffix in COMPRESSED else name).suffix)


def _sniff(head: bytes) -> str:
    if head.startswith(b"PAR1"):
        return "parquet"
    lines = [line.strip() for line in head[:65536].splitlines()]
    lines = [line for line in lines if line and not line.startswith(b"#")][:20]
    objects = [line.startswith(b"{") for line in lines]
    if lines and (objects[0] or 2 * sum(objects) >= len(lines)):
        return "jsonl"
    is_libsvm = 2 * sum(bool(_LIBSVM_START.match(line)) for line in lines) > len(lines)
    return "libsvm" if is_libsvm else "csv"
