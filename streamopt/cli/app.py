"""The commands, and what surrounds each: option groups, notes and one-line errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Signature, signature
from typing import Annotated, Any

import typer

from streamopt import __version__
from streamopt.cli import display
from streamopt.cli.compare import compare
from streamopt.cli.evaluate import evaluate
from streamopt.cli.fit import fit
from streamopt.cli.inspect import inspect
from streamopt.cli.learn import learn
from streamopt.cli.options import FAILED, INTERRUPTED
from streamopt.cli.predict import predict
from streamopt.errors import StreamoptError

# Plain help, because importing rich for it would double the time that `--help` takes.
app = typer.Typer(
    name="streamopt",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"streamopt {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Train one model in batch on Dask or online on a stream, and see which wins."""


def _register(command: Callable[..., None]) -> None:
    """A parameter whose type is a dataclass stands for the options that are its fields."""
    own = signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    flat = [
        part.replace(kind=part.KEYWORD_ONLY)
        for name, parameter in own.items()
        for part in (signature(groups[name]).parameters.values() if name in groups else [parameter])
    ]

    @wraps(command)
    def run(**given: Any) -> None:
        with _errors_in_one_line(), display.notes_on_stderr():
            for name, group in groups.items():
                given[name] = group(
                    **{field.name: given.pop(field.name) for field in fields(group)}
                )
            command(**given)

    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    app.command()(run)


@contextmanager
def _errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # Typer ends quietly, as `streamopt predict ... | head` expects.
    except KeyboardInterrupt:
        display.note("interrupted")
        raise typer.Exit(INTERRUPTED) from None
    except (StreamoptError, OSError, MemoryError) as error:
        display.note(f"error: {_cause(error)}")
        raise typer.Exit(FAILED) from None


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory: {error}".removesuffix(": ")
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


for _command in (fit, learn, predict, evaluate, inspect, compare):
    _register(_command)
