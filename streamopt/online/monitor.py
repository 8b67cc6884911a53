"""How well the learner predicts each row before learning it, beside a constant predictor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamopt.compiled import helper, strict_kernel
from streamopt.data.block import Floats
from streamopt.model.container import State
from streamopt.model.formulas import LOGISTIC, LossCode, logistic, pointwise, softmax
from streamopt.model.losses import Loss
from streamopt.online.boxes import Box, Boxed, bound
from streamopt.online.loops import span
from streamopt.online.rows import HUGE, TINY, Flags, Rows, borrow, given_for
from streamopt.vectors import Pointer, borrowed, load4, pointer, shifted, store, vector4

_FADING = 1 - 1 / 1000  # Recent means reach back about a thousand rows.
_HISTORY = 64  # windows that the drift detector looks back over
# In standard deviations of a window's loss: the rise that it ignores, and the sum that alarms it.
_SLACK, _THRESHOLD = 1.0, 6.5

# Sums over all rows, and the same sums fading.
WEIGHT, LOSS, METRIC, BASE_LOSS, BASE_METRIC, RECENT = range(6)
(
    ROWS, LEFT_OUT, ALARMS, LAST_ALARM, CLASSIFIES, LINK, TARGET_SUM, EXPOSURE,
    WINDOW_ROWS, WINDOW_WEIGHT, WINDOW_LOSS, WINDOWS, USUAL, WOBBLE, CONCERN, HISTORY,
) = range(2 * RECENT, 2 * RECENT + 16)  # fmt: skip
IDENTITY, LOGIT, LOG = range(3)
# For each class: its total weight, and the loss and metric of the baseline on it (0 when stale).
TOTAL, GUESS_LOSS, GUESS_METRIC, SPARE = range(4)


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


class Monitor:
    def __init__(self, loss: Loss) -> None:
        self.code, self.values = loss.code, np.zeros(HISTORY + _HISTORY)
        self.by_class = np.zeros((SPARE + 1, 2))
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

    def watch(self, rows: Rows, scores: Floats, learned: Flags, signal: Floats | None) -> None:
        """Count the rows in, and turn their scores into predictions in place."""
        state, done = self._state(len(scores), signal), 0
        while (done := _watch(rows, scores, learned, *state, done)) < 0:
            done = -done
            self.look_for_drift()

    def watcher(
        self, rows: Rows, scores: Floats, learned: Flags, signal: Floats | None
    ) -> Callable[[], int]:
        """`watch`, bound to one row's buffers. A result below 0 calls for `look_for_drift`."""
        return bound(_watch, rows, scores, learned, *self._state(1, signal), 0)

    def _state(self, rows: int, signal: Floats | None) -> tuple[Any, ...]:
        losses = np.empty(rows)
        return self.code, self.values, self.by_class, losses, losses if signal is None else signal

    def look_for_drift(self) -> None:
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
        self.by_class = np.zeros((SPARE + 1, len(totals)))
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
        self.by_class = np.array(state["by_class"], float).reshape(SPARE + 1, max(classes, 2))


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
def _guess_classes(values: Pointer, code: LossCode, by_class: Floats, outputs: int) -> None:
    """What predicting the class frequencies, or else the commonest class, costs for each class."""
    classes, weight, best = by_class.shape[1], 0.0, 0
    for k in span(0, classes):
        weight += by_class[TOTAL, k]
        best = k if by_class[TOTAL, k] > by_class[TOTAL, best] else best
    prior = (weight + TINY) / (2 * values[ROWS] + 1)  # Half a row for each class.
    for k in span(0, classes):
        share = (by_class[TOTAL, k] + prior) / (weight + classes * prior)
        z = math.log(share / (1 - share)) if values[LINK] == LOGIT else 2.0 * (k == best) - 1
        if code.kind == LOGISTIC:
            loss = -math.log(share)
        else:  # Against the rest, a wrong guess is wrong for two classes.
            loss = pointwise(code, 1.0 * (k > 0), z if k else -z)[0] * min(outputs, 2)
        by_class[GUESS_LOSS, k], by_class[GUESS_METRIC, k] = loss + TINY, k == best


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


@Boxed
@strict_kernel
def _watch(box: Box) -> int:
    """Returns the number of rows, or minus the number done if the drift detector should look."""
    rows, scores, learned, code, state, by_class, losses, signal, first = box.contents
    rows, by_class = borrow(rows), borrowed(by_class)
    values, outputs, chances = pointer(state), scores.shape[1], by_class[SPARE]
    is_plain = code.kind == LOGISTIC and outputs == 1
    if is_plain and first == 0:
        _judge_plain(pointer(rows.target), pointer(scores), pointer(losses), len(scores))
    for i in span(first, len(scores)):
        y, weight, offset = given_for(rows, i)
        row = shifted(pointer(scores), i * outputs)
        if is_plain:
            loss, metric = losses[i], 1.0 * ((row[0] > 0.5) == (y > 0))
        else:
            loss, metric = _judge(values, code, y if learned[i] else 0.0, row, outputs, chances)
        if not learned[i]:
            values[LEFT_OUT] += 1
            continue
        if values[CLASSIFIES]:
            if by_class[GUESS_LOSS, 0] == 0:
                _guess_classes(values, code, by_class, outputs)
            base_loss, base_metric = by_class[GUESS_LOSS, int(y)], by_class[GUESS_METRIC, int(y)]
            by_class[TOTAL, int(y)] += weight
        else:
            base_loss, base_metric = _guess_number(values, code, y, weight, offset)
        losses[i] = loss = min(loss, HUGE * HUGE)
        terms = vector4(loss, min(metric, HUGE), base_loss, base_metric) * weight
        store(values, LOSS, load4(values, LOSS) + terms)
        store(values, RECENT + LOSS, load4(values, RECENT + LOSS) * _FADING + terms)
        values[WEIGHT] += weight
        values[RECENT + WEIGHT] = values[RECENT + WEIGHT] * _FADING + weight
        values[ROWS] += 1
        values[WINDOW_ROWS] += 1
        values[WINDOW_WEIGHT] += weight
        if weight > 0:  # One wild row is no drift.
            cap = 12 * values[USUAL] ** 3 if values[WINDOWS] > 4 and values[USUAL] > 0 else HUGE
            values[WINDOW_LOSS] += weight * min(signal[i], cap)
        # Windows lengthen with the stream, so that looking at them never costs much.
        is_full = values[WINDOW_ROWS] >= min(32 + values[ROWS] * (1 / 1024), 128.0)
        if is_full or values[ROWS] < 32:
            by_class[GUESS_LOSS, 0] = 0.0
        if is_full and _close_window(values):
            return -(i + 1)
    return len(scores)
