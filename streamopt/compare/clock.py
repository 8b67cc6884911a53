"""A clock that runs only while a contender works, and can weigh the memory that it takes."""

import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

_COMPILER = "numba:compiler_lock"  # Held to compile a kernel, and to load one from the cache.


class Clock:
    """Runs inside `with`, except while numba compiles. `peak_bytes` needs `tracing_memory`."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.peak_bytes = 0
        self._kept_bytes = self._bytes_at_start = 0
        self._started = 0.0

    def __enter__(self) -> None:
        self._compiling = event.TimingListener()
        event.register(_COMPILER, self._compiling)
        tracemalloc.reset_peak()
        self._bytes_at_start = tracemalloc.get_traced_memory()[0]
        self._started = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter() - self._started
        event.unregister(_COMPILER, self._compiling)
        self.seconds -= self._compiling.duration if self._compiling.done else 0.0
        now, peak = tracemalloc.get_traced_memory()
        self.peak_bytes = max(self.peak_bytes, self._kept_bytes + peak - self._bytes_at_start)
        self._kept_bytes += now - self._bytes_at_start

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


@contextmanager
def tracing_memory() -> Iterator[None]:
    """Tracing slows Python down, so nothing is timed meanwhile."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        yield
    finally:
        if not was_tracing:
            tracemalloc.stop()
