"""The commands, and what surrounds each: notes and one-line errors."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from streamopt import __version__
from streamopt.cli import display
from streamopt.cli.compare import compare
from streamopt.cli.evaluate import evaluate
from streamopt.cli.fit import fit
from streamopt.cli.inspect import inspect
from streamopt.cli.learn import learn
from streamopt.cli.options import FAILED, INTERRUPTED
from streamopt.cli.parameters import as_command
from streamopt.cli.predict import predict
from streamopt.errors import StreamoptError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="streamopt %(version)s")
def app() -> None:
    """Train one model in batch on Dask or online on a stream, and see which wins."""


@contextmanager
def _notes_and_errors() -> Iterator[None]:
    try:
        with display.notes_on_stderr():
            yield
    except BrokenPipeError:
        raise  # Click ends quietly, as `streamopt predict ... | head` expects.
    except KeyboardInterrupt:
        display.note("interrupted")
        sys.exit(INTERRUPTED)
    except (StreamoptError, OSError, MemoryError) as error:
        display.note(f"error: {_cause(error)}")
        sys.exit(FAILED)


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory: {error}".removesuffix(": ")
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


for _command in (fit, learn, predict, evaluate, inspect, compare):
    app.add_command(as_command(_command, _notes_and_errors))
