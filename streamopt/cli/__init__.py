"""The `streamopt` command: argument parsing and display only."""

import atexit
import gc
import threading

_START_UP_SECONDS = 1.0


def main() -> None:
    _spare_the_collector()
    from streamopt.cli.app import app

    app(prog_name="streamopt")


def _spare_the_collector() -> None:
    """Searching numba's objects for cycles, at import and at exit, is a third of a short run."""

    def resume() -> None:
        gc.freeze()
        gc.enable()

    gc.disable()
    timer = threading.Timer(_START_UP_SECONDS, resume)
    timer.daemon = True
    timer.start()
    atexit.register(gc.freeze)
