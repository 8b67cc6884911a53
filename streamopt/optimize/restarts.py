"""Several runs from seeded starting points, and the best of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamopt.optimize.problem import Floats, unbounded
from streamopt.optimize.result import Result


def starting_points(
    x0: Floats, bounds: tuple[Floats, Floats] | None, count: int, spread: Floats | None, seed: int
) -> list[Floats]:
    """x0, then `count` more: uniform between two bounds, and otherwise normal around x0.

    A `spread` is the normal's standard deviation, and makes every parameter use it.
    """
    lower, upper = bounds or unbounded(len(x0))
    boxed = np.isfinite(lower) & np.isfinite(upper) & (spread is None)
    spread = 2 * np.maximum(np.abs(x0), 1) if spread is None else spread
    random, points = np.random.default_rng(seed), [x0]
    for _ in range(count):
        x = random.normal(x0, spread)
        # Reflecting, unlike clipping, does not pile the points up on a bound.
        x = np.where(x < lower, 2 * lower - x, np.where(x > upper, 2 * upper - x, x))
        x[boxed] = random.uniform(lower[boxed], upper[boxed])
        points.append(x)
    return points


def best_of(results: Sequence[Result], constrained: bool) -> Result:
    """The lowest run, carrying the others. Under constraints only convergence vouches for one."""
    best, *others = sorted(results, key=lambda run: (constrained and not run.converged, run.value))
    return replace(best, others=tuple(others))
