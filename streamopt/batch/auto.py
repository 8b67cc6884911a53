"""The default solver: quasi-Newton steps from an estimated Hessian, renewed when it goes stale.

Where the whole Hessian costs about as much as a few passes, this is Newton's method.
"""

from dataclasses import replace

import numpy as np

from streamopt.batch import preconditioning, working_set
from streamopt.batch.diagonal import DiagonalTrial
from streamopt.batch.gram import Plan
from streamopt.batch.objective import Evaluation, Objective
from streamopt.batch.runner import Runner
from streamopt.data.block import Floats
from streamopt.model.formulas import LOGISTIC
from streamopt.optimize import BFGS, LBFGS, Newton, Reason, Result
from streamopt.optimize.quadratic import Quadratic

# A solver's result, and the last curvature that it used.
Solved = tuple[Result, Evaluation | None]

_OVERHEAD = 1e7  # of an iteration's Python


def default_tolerance(objective: Objective) -> float:
    """Rounding level where passes are cheap; elsewhere, far below the statistical error."""
    work = objective.rows.count * objective.rows.entries_per_row * objective.coordinates.outputs
    if preconditioning.is_whole(objective.rows, objective.coordinates.outputs):
        return 1e-16 if work < 2e6 else 1e-12 if work < 2e7 else 5e-9
    return 1e-13 if work < 1e5 else 1e-10


def suits_newton(objective: Objective, curved_share: float = 1.0) -> bool:
    """Whether exact Hessians are cheap, or have come to be so beside the passes already spent.

    `curved_share` is the share of rows at which the loss is not straight.
    """
    rows, coordinates = objective.rows, objective.coordinates
    curved = rows.count * curved_share
    per_row = rows.entries_per_row if coordinates.outputs == 1 else coordinates.size
    # Costs are in matrix-product multiplications, of which a pass does 20 to each value it reads.
    hessian_cost = curved * per_row**2 + coordinates.size**3 / 3
    pass_cost = 20 * rows.count * rows.entries_per_row * coordinates.outputs
    spent = rows.tally.passes * (pass_cost + _OVERHEAD)
    if coordinates.size <= 2048 and rows.tally.passes > 60 and spent > 20 * hessian_cost:
        return True
    if not preconditioning.is_whole(rows, coordinates.outputs):
        return False
    is_few = rows.share < 1 or curved <= 2 * preconditioning.rows_for_hessian(objective)
    return is_few and hessian_cost <= max(1e8, 15 * pass_cost)


def minimise(
    objective: Objective, x: Floats, runner: Runner, tol: float, guess: Evaluation | None = None
) -> Solved:
    """`guess` holds curvature from a sample, or from a neighbouring problem."""
    if guess is None and working_set.suits(objective):
        x, solved = working_set.minimise(objective, x, runner, tol, minimise)
        if solved is not None:
            return solved, None
    if guess is None and (trial := DiagonalTrial.of(objective, tol)):
        result = trial.run(x, runner)
        if not trial.gave_up:
            return result, None
        x = result.x
    if suits_newton(objective):
        return newton(objective, x, runner, tol)
    return quasi_newton(objective, x, runner, tol, guess)


def newton(
    objective: Objective, x: Floats, runner: Runner, tol: float, eager: bool = True
) -> Solved:
    """When `eager`, every trial takes the Hessian along, since most trials are accepted."""
    plan = Plan(objective.everything, joint=True)
    last: Evaluation | None = None
    small = min(tol**0.5, 1e-4)

    def evaluate(x: Floats) -> Evaluation:
        nonlocal last
        if last is None or last.x is not x:
            last = objective.evaluate(x, plan=plan)
        return last

    def value_and_gradient(x: Floats) -> tuple[float, Floats]:
        # A step that gains this little is the last, and the Hessian before it can tell so.
        is_last = last is not None and abs(last.gradient @ (x - last.x)) < small * last.value
        return (evaluate(x) if eager and not is_last else objective.evaluate(x)).pair

    problem = replace(
        objective.problem(),
        value_and_gradient=value_and_gradient,
        hessian=lambda x: _step_hessian(objective, evaluate(x)),
    )
    return runner.run(problem, x, Newton(), tol), last


def _step_hessian(objective: Objective, found: Evaluation) -> Floats:
    """From zero, a logistic Newton step falls short by the factor 1 − R².

    Making up for that gives the linear discriminant, which is about two steps nearer.
    """
    matrix, coordinates = preconditioning.whole_hessian(objective, found), objective.coordinates
    if not objective.goal.l2:
        # Damping that fades with the gradient keeps its rounding errors out of flat directions.
        diagonal = matrix.ravel()[:: len(matrix) + 1]
        diagonal *= 1 + 1e-6 * min(np.abs(found.gradient).max() / (diagonal.max() or 1), 1)
    is_binary = objective.goal.loss.kind == LOGISTIC and coordinates.outputs == 1
    if is_binary and not found.x[: coordinates.width].any():
        matrix *= max(1 - float(found.gradient @ Quadratic(matrix).solve(found.gradient)), 0.3)
    return matrix


def quasi_newton(
    objective: Objective, x: Floats, runner: Runner, tol: float, guess: Evaluation | None = None
) -> Solved:
    plan = preconditioning.choose_plan(objective)
    solver = BFGS() if plan.joint and objective.goal.has_kinks else LBFGS()
    known = None if guess is None else objective.evaluate(x, diagonal=True)
    if guess is not None and known is not None and _agree(objective, guess, known):
        found, patience = known._replace(plan=guess.plan, matrices=guess.matrices), 10
    else:
        found, patience = preconditioning.estimate(objective, x, plan, known), 6
    while True:
        # Once a renewal no longer fits in the budget, the present estimate has to do.
        may_renew = runner.can_afford(patience + 4)
        problem = replace(preconditioning.preconditioned(objective, found), may_leap=plan.joint)

        result = runner.run(problem, x, solver, tol, found.pair, patience if may_renew else None)
        # Curvature from far away may be too high, and so hide a decrease that is still to be had.
        is_near = result.history[0].value - result.value <= 0.05 * abs(result.value)
        has_ended = result.converged or result.reason is Reason.STALLED
        is_doubtful = has_ended and not is_near and runner.can_afford(3)
        if not (runner.was_paused(result) or is_doubtful):
            return result, found
        x, patience = result.x, patience * (4 if is_near else 2)
        if suits_newton(objective):
            return newton(objective, x, runner, tol, eager=False)
        if patience > 90:  # Slow progress pays for a larger matrix.
            plan = preconditioning.choose_plan(objective, growth=3)
        found = preconditioning.estimate(objective, x, plan, None)


def _agree(objective: Objective, guess: Evaluation, exact: Evaluation) -> bool:
    """A sample that missed a rare column or an outlier, or caught one, shows in the diagonal."""
    assert exact.diagonal is not None
    if guess.plan is None or guess.matrices is None or not guess.plan.joint:
        return False
    guessed = guess.matrices[0].diagonal() + objective.stiffness
    true = exact.diagonal.ravel() + objective.stiffness
    return bool(np.all((guessed <= 2 * true) & (true <= 2 * guessed)))
