"""The one loop that every gradient solver runs in."""

import math
import time
from typing import NoReturn

import numpy as np

from streamopt.errors import SettingsError
from streamopt.optimize import settings
from streamopt.optimize.constrained import sequential_quadratic
from streamopt.optimize.convergence import Convergence
from streamopt.optimize.first_order import Adaptive, Conjugate, FixedStep, SearchedDescent
from streamopt.optimize.inverse_hessian import FullMemory, LimitedMemory
from streamopt.optimize.line_search import NOISE, NoDescent
from streamopt.optimize.method import Method
from streamopt.optimize.newton import DenseNewton, HessianFree
from streamopt.optimize.problem import Floats, Point, Problem
from streamopt.optimize.quadratic import Quadratic
from streamopt.optimize.quasi_newton import OrthantWise, ProximalBFGS, QuasiNewton
from streamopt.optimize.result import Reason, Result, Stop
from streamopt.optimize.run import Run
from streamopt.optimize.simplex import nelder_mead
from streamopt.optimize.stopping import Stopping


def solve(
    problem: Problem,
    x0: Floats,
    solver: settings.Solver = settings.BFGS(),  # noqa: B008
    stopping: Stopping = Stopping(),  # noqa: B008
    *,
    evaluated: tuple[float, Floats] | None = None,
    started: float | None = None,
) -> Result:
    """Minimise from x0, moved into the bounds if it is outside them.

    `evaluated` is `problem.value_and_gradient(x0)`, if the caller has it already. `started` is
    the `time.perf_counter()` from which seconds count.
    """
    run = Run(problem, stopping, len(x0), time.perf_counter() if started is None else started)
    _check(run, solver)
    x = np.array(x0, dtype=np.float64)
    if run.kinks is not None:
        x = run.kinks.project(x)
        evaluated = evaluated if (x == x0).all() else None
    try:
        # Trial points may overflow or leave a function's domain; the searches expect that.
        with np.errstate(all="ignore"):
            if isinstance(solver, settings.NelderMead):
                nelder_mead(run, x, solver.step, None if evaluated is None else evaluated[0])
            start = run.evaluate(x) if evaluated is None else run.point(x, *evaluated)
            run.record(start)
            if problem.constraints:
                sequential_quadratic(run, start)
            _iterate(run, _method(run, solver), start)
    except Stop as stop:
        return _finish(run, stop)
    except KeyboardInterrupt:
        if run.latest is None:
            raise
        return _finish(run, Stop(Reason.INTERRUPTED, "the run was interrupted"))


def _check(run: Run, solver: settings.Solver) -> None:
    problem = run.problem
    settings.check_problem(solver, problem, run.size)
    if problem.value_and_gradient is None:
        settings.check_supported(solver, gradient=False)
    needed = {"newton": "hessian", "newton-cg": "hessian_product"}.get(solver.name)
    if needed and getattr(problem, needed) is None:
        raise SettingsError(f"solver {solver.name!r} needs the problem's {needed}")


def _method(run: Run, solver: settings.Solver) -> Method:
    match solver:
        case settings.GradientDescent(step=step):
            return SearchedDescent(run) if step is None else FixedStep(run, step)
        case settings.Momentum(step=step, momentum=momentum):
            return (Adaptive if step is None else FixedStep)(run, step, momentum)
        case settings.BoldDriver(step=step):
            return Adaptive(run, step)
        case settings.ConjugateGradient():
            return Conjugate(run)
        case settings.Newton():
            return DenseNewton(run)
        case settings.NewtonCG():
            return HessianFree(run)
    problem = run.problem
    seed = problem.preconditioner
    if isinstance(solver, settings.BFGS) and run.kinks is not None:
        return ProximalBFGS(run)
    if seed is None and problem.approximate_hessian is not None:
        seed = Quadratic(problem.approximate_hessian).solve
    if isinstance(solver, settings.LBFGS):
        memory = solver.memory or max(min(3 * run.size, 2**19 // max(run.size, 1), 100), 10)
        inverse = LimitedMemory(seed, problem.trust_scale, run.size, memory)
        return (QuasiNewton if run.kinks is None else OrthantWise)(run, inverse)
    return QuasiNewton(run, FullMemory(seed, problem.trust_scale))


def _iterate(run: Run, method: Method, point: Point) -> NoReturn:
    convergence = Convergence(run, method)
    while True:
        run.check_progress()
        convergence.check(point)
        run.check_iterations()
        try:
            point = method.advance(point)
        except NoDescent as failure:
            convergence.check_failure(point, failure.non_finite)
        else:
            run.record(point)


def _finish(run: Run, stop: Stop) -> Result:
    assert run.latest is not None
    assert run.best is not None
    point, history = run.latest, run.history
    if run.problem.constraints or stop.reason.converged or stop.reason is Reason.CALLBACK:
        return run.result(point, stop)
    rising = len(history) > 2 and history[0].value < history[-2].value < history[-1].value
    if stop.reason.out_of_budget and rising:
        stop = Stop(Reason.DIVERGED, f"the value was rising when {stop.message}")
    margin = NOISE * abs(point.value) if math.isfinite(point.value) else 0.0
    if stop.reason is not Reason.MAX_ITERATIONS and run.best.value < point.value - margin:
        point = run.best
    return run.result(point, stop)
