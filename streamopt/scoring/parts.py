"""Visit data a part at a time, so that memory does not grow with the number of rows."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from streamopt.batch.cluster import choose_client
from streamopt.data import Block, Files, Floats, Table, as_files, as_table
from streamopt.data.parallel import Work, map_parts
from streamopt.errors import SettingsError
from streamopt.model import Model
from streamopt.model.lazy import is_lazy

T = TypeVar("T")
Task = Callable[[Model, Table, int], T]

_PART_ROWS = 1 << 17
_log = logging.getLogger("streamopt")


@dataclass(frozen=True)
class Rows:
    """X, and what goes with each of its rows: a vector, the name of a column, or None."""

    X: Any
    y: Any = None
    weights: Any = None
    offset: Any = None
    id_column: str | None = None

    @property
    def vectors(self) -> dict[str, Any]:
        return {"y": self.y, "weights": self.weights, "offset": self.offset}


def visit(model: Model, rows: Rows, task: Task[T], client: Any) -> Iterator[T]:
    """`task(model, table, number)` for each part, in order. The readers' notes go to the log."""
    if not isinstance(model, Model):
        raise SettingsError("give a Model, such as so.load(path) or learner.model")
    model = replace(model, curvature=None, report=None)  # Less to send to workers.
    rows = replace(rows, offset=model.schema.columns.offset) if rows.offset is None else rows
    for role, given in rows.vectors.items():
        if isinstance(given, str) and given in model.schema.layout.kinds:
            use = "target" if role == "y" else role
            raise SettingsError(f"column {given!r} is a feature, so it cannot be the {use} too")

    def work(table: Table, number: int) -> tuple[T, tuple[str, ...], int, str]:
        return task(model, table, number), table.notes, len(table.rejects), _first_fault(table)

    told: set[str] = set()
    rejects, first_fault = 0, ""
    for result, notes, count, fault in _results(model, rows, work, choose_client(client)):
        for note in (note for note in notes if note not in told):
            told.add(note)
            _log.info("%s", note)
        rejects, first_fault = rejects + count, first_fault or fault
        yield result
    if rejects:
        _log.warning(
            "malformed rows set aside: %s; the first is at %s", f"{rejects:,}", first_fault
        )


def encode_and_predict(model: Model, table: Table) -> tuple[Block, Floats]:
    block = model.schema.encode(table, model.classes)
    return block, model.raw_from_block(block, int(table.positions[0]) if table.rows else 0)


def _first_fault(table: Table) -> str:
    return str(replace(table.rejects[0], unit=table.unit)) if table.rejects else ""


def _results(model: Model, rows: Rows, work: Work[T], client: Any) -> Iterator[T]:
    if (files := as_files(rows.X)) is not None:
        return _from_files(model, files, rows, work, client)
    if rows.id_column is not None:
        raise SettingsError("id_column is for files; predictions for other data keep its order")
    if is_lazy(rows.X):
        from streamopt.scoring import graphs

        chunks = graphs.align(rows.X, rows.vectors, model.schema.columns, client)
        return graphs.run(work, chunks, client)
    table = as_table(rows.X, **rows.vectors, columns=model.schema.columns)
    starts = range(0, max(table.rows, 1), _PART_ROWS)
    return map_parts(work, (partial(table.take, slice(at, at + _PART_ROWS)) for at in starts))


def _from_files(model: Model, files: Files, rows: Rows, work: Work[T], client: Any) -> Iterator[T]:
    if not all(isinstance(given, str | None) for given in rows.vectors.values()):
        raise SettingsError("with files, give the target, weights and offset as column names")
    roles = {"target": rows.y, "weights": rows.weights, "offset": rows.offset}
    # A column that training left out may have a role now.
    drop = [name for name in model.schema.columns.drop if name not in roles.values()]
    reading = replace(model.schema.columns, drop=drop, **roles), model.schema, rows.id_column
    if client is not None:
        from streamopt.scoring import graphs

        return graphs.run(work, graphs.read(files.pieces(*reading)), client)
    return map_parts(work, files.parts(*reading))
