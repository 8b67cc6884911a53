"""The classic optimizers as an update rule."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np

from streamopt.data.block import Floats
from streamopt.model.container import State
from streamopt.model.curvature import Curvature
from streamopt.model.fitted import Model
from streamopt.online.arrays import moved, restated
from streamopt.online.boxes import bound
from streamopt.online.classic import steps as at
from streamopt.online.classic.kernel import Weights, learn_rows, settle_all
from streamopt.online.classic.steps import FIELDS, FIRST, GRADIENT, SECOND, WEIGHT
from streamopt.online.optimizers import CLASSICS, SCHEDULE_POWERS, Optimizer
from streamopt.online.rows import Flags, Rows, job_of
from streamopt.online.rule import LinearRule, Objective, Part, rows_behind
from streamopt.online.scaling import INVERSE, Scaler
from streamopt.vectors import WIDE, aligned, enlarged

# The rules whose steps do not shrink by themselves as rows add up.
_STEADY_STEPS = at.SGD, at.MOMENTUM, at.ADAM


class Descent(LinearRule):
    header = at.HEADER
    stored = ("values", "dense")

    def __init__(self, objective: Objective, optimizer: Optimizer) -> None:
        scaler = Scaler.start(objective.intercept, optimizer.standardize)
        super().__init__(objective, scaler, aligned(1, FIELDS, WIDE), FIELDS)
        options, loss = asdict(optimizer), objective.loss
        is_adam = optimizer.name == "adam"
        settings = {
            at.KIND: list(CLASSICS).index(optimizer.name),
            at.BASE_RATE: optimizer.rate or optimizer.usual_rate,
            at.RATE: optimizer.rate or optimizer.usual_rate,
            at.IS_GUARDED: optimizer.rate is None,
            at.POWER: SCHEDULE_POWERS[options.get("schedule", "constant")],
            at.HORIZON: options.get("horizon", 1.0),
            at.BETA: options.get("momentum", 0.0),
            at.DECAY: options.get("decay", 0.0),
            at.EPSILON: options.get("epsilon", options.get("smoothing", 0.0)),
            at.BATCH_SIZE: optimizer.batch_size or 1,
            at.IS_AVERAGED: options.get("average", False),
            at.L1: objective.l1,
            at.L2: objective.l2,
            at.IS_AMOUNT: not loss.classifies and loss.link == "identity",
            at.IS_COUNT: loss.link == "log",
            at.LARGEST_RATIO: 2.0,
            at.FIRST_BIAS: is_adam,
            at.SECOND_BIAS: is_adam,
        }
        self.values, self.waiting = np.zeros(at.VALUES), np.zeros(0)
        self.values[list(settings)] = list(settings.values())

    def widen(self, dense: int, sparse: int) -> None:
        super().widen(dense, sparse)
        if len(self.waiting) < len(self.sparse):
            self.waiting = enlarged(self.waiting, len(self.sparse))

    def bind(self, rows: Rows, scores: Floats, learned: Flags) -> Callable[[], int]:
        arrays = self.values, self.dense, self.sparse, self.waiting
        own = Weights(*arrays, self.outputs, self.sparse.shape[1])
        boxed = job_of(rows, scores, learned), own, self.objective.loss.code
        return bound(learn_rows, boxed, *self.scaler.arrays, np.empty(self.outputs))

    def restore(self, state: State) -> None:
        super().restore(state)
        self._list_waiting()

    def _start_output(self, place: int) -> None:
        intercepts = np.delete(self.dense[:, WEIGHT, 0], place)
        self.dense[place, :SECOND] = self.records[:, place, :SECOND] = 0.0
        if self.values[at.KIND] != at.ADAM:  # Adam's correction for an empty past is long gone.
            self.dense[place, SECOND] = self.records[:, place, SECOND] = 0.0
        if self.objective.intercept:
            own = self.dense[place, :, 0]
            own[WEIGHT] = self._unlikely(intercepts, self.values[at.ROWS])
            own[FIRST] = self._first_for(own[WEIGHT], own[SECOND], 0.0)

    def curvature(self, dense: int, sparse: int, mean_loss: float) -> Curvature | None:
        """Roughly: these rules keep no curvature, so each row is taken to bring a usual one."""
        rows, each = self.values[at.ROWS], self.values[at.MEAN_WEIGHT]
        if rows == 0:
            return None
        usual = np.full((self.outputs, 1), each * (0.2 if self.objective.loss.classifies else 1.0))
        on_readings = usual * np.full(self.scaler.slots, rows)
        on_sparse = usual * self.sparse[: self.sparse_width, at.ENERGY]
        return self._describe((dense, sparse), rows * each, mean_loss, on_readings, on_sparse)

    def take_over(self, model: Model, dense: int) -> None:
        """Start at the model, with the steps as small as its rows would have made them."""
        values, known, coef = self.values, model.curvature, np.atleast_2d(model.coef)
        if self._inherit_scaler(model, dense).any():
            values[at.LARGEST_RATIO] = np.inf
        values[at.ROWS] = rows = max(rows_behind(model), 1)
        values[at.STEPS] = self.sparse[:, at.LAST_STEP] = np.ceil(rows / values[at.BATCH_SIZE])
        values[at.MEAN_WEIGHT] = 1.0 if known is None else known.weight / rows
        weights = self.scaler.from_user_units(coef[:, :dense], np.atleast_1d(model.intercept))
        if values[at.IS_GUARDED] and not values[at.POWER] and values[at.KIND] in _STEADY_STEPS:
            values[at.BASE_RATE] /= np.sqrt(1 + rows / 100)
        if known is not None:
            self._take_curvature(known, dense)
        self.set_weights(weights, coef[:, dense:])

    def start_at(self, centre: Floats, scale: Floats, coef: Floats, intercept: Floats) -> None:
        """Start from given coefficients, with a standardisation that never changes."""
        dense = len(centre)
        self._set_outputs(np.zeros(len(coef), int))
        self.widen(dense, coef.shape[1] - dense)
        self.scaler.inherit(centre, scale, 1.0, coef)
        self.scaler.freeze()
        self.set_weights(self.scaler.from_user_units(coef[:, :dense], intercept), coef[:, dense:])

    def _take_curvature(self, known: Curvature, dense: int) -> None:
        """At a fit, squared gradients add up to the curvature times the noise."""
        values = self.values
        noise = 2 * known.mean_loss if values[at.IS_AMOUNT] else 1.0
        values[at.SPREAD] = np.sqrt(noise)
        squares = known.diagonal * noise / (values[at.MEAN_WEIGHT] * values[at.BATCH_SIZE] ** 2)
        on_readings = np.roll(squares, 1, axis=1)[:, : dense + 1]
        on_readings *= self.scaler.table[INVERSE, : dense + 1] ** 2
        on_sparse = squares[:, dense:-1].T
        if values[at.KIND] == at.ADAM:  # It keeps a mean over the steps that moved each weight.
            on_readings /= values[at.STEPS]
            on_sparse = on_readings[:, 0]
            values[at.FIRST_BIAS] = values[at.SECOND_BIAS] = 0.0
        if values[at.KIND] >= at.ADAGRAD:
            self.dense[:, SECOND, : dense + 1], self.records[:, :, SECOND] = on_readings, on_sparse

    def set_weights(self, on_readings: Floats, on_sparse: Floats) -> None:
        """Put the weights at these values, with nothing owed and no momentum."""
        values, inverse = self.values, self.scaler.table[INVERSE].copy()
        inverse[0] = values[at.LEVEL] = values[at.IN_BATCH] = values[at.WAITING_COUNT] = 0.0
        largest = max(np.abs(on_readings).max(), np.abs(on_sparse).max(initial=0))
        values[at.LARGEST_TARGET] = max(values[at.LARGEST_TARGET], largest)
        values[at.MEAN_TARGET] = on_readings[0, 0]
        sparse = self.records.transpose(1, 2, 0)
        for fields, weights, scale in (
            (self.dense, on_readings, inverse),
            (sparse, on_sparse, 1.0),
        ):
            fields[:, WEIGHT], fields[:, GRADIENT] = weights, 0.0
            fields[:, FIRST] = self._first_for(weights, fields[:, SECOND], scale)
        headers = self.sparse[: self.sparse_width]
        headers[:, at.LAST_CLOCK], headers[:, at.WAITING] = values[at.CLOCK], 0.0
        headers[:, at.LAST_STEP] = values[at.STEPS] - 1

    def merge(self, parts: Sequence[Part[Self]], since: Self | None) -> None:
        """Average the weights by new rows; a sparse one, among the parts that have moved it."""
        weights = [part.rule._weights() for part in parts]
        shares = np.array([part.share for part in parts])
        values = shares @ np.array([part.rule.values for part in parts])
        frames, width = self._pool_scalers(parts), self.scaler.slots
        on_readings, second = np.zeros((2, self.outputs, width))
        on_sparse, voices = np.zeros((self.outputs, self.sparse_width)), np.zeros(self.sparse_width)
        velocity = np.zeros((self.sparse_width, self.outputs))
        extras = np.zeros((self.sparse_width, 1 + self.outputs))
        kept = [at.ENERGY, *range(at.HEADER + SECOND, self.sparse.shape[1], FIELDS)]
        for part, (dense, sparse), (slots, scaler) in zip(parts, weights, frames, strict=True):
            own = restated(moved(dense, slots, width), *scaler.change_to(self.scaler))
            on_readings += part.share * own
            second += part.share * moved(part.rule.dense[:, SECOND], slots, width)
            records = part.rule.sparse[: min(len(part.sparse), part.rule.sparse_width)]
            parted = 0.0 if since is None else since.values[at.STEPS]
            is_new = (records[:, at.LAST_STEP] >= parted) & (records[:, at.ENERGY] > 0)
            say, features = np.where(is_new, part.share, 0.0) + 1e-12, part.sparse[: len(records)]
            voices[features] += say
            on_sparse[:, features] += say * sparse[:, : len(records)]
            velocity[features] += say[:, None] * records[:, at.HEADER + FIRST :: FIELDS]
            extras[features] += say[:, None] * records[:, kept]
        voices[voices == 0] = 1.0
        self.dense[:, SECOND], self.sparse[: self.sparse_width, kept] = (
            second,
            extras / voices[:, None],
        )
        self.values[at.ROWS :] = values[at.ROWS :]
        self.set_weights(on_readings, on_sparse / voices)
        if self.values[at.BETA]:  # A rare feature still has most of its last step in its velocity.
            self.records[:, :, FIRST] = velocity / voices[:, None]

    def _first_for(self, weight: Any, second: Any, scale: Any) -> Any:
        """The FIRST that holds a weight at rest. FTRL derives the weight from it."""
        values = self.values
        if values[at.KIND] != at.FTRL:
            return 0.0
        reach = values[at.RATE] * values[at.STEPS] * scale
        stiffness = np.sqrt(second) + values[at.EPSILON] + values[at.L2] * scale * reach
        return -weight * stiffness - np.sign(weight) * values[at.L1] * reach

    def _list_waiting(self) -> None:
        (waiting,) = np.nonzero(self.sparse[:, at.WAITING])
        self.waiting[: len(waiting)], self.values[at.WAITING_COUNT] = waiting, len(waiting)

    def _open_slots(self, first: int) -> None:
        """Zeros will do."""

    def _weights(self) -> tuple[Floats, Floats]:
        on_sparse = np.empty((self.outputs, self.sparse_width))
        if self.sparse_width:
            settle_all(self.values, self.sparse, on_sparse)
        steps = self.values[at.STEPS]
        lag = self.values[at.IS_AVERAGED] / max(steps * (steps + 1) / 2, 1.0)
        on_readings = self.dense[:, WEIGHT] - lag * self.dense[:, FIRST]
        on_readings[:, 0] += self.values[at.LEVEL]
        return on_readings, on_sparse

    def _multiply(self, output: int, factor: float) -> None:
        self.dense[output, :SECOND] *= factor
        self.records[:, output, :SECOND] *= factor
