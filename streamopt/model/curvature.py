"""What a batch fit knows about how sure it is, which lets a learner go on from it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamopt.data.block import Floats


@dataclass(frozen=True)
class Curvature:
    """The Hessian of the summed (not mean) objective, penalty included, near the optimum.

    It is taken with the columns shifted by `centre` and the intercept last. It may be estimated
    from a sample. The first axis of `diagonal` and `matrix` runs over the model's outputs: one,
    or one per class beyond two.
    """

    weight: float  # of all the rows
    mean_loss: float  # without the penalty
    centre: Floats  # (features,) column means; zero without an intercept
    spread: Floats  # (features,) root mean square about `centre`
    diagonal: Floats  # (outputs, features + 1)
    columns: NDArray[np.int64]  # the few features that `matrix` covers, dense ones first
    matrix: Floats  # (outputs, columns + 1, columns + 1)

    def check_shapes(self, outputs: int, features: int) -> None:
        side = len(self.columns) + 1
        shapes = self.centre.shape, self.spread.shape, self.diagonal.shape, self.matrix.shape
        expected = (features,), (features,), (outputs, features + 1), (outputs, side, side)
        if shapes != expected or not ((self.columns >= 0) & (self.columns < features)).all():
            raise ValueError("the curvature does not match the coefficients")
