"""Running standardisation of the dense columns.

Slot 0 is the intercept and slot j + 1 is column j. Centres and scales stand still between
refreshes, which come at fixed row counts and whenever a value falls far outside what its column
has shown. So they never depend on where the stream was cut.

A column's scale is its mean squared deviation over its mean absolute one. That is near the
standard deviation for a bell curve, and near 1/2 for a 0/1 flag however rare it is, where the
standard deviation would blow a rare flag up.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamopt.compiled import helper
from streamopt.data.block import Floats
from streamopt.online.arrays import padded
from streamopt.online.loops import span
from streamopt.online.rows import HUGE, TINY, Flags, Places
from streamopt.vectors import (
    WIDE,
    Pointer,
    aligned,
    clip,
    enlarged,
    if_missing,
    load8,
    load_within,
    pointer,
    prefetch,
    shifted,
    store,
    total,
    zeros8,
)

# Rows of the table. A column reads (value - CENTRE) · INVERSE; INVERSE is 0 while it is constant.
# STILLNESS is near 1 for a column that has stayed near LATELY, although it does vary.
MEAN, CENTRE, INVERSE, LIMIT, COUNT, ABSOLUTE, SQUARE, STILLNESS, LATELY, DOUBT = range(10)
NEW_COUNT, NEW_SUM, NEW_ABSOLUTE, NEW_SQUARE, NEW_LOW, NEW_HIGH, COUNTERS = range(10, 17)
# Entries of the COUNTERS row.
MODE, SEEN, NEXT_REFRESH, VARYING = range(4)
CENTRED, SCALED, UNTOUCHED = range(3)
# Rows of the scratch table. After a refresh, old reading = RATIO · new reading + SHIFT, and RATIO
# is 0 for a column that has just begun to vary.
RAW, READING, RATIO, SHIFT, IS_INTERCEPT = range(5)

_TELLING_WINDOW, _LONGEST_WINDOW = 16, 256
_REACH = 10.0  # A value beyond this many scales from the mean brings on a refresh,
_WILD = 5.0  # and counts as no more than this many times that far.
_HIDDEN = 64.0  # A scale this many times a window's whole range hides the column.
_UNSEEN = -1.0  # A limit that any value exceeds.
_ROUNDING = 1e-11  # Relative differences below this are not variation.
_FARTHEST = 1e60
_ROWS_AHEAD = 12


class Scaler:
    def __init__(self, table: Floats) -> None:
        self.table = enlarged(table)
        self._allot_scratch()

    @staticmethod
    def start(intercept: bool, standardize: bool = True) -> "Scaler":
        table = np.zeros((COUNTERS + 1, WIDE))
        table[COUNTERS, MODE] = (CENTRED if intercept else SCALED) if standardize else UNTOUCHED
        _open_slots(table, 1)
        table[MEAN, 0] = table[INVERSE, 0] = float(intercept)
        return Scaler(table)

    @property
    def slots(self) -> int:
        return int(self.table.shape[1])

    @property
    def arrays(self) -> tuple[Floats, Floats]:
        """What `scales_of` takes."""
        return self.table, self.scratch

    def fills(self, columns: int) -> Floats:
        return padded(self.table[MEAN, 1:], columns)

    def widen(self, columns: int) -> None:
        if columns >= (old := self.slots):
            self.table = enlarged(self.table, COUNTERS + 1, (columns // WIDE + 1) * WIDE)
            _open_slots(self.table, old)
            self._allot_scratch()

    def adopt(self, mean: Floats, scale: Floats, count: Floats | float) -> None:
        """Take on statistics from elsewhere. A scale of 0 marks a constant column."""
        self.widen(len(mean))
        table, mode = self.table[:, 1 : len(mean) + 1], self.table[COUNTERS, MODE]
        table[NEW_COUNT:NEW_LOW] = 0.0
        table[MEAN], table[COUNT], table[ABSOLUTE], table[SQUARE] = mean, count, scale, scale**2
        limit = np.maximum(_REACH * scale, _ROUNDING * np.abs(mean) + TINY)
        table[LIMIT] = np.where(table[COUNT] > 0, limit, _UNSEEN)
        if mode != UNTOUCHED:
            table[CENTRE] = mean if mode == CENTRED else 0.0
            reach = np.hypot(scale, mean - table[CENTRE])
            table[INVERSE] = np.divide(1, reach, out=np.zeros(len(mean)), where=reach > TINY)
        self.table[COUNTERS, SEEN] = np.max(count, initial=0)
        self.table[COUNTERS, VARYING] = np.count_nonzero(table[INVERSE])

    def inherit(self, mean: Floats, scale: Floats, rows: float, coef: Floats) -> Flags:
        """Take on a model's statistics. Returns the columns that have a weight but no scale."""
        self.adopt(mean, scale, rows)
        inverse = self.table[INVERSE, 1 : len(mean) + 1]
        unscaled: Flags = coef[:, : len(mean)].any(axis=0) & (inverse == 0)
        inverse[unscaled] = 1.0
        return unscaled

    def pool_with(
        self, scalers: Sequence["Scaler"], columns: Sequence[Places]
    ) -> tuple["Scaler", list[tuple[Places, "Scaler"]]]:
        """The pool of scalers whose columns have those places among this one's.

        Also each one's slots here, and itself moved to them.
        """
        pairs = zip(scalers, columns, strict=True)
        slots = [np.append(0, places[: own.slots - 1] + 1) for own, places in pairs]
        moved = [own._rearranged(at, self.slots) for own, at in zip(scalers, slots, strict=True)]
        return Scaler.pooled(moved), list(zip(slots, moved, strict=True))

    def _rearranged(self, slots: Places, width: int) -> "Scaler":
        """With each of the first slots moved to its place among `width`."""
        table = np.zeros((COUNTERS + 1, width))
        table[COUNTERS, :WIDE] = self.table[COUNTERS, :WIDE]
        _open_slots(table, 1)
        table[:COUNTERS, slots] = self.table[:COUNTERS, : len(slots)]
        return Scaler(table)

    @staticmethod
    def pooled(scalers: Sequence["Scaler"]) -> "Scaler":
        tables = np.array([scaler.table[:, 1:] for scaler in scalers])
        counts = tables[:, COUNT]
        shares = counts / np.maximum(counts.sum(axis=0), TINY)
        mean = (shares * tables[:, MEAN]).sum(axis=0)
        apart = tables[:, MEAN] - mean
        square = (shares * (tables[:, SQUARE] + apart**2)).sum(axis=0)
        scale = square / (shares * np.hypot(tables[:, ABSOLUTE], apart)).sum(axis=0).clip(TINY)
        scale[scale <= _ROUNDING * np.abs(mean) + TINY] = 0.0
        pool = Scaler(scalers[0].table)
        pool.adopt(mean, scale, counts.max(axis=0))
        inverse = pool.table[INVERSE, 1:]
        np.copyto(inverse, tables[:, INVERSE].max(axis=0), where=inverse == 0)
        return pool

    def change_to(self, new: "Scaler") -> tuple[Floats, Floats]:
        """The ratios and shifts from another scaler's readings to this one's."""
        old, inverse = self.table[INVERSE], new.table[INVERSE]
        ratio = np.divide(old, inverse, out=np.ones(self.slots), where=old * inverse > 0)
        moved = (new.table[CENTRE] - self.table[CENTRE]) * (self.table[COUNT] > 0)
        return ratio, moved * inverse * ratio

    def freeze(self) -> None:
        self.table[LIMIT] = self.table[COUNTERS, NEXT_REFRESH] = np.inf

    def to_user_units(self, weights: Floats, columns: int) -> tuple[Floats, Floats]:
        """The coefficients and intercepts that these weights on the readings amount to."""
        coef = weights[..., 1 : columns + 1] * self.table[INVERSE, 1 : columns + 1]
        at_centre = weights[..., 0] * self.table[MEAN, 0]
        return coef, at_centre - (coef * self.table[CENTRE, 1 : columns + 1]).sum(axis=-1)

    def from_user_units(self, coef: Floats, intercept: Floats) -> Floats:
        columns = slice(1, coef.shape[-1] + 1)
        inverse = self.table[INVERSE, columns]
        weights = np.zeros((*coef.shape[:-1], self.slots))
        np.divide(coef, inverse, out=weights[..., columns], where=inverse > 0)
        weights[..., 0] = intercept + coef @ self.table[CENTRE, columns]
        return weights

    def _allot_scratch(self) -> None:
        self.scratch = aligned(IS_INTERCEPT + 1, self.slots)
        self.scratch[IS_INTERCEPT, 0] = 1.0


def _open_slots(table: Floats, first: int) -> None:
    table[LIMIT, first:] = _UNSEEN
    table[NEW_LOW, first:], table[NEW_HIGH, first:] = HUGE, -HUGE
    table[INVERSE, first:] = float(table[COUNTERS, MODE] == UNTOUCHED)


class Scales(NamedTuple):
    """A scaler, as kernels see it."""

    table: Pointer
    counters: Pointer
    raw: Pointer
    x: Pointer
    ratio: Pointer
    shift: Pointer
    is_intercept: Pointer
    slots: int


@helper
def scales_of(table: Floats, scratch: Floats) -> Scales:
    slots, start, work = table.shape[1], pointer(table), pointer(scratch)
    x, ratio = shifted(work, READING * slots), shifted(work, RATIO * slots)
    counters, shift = shifted(start, COUNTERS * slots), shifted(work, SHIFT * slots)
    return Scales(
        start, counters, work, x, ratio, shift, shifted(work, IS_INTERCEPT * slots), slots
    )


@helper
def fetch(scales: Scales, dense: Pointer, columns: int, i: int) -> None:
    # Even a load that is masked off altogether is slow from an address that holds nothing.
    row = shifted(dense, i * columns) if columns else scales.x
    for j in span(0, scales.slots, WIDE):  # The intercept and the padding read as missing.
        prefetch(row, _ROWS_AHEAD * columns + j)
        store(scales.raw, j, load_within(row, j - 1, columns))


@helper
def standardize(scales: Scales) -> bool:
    """Fill in the readings of the fetched row. True if a value is beyond its column's limit."""
    table, n = scales.table, scales.slots
    excess = zeros8()
    for j in span(0, n, WIDE):
        raw, mean = load8(scales.raw, j), load8(table, MEAN * n + j)
        centred = if_missing(raw, mean) - load8(table, CENTRE * n + j)
        store(scales.x, j, centred * load8(table, INVERSE * n + j))
        excess = max(excess, abs(raw - mean) - load8(table, LIMIT * n + j))
    return bool(total(excess) > 0)


@helper
def take_in(scales: Scales, restate: bool, every_column: bool) -> bool:
    """Count the fetched row in, and refresh if told to. False if the row is too extreme."""
    if restate and not _admit(scales):
        return False
    _observe(scales)
    if restate:
        _refresh(scales, every_column)
    return True


@helper
def _admit(scales: Scales) -> bool:
    """Make room for a column's first value or first change. False if the row is too extreme."""
    table, n = scales.table, scales.slots
    for j in span(1, n):
        if abs(scales.raw[j]) > HUGE or abs(scales.x[j]) > _FARTHEST:
            return False
    for j in span(1, n):
        deviation, limit = abs(scales.raw[j] - table[MEAN * n + j]), table[LIMIT * n + j]
        scales.ratio[j] = 1.0 if deviation > limit else 0.0  # Marks the columns to refresh.
        if deviation > limit:
            if limit == _UNSEEN:
                table[MEAN * n + j], table[LIMIT * n + j] = scales.raw[j], 0.0
            elif table[ABSOLUTE * n + j] == 0:
                table[LIMIT * n + j] = deviation
            else:  # If such values keep coming, the old statistics soon fade.
                table[COUNT * n + j] *= 0.9
                table[LIMIT * n + j] = min(deviation, _WILD * limit)
    return True


@helper
def _observe(scales: Scales) -> None:
    table, n = scales.table, scales.slots
    for j in span(0, n, WIDE):
        at, raw = shifted(table, j), load8(scales.raw, j)
        clipped = clip(raw - load8(at, MEAN * n), load8(at, LIMIT * n))
        deviation = if_missing(clipped, 0.0)
        store(at, NEW_COUNT * n, load8(at, NEW_COUNT * n) + if_missing(raw * 0.0 + 1.0, 0.0))
        store(at, NEW_SUM * n, load8(at, NEW_SUM * n) + deviation)
        store(at, NEW_ABSOLUTE * n, load8(at, NEW_ABSOLUTE * n) + abs(deviation))
        store(at, NEW_SQUARE * n, load8(at, NEW_SQUARE * n) + deviation * deviation)
        # Adding zero keeps these from becoming masked stores, which are slow on AMD processors.
        store(at, NEW_LOW * n, min(load8(at, NEW_LOW * n) + 0.0, raw))
        store(at, NEW_HIGH * n, max(load8(at, NEW_HIGH * n) + 0.0, raw))
    scales.counters[SEEN] += 1


@helper
def is_due(scales: Scales) -> bool:
    return bool(scales.counters[SEEN] >= scales.counters[NEXT_REFRESH])


@helper
def _refresh(scales: Scales, every_column: bool) -> None:
    """Bring all columns up to date, or those that `_admit` marked, and say how readings changed."""
    table, counters, n = scales.table, scales.counters, scales.slots
    for j in span(1, n):
        column = shifted(table, j)
        wanted = (every_column or scales.ratio[j] > 0) and column[NEW_COUNT * n] > 0
        scales.ratio[j], scales.shift[j] = 1.0, 0.0
        if not wanted:
            continue
        new, extent = column[NEW_COUNT * n], column[NEW_HIGH * n] - column[NEW_LOW * n]
        local = column[MEAN * n] + column[NEW_SUM * n] / new
        scale = _fold_window(column, n)
        centre = column[MEAN * n] if counters[MODE] == CENTRED else 0.0
        reach = math.sqrt(scale * scale + (column[MEAN * n] - centre) ** 2)
        if counters[MODE] == UNTOUCHED:
            continue
        if reach > TINY:
            old = column[INVERSE * n]
            scales.ratio[j] = old * reach
            scales.shift[j] = (centre - column[CENTRE * n]) * (old if old > 0 else 1 / reach)
            column[INVERSE * n] = 1 / reach
            counters[VARYING] += old == 0
            if new >= 4 * _TELLING_WINDOW and counters[MODE] == CENTRED:
                is_rare = scale > 3 * column[ABSOLUTE * n]  # Such a flag is still by nature.
                column[STILLNESS * n] = 0.0 if is_rare else max(1 - 2 * extent / reach, 0.0)
                column[LATELY * n] = local
        column[CENTRE * n] = centre
    if every_column:
        counters[NEXT_REFRESH] = counters[SEEN] + min(counters[SEEN] // 8, _LONGEST_WINDOW)


@helper
def _fold_window(column: Pointer, n: int) -> float:
    """Add the rows since the last refresh to a column's statistics, and return its scale."""
    new, low, high = column[NEW_COUNT * n], column[NEW_LOW * n], column[NEW_HIGH * n]
    old = column[COUNT * n]
    count = old + new
    mean = column[MEAN * n] + column[NEW_SUM * n] / count
    absolute = (column[ABSOLUTE * n] * old + column[NEW_ABSOLUTE * n]) / count
    square = (column[SQUARE * n] * old + column[NEW_SQUARE * n]) / count
    scale = square / absolute if absolute > 0 else 0.0
    least = _ROUNDING * abs(mean) + TINY
    is_hidden = 4 * least < high - low < scale / (_HIDDEN + column[DOUBT * n])
    if new >= _TELLING_WINDOW and scale > 8 * absolute and is_hidden:
        # A few wild values set the scale, and it hides how the column varies now: start afresh.
        # If they come back they belong to the column, so each fresh start makes the next harder.
        column[DOUBT * n] = _HIDDEN * (_HIDDEN + column[DOUBT * n])
        count, mean, scale = new, (low + high) / 2, (high - low) / 4
        absolute, square = scale, scale * scale
    if scale <= least and column[ABSOLUTE * n] == 0:
        scale = absolute = square = 0.0
    column[COUNT * n], column[MEAN * n] = count, mean
    column[ABSOLUTE * n], column[SQUARE * n] = absolute, square
    column[LIMIT * n] = max(_REACH * scale, least)
    for row in span(NEW_COUNT, NEW_LOW):
        column[row * n] = 0.0
    column[NEW_LOW * n], column[NEW_HIGH * n] = HUGE, -HUGE
    return float(scale)
