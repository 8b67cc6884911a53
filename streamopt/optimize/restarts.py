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
    from scipy.special import ndtri

    lower, upper = bounds or unbounded(len(x0))
    boxed = np.isfinite(lower) & np.isfinite(upper) & (spread is None)
    spread = 2 * np.maximum(np.abs(x0), 1) if spread is None else spread
    # A Latin hypercube: even a few points cover the whole range of each parameter.
    random, shape = np.random.default_rng(seed), (count, len(x0))
    quantiles = (random.random(shape).argsort(axis=0) + random.uniform(0.01, 0.99, shape)) / count
    x = x0 + spread * ndtri(quantiles)
    # Reflecting, unlike clipping, does not pile the points up on a bound.
    x = np.where(x < lower, 2 * lower - x, np.where(x > upper, 2 * upper - x, x))
    x[:, boxed] = lower[boxed] + quantiles[:, boxed] * (upper - lower)[boxed]
    return [x0, *x]


def best_of(results: Sequence[Result], constrained: bool) -> Result:
    """The lowest run, carrying the others. Under constraints only convergence vouches for one."""
    best, *others = sorted(results, key=lambda run: (constrained and not run.converged, run.value))
    return replace(best, others=tuple(others))
