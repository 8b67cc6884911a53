"""Dask arrays and frames as tables, with y, weights and offset lined up with X by position."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np

from streamopt.batch.shards.parts import Source, look_at, store
from streamopt.batch.shards.site import Handle, Site
from streamopt.data import Columns, Table, as_table
from streamopt.errors import InputError


@dataclass(frozen=True)
class _Spans:
    """A vector's rows, as a slice of each of some consecutive chunks."""

    slices: tuple[slice, ...]


@dataclass(frozen=True)
class _Assembly:
    """Takes X's chunks from left to right, then the chunks of each vector that has spans."""

    first_row: int
    x_chunks: int
    vectors: dict[str, Any]
    columns: Columns

    def __call__(self, *chunks: Any) -> Table:
        rest = iter(chunks)
        X = _side_by_side(list(islice(rest, self.x_chunks)))
        vectors = {
            role: _end_to_end([_rows(next(rest), rows) for rows in given.slices])
            if isinstance(given, _Spans)
            else given
            for role, given in self.vectors.items()
        }
        return as_table(X, **vectors, columns=self.columns, first_row=self.first_row)


def is_collection(value: Any) -> bool:
    # Looking at the class keeps a frame from searching its columns for the name.
    return hasattr(type(value), "__dask_graph__")


def collection_sources(
    site: Site, X: Any, vectors: dict[str, Any], columns: Columns
) -> tuple[list[Source], bool]:
    """The table of each chunk of rows, and whether those are mere views of the chunks."""
    lazy = {"X": X} | {role: given for role, given in vectors.items() if is_collection(given)}
    _check_shapes(lazy)
    _check_order(lazy)
    handles = dict(zip(lazy, site.compute(list(lazy.values())), strict=True))
    across = X.numblocks[1] if hasattr(X, "numblocks") else 1
    x_chunks = handles["X"]
    x_starts = _starts(site, X, x_chunks[::across])
    starts = {role: _starts(site, lazy[role], handles[role]) for role in lazy if role != "X"}
    for role, given in vectors.items():
        if given is not None and not isinstance(given, str):
            rows = starts[role][-1] if role in lazy else len(given)
            if rows != x_starts[-1]:
                raise InputError(f"X has {x_starts[-1]} rows but {role} has {rows}")
    sources = []
    for number, (start, stop) in enumerate(pairwise(x_starts)):
        if start == stop:
            continue
        inputs, parts = x_chunks[number * across : (number + 1) * across], dict(vectors)
        for role, given in vectors.items():
            if role in lazy:
                spans = _spans(starts[role], start, stop)
                inputs += [handles[role][chunk] for chunk in spans]
                parts[role] = _Spans(tuple(spans.values()))
            elif given is not None and not isinstance(given, str):
                parts[role] = _rows(given, slice(start, stop))
        sources.append(Source(_Assembly(start, across, parts, columns), tuple(inputs)))
    if across == 1 and _is_float_array(X):
        return sources, True
    return store(site, sources), False


def _check_shapes(lazy: dict[str, Any]) -> None:
    for role, collection in lazy.items():
        if not hasattr(collection, "npartitions") or not hasattr(collection, "ndim"):
            raise InputError(f"{role} is a Dask collection, but neither an array nor a frame")
        if role == "X" and collection.ndim != 2:
            raise InputError(f"X must have rows and columns, but it has {collection.ndim} axes")
        if role != "X" and math.prod(getattr(collection, "numblocks", ())[1:]) > 1:
            raise InputError(f"{role} must have one value per row")


def _check_order(lazy: dict[str, Any]) -> None:
    """An array taken from a frame gets its own copy of any shuffle, and on disk no two agree."""
    arrays = [each for each in lazy.values() if hasattr(each, "numblocks")]
    if len(lazy) > 1 and any(math.isnan(array.shape[0]) for array in arrays):
        shuffles = {
            frozenset(key for key in each.__dask_graph__() if "diskshuffle" in str(key))
            for each in lazy.values()
        }
        if len(shuffles - {frozenset()}) > 1:
            raise InputError(
                "X and y come from separate shuffles, so their rows would not line up;"
                " pass the frame and name its target column, or persist the frame first"
            )


def _is_float_array(X: Any) -> bool:
    from dask.array.utils import meta_from_array

    is_array = hasattr(X, "numblocks") and type(meta_from_array(X)) is np.ndarray
    return is_array and X.dtype in (np.float32, np.float64)


def _starts(site: Site, collection: Any, handles: Sequence[Handle]) -> list[int]:
    """The first row of each chunk, and the end."""
    lengths = collection.chunks[0] if hasattr(collection, "numblocks") else [math.nan]
    if math.isnan(sum(lengths)):
        lengths = look_at(site, [Source(_length, (handle,)) for handle in handles], int)
    return [0, *accumulate(map(int, lengths))]


def _spans(starts: list[int], start: int, stop: int) -> dict[int, slice]:
    chunks = range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
    # A span that reaches its chunk's end is left open, in case the declared length is wrong.
    return {
        n: slice(max(start - starts[n], 0), stop - starts[n] if stop < starts[n + 1] else None)
        for n in chunks
        if starts[n] < starts[n + 1]
    }


def _length(chunk: Any) -> int:
    return int(chunk.shape[0])


def _rows(vector: Any, rows: slice) -> Any:
    return getattr(vector, "iloc", vector)[rows]


def _end_to_end(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if not hasattr(parts[0], "iloc"):
        return (np.ma if any(map(np.ma.isMA, parts)) else np).concatenate(parts)
    import pandas

    return pandas.concat(parts)


def _side_by_side(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if not hasattr(parts[0], "tocsr"):
        return (np.ma if any(map(np.ma.isMA, parts)) else np).hstack(parts)
    from scipy.sparse import hstack

    return hstack([part.tocsr() for part in parts], format="csr")
