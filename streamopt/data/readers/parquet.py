"""Parquet files to tables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from streamopt.data import arrow, values
from streamopt.data.columns import tidy
from streamopt.data.frames import check_names
from streamopt.data.readers.typist import Typist
from streamopt.data.table import Table
from streamopt.data.typed import arrow_leaves
from streamopt.data.values import Faults

_BATCH_CELLS = 1 << 21
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def group_starts(file: Any) -> list[int]:
    """The first row of each row group, and then the number of rows."""
    metadata = file.metadata
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return np.cumsum([0, *sizes]).tolist()  # type: ignore[no-any-return]


def open_parquet(stream: Any) -> Any:
    return parquet.ParquetFile(stream, pre_buffer=False)


def batches(file: Any, start: int, stop: int | None = None, threads: bool = False) -> Iterator[Any]:
    """The rows from `start` on in bounded batches, or all up to a row group's `stop` at once."""
    starts = group_starts(file)
    end = stop or starts[-1]
    groups = [at for at, (a, b) in enumerate(pairwise(starts)) if b > start and a < end]
    if not groups:
        yield pa.Table.from_batches([], file.schema_arrow)
    elif stop is not None:
        yield file.read_row_groups(groups, use_threads=False)
    else:
        skipped = start - starts[groups[0]]
        rows = max(100, _BATCH_CELLS // max(1, file.metadata.num_columns))
        for batch in file.iter_batches(rows, groups, use_threads=threads):
            if skipped < batch.num_rows:
                yield batch.slice(skipped)
            skipped = max(0, skipped - batch.num_rows)


def read_batch(typist: Typist, batch: Any, path: str) -> tuple[Table, Faults]:
    names = typist.respell([tidy(name) for name in batch.column_names])
    as_text = {typist.id_column, *(n for n, k in typist.kinds.items() if not values.is_dense(k))}
    leaves = [
        leaf
        for name, column in zip(names, batch.columns, strict=True)
        if not _PANDAS_INDEX.fullmatch(name)
        for leaf in arrow_leaves(name, column, name in as_text)
    ]
    check_names([name for name, _ in leaves], typist.source)
    folders = _partitions(path, batch.num_rows)
    folders = dict(zip(typist.respell(folders), folders.values(), strict=True))
    folders = {name: column for name, column in folders.items() if name not in names}
    typist.check([*names, *(name for name, _ in leaves), *folders])
    typist.settle(folders, declared_text=False)
    for name, (_, kind) in leaves:
        if kind and typist.is_read(name):
            typist.kinds.setdefault(name, kind)
    columns = {name: column for name, (column, _) in leaves}
    table, faults = typist.table(columns | folders, batch.num_rows, declared_text=True)
    return table.without(faults), faults


def _partitions(path: str, rows: int) -> dict[str, Any]:
    """The columns that a partitioned data set keeps in folder names such as year=2024."""
    columns = {}
    for folder in reversed(re.split(r"[/\\]", path)[:-1]):
        name, is_pair, value = map(unquote, folder.partition("="))
        if not is_pair:
            break
        text = arrow.texts(["" if value == "__HIVE_DEFAULT_PARTITION__" else value])
        columns[name] = arrow.take(text, np.zeros(rows, np.int32))
    return dict(reversed(columns.items()))
