"""`minimize`: a user's own function, in this process or summed over shards."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamopt import optimize
from streamopt.batch.cluster import Roster, choose_client, wait_for_workers
from streamopt.errors import InputError, SettingsError
from streamopt.optimize import Constraint, Problem, Reason, Result, Solver, Stopping
from streamopt.optimize.differences import GradientCheck, compare_gradient
from streamopt.optimize.function import Function, Gradient, as_pair
from streamopt.optimize.problem import Floats
from streamopt.optimize.restarts import best_of, starting_points
from streamopt.optimize.settings import MAX_MATRIX_SIDE, Step
from streamopt.optimize.stopping import Callback

if TYPE_CHECKING:
    from distributed import Client

    from streamopt.batch.shards import Shard
    from streamopt.data import Columns
    from streamopt.data.block import Block

Objective = Callable[[Floats], Any]


@dataclass(frozen=True)
class ShardSum:
    """The sum of `function(parameters, block)`, a value and its gradient, over a data set's shards.

    X, y, weights, offset and columns are as in `fit`. Applying the weights and offset, which it
    finds in the block, is up to the function.
    """

    function: Callable[[Floats, Block], tuple[float, ArrayLike]]
    X: Any
    y: Any = None
    _: KW_ONLY
    weights: Any = None
    offset: Any = None
    columns: Columns | None = None


def minimize(
    f: Objective | ShardSum,
    x0: ArrayLike,
    grad: Gradient = None,
    hess: Objective | None = None,
    solver: str | Solver = "bfgs",
    bounds: Any = None,
    *,
    constraints: Constraint | Sequence[Constraint] = (),
    l1: ArrayLike | None = None,
    step: Step = None,
    momentum: float | None = None,
    tol: float | None = None,
    max_iterations: int | None = None,
    max_passes: int | None = None,
    max_seconds: float | None = None,
    callback: Callback | None = None,
    stopping: Stopping | None = None,
    restarts: int = 0,
    spread: ArrayLike | None = None,
    seed: int | None = None,
    client: Client | None = None,
) -> Result:
    """Minimise f(x) + Σ l1·|x| from x0. Check `converged` on the result: nothing else warns.

    `grad` is a function, or True if f returns (value, gradient); finite differences stand in for
    missing derivatives. `restarts` adds runs from seeded random points, each with the full budget.
    """
    start = _vector(x0)
    problem = Problem(
        l1=_per_parameter(l1, len(start), "l1"),
        bounds=None if bounds is None else optimize.as_bounds(bounds, len(start)),
        constraints=_constraints(constraints),
    )
    if solver == "auto":
        solver = _choose_solver(problem, len(start), has_hessian=hess is not None)
    settings = optimize.get_solver(solver, step=step, momentum=momentum)
    optimize.check_problem(settings, problem, len(start))
    if getattr(settings, "step", None) == "1/L":
        raise SettingsError("only fit can work out L: pass 1/L for your function as a number")
    rules = optimize.get_stopping(
        stopping,
        tol=tol,
        max_iterations=max_iterations,
        max_passes=max_passes,
        max_seconds=max_seconds,
        callback=callback,
    )
    starts = _starts(start, problem, restarts, spread, seed)
    # A sharded objective keeps the cluster busy already, and a callback must run here.
    is_spread = restarts and not isinstance(f, ShardSum) and rules.callback is None
    with _opened(f, grad, None if is_spread else client) as (function, gradient):
        job = _Job(function, gradient, hess, problem, settings, rules)
        results = _run_all(job, starts, choose_client(client) if is_spread else None)
    return best_of(results, constrained=bool(problem.constraints))


def check_gradient(
    f: Objective | ShardSum,
    x: ArrayLike,
    grad: Gradient = True,
    *,
    rtol: float = 1e-5,
    client: Client | None = None,
) -> GradientCheck:
    """Compare a gradient at x with finite differences. The answer is true if they agree."""
    if not grad:
        raise SettingsError("there is no gradient to check: pass grad")
    point = _vector(x)
    with _opened(f, grad, client) as (opened, gradient), np.errstate(all="ignore"):
        function = Function(opened, gradient, None, point)
        value, claimed = function.value_and_gradient(point)
        if not np.isfinite(value):
            raise InputError(f"the function's value at x is {value}")
        return compare_gradient(function.value, point, value, claimed, rtol)


@dataclass(frozen=True)
class _Job:
    """One run, bar its starting point. It travels to a worker whole."""

    f: Objective
    grad: Gradient
    hess: Objective | None
    problem: Problem
    solver: Solver
    stopping: Stopping

    def __call__(self, x0: Floats) -> Result:
        function = Function(self.f, self.grad, self.hess, x0, self.problem.bounds)
        result = optimize.solve(function.complete(self.problem), x0, self.solver, self.stopping)
        result = replace(result, evaluations=function.evaluations)
        if result.reason in (Reason.INTERRUPTED, Reason.NON_FINITE):
            return result
        # Derivatives that the solver had no use for still describe where it ended.
        if self.grad and result.gradient is None:
            result = replace(result, gradient=function.gradient(result.x))
        if self.hess and not isinstance(self.solver, optimize.Newton | optimize.NewtonCG):
            result = replace(result, hessian=function.hessian(result.x))
        return result


def _run_all(job: _Job, starts: list[Floats], client: Client | None) -> list[Result]:
    results: list[Result] = []
    try:
        for result in map(job, starts) if client is None else _on_cluster(job, starts, client):
            results.append(result)
            if result.reason in (Reason.INTERRUPTED, Reason.CALLBACK):
                break
    except KeyboardInterrupt:
        if not results:
            raise
        message = f"the restarts were interrupted after {len(results)} runs"
        return [replace(run, reason=Reason.INTERRUPTED, message=message) for run in results]
    return results


def _on_cluster(job: _Job, starts: list[Floats], client: Client) -> Iterator[Result]:
    wait_for_workers(client)
    roster, futures = Roster(client), client.map(job, starts, pure=False)
    try:
        yield from (roster.result(future, "a restart") for future in futures)
    finally:
        for future in futures:
            future.release()


@contextmanager
def _opened(
    f: Objective | ShardSum, grad: Gradient, client: Client | None
) -> Iterator[tuple[Objective, Gradient]]:
    if not isinstance(f, ShardSum):
        if client:
            raise SettingsError(
                "client has nothing to do: it serves a ShardSum, or restarts without a callback"
            )
        yield f, grad
        return
    if grad not in (None, True):
        raise SettingsError("a ShardSum's function returns its own gradient: drop grad")
    from streamopt.batch.shards import open_dataset

    with open_dataset(
        f.X, f.y, weights=f.weights, offset=f.offset, columns=f.columns, client=client
    ) as data:
        function = f.function  # The data must not travel with every pass.
        classes = data.classes or [0, 1]
        are_renumbered = classes != [0, 1] and not isinstance(classes[0], str)
        labels = np.array(classes, float) if are_renumbered else None

        def summed(x: Floats) -> tuple[float, Floats]:
            total = data.sum(_shard_term, function, labels, x)
            return float(total[0]), total[1:]

        yield summed, True


def _shard_term(
    shard: Shard, function: Callable[[Floats, Block], Any], labels: Floats | None, x: Floats
) -> Floats:
    """`labels` turns a numeric target that was taken for classes back into its own values."""
    block = shard.block
    if labels is not None and block.target is not None:
        block = replace(block, target=labels[block.target.astype(np.intp)])
    try:
        with np.errstate(all="ignore"):
            return np.append(*as_pair(function(x.copy(), block), len(x)))
    except ArithmeticError:
        return np.full(len(x) + 1, np.nan)


def _choose_solver(problem: Problem, size: int, has_hessian: bool) -> str:
    if problem.constraints:
        return "bfgs"
    if has_hessian:
        return "newton" if size <= MAX_MATRIX_SIDE else "newton-cg"
    return "bfgs" if size <= 200 else "lbfgs"


def _vector(x0: ArrayLike) -> Floats:
    try:
        x = np.atleast_1d(np.array(x0, dtype=np.float64))
    except (TypeError, ValueError):
        raise InputError("the starting point must be a number or a vector of numbers") from None
    if x.ndim != 1 or not x.size:
        raise InputError(f"the starting point must be a vector, not of shape {x.shape}")
    if not np.isfinite(x).all():
        at = np.flatnonzero(~np.isfinite(x))[0]
        raise InputError(f"the starting point is {x[at]} at position {at}")
    return x


def _per_parameter(setting: ArrayLike | None, size: int, name: str) -> Floats | None:
    if setting is None:
        return None
    try:
        values = np.broadcast_to(np.asarray(setting, dtype=np.float64), size).copy()
    except (TypeError, ValueError):
        raise SettingsError(f"{name} must be one number or {size} of them") from None
    if not (np.isfinite(values) & (values >= 0)).all():
        raise SettingsError(f"{name} must be finite and not negative")
    return values


def _constraints(given: Constraint | Sequence[Constraint]) -> tuple[Constraint, ...]:
    constraints = tuple(given) if isinstance(given, Sequence) else (given,)
    if not all(isinstance(constraint, Constraint) for constraint in constraints):
        raise SettingsError('give each constraint as Constraint(function, "==" or ">=" or "<=")')
    return constraints


def _starts(
    x0: Floats, problem: Problem, restarts: int, spread: ArrayLike | None, seed: int | None
) -> list[Floats]:
    for name, count in (("restarts", restarts), ("seed", seed or 0)):
        if not (isinstance(count, Integral) and count >= 0):
            raise SettingsError(f"{name} must be a whole number of at least 0, not {count!r}")
    if not restarts:
        if spread is not None or seed is not None:
            raise SettingsError("spread and seed have no effect without restarts")
        return [x0]
    spreads = _per_parameter(spread, len(x0), "spread")
    return starting_points(x0, problem.bounds, restarts, spreads, seed or 0)
