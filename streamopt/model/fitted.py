"""A trained model: where the two regimes meet."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import Block, Floats, Schema, Table, as_files, as_table, raise_if_non_finite
from streamopt.errors import InputError, SettingsError
from streamopt.model import container, kernels, lazy
from streamopt.model.curvature import Curvature
from streamopt.model.hypotheses import Hypothesis, Linear, hypothesis_from_state
from streamopt.model.inference import StandardErrors
from streamopt.model.losses import Loss
from streamopt.model.parts import Parts
from streamopt.model.report import Report
from streamopt.model.scaling import Scaling

Finish = Callable[[Floats], NDArray[Any]]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """`coef` has one value per feature, or one row per class beyond two classes.

    `classes` are the sorted labels, or None in regression. `report` is None unless the model comes
    from a batch fit.
    """

    loss: Loss
    schema: Schema
    coef: Floats
    intercept: Floats | float
    classes: NDArray[Any] | None = None
    l1: float = 0.0
    l2: float = 0.0
    hypothesis: Hypothesis = field(default_factory=Linear)
    has_intercept: bool = True
    curvature: Curvature | None = None
    standard_errors: StandardErrors | None = None
    report: Report | None = None
    scaling: Scaling | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hypothesis", self.hypothesis.bound(self.schema))

    @cached_property
    def feature_names(self) -> list[str]:
        return self.hypothesis.feature_names(self.schema.feature_names, np.size(self.intercept))

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The likeliest label, or the expected value."""
        return self._map(self.predictions_from_raw, X, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """One column for each of `classes`."""
        if self.classes is None or self.loss.link != "logit":
            raise SettingsError(f"a model with the {self.loss.name} loss gives no probabilities")
        return self._map(self.probabilities_from_raw, X, offset)

    def predict_raw(self, X: Any, offset: Any = None) -> Any:
        """What the loss sees: log odds, log means, margins or plain values."""
        return self._map(np.asarray, X, offset)

    def raw_from_block(self, block: Block, first_row: int = 0) -> Floats:
        raw = self.hypothesis.raw_predictions(block, self.coef, self.intercept)
        if block.offset is not None:
            raw += block.offset if raw.ndim == 1 else block.offset[:, None]
        if not np.isfinite(raw).all():
            raise_if_non_finite(block, first_row)
        return raw

    def places_from_raw(self, raw: Floats) -> NDArray[np.integer[Any]]:
        """The place of each row's likeliest label in `classes`."""
        assert self.classes is not None
        if raw.ndim == 2:
            return kernels.largest_places(raw)
        # A learner may have seen only one class so far.
        return (raw > (0 if len(self.classes) > 1 else np.inf)).view(np.int8)

    def predictions_from_raw(self, raw: Floats) -> NDArray[Any]:
        if self.classes is not None:
            return self.classes.take(self.places_from_raw(raw))
        if self.loss.link == "identity":
            return raw
        with np.errstate(over="ignore"):
            return np.exp(raw) if self.loss.link == "log" else 1 / (1 + np.exp(-raw))

    def probabilities_from_raw(self, raw: Floats) -> Floats:
        assert self.classes is not None
        if raw.ndim == 2:
            return kernels.probabilities(raw)
        if len(self.classes) < 2:
            return np.ones((len(raw), len(self.classes)))
        odds, shares = np.minimum(raw, 700), np.empty((len(raw), 2))
        np.exp(odds, out=odds)
        total = odds + 1
        np.divide(1, total, out=shares[:, 0])
        np.divide(odds, total, out=shares[:, 1])
        return shares

    def coefficient_table(self, level: float = 0.95) -> dict[str, NDArray[Any]]:
        """Columns for a frame: the intercept and each coefficient, with intervals where known."""
        # A network has an intercept for each class, but one list of coefficients for them all.
        shared = self.classes if np.ndim(self.intercept) == self.coef.ndim else None
        first = ["(intercept)"] if shared is None else [f"(intercept {each})" for each in shared]
        names = np.array([*first, *self.feature_names], object)
        values = _intercept_first(self.intercept, self.coef)
        table: dict[str, NDArray[Any]] = {}
        if self.coef.ndim == 2 and self.classes is not None:
            table["class"] = np.repeat(self.classes, len(names))
        table |= {"feature": np.tile(names, len(values) // len(names)), "coef": values}
        if (known := self.standard_errors) is not None:
            errors = _intercept_first(known.intercept, known.coef)
            reach = known.multiplier(level) * errors
            table |= {"standard_error": errors, "lower": values - reach, "upper": values + reach}
        return table

    def save(self, path: container.FilePath) -> None:
        container.write(path, "model", self.to_state())

    def to_state(self) -> container.State:
        return {
            "loss": self.loss.to_state(),
            "schema": self.schema.to_state(),
            "coef": self.coef,
            "intercept": self.intercept,
            "classes": None if self.classes is None else self.classes.tolist(),
            "l1": self.l1,
            "l2": self.l2,
            "hypothesis": self.hypothesis.to_state(),
            "has_intercept": self.has_intercept,
            "curvature": self.curvature and vars(self.curvature),
            "standard_errors": self.standard_errors and vars(self.standard_errors),
            "report": self.report and self.report.to_state(),
            "scaling": self.scaling and vars(self.scaling),
        }

    @staticmethod
    def from_state(state: container.State) -> Model:
        readers: dict[str, Callable[[Any], Any]] = {
            "classes": as_classes,
            "curvature": lambda parts: Curvature(**parts),
            "standard_errors": lambda parts: StandardErrors(**parts),
            "report": Report.from_state,
            "scaling": lambda parts: Scaling(**parts),
        }
        parts = {
            name: read(state[name]) for name, read in readers.items() if state[name] is not None
        }
        parts["loss"] = Loss.from_state(state["loss"])
        parts["schema"] = Schema.from_state(state["schema"])
        parts["hypothesis"] = hypothesis_from_state(state["hypothesis"])
        model = Model(**state | parts)
        model._check_shapes()
        return model

    def __repr__(self) -> str:
        classes = "" if self.classes is None else f", {len(self.classes)} classes"
        return f"<Model: {self.loss.name} loss, {self.schema.width:,} features{classes}>"

    def _repr_html_(self) -> str:
        from streamopt.model.display import model_html

        return model_html(self)

    def _check_shapes(self) -> None:
        """Kernels trust these sizes, so a file must not be able to lie about them."""
        outputs = (len(self.classes),) if self.classes is not None and len(self.classes) > 2 else ()
        dense = self.schema.dense_width
        shape = self.hypothesis.coef_shape(dense, self.schema.width - dense, outputs)
        if self.coef.shape != shape or np.shape(self.intercept) != outputs:
            raise ValueError("the coefficients do not match the features and classes")
        if self.curvature is not None:
            self.curvature.check_shapes(outputs[0] if outputs else 1, shape[-1])
        if self.scaling is not None:
            self.scaling.check_shapes(self.schema.width)

    def _map(self, finish: Finish, X: Any, offset: Any) -> Any:
        offset = self.schema.columns.offset if offset is None else offset
        if lazy.is_lazy(X):
            return lazy.map_rows(partial(self._on_chunk, finish), X, offset, self._empty(finish))
        if (files := as_files(X)) is None:
            return self._on_threads(finish, X, offset)
        if not (offset is None or isinstance(offset, str)):
            raise SettingsError("with files, give the offset as the name of a column")
        columns = replace(self.schema.columns, target=None, weights=None, offset=offset)
        parts = (self._on_table(finish, table) for table in files.tables(columns, self.schema))
        return np.concatenate([self._empty(finish), *parts])

    def _empty(self, finish: Finish) -> NDArray[Any]:
        return finish(np.empty((0, *np.shape(self.intercept))))

    def _on_threads(self, finish: Finish, X: Any, offset: Any) -> Any:
        schema = self.schema
        parts = Parts(X, offset, schema, self.coef.size / max(schema.width, 1))
        if parts.count == 1:
            return self._on_table(finish, parts.whole())
        if parts.table.matrix is not None and parts.table.matrix_names == list(schema.layout.kinds):
            with suppress(InputError):  # Unless there are gaps, this spares the search for them.
                return self._on_threads(finish, parts.table.matrix, parts.table.offset)
        # Each part's sparse product would otherwise make its own copy in this order.
        arranged = replace(self, coef=np.asfortranarray(self.coef))
        return parts.map(partial(arranged._on_table, finish), self._empty(finish))

    def _on_chunk(self, finish: Finish, X: Any, offset: Any) -> NDArray[Any]:
        """Dask's threads are at work already."""
        return self._on_table(finish, as_table(X, offset=offset, columns=self.schema.columns))

    def _on_table(self, finish: Finish, table: Table, first_row: int = 0) -> NDArray[Any]:
        return finish(self.raw_from_block(self.schema.encode(table), first_row))


def as_classes(labels: Any) -> NDArray[Any]:
    """Text stays in Python strings, since one long label would widen every fixed-width cell."""
    return np.array(labels, object if any(isinstance(label, str) for label in labels) else None)


def _intercept_first(intercept: Floats | float, coef: Floats) -> Floats:
    lines = np.atleast_2d(coef)
    return np.hstack([np.reshape(intercept, (len(lines), -1)), lines]).ravel()


def load(path: container.FilePath) -> Model:
    """Open a model file. The file holds only data, so opening it runs no code."""
    return container.restore(path, {"model": Model.from_state})
