"""The loop over rows."""

import math

from streamopt.compiled import helper, strict_kernel
from streamopt.data.block import Floats
from streamopt.model.formulas import LOGISTIC, LossCode
from streamopt.online.auto.adapting import match_drift, sharpen
from streamopt.online.auto.judging import assess, plan_step, retrust, temper, weigh
from streamopt.online.auto.layout import (
    AMOUNTS,
    CLASSES,
    CLOCK,
    FAMILY,
    FILTERS,
    FORGET,
    L1,
    L2,
    LAST_SEEN,
    LOSS,
    SCORE,
    SLOPE,
    SLOW,
    SPREAD,
    STEPS,
    STIFFNESS,
    TEMPER,
    WORK,
    Bank,
    Extras,
    covariance_of,
    dense_of,
)
from streamopt.online.auto.upkeep import (
    drop_covariances,
    follow_scaler,
    largest_stretch,
    pull_covered,
    stretch_sparse,
)
from streamopt.online.auto.weights import (
    find_gain,
    penalize_dense,
    penalize_sparse,
    score,
    update_dense,
    update_sparse,
)
from streamopt.online.boxes import unbox
from streamopt.online.loops import span
from streamopt.online.rows import HUGE, Job, Row, is_usable, row_of
from streamopt.online.scaling import (
    VARYING,
    Scales,
    fetch,
    is_due,
    scales_of,
    standardize,
    take_in,
)
from streamopt.vectors import Pointer, borrowed, load4, shifted, store, total, vector4


@helper
def _start_at_target(bank: Bank, scales: Scales, y: float, offset: float) -> None:
    """The first target says where the intercept should start, however far from zero that is."""
    family = bank.values[FAMILY]
    if family != CLASSES:
        level = y if family == AMOUNTS else math.log(abs(y) + 0.5)
        for member in span(0, FILTERS):
            dense_of(bank, 0, member)[0] = (level - offset) * scales.x[0]


@helper
def _prepare(
    bank: Bank, x: Pointer, code: LossCode, row: Row, chances: Floats, extras: Extras
) -> bool:
    """Find a scored row's gains and slopes. False if a step on them would not be finite."""
    for k in span(0, bank.outputs):
        work = shifted(bank.work, k * WORK)
        store(work, SCORE, load4(work, SCORE) * load4(bank.values, TEMPER) + row.offset)
        spread = find_gain(bank, x, k)
        if spread < 0:
            drop_covariances(bank, k)
        store(work, SPREAD, load4(work, SPREAD) + vector4(abs(spread), 0.0, 0.0, 0.0))
    assess(bank, code, row.y, chances, extras)
    size = abs(load4(bank.work, LOSS))
    for k in span(0, bank.outputs):
        work = shifted(bank.work, k * WORK)
        size = size + abs(load4(work, SLOPE)) + load4(work, SPREAD) * load4(work, STIFFNESS)
    if total(size) < math.inf:
        return True
    for k in span(0, bank.outputs):  # The pending correction has been made.
        for j in span(0, bank.covered):
            covariance_of(bank, k)[1][j] = 0.0
    return False


@helper
def _update(bank: Bank, scales: Scales, code: LossCode, row: Row, extras: Extras) -> None:
    tempering, varying = temper(bank), scales.counters[VARYING]
    share, evidence = weigh(bank, row.y, row.weight)
    is_penalized = bank.values[L1] + bank.values[L2] > 0
    match_drift(bank)
    if code.kind == LOGISTIC and not is_penalized:
        sharpen(bank, row.offset, share)
    drift_share = 1 / max(varying + row.entries, 1.0)
    bank.values[CLOCK] += evidence
    for k in span(0, bank.outputs):
        plan_step(bank, k, tempering, evidence)
        update_dense(bank, scales, k, drift_share)
        update_sparse(bank, row, k, drift_share)
        if extras is not None and is_penalized:
            penalize_sparse(bank, row, k)
            penalize_dense(bank, scales, k, evidence)
            if bank.values[L1] > 0:
                pull_covered(bank, scales, k)
    for entry in span(0, row.entries):
        if row.values[entry] != 0:
            bank.sparse[row.indices[entry] * bank.record + LAST_SEEN] = bank.values[CLOCK]
    retrust(bank, tempering, share, varying + 1)


@strict_kernel
def learn_rows(
    job_at: int,
    bank_at: int,
    code_at: int,
    table: Floats,
    scratch: Floats,
    chances: Floats,
    extras: Extras,
) -> int:
    """Score each row and then learn it. Returns the number of rows, which is all of them."""
    job, bank, code = unbox(job_at, Job), unbox(bank_at, Bank), unbox(code_at, LossCode)
    chances, scales = borrowed(chances), scales_of(table, scratch)
    for i in span(0, job.rows):
        row, scores = row_of(job, i), shifted(job.scores, i * bank.outputs)
        fetch(scales, job.dense, job.columns, i)
        unusual, stretch = standardize(scales), largest_stretch(bank, row)
        job.learned[i] = usable = is_usable(row) and stretch <= HUGE
        regular, passes = is_due(scales), not usable or row.weight == 0
        restate = unusual or regular or bank.values[FORGET] > 0
        # Upkeep may move the weights, so such a row is scored before it.
        early = restate or stretch > 2 or passes
        if early:
            for k in span(0, bank.outputs):  # A literal False would compile `score` a second time.
                scores[k] = score(bank, scales.x, row, k, not early)
            if passes:
                continue
        if not take_in(scales, restate, regular):
            job.learned[i] = False
            continue
        if stretch > 2:
            stretch_sparse(bank, row)
        if restate:
            follow_scaler(bank, scales, regular)
            standardize(scales)
            if bank.values[STEPS] == 0:
                _start_at_target(bank, scales, row.y, row.offset)
        for k in span(0, bank.outputs):
            blended = score(bank, scales.x, row, k, not passes)
            if not early:
                scores[k] = blended
        job.learned[i] = is_finite = _prepare(bank, scales.x, code, row, chances, extras)
        if is_finite:
            _update(bank, scales, code, row, extras)
        # The blend recovers from a change too soon for its loss to show it. The slow filter's does.
        bank.drift_signal[i] = bank.work[LOSS + SLOW]
    return int(job.rows)
