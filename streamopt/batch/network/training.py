"""From rows and a goal to a fitted network."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streamopt.batch.coordinates import measure
from streamopt.batch.network.curvature import preconditioner
from streamopt.batch.network.objective import NetworkObjective, weights_of
from streamopt.batch.network.watch import Watch
from streamopt.batch.objective import Goal
from streamopt.batch.operands import Operands
from streamopt.batch.request import Request
from streamopt.batch.rowset import RowSet, is_held_out
from streamopt.batch.runner import Parameters, Runner
from streamopt.batch.shards import Shard
from streamopt.batch.start import null_prediction
from streamopt.batch.training import Fitted
from streamopt.data.block import Floats
from streamopt.model.backpropagation import check_trainable, draw_weights, refuse
from streamopt.model.network import Network
from streamopt.model.scaling import Scaling
from streamopt.optimize import LBFGS, Problem, Reason, Result, Solver, check_supported

_SOLVERS = ("auto", "lbfgs", "bfgs", "cg", "gd", "momentum", "bold-driver")
_MOST_PARAMETERS = 1 << 24  # L-BFGS and the sums over shards hold about forty copies.
_TOLERANCE = 1e-4
# Passes with more products than this run in float32, unless the tolerance is finer than that is.
_CHEAP_PASS = 2e7
_FINEST_SINGLE_TOLERANCE = 1e-6
_FEWEST_HELD_OUT_ROWS = 12
_HELD_OUT_SHARE, _ENOUGH_HELD_OUT_ROWS = 0.15, 3000


def check_request(request: Request) -> None:
    check_trainable(request.loss, request.l1, request.intercept)
    solver = request.solver if isinstance(request.solver, str) else request.solver.name
    faults = {
        "solver 'sgd': for mini-batch Adam, give the rows to a Learner": solver == "sgd",
        f"solver {solver!r}: use {', '.join(_SOLVERS)}": solver not in _SOLVERS,
        "step '1/L', since its curvature has no bound": getattr(request.solver, "step", 0) == "1/L",
        "l2='auto': leave l2 out, and held-out rows decide when to stop": request.l2 == "auto",
        "bounds": request.bounds is not None,
        "standard errors": request.standard_errors,
    }
    refuse(faults)


@dataclass(frozen=True)
class NetworkTraining:
    """A `solver` of None is `auto`. Unless `minimises`, held-out rows say when to stop."""

    network: Network
    goal: Goal
    solver: Solver | None
    runner: Runner
    minimises: bool

    def run(self, rows: RowSet, init: Parameters | None) -> Fitted:
        objective, variances = self.prepare(rows)
        if init is None:
            x = np.zeros(len(objective.stiffness))
            draw_weights(self.network, objective.split(x), variances.sum())
            # Rare features start near zero, lest they add noise that few rows can train away.
            objective.split(x)[0].weights[:] *= np.sqrt(np.minimum(20 * variances, 1))[:, None]
            objective.split(x)[-1].weights[:] *= np.ptp(rows.data.target_range) > 0
        else:
            x = objective.scaling.from_user(self.network.layers(init[0][0], init[1]))
        if share := 0.0 if self.minimises else _share_to_hold_out(rows):
            result = self._descend_until_overfitting(objective, x, variances, share)
        else:
            result, _ = self._descend(objective, x, variances)
        parameters = objective.to_user(result.x)
        outcome = result.value, result.reason, result.message
        return Fitted(parameters, *outcome, scaling=objective.scaling)

    def prepare(self, rows: RowSet) -> tuple[NetworkObjective, Floats]:
        """The objective, and the variances of the features as the network reads them."""
        goal, width, classes = self.goal, sum(rows.widths), len(rows.data.classes or ())
        outputs = classes if classes > 2 else 1
        self.network.check_size(width, outputs, _MOST_PARAMETERS)
        size = self.network.size(width, outputs)
        check_supported(self.solver or LBFGS(), size=size)
        moments = measure(rows)
        # Dividing by the standard deviation alone would blow up a column that is mostly zero.
        shares = rows.sum(_weight_of_nonzeros) / moments.weight
        scale = moments.deviation / np.sqrt(np.where(shares > 0, shares, 1))
        scale = np.sqrt(np.where(scale > 0, scale, np.abs(moments.mean) + 1) ** 2 + goal.l2)
        is_level = goal.loss.link == "identity" and not goal.loss.classifies
        unit = (moments.target_deviation if is_level else 0.0) or 1.0
        level = float(null_prediction(goal, moments, None)) if not classes else 0.0
        scaling = Scaling(moments.weight, moments.mean, scale, level, unit)
        per_row = self.network.size(math.ceil(rows.entries_per_row), outputs)
        is_fine = self._tolerance < _FINEST_SINGLE_TOLERANCE or rows.count * per_row < _CHEAP_PASS
        dtype = np.float64 if is_fine else np.float32
        objective = NetworkObjective(
            rows, self.network, goal.loss, goal.l2, scaling, outputs, dtype
        )
        return objective, (moments.deviation / scale) ** 2

    @property
    def _tolerance(self) -> float:
        return _TOLERANCE if self.runner.tol is None else self.runner.tol

    def _descend_until_overfitting(
        self, objective: NetworkObjective, x: Floats, variances: Floats, share: float
    ) -> Result:
        """Go back to the best iterate on held-out rows, and let those rows have their say too."""
        result, watch = self._descend(replace(objective, held_out=share), x, variances)
        if not result.converged:
            return replace(result, value=watch.scores.get(result.value, (0, result.value))[1])
        x = result.x if watch.best_x is None else watch.best_x
        extra = max(watch.best_iteration // 5, 2)
        last, _ = self._descend(objective, x, variances, extra)
        if last.reason is not Reason.MAX_ITERATIONS or not self.runner.was_paused(last):
            return last
        message = (
            f"{result.message}; iteration {watch.best_iteration} did best on the {share:.0%} of "
            f"rows held out, and was trained for {extra} more on all rows"
        )
        return replace(last, reason=Reason.SMALL_PROGRESS, message=message)

    def _descend(
        self, objective: NetworkObjective, x: Floats, variances: Floats, limit: int | None = None
    ) -> tuple[Result, Watch]:
        """L-BFGS starts afresh from time to time, with the curvature where it then is."""
        watch, tally = Watch(objective, self._tolerance), objective.rows.tally
        runner = replace(self.runner, describe=objective.to_user, watcher=watch)
        solver = self.solver or LBFGS(memory=None if len(x) < 10_000 else 10)
        problem = Problem(watch.value_and_gradient, passes=lambda: math.ceil(tally.passes))
        known, done = watch.value_and_gradient(x), 0
        while True:
            pauses = [] if limit is None else [limit - done]
            if isinstance(solver, LBFGS) and runner.can_afford(3):
                problem = replace(problem, preconditioner=preconditioner(objective, x, variances))
                pauses.append(min(max(done // 2, 5), 200))
            result = runner.run(problem, x, solver, 1e-14, known, min(pauses, default=None))
            done += result.iterations
            if not runner.was_paused(result) or done == limit or watch.verdict:
                return self._judged(result, watch), watch
            assert result.gradient is not None
            x, known = result.x, (result.value, result.gradient)

    def _judged(self, result: Result, watch: Watch) -> Result:
        """The gradient is exact, so a stall means a bend of the objective or its rounding."""
        if watch.verdict is not None and result.reason is Reason.MAX_ITERATIONS:
            return replace(result, reason=Reason.SMALL_PROGRESS, message=watch.verdict)
        if result.reason is Reason.STALLED and len(watch.values) > 1:
            message = "no step along the gradient lowers the objective any further"
            return replace(result, reason=Reason.SMALL_PROGRESS, message=message)
        return result


def _share_to_hold_out(rows: RowSet) -> float:
    """Zero if the rows that have any weight are too few to judge by, or too few are left."""
    share = min(_HELD_OUT_SHARE, max(_ENOUGH_HELD_OUT_ROWS / rows.count, 0.01))
    kept, held = rows.data.sum(_count_parts, share)
    return share if _FEWEST_HELD_OUT_ROWS <= held < kept else 0.0


def _count_parts(shard: Shard, share: float) -> Floats:
    numbers = shard.first_row + np.flatnonzero(weights_of(shard.block))
    return np.bincount(is_held_out(numbers, share), minlength=2).astype(float)


def _weight_of_nonzeros(operands: Operands) -> Floats:
    block, weights = operands.block, weights_of(operands.block)
    step = max((1 << 17) // (block.dense.shape[1] + 1), 1)
    tiles = (slice(start, start + step) for start in range(0, block.rows, step))
    parts = [sum(weights[rows] @ (block.dense[rows] != 0) for rows in tiles)]
    if (sparse := block.sparse) is not None:
        by_entry = np.repeat(weights, np.diff(sparse.indptr)) * (sparse.data != 0)
        parts.append(np.bincount(sparse.indices, by_entry, sparse.shape[1]))
    return np.concatenate(parts, dtype=float)
