"""Options that several commands share. `--help` imports this, so it imports nothing heavy."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import streamopt as so
from streamopt.cli.parameters import Argument, Option
from streamopt.errors import SettingsError
from streamopt.paths import check_writable, is_among

if TYPE_CHECKING:
    from distributed import Client

    from streamopt.data import Columns, Files, Format
    from streamopt.model import Hypothesis, Loss

# Exit statuses. Click gives 2 for a command line that it cannot parse.
FAILED, NOT_CONVERGED, INTERRUPTED = 1, 3, 130


Data = Annotated[list[str], Argument("DATA", "Files, folders, globs or URLs.")]
ModelFile = Annotated[Path, Argument("MODEL", "A file written by fit or learn.")]
Target = Annotated[str | None, Option("COL", "The column to predict (not for LIBSVM files).")]
Output = Annotated[Path, Option("MODEL", "Where to save the model.", "-o --output")]
Init = Annotated[Path | None, Option("MODEL", "Start from this model.")]
Json = Annotated[bool, Option(None, "Print the result as one JSON object.")]


@dataclass(frozen=True)
class ColumnOptions:
    drop: Annotated[list[str] | None, Option("COL", "Leave a column out. Repeatable.")] = None
    categorical: Annotated[
        list[str] | None, Option("COL", "Read a column as categories. Repeatable.")
    ] = None
    numeric: Annotated[list[str] | None, Option("COL", "Read a column as numbers. Repeatable.")] = (
        None
    )
    text: Annotated[list[str] | None, Option("COL", "Split a column into words. Repeatable.")] = (
        None
    )
    weights: Annotated[str | None, Option("COL", "The column of row weights.")] = None
    offset: Annotated[str | None, Option("COL", "A column added to the raw prediction.")] = None
    capacity: Annotated[
        int | None, Option("N", "How many levels and words get a coefficient before hashing.")
    ] = None

    def columns(self, target: str | None = None) -> "Columns":
        from streamopt.data import Columns

        return Columns(target=target, **given(self))


@dataclass(frozen=True)
class FormatOptions:
    format: Annotated[
        str | None, Option("F", "csv, tsv, jsonl, parquet or libsvm. Default: by name or content.")
    ] = None
    encoding: Annotated[str | None, Option("NAME", "The text encoding. Default: UTF-8.")] = None
    separator: Annotated[str | None, Option("CHAR", "One character, or tab.")] = None
    decimal: Annotated[str | None, Option("MARK", "The decimal mark: a point or a comma.")] = None
    date_order: Annotated[
        str | None, Option("ORDER", "dmy, mdy or ymd, for dates like 03/04/25.")
    ] = None
    header: Annotated[
        bool | None, Option(None, "Whether a line names the columns.", "--header/--no-header")
    ] = None
    names: Annotated[str | None, Option("A,B,...", "Names for the columns, in order.")] = None
    skip_lines: Annotated[int | None, Option("N", "Lines to skip at the top of a file.")] = None
    quotes: Annotated[
        bool | None, Option(None, "Whether fields may be quoted.", "--quotes/--no-quotes")
    ] = None

    def reading(self) -> "Format":
        from streamopt.data import Format

        return Format(**given(self))


@dataclass(frozen=True)
class FileOptions(FormatOptions):
    skip_bad_rows: Annotated[bool, Option(None, "Leave out and count malformed rows.")] = False

    def files(self, paths: list[str]) -> "Files":
        from streamopt.data import Files

        return Files(paths, **given(self))


@dataclass(frozen=True)
class LossOptions:
    loss: Annotated[
        str | None,
        Option("L", "squared, logistic, hinge, poisson, huber or zero-one. Default: by target."),
    ] = None
    huber_delta: Annotated[
        float | None, Option("X", "The error at which Huber's loss turns linear. Default: 1.")
    ] = None

    def chosen_loss(self) -> "str | Loss | None":
        if self.huber_delta is None:
            return self.loss
        if self.loss != "huber":
            raise SettingsError("--huber-delta needs --loss huber")
        from streamopt.model import huber

        return huber(self.huber_delta)


@dataclass(frozen=True)
class ModelOptions(LossOptions):
    no_intercept: Annotated[bool, Option(None, "Fit no intercept.")] = False
    polynomial: Annotated[
        int | None, Option("DEGREE", "Add powers and products of the numeric columns.")
    ] = None
    network: Annotated[
        str | None, Option("N,N,...", "A neural network with hidden layers of these sizes.")
    ] = None
    activation: Annotated[str | None, Option("NAME", "The network's: relu or tanh.")] = None

    @property
    def intercept(self) -> bool:
        return not self.no_intercept

    def hypothesis(self, seed: int | None = None) -> "Hypothesis | None":
        if self.network is None:
            if self.activation is not None:
                raise SettingsError("--activation needs --network")
            return None if self.polynomial is None else so.Polynomial(self.polynomial)
        if self.polynomial is not None:
            raise SettingsError("give --polynomial or --network, not both")
        sizes = [size.strip() for size in self.network.split(",")]
        if not all(size.isdecimal() for size in sizes):
            raise SettingsError(f"--network takes sizes such as 128,64, not {self.network!r}")
        activation: Any = self.activation or "relu"
        return so.Network([int(size) for size in sizes], activation=activation, seed=seed or 0)


@dataclass(frozen=True)
class ClusterOptions:
    workers: Annotated[int | None, Option("N", "Start a local Dask cluster of N workers.")] = None
    scheduler: Annotated[str | None, Option("ADDRESS", "Use a running Dask cluster.")] = None

    def connect(self) -> "AbstractContextManager[Client | None]":
        from streamopt.batch.cluster import connect

        return connect(self.workers, self.scheduler)


def check_output(path: Path, others: Iterable[str | Path | None] = ()) -> None:
    """Refuse, before any work, a file that cannot be written or that is one of `others`."""
    check_writable(path)
    check_unused(path, others)


def check_unused(path: Path, others: Iterable[str | Path | None]) -> None:
    if is_among(path, others):
        raise SettingsError(f"cannot write {path}: this command also uses that file")


def given(group: object) -> dict[str, Any]:
    return {name: value for name, value in vars(group).items() if value is not None}
