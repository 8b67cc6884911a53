"""The loop over rows."""

import math

from streamopt.compiled import helper, strict_kernel
from streamopt.data.block import Floats
from streamopt.model.formulas import LossCode
from streamopt.online.auto.judging import assess, plan_step, retrust, temper, weigh
from streamopt.online.auto.layout import (
    AMOUNTS,
    BLEND,
    CLASSES,
    CLOCK,
    FAMILY,
    FILTERS,
    FORGET,
    L1,
    L2,
    LOSS,
    SCORE,
    SLOPE,
    SPREAD,
    STEADY_FILTERS,
    STEPS,
    STIFFNESS,
    TEMPER,
    WORK,
    Bank,
    bank_of,
    covariance_of,
    dense_of,
)
from streamopt.online.auto.upkeep import (
    drop_covariances,
    follow_scaler,
    largest_stretch,
    prefetch_records,
    pull_covered,
    stretch_sparse,
)
from streamopt.online.auto.weights import (
    find_gain,
    penalize_dense,
    predict,
    score_dense,
    score_sparse,
    update_dense,
    update_sparse,
)
from streamopt.online.boxes import Box, Boxed
from streamopt.online.loops import span
from streamopt.online.rows import HUGE, Rows, borrow, entries_of, given_for, is_usable
from streamopt.online.scaling import (
    VARYING,
    Scales,
    admit,
    fetch,
    is_due,
    observe,
    refresh,
    scales_of,
    standardize,
)
from streamopt.vectors import borrowed, load4, shifted, store, total, vector4


@helper
def _start_at_target(bank: Bank, scales: Scales, y: float, offset: float) -> None:
    """The first target says where the intercept should start, however far from zero that is."""
    family = bank.values[FAMILY]
    if family != CLASSES:
        level = y if family == AMOUNTS else math.log(abs(y) + 0.5)
        for member in span(0, FILTERS):
            dense_of(bank, 0, member)[0] = (level - offset) * scales.x[0]


@helper
def _update(
    bank: Bank, scales: Scales, code: LossCode, rows: Rows, i: int, chances: Floats
) -> bool:
    """Learn a scored row. False, with no weight moved, if its update would not be finite."""
    y, weight, offset = given_for(rows, i)
    first, last = entries_of(rows, i)
    for k in span(0, bank.outputs):
        at = k * WORK + SCORE
        store(bank.work, at, load4(bank.work, at) * load4(bank.values, TEMPER) + offset)
    for k in span(0, bank.outputs):
        work = shifted(bank.work, k * WORK)
        spread = find_gain(bank, scales.x, k, rows.dense.shape[1] + 1)
        if spread < 0:
            drop_covariances(bank, k)
        store(work, SPREAD, load4(work, SPREAD) + vector4(abs(spread), 0.0, 0.0, 0.0))
    assess(bank, code, y, chances)
    tempering = temper(bank)
    size = abs(load4(bank.work, LOSS))
    for k in span(0, bank.outputs):
        work = shifted(bank.work, k * WORK)
        size = size + abs(load4(work, SLOPE)) + load4(work, SPREAD) * load4(work, STIFFNESS)
    if not total(size) < math.inf:
        for k in span(0, bank.outputs):  # The pending correction has been made.
            for j in span(0, bank.covered):
                covariance_of(bank, k)[1][j] = 0.0
        return False
    share, evidence = weigh(bank, y, weight)
    varying = scales.counters[VARYING]
    drift_share = 1 / max(varying + (last - first), 1.0)
    for k in span(0, bank.outputs):
        plan_step(bank, k, tempering, evidence)
    bank.values[CLOCK] += evidence
    for k in span(0, bank.outputs):
        update_dense(bank, scales, k, drift_share)
        if last > first:
            update_sparse(bank, rows, first, last, k, drift_share)
        if bank.values[L1] > 0 or bank.values[L2] > 0:
            penalize_dense(bank, scales, k, evidence)
        if bank.values[L1] > 0:
            pull_covered(bank, scales, k)
    retrust(bank, tempering, share, varying + 1)
    return True


@Boxed
@strict_kernel
def learn_rows(box: Box) -> int:
    """Score each row and then learn it. Returns the number of rows, which is all of them."""
    rows, scores, learned, code, table, scratch, state, work, chances, drift_signal = box.contents
    values, dense, covariance, marks, sparse = state
    rows, chances, scales = borrow(rows), borrowed(chances), scales_of(table, scratch)
    bank = bank_of(values, dense, covariance, marks, sparse, work)
    for i in span(0, len(scores)):
        y, weight, offset = given_for(rows, i)
        first, last = entries_of(rows, i)
        fetch(scales, rows, i)
        prefetch_records(bank, rows, first, last)
        unusual, stretch = standardize(scales), largest_stretch(bank, rows, first, last)
        learned[i] = is_usable(y, weight, offset) and stretch <= HUGE
        regular = is_due(scales)
        restate = unusual or regular or values[FORGET] > 0
        # Upkeep may move the weights, so such a row is scored before it.
        early = restate or stretch > 2 or not learned[i] or weight == 0
        if early:
            for k in span(0, bank.outputs):
                scores[i, k] = predict(bank, scales.x, rows, first, last, k) + offset
            if not learned[i] or weight == 0:
                continue
            if restate and not admit(scales):
                learned[i] = False
                continue
            stretch_sparse(bank, rows, first, last)
        observe(scales)
        if restate:
            refresh(scales, regular)
            follow_scaler(bank, scales, regular)
            standardize(scales)
            if values[STEPS] == 0:
                _start_at_target(bank, scales, y, offset)
        for k in span(0, bank.outputs):
            score_dense(bank, scales.x, k)
            if last > first:
                score_sparse(bank, rows, first, last, k)
            if not early:
                blended = total(load4(bank.work, k * WORK + SCORE) * load4(bank.values, BLEND))
                scores[i, k] = blended + offset
        learned[i] = _update(bank, scales, code, rows, i, chances)
        # The blend recovers from a change too soon for its loss to show it. The slow filter's does.
        drift_signal[i] = bank.work[LOSS + STEADY_FILTERS]
    return len(scores)
