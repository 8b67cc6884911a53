"""Each row's loss when it is predicted and then learned, for streamopt and for its online peers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from river import linear_model, preprocessing

import streamopt as so

_LEAST_CHANCE = 1e-15


@dataclass(frozen=True)
class Stream:
    """`is_scaled` marks indicators, which river takes without its scaler."""

    name: str
    task: str  # "binary", "multiclass" or "regression"
    records: list[dict[str, Any]]
    targets: list[Any]
    is_scaled: bool = False
    matrix: Any = None  # the same rows, where they came as a sparse matrix

    @property
    def numbers(self) -> np.ndarray:
        if self.task == "regression":
            return np.array(self.targets, float)
        return np.unique(self.targets, return_inverse=True)[1]

    def losses(self, predictions: Any) -> np.ndarray:
        """Squared errors, or log losses from the chances of the second class or of each class."""
        y, predictions = self.numbers, np.asarray(predictions, float)
        if self.task == "regression":
            return (predictions - y) ** 2
        if self.task == "binary":
            predictions = np.column_stack([1 - predictions, predictions])
        losses = -np.log(predictions[np.arange(len(y)), y].clip(_LEAST_CHANCE))
        # No learner is charged for a class that it has not been shown yet.
        return np.delete(
            losses, np.unique(y, return_index=True)[1] if self.task == "multiclass" else []
        )

    def indicators(self) -> list[tuple[dict[str, float], dict[str, float]]]:
        """Each record's numbers, and its text as indicators."""
        return [
            (
                {key: float(value) for key, value in x.items() if not isinstance(value, str)},
                {f"{key}={value}": 1.0 for key, value in x.items() if isinstance(value, str)},
            )
            for x in self.records
        ]


def our_losses(stream: Stream) -> np.ndarray:
    learner = so.Learner("squared" if stream.task == "regression" else "logistic")
    X = stream.records if stream.matrix is None else stream.matrix
    return stream.losses(learner.learn(X, stream.numbers))


def peer_losses(stream: Stream) -> dict[str, np.ndarray]:
    rows = stream.indicators()
    runs = {
        f"VW {option}".strip(): _vowpal_wabbit(stream, rows, option)
        for option in ("", "--coin", "--ftrl")
    }
    return {
        name: stream.losses(run) for name, run in (runs | {"river": _river(stream, rows)}).items()
    }


def _vowpal_wabbit(stream: Stream, rows: list[Any], option: str) -> list[Any]:
    from vowpalwabbit import Workspace

    y = stream.numbers
    task, labels = {
        "regression": ("", y),
        "binary": ("--loss_function logistic --link logistic", 2 * y - 1),
        "multiclass": (f"--loss_function logistic --oaa {int(y.max()) + 1} --probabilities", y + 1),
    }[stream.task]
    workspace, predictions = Workspace(f"--quiet {task} {option}"), []
    for (numbers, levels), label in zip(rows, labels.tolist(), strict=True):
        pairs = (numbers | levels).items()
        line = "| " + " ".join(f"{key.replace(' ', '_')}:{value}" for key, value in pairs)
        predictions.append(workspace.predict(line))
        workspace.learn(f"{label} {line}")
    workspace.finish()
    return predictions


def _river(stream: Stream, rows: list[Any]) -> list[Any]:
    model: Any = {
        "regression": linear_model.LinearRegression,
        "binary": linear_model.LogisticRegression,
        "multiclass": linear_model.SoftmaxRegression,
    }[stream.task]()
    scaler, predictions, y = preprocessing.StandardScaler(), [], stream.numbers
    classes = range(int(y.max()) + 1)
    for (numbers, levels), target in zip(rows, y.tolist(), strict=True):
        x = numbers if stream.is_scaled else scaler.transform_one(numbers) | levels
        if stream.task == "regression":
            predictions.append(model.predict_one(x))
        else:
            chances = model.predict_proba_one(x)
            predictions.append(
                chances[True] if stream.task == "binary" else [chances.get(k, 0.0) for k in classes]
            )
        if not stream.is_scaled:
            scaler.learn_one(numbers)
            x = scaler.transform_one(numbers) | levels
        model.learn_one(x, target)
    return predictions
