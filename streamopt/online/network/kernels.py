"""The loops of a mini-batch that BLAS does not cover."""

import math

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import strict_kernel
from streamopt.data.block import Floats
from streamopt.online.boxes import unbox
from streamopt.online.rows import HUGE, Job, Rows, is_usable, row_of
from streamopt.online.scaling import fetch, is_due, scales_of, standardize, take_in
from streamopt.vectors import pointer

# The planes of a table of parameters. Predictions use the average.
WEIGHTS, AVERAGE, MOMENTUM, SQUARES = range(4)
_FADED = 1e-100  # Left to decay, a dead unit's moments would become subnormal, which is slow.


@strict_kernel
def mark_usable(job_at: int) -> None:
    job = unbox(job_at, Job)
    for i in range(job.rows):
        row, excessive = row_of(job, i), 0
        for j in range(job.columns):
            excessive += abs(job.dense[i * job.columns + j]) > HUGE
        for at in range(row.entries):
            excessive += abs(row.values[at]) > HUGE
        job.learned[i] = is_usable(row) and excessive == 0


@strict_kernel
def observe_rows(dense: Floats, table: Floats, scratch: Floats) -> None:
    """Add the dense columns to a scaler's statistics."""
    scales = scales_of(table, scratch)
    for i in range(len(dense)):
        fetch(scales, pointer(dense), dense.shape[1], i)
        take_in(scales, standardize(scales) or is_due(scales), is_due(scales))


@strict_kernel
def read_rows(
    dense: Floats, table: Floats, scratch: Floats, reach: float, readings: Floats
) -> None:
    """Standardise the dense columns, to no farther from zero than `reach`."""
    scales = scales_of(table, scratch)
    for i in range(len(dense)):
        fetch(scales, pointer(dense), dense.shape[1], i)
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
