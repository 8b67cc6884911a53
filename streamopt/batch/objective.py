"""The objective, reduced over shards, in standardised coordinates."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamopt.batch.coordinates import Coordinates
from streamopt.batch.gram import Indices, Plan, hessian_product_sums, hessian_sums
from streamopt.batch.operands import Operands, Point
from streamopt.batch.rowset import RowSet
from streamopt.data.block import Floats
from streamopt.model.losses import Loss
from streamopt.optimize import Problem


@dataclass(frozen=True)
class Goal:
    """What is minimised, in the user's units. Bounds apply to coefficients, not the intercept."""

    loss: Loss
    l1: float = 0.0
    l2: float = 0.0
    intercept: bool = True
    bounds: tuple[Floats, Floats] | None = None

    @property
    def has_kinks(self) -> bool:
        return self.l1 > 0 or self.bounds is not None

    def penalty(self, coef: Floats) -> float:
        return float(self.l2 / 2 * np.sum(coef**2) + self.l1 * np.abs(coef).sum())


class Evaluation(NamedTuple):
    """The smooth part of the objective at `x`. Curvature is the mean loss's, with no penalty."""

    x: Floats
    value: float
    gradient: Floats
    plan: Plan | None = None
    matrices: Floats | None = None  # one for each output, or one in all if the plan is joint
    is_exact: bool = False  # whether the matrices come from all the rows
    mean_curvature: Floats | None = None  # (outputs,)
    diagonal: Floats | None = None  # (outputs, parameters of one output)
    squares: Floats | None = None  # like `diagonal`, but summed, and by a Point's parts

    @property
    def pair(self) -> tuple[float, Floats]:
        return self.value, self.gradient


@dataclass(frozen=True)
class Objective:
    """`ridge` is an extra penalty on the standardised coefficients, for fits to a sample."""

    rows: RowSet
    goal: Goal
    coordinates: Coordinates
    weight: float
    ridge: float = field(default=0.0, kw_only=True)

    @cached_property
    def stiffness(self) -> Floats:
        """The penalty's Hessian, which is diagonal."""
        return self.coordinates.join(self.goal.l2 / self.coordinates.scale**2 + self.ridge, 0.0)

    @property
    def everything(self) -> Indices:
        return np.arange(self.coordinates.width)

    def with_loss(self, loss: Loss) -> Objective:
        return replace(self, goal=replace(self.goal, loss=loss))

    def to_user(self, x: Floats) -> tuple[Floats, Floats]:
        coef, intercept = self.coordinates.to_user(x)
        # Unscaling can put a coefficient that sits on a bound a rounding error past it.
        return coef if self.goal.bounds is None else np.clip(coef, *self.goal.bounds), intercept

    def problem(self) -> Problem:
        """What every solver needs. Callers add curvature."""
        goal, coordinates, tally = self.goal, self.coordinates, self.rows.tally
        bounds = None
        if goal.bounds is not None:
            lower, upper = (side * coordinates.scale for side in goal.bounds)
            bounds = coordinates.join(lower, -np.inf), coordinates.join(upper, np.inf)
        return Problem(
            value_and_gradient=lambda x: self.evaluate(x).pair,
            value=self.value,
            hessian_product=self.hessian_product,
            l1=coordinates.join(goal.l1 / coordinates.scale, 0.0) if goal.l1 else None,
            bounds=bounds,
            passes=lambda: round(tally.passes),
        )

    def value(self, x: Floats) -> float:
        summed = self.rows.sum(_loss_sums, self.goal.loss, self.coordinates.point(x), 0)[0]
        return float(summed / self.weight + x @ (self.stiffness * x) / 2)

    def evaluate(self, x: Floats, diagonal: bool = False, plan: Plan | None = None) -> Evaluation:
        """One pass for the value and gradient, and for as much curvature as is asked for."""
        coordinates, loss, orders = self.coordinates, self.goal.loss, 3 if diagonal else 1
        point = coordinates.point(x)
        if plan is None:
            sums = self.rows.sum(_loss_sums, loss, point, orders)
        else:
            sums = self.rows.sum(hessian_sums, loss, point, plan, orders)
            if plan.leverage is not None:  # Choosing the rows reads them again.
                self.rows.count_pass()

        end = 1 + coordinates.outputs * orders * (coordinates.width + 1)
        table = sums[1:end].reshape(coordinates.outputs, orders, -1)
        pushback = self.stiffness * x
        with np.errstate(all="ignore"):
            value = float(sums[0] / self.weight + x @ pushback / 2)
            gradient = coordinates.pull(table[:, 0]).ravel() / self.weight + pushback
            matrices = None if plan is None else self._pull_matrices(sums[end:], plan)
            is_exact = plan is not None and plan.leverage is None and self.rows.share == 1
            found = Evaluation(x, value, gradient, plan, matrices, is_exact)
            if not diagonal:
                return found
            return found._replace(
                mean_curvature=table[:, 2, -1] / self.weight,
                diagonal=coordinates.pull_diagonal(table[:, 1], table[:, 2]) / self.weight,
                squares=table[:, 2],
            )

    def _pull_matrices(self, sums: Floats, plan: Plan) -> Floats:
        coordinates, size = self.coordinates, len(plan.head) + 1
        groups = coordinates.outputs if plan.joint else 1
        blocks = sums.reshape(-1, groups, size, groups, size) / self.weight
        for _ in range(2):
            blocks = coordinates.pull(blocks, plan.head).transpose(0, 3, 4, 1, 2)
        side = groups * blocks.shape[-1]
        return blocks.reshape(len(blocks), side, side)

    def most_left(self, gradient: Floats) -> float:
        """The decrease that would remain if the coefficients had only the penalty's curvature."""
        penalised = self.stiffness > 0
        return float(np.sum(gradient[penalised] ** 2 / self.stiffness[penalised])) / 2

    def hessian_product(self, x: Floats, vector: Floats) -> Floats:
        coordinates = self.coordinates
        points = coordinates.point(x), coordinates.point(vector)
        sums = self.rows.sum(hessian_product_sums, self.goal.loss, *points)
        product = coordinates.pull(sums.reshape(coordinates.outputs, -1)).ravel()
        return product / self.weight + self.stiffness * vector


def _loss_sums(operands: Operands, loss: Loss, point: Point, orders: int) -> Floats:
    return operands.sums(loss.code, point, orders)
