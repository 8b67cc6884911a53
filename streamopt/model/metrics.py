"""How good predictions are. Parts of the data are scored apart and merged, in bounded memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import Floats
from streamopt.errors import InputError
from streamopt.model.fitted import Model
from streamopt.model.ranking import Ranking


@dataclass(frozen=True)
class Scores:
    """Weighted `totals` of what each row scores, and the target's mean and squared `scatter`."""

    rows: int = 0
    rows_left_out: int = 0
    weight: float = 0.0
    totals: dict[str, float] = field(default_factory=dict)
    mean: float = 0.0
    scatter: float = 0.0
    ranking: Ranking | None = None

    @staticmethod
    def of(model: Model, y: Floats, raw: Floats, weights: Floats | None = None) -> Scores:
        """`y` holds values or class numbers, and NaN where a row has no target."""
        counted = y == y
        rows = int(np.count_nonzero(counted))
        counts = rows, len(y) - rows
        if weights is not None:  # Weight 0 times an infinite loss would be NaN.
            counted &= weights > 0
        if not counted.all():
            y, raw = y[counted], raw[counted]
            weights = None if weights is None else weights[counted]
        if not len(y):
            return Scores(*counts)
        model.loss.check_targets(y)
        weight = len(y) if weights is None else float(weights.sum())

        def total(values: NDArray[Any]) -> float:
            return float(values.sum() if weights is None else values @ weights)

        totals = {"loss": total(model.loss.row_losses(y, raw))}
        if model.classes is not None:
            totals["mistakes"] = total(model.places_from_raw(raw) != y)
            ranking = Ranking.of(raw, y > 0, weights) if raw.ndim == 1 else None
            return Scores(*counts, weight, totals, ranking=ranking)
        errors = model.predictions_from_raw(raw) - y
        mean = float(y[0]) + total(y - y[0]) / weight  # A constant target has no scatter at all.
        totals |= {"squares": total(errors**2), "distances": total(np.abs(errors))}
        return Scores(*counts, weight, totals, mean, total((y - mean) ** 2))

    def __add__(self, other: Scores) -> Scores:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        names = self.totals | other.totals
        rankings = [part.ranking for part in (self, other) if part.ranking is not None]
        return Scores(
            self.rows + other.rows,
            self.rows_left_out + other.rows_left_out,
            weight,
            {name: self.totals.get(name, 0) + other.totals.get(name, 0) for name in names},
            self.mean + gap * share,
            self.scatter + other.scatter + gap * gap * self.weight * share,
            sum(rankings[1:], rankings[0]) if rankings else None,
        )

    def metrics(self, model: Model) -> dict[str, float]:
        """The mean loss and the task's metrics. One that the data does not define is NaN."""
        if not self.weight:
            raise InputError("there is no row with a target and a positive weight to evaluate")
        means = {name: total / self.weight for name, total in self.totals.items()}
        found = {"rows": self.rows, "rows_left_out": self.rows_left_out, "loss": means["loss"]}
        if model.classes is not None:
            found |= {"accuracy": 1 - means["mistakes"], "zero_one_loss": means["mistakes"]}
            return found if self.ranking is None else found | {"auc": self.ranking.auc()}
        r2 = 1 - self.totals["squares"] / self.scatter if self.scatter else math.nan
        found |= {"rmse": math.sqrt(means["squares"]), "mae": means["distances"], "r2": r2}
        return found | {"deviance": 2 * means["loss"]} if model.loss.name == "poisson" else found
