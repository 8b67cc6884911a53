"""Predictions written to a file, or by the workers to a folder of parts."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from streamopt.data import Table, TableWriter, as_files
from streamopt.data.output import OUTPUT_FORMATS, output_format
from streamopt.errors import SettingsError
from streamopt.model import Model, container
from streamopt.paths import is_among
from streamopt.scoring.parts import Rows, encode_and_predict, visit


def write_predictions(
    model: Model,
    X: Any,
    output: container.FilePath | IO[bytes],
    *,
    format: str | None = None,
    id_column: str | None = None,
    offset: Any = None,
    callback: Callable[[int], object] | None = None,
    client: Any = None,
) -> int:
    """Write each row's `prediction`, and any probabilities, in order. Returns the number of rows.

    `output` is an open binary file, a path, or an fsspec URL. A folder, which exists or ends with
    a slash, must be empty: it gets one file for each part of X, written where the part is scored.
    `callback` is given the number of rows written so far.
    """
    path = os.fspath(output) if isinstance(output, str | os.PathLike) else ""
    if format not in (None, *OUTPUT_FORMATS):
        raise SettingsError(
            f"predictions are written as csv, tsv, jsonl or parquet, not {format!r}"
        )
    format, rows = format or output_format(path), Rows(X, offset=offset, id_column=id_column)
    if path and (files := as_files(X)) and is_among(Path(path), files.expanded()):
        raise SettingsError(f"cannot write {path}: it is also an input")
    if path.endswith(("/", os.sep)) or os.path.isdir(path):
        counts = _write_folder(model, rows, path, format, client)
    else:
        counts = _write_file(
            model, rows, _opened(path) if path else nullcontext(output), format, client
        )
    written = 0
    with closing(counts):
        for count in counts:
            written += count
            if callback is not None:
                callback(written)
    return written


def _write_file(
    model: Model, rows: Rows, opened: AbstractContextManager[Any], format: str, client: Any
) -> Generator[int, None, None]:
    with opened as file, TableWriter(file, format) as writer:
        for columns in visit(model, rows, partial(_columns, rows.id_column), client):
            writer.write(columns)
            yield len(columns["prediction"])


def _write_folder(
    model: Model, rows: Rows, folder: str, format: str, client: Any
) -> Generator[int, None, None]:
    from fsspec.core import url_to_fs

    system, path = url_to_fs(folder)
    system.makedirs(path, exist_ok=True)
    if system.exists(path) and system.ls(path):
        raise SettingsError(f"the folder {folder} is not empty, and old parts would mix with new")
    # Workers have another working folder.
    stem = f"{folder.rstrip('/') if '://' in folder else path}/part-"
    try:
        yield from visit(model, rows, partial(_write_part, stem, format, rows.id_column), client)
    except BaseException:  # Some of the parts could be mistaken for all of them.
        system.invalidate_cache(path)
        with suppress(OSError):
            for part in system.ls(path, detail=False):
                if PurePath(part).name.startswith("part-"):
                    system.rm_file(part)
        raise


def _write_part(
    stem: str, format: str, id_column: str | None, model: Model, table: Table, number: int
) -> int:
    columns = _columns(id_column, model, table, number)
    with _opened(f"{stem}{number:06d}.{format}") as file, TableWriter(file, format) as writer:
        writer.write(columns)
    return table.rows


def _opened(path: str) -> AbstractContextManager[IO[bytes]]:
    if "://" not in path:
        return container.replacing(path)
    import fsspec

    return fsspec.open(path, "wb", expand=False)  # type: ignore[no-any-return]


def _columns(id_column: str | None, model: Model, table: Table, number: int) -> dict[str, Any]:
    _, raw = encode_and_predict(model, table)
    columns = {"prediction": model.predictions_from_raw(raw)}
    if model.classes is not None and model.loss.link == "logit":
        shares = model.probabilities_from_raw(raw).T
        columns |= {
            f"p_{label}": p for label, p in zip(model.classes.tolist(), shares, strict=True)
        }
    if id_column in columns:
        raise SettingsError(f"the id column cannot be {id_column!r}, which predictions also have")
    return columns if id_column is None else {id_column: table.ids} | columns
