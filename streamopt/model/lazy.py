"""Predictions on Dask collections, which stay lazy."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from streamopt.errors import InputError, SettingsError

Predict = Callable[[Any, Any], NDArray[Any]]


def is_lazy(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def map_rows(predict: Predict, X: Any, offset: Any, empty: NDArray[Any]) -> Any:
    """A Dask array of `predict(chunk, offset)`, whose type and width are those of `empty`."""
    import dask.array as da

    if hasattr(X, "map_partitions"):
        if offset is not None and not isinstance(offset, str):
            raise SettingsError("with a Dask frame, give the offset as the name of a column")
        X = X.to_frame() if X.ndim == 1 else X
        return X.map_partitions(predict, offset, meta=empty, enforce_metadata=False)
    if X.ndim != 2:
        raise InputError(f"X must have rows and columns, but its shape is {X.shape}")
    X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    offsets: tuple[Any, str | None] = (offset, None)
    if offset is not None and not isinstance(offset, str):
        offsets = (da.asarray(offset).rechunk((X.chunks[0],)), "i")
    return da.blockwise(
        predict,
        "ik"[: empty.ndim],
        *(X, "ij", *offsets),
        new_axes={"k": empty.shape[1]} if empty.ndim == 2 else None,
        concatenate=True,
        dtype=empty.dtype,
        meta=empty,
    )
