"""`fit`: check the request, pick a solver, and return a Model."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from streamopt.batch import network
from streamopt.batch.objective import Goal
from streamopt.batch.path import Path, choose_strength
from streamopt.batch.request import ClassWeights, Request, Strength
from streamopt.batch.resuming import Checkpoint, starting_parameters
from streamopt.batch.rowset import RowSet, View
from streamopt.batch.runner import Parameters, Runner
from streamopt.batch.shards import Dataset, open_dataset
from streamopt.batch.solving import quiet_blas
from streamopt.batch.training import Fitted, Training
from streamopt.data import Columns
from streamopt.epochs import EpochSolver
from streamopt.errors import ConvergenceWarning, SettingsError
from streamopt.model import Hypothesis, Linear, Loss, Model, as_classes, container, get_loss
from streamopt.model.network import Network
from streamopt.model.report import Progress, Report
from streamopt.optimize import SOLVERS, Reason, Solver, Stopping, get_solver, get_stopping
from streamopt.optimize.settings import Step


@dataclass(frozen=True)
class Update(Progress):
    """What a callback sees after each iteration."""

    _build: Callable[[], Model] = field(repr=False)

    @cached_property
    def model(self) -> Model:
        return self._build()


def fit(
    X: Any,
    y: Any = None,
    *,
    loss: str | Loss | None = None,
    l2: Strength | None = None,
    l1: Strength = 0.0,
    intercept: bool = True,
    hypothesis: Hypothesis | None = None,
    bounds: Any = None,
    weights: Any = None,
    offset: Any = None,
    class_weights: ClassWeights | None = None,
    columns: Columns | None = None,
    solver: str | Solver = "auto",
    step: Step = None,
    momentum: float | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    init: Model | None = None,
    tol: float | None = None,
    max_iterations: int | None = None,
    max_passes: int | None = None,
    max_seconds: float | None = None,
    callback: Callable[[Update], object] | None = None,
    stopping: Stopping | None = None,
    standard_errors: bool | None = None,
    checkpoint: container.FilePath | None = None,
    client: Any = None,
) -> Model:
    """Minimise  weighted mean loss + l2/2·‖coef‖² + l1·‖coef‖₁  over all the rows.

    X is an array, a sparse matrix, a frame, a Dask array or frame, or files. `y`, `weights` and
    `offset` are vectors or names of its columns. Left out, the loss follows the target, and `l2` is
    1/n for classification and 0 for regression. The work runs on `client`, else on the current
    Dask client, else on threads. `model.report` says whether and why the solver stopped.
    """
    started = time.perf_counter()
    _check_types(init, columns, hypothesis)
    limits = {"max_iterations": max_iterations, "max_passes": max_passes}
    rules = get_stopping(stopping, tol=tol, max_seconds=max_seconds, callback=callback, **limits)  # type: ignore[arg-type]
    if tol is None and stopping is not None and stopping.tol != Stopping.tol:
        tol = stopping.tol
    method = _method(solver, step, momentum, batch_size, seed)
    if method == "exact" and (init or replace(rules, callback=None) != Stopping()):
        raise SettingsError("solver 'exact' does not iterate, so it takes no init or stopping rule")
    request = Request(
        loss=get_loss(loss) if loss is not None else init.loss if init else None,
        l1=l1,
        l2=l2,
        intercept=intercept,
        bounds=bounds,
        class_weights=class_weights,
        solver="sgd" if isinstance(method, EpochSolver) else method,
        stopping=rules,
        standard_errors=standard_errors,
    )
    hypothesis = hypothesis or (init.hypothesis if init else Linear())
    if isinstance(hypothesis, Network):
        network.check_request(request)
    classify = request.loss.classifies if request.loss else None
    vectors = {"weights": weights, "offset": offset}
    with open_dataset(X, y, **vectors, columns=columns, client=client, classify=classify) as data:
        _check_roles(data, request.loss, offset)
        hypothesis = hypothesis.bound(data.schema, _outputs(data))
        features = hypothesis if isinstance(hypothesis, Linear) else Linear()
        rows = RowSet(data, View(features, class_factors=request.class_factors(data)))
        runner = Runner(rules, tol, rows.tally, started)
        epochs = method if isinstance(method, EpochSolver) else None
        with quiet_blas(rows):
            model = _Job(request, hypothesis, rows, runner, epochs, checkpoint).run(init)
    assert model.report is not None
    if not (model.report.converged or model.report.stopped_on_request):
        message = f"the fit did not converge: {model.report.message}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return model


def _check_types(init: object, columns: object, hypothesis: object) -> None:
    if not isinstance(init, Model | None):
        raise SettingsError("init must be a Model, such as so.load(path) or learner.model")
    if not isinstance(columns, Columns | None):
        raise SettingsError(f"columns must be a so.Columns(...), not {columns!r}")
    if not isinstance(hypothesis, Hypothesis | None):
        raise SettingsError(f"hypothesis must be a Polynomial or a Network, not {hypothesis!r}")


def _check_roles(data: Dataset, loss: Loss | None, offset: Any) -> None:
    if not data.has_target:
        raise SettingsError("a fit needs a target: give y, or --target")
    is_softmax = _outputs(data) > 1 and (loss is None or loss.link == "logit")
    if is_softmax and (offset is not None or data.schema.columns.offset):
        raise SettingsError("an offset has no effect on the logistic loss beyond two classes")


def _outputs(data: Dataset) -> int:
    classes = len(data.classes or ())
    return classes if classes > 2 else 1


def _method(
    solver: str | Solver, step: Step, momentum: float | None, batch: int | None, seed: int | None
) -> Solver | EpochSolver | Literal["auto", "exact"]:
    options = {"step": step, "momentum": momentum, "batch_size": batch, "seed": seed}
    takes = {"auto": (), "exact": (), "sgd": ("step", "batch_size", "seed")}
    if isinstance(solver, str) and solver not in (*takes, *SOLVERS):
        raise SettingsError(f"unknown solver {solver!r}: choose from {', '.join(takes | SOLVERS)}")
    name = solver if isinstance(solver, str) else getattr(solver, "name", "")
    for option, value in options.items():
        if value is not None and option not in takes.get(name, ("step", "momentum")):
            raise SettingsError(f"solver {name!r} takes no {option}")
    if solver == "sgd":
        return EpochSolver(step, batch, seed)
    if solver in ("auto", "exact"):
        return "auto" if solver == "auto" else "exact"
    return get_solver(solver, step=step, momentum=momentum)


class _Job:
    """One fit, from open data to a model with its report."""

    def __init__(
        self,
        request: Request,
        hypothesis: Hypothesis,
        rows: RowSet,
        runner: Runner,
        epochs: EpochSolver | None,
        folder: container.FilePath | None,
    ) -> None:
        self.request, self.rows, self.epochs = request, rows, epochs
        self.hypothesis, self.goal = hypothesis, request.goal(rows)
        is_network = isinstance(hypothesis, Network)
        self.solver = request.solver if is_network else request.choose_solver(rows, self.goal)
        self.checkpoint = None if folder is None else Checkpoint(folder, self._identity())
        is_watched = self.checkpoint or request.stopping.callback
        self.runner = replace(runner, observer=self._observe) if is_watched else runner

    def run(self, init: Model | None) -> Model:
        resumed = self.checkpoint and self.checkpoint.load()
        init, log = resumed or init, self.runner.log
        start = starting_parameters(init, self._model(self._zeros())) if init else None
        path: Path = ()
        try:
            if self.request.tuned:
                self.goal, start, path = choose_strength(
                    self.rows, self.goal, self.request.tuned, self.runner, self._fit_aside
                )
            training = Training(self.goal, None, self.runner, self.request.standard_errors)
            fitted = self._train(training, self.rows, start)
        except KeyboardInterrupt:
            if log.best is None:
                raise
            fitted = Fitted(log.best[1](), log.best[0], Reason.INTERRUPTED, "it was interrupted")
        notes = [f"resumed from {self.checkpoint.path}"] if resumed and self.checkpoint else []
        model = replace(
            self._model(fitted.parameters),
            curvature=fitted.curvature,
            standard_errors=fitted.standard_errors,
            scaling=fitted.scaling,
            report=self._report(fitted, path, notes),
        )
        if self.checkpoint:
            self.checkpoint.remove() if fitted.converged else self.checkpoint.save(model)
        return model

    def _train(self, training: Training, rows: RowSet, start: Parameters | None) -> Fitted:
        if self.epochs is not None:
            return self.epochs.run(rows, training.goal, training.runner, start)
        if self.solver == "exact":
            return training.run_exact(rows)
        solver = self.solver if isinstance(self.solver, Solver) else None
        if isinstance(self.hypothesis, Network):
            minimises = (solver, self.request.l2, self.runner.tol) != (None, None, None)
            job = network.NetworkTraining(
                self.hypothesis, self.goal, solver, self.runner, minimises
            )
            return job.run(rows, start)
        return replace(training, solver=solver).run(rows, start)

    def _fit_aside(self, rows: RowSet, goal: Goal, start: Parameters | None) -> Parameters:
        runner = replace(self.runner.aside(), tol=1e-4 if goal.loss.name == "hinge" else 1e-7)
        training = Training(goal, None, runner, bare=True)
        is_exact = self.solver == "exact"
        return (training.run_exact(rows) if is_exact else training.run(rows, start)).parameters

    def _zeros(self) -> Parameters:
        outputs = _outputs(self.rows.data)
        return np.zeros((outputs, sum(self.rows.widths))), np.zeros(outputs)

    def _model(self, parameters: Parameters) -> Model:
        (coef, intercept), data, goal = parameters, self.rows.data, self.goal
        return Model(
            goal.loss,
            data.schema,
            coef if len(coef) > 1 else coef[0],
            intercept if len(intercept) > 1 else float(intercept[0]),
            None if data.classes is None else as_classes(data.classes),
            goal.l1,
            goal.l2,
            self.hypothesis,
            goal.intercept,
        )

    def _observe(self, progress: Progress, parameters: Callable[[], Parameters]) -> bool:
        update = Update(**vars(progress), _build=lambda: self._model(parameters()))
        if self.checkpoint:
            self.checkpoint.offer(lambda: update.model)
        callback: Any = self.request.stopping.callback
        answer = callback and callback(update)
        return answer is True or answer is np.True_

    def _identity(self) -> dict[str, Any]:
        goal, data = self.goal, self.rows.data
        sizes = {"number of rows": data.rows, "number of features": sum(self.rows.widths)}
        settings = {"loss": goal.loss.name, "l1": goal.l1, "l2": goal.l2}
        settings["hypothesis"] = repr(self.hypothesis)
        return sizes | settings | {"target": data.schema.columns.target}

    def _report(self, fitted: Fitted, path: Path, notes: list[str]) -> Report:
        data, rules, goal = self.rows.data, self.request.stopping, self.goal
        columns = sum(self.rows.widths) + goal.intercept
        if fitted.rank is not None and fitted.rank < columns:
            notes.append(
                f"the {columns} columns{' (with the intercept)' * goal.intercept} have rank "
                f"{fitted.rank}, so the data alone does not settle every coefficient"
            )
        asked = {
            Reason.MAX_ITERATIONS: rules.max_iterations,
            Reason.MAX_PASSES: rules.max_passes,
            Reason.MAX_SECONDS: rules.max_seconds,
            Reason.CALLBACK: rules.callback,
        }
        return Report(
            converged=fitted.converged,
            reason=str(fitted.reason),
            message=fitted.message,
            solver=self.solver if isinstance(self.solver, str) else self.solver.name,
            objective=float(fitted.objective),
            passes=round(self.rows.tally.passes, 2),
            seconds=time.perf_counter() - self.runner.started,
            rows=data.rows,
            l1=goal.l1,
            l2=goal.l2,
            rows_left_out=data.rows_left_out,
            stopped_on_request=asked.get(fitted.reason) is not None,  # type: ignore[call-overload]
            rank=fitted.rank,
            condition=fitted.condition,
            notes=(*data.notes, *notes),
            path=path,
            history=tuple(self.runner.log.history),
        )
