"""A model's loss and metrics on labelled rows."""

from typing import Any

from streamopt.data import Table
from streamopt.errors import SettingsError
from streamopt.model import Model
from streamopt.model.metrics import Scores
from streamopt.scoring.parts import Rows, encode_and_predict, visit


def evaluate(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    client: Any = None,
) -> dict[str, float]:
    """The number of `rows`, their weighted mean `loss`, and the metrics of the model's task.

    X is anything that `fit` takes. `y`, `weights` and `offset` default to the columns that the
    model was trained with; `weights=False` counts every row once. Files and Dask collections are
    scored on `client`, else on the current Dask client, else in this process.
    """
    if isinstance(model, Model):
        y = model.schema.columns.target if y is None else y
        weights = model.schema.columns.weights if weights is None else weights
    rows = Rows(X, y, None if weights is False else weights, offset)
    return sum(visit(model, rows, _score, client), Scores()).metrics(model)


def _score(model: Model, table: Table, number: int) -> Scores:
    if table.labels is None:
        raise SettingsError("the model does not name its target: give y, or --target")
    block, raw = encode_and_predict(model, table)
    assert block.target is not None
    return Scores.of(model, block.target, raw, block.weights)
