"""General constraints: SciPy's SLSQP, which is BFGS on the Lagrangian, under our stopping rules."""

import math
from typing import Any, NoReturn

import numpy as np

from streamopt.errors import SettingsError
from streamopt.optimize.problem import Constraint, Floats, Point
from streamopt.optimize.result import Reason, Stop
from streamopt.optimize.run import Run, norm

_FEASIBLE = 1e-7


def sequential_quadratic(run: Run, point: Point) -> NoReturn:
    """SLSQP's tolerance is absolute, so it runs again, rescaled, until that changes nothing."""
    if run.stopping.gradient_norm:
        raise SettingsError("under constraints the gradient does not vanish: drop gradient_norm")
    run.check_iterations()
    tol, floor = max(run.stopping.tol, 1e-15), min(abs(point.value), 1.0) / 100
    for attempt in range(20):
        before = point
        point, outcome = _slsqp(run, before, tol)
        gain = abs(before.value - point.value)
        if attempt and gain <= max(tol, 1e-10) * max(abs(point.value), floor):
            break
    violation = max(_violation(constraint, point.x) for constraint in run.problem.constraints)
    if not violation <= max(tol, _FEASIBLE) * max(1.0, norm(point.x)):
        raise Stop(Reason.INFEASIBLE, f"the constraints are still violated by {violation:.3g}")
    if np.abs(point.x).max() > 1e20 * max(1.0, run.history[1].step if run.history[1:] else 0):
        raise Stop(Reason.DIVERGED, "the value falls without limit")
    if not outcome.success:
        raise Stop(Reason.STALLED, f"no step makes progress ({outcome.message})")
    raise Stop(Reason.CONVERGED, "the constraints hold and the value no longer falls")


def _slsqp(run: Run, start: Point, tol: float) -> tuple[Point, Any]:
    from scipy.optimize import Bounds, minimize

    last = start
    scale = norm(start.gradient) / max(1.0, norm(start.x)) or 1.0

    def at(x: Floats) -> Point:
        nonlocal last
        x = x.copy() if run.kinks is None else run.kinks.project(x)
        if (x != last.x).any():
            last = run.evaluate(x)
        return last

    def accept(x: Floats) -> Floats:
        """SLSQP asks for the gradient only at the points that it accepts."""
        point = at(x)
        if point.value == math.inf:
            raise Stop(Reason.NON_FINITE, "the search ended on a value that is not finite")
        if point is not run.latest:
            run.record(point)
            run.check_progress()
            run.check_iterations()
        return point.gradient / scale

    outcome = minimize(
        lambda x: at(x).value / scale,
        start.x,
        jac=accept,
        method="SLSQP",
        bounds=None if run.problem.bounds is None else Bounds(*run.problem.bounds),
        constraints=[_for_scipy(constraint) for constraint in run.problem.constraints],
        options={"ftol": tol, "maxiter": 2**30},
    )
    if np.isfinite(outcome.x).all():
        accept(outcome.x)
    assert run.latest is not None
    return run.latest, outcome


def _for_scipy(constraint: Constraint) -> dict[str, Any]:
    sign = -1.0 if constraint.relation == "<=" else 1.0
    function, jacobian = constraint.function, constraint.jacobian
    return {
        "type": "eq" if constraint.relation == "==" else "ineq",
        "fun": lambda x: sign * np.asarray(function(x)),
        "jac": None if jacobian is None else lambda x: sign * np.asarray(jacobian(x)),
    }


def _violation(constraint: Constraint, x: Floats) -> float:
    values = _for_scipy(constraint)["fun"](x)
    return float(np.max(np.abs(values) if constraint.relation == "==" else -values))
