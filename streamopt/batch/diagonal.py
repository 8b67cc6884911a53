"""On many dense columns, a try with the Hessian's diagonal alone, before paying for its matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from streamopt.batch import preconditioning
from streamopt.batch.gram import Plan
from streamopt.batch.objective import Objective
from streamopt.batch.runner import Runner
from streamopt.data.block import Floats
from streamopt.model.formulas import LOGISTIC, POISSON, SQUARED
from streamopt.optimize import LBFGS, Iterate, Reason, Result

_FEWEST_COLUMNS = 128
# A diagonal can understate the decrease that is left, so the trial asks for more.
_LOOSEST_TOL = 1e-10
_MOST_HIDDEN = 1e-5


@dataclass
class DiagonalTrial:
    """Gives up once the passes still needed, at its present rate, exceed `budget`."""

    objective: Objective
    tol: float
    budget: float
    gave_up: bool = False
    _values: list[float] = field(default_factory=list)

    @staticmethod
    def of(objective: Objective, tol: float) -> DiagonalTrial | None:
        """A penalty is required, since it bounds what nearly dependent columns can hide."""
        goal, rows, coordinates = objective.goal, objective.rows, objective.coordinates
        is_apt = goal.loss.kind in (SQUARED, LOGISTIC, POISSON) and (goal.l2 or goal.l1)
        # Other sparse data has a small matrix for its frequent columns, which is well worth having.
        columns = coordinates.width if rows.view.columns else coordinates.dense
        if not (is_apt and rows.share == 1 and columns > _FEWEST_COLUMNS):
            return None
        if goal.has_kinks and not preconditioning.is_whole(rows, coordinates.outputs):
            return None  # There is no matrix to fall back on.

        head = preconditioning.head_size(rows, coordinates.outputs)
        used = min(preconditioning.rows_for_hessian(objective), rows.count)
        hessian = (used + head) * head**2 / (15 * rows.count * rows.entries_per_row)  # in passes
        return DiagonalTrial(objective, min(tol, _LOOSEST_TOL), 2 * hessian + 10)

    def run(self, x: Floats, runner: Runner) -> Result:
        found = self.objective.evaluate(x, diagonal=True, plan=Plan(np.arange(0)))
        problem = replace(preconditioning.preconditioned(self.objective, found), trust_scale=False)
        result = runner.run(problem, x, LBFGS(), self.tol, found.pair, pause_if=self._judge)
        if result.converged or result.reason is Reason.STALLED:
            self.gave_up = not (result.converged and self._is_bounded(result))
        return result

    def _is_bounded(self, result: Result) -> bool:
        """Whether the penalty's curvature alone shows that no direction hides a large gain."""
        if self.objective.goal.has_kinks or result.gradient is None:
            return True
        return self.objective.most_left(result.gradient) <= _MOST_HIDDEN * abs(result.value)

    def _judge(self, iterate: Iterate) -> bool:
        self._values.append(iterate.value)
        if len(self._values) > 4:
            gains = -np.diff(self._values[-9:])
            half = len(gains) // 2
            earlier, later = gains[-2 * half : -half].sum(), gains[-half:].sum()
            if later > (wanted := max(self.tol, 1e-14) * abs(iterate.value)):
                rate = math.log(earlier / later) / half if earlier > later else 0.0
                self.gave_up = math.log(later / wanted) > rate * (self.budget + half)
        return self.gave_up
