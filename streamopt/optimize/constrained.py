"""General constraints: SciPy's SLSQP, which is BFGS on the Lagrangian, under our stopping rules."""

import math
from typing import Any, NoReturn

import numpy as np

from streamopt.errors import SettingsError
from streamopt.optimize.differences import Differences
from streamopt.optimize.problem import Constraint, Floats, Point
from streamopt.optimize.result import Reason, Stop
from streamopt.optimize.run import Run, norm

_FEASIBLE = 1e-7
_MAX_ATTEMPTS = 10


class _Margins:
    """A constraint as numbers that must be 0, or at least 0."""

    def __init__(self, constraint: Constraint, differences: Differences) -> None:
        self.constraint, self.differences = constraint, differences
        self.is_equality = constraint.relation == "=="
        self.sign: float = -1.0 if constraint.relation == "<=" else 1.0

    def values(self, x: Floats) -> Floats:
        values: Floats = self.sign * np.ravel(self.constraint.function(x.copy()))
        return values

    def jacobian(self, x: Floats) -> Floats:
        if self.constraint.jacobian is None:
            return self.differences.derivative(self.values, x, self.values(x)).T
        rows: Floats = self.sign * np.reshape(self.constraint.jacobian(x.copy()), (-1, len(x)))
        return rows

    def distances(self, x: Floats) -> Floats:
        """How far inside each limit x lies, to first order and relative to its own size."""
        reach = np.abs(self.jacobian(x)) @ np.maximum(np.abs(x), 1.0)
        distances: Floats = self.values(x) / np.where(reach > 0, reach, 1.0)
        return -np.abs(distances) if self.is_equality else distances

    def in_units(self, units: Floats) -> dict[str, Any]:
        return {
            "type": "eq" if self.is_equality else "ineq",
            "fun": lambda z: self.values(z * units),
            "jac": lambda z: self.jacobian(z * units) * units,
        }


def sequential_quadratic(run: Run, point: Point) -> NoReturn:
    """SLSQP depends on units and can claim success anywhere, so the verdict is made here."""
    if run.stopping.gradient_norm:
        raise SettingsError("under constraints the gradient does not vanish: drop gradient_norm")
    run.check_iterations()
    differences = Differences(point.x, run.problem.bounds)
    margins = [_Margins(constraint, differences) for constraint in run.problem.constraints]
    tol, floor = max(run.stopping.tol, 1e-15), min(abs(point.value), 1.0)
    for attempt in range(_MAX_ATTEMPTS):
        before = point
        point = _slsqp(run, before, margins, _units(point.x, relative=attempt % 2 == 0), tol)
        gain = abs(before.value - point.value)
        if attempt and gain <= tol * max(abs(point.value), floor):
            break
    violation = -min(margin.distances(point.x).min() for margin in margins)
    if not violation <= max(tol, _FEASIBLE):
        raise Stop(Reason.INFEASIBLE, "no point was found that meets all the constraints")
    sensitivity = _unbalanced_gradient(run, point, margins)
    if sensitivity > max(tol ** (1 / 3), 1e-4) * max(abs(point.value), floor):
        raise Stop(Reason.STALLED, "no step makes progress, though the point is not stationary")
    raise Stop(Reason.CONVERGED, "the constraints hold, and they balance the gradient")


def _units(x: Floats, relative: bool) -> Floats:
    """Powers of two, so that changing units rounds nothing."""
    sizes = np.where(np.abs(x) > 1e-8, np.abs(x), 1.0) if relative else np.ones(len(x))
    return np.exp2(np.round(np.log2(sizes)))


def _unbalanced_gradient(run: Run, point: Point, margins: list[_Margins]) -> float:
    """What the best Lagrange multipliers leave of the gradient, per relative change in x."""
    from scipy.optimize import nnls

    x, near = point.x, max(run.stopping.tol, _FEASIBLE)
    sizes, normals = _units(x, relative=True), [np.zeros(len(x))]
    for margin in margins:
        active = margin.jacobian(x)[margin.distances(x) <= near]
        normals += [*active, *-active] if margin.is_equality else [*active]
    if run.problem.bounds is not None:
        lower, upper = run.problem.bounds
        axes = np.eye(len(x))
        normals += [*axes[x - lower <= near * sizes], *-axes[upper - x <= near * sizes]]
    scaled = np.nan_to_num(normals * sizes)
    return float(nnls(scaled.T, point.gradient * sizes)[1])


def _slsqp(run: Run, start: Point, margins: list[_Margins], units: Floats, tol: float) -> Point:
    from scipy.optimize import Bounds, minimize

    last, bounds = start, run.problem.bounds
    scale = max(norm(start.gradient * units), 1e-3 * abs(start.value)) or 1.0

    def at(z: Floats) -> Point:
        nonlocal last
        x = z * units if run.kinks is None else run.kinks.project(z * units)
        if (x != last.x).any():
            last = run.evaluate(x)
        return last

    def accept(z: Floats) -> Floats:
        """SLSQP asks for the gradient only at the points that it accepts."""
        point = at(z)
        if point.value == math.inf:
            raise Stop(Reason.NON_FINITE, "the search ended on a value that is not finite")
        if point is not run.latest:
            run.record(point)
            run.check_progress()
            run.check_iterations()
        return point.gradient * units / scale

    outcome = minimize(
        lambda z: at(z).value / scale,
        start.x / units,
        jac=accept,
        method="SLSQP",
        bounds=None if bounds is None else Bounds(bounds[0] / units, bounds[1] / units),
        constraints=[margin.in_units(units) for margin in margins],
        options={"ftol": tol, "maxiter": 1000},
    )
    if np.isfinite(outcome.x).all():
        accept(outcome.x)
    assert run.latest is not None
    return run.latest
