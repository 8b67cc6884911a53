"""How numba compiles this package: serial, free of the GIL, and cached on disk."""

import gc
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])

# These flags let sums vectorise and, unlike `fastmath=True`, keep NaN and infinity.
_REORDERED_SUMS = {"reassoc", "contract"}


class _CollectorPause(event.Listener):  # type: ignore[misc]
    """Looking for garbage among the compiler's objects would take a tenth of its time."""

    def __init__(self) -> None:
        self._was_on: list[bool] = []

    def on_start(self, _: event.Event) -> None:
        self._was_on.append(gc.isenabled())
        gc.disable()

    def on_end(self, _: event.Event) -> None:
        if self._was_on and self._was_on.pop():
            gc.enable()


event.register("numba:compile", _CollectorPause())


def kernel(function: F) -> F:
    """Compile an entry point, letting the compiler reorder floating-point sums."""
    return _compile(function, _REORDERED_SUMS)


def strict_kernel(function: F) -> F:
    """Compile an entry point whose arithmetic must run exactly as written."""
    return _compile(function, False)


def helper(function: F) -> F:
    """Compile a function that only kernels call. Its arithmetic keeps its written order."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(F, numba.njit(fastmath={"contract"}, error_model="numpy", **options)(function))


def _compile(function: F, fastmath: set[str] | bool) -> F:
    # numba checks only a kernel's own file for changes, so the cache entry is named after the
    # files of its helpers too.
    sources = _helper_files(function.__globals__, set())
    function.__qualname__ += f"_{sum(map(_checksum, sources)):x}"
    options = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, no_cfunc_wrapper=True, **options)(function)
    except RuntimeError:  # No folder is writable: compile in each process.
        compiled = numba.njit(no_cfunc_wrapper=True, **options)(function)
    compiled.compile = partial(_with_room, compiled.compile)
    return cast(F, compiled)


def _with_room(work: Callable[..., Any], *arguments: Any) -> Any:
    """Call from a frame so large that CPython allots one block for it and all frames below.

    It otherwise maps and unmaps a small block whenever a call crosses the end of the last, which
    the compiler's deep recursion can do a hundred thousand times.
    """
    return work(*arguments)


_with_room.__code__ = _with_room.__code__.replace(co_stacksize=1 << 16)


def _helper_files(names: dict[str, Any], seen: set[str]) -> set[str]:
    """A module's file, and those of the modules whose compiled code it imports."""
    seen.add(names["__file__"])
    for used in list(names.values()):
        source = getattr(used, "__dict__", {}).get("__wrapped__")
        others = source.__globals__ if isinstance(source, FunctionType) else {}
        if others.get("__name__", "").startswith("streamopt") and others["__file__"] not in seen:
            _helper_files(others, seen)
    return seen


@cache
def _checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())
