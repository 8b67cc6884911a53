"""Files, globs, folders and URLs, as pieces that workers read or as a run of tables."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamopt.data.columns import Columns
from streamopt.data.readers import sources
from streamopt.data.readers.formats import Format
from streamopt.data.readers.pieces import Job, Piece, is_parquet, split_file, whole_records
from streamopt.data.schema import Schema
from streamopt.data.table import Table

PathLike = str | os.PathLike[str]
PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class Files(Format):
    """Where data is and how it is written. A malformed row is an error unless `skip_bad_rows`."""

    paths: PathLike | Sequence[PathLike]
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "paths", self._patterns())

    def _patterns(self) -> tuple[str, ...]:
        paths = [self.paths] if isinstance(self.paths, str | os.PathLike) else self.paths
        return tuple(os.fspath(path) for path in paths)

    def expanded(self) -> list[str]:
        return sources.expand(self._patterns())

    def tables(
        self, columns: Columns, schema: Schema | None = None, id_column: str | None = None
    ) -> Iterator[Table]:
        """Every row in order, in bounded memory. With a `schema`, only its columns are read."""
        job = self._job(columns, schema, id_column)
        parser = job.parser(threads=True)
        for path in self.expanded():
            if is_parquet(path, self):
                for table, rejects, _ in parser.parse_parquet(path):
                    yield job.screened(table, rejects)
                continue
            with sources.open_bytes(path, self.encoding) as stream:
                for data in whole_records(parser, stream, path):
                    yield job.screened(*parser.parse(data))

    def pieces(
        self,
        columns: Columns,
        schema: Schema | None = None,
        id_column: str | None = None,
        piece_bytes: int = PIECE_BYTES,
    ) -> list[Piece]:
        """Parts that can be read in any order and place. Only the files' heads are read here."""
        job = self._job(columns, schema, id_column)
        parser = job.parser(threads=False)
        return [
            piece
            for path in self.expanded()
            for piece in split_file(job, parser, path, piece_bytes)
        ]

    def _job(self, columns: Columns, schema: Schema | None, id_column: str | None) -> Job:
        # Every piece carries the job, so leave out the paths and the model's levels.
        known = schema and Schema(schema.layout)
        return Job(replace(self, paths=()), columns, known, id_column, self.skip_bad_rows)


def as_files(X: Any) -> Files | None:
    """X as Files if it is one, or a path, or a list of paths."""
    if isinstance(X, Files):
        return X
    paths = X if isinstance(X, list | tuple) else [X]
    return Files(paths) if paths and all(isinstance(p, str | os.PathLike) for p in paths) else None
