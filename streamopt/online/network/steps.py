"""One step of Adam on a mini-batch, and how large batches and steps are."""

import math
from dataclasses import dataclass

import numpy as np

from streamopt.data.block import Floats
from streamopt.model import backpropagation
from streamopt.model.network import Layer
from streamopt.online.network import kernels
from streamopt.online.network.kernels import AVERAGE, WEIGHTS
from streamopt.online.network.parameters import LAST_STEP, SCALE, Parameters
from streamopt.online.optimizers import SCHEDULE_POWERS, Adam
from streamopt.online.rows import HUGE, Rows
from streamopt.online.scaling import INVERSE

LARGEST_BATCH = 128
_ROWS_BEFORE_DRAWING = 8  # By then the columns have scales to draw weights for.
_RATE = 0.1  # Over the square root of a layer's number of inputs.
_SLOWEST_BLEND = 0.01
_SHORTEST_MEMORY, _LONGEST_MEMORY = 256.0, 65_536.0
# The memory's relative change for a lag of the usual size. The average is worse as soon as the
# slope toward it is only a little downhill, since the loss curves upward on the way.
_MEMORY_STEP, _CURVE = 0.3, 0.1
_SPIKE = 10.0  # No batch's slopes count as more than this many times the usual ones.


@dataclass
class Counters:
    rows: float = 0.0
    steps: float = 0.0
    inherited_steps: float = 0.0  # what the rows of a model that was taken over are worth
    mean_weight: float = 0.0
    usual_slope: float = 1.0
    entries_per_row: float = 0.0
    memory: float = _LONGEST_MEMORY  # how many rows back the stream still looks the same
    usual_lag: float = 0.0


def batch_size(optimizer: Adam, counters: Counters) -> int:
    """Small batches learn quickly at first. Large ones are steadier, and cheaper by the row."""
    if optimizer.batch_size is not None:
        return int(optimizer.batch_size)
    rows = int(min(counters.rows, counters.memory))
    return min(1 << max(rows.bit_length() // 2 - 1, 0), LARGEST_BATCH)


def learn(parameters: Parameters, counters: Counters, rows: Rows, adam: Adam, l2: float) -> bool:
    """False, with no weight moved, if the weights have diverged."""
    count, is_drawn = len(rows.dense), counters.rows >= _ROWS_BEFORE_DRAWING
    rows = parameters.observe(rows)
    counters.rows += count
    share = max(count / counters.rows, 0.01) if counters.mean_weight else 1.0
    counters.mean_weight += share * (rows.weights.mean() - counters.mean_weight)
    counters.entries_per_row += share * (len(rows.values) / count - counters.entries_per_row)
    if counters.rows < _ROWS_BEFORE_DRAWING:
        return True
    if not is_drawn:
        parameters.draw(counters.entries_per_row)
    readings = np.empty(rows.dense.shape)
    *hidden, raw = parameters.forward(rows, readings, WEIGHTS)
    if not np.abs(raw).max() < HUGE * HUGE:
        return False
    unit = parameters.level_and_unit()[1] or 1.0
    slope_unit = backpropagation.slope_unit(parameters.loss, unit)
    _, slopes = backpropagation.losses_and_slopes(parameters.loss, rows.target, raw)
    slopes = _tamed(slopes * (rows.weights / counters.mean_weight / slope_unit)[:, None], counters)
    found = parameters.network.backward(hidden, slopes / count, parameters.layers(WEIGHTS))
    gradient = [np.empty(table.shape[1:]) for table in parameters.tables]
    layers = [Layer(table[1:], table[0]) for table in gradient]
    backpropagation.fill_gradient(layers, [readings, *hidden], found)
    counters.steps += 1
    _match_memory(parameters, counters, gradient)
    step = _Step(parameters, counters, adam, l2 / (unit * slope_unit))
    step.move_layers(gradient, unit)
    if len(rows.values):
        step.move_sparse(rows, np.asarray(found[0], float))
    return True


def _match_memory(parameters: Parameters, counters: Counters, gradient: list[Floats]) -> None:
    """Shorten the memory while the loss rises toward the average weights, or else lengthen it.

    On a steady stream the newest weights are only noisier. Under drift they are ahead.
    """
    pairs = zip(gradient, parameters.tables, strict=True)
    lag = sum(float(np.vdot(slopes, table[AVERAGE] - table[WEIGHTS])) for slopes, table in pairs)
    counters.usual_lag += (abs(lag) - counters.usual_lag) / min(counters.steps, 20)
    if counters.usual_lag > 0:
        memory = counters.memory * math.exp(-_MEMORY_STEP * (lag / counters.usual_lag + _CURVE))
        counters.memory = min(max(memory, _SHORTEST_MEMORY), _LONGEST_MEMORY)


def _tamed(slopes: Floats, counters: Counters) -> Floats:
    """Adam remembers one wild batch for thousands of steps, and barely moves meanwhile."""
    slopes = np.fmax(np.fmin(slopes, HUGE), -HUGE)
    size = math.sqrt(np.vdot(slopes, slopes) / len(slopes))
    kept = min(size, _SPIKE * max(counters.usual_slope, 1.0))
    counters.usual_slope += (kept - counters.usual_slope) / min(counters.steps + 1, 20)
    return slopes if kept == size else slopes * (kept / size)


@dataclass(frozen=True)
class _Step:
    parameters: Parameters
    counters: Counters
    adam: Adam
    pull: float  # the penalty on a weight in the user's units, in the units of the gradient

    @property
    def blend(self) -> float:
        """The newest weights' share in an average over the last tenth of the steps, at most."""
        counters = self.counters
        least: float = _SLOWEST_BLEND * (_LONGEST_MEMORY / counters.memory) ** 0.75
        return max(10 / (counters.inherited_steps + counters.steps + 9), least)

    def settings(self, layer: int) -> tuple[float, float, float, float]:
        adam, counters, steps = self.adam, self.counters, self.counters.steps
        inputs = self.parameters.tables[layer].shape[1] + (layer == 0) * counters.entries_per_row
        rate = adam.rate or _RATE / math.sqrt(inputs)
        if counters.inherited_steps:  # Adam's first steps go by signs alone, which would do harm.
            rate *= min(steps / 100, 1.0)
        rate /= (1 + (steps - 1) / adam.horizon) ** SCHEDULE_POWERS[adam.schedule]
        correction = math.sqrt(1 - adam.decay**steps)
        rate *= correction / (1 - adam.momentum**steps)
        return rate, float(adam.momentum), float(adam.decay), adam.epsilon * correction

    def move_layers(self, gradient: list[Floats], unit: float) -> None:
        for layer, table in enumerate(self.parameters.tables):
            lines = table.shape[1]
            pulls = np.full(lines, self.pull * (unit**2 if layer == len(gradient) - 1 else 1.0))
            if layer == 0:
                pulls *= self.parameters.columns.table[INVERSE, :lines] ** 2
            pulls[0] = 0.0
            changes = gradient[layer], pulls, np.full(lines, self.blend)
            kernels.adam(table, np.arange(lines), *changes, self.settings(layer))

    def move_sparse(self, rows: Rows, slopes: Floats) -> None:
        """Only the features in the batch move, making up for the steps that they sat out."""
        marks, steps = self.parameters.marks, self.counters.steps
        lines, places = np.unique(rows.indices, return_inverse=True)
        gradient = np.zeros((len(lines), slopes.shape[1]))
        entries = rows.starts.astype(np.int32), places.astype(np.int32)
        readings = rows.values / marks[SCALE, rows.indices]
        backpropagation.add_sparse_gradient(gradient, *entries, readings, slopes)
        waited = np.maximum(steps - marks[LAST_STEP, lines], 1.0)
        marks[LAST_STEP, lines] = steps
        pulls = self.pull * waited / marks[SCALE, lines] ** 2
        changes = gradient, pulls, 1 - (1 - self.blend) ** waited, self.settings(0)
        kernels.adam(self.parameters.sparse, lines.astype(np.int64), *changes)
