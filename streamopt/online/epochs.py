"""The classic rules over rows that stay put, for batch training by epochs."""

from dataclasses import dataclass, replace

import numpy as np

from streamopt.data.block import Block, Floats
from streamopt.model.container import State
from streamopt.online.classic.rule import Descent
from streamopt.online.engine import divergence
from streamopt.online.optimizers import Optimizer
from streamopt.online.rows import slices
from streamopt.online.rule import Objective

# Shuffled rows are copied this many at a time, so the copy stays small.
_SHUFFLED_ROWS = 8192


@dataclass(frozen=True)
class Epochs:
    """Where a descent stands. It pickles, and each method returns a new one."""

    objective: Objective
    optimizer: Optimizer
    dense: int
    sparse: int
    state: State

    @staticmethod
    def start(
        objective: Objective,
        optimizer: Optimizer,
        centre: Floats,
        scale: Floats,
        coef: Floats,
        intercept: Floats,
    ) -> "Epochs":
        """`coef` has a row for each output. `centre` and `scale` cover the dense columns."""
        rule, dense = Descent(objective, optimizer), len(centre)
        rule.start_at(centre, scale, coef, intercept)
        return Epochs(objective, optimizer, dense, coef.shape[1] - dense, rule.to_state())

    def after(self, block: Block, seed: int | list[int]) -> "Epochs":
        """One pass over a block's rows, in an order that the seed decides."""
        rule, order = self._rule(), np.random.default_rng(seed).permutation(block.rows)
        if (block.dense.shape[1], block.width) != (self.dense, self.dense + self.sparse):
            raise ValueError("the block's columns are not those that the descent began with")
        for first in range(0, block.rows, _SHUFFLED_ROWS):
            for _, rows in slices(block.take(order[first : first + _SHUFFLED_ROWS])):
                count = len(rows.dense)
                scores, learned = np.empty((count, rule.outputs)), np.empty(count, bool)
                if rule.bind(rows, scores, learned)() < count:
                    raise divergence(self.optimizer, "a row of this epoch")
        return replace(self, state=rule.to_state())

    def parameters(self) -> tuple[Floats, Floats]:
        """Each output's coefficients and intercept, in the user's units."""
        return self._rule().parameters(self.dense, self.sparse)

    def _rule(self) -> Descent:
        rule = Descent(self.objective, self.optimizer)
        rule.restore(self.state)
        return rule
