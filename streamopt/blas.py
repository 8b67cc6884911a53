"""`with SERIAL_BLAS:` holds BLAS to one thread, in microseconds."""

import os
import sys
import threading
from functools import cache
from typing import Any


@cache
def _blas_libraries(scipy_is_loaded: bool) -> list[Any]:
    """Looking takes milliseconds, so it is repeated only once SciPy has brought its own BLAS."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: Any, threads: int) -> None:
    library.set_num_threads(threads)
    # From version 3.8, threadpoolctl would now ignore every other thread's call to OpenBLAS.
    if release := getattr(library, "clear_controlling_thread", None):
        release()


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
                    _set_threads(library, 1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for library, threads in self._before:
                    _set_threads(library, threads)


SERIAL_BLAS = _SerialBlas()

if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's users.
    os.register_at_fork(after_in_child=SERIAL_BLAS.reset)
