"""The online learner as river estimators."""

import math
from typing import Any

from river import base

from streamopt.errors import SettingsError
from streamopt.model import Loss, get_loss
from streamopt.online import Learner, Optimizer


class _Estimator:
    learner: Learner

    def _start(self, loss: str | Loss, optimizer: str | Optimizer, l1: float, l2: float) -> None:
        self.loss, self.optimizer, self.l1, self.l2 = loss, optimizer, l1, l2
        if get_loss(loss).classifies != isinstance(self, Classifier):
            name = get_loss(loss).name
            raise SettingsError(f"a {type(self).__name__} cannot use the {name} loss")
        self.learner, self._link = Learner(loss, optimizer, l1=l1, l2=l2), get_loss(loss).link

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        self.learner.learn_one(x, y, w)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Row by row, so the same as `learn_one` on each."""
        self.learner.learn(X, y, [w] * len(X) if isinstance(w, int | float) else w)

    def predict_many(self, X: Any) -> Any:
        import pandas as pd

        return pd.Series(self.learner.predict(X), X.index)


class Classifier(_Estimator, base.Classifier):
    """For any number of classes. `learner` is the `streamopt.Learner` inside."""

    def __init__(
        self,
        loss: str | Loss = "logistic",
        optimizer: str | Optimizer = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
    ) -> None:
        self._start(loss, optimizer, l1, l2)

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: dict[Any, Any]) -> dict[Any, float]:  # type: ignore[override]
        if self._link != "logit":
            raise NotImplementedError(f"the {get_loss(self.loss).name} loss gives no probabilities")
        if len(classes := self.learner.classes or []) < 2:
            return dict.fromkeys(classes, 1.0)
        if len(scores := self.learner.score_one(x)) == 1:
            against = _exp(-scores[0])
            return {classes[0]: against / (1 + against), classes[1]: 1 / (1 + against)}
        top = max(scores)
        odds = [math.exp(score - top) for score in scores]
        total = sum(odds)
        return {label: own / total for label, own in zip(classes, odds, strict=True)}

    def predict_one(self, x: dict[Any, Any]) -> Any:  # type: ignore[override]
        if len(classes := self.learner.classes or []) < 2:
            return next(iter(classes), None)
        scores = self.learner.score_one(x)
        return classes[scores[0] > 0 if len(scores) == 1 else scores.index(max(scores))]

    def predict_proba_many(self, X: Any) -> Any:
        import pandas as pd

        return pd.DataFrame(self.learner.predict_proba(X), X.index, self.learner.classes)


class Regressor(_Estimator, base.Regressor):
    """`learner` is the `streamopt.Learner` inside."""

    def __init__(
        self,
        loss: str | Loss = "squared",
        optimizer: str | Optimizer = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
    ) -> None:
        self._start(loss, optimizer, l1, l2)

    def predict_one(self, x: dict[Any, Any]) -> float:
        (score,) = self.learner.score_one(x)
        if self._link == "identity":
            return score
        return _exp(score) if self._link == "log" else 1 / (1 + _exp(-score))


def _exp(score: float) -> float:
    return math.exp(min(score, 700.0))
