"""How well the learner predicts each row before learning it, beside a constant predictor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamopt.compiled import helper, strict_kernel
from streamopt.data.block import Floats
from streamopt.model.container import State
from streamopt.model.formulas import LOGISTIC, LossCode, logistic, pointwise, softmax
from streamopt.model.losses import Loss
from streamopt.online.boxes import bound, unbox
from streamopt.online.loops import span
from streamopt.online.rows import HUGE, TINY, Job, Places, row_of
from streamopt.vectors import Pointer, Vector, borrowed, load4, shifted, store, vector4

_FADING = 1 - 1 / 1000  # Recent means reach back about a thousand rows.
_HISTORY = 64  # windows that the drift detector looks back over
# In standard deviations of a window's loss: the rise that it ignores, and the sum that alarms it.
_SLACK, _THRESHOLD = 1.0, 6.5

# Sums of the weight, loss and metric and the baseline's loss and metric. Then the same, fading.
WEIGHT, LOSS, RECENT = 0, 1, 5
(
    ROWS, LEFT_OUT, ALARMS, LAST_ALARM, CLASSIFIES, LINK, TARGET_SUM, EXPOSURE,
    WINDOW_ROWS, WINDOW_WEIGHT, WINDOW_LOSS, WINDOWS, USUAL, WOBBLE, CONCERN, HISTORY,
) = range(2 * RECENT, 2 * RECENT + 16)  # fmt: skip
IDENTITY, LOGIT, LOG = range(3)
# For each class: its total weight, the baseline's loss (0 when stale) and metric, and scratch.
TOTAL, CLASS_FIELDS = 0, 4


@dataclass(frozen=True)
class Progress:
    """Means over the rows streamed so far, and over about the last thousand. NaN before any.

    The baseline always predicts the running mean, or the running class frequencies.
    """

    rows: int = 0
    metric_name: str = "mae"
    loss: float = math.nan
    metric: float = math.nan
    baseline_loss: float = math.nan
    baseline_metric: float = math.nan
    recent_loss: float = math.nan
    recent_metric: float = math.nan
    recent_baseline_loss: float = math.nan
    recent_baseline_metric: float = math.nan
    alarms: int = 0
    last_alarm_row: int | None = None


class _Tally(NamedTuple):
    """A monitor, as its kernel sees it."""

    values: Floats
    total: Floats
    guess_loss: Floats
    guess_metric: Floats
    losses: Floats
    signal: Floats
    classes: int


class Monitor:
    def __init__(self, loss: Loss) -> None:
        self.code, self.values = loss.code, np.zeros(HISTORY + _HISTORY)
        self.by_class = np.zeros((CLASS_FIELDS, 2))
        self.values[CLASSIFIES] = loss.classifies
        self.values[LINK] = ("identity", "logit", "log").index(loss.link)

    @property
    def progress(self) -> Progress:
        values = self.values.tolist()
        sums = values[:RECENT], values[RECENT : 2 * RECENT]
        means: Any = [
            part / own[WEIGHT] if own[WEIGHT] else math.nan for own in sums for part in own[1:]
        ]
        name = "accuracy" if values[CLASSIFIES] else "mae"
        alarms: Any = int(values[ALARMS]), int(values[LAST_ALARM]) or None
        return Progress(int(values[ROWS]), name, *means, *alarms)

    def bind(self, job: Job, signal: Floats | None) -> Callable[[], int]:
        """A call for `watch`. The drift detector reads `signal`, or else the rows' losses."""
        losses = np.empty(job.rows)
        signal = losses if signal is None else signal
        total, guess_loss, guess_metric, spare = self.by_class
        tally = _Tally(self.values, total, guess_loss, guess_metric, losses, signal, len(total))
        return bound(_watch, (job, tally, self.code), spare, np.zeros(1, np.int64))

    def watch(self, call: Callable[[], int]) -> None:
        """Count the rows in, and turn their scores into predictions in place."""
        while call():
            self._look_for_drift()

    def _look_for_drift(self) -> None:
        """river is slow to import and to call, so it is asked only when the loss looks raised."""
        from river.drift import PageHinkley

        detector = PageHinkley(min_instances=8, delta=_SLACK, threshold=_THRESHOLD, mode="up")
        for surprise in self.values[HISTORY:].tolist():
            detector.update(surprise)
            if detector.drift_detected:
                self.values[ALARMS] += 1
                self.values[LAST_ALARM] = self.values[ROWS]
                self.values[WINDOWS:] = 0.0
                return
        self.values[CONCERN] = _THRESHOLD

    def reorder_classes(self, sources: Sequence[int]) -> None:
        """Say which old class each class was, with -1 for a new one."""
        totals = np.append(self.by_class[TOTAL], 0.0)[list(sources)]
        self.by_class = np.zeros((CLASS_FIELDS, len(totals)))
        self.by_class[TOTAL] = totals

    def merge(self, others: Sequence["Monitor"], since: "Monitor | None") -> None:
        summed = [*range(RECENT), ROWS, LEFT_OUT, ALARMS, TARGET_SUM, EXPOSURE]
        recent = slice(RECENT, 2 * RECENT)
        self.values[recent] = np.mean([own.values[recent] for own in (self, *others)], axis=0)
        for other in others:
            self.values[summed] += other.values[summed] - (since.values[summed] if since else 0.0)
            self.by_class[TOTAL] += other.by_class[TOTAL] - (
                since.by_class[TOTAL] if since else 0.0
            )
            self.values[LAST_ALARM] = max(self.values[LAST_ALARM], other.values[LAST_ALARM])

    def to_state(self) -> State:
        return {"values": self.values.copy(), "by_class": self.by_class.copy()}

    def restore(self, state: State, classes: int) -> None:
        self.values[:] = state["values"]
        self.by_class = np.array(state["by_class"], float).reshape(CLASS_FIELDS, max(classes, 2))


@helper
def _judge_plain(targets: Pointer, scores: Pointer, losses: Pointer, count: int) -> None:
    """The logistic loss has a loop to itself, which the compiler vectorises."""
    for i in range(count):
        z = scores[i]
        losses[i], scores[i] = logistic(targets[i], z)[0], logistic(0.0, z)[1]


@helper
def _judge(
    values: Pointer, code: LossCode, y: float, row: Pointer, outputs: int, chances: Floats
) -> tuple[float, float]:
    """A row's loss and metric. Its scores become predictions."""
    if outputs == 1:
        z = row[0]
        row[0] = _expected(values, z)
        return pointwise(code, y, z)[0], 1.0 * ((z > 0) == (y > 0)) if values[CLASSIFIES] else abs(
            row[0] - y
        )
    best, loss = 0, 0.0
    for k in span(0, outputs):
        chances[k], best = row[k], k if row[k] > row[best] else best
        if code.kind != LOGISTIC:
            loss += pointwise(code, 1.0 * (k == y), row[k])[0]
    if code.kind == LOGISTIC:
        loss = softmax(chances, int(y), chances)
        for k in span(0, outputs):
            row[k] = chances[k]
    return loss, 1.0 * (best == y)


@helper
def _expected(values: Pointer, z: float) -> float:
    if values[LINK] == IDENTITY:
        return z
    return math.exp(z) if values[LINK] == LOG else 1 / (1 + math.exp(-z))


@helper
def _guess_classes(tally: _Tally, code: LossCode, outputs: int) -> None:
    """What predicting the class frequencies, or else the commonest class, costs for each class."""
    values, classes, weight, best = tally.values, tally.classes, 0.0, 0
    for k in span(0, classes):
        weight += tally.total[k]
        best = k if tally.total[k] > tally.total[best] else best
    prior = (weight + TINY) / (2 * values[ROWS] + 1)  # Half a row for each class.
    for k in span(0, classes):
        share = (tally.total[k] + prior) / (weight + classes * prior)
        z = math.log(share / (1 - share)) if values[LINK] == LOGIT else 2.0 * (k == best) - 1
        if code.kind == LOGISTIC:
            loss = -math.log(share)
        else:  # Against the rest, a wrong guess is wrong for two classes.
            loss = pointwise(code, 1.0 * (k > 0), z if k else -z)[0] * min(outputs, 2)
        tally.guess_loss[k], tally.guess_metric[k] = loss + TINY, k == best


@helper
def _guess_number(
    values: Pointer, code: LossCode, y: float, weight: float, offset: float
) -> tuple[float, float]:
    """The loss and error of predicting the mean so far, which then takes this row in."""
    mean = values[TARGET_SUM] / values[EXPOSURE] if values[EXPOSURE] > 0 else 0.0
    z, exposure = mean + offset, 1.0
    if values[LINK] == LOG:
        exposure = math.exp(min(offset, 200.0))
        z = offset + (math.log(mean + 0.5 / values[EXPOSURE]) if values[EXPOSURE] > 0 else 0.0)
    elif values[LINK] == LOGIT:
        share = min(max(mean, 1e-3), 1 - 1e-3)
        z = math.log(share / (1 - share))
    values[TARGET_SUM] += weight * (y - offset if values[LINK] == IDENTITY else y)
    values[EXPOSURE] += weight * exposure
    return min(pointwise(code, y, z)[0], HUGE * HUGE), min(abs(_expected(values, z) - y), HUGE)


@helper
def _close_window(values: Pointer) -> bool:
    """Note how surprising a window's loss is. True if recent windows give cause for concern."""
    # A cube root makes a mean of skewed losses close to normal.
    level = abs(values[WINDOW_LOSS] / (values[WINDOW_WEIGHT] + TINY)) ** (1 / 3)
    values[WINDOW_ROWS] = values[WINDOW_WEIGHT] = values[WINDOW_LOSS] = 0.0
    values[WINDOWS] += 1
    deviation, surprise = level - values[USUAL], 0.0
    if values[WINDOWS] > 8:
        wobble = values[WOBBLE] + 0.01 * values[USUAL] + TINY
        surprise = min(max(deviation / wobble, -4.0), 20.0)
        if abs(surprise) > 3:
            deviation = math.copysign(3 * wobble, deviation)
    values[USUAL] += deviation * max(2 / (values[WINDOWS] + 1), 0.02)
    if values[WINDOWS] > 2:  # For a normal variable, 1.25 mean deviations are a standard one.
        rate = max(2 / (values[WINDOWS] - 1), 0.02)
        values[WOBBLE] += (1.25 * abs(deviation) - values[WOBBLE]) * rate
    for j in span(HISTORY, HISTORY + _HISTORY - 1):
        values[j] = values[j + 1]
    values[HISTORY + _HISTORY - 1] = surprise
    values[CONCERN] = max(values[CONCERN] + surprise - _SLACK, 0.0)
    return bool(values[CONCERN] > _THRESHOLD)


@helper
def _count(values: Pointer, terms: Vector, weight: float, signal: float) -> bool:
    """Add a row's losses and metrics to the sums. True if that fills the window."""
    store(values, LOSS, load4(values, LOSS) + terms * weight)
    store(values, RECENT + LOSS, load4(values, RECENT + LOSS) * _FADING + terms * weight)
    values[WEIGHT] += weight
    values[RECENT + WEIGHT] = values[RECENT + WEIGHT] * _FADING + weight
    values[ROWS] += 1
    values[WINDOW_ROWS] += 1
    values[WINDOW_WEIGHT] += weight
    if weight > 0:  # One wild row is no drift.
        cap = 12 * values[USUAL] ** 3 if values[WINDOWS] > 4 and values[USUAL] > 0 else HUGE
        values[WINDOW_LOSS] += weight * min(signal, cap)
    # Windows lengthen with the stream, so that looking at them never costs much.
    return bool(values[WINDOW_ROWS] >= min(32 + values[ROWS] * (1 / 1024), 128.0))


@strict_kernel
def _watch(job_at: int, tally_at: int, code_at: int, chances: Floats, resume: Places) -> bool:
    """True if it stopped for the drift detector to look. The next call then goes on from there."""
    job, tally, code = unbox(job_at, Job), unbox(tally_at, _Tally), unbox(code_at, LossCode)
    values, chances, first = tally.values, borrowed(chances), resume[0]
    is_plain = code.kind == LOGISTIC and job.outputs == 1
    if is_plain and first == 0:
        _judge_plain(job.target, job.scores, tally.losses, job.rows)
    for i in span(first, job.rows):
        row, scores = row_of(job, i), shifted(job.scores, i * job.outputs)
        if is_plain:
            loss, metric = tally.losses[i], 1.0 * ((scores[0] > 0.5) == (row.y > 0))
        else:
            y = row.y if job.learned[i] else 0.0
            loss, metric = _judge(values, code, y, scores, job.outputs, chances)
        if not job.learned[i]:
            values[LEFT_OUT] += 1
            continue
        if values[CLASSIFIES]:
            if tally.guess_loss[0] == 0:
                _guess_classes(tally, code, job.outputs)
            label = int(row.y)
            base_loss, base_metric = tally.guess_loss[label], tally.guess_metric[label]
            tally.total[label] += row.weight
        else:
            base_loss, base_metric = _guess_number(values, code, row.y, row.weight, row.offset)
        tally.losses[i] = loss = min(loss, HUGE * HUGE)
        terms = vector4(loss, min(metric, HUGE), base_loss, base_metric)
        is_full = _count(values, terms, row.weight, tally.signal[i])
        if is_full or values[ROWS] < 32:
            tally.guess_loss[0] = 0.0
        if is_full and _close_window(values):
            resume[0] = i + 1
            return True
    resume[0] = 0
    return False
