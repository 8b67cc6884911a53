"""Visit items on this process's threads, with BLAS held to one thread meanwhile."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from numba import config

from streamopt.blas import SERIAL_BLAS

T = TypeVar("T")
R = TypeVar("R")

# The cores that this process may use, unless the variable of that name says otherwise.
THREADS: int = config.NUMBA_NUM_THREADS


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

    with SERIAL_BLAS:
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


def _exhaust(queue: Iterator[int]) -> None:
    for _ in queue:
        pass


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4 * (os.cpu_count() or 1), thread_name_prefix="streamopt")


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
