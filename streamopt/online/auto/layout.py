"""Where the filters keep their state.

Each of four filters holds a mean and a variance for every weight. The first also holds the
covariances among the intercept and the first dense columns. Vectors run along the columns for
dense weights, and across the four filters for sparse ones.
"""

from typing import NamedTuple

from streamopt.compiled import helper
from streamopt.data.block import Floats
from streamopt.vectors import Pointer, shifted

FILTERS = 4
SLOW = 2  # The filter that drifts slowly. Those before it assume no drift, and the last is fast.
# The covariance costs its square in work for each row, so it stops at this many slots.
COVERED_SLOTS = 128

# dense[output, filter, field, slot]. PULL is the L1 force applied so far. SHOWN is 0 where L1 has
# switched off a weight that the covariance covers.
MEAN, VARIANCE, PULL, SHOWN = range(4)
FIELDS = 4
# covariance[output] has a row for each covered slot, and then these. The stored matrix exceeds the
# true one by the square of PENDING, which is taken off during the next row's trip through it.
# That trip keeps only the lower triangle up to date.
PENDING, GAIN = range(2)
# marks[mark, slot]: the inverse scale that the prior was set for, and the clock when L2 was paid.
ANCHOR, PAID = range(2)
# sparse[feature]: its scale (0 until it appears) and its clock, then for each output a vector of
# means, one of variances and, under L1, one of pulls.
SCALE, LAST_SEEN, HEADER = range(3)

# The tuning and running values, in one array: vectors across the filters, then numbers.
(
    DENSE_PRIOR, SPARSE_PRIOR, INTERCEPT_PRIOR, DRIFT, INTERCEPT_DRIFT, CAUTION, DAMPING,
    TRUST, TEMPER, BLEND, LEAD, LEAD_ROWS,
) = range(0, 12 * FILTERS, FILTERS)  # fmt: skip
(
    FAMILY, L1, L2, LEAST_NOISE, STEPS, MEMORY, CLOCK, MEAN_WEIGHT, MEAN_CURVATURE, MEAN_ERROR,
    MEAN_LOSS, FORGET, SHARPNESS, FIRMNESS, LEAST_DRIFT, MEAN_HINT, VALUES,
) = range(12 * FILTERS, 12 * FILTERS + 17)  # fmt: skip
CLASSES, AMOUNTS, COUNTS = range(3)

# work[output]: vectors across the filters that last for one row.
SCORE, SPREAD, SLOPE, CURVATURE, STIFFNESS, LOSS, STEP, INFORMATION = range(0, 8 * FILTERS, FILTERS)
WORK = 8 * FILTERS


# None leaves the penalties, and all losses but the logistic and the squared, out of the compiled
# code, which shortens the usual first use.
Extras = bool | None


class Bank(NamedTuple):
    """The filters, as kernels see them."""

    values: Floats
    dense: Floats
    covariance: Floats
    marks: Floats
    sparse: Floats
    work: Floats
    drift_signal: Floats
    outputs: int
    slots: int
    covered: int
    record: int  # the length of a sparse feature's record
    fields: int  # the length of one output's part of it


@helper
def dense_of(bank: Bank, output: int, member: int) -> Pointer:
    return shifted(bank.dense, (output * FILTERS + member) * FIELDS * bank.slots)


@helper
def covariance_of(bank: Bank, output: int) -> tuple[Pointer, Pointer, Pointer]:
    """An output's matrix, its pending correction and its gain."""
    n = bank.covered
    matrix = shifted(bank.covariance, output * (n + 2) * n)
    return matrix, shifted(matrix, (n + PENDING) * n), shifted(matrix, (n + GAIN) * n)
