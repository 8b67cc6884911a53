"""`streamopt inspect`."""

from typing import TYPE_CHECKING, Annotated, Any

import streamopt as so
from streamopt.cli import display
from streamopt.cli.options import Json, ModelFile
from streamopt.cli.parameters import Option
from streamopt.errors import SettingsError

if TYPE_CHECKING:
    from streamopt.model import Model


def inspect(
    model: ModelFile,
    *,
    top: Annotated[int | None, Option("N", "Show only the N largest coefficients.")] = None,
    level: Annotated[
        float | None, Option("X", "Of the confidence intervals. Default: 0.95.")
    ] = None,
    json: Json = False,
) -> None:
    """Show how a model was trained, and its coefficients."""
    from streamopt.model.display import coefficient_rows, facts, largest

    loaded = so.load(model)
    if top is not None and top < 0:
        raise SettingsError(f"--top must be at least 0, not {top}")
    if level is not None and loaded.standard_errors is None:
        raise SettingsError("--level needs standard errors: fit with --l2 0 --standard-errors")
    level = 0.95 if level is None else level
    table = largest(loaded.coefficient_table(level), top)
    if json:
        display.print_json(_as_object(loaded, table, level))
        return
    display.print_table((), facts(loaded).items(), left=2)
    display.say("")
    header, rows = coefficient_rows(table, level)
    display.print_table(header, rows, left=1 + ("class" in table))


def _as_object(model: "Model", table: dict[str, Any], level: float) -> dict[str, Any]:
    """Beyond two classes, each number becomes an object with one number for each class."""
    names, classes = table["feature"].tolist(), table.get("class")
    found: dict[str, Any] = {}
    for column in (column for column in table if column not in ("feature", "class")):
        values = table[column].tolist()
        if classes is None:
            found[column] = dict(zip(names, values, strict=True))
            continue
        by_name = found[column] = {}
        for name, label, value in zip(names, classes.tolist(), values, strict=True):
            by_name.setdefault(name, {})[label] = value
    settings = {"loss": model.loss.name, "classes": model.classes, "l1": model.l1, "l2": model.l2}
    found["coef"].pop("(intercept)", None)
    intercept: Any = model.intercept
    if model.classes is not None and len(model.classes) > 2:
        intercept = dict(zip(model.classes.tolist(), intercept, strict=True))
    found = {"intercept": intercept, **found, **settings}
    return found if model.standard_errors is None else found | {"level": level}
