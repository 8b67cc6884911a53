"""From rows and a goal to fitted parameters, and an account of how it went."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from streamopt.batch import preconditioning, separation, smoothing, solving, uncertainty
from streamopt.batch.coordinates import Coordinates, Moments
from streamopt.batch.gram import Plan
from streamopt.batch.least_squares import solve_least_squares
from streamopt.batch.objective import Evaluation, Goal, Objective
from streamopt.batch.rowset import RowSet
from streamopt.batch.runner import Parameters, Runner
from streamopt.batch.start import prepare, total_weight
from streamopt.data.block import Floats
from streamopt.model.curvature import Curvature
from streamopt.model.formulas import HINGE, ZERO_ONE
from streamopt.model.inference import StandardErrors
from streamopt.model.losses import get_loss
from streamopt.model.scaling import Scaling
from streamopt.optimize import Reason, Solver

# Unasked, standard errors are worked out when their Hessian takes fewer products than this.
_CHEAP_HESSIAN = 2e9


@dataclass(frozen=True)
class Fitted:
    parameters: Parameters
    objective: float
    reason: str
    message: str
    rank: int | None = None
    condition: float | None = None
    curvature: Curvature | None = None
    standard_errors: StandardErrors | None = None
    scaling: Scaling | None = None

    @property
    def converged(self) -> bool:
        return isinstance(self.reason, Reason) and self.reason.converged


@dataclass(frozen=True)
class Training:
    """A `solver` of None is `auto`, and `standard_errors` of None asks for them if they are cheap.

    A `bare` fit finds the parameters and nothing about their uncertainty.
    """

    goal: Goal
    solver: Solver | None
    runner: Runner
    standard_errors: bool | None = None
    bare: bool = False

    def run(self, rows: RowSet, init: Parameters | None = None) -> Fitted:
        kind = self.goal.loss.kind
        if kind == HINGE and len(rows.data.classes or ()) > 2:
            return self._each_against_rest(rows, init)
        if kind == ZERO_ONE and init is None:  # A simplex on a staircase needs a good start.
            smooth = replace(self.goal, loss=get_loss("logistic"), l2=1 / total_weight(rows))
            init = Training(smooth, None, self.runner.aside(), bare=True).run(rows).parameters
        return self._iterate(rows, init, lambda parameters: parameters)

    def run_exact(self, rows: RowSet) -> Fitted:
        goal, weight = self.goal, total_weight(rows)
        answer = solve_least_squares(rows, l2=goal.l2, intercept=goal.intercept)
        parameters = answer.coef[None], np.array([answer.intercept])
        self.runner.note(answer.objective, 0.0, lambda: parameters)
        message = "the least-squares equations were solved directly"
        outcome = answer.objective, Reason.CONVERGED, message, answer.rank, answer.condition
        fitted = Fitted(parameters, *outcome)
        if not self.bare:
            covariance = answer.gram / weight
            deviation = np.sqrt(np.maximum(covariance.diagonal(), 0))
            moments = Moments(weight, answer.means, deviation, 0.0, 0.0, 0.0)
            coordinates = Coordinates.of(moments, rows.widths[0], 1, goal.intercept, goal.l2)
            objective = Objective(rows, goal, coordinates, weight)
            x = coordinates.from_user(*parameters)
            found = _least_squares_curvature(
                objective, x, answer.objective, covariance, answer.means
            )
            fitted = self._assess(fitted, objective, x, found)
        return fitted

    def _iterate(
        self, rows: RowSet, init: Parameters | None, embed: Callable[[Parameters], Parameters]
    ) -> Fitted:
        start = prepare(rows, self.goal, init, self.runner, may_sample=self.solver is None)
        objective = start.objective
        drift = separation.Drift() if separation.is_possible(self.goal) else None
        runner = replace(self.runner, describe=lambda x: embed(objective.to_user(x)), watcher=drift)
        first = len(runner.log.history)
        result, found = solving.minimise(start, self.solver, runner)
        if (
            result.reason is Reason.STALLED
            and result.value <= 1e-12 * runner.log.history[first].objective
        ):
            result = replace(result, reason=Reason.CONVERGED, message="the fit is as good as exact")
        fitted = Fitted(objective.to_user(result.x), result.value, result.reason, result.message)
        if not np.isfinite(result.value):
            rows.data.raise_if_non_finite()
            return fitted
        if drift is not None and runner.can_afford(2) and drift.separates(objective, result):
            fitted = replace(fitted, reason="separable", message=separation.MESSAGE)
        return fitted if self.bare else self._assess(fitted, objective, result.x, found)

    def _assess(
        self, fitted: Fitted, objective: Objective, x: Floats, found: Evaluation | None
    ) -> Fitted:
        """Add what the Hessian at the optimum says, taking it anew only where it must be."""
        if fitted.converged and self._wants_standard_errors(objective):
            if found is None or not found.is_exact or not np.array_equal(found.x, x):
                found = objective.evaluate(x, plan=Plan(objective.everything, joint=True))
            fitted = replace(fitted, standard_errors=uncertainty.standard_errors(objective, found))
        if self.goal.loss.kind in (HINGE, ZERO_ONE):  # Their curvature is a smooth likeness's.
            objective = smoothing.with_width(objective.with_loss(get_loss("hinge")), 2.0)
            found = None
        if found is None:
            if not self.runner.can_afford(3):
                return fitted
            width, outputs = objective.coordinates.width, objective.coordinates.outputs
            is_narrow = width <= uncertainty.SHARED_COLUMNS
            dense = min(objective.coordinates.dense, uncertainty.SHARED_COLUMNS)
            head = np.arange(width if is_narrow else dense)  # A learner uses only dense columns'.
            plan = Plan(head, joint=is_narrow and outputs == 1)
            found = preconditioning.estimate(objective, x, plan, None)
        rank, condition = fitted.rank, fitted.condition
        if rank is None:
            rank, condition = uncertainty.rank_and_condition(objective, found)

        mean_loss = fitted.objective - self.goal.penalty(fitted.parameters[0])
        curvature = uncertainty.curvature(objective, found, mean_loss)
        return replace(fitted, rank=rank, condition=condition, curvature=curvature)

    def _wants_standard_errors(self, objective: Objective) -> bool:
        rows, coordinates = objective.rows, objective.coordinates
        if not uncertainty.has_standard_errors(self.goal) or rows.view.class_factors:
            return False
        if self.standard_errors is not None:
            return self.standard_errors
        products = rows.count * (rows.entries_per_row * coordinates.outputs) ** 2
        is_cheap = self.runner.can_afford(1) and products < _CHEAP_HESSIAN
        return coordinates.size <= 512 and (is_cheap or self.goal.loss.name == "squared")

    def _each_against_rest(self, rows: RowSet, init: Parameters | None) -> Fitted:
        classes = len(rows.data.classes or ())
        start = init or (np.zeros((classes, sum(rows.widths))), np.zeros(classes))
        coef, intercept = (part.copy() for part in start)
        fits = []
        for k in range(classes):

            def embed(own: Parameters, k: int = k) -> Parameters:
                coef[k], intercept[k] = own[0][0], own[1][0]
                return coef.copy(), intercept.copy()

            own_start = None if init is None else (coef[[k]], intercept[[k]])
            fits.append(self._iterate(rows.seen_as(against_rest=k), own_start, embed))
            embed(fits[-1].parameters)
        worst = min(fits, key=lambda fit: fit.converged)
        curvature = uncertainty.stack([fit.curvature for fit in fits])
        objective = sum(fit.objective for fit in fits)
        return replace(
            worst, parameters=(coef, intercept), objective=objective, curvature=curvature
        )


def _least_squares_curvature(
    objective: Objective, x: Floats, value: float, covariance: Floats, means: Floats
) -> Evaluation:
    coordinates = objective.coordinates
    shift, size = means - coordinates.centre, coordinates.width
    matrix = np.eye(coordinates.size)
    matrix[:size, :size] = covariance + np.outer(shift, shift)
    matrix[:size, :size] /= np.outer(coordinates.scale, coordinates.scale)
    plan = Plan(objective.everything, joint=True)
    return Evaluation(x, value, np.zeros_like(x), plan=plan, matrices=matrix[None], is_exact=True)
