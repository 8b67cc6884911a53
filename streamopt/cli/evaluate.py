"""`streamopt evaluate`."""

from typing import Annotated

import streamopt as so
from streamopt.cli import display
from streamopt.cli.options import ClusterOptions, Data, FileOptions, Json, ModelFile
from streamopt.cli.parameters import Option
from streamopt.errors import SettingsError

_LABELS = {
    "rows_left_out": "rows with no target",
    "zero_one_loss": "0/1 loss",
    "auc": "AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "deviance": "mean deviance",
}


def evaluate(
    model: ModelFile,
    data: Data,
    *,
    target: Annotated[str | None, Option("COL", "The true values. Default: as trained.")] = None,
    weights: Annotated[str | None, Option("COL", "Row weights. Default: as trained.")] = None,
    unweighted: Annotated[bool, Option(None, "Count every row once.")] = False,
    offset: Annotated[str | None, Option("COL", "The offset. Default: as trained.")] = None,
    cluster: ClusterOptions,
    reading: FileOptions,
    json: Json = False,
) -> None:
    """Score a model on rows whose target is known."""
    from streamopt.model.display import number

    if unweighted and weights is not None:
        raise SettingsError("give --weights or --unweighted, not both")
    loaded, files = so.load(model), reading.files(data)
    weighing = False if unweighted else weights or loaded.schema.columns.weights
    with display.live("evaluating"), cluster.connect() as client:
        found = so.evaluate(
            loaded, files, target, weights=weighing, offset=offset, client=client or False
        )
    if weighing:
        display.note(f"rows are weighted by column {weighing!r}")
    if json:
        display.print_json(found)
        return
    labels = _LABELS | {"loss": loaded.loss.name.replace("logistic", "log") + " loss"}
    shown = {name: value for name, value in found.items() if value or name != "rows_left_out"}
    display.print_table((), [(labels.get(n, n), number(v)) for n, v in shown.items()])
