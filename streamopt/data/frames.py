"""Whatever a user has in memory, as a Table."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamopt.data import cells, dates, values
from streamopt.data.arrays import bare_block
from streamopt.data.columns import MAX_COLUMNS, Columns, Kind, require, tidy
from streamopt.data.labels import Labels
from streamopt.data.records import flattened, respelled
from streamopt.data.table import Table
from streamopt.data.values import Column
from streamopt.errors import InputError, SettingsError


def as_table(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    columns: Columns | None = None,
    first_row: int = 0,
) -> Table:
    """Wrap an array, sparse matrix, frame, dict or list of dicts without copying its numbers.

    `y`, `weights` and `offset` are each one value per row, or the name of a column of X.
    """
    table = X if isinstance(X, Table) else _features(X, columns or Columns(), first_row)
    for role, given in (("labels", y), ("weights", weights), ("offset", offset)):
        if isinstance(given, str) and getattr(table, role) is not None:
            continue
        if given is not None:
            table = _with_role(table, role, given)
    return table


def _features(X: Any, columns: Columns, first_row: int) -> Table:
    if isinstance(X, str | os.PathLike):
        raise SettingsError("rows in memory are needed here; so.consume learns from a file")
    if hasattr(X, "collect_schema") and not hasattr(X, "shape"):  # A lazy frame.
        X = X.collect()
    if isinstance(X, Mapping) and not (X and all(map(_is_vector, X.values()))):
        X = [X]
    if isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping)):
        return Table(range(first_row, first_row + len(X)), records=X, ragged=True)
    is_structured = isinstance(X, np.ndarray) and X.dtype.names
    if hasattr(X, "columns") or isinstance(X, Mapping) or is_structured:
        return _from_frame(X, columns, first_row)
    block = bare_block(X)
    return Table(range(first_row, first_row + block.rows), bare=block)


def _is_vector(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or len(getattr(value, "shape", ())) == 1


def _from_frame(frame: Any, columns: Columns, first_row: int) -> Table:
    matrix = _shared_matrix(frame)
    named = _named_columns(frame) if matrix is None else zip(frame.columns, matrix.T, strict=True)
    as_text = {*columns.categorical, *columns.text}
    found = [
        part
        for name, column in named
        for part in _leaves(tidy(str(name)), column, str(name) in as_text)
    ]
    check_names([name for name, _ in found], "the data")
    lengths = {len(column) for _, (column, _) in found} or {len(frame)}
    if len(lengths) > 1:
        raise InputError(
            f"the columns have different lengths, from {min(lengths)} to {max(lengths)}"
        )
    return Table(
        range(first_row, first_row + lengths.pop()),
        columns={name: column for name, (column, _) in found},
        kinds={name: kind for name, (_, kind) in found if kind},
        matrix=matrix,
        matrix_names=[] if matrix is None else [name for name, _ in found],
    ).spelled_as(columns.named)


def check_names(names: list[str], source: str) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns")
    if len(set(names)) < len(names):
        raise InputError(f"{source} has two columns named {Counter(names).most_common(1)[0][0]!r}")


def _shared_matrix(frame: Any) -> Any:
    """The array behind a pandas frame of floats, if there is just one."""
    if not hasattr(frame, "iloc") or set(frame.dtypes) not in ({np.dtype("f8")}, {np.dtype("f4")}):
        return None
    head = frame.iloc[:1].to_numpy()
    is_view = np.may_share_memory(head, frame.iloc[:, 0].to_numpy())
    return bare_block(frame.to_numpy()).dense if is_view else None


def _named_columns(frame: Any) -> Any:
    if hasattr(frame, "items"):
        return frame.items()
    if isinstance(frame, np.ndarray):
        return ((name, frame[name]) for name in frame.dtype.names or ())
    if not hasattr(frame, "column_names"):
        import narwhals

        frame = narwhals.from_native(frame, eager_only=True).to_arrow()
    return zip(frame.column_names, frame.columns, strict=True)


def _leaves(name: str, column: Any, as_text: bool = False) -> Iterator[tuple[str, Column]]:
    """A column in one of the two forms that a Table holds. Nested fields get dotted names."""
    is_arrow = type(column).__module__.startswith("pyarrow")
    if isinstance(column, list | tuple | range):
        plain = {type(cell) for cell in column} <= {int, float}
        column = np.array(column) if plain else np.fromiter(column, object, len(column))
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        yield name, (np.asarray(column), "flag" if dtype.kind == "b" else None)
    else:
        from streamopt.data.typed import arrow_leaves, to_arrow

        yield from arrow_leaves(name, column if is_arrow else to_arrow(column), as_text)


def _with_role(table: Table, role: str, given: Any) -> Table:
    name = given if isinstance(given, str) else "y" if role == "labels" else role
    if isinstance(given, str):
        table, (column, kind) = _pop(table, given)
    else:
        column, kind = _vector(given, name)
    if len(column) != table.rows:
        raise InputError(f"X has {table.rows} rows but {name} has {len(column)}")
    part, faults = role_values(role, column, kind)
    table.refuse(faults, name)
    return replace(table, **{role: part})


def _vector(given: Any, name: str) -> Column:
    if getattr(getattr(given, "dtype", None), "name", None) == "category":
        given = np.asarray(given)  # As its values, so that numeric classes stay numbers.
    shape = getattr(given, "shape", None)
    if hasattr(given, "to_arrow") and shape is not None and len(shape) == 1:
        given = given.to_arrow()
    elif (
        not isinstance(given, list | tuple) and not hasattr(given, "type") and len(shape or ()) != 1
    ):
        given = np.asarray(given)
        if given.ndim > 2 or given.shape[1:] not in ((), (1,)):
            raise InputError(f"{name} must have one value per row, but its shape is {given.shape}")
        given = given.reshape(-1)
    leaves = list(_leaves(name, given))
    if len(leaves) != 1:
        raise InputError(f"{name} must have one value per row")
    return leaves[0][1]


def _pop(table: Table, name: str) -> tuple[Table, Column]:
    if table.bare is not None:
        raise SettingsError(f"X is a bare array, so it has no column {name!r}")
    if table.records is None:
        table = table.spelled_as([name])
        require([name], table.columns, table.source)
        rest = {other: column for other, column in table.columns.items() if other != name}
        column = table.columns[name], table.kinds.get(name)
        return replace(table, columns=rest, matrix=None, matrix_names=()), column
    records = [dict(r) if name in r else respelled(flattened(r), [name]) for r in table.records]
    if len(records) > 1 and not any(name in record for record in records):
        require([name], records[0], table.source)
    return replace(table, records=records), _vector([r.pop(name, None) for r in records], name)


def role_values(role: str, column: values.Values, kind: Kind | None) -> tuple[Any, values.Faults]:
    """A column as labels, weights or offsets, and the rows that cannot serve."""
    if kind in dates.CYCLES:
        return None, dict.fromkeys(range(len(column)), "a date cannot serve as a number or a class")
    if role == "labels" and not isinstance(column, np.ndarray):
        return Labels.of(column), {}
    numbers, faults = values.convert(column, values.Reading("number"))
    if role == "labels":
        is_flag = kind == "flag" and bool(np.isin(numbers[numbers == numbers], (0, 1)).all())
        return Labels.of(numbers, is_flag), faults
    numbers = np.ascontiguousarray(numbers, np.float64)
    problem = "is not a weight of zero or more" if role == "weights" else "is not an offset"
    usable = numbers >= 0 if role == "weights" else numbers == numbers
    others = {
        int(row): str(cells.CellError(float(numbers[row]), problem))
        for row in np.flatnonzero(~usable)
    }
    return numbers, others | faults
