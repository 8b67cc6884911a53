"""`compare`: check the request, prepare the data, and run the parts of the study."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np

from streamopt.batch.cluster import choose_client, connect, wait_for_workers
from streamopt.compare import convergence, drift, scale, subjects
from streamopt.compare.advice import advise
from streamopt.compare.contenders import (
    BATCH_POLICIES,
    BatchContender,
    Contender,
    Regime,
    Task,
    choose,
)
from streamopt.compare.judging import has_contrast, mean_loss
from streamopt.compare.sources import placed
from streamopt.compare.study import Findings, Study
from streamopt.compare.subjects import PARTS, Subject
from streamopt.data import Columns
from streamopt.errors import ConvergenceWarning, SettingsError
from streamopt.model import Loss, get_loss

_OWN_WORKERS = 2


def compare(
    X: Any = None,
    y: Any = None,
    *,
    loss: str | Loss | None = None,
    l2: float | None = None,
    l1: float = 0.0,
    weights: Any = None,
    offset: Any = None,
    columns: Columns | None = None,
    contenders: Iterable[Any] | Mapping[str, Any] | None = None,
    parts: Collection[str] = PARTS,
    rows: int | None = None,
    budget: float | None = None,
    target_loss: float | None = None,
    seed: int = 0,
    callback: Callable[[str], object] | None = None,
    client: Any = None,
) -> Study:
    """Race batch, online and hybrid training on one data set, or with no X on the built-in ones.

    X, `y` and the objective are as in `fit`, with the rows in time order. `rows` limits the rows
    used, or says how many the built-in study generates. `budget` is the seconds that a contender
    has for one run. `target_loss` replaces the held-out loss that counts as close. `callback` is
    told what is being measured. With no X and no client, it starts two local workers, unless
    `client` is False.
    """
    parts = (parts,) if isinstance(parts, str) else tuple(parts)
    _check(parts, rows, seed, l2=l2, l1=l1, budget=budget, target_loss=target_loss)
    chosen, loss = choose(contenders), None if loss is None else get_loss(loss)
    if set(parts) == {"drift"}:
        _check_drift_alone([] if contenders is None else chosen, target_loss)
    if loss is not None and loss.name == "zero-one":
        raise SettingsError("the zero-one loss cannot be learned online, so it cannot be compared")
    data = {"X": X, "y": y, "weights": weights, "offset": offset, "columns": columns}
    if X is None and any(given is not None for given in (*data.values(), loss, target_loss)):
        raise SettingsError("a target, a loss or a choice of columns needs data to go with it")
    if budget is None:
        budget = 10.0 if X is not None else max(1.0, (rows or 0) / 1e6)
    runner = _Runner(chosen, parts, target_loss, float(budget), callback or (lambda _: None))
    with _cluster(client, may_start=X is None and set(parts) != {"drift"}) as client:
        if X is None:
            return runner.study(subjects.built_in(l1, l2, rows, seed, client))
        return runner.study([subjects.from_data(data, loss, l1, l2, rows, seed, client)])


@contextmanager
def _cluster(given: Any, may_start: bool) -> Iterator[Any]:
    client = choose_client(given)
    with ExitStack() as stack:
        if client is None and given is None and may_start:
            # Workers would run the caller's script again, and they need nothing from it.
            script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                client = stack.enter_context(connect(_OWN_WORKERS))
            finally:
                sys.modules["__main__"] = script
        if client is not None:
            wait_for_workers(client)
        yield client


def _check_drift_alone(contenders: list[Contender], target_loss: float | None) -> None:
    if target_loss is not None:
        raise SettingsError("the drift part has no use for a target loss")
    for each in contenders:
        if isinstance(each, BatchContender) and each.solver != "auto":
            raise SettingsError(f"the drift part refits with the default solver, not {each.name}")


def _check(parts: tuple[str, ...], rows: Any, seed: Any, **amounts: Any) -> None:
    if not parts or not set(parts) <= set(PARTS):
        raise SettingsError(f"the parts are {', '.join(PARTS)}, not {', '.join(parts) or 'none'}")
    for name, count, least in (("rows", rows, subjects.FEWEST_ROWS), ("seed", seed, 0)):
        if count is not None and not (isinstance(count, Integral) and int(count) >= least):
            raise SettingsError(f"{name} must be a whole number of at least {least}, not {count!r}")
    for name, amount in amounts.items():
        if amount is not None and not (isinstance(amount, Real) and 0 <= float(amount) < math.inf):
            raise SettingsError(f"{name} must be a number of at least 0, not {amount!r}")


@dataclass(frozen=True)
class _Runner:
    contenders: list[Contender]
    parts: tuple[str, ...]
    target_loss: float | None
    budget: float
    callback: Callable[[str], object]

    @property
    def regimes(self) -> dict[str, Regime]:
        refits = BATCH_POLICIES if "drift" in self.parts else ()
        own: dict[str, Regime] = {each.name: each.regime for each in self.contenders}
        return own | dict.fromkeys(refits, "batch")

    def study(self, found: Iterable[Subject]) -> Study:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", ConvergenceWarning)  # The tables say how runs ended.
            findings = [self._run(each) for each in found if set(each.parts) & set(self.parts)]
        return Study(findings, self.regimes, self.budget)

    def _run(self, subject: Subject) -> Findings:
        wanted = set(self.parts) & set(subject.parts)
        results = (
            self._convergence(subject) if "convergence" in wanted else None,
            self._scale(subject) if "scale" in wanted else None,
            self._drift(subject) if "drift" in wanted else None,
        )
        return Findings(subject.name, subject.description, advise(self.regimes, *results), *results)

    def _convergence(self, subject: Subject) -> convergence.Convergence:
        with self._task(subject, subject.convergence_rows) as task:
            return convergence.measure(task, self.contenders, self._teller(subject, "convergence"))

    def _scale(self, subject: Subject) -> scale.Scale:
        sizes = []
        for rows in scale.row_counts(subject.source.rows):
            sample = subject.source.block(0, min(rows, 100_000))
            # A rare class may be absent from the first rows.
            if rows == subject.source.rows or not subject.objective.classes or has_contrast(sample):
                with self._task(subject, rows) as task:
                    sizes.append(
                        scale.measure(task, self.contenders, self._teller(subject, "scale"))
                    )
        return scale.Scale(sizes)

    def _drift(self, subject: Subject) -> drift.Drift:
        tell = self._teller(subject, "drift")
        return drift.measure(
            subject.objective, subject.in_order, self.contenders, self.budget, tell
        )

    @contextmanager
    def _task(self, subject: Subject, rows: int) -> Iterator[Task]:
        source, held_out = subject.source.head(rows), subject.held_out
        objective = subject.objective.settled(source)
        constant = mean_loss(objective.best_constant(held_out), held_out)
        with placed(source, subject.client) as data:
            yield Task(objective, source, data, held_out, constant, self.target_loss, self.budget)

    def _teller(self, subject: Subject, part: str) -> Callable[[str], object]:
        return lambda step: self.callback(f"{subject.name}: {part}, {step}")
