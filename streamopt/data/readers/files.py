"""Files, globs, folders and URLs, as pieces that workers read or as a run of tables."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamopt.data.columns import Columns
from streamopt.data.parallel import Part, map_parts
from streamopt.data.readers import sources
from streamopt.data.readers.cutting import Cutter
from streamopt.data.readers.formats import Format
from streamopt.data.readers.pieces import Job, Piece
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
        return map_parts(lambda table, _: table, self.parts(columns, schema, id_column))

    def parts(
        self,
        columns: Columns,
        schema: Schema | None = None,
        id_column: str | None = None,
        piece_bytes: int = PIECE_BYTES,
    ) -> Iterator[Part]:
        """What `tables` reads, for `map_parts`."""
        cutter = Cutter(self._job(columns, schema, id_column), piece_bytes)
        return (part for path in self.expanded() for part in cutter.for_threads(path))

    def pieces(
        self,
        columns: Columns,
        schema: Schema | None = None,
        id_column: str | None = None,
        piece_bytes: int = PIECE_BYTES,
    ) -> list[Piece]:
        """Parts that workers can read, in any order."""
        cutter = Cutter(self._job(columns, schema, id_column), piece_bytes)
        return [piece for path in self.expanded() for piece in cutter.for_workers(path)]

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
