"""Nelder–Mead: SciPy's, under our budgets, history and reasons."""

import math
import sys
from typing import NoReturn

import numpy as np

from streamopt.errors import SettingsError
from streamopt.optimize.problem import Floats, Point
from streamopt.optimize.result import Reason, Stop
from streamopt.optimize.run import Run

_NO_GRADIENT = np.empty(0)


def nelder_mead(run: Run, x: Floats, step: float | None, value: float | None) -> NoReturn:
    """A simplex can collapse short of a minimum, so new ones follow until one gains nothing."""
    from scipy.optimize import minimize

    if run.stopping.gradient_norm:
        raise SettingsError("solver 'nelder-mead' has no gradient, so cannot stop on gradient_norm")
    value = run.value(x) if value is None else run.point(x, value, _NO_GRADIENT).value
    best = Point(x, value, _NO_GRADIENT, _NO_GRADIENT)
    run.record(best)
    run.check_iterations()
    tol, floor = run.stopping.tol, min(abs(value), 1.0) / 100
    while True:
        start, sides = best, _simplex_sides(run, best.x, step)

        # SciPy's tolerance is absolute, so it works in units of the first simplex.
        def objective(z: Floats, start: Point = start, sides: Floats = sides) -> float:
            return run.value(_within(run, start.x + sides * z)) if z.any() else start.value

        def on_iteration(_: Floats) -> None:
            assert run.best is not None
            _record(run, run.best)

        options = {
            "initial_simplex": np.eye(run.size + 1, run.size, -1),
            "xatol": max(math.sqrt(tol), 1e-14),
            "fatol": math.inf,
            "maxiter": sys.maxsize,
            "adaptive": run.size > 2,
        }
        zeros = np.zeros(run.size)
        minimize(objective, zeros, method="Nelder-Mead", callback=on_iteration, options=options)
        assert run.best is not None
        run.latest = best = run.best
        if start.value - best.value <= tol * max(abs(best.value), floor):
            raise Stop(Reason.CONVERGED, "the simplex collapsed, and a new one did no better")


def _within(run: Run, x: Floats) -> Floats:
    return x if run.kinks is None else run.kinks.project(x)


def _simplex_sides(run: Run, x: Floats, step: float | None) -> Floats:
    sides = np.where(np.abs(x) > 1e-8, 0.2 * np.abs(x), 0.2) if step is None else step + 0 * x
    if run.kinks is None:
        return sides
    above, below = run.kinks.upper - x, x - run.kinks.lower
    return np.where(above >= below, np.minimum(sides, above), -np.minimum(sides, below))


def _record(run: Run, point: Point) -> None:
    run.record(point)
    run.check_progress()
    run.check_iterations()
