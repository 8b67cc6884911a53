"""What a user asked of `fit`, checked before any data is read and completed once it has been."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from streamopt.batch import solving, uncertainty
from streamopt.batch.objective import Goal
from streamopt.batch.rowset import RowSet
from streamopt.batch.start import total_weight
from streamopt.data import Labels
from streamopt.errors import InputError, SettingsError
from streamopt.model import Loss, get_loss
from streamopt.model.formulas import SQUARED, ZERO_ONE
from streamopt.optimize import NelderMead, Solver, Stopping, as_bounds
from streamopt.optimize.settings import MAX_MATRIX_SIDE

if TYPE_CHECKING:
    from streamopt.batch.shards import Dataset

Strength = float | Literal["auto"]
ClassWeights = Mapping[Any, float] | Literal["balanced"]

# Beyond this, a few passes from a sampled Hessian cost less than the Gram matrix of all the rows.
_EXACT_ENTRIES_PER_ROW = 300
_EXACT_PRODUCTS = 2e10
_EXACT_WIDTH = 2000


@dataclass(frozen=True)
class Request:
    """`solver` is a solver's settings, or the name of one that `fit` itself carries out."""

    loss: Loss | None
    l1: Strength
    l2: Strength | None
    intercept: bool
    bounds: Any
    class_weights: ClassWeights | None
    solver: Solver | Literal["auto", "exact", "sgd"]
    stopping: Stopping
    standard_errors: bool | None

    def __post_init__(self) -> None:
        for name, strength in (("l1", self.l1), ("l2", 0 if self.l2 is None else self.l2)):
            if not (_is_amount(strength) or (isinstance(strength, str) and strength == "auto")):
                raise SettingsError(f"{name} must be 'auto' or at least 0, not {strength!r}")
        if self.l1 == self.l2 == "auto":
            raise SettingsError("only one of l1 and l2 can be 'auto'; give the other a value")
        if not isinstance(self.intercept, bool | np.bool_):
            raise SettingsError(f"intercept must be True or False, not {self.intercept!r}")
        given = self.class_weights
        is_table = isinstance(given, Mapping) and all(map(_is_amount, given.values()))
        if not (given is None or is_table or (isinstance(given, str) and given == "balanced")):
            raise SettingsError("class_weights is 'balanced', or a weight of at least 0 by class")
        # With no loss named, squared stands in: any solver that takes it is worth a try.
        stand_in = np.empty(0), np.empty(0)
        self._check(self._goal(self.loss, 0.0, None if self.bounds is None else stand_in))

    @property
    def tuned(self) -> Literal["l1", "l2"] | None:
        return "l1" if self.l1 == "auto" else "l2" if self.l2 == "auto" else None

    def goal(self, rows: RowSet) -> Goal:
        data, width = rows.data, sum(rows.widths)
        loss = self.loss or get_loss("squared" if data.classes is None else "logistic")
        classes = () if data.classes is None else data.classes
        loss.check_class_count(len(classes))
        if not loss.classifies:
            loss.check_targets(np.array(data.target_range))
        if loss.name == "poisson" and data.target_range[1] == 0:
            raise InputError("the target is 0 in every row, so the poisson loss has no optimum")
        if not (width or self.intercept):
            raise InputError("there is nothing to fit: no feature columns, and no intercept")
        weight = total_weight(rows)
        if not weight > 0:
            raise InputError("the weights are zero for every row")
        # The 0/1 loss ignores the coefficients' size, so a penalty would only shrink them for ever.
        default_l2 = 1 / weight if loss.classifies and loss.kind != ZERO_ONE else 0.0
        goal = self._goal(
            loss, default_l2, None if self.bounds is None else as_bounds(self.bounds, width)
        )
        self._check(goal, (len(classes) if len(classes) > 2 else 1) * (width + self.intercept))
        return goal

    def choose_solver(self, rows: RowSet, goal: Goal) -> Solver | Literal["auto", "exact", "sgd"]:
        if self.solver != "auto":
            return self.solver
        if goal.loss.kind == ZERO_ONE:
            return NelderMead()
        per_row, budgets = rows.entries_per_row, self.stopping
        # Without a penalty, only a direct method copes with columns that are nearly dependent.
        is_affordable = rows.count * per_row**2 <= _EXACT_PRODUCTS / (200 if goal.l2 else 1)
        is_moderate = sum(rows.widths) <= _EXACT_WIDTH and (
            per_row <= _EXACT_ENTRIES_PER_ROW or is_affordable
        )
        is_free = budgets.max_passes is None and budgets.max_seconds is None
        is_plain = goal.loss.kind == SQUARED and not goal.has_kinks
        return "exact" if is_plain and is_moderate and is_free else "auto"

    def class_factors(self, data: Dataset) -> tuple[float, ...]:
        """What `class_weights` multiplies each class's rows by. Refuses a single class."""
        if data.classes is None:
            if self.class_weights is not None:
                raise SettingsError("class_weights needs a loss that classifies")
            return ()
        totals, factors = np.asarray(data.class_weights, float), np.ones(len(data.classes))
        if isinstance(self.class_weights, str):
            factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        elif self.class_weights is not None:
            named = Labels(
                np.arange(len(self.class_weights), dtype=float), list(self.class_weights)
            )
            try:
                factors[named.numbers(data.classes).astype(int)] = list(self.class_weights.values())
            except InputError as error:
                raise SettingsError(f"class_weights: {error}") from None
        present = np.flatnonzero(totals * factors)
        if len(present) == 1:
            weighted = " with any weight" * (len(totals) > 1)
            raise InputError(
                f"the target has only one class{weighted}, {list(data.classes)[present[0]]!r}; "
                "classification needs at least two"
            )
        return () if self.class_weights is None else tuple(factors.tolist())

    def _goal(self, loss: Loss | None, default_l2: float, bounds: Any) -> Goal:
        """A strength that is still to be chosen counts as 1."""
        l1, l2 = self.l1, default_l2 if self.l2 is None else self.l2
        l1, l2 = (1.0 if isinstance(each, str) else float(each) for each in (l1, l2))
        return Goal(loss or get_loss("squared"), l1, l2, bool(self.intercept), bounds)

    def _check(self, goal: Goal, size: int | None = None) -> None:
        is_wide = size is not None and size > MAX_MATRIX_SIDE
        if isinstance(self.solver, Solver):
            solving.check_pairing(self.solver, goal, size)
        elif self.solver == "exact":
            _check_exact(goal, size if is_wide else None)
        elif goal.loss.kind == ZERO_ONE and self.solver == "auto":
            solving.check_pairing(NelderMead(), goal, size)
        elif self.solver == "sgd" and (goal.bounds is not None or goal.loss.kind == ZERO_ONE):
            what = "the zero-one loss" if goal.bounds is None else "bounds"
            raise SettingsError(f"solver 'sgd' cannot handle {what}: use auto")
        if self.standard_errors:
            is_plain = self.class_weights is None and self.solver != "sgd"
            if not (is_plain and uncertainty.has_standard_errors(goal)):
                raise SettingsError(
                    "standard errors need the squared, logistic or poisson loss solved exactly, "
                    "with l2=0 and no l1, bounds or class weights"
                )
            if is_wide:
                raise SettingsError(f"standard errors need {_matrix(size)}: use fewer columns")


def _check_exact(goal: Goal, excessive_size: int | None) -> None:
    faults = {
        f"the {goal.loss.name} loss": goal.loss.kind != SQUARED,
        "an l1 penalty": goal.l1 > 0,
        "bounds": goal.bounds is not None,
    }
    for fault in (fault for fault, found in faults.items() if found):
        raise SettingsError(f"solver 'exact' cannot handle {fault}: use auto")
    if excessive_size:
        raise SettingsError(f"solver 'exact' needs {_matrix(excessive_size)}: use auto or lbfgs")


def _matrix(size: Any) -> str:
    return f"a dense {size:,} × {size:,} matrix ({size * size / 2**27:,.1f} GiB)"


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf
