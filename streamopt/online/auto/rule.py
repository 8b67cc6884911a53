"""The filters as an update rule: their tuning, their growth, and the hand-over from a batch fit."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from streamopt.data.block import Floats
from streamopt.model.curvature import Curvature
from streamopt.model.fitted import Model
from streamopt.model.formulas import LOGISTIC, SQUARED
from streamopt.online.arrays import reciprocal
from streamopt.online.auto import layout as at
from streamopt.online.auto.kernel import learn_rows
from streamopt.online.auto.layout import FILTERS, MEAN, PULL, SHOWN, VARIANCE
from streamopt.online.auto.merging import invert, merge_dense, merge_sparse
from streamopt.online.boxes import bound
from streamopt.online.rows import TINY, Flags, Places, Rows, job_of
from streamopt.online.rule import LinearRule, Objective, Part, rows_behind
from streamopt.online.scaling import INVERSE, Scaler
from streamopt.vectors import WIDE, aligned, enlarged

# The filters are: steady with covariances, steady with a wide prior, slowly drifting, and quickly
# drifting. Priors and drifts are variances, for a column of scale 1 and a noise of variance 1.
# DRIFT is shared among a row's weights.
_FOR_CLASSES = {
    at.DENSE_PRIOR: (1.0, 2.0, 0.1, 1.0),
    at.SPARSE_PRIOR: (0.2, 4.0, 0.1, 1.0),
    at.INTERCEPT_PRIOR: (10.0, 40.0, 10.0, 10.0),
    at.DRIFT: (0.0, 0.0, 1e-3, 0.5),
    at.INTERCEPT_DRIFT: (0.0, 0.0, 3e-3, 1.5),
    at.CAUTION: (0.1, 0.1, 0.3, 0.2),
    at.DAMPING: (1.0, 0.0, 1.0, 1.0),
}
_FOR_NUMBERS = {
    at.DENSE_PRIOR: (30.0, 0.1, 0.1, 0.3),
    at.SPARSE_PRIOR: (0.2, 10.0, 0.1, 0.3),
    at.INTERCEPT_PRIOR: (1e4, 1e4, 1e4, 1e4),
    at.DRIFT: (0.0, 0.0, 2e-4, 1.0),
    at.INTERCEPT_DRIFT: (0.0, 0.0, 3e-3, 3.0),
    at.DAMPING: (1.0, 1.0, 1.0, 1.0),
}
_FAMILIES = {"identity": at.AMOUNTS, "log": at.COUNTS, "logit": at.CLASSES}
_USUAL_SHORTFALL = 2.0  # of a margin; in regression, the mean error takes its place
_ROWS_ASSUMED = 100  # behind a model that carries no curvature


class Filters(LinearRule):
    header = at.HEADER
    stored = ("values", "dense", "covariance", "marks")

    def __init__(self, objective: Objective, breadth: float = 1.0) -> None:
        """`breadth` widens the first filter's prior for the dense weights."""
        loss, dense = objective.loss, aligned(1, FILTERS, at.FIELDS, WIDE)
        fields = (3 if objective.l1 else 2) * FILTERS
        super().__init__(objective, Scaler.start(objective.intercept), dense, fields)
        self.values = values = aligned(at.VALUES)
        values[at.FAMILY] = at.CLASSES if loss.classifies else _FAMILIES[loss.link]
        values[at.L1], values[at.L2] = objective.l1, objective.l2
        values[at.MEAN_ERROR] = _USUAL_SHORTFALL * (values[at.FAMILY] == at.CLASSES)
        # A margin loss is no log-likelihood, and would overstate the evidence between filters.
        values[at.LEAST_NOISE] = (
            1.0 if loss.link != "identity" else 2.0 if loss.classifies else TINY**2
        )
        tuning = _FOR_CLASSES if values[at.FAMILY] == at.CLASSES else _FOR_NUMBERS
        for name, numbers in tuning.items():
            self.vector(name)[:] = numbers
        values[at.DENSE_PRIOR] *= breadth
        if loss.name != "logistic":  # Only its slope is bounded enough for an undamped step.
            self.vector(at.DAMPING)[:] = 1.0
        self.vector(at.TRUST)[:] = self.vector(at.BLEND)[:] = 1 / FILTERS
        self.vector(at.TEMPER)[:] = values[at.SHARPNESS] = 1.0
        values[at.LEAST_DRIFT] = values[at.DRIFT + at.SLOW]
        self.covariance, self.marks = aligned(1, WIDE + 2, WIDE), aligned(2, WIDE)
        self.marks[at.ANCHOR, 0] = objective.intercept
        self._reset_output(0)

    def vector(self, name: int) -> Floats:
        return self.values[name : name + FILTERS]

    @property
    def covered(self) -> int:
        return int(self.covariance.shape[2])

    def matrices(self) -> Floats:
        """Each output's covariance, with its pending correction made."""
        pending = self.covariance[:, self.covered + at.PENDING]
        stored = self.covariance[:, : self.covered]
        matrices: Floats = np.where(np.tri(self.covered, dtype=bool), stored, stored.mT)
        return matrices - pending[:, :, None] * pending[:, None, :]

    def sparse_field(self, field: int) -> Floats:
        """A view by feature, output and filter."""
        return self.records[:, :, field * FILTERS : (field + 1) * FILTERS]

    def bind(self, rows: Rows, scores: Floats, learned: Flags) -> Callable[[], int]:
        objective, job, outputs = self.objective, job_of(rows, scores, learned), self.outputs
        self.drift_signal = np.empty(job.rows)
        bank = at.Bank(
            self.values, self.dense, self.covariance, self.marks, self.sparse,
            aligned(outputs, at.WORK), self.drift_signal,
            outputs, self.scaler.slots, self.covered, self.sparse.shape[1],
            self.fields,
        )  # fmt: skip
        code = objective.loss.code
        is_usual = code.kind in (LOGISTIC, SQUARED) and not objective.l1 + objective.l2
        rest = *self.scaler.arrays, np.empty(outputs), None if is_usual else True
        return bound(learn_rows, (job, bank, code), *rest)

    def _start_output(self, place: int) -> None:
        others = np.delete(self.dense[:, :, MEAN, 0], place, axis=0)
        self._reset_output(place)
        if self.objective.intercept:
            steps = self.values[at.STEPS]
            self.dense[place, :, MEAN, 0] = [self._unlikely(own, steps) for own in others.T]

    def merge(self, parts: Sequence[Part[Self]], since: Self | None) -> None:
        """Average the evidence. What the parts share then counts once, however often they merge."""
        sharpness = self.values[at.SHARPNESS]
        parts = [replace(part, rule=part.rule._with_sharpness(sharpness)) for part in parts]
        values = np.array([part.rule.values for part in parts])
        merge_dense(self, parts, self._pool_scalers(parts))
        merge_sparse(self, parts, 0.0 if since is None else since.values[at.CLOCK])
        shares, running = np.array([part.share for part in parts]), slice(at.TRUST, at.LEAD)
        self.values[running] = shares @ values[:, running]
        self.values[at.STEPS :] = shares @ values[:, at.STEPS :]
        self.values[at.LEAD : at.FAMILY] = self.values[at.FORGET] = 0.0
        self.values[at.CLOCK] = self.marks[at.PAID] = clock = values[shares > 0, at.CLOCK].mean()
        seen = self.sparse[: self.sparse_width, at.LAST_SEEN]
        np.minimum(seen, clock, out=seen)

    def _with_sharpness(self, sharpness: float) -> Self:
        """The same beliefs, with the first filter's weights stated for another factor."""
        if (ratio := self.values[at.SHARPNESS] / sharpness) == 1:
            return self
        own = copy.deepcopy(self)
        for field, factor in ((MEAN, ratio), (VARIANCE, ratio**2)):
            own.dense[:, 0, field] *= factor
            own.sparse_field(field)[:, :, 0] *= factor
        own.covariance[:, : own.covered] *= ratio**2
        own.covariance[:, own.covered :] *= ratio
        own.values[[at.SHARPNESS, at.TEMPER, at.BLEND]] /= ratio
        return own

    def curvature(self, dense: int, sparse: int, mean_loss: float) -> Curvature | None:
        weight = self.values[at.STEPS] * self.values[at.MEAN_WEIGHT]
        if weight == 0:
            return None
        unit = weight / self.values[at.CLOCK] / self.values[at.SHARPNESS] ** 2
        precision = invert(self.matrices())
        on_readings = reciprocal(self.dense[:, 0, VARIANCE])
        on_readings[:, : self.covered] = precision.diagonal(axis1=1, axis2=2)
        on_sparse = reciprocal(self.sparse_field(VARIANCE)[:, :, 0].T)
        known = self._describe(
            (dense, sparse), weight, mean_loss, on_readings * unit, on_sparse * unit
        )
        columns = np.arange(min(dense, self.covered - 1))
        slots, spread = np.append(columns + 1, 0), np.append(known.spread[columns], 1.0)
        matrix = precision[:, slots][:, :, slots] * np.outer(spread, spread) * unit
        return replace(known, columns=columns, matrix=matrix)

    def take_over(self, model: Model, dense: int) -> None:
        """Start every filter at the model, as sure of it as its rows warrant."""
        unscaled, values = self._inherit_scaler(model, dense), self.values
        coef, inverse = np.atleast_2d(model.coef), self.scaler.table[INVERSE]
        self.marks[at.ANCHOR] = inverse
        self.marks[at.ANCHOR, 1 : dense + 1][unscaled] = 0.0
        for output in range(self.outputs):
            self._reset_output(output)
        weights = self.scaler.from_user_units(coef[:, :dense], np.atleast_1d(model.intercept))
        self.dense[:, :, MEAN] = weights[:, None]
        self.sparse_field(MEAN)[:] = coef[:, dense:].T[:, :, None]
        values[at.STEPS] = values[at.MEMORY] = rows_behind(model) or _ROWS_ASSUMED
        values[at.MEAN_WEIGHT], values[at.CLOCK] = 1.0, values[at.STEPS]
        values[at.FIRMNESS] = values[at.STEPS]
        self.vector(at.TRUST)[:] = self.vector(at.BLEND)[:] = np.eye(FILTERS)[0]
        if model.curvature is not None:
            self._take_curvature(model.curvature, dense)
        self.marks[at.PAID] = self.sparse[:, at.LAST_SEEN] = values[at.CLOCK]
        if budget := values[at.L1] * values[at.CLOCK]:
            self.dense[:, :, PULL, 1:] = (np.sign(weights) * inverse * budget)[:, None, 1:]
            self.sparse_field(PULL)[:] = np.sign(self.sparse_field(MEAN)) * budget

    def _take_curvature(self, known: Curvature, dense: int) -> None:
        values, family = self.values, self.values[at.FAMILY]
        values[at.MEAN_WEIGHT] = known.weight / values[at.STEPS]
        values[at.MEAN_LOSS] = known.mean_loss
        unit = 1 / values[at.MEAN_WEIGHT]
        if family != at.CLASSES:
            values[at.MEAN_CURVATURE] = usual = known.diagonal[0, -1] / known.weight or 1.0
            unit /= max(usual, 1.0 if family == at.COUNTS else TINY)
        values[at.CLOCK] = known.weight * unit
        # Sparse features are not centred here.
        on_sparse = known.diagonal[:, dense:-1] + known.centre[dense:] ** 2 * known.diagonal[:, -1:]
        self.sparse_field(VARIANCE)[:] = reciprocal(on_sparse.T * unit)[:, :, None]
        factor = self.marks[at.ANCHOR] * np.sqrt(unit)
        diagonal = np.zeros((self.outputs, self.scaler.slots))
        diagonal[:, : dense + 1] = np.roll(known.diagonal, 1, axis=1)[:, : dense + 1]
        variance = self.dense[:, :, VARIANCE]
        variance /= 1 + variance * (diagonal * factor**2)[:, None]
        n = self.covered
        precision = diagonal[:, :n, None] * np.eye(n)
        kept = np.append(known.columns < min(dense, n - 1), True)
        slots = np.append(known.columns + 1, 0)[kept]
        precision[:, slots[:, None], slots] = known.matrix[:, kept][:, :, kept]
        precision *= np.outer(factor[:n], factor[:n])
        self.covariance[:, :n] = invert(precision + invert(self.covariance[:, :n]))

    def _reset_output(self, output: int) -> None:
        """Zero weights under the prior."""
        own, in_use = self.dense[output], self.marks[at.ANCHOR] > 0
        own[:], own[:, SHOWN] = 0.0, 1.0
        own[:, VARIANCE] = self.priors() * in_use
        self.covariance[output] = 0.0
        np.fill_diagonal(self.covariance[output, : self.covered], own[0, VARIANCE, : self.covered])
        self.records[:, output] = 0.0
        squares = self.sparse[: self.sparse_width, at.SCALE, None] ** 2
        self.sparse_field(VARIANCE)[:, output] = self.vector(at.SPARSE_PRIOR) * reciprocal(squares)

    def priors(self) -> Floats:
        """Each filter's prior variance for each dense slot."""
        priors = np.repeat(self.vector(at.DENSE_PRIOR)[:, None], self.scaler.slots, axis=1)
        priors[:, 0] = self.vector(at.INTERCEPT_PRIOR)
        return priors

    def _open_slots(self, first: int) -> None:
        self.dense[:, :, SHOWN, first:] = 1.0
        self.marks = enlarged(self.marks, 2, self.scaler.slots)
        old, covered = self.covariance, min(self.scaler.slots, at.COVERED_SLOTS)
        self.covariance = enlarged(old[:, :-2], self.outputs, covered + 2, covered)
        self.covariance[:, -2:, : old.shape[2]] = old[:, -2:]

    def _set_outputs(self, sources: Places) -> None:
        super()._set_outputs(sources)
        self.covariance = enlarged(self.covariance[sources])

    def _weights(self) -> tuple[Floats, Floats]:
        blend = self.vector(at.BLEND)
        on_sparse = np.einsum("fom,m->of", self.sparse_field(MEAN), blend)
        return blend @ (self.dense[:, :, MEAN] * self.dense[:, :, SHOWN]), on_sparse

    def _multiply(self, output: int, factor: float) -> None:
        self.dense[output, :, MEAN] *= factor
        self.dense[output, :, PULL] *= np.sign(factor)
        self.sparse_field(MEAN)[:, output] *= factor
        self.sparse_field(PULL)[:, output] *= np.sign(factor)
