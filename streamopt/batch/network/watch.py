"""When to stop training a network, whose gradient may never vanish."""

import math

from streamopt.batch.network.objective import NetworkObjective
from streamopt.data.block import Floats
from streamopt.optimize import Iterate, Reason
from streamopt.optimize.result import Stop

_WINDOW = 20
_CLEARLY_WORSE = 1.05
_LONGEST_WAIT = 50


class Watch:
    """Follows a solver's iterates, and ends its run at the next evaluation once a rule holds."""

    def __init__(self, objective: NetworkObjective, tol: float) -> None:
        self.objective, self.tol = objective, tol
        self.values: list[float] = []
        # The iterate with the lowest held-out loss.
        self.best_x: Floats | None = None
        self.best_iteration, self.best_loss = 0, math.inf
        # The held-out loss, and the objective on all rows, that went with each value.
        self.scores: dict[float, tuple[float, float]] = {}
        self.verdict: str | None = None

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        if self.verdict is not None:
            raise Stop(Reason.SMALL_PROGRESS, self.verdict)
        value, gradient, held_out_loss, on_all_rows = self.objective.evaluate(x)
        self.scores[value] = held_out_loss, on_all_rows
        return value, gradient

    def __call__(self, iterate: Iterate) -> None:
        if iterate.iteration == 0 and self.values:
            return  # A run goes on from where the last one paused.
        values, (loss, _) = self.values, self.scores[iterate.value]
        values.append(iterate.value)
        if loss < self.best_loss:
            self.best_x, self.best_iteration, self.best_loss = iterate.x, len(values) - 1, loss
        if self.best_x is not None and self._is_overfitting(loss):
            self.verdict = "the loss on held-out rows stopped falling"
        # Nothing is small beside a value that tends to zero, so a share of the first stands in.
        elif len(values) > _WINDOW and self.tol:
            gain = values[-1 - _WINDOW] - values[-1]
            if 0 <= gain <= self.tol * max(abs(values[-1]), abs(values[0]) / 100):
                self.verdict = f"the objective fell by only {gain:.3g} in {_WINDOW} iterations"

    def _is_overfitting(self, loss: float) -> bool:
        """A loss that is merely flat may be on a plateau, so it gets longer than a rising one."""
        waited = len(self.values) - 1 - self.best_iteration
        is_rising = loss - self.best_loss > (_CLEARLY_WORSE - 1) * abs(self.best_loss)
        patience = max(self.best_iteration / 2, 6 if is_rising else _LONGEST_WAIT)
        return waited >= patience
