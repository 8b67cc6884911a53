"""What commands print. Results go to stdout and all else to stderr, and text stays text."""

import json
import logging
import math
import shutil
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any


def say(line: str) -> None:
    """A line of the result."""
    print(_safe(line))


def say_wrapped(paragraph: str) -> None:
    print(textwrap.fill(_safe(paragraph), min(shutil.get_terminal_size().columns, 100)))


def note(line: str) -> None:
    """A remark beside the result."""
    print(_safe(line), file=sys.stderr, flush=True)


def print_json(result: Mapping[str, Any]) -> None:
    """One object on one line. JSON has no NaN or infinity, so they become null."""
    print(json.dumps(_plain(result), allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Aligned columns: the first `left` to the left, and the others to the right."""
    lines = [[_safe(cell) for cell in row] for row in (header, *rows) if row]
    widths = [min(max(map(len, column)), 48) for column in zip(*lines, strict=True)]
    aligners = [str.ljust] * left + [str.rjust] * len(widths)
    for line in lines:
        cells = zip(aligners, line, widths, strict=False)
        print("  ".join(align(cell, width) for align, cell, width in cells).rstrip())


@contextmanager
def live(text: str, wanted: bool = True) -> Iterator[Callable[..., None]]:
    """A function that replaces the lines of progress on a terminal. Elsewhere it does nothing."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda *lines: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    def show(*lines: str) -> None:
        spinner.update(text=Text("\n  ".join(map(_safe, lines))))

    spinner = Spinner("line")
    show(text)
    with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False):
        yield show


@contextmanager
def notes_on_stderr() -> Iterator[None]:
    """Show as notes the library's log, any warning, and the first compilation of a kernel."""
    from numba.core import event

    class Compiling(event.Listener):  # type: ignore[misc]
        has_spoken = False

        def on_start(self, compilation: Any) -> None:
            if not self.has_spoken:
                self.has_spoken = True
                note(
                    "compiling kernels for this machine; later runs reuse them"
                    if compilation.data["dispatcher"].stats.cache_path
                    else "compiling kernels; to keep them, set NUMBA_CACHE_DIR to a writable folder"
                )

        def on_end(self, _: Any) -> None:
            pass

    log, handler = logging.getLogger("streamopt"), _NoteHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), event.install_listener("numba:compile", Compiling()):
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def _safe(text: str) -> str:
    from streamopt.data import terminal_safe

    return terminal_safe(text)


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
