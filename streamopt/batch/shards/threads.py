"""Visit items on this process's threads, with BLAS held to one thread meanwhile."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from numba import config

T = TypeVar("T")
R = TypeVar("R")

# The cores that this process may use, unless the variable of that name says otherwise.
THREADS: int = config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def map_on_threads(
    function: Callable[[T], R], items: Sequence[T], threads: int = THREADS
) -> list[R]:
    """Results in order. If several items fail, the earliest one's error is raised."""
    if len(items) <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    queue = iter(range(len(items)))

    def work() -> None:
        for position in queue:
            try:
                results[position] = function(items[position])
            except Exception as error:
                errors[position] = error
                _exhaust(queue)

    with _SERIAL_BLAS:
        helpers = [_pool().submit(work) for _ in range(min(threads, len(items)) - 1)]
        try:
            work()  # The caller works too, so nested and concurrent calls cannot starve.
        finally:
            _exhaust(queue)
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
    if errors:
        raise errors[min(errors)]
    return results


def _exhaust(queue: Any) -> None:
    for _ in queue:
        pass


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4 * (os.cpu_count() or 1), thread_name_prefix="streamopt")


@cache
def _blas_libraries(scipy_is_loaded: bool) -> list[Any]:
    """Looking takes milliseconds, so it is repeated only once SciPy has brought its own BLAS."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _SerialBlas:
    """The limit is process-wide, so the last of any overlapping passes lifts it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                libraries = _blas_libraries("scipy.linalg" in sys.modules)
                self._before = [(library, library.num_threads) for library in libraries]
                for library in libraries:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for library, threads in self._before:
                    library.set_num_threads(threads)


_SERIAL_BLAS = _SerialBlas()

if hasattr(os, "register_at_fork"):  # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_SERIAL_BLAS.reset)
