"""A network as an update rule.

Mini-batches end at fixed counts of rows, and rows that do not fill one yet wait in the state. So
nothing depends on where the stream was cut.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from streamopt.blas import SERIAL_BLAS
from streamopt.data.block import Floats
from streamopt.model import Model, Network
from streamopt.model.container import State
from streamopt.model.scaling import Scaling
from streamopt.online.boxes import bound
from streamopt.online.network import batches, steps
from streamopt.online.network.kernels import AVERAGE, MOMENTUM, SQUARES, WEIGHTS, mark_usable
from streamopt.online.network.parameters import PREDICTING, Parameters
from streamopt.online.optimizers import Adam
from streamopt.online.rows import Flags, Rows, frozen, job_of
from streamopt.online.rule import Objective, Part, rows_behind

_SIGNED = [WEIGHTS, AVERAGE, MOMENTUM]
SHARED_ROWS = 100


class NetworkRule:
    def __init__(self, objective: Objective, network: Network, adam: Adam) -> None:
        self.objective, self.adam = objective, adam
        self.own, self.counters = Parameters(network, objective.loss), steps.Counters()
        self.waiting = batches.no_rows(0)

    @property
    def outputs(self) -> int:
        return self.own.outputs

    def take_over(self, model: Model, dense: int) -> None:
        self.own.take_over(model, dense)
        self.widen(dense, 0)
        rows = rows_behind(model) or (
            model.scaling.weight if model.scaling else steps.LARGEST_BATCH
        )
        self.counters.rows, self.counters.inherited_steps = rows, rows

    def widen(self, dense: int, sparse: int) -> None:
        self.own.widen(dense, sparse)
        if self.waiting.dense.shape[1] < self.own.dense_width:
            self.waiting = batches.completed(self.waiting, self.own.dense_width)

    def bind(self, rows: Rows, scores: Floats, learned: Flags) -> Callable[[], int]:
        return partial(self._run, rows, scores, learned)

    def _run(self, rows: Rows, scores: Floats, learned: Flags) -> int:
        rows = batches.completed(rows, self.own.dense_width)
        bound(mark_usable, (job_of(rows, scores, learned),))()
        counts = learned & (rows.weights > 0)
        counted, passing, done = np.flatnonzero(counts), np.flatnonzero(~counts), 0
        # Products this small gain nothing from threads, and their bits could depend on them.
        with SERIAL_BLAS, np.errstate(all="ignore"):
            while len(counted) or len(passing):
                size, held = steps.batch_size(self.adam, self.counters), len(self.waiting.dense)
                tile = min(size, steps.LARGEST_BATCH)
                room = max(min(size - held, tile - held % tile), 1)
                chosen, counted = counted[:room], counted[room:]
                done = chosen[-1] + 1 if len(chosen) == room else len(scores)
                before, passing = np.split(passing, [passing.searchsorted(done)])
                for start in range(0, len(before), steps.LARGEST_BATCH):
                    some = before[start : start + steps.LARGEST_BATCH]
                    scores[some] = self._score(batches.taken(rows, some), 0, len(some))
                if len(chosen):
                    piece = batches.taken(rows, chosen)
                    scores[chosen] = self._score(piece, held % tile, tile)
                    self.waiting = batches.joined(self.waiting, piece)
                if held + len(chosen) >= size and not self._learn_waiting():
                    return int(done) - 1
        return len(scores)

    def _score(self, rows: Rows, first: int, tile: int) -> Floats:
        """A row gets the same bits from BLAS only at the same place in a product of one shape."""
        return self.own.forward(rows, np.zeros((tile, self.own.dense_width)), AVERAGE, first)[-1]

    def _learn_waiting(self) -> bool:
        rows, self.waiting = self.waiting, batches.no_rows(self.own.dense_width)
        return steps.learn(self.own, self.counters, rows, self.adam, self.objective.l2)

    def parameters(self, dense: int, sparse: int) -> tuple[Floats, Floats]:
        coef, intercept = self.own.to_user(dense, sparse)
        return coef[None], intercept

    def fills(self, dense: int) -> Floats:
        return self.own.columns.fills(dense)

    def curvature(self, dense: int, sparse: int, mean_loss: float) -> None:
        return None

    def scaling(self, dense: int, sparse: int) -> Scaling:
        return self.own.scaling(dense, sparse, self.counters.rows)

    def flip(self) -> None:
        self.own.tables[-1][_SIGNED] *= -1
        self.waiting = self.waiting._replace(target=frozen(1 - self.waiting.target))

    def add_class(self, place: int) -> None:
        table, target = self.own.tables[-1], self.waiting.target
        is_softmax = self.objective.loss.link == "logit"
        if self.outputs == 1:  # The odds between two classes become a score for each.
            table = table.repeat(2, axis=2)
            table[_SIGNED] *= np.array([-1, 1]) / (2 if is_softmax else 1)
        new = np.zeros(table.shape[:2])
        new[SQUARES] = table[SQUARES].mean(axis=1)
        if is_softmax:
            new[PREDICTING] = table[PREDICTING].mean(axis=2)
        new[PREDICTING, 0] -= math.log1p(self.counters.rows) / 2 if is_softmax else 1.0
        self.own.tables[-1] = np.ascontiguousarray(np.insert(table, place, new, axis=2))
        self.waiting = self.waiting._replace(target=frozen(target + (target >= place)))

    def merge(self, parts: Sequence[Part["NetworkRule"]], since: "NetworkRule | None") -> None:
        """Average the weights of networks that share a past, or else keep the most trained.

        Units that grew apart from the start play other roles, so their mean is worse than either.
        """
        parts = [part for part in parts if part.share]
        is_inherited = all(part.rule.counters.inherited_steps for part in parts)
        if not (is_inherited or (since and since.counters.rows >= SHARED_ROWS)):
            parts = [replace(max(parts, key=lambda part: part.share), share=1.0)]
        rules = [copy.deepcopy(part.rule) for part in parts]
        with SERIAL_BLAS, np.errstate(all="ignore"):
            for rule in (rule for rule in rules if len(rule.waiting.dense)):
                rule.waiting = batches.rows_of(*rule.waiting)
                rule._learn_waiting()
        pairs = zip(rules, parts, strict=True)
        self.own.average([(rule.own, part.dense, part.sparse, part.share) for rule, part in pairs])
        self.counters = max((rule.counters for rule in rules), key=lambda each: each.rows)
        self.waiting = batches.no_rows(self.own.dense_width)

    def to_state(self) -> State:
        arrays = {name: array.copy() for name, array in self.own.arrays().items()}
        counters = {name: float(value) for name, value in asdict(self.counters).items()}
        return {"parameters": arrays, "counters": counters, "waiting": list(self.waiting)}

    def restore(self, state: State) -> None:
        self.own.restore(state["parameters"])
        self.counters = steps.Counters(**state["counters"])
        self.waiting = batches.rows_of(*state["waiting"])
        batches.check_rows(self.waiting, self.own.dense_width, self.own.sparse_width, self.outputs)
