"""The one objective that every contender is given, and how their predictions are scored."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from streamopt.compare.sources import Placed, Source, in_process
from streamopt.data import Block, Floats
from streamopt.fitting import fit
from streamopt.model import Loss, Model

# Learners report probabilities, which cannot tell smaller chances apart; all get the same floor.
_LEAST_CHANCE = 1e-15
_BLOCK_ROWS = 125_000


class Predictor(Protocol):
    """A Model, or a rival that answers like one. Its classes are numbers, and may be too few."""

    @property
    def classes(self) -> Any: ...

    def raw_from_block(self, block: Block) -> Floats: ...


@dataclass(frozen=True)
class Objective:
    """`classes` is 0 in regression. With an `l2` of None, each batch fit takes its default.

    `full_l2` is then the default for all the rows, which learners get and `value` uses.
    """

    loss: Loss
    classes: int
    l1: float
    l2: float | None
    full_l2: float = 0.0

    def settled(self, source: Source) -> Objective:
        if self.l2 is not None or not self.classes:
            return replace(self, full_l2=self.l2 or 0.0)
        is_weighted = source.block(0, 1).weights is not None
        weight = weights_of(source.block(0, source.rows)).sum() if is_weighted else source.rows
        return replace(self, full_l2=1 / float(weight))

    def fit(self, data: Placed, **options: Any) -> Model:
        """A batch fit. `options` go to `fit`."""
        model = fit(
            **data, loss=self.loss, l1=self.l1, l2=self.l2, standard_errors=False, **options
        )
        if model.report is not None and model.report.reason == "interrupted":
            raise KeyboardInterrupt
        return model

    def best_constant(self, block: Block) -> Floats:
        """Each row's loss under the best prediction that ignores the features."""
        featureless = replace(block, dense=np.empty((block.rows, 0)), sparse=None)
        return self.row_losses(self.fit(in_process(featureless)), featureless)

    def value(self, predictor: Predictor, source: Source) -> float | None:
        """The objective itself, which a rival with coefficients of its own does not have."""
        if not isinstance(predictor, Model):
            return None
        total = weight = 0.0
        for start in range(0, source.rows, _BLOCK_ROWS):
            block = source.block(start, min(start + _BLOCK_ROWS, source.rows))
            assert block.target is not None
            weights = weights_of(block)
            total += float(
                self.loss.row_losses(block.target, self._raw(predictor, block)) @ weights
            )
            weight += weights.sum()
        coef = predictor.coef
        penalty = self.full_l2 / 2 * np.square(coef).sum() + self.l1 * np.abs(coef).sum()
        return float(total / weight + penalty)

    def row_losses(self, predictor: Predictor, block: Block) -> Floats:
        return self.losses_of_raw(self._raw(predictor, block), block)

    def losses_of_raw(self, raw: Floats, block: Block) -> Floats:
        assert block.target is not None
        losses = self.loss.row_losses(block.target, raw)
        return np.minimum(losses, -math.log(_LEAST_CHANCE)) if self.loss.link == "logit" else losses

    def raw_from_predictions(self, predictions: Floats) -> Floats:
        """Undo the link, for what `Learner.learn` or a rival returns."""
        if self.loss.link == "identity":
            return predictions
        logs: Floats = np.log(np.maximum(predictions, _LEAST_CHANCE))
        if self.loss.link == "logit" and predictions.ndim == 1:
            logs -= np.log(np.maximum(1 - predictions, _LEAST_CHANCE))
        return logs

    def _raw(self, predictor: Predictor, block: Block) -> Floats:
        raw = predictor.raw_from_block(block)
        if self.classes <= 2 or len(predictor.classes) == self.classes:
            return raw
        # The classes that its training rows lacked get no chance.
        is_softmax = self.loss.link == "logit"
        if raw.ndim == 1:
            raw = np.column_stack([-raw, raw]) / (2 if is_softmax else 1)
        floor = raw.max(axis=1, keepdims=True) + math.log(_LEAST_CHANCE) if is_softmax else -1.0
        widened = np.full((block.rows, self.classes), floor)
        widened[:, predictor.classes.astype(int)] = raw
        return widened


def weights_of(block: Block) -> Floats:
    return np.ones(block.rows) if block.weights is None else block.weights


def mean_loss(losses: Floats, block: Block) -> float:
    return float(np.average(losses, weights=block.weights))


def standard_error(differences: Floats, weights: Floats) -> float:
    """Of the weighted mean of independent differences."""
    shares = weights / weights.sum()
    deviations = shares * (differences - shares @ differences)
    return math.sqrt(deviations @ deviations * len(shares) / max(len(shares) - 1, 1))


def has_contrast(block: Block) -> bool:
    """Whether the rows that count have more than one target, as a classifier needs."""
    assert block.target is not None
    counted = block.target[weights_of(block) > 0]
    return bool((counted != counted[:1]).any())
