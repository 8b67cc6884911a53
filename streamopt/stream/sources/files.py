"""Files that are read to their ends, one after another."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from streamopt.data import Reject, Table, format_of, open_bytes
from streamopt.data.readers import sources
from streamopt.errors import InputError
from streamopt.model.container import State
from streamopt.stream.bookmarks import Bookmark
from streamopt.stream.sources.base import Cursor, Deliveries, Delivery, Demand, Records, Source
from streamopt.stream.sources.text_file import TextFile

if TYPE_CHECKING:
    from streamopt.data import Parser


@dataclass
class FileSource(Source):
    """`paths` maps each file's full path to the name that it was given by."""

    paths: Mapping[str, str]
    is_labelled: bool
    skip_lost: bool

    def read(self, cursor: Cursor, demand: Demand) -> Deliveries:
        types = cursor.parser
        for path in self.share(demand):
            saved, stamp = cursor.parts.get(sources.display_name(path), {}), _stamp(path)
            if "ended" in saved and saved["ended"] == stamp:
                continue
            parser = self.reading.parser(saved.get("parser", types), demand.threads)
            read = self._parquet if self.is_parquet(path) else self._text
            with closing(read(path, parser, saved, stamp, demand)) as deliveries:
                for delivery in deliveries:
                    yield delivery
                    if not demand.is_open:
                        return
            types = parser.to_state()

    def share(self, demand: Demand) -> list[str]:
        return [path for number, path in enumerate(self.paths) if demand.covers(number)]

    def text_file(self, path: str, parser: Parser) -> TextFile:
        return TextFile(sources.display_name(path), self.paths[path], parser, self._label(path))

    def is_parquet(self, path: str) -> bool:
        return (self.reading.format.format or format_of(sources.display_name(path))) == "parquet"

    def _label(self, path: str) -> dict[str, str]:
        return {"file": self.paths[path]} if self.is_labelled else {}

    def _text(
        self, path: str, parser: Parser, saved: State, stamp: State | None, demand: Demand
    ) -> Deliveries:
        encoding, file = self.reading.format.encoding, self.text_file(path, parser)
        with open_bytes(path, encoding, self.paths[path]) as stream:
            mark = Bookmark.find(stream, saved["mark"]) if saved else Bookmark()
            if mark is not None:
                file.attach(stream, mark)
                while delivery := file.next(demand.limit, is_whole=True):
                    yield delivery
                file.extras = {"ended": stamp}
                yield Delivery(moved=file.cursor())
                return
        self._require_leave_to_restart(path)
        yield from self._text(path, parser, {}, stamp, demand)

    def _parquet(
        self, path: str, parser: Parser, saved: State, stamp: State | None, demand: Demand
    ) -> Deliveries:
        row, start, part = saved.get("row", 0), -1, sources.display_name(path)
        if row and saved["stamp"] != stamp:
            self._require_leave_to_restart(path)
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

    def _require_leave_to_restart(self, path: str) -> None:
        if not self.skip_lost:
            raise InputError(
                f"{self.paths[path]} is no longer the file that the checkpoint was reading; "
                "use another checkpoint folder, or --skip-lost to go on from its first record"
            )


def _stamp(path: str) -> State | None:
    """Tells cheaply whether a local file that was read to its end is still the same."""
    if sources.is_url(path):
        return None
    with sources.open_raw(path) as file:
        return Bookmark.at(file, os.fstat(file.fileno()).st_size).to_state()
