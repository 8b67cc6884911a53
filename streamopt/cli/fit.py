"""`streamopt fit`."""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import streamopt as so
from streamopt.cli import display
from streamopt.cli.options import (
    INTERRUPTED,
    NOT_CONVERGED,
    ClusterOptions,
    ColumnOptions,
    Data,
    FileOptions,
    Init,
    Json,
    ModelOptions,
    Output,
    Target,
    check_output,
)
from streamopt.cli.parameters import Option
from streamopt.errors import ConvergenceWarning, SettingsError

if TYPE_CHECKING:
    from streamopt.model import Model
    from streamopt.model.report import Progress, Report

_SOLVERS = (
    "auto (the default), gd, momentum, bold-driver, cg, bfgs, lbfgs, newton, newton-cg, exact, "
    "nelder-mead or sgd."
)


@dataclass(frozen=True)
class ObjectiveOptions:
    l2: Annotated[
        str | None, Option("X|auto", "The L2 penalty. Default: 1/rows to classify, else 0.")
    ] = None
    l1: Annotated[str | None, Option("X|auto", "The L1 penalty. Default: 0.")] = None
    class_weights: Annotated[
        str | None, Option("balanced|A=X,...", "Multiply the weight of each class's rows.")
    ] = None
    lower: Annotated[float | None, Option("X", "A lower bound on every coefficient.")] = None
    upper: Annotated[float | None, Option("X", "An upper bound on every coefficient.")] = None

    def keywords(self) -> dict[str, Any]:
        bounds = self.lower, self.upper
        return {
            "l2": _number_or("auto", self.l2, "--l2"),
            "l1": _number_or("auto", self.l1, "--l1") or 0.0,
            "class_weights": _class_weights(self.class_weights),
            "bounds": None if bounds == (None, None) else bounds,
        }


@dataclass(frozen=True)
class SolverOptions:
    solver: Annotated[str, Option("S", _SOLVERS)] = "auto"
    step: Annotated[
        str | None, Option("X|1/L", "The step of gd, momentum, bold-driver or sgd.")
    ] = None
    momentum: Annotated[float | None, Option("X", "The momentum solver's β.")] = None
    batch_size: Annotated[int | None, Option("N", "Rows in each step of sgd.")] = None
    seed: Annotated[int | None, Option("N", "For sgd's rows and a network's first weights.")] = None
    tol: Annotated[float | None, Option("X", "The relative accuracy of the objective.")] = None
    max_iterations: Annotated[int | None, Option("N", "A budget of iterations.")] = None
    max_passes: Annotated[int | None, Option("N", "A budget of passes over the data.")] = None
    max_seconds: Annotated[float | None, Option("X", "A budget of time.")] = None
    standard_errors: Annotated[
        bool | None,
        Option(
            None,
            "They need --l2 0. Default: when they are cheap.",
            "--standard-errors/--no-standard-errors",
        ),
    ] = None
    checkpoint: Annotated[Path | None, Option("DIR", "Save progress here, and resume it.")] = None

    def keywords(self) -> dict[str, Any]:
        return vars(self) | {"step": _number_or("1/L", self.step, "--step")}


def fit(
    data: Data,
    *,
    target: Target = None,
    output: Output,
    form: ModelOptions,
    objective: ObjectiveOptions,
    solver: SolverOptions,
    init: Init = None,
    cluster: ClusterOptions,
    columns: ColumnOptions,
    reading: FileOptions,
    json: Json = False,
) -> None:
    """Train a model in batch, on all the rows at once."""
    files = reading.files(data)
    check_output(output, files.expanded())
    settings = {
        "loss": form.chosen_loss(),
        "hypothesis": form.hypothesis(solver.seed),
        "intercept": form.intercept,
        "columns": columns.columns(target),
        "init": init and so.load(init),
        **objective.keywords(),
        **solver.keywords(),
    }
    if form.network is not None and solver.solver != "sgd":
        settings["seed"] = None  # The network has it, and the solver draws nothing.
    with display.live("reading") as show, cluster.connect() as client, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The summary says it.
        model = so.fit(files, target, **settings, callback=_watcher(show), client=client or False)
        model.save(output)
    report = model.report
    assert report is not None
    _tell_how_it_was_read(model, report)
    if json:
        display.print_json(_as_object(model, report))
    else:
        _print_summary(model, output, loss_was_chosen=not (form.loss or init))
    if not (report.converged or report.stopped_on_request):
        display.note(f"error: the fit did not converge: {report.message}")
        sys.exit(INTERRUPTED if report.reason == "interrupted" else NOT_CONVERGED)


def _watcher(show: Callable[[str], None]) -> Callable[["Progress"], None]:
    return lambda now: show(
        f"pass {now.passes:,.1f}   {now.seconds:,.1f} s   objective {now.objective:.10g}   "
        f"gradient {now.gradient_norm:.2g}"
    )


def _tell_how_it_was_read(model: "Model", report: "Report") -> None:
    from streamopt.data import describe

    for line in describe(model.schema):
        display.note(f"read as {line}")
    for line in report.notes:
        display.note(f"note: {line}")


def _print_summary(model: "Model", output: Path, loss_was_chosen: bool) -> None:
    from streamopt.model.display import facts

    found = facts(model)
    found["loss"] += " (chosen from the target)" * loss_was_chosen
    display.print_table((), [*found.items(), ("saved to", str(output))], left=2)


def _as_object(model: "Model", report: "Report") -> dict[str, Any]:
    state = {name: value for name, value in vars(report).items() if name != "history"}
    return state | {"loss": model.loss.name, "classes": model.classes}


def _number_or(word: str, given: str | None, name: str) -> float | str | None:
    if given is None or given == word:
        return given
    with suppress(ValueError):
        return float(given)
    raise SettingsError(f"{name} takes a number or {word}, not {given!r}")


def _class_weights(given: str | None) -> dict[str, float] | str | None:
    if given is None or given == "balanced":
        return given
    with suppress(ValueError):
        pairs = (pair.rsplit("=", 1) for pair in given.split(","))
        return {label.strip(): float(weight) for label, weight in pairs}
    raise SettingsError(f"--class-weights takes balanced or a list like a=1,b=5, not {given!r}")
