"""A polynomial as an update rule: it fills in and expands rows for a linear rule to learn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamopt.compiled import strict_kernel
from streamopt.data.arrays import csr
from streamopt.data.block import Block, Floats
from streamopt.model import Model, Polynomial
from streamopt.model.container import State
from streamopt.model.curvature import Curvature
from streamopt.online.arrays import moved, padded
from streamopt.online.boxes import bound, unbox
from streamopt.online.rows import HUGE, Flags, Job, Places, Rows, frozen, is_usable, job_of, row_of
from streamopt.online.rule import Part, Rule, rows_behind

_MEAN, _COUNT = range(2)
# The powers of a column that lies far from zero are nearly collinear. A curve is then a small
# difference of large weights, which the default's prior must allow.
BREADTH = 1e4


class PolynomialRule:
    """The linear rule has the terms in order of arrival, and `places` says where a model has them.

    `is_bare` tells whether the features are a matrix's, whose sparse columns are numbers too.
    """

    def __init__(self, linear: Rule, polynomial: Polynomial, is_bare: Callable[[], bool]) -> None:
        self.linear, self.is_bare = linear, is_bare
        self.polynomial, self.running = polynomial.over(0), np.zeros((2, 0))
        self._set_places(np.zeros(0, np.int64))

    @property
    def outputs(self) -> int:
        return self.linear.outputs

    def take_over(self, model: Model, dense: int) -> None:
        self._grow(dense, model.schema.width - dense)
        known = model.schema.fills if model.curvature is None else model.curvature.centre
        self.running[_MEAN] = padded(known if self.is_bare() else model.schema.fills, dense)
        self.running[_COUNT] = rows_behind(model)
        self.linear.take_over(model, self.polynomial.widths(dense, 0)[0])

    def widen(self, dense: int, sparse: int) -> None:
        self._grow(dense, sparse)
        dense = self.running.shape[1]
        sparse = max(sparse, self.polynomial.numbers - dense)
        self.linear.widen(*self.polynomial.widths(dense, sparse))

    def _grow(self, dense: int, sparse: int) -> None:
        wider, places = self._widened(dense, sparse)
        if wider is not self.polynomial:
            self.polynomial, self.running = wider, padded(self.running, dense)
            self._set_places(places)

    def _widened(self, dense: int, sparse: int) -> tuple[Polynomial, Places]:
        old, numbers = self.polynomial, dense or sparse * self.is_bare()
        if numbers <= old.numbers:
            return old, self.places
        wider = old.over(numbers, self.outputs)
        kept = old.places_in(wider, np.arange(old.numbers))[self.places]
        return wider, np.append(kept, np.delete(np.arange(wider.terms), kept))

    def _set_places(self, places: Places) -> None:
        self.places, self._slots = places, np.argsort(places)
        self._is_in_order = bool((np.diff(places) > 0).all())

    def bind(self, rows: Rows, scores: Floats, learned: Flags) -> Callable[[], int]:
        return partial(self._run, rows, scores, learned)

    def _run(self, rows: Rows, scores: Floats, learned: Flags) -> int:
        first = 0
        for tile in self._tiles(rows):
            part = slice(first, first + len(tile.dense))
            vectors = {name: getattr(rows, name)[part] for name in ("target", "weights", "offset")}
            first += self.linear.bind(tile._replace(**vectors), scores[part], learned[part])()
            if first < part.stop:
                break
        return first

    def _tiles(self, rows: Rows) -> Iterator[Rows]:
        if self.polynomial.numbers > self.running.shape[1] and len(rows.starts):
            return self._sparse_tiles(rows)
        return self._dense_tiles(rows)

    def _dense_tiles(self, rows: Rows) -> Iterator[Rows]:
        filled, first = np.empty((len(rows.dense), self.running.shape[1])), 0
        bound(_fill_in, (job_of(rows, filled, np.empty(0, bool)),), self.running, filled)()
        for tile in self.polynomial.expand(Block(filled)):
            terms = tile.dense if self._is_in_order else tile.dense[:, self.places]
            starts = rows.starts[first : first + tile.rows + 1]
            yield rows._replace(dense=frozen(terms), starts=starts)
            first += tile.rows

    def _sparse_tiles(self, rows: Rows) -> Iterator[Rows]:
        entries, starts = slice(rows.starts[0], rows.starts[-1]), rows.starts - rows.starts[0]
        matrix = csr(rows.values[entries], rows.indices[entries], starts, self.polynomial.numbers)
        for tile in self.polynomial.expand(Block(rows.dense, matrix)):
            assert tile.sparse is not None
            slots = frozen(self._slots[tile.sparse.indices], np.int32)
            parts = frozen(tile.sparse.indptr, np.int64), slots, frozen(tile.sparse.data)
            yield Rows(frozen(tile.dense), *parts, *rows[-3:])

    def _layout(self, dense: int, sparse: int) -> tuple[tuple[int, int], Places]:
        """The linear rule's widths for so many columns, and where a model has its features."""
        wider, places = self._widened(dense, sparse)
        widths = wider.widths(dense, sparse)
        return widths, np.append(places, np.arange(len(places), sum(widths)))

    def parameters(self, dense: int, sparse: int) -> tuple[Floats, Floats]:
        widths, places = self._layout(dense, sparse)
        coef, intercept = self.linear.parameters(*widths)
        return moved(coef, places, len(places)), intercept

    def fills(self, dense: int) -> Floats:
        return padded(self.running[_MEAN], dense)

    def curvature(self, dense: int, sparse: int, mean_loss: float) -> Curvature | None:
        widths, places = self._layout(dense, sparse)
        if (known := self.linear.curvature(*widths, mean_loss)) is None:
            return None
        width = len(places)
        return replace(
            known,
            centre=moved(known.centre, places, width),
            spread=moved(known.spread, places, width),
            diagonal=moved(known.diagonal, np.append(places, width), width + 1),
            columns=places[known.columns].astype(np.int64),
        )

    def flip(self) -> None:
        self.linear.flip()

    def add_class(self, place: int) -> None:
        self.polynomial.check_size(max(self.outputs + 1, 3))
        self.linear.add_class(place)

    def merge(
        self, parts: Sequence[Part["PolynomialRule"]], since: "PolynomialRule | None"
    ) -> None:
        width, linear_parts = self.running.shape[1], []
        for part in parts:
            rule, role = part.rule, "dense" if width else "sparse"
            columns = getattr(part, role)[: rule.polynomial.numbers]
            slots = self._slots[rule.polynomial.places_in(self.polynomial, columns)[rule.places]]
            changes: Any = {role: slots} if self.polynomial.numbers else {}
            linear_parts.append(replace(part, **changes | {"rule": rule.linear}))
        self.linear.merge(linear_parts, since and since.linear)
        own = [(part.rule.running, part.dense[: part.rule.running.shape[1]]) for part in parts]
        means, counts = np.stack([moved(*each, width) for each in own], axis=1)
        mean = (means * counts).sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        self.running = np.array([mean, counts.max(axis=0)])

    def to_state(self) -> State:
        arrays = {"running": self.running.copy(), "places": self.places}
        return {"linear": self.linear.to_state(), "numbers": self.polynomial.numbers, **arrays}

    def restore(self, state: State) -> None:
        self.linear.restore(state["linear"])
        self.polynomial = self.polynomial.over(state["numbers"])
        self.running = np.array(state["running"], float)
        self._set_places(state["places"])
        is_whole = np.array_equal(self.places[self._slots], np.arange(self.polynomial.terms))
        if not is_whole or self.running.shape not in ((2, 0), (2, self.polynomial.numbers)):
            raise ValueError("the learner's terms do not match its columns")


@strict_kernel
def _fill_in(job_at: int, running: Floats, filled: Floats) -> None:
    """A missing value becomes the mean of its column so far, before any product is taken."""
    job = unbox(job_at, Job)
    for i in range(job.rows):
        row = row_of(job, i)
        counts = is_usable(row) and row.weight > 0
        for j in range(filled.shape[1]):
            value = job.dense[i * job.columns + j] if j < job.columns else np.nan
            filled[i, j] = value if value == value else running[_MEAN, j]
            if counts and abs(value) <= HUGE:
                running[_COUNT, j] += 1
                running[_MEAN, j] += (value - running[_MEAN, j]) / running[_COUNT, j]
