"""A user's function as a Problem: answers checked, calls counted, missing derivatives supplied."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamopt.errors import InputError, SettingsError
from streamopt.optimize.differences import Differences
from streamopt.optimize.problem import Floats, Problem

Gradient = Callable[[Floats], Any] | bool | None


def as_array(answer: Any, shape: tuple[int, ...], what: str) -> Floats:
    """A float64 copy, since a function may reuse its buffer. Axes of length 1 are forgiven."""
    try:
        array = np.array(answer.toarray() if hasattr(answer, "toarray") else answer)
    except ValueError:
        array = np.array(None)
    is_real = array.dtype.kind in "biuf"
    if is_real and (
        array.shape == shape or array.squeeze().shape == np.empty(shape).squeeze().shape
    ):
        return array.astype(np.float64, copy=False).reshape(shape)
    wanted = f"real numbers of shape {shape}" if shape else "one real number"
    found = f"shape {array.shape}" if is_real else type(answer).__name__
    raise InputError(f"{what} must be {wanted}, not {found}")


def _as_value(answer: Any) -> float:
    if isinstance(answer, float):
        return float(answer)
    return float(as_array(answer, (), "the function's value"))


def as_pair(answer: Any, size: int) -> tuple[float, Floats]:
    if not (isinstance(answer, tuple | list) and len(answer) == 2):
        raise InputError(f"the function must return (value, gradient), not {type(answer).__name__}")
    value = _as_value(answer[0])
    if not math.isfinite(value):
        return value, np.full(size, np.nan)
    return value, as_array(answer[1], (size,), "the gradient")


class Function:
    """`grad` is a function, True if `f` returns (value, gradient), or None for differences.

    Each function gets a copy of x. An overflow or a division by zero in one counts as NaN.
    """

    def __init__(
        self,
        f: Callable[[Floats], Any],
        grad: Gradient,
        hess: Callable[[Floats], Any] | None,
        x0: Floats,
        bounds: tuple[Floats, Floats] | None = None,
    ) -> None:
        if not callable(f):
            raise SettingsError(f"f must be a function, not {type(f).__name__}")
        if not (grad is None or isinstance(grad, bool) or callable(grad)):
            raise SettingsError("grad must be a function, or True if f returns (value, gradient)")
        if not (hess is None or callable(hess)):
            raise SettingsError("hess must be a function that returns the Hessian matrix")
        self.f, self.grad, self.hess = f, grad, hess
        self.differences = Differences(x0, bounds)
        # Differences of differences need a longer step to rise above the noise.
        self.second_differences = self.differences if grad else Differences(x0, bounds, 3e-5)
        self.evaluations = self.hessians = 0
        self._last_hessian: tuple[Floats, Floats] | None = None

    def complete(self, problem: Problem) -> Problem:
        return replace(
            problem,
            value_and_gradient=self.value_and_gradient,
            value=self.value,
            hessian=self.hessian,
            hessian_product=self.hessian_product,
            passes=lambda: self.evaluations + self.hessians,
        )

    def value(self, x: Floats) -> float:
        if self.grad is True:
            return self.value_and_gradient(x)[0]
        self.evaluations += 1
        try:
            answer = self.f(x.copy())
        except ArithmeticError:
            return math.nan
        if isinstance(answer, tuple) and len(answer) == 2:
            raise InputError("the function returned a pair: pass grad=True for (value, gradient)")
        return _as_value(answer)

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        try:
            if self.grad is True:
                self.evaluations += 1
                return as_pair(self.f(x.copy()), len(x))
            value = self.value(x)
            if not math.isfinite(value):
                return value, np.full(len(x), np.nan)
            if callable(self.grad):
                return value, as_array(self.grad(x.copy()), x.shape, "the gradient")
            return value, self.differences.derivative(self.value, x, value)
        except ArithmeticError:
            return math.nan, np.full(len(x), np.nan)

    def gradient(self, x: Floats) -> Floats:
        return self.value_and_gradient(x)[1]

    def hessian(self, x: Floats) -> Floats:
        if self.hess is None:
            matrix = self.second_differences.derivative(self.gradient, x, self.gradient(x))
        else:
            self.hessians += 1
            matrix = as_array(self.hess(x.copy()), (len(x), len(x)), "the Hessian")
        return (matrix + matrix.T) / 2

    def hessian_product(self, x: Floats, vector: Floats) -> Floats:
        """Here `hess` may return anything that has `@`, such as a sparse matrix or an operator."""
        if self.hess is None:
            return self.second_differences.product(self.gradient, x, vector)
        if self._last_hessian is None or self._last_hessian[0] is not x:
            self.hessians += 1
            matrix = self.hess(x.copy())
            if getattr(matrix, "shape", None) != (len(x), len(x)):
                matrix = as_array(matrix, (len(x), len(x)), "the Hessian")
            self._last_hessian = (x, matrix)
        return as_array(self._last_hessian[1] @ vector, x.shape, "a Hessian product")
