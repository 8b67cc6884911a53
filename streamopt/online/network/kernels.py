"""The loops of a mini-batch that BLAS does not cover."""

import math

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import strict_kernel
from streamopt.data.block import Floats
from streamopt.online.rows import HUGE, Flags, Rows, entries_of, given_for, is_usable
from streamopt.online.scaling import admit, fetch, is_due, observe, refresh, scales_of, standardize

# The planes of a table of parameters. Predictions use the average.
WEIGHTS, AVERAGE, MOMENTUM, SQUARES = range(4)
_FADED = 1e-100  # Left to decay, a dead unit's moments would become subnormal, which is slow.


@strict_kernel
def mark_usable(rows: Rows, usable: Flags) -> None:
    for i in range(len(usable)):
        y, weight, offset = given_for(rows, i)
        first, last = entries_of(rows, i)
        excessive = 0
        for j in range(rows.dense.shape[1]):
            excessive += abs(rows.dense[i, j]) > HUGE
        for at in range(first, last):
            excessive += abs(rows.values[at]) > HUGE
        usable[i] = is_usable(y, weight, offset) and excessive == 0


@strict_kernel
def observe_rows(rows: Rows, table: Floats, scratch: Floats) -> None:
    """Add the dense columns to a scaler's statistics."""
    scales = scales_of(table, scratch)
    for i in range(len(rows.dense)):
        fetch(scales, rows, i)
        unusual, regular = standardize(scales), is_due(scales)
        if not (unusual or regular):
            observe(scales)
        elif admit(scales):
            observe(scales)
            refresh(scales, regular)


@strict_kernel
def read_rows(rows: Rows, table: Floats, scratch: Floats, reach: float, readings: Floats) -> None:
    """Standardise the dense columns, to no farther from zero than `reach`."""
    scales = scales_of(table, scratch)
    for i in range(len(rows.dense)):
        fetch(scales, rows, i)
        standardize(scales)
        for j in range(readings.shape[1]):
            readings[i, j] = max(min(scales.x[j + 1], reach), -reach)


@strict_kernel
def add_sparse_sums(rows: Rows, scales: Floats, weights: Floats, sums: Floats) -> None:
    for i in range(len(rows.dense)):
        for at in range(rows.starts[i], rows.starts[i + 1]):
            column = rows.indices[at]
            reading = rows.values[at] / scales[column]
            for unit in range(sums.shape[1]):
                sums[i, unit] += reading * weights[column, unit]


@strict_kernel
def adam(
    table: Floats,
    lines: NDArray[np.int64],
    gradient: Floats,
    pulls: Floats,
    blends: Floats,
    settings: tuple[float, float, float, float],
) -> None:
    """Step some lines of a table, each with its own penalty and its own share in the average."""
    rate, momentum, decay, epsilon = settings
    for at in range(len(lines)):
        line, pull, blend = lines[at], pulls[at], blends[at]
        weights, average = table[WEIGHTS, line], table[AVERAGE, line]
        firsts, seconds = table[MOMENTUM, line], table[SQUARES, line]
        for unit in range(len(weights)):
            slope = gradient[at, unit] + pull * weights[unit]
            first = momentum * firsts[unit] + (1 - momentum) * slope
            second = decay * seconds[unit] + (1 - decay) * slope * slope
            firsts[unit] = first if abs(first) > _FADED else 0.0
            seconds[unit] = second if second > _FADED else 0.0
            weight = weights[unit] - rate * first / (math.sqrt(second) + epsilon)
            weights[unit] = weight if abs(weight) > _FADED else 0.0
            average[unit] += blend * (weight - average[unit])
