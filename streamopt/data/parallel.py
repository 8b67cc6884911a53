"""Work on a run of parts on this process's threads, a few parts at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

from streamopt.blas import SERIAL_BLAS
from streamopt.data.table import Table

T = TypeVar("T")
# Gives one part's table.
Part = Callable[[], Table]
# What is done with a table and its number.
Work = Callable[[Table, int], T]


def map_parts(work: Work[T], parts: Iterable[Part]) -> Iterator[T]:
    """The results in order. Later parts are made, and worked on, while earlier ones are used."""
    parts = iter(parts)
    first, second = next(parts, None), next(parts, None)
    if first and second:
        yield from _on_threads(work, chain([first, second], parts))
    elif first:
        yield work(first(), 0)


def _on_threads(work: Work[T], parts: Iterator[Part]) -> Iterator[T]:
    from numba import config

    def run(part: Part, number: int) -> T:
        with SERIAL_BLAS:
            return work(part(), number)

    pool, running = ThreadPoolExecutor(config.NUMBA_NUM_THREADS), deque[Future[T]]()
    try:
        for number, part in enumerate(parts):
            running.append(pool.submit(run, part, number))
            if len(running) > config.NUMBA_NUM_THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
