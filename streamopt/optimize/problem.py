"""What is minimised: a smooth function, plus an L1 penalty, within bounds and constraints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamopt.errors import SettingsError

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Operator = Callable[[Floats], Floats]

EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Constraint:
    """Every element of `function(x)` must stand in `relation` to 0."""

    function: Callable[[Floats], ArrayLike]
    relation: Literal["==", ">=", "<="]
    jacobian: Callable[[Floats], ArrayLike] | None = None

    def __post_init__(self) -> None:
        if self.relation not in ("==", ">=", "<="):
            raise SettingsError(f"a constraint's relation is ==, >= or <=, not {self.relation!r}")


@dataclass(frozen=True)
class Problem:
    """Minimise f(x) + Σ l1·|x|. The callables describe f alone, and must return new arrays.

    `preconditioner` maps v to roughly H⁻¹v. `approximate_hessian` is a matrix that `bfgs` starts
    from and refines. `trust_scale` says that whichever is given has the right size as well as
    the right shape: the first step is then a unit step, nothing is rescaled, and the predicted
    decrease alone decides convergence, even at the start.

    With `may_leap`, a quasi-Newton run that converges quickly and steadily takes its last step
    without a pass, and reports the value that it predicts there.

    Each call counts as one pass, unless `passes` is there to give the true running count.
    """

    value_and_gradient: Callable[[Floats], tuple[float, Floats]] | None = None
    value: Callable[[Floats], float] | None = None
    hessian: Callable[[Floats], Floats] | None = None
    hessian_product: Callable[[Floats, Floats], Floats] | None = None
    lipschitz: Callable[[], float] | None = None
    preconditioner: Operator | None = None
    approximate_hessian: Floats | None = None
    trust_scale: bool = False
    may_leap: bool = False
    l1: Floats | None = None
    bounds: tuple[Floats, Floats] | None = None
    constraints: tuple[Constraint, ...] = ()
    passes: Callable[[], int] | None = None


class Point(NamedTuple):
    """`value` includes the L1 penalty. `gradient` is that of the smooth part.

    `residual` is the shortest subgradient that the bounds allow: zero at an optimum.
    """

    x: Floats
    value: float
    gradient: Floats
    residual: Floats


def unbounded(size: int) -> tuple[Floats, Floats]:
    return np.full(size, -np.inf), np.full(size, np.inf)


def as_bounds(bounds: Any, size: int) -> tuple[Floats, Floats]:
    """Read a tuple `(lower, upper)` of numbers or arrays, or a list of one pair per parameter.

    None stands for no bound.
    """
    if hasattr(bounds, "lb"):
        bounds = (bounds.lb, bounds.ub)
    try:
        lower, upper = _sides(bounds, size)
        lower, upper = _side(lower, -np.inf, size), _side(upper, np.inf, size)
    except SettingsError:
        raise
    except (TypeError, ValueError):
        raise SettingsError(
            f"bounds must be a tuple (lower, upper), each a number or {size} of them, "
            f"or a list of {size} pairs"
        ) from None
    empty = np.flatnonzero(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))
    if len(empty):
        at = empty[0]
        raise SettingsError(f"bounds leave no value for parameter {at}: {lower[at]} to {upper[at]}")
    return lower, upper


def _sides(bounds: Any, size: int) -> tuple[Any, ...]:
    if all(np.ndim(part) == 0 for part in bounds):
        return tuple(bounds)
    all_pairs = len(bounds) == size and all(np.shape(part) == (2,) for part in bounds)
    if all_pairs and size == 2 and isinstance(bounds, tuple):
        # Two pairs for two parameters read either way. Arrays are sides, and tuples are pairs.
        if all(isinstance(part, np.ndarray) for part in bounds):
            return bounds
        if not all(isinstance(part, tuple) for part in bounds):
            raise SettingsError(
                "these bounds are ambiguous for two parameters: give a list of (lower, upper) "
                "pairs, or a tuple of two NumPy arrays"
            )
    return tuple(zip(*bounds, strict=True)) if all_pairs else tuple(bounds)


def _side(side: Any, default: float, size: int) -> Floats:
    values = np.asarray(side)
    if values.dtype == object:
        values = np.array([default if value is None else value for value in values.flat])
    return np.broadcast_to(values.astype(np.float64), size).copy()
