"""The default solver: quasi-Newton steps from an estimated Hessian, renewed when it goes stale.

Where the whole Hessian costs about as much as a few passes, this is Newton's method.
"""

from dataclasses import replace

import numpy as np

from streamopt.batch import preconditioning
from streamopt.batch.gram import Plan
from streamopt.batch.objective import Evaluation, Objective
from streamopt.batch.runner import Runner
from streamopt.data.block import Floats
from streamopt.optimize import BFGS, LBFGS, Newton, Result

# A solver's result, and the last curvature that it used.
Solved = tuple[Result, Evaluation | None]


def default_tolerance(objective: Objective) -> float:
    """Rounding level where passes are cheap; elsewhere, far below the statistical error."""
    work = objective.rows.count * objective.rows.entries_per_row * objective.coordinates.outputs
    if preconditioning.is_whole(objective.rows, objective.coordinates.outputs):
        return 1e-16 if work < 2e7 else 1e-9
    return 1e-13 if work < 1e6 else 1e-11 if work < 2e7 else 1e-10


def suits_newton(objective: Objective, curved_share: float = 1.0) -> bool:
    """`curved_share` is the share of rows at which the loss is not straight."""
    rows, coordinates = objective.rows, objective.coordinates
    curved = rows.count * curved_share
    if not preconditioning.is_whole(objective.rows, objective.coordinates.outputs):
        return False
    is_sample = rows.share < 1
    if not is_sample and curved > 2 * preconditioning.rows_for_hessian(objective):
        return False
    per_row = rows.entries_per_row if coordinates.outputs == 1 else coordinates.size
    products = curved * per_row**2 + coordinates.size**3 / 3
    return products <= max(1e8, 300 * rows.count * rows.entries_per_row * coordinates.outputs)


def minimise(
    objective: Objective, x: Floats, runner: Runner, tol: float, guess: Evaluation | None = None
) -> Solved:
    """`guess` holds curvature from a sample, or from a neighbouring problem."""
    if suits_newton(objective):
        return newton(objective, x, runner, tol)
    return quasi_newton(objective, x, runner, tol, guess)


def newton(
    objective: Objective, x: Floats, runner: Runner, tol: float, eager: bool = True
) -> Solved:
    """When `eager`, every trial takes the Hessian along, since most trials are accepted."""
    plan, last = Plan(objective.everything, joint=True), None

    def evaluate(x: Floats) -> Evaluation:
        nonlocal last
        if last is None or last.x is not x:
            last = objective.evaluate(x, plan=plan)
        return last

    problem = replace(
        objective.problem(), hessian=lambda x: preconditioning.whole_hessian(objective, evaluate(x))
    )
    if eager:
        problem = replace(problem, value_and_gradient=lambda x: evaluate(x).pair)
    return runner.run(problem, x, Newton(), tol), last


def quasi_newton(
    objective: Objective, x: Floats, runner: Runner, tol: float, guess: Evaluation | None = None
) -> Solved:
    plan = preconditioning.choose_plan(objective)
    solver = BFGS() if plan.joint and objective.goal.has_kinks else LBFGS()
    known = None if guess is None else objective.evaluate(x, diagonal=True)
    if guess is not None and known is not None and _agree(objective, guess, known):
        found, patience = replace(known, plan=guess.plan, matrices=guess.matrices), 10
    else:
        found, patience = preconditioning.estimate(objective, x, plan, known), 6
    while True:
        # Once a renewal no longer fits in the budget, the present estimate has to do.
        may_renew = runner.can_afford(patience + 4)
        problem = preconditioning.preconditioned(objective, found)
        result = runner.run(problem, x, solver, tol, found.pair, patience if may_renew else None)
        # Curvature from far away may be too high, and so hide a decrease that is still to be had.
        is_near = result.history[0].value - result.value <= 0.05 * abs(result.value)
        is_doubtful = result.converged and not is_near and runner.can_afford(3)
        if not (runner.was_paused(result) or is_doubtful):
            return result, found
        x, patience = result.x, patience * (4 if is_near else 2)
        found = preconditioning.estimate(objective, x, plan, None)


def _agree(objective: Objective, guess: Evaluation, exact: Evaluation) -> bool:
    """A sample that missed a rare column or an outlier, or caught one, shows in the diagonal."""
    assert exact.diagonal is not None
    if guess.plan is None or guess.matrices is None or not guess.plan.joint:
        return False
    guessed = guess.matrices[0].diagonal() + objective.stiffness
    true = exact.diagonal.ravel() + objective.stiffness
    return bool(np.all((guessed <= 2 * true) & (true <= 2 * guessed)))
