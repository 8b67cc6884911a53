"""Gathering rows into mini-batches, which may span the pieces that a stream arrives in."""

from typing import Any

import numpy as np

from streamopt.online.rows import Places, Rows, frozen

_TYPES: Any = (np.float64, np.int64, np.int32, *[np.float64] * 4)


def rows_of(*parts: Any) -> Rows:
    return Rows(*map(frozen, parts, _TYPES))


def no_rows(dense: int) -> Rows:
    return rows_of(np.empty((0, dense)), [0], *[()] * 5)


def completed(rows: Rows, dense: int) -> Rows:
    """With every part present, and with missing values for the dense columns that it lacks."""
    count, width = rows.dense.shape
    if width < dense:
        gaps = np.full((count, dense - width), np.nan)
        rows = rows._replace(dense=frozen(np.hstack([rows.dense, gaps])))
    usual = {"starts": np.zeros(count + 1, int), "weights": np.ones(count)}
    usual |= {"target": np.full(count, np.nan), "offset": np.zeros(count)}
    absent = {name: part for name, part in usual.items() if not len(getattr(rows, name))}
    return rows_of(*rows._replace(**absent))


def taken(rows: Rows, numbers: Places) -> Rows:
    """A copy of some rows, whose entries start at 0."""
    firsts = rows.starts[numbers]
    counts = rows.starts[numbers + 1] - firsts
    starts = np.zeros(len(numbers) + 1, np.int64)
    counts.cumsum(out=starts[1:])
    entries = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(counts)
    vectors = rows.target[numbers], rows.weights[numbers], rows.offset[numbers]
    dense = rows.dense.take(numbers, axis=0)
    return rows_of(dense, starts, rows.indices[entries], rows.values[entries], *vectors)


def joined(first: Rows, second: Rows) -> Rows:
    if not len(first.dense):
        return second
    second = second._replace(starts=first.starts[-1] + second.starts[1:])
    pairs: Any = zip(first, second, strict=True)
    return rows_of(*map(np.concatenate, pairs))


def check_rows(rows: Rows, dense: int, sparse: int, classes: int) -> None:
    """Kernels trust these sizes, so a file must not be able to lie about them."""
    count, starts = len(rows.dense), rows.starts
    shapes = [(count, dense), (count + 1,), *[(starts[-1],)] * 2, *[(count,)] * 3]
    is_ordered = starts[0] == 0 and (np.diff(starts) >= 0).all()
    is_known = ((rows.indices >= 0) & (rows.indices < sparse)).all()
    is_known &= classes < 3 or np.isin(rows.target, range(classes)).all()
    if [part.shape for part in rows] != shapes or not (is_ordered and is_known):
        raise ValueError("the learner's waiting rows do not match its features")
