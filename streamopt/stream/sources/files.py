"""Files that are read to their ends, one after another."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, cached_property
from threading import Event
from typing import IO, TYPE_CHECKING, Any

from streamopt.data import Reject, Table, open_bytes
from streamopt.data.readers import sources
from streamopt.data.readers.cutting import is_parquet
from streamopt.errors import InputError
from streamopt.model.container import State
from streamopt.stream.bookmarks import EDGE, Bookmark
from streamopt.stream.sources.base import Cursor, Deliveries, Delivery, Demand, Records, Source
from streamopt.stream.sources.text_file import TextFile

if TYPE_CHECKING:
    from streamopt.data import Parser

_REPLACED = "is no longer the file that the checkpoint was reading"


@dataclass
class FileSource(Source):
    """`paths` maps each file's full path to the name that it was given by."""

    paths: Mapping[str, str]
    is_labelled: bool
    skip_lost: bool

    @property
    def inputs(self) -> list[str]:
        return list(self.paths)

    @cached_property
    def _parts(self) -> dict[str, str]:
        """Each file's key in cursors. It leaves out a URL's query, which may hold a secret."""
        parts, counts = {}, Counter[str]()
        for path in self.paths:
            counts[name := sources.display_name(path)] += 1
            parts[path] = name if counts[name] == 1 else f"{name} #{counts[name]}"
        return parts

    def begin(self, saved: Cursor | None, stop: Event) -> Cursor | None:
        """A file that has been renamed or compressed since it was read keeps its position."""
        if saved is None:
            return Cursor()
        marks = {part: at.get("mark") or at["stamp"] for part, at in saved.parts.items()}
        missing = {part: mark for part, mark in marks.items() if mark and mark["offset"]}
        strangers, renamed = [], {}
        for path, part in self._parts.items():
            if part in missing and Bookmark.may_follow(self._head(path), missing[part]):
                del missing[part]
            else:
                strangers.append(path)
        for path in strangers:
            if missing and (old := self._earlier_name(path, missing)):
                renamed[old] = self._parts[path]
                del missing[old]
        parts = {part: at for part, at in saved.parts.items() if part not in renamed}
        for part in missing.keys() - set(self._parts.values()):
            if "ended" not in parts[part]:
                self._require_leave(f"{part} is gone, and was not read to its end")
                parts[part] = parts[part] | {"ended": None}
        parts |= {new: saved.parts[old] for old, new in renamed.items()}
        has_gaps = saved.has_gaps or bool(missing) or self.skip_lost
        return replace(saved, parts=parts, has_gaps=has_gaps)

    def _head(self, path: str) -> bytes:
        with self._open(path) as stream:
            return stream.read(EDGE)

    def _earlier_name(self, path: str, marks: dict[str, State]) -> str | None:
        head = self._head(path)
        likely = [part for part, mark in marks.items() if Bookmark.may_follow(head, mark)]
        for part in sorted(likely, key=lambda part: -marks[part]["offset"]):
            with self._open(path) as stream:
                if Bookmark.find(stream, marks[part]):
                    return part
        return None

    def _open(self, path: str) -> IO[bytes]:
        return open_bytes(path, self.reading.format.encoding, self.paths[path])

    def rewound(self, cursor: Cursor) -> Cursor | None:
        return None if cursor.has_gaps else Cursor()

    def count_parts(self, cursor: Cursor) -> int:
        return len(self.paths)

    def read(self, cursor: Cursor, demand: Demand) -> Deliveries:
        types = cursor.parser
        for path in self.share(demand):
            saved, stamp = cursor.parts.get(self._parts[path], {}), _stamp(path)
            if stamp is not None and saved.get("ended") == stamp:
                continue
            parser = self.reading.parser(saved.get("parser", types), demand.threads)
            read = self._parquet if is_parquet(path, self.reading.format) else self._text
            with closing(read(path, parser, saved, stamp, demand)) as deliveries:
                for delivery in deliveries:
                    yield delivery
                    if not demand.is_open:
                        return
            types = parser.to_state()

    def share(self, demand: Demand) -> list[str]:
        return [path for number, path in enumerate(self.paths) if demand.covers(number)]

    def text_file(self, path: str, parser: Parser) -> TextFile:
        return TextFile(self._parts[path], self.paths[path], parser, self._label(path))

    def _label(self, path: str) -> dict[str, str]:
        return {"file": self.paths[path]} if self.is_labelled else {}

    def _text(
        self, path: str, parser: Parser, saved: State, stamp: State | None, demand: Demand
    ) -> Deliveries:
        file = self.text_file(path, parser)
        with self._open(path) as stream:
            mark = Bookmark.find(stream, saved["mark"]) if saved else Bookmark()
            if mark is not None:
                file.attach(stream, mark)
                while delivery := file.next(demand.limit, is_whole=True):
                    yield delivery
                file.extras = {"ended": stamp}
                yield Delivery(moved=file.cursor())
                return
        self._require_leave(f"{self.paths[path]} {_REPLACED}")
        yield from self._text(path, parser, {}, stamp, demand)

    def _parquet(
        self, path: str, parser: Parser, saved: State, stamp: State | None, demand: Demand
    ) -> Deliveries:
        row, start, part = saved.get("row", 0), -1, self._parts[path]
        if row and saved["stamp"] != stamp:
            self._require_leave(f"{self.paths[path]} {_REPLACED}")
            row = 0
        while row > start:
            start = row
            for table, rejects, used in parser.parse_parquet(
                path, start, start + demand.limit, self.paths[path]
            ):
                records = self._parquet_records(path, table, rejects, range(row, row + used))
                row, state = row + used, parser.to_state()
                position = {"row": row, "stamp": stamp, "parser": state}
                yield Delivery(records, Cursor({part: position}, state))
        position = {"row": row, "stamp": stamp, "ended": stamp, "parser": parser.to_state()}
        yield Delivery(moved=Cursor({part: position}))

    def _parquet_records(
        self, path: str, table: Table, rejects: list[Reject], rows: range
    ) -> Records:
        @cache
        def cells() -> list[Any]:
            from streamopt.data.readers import parquet

            with sources.open_raw(path) as stream:
                batches = parquet.batches(parquet.open_parquet(stream), rows.start, rows.stop)
                return [row for batch in batches for row in batch.to_pylist()]

        def places(at: Any) -> dict[str, Any]:
            return {key: [name] * len(at) for key, name in self._label(path).items()} | {"line": at}

        def raw(row: int) -> bytes:
            return json.dumps(cells()[row - 1 - rows.start], default=str).encode()

        return Records(table, rejects, raw, places)

    def _require_leave(self, fault: str) -> None:
        if not self.skip_lost:
            raise InputError(f"{fault}; use another checkpoint folder, or --skip-lost to go on")


def _stamp(path: str) -> State | None:
    """Tells cheaply whether a file that was read to its end is still the same, where it can."""
    with sources.open_raw(path) as file:
        if sources.is_url(path):  # Not every server can send the end of a file alone.
            return None if file.size is None else Bookmark(file.size).to_state()
        return Bookmark.at(file, os.fstat(file.fileno()).st_size).to_state()
