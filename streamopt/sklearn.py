"""scikit-learn estimators. `fit` trains in batch, and `partial_fit` learns online."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from streamopt.data import Columns
from streamopt.errors import SettingsError
from streamopt.fitting import fit
from streamopt.model import Hypothesis, Loss, Model, Network, get_loss
from streamopt.model.lazy import is_lazy
from streamopt.online import Learner
from streamopt.online.optimizers import Optimizer
from streamopt.optimize import Solver

# These settings mean the same to `fit` and to a Learner.
_SHARED = ("hypothesis", "intercept", "columns")
_BATCH_ONLY = ("solver", "tol", "max_iterations", "max_passes", "max_seconds")
# Telling labels from amounts sorts the targets, and a few are enough to tell.
_TARGETS_CHECKED = 1000


@dataclass(eq=False, repr=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    _classifies: ClassVar[bool]

    loss: str | Loss = "squared"
    _: KW_ONLY
    l2: float | str | None = None
    l1: float | str = 0.0
    intercept: bool = True
    hypothesis: Hypothesis | None = None
    columns: Columns | None = None
    solver: str | Solver = "auto"
    tol: float | None = None
    max_iterations: int | None = None
    max_passes: int | None = None
    max_seconds: float | None = None
    warm_start: bool = False
    optimizer: str | Optimizer = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on all the rows, on the current Dask client if there is one."""
        init = self.model_ if self.warm_start and self.__sklearn_is_fitted__() else None
        self._fitted: Model | Learner | None = None
        X, y = self._features(X, reset=True), self._targets(y)
        settings = {name: getattr(self, name) for name in ("l1", "l2", *_SHARED, *_BATCH_ONLY)}
        settings |= {"class_weights": getattr(self, "class_weight", None), "init": init}
        settings["standard_errors"] = False
        self._fitted = fit(X, y, loss=self._loss(), weights=_weights(sample_weight), **settings)
        return self

    def _learn(self, X: Any, y: Any, weights: Any, classes: Any = None) -> Self:
        known = getattr(self, "_fitted", None)
        X, y = self._features(X, reset=known is None), self._targets(_computed(y))
        learner = known if isinstance(known, Learner) else self._new_learner(known, classes)
        weights = self._row_weights(y, _weights(_computed(weights)))
        if is_lazy(X):
            check_consistent_length(range(int(_computed(X.shape[0]))), y, weights)
            for chunk, rows in _chunks(X):
                learner.learn(chunk, y[rows], None if weights is None else weights[rows])
        else:
            learner.learn(X, y, weights)
        self._fitted = learner
        return self

    def _new_learner(self, init: Model | None, classes: Any) -> Learner:
        settings = {name: getattr(self, name) for name in _SHARED}
        for name in ("l1", "l2"):  # A strength that `fit` has chosen is the model's.
            strength = getattr(self, name)
            settings[name] = None if init and strength == "auto" else strength
        return Learner(self._loss(), self.optimizer, classes=classes, init=init, **settings)

    def _row_weights(self, y: NDArray[Any], weights: Any) -> Any:
        return weights

    def _loss(self) -> Loss:
        if (loss := get_loss(self.loss)).classifies != self._classifies:
            other = "Regressor" if self._classifies else "Classifier"
            raise SettingsError(f"the {loss.name} loss belongs to the {other}")
        return loss

    def _features(self, X: Any, reset: bool) -> Any:
        """Tables keep their text and their gaps, and Dask collections stay where they are."""
        if is_lazy(X):
            stand_in = _no_rows(X.columns) if hasattr(X, "columns") else X
            validate_data(self, stand_in, reset=reset, skip_check_array=True)
            return X
        if not (hasattr(X, "columns") or _is_plain(X, 2)):
            # streamopt notices values that are not finite as it works, which saves a pass.
            return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        if reset and not hasattr(X, "columns"):
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
        elif reset or not self._has_known_columns(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _has_known_columns(self, X: Any) -> bool:
        """scikit-learn takes longer to agree than a small prediction takes, so it only objects."""
        if hasattr(self, "feature_names_in_"):
            return list(getattr(X, "columns", ())) == list(self.feature_names_in_)
        return not hasattr(X, "columns") and X.shape[1] == self.n_features_in_

    def _targets(self, y: Any) -> Any:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        if not (is_lazy(y) or (_is_plain(y, 1) and np.isfinite(y).all())):
            y = column_or_1d(y, warn=True)
            assert_all_finite(y, input_name="y")
        return y

    def _model(self, whole: bool = False) -> Model:
        """Unless it must be `whole`, a learner's model comes without its curvature."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        assert self._fitted is not None
        if isinstance(self._fitted, Learner):
            return self._fitted.model if whole else self._fitted.predictor
        return self._fitted

    @property
    def model_(self) -> Model:
        return self._model(whole=True)

    @property
    def coef_(self) -> NDArray[Any]:
        if isinstance((model := self._model()).hypothesis, Network):
            raise AttributeError("a network has no coef_; see model_.hypothesis.layers")
        return np.atleast_2d(model.coef) if self._classifies else model.coef

    @property
    def intercept_(self) -> Any:
        intercept = self._model().intercept
        return np.atleast_1d(intercept) if self._classifies else intercept

    @property
    def n_iter_(self) -> int:
        """Iterations of the last `fit`; 1 after `partial_fit`."""
        report = self._model().report
        return 1 if report is None else max(len(report.history) - 1, 1)

    def predict(self, X: Any) -> Any:
        """Lazy for a Dask collection."""
        return self._model().predict(self._features(X, reset=False))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a Classifier, and R² for a Regressor."""
        metric = accuracy_score if self._classifies else r2_score
        y, predicted, weights = map(_computed, (y, self.predict(X), sample_weight))
        return float(metric(y, predicted, sample_weight=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_fitted", None) is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.positive_only = getattr(self.loss, "name", self.loss) == "poisson"
        return tags


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Takes the settings of `streamopt.fit`, and the `optimizer` of a `streamopt.Learner`."""

    _classifies = False
    score = _Estimator.score

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn rows in order, going on from any earlier `fit` or `partial_fit`."""
        return self._learn(X, y, sample_weight)


@dataclass(eq=False, repr=False)
class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Takes the settings of `streamopt.fit`, and the `optimizer` of a `streamopt.Learner`."""

    _classifies = True
    score = _Estimator.score

    loss: str | Loss = "logistic"
    _: KW_ONLY
    class_weight: Mapping[Any, float] | str | None = None

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn rows in order, going on from any earlier `fit` or `partial_fit`.

        A class may first appear at any time. `classes` names some ahead, on the first call.
        """
        learner: Any = getattr(self, "_fitted", None)
        is_repeat = classes is not None and isinstance(learner, Learner)
        if is_repeat and (new := set(classes) - set(learner.classes or ())):
            raise SettingsError(f"classes has {new}, which the first partial_fit did not name")
        return self._learn(X, y, sample_weight, classes)

    @property
    def classes_(self) -> Any:
        return self._model().classes

    def _model(self, whole: bool = False) -> Model:
        """Its classes have the type of the targets, as scikit-learn expects."""
        model = super()._model(whole)
        assert model.classes is not None
        if self._label_type is not None and self._label_type != model.classes.dtype:
            with suppress(ValueError, OverflowError):  # The latest targets' type may not hold all.
                classes = model.classes.astype(self._label_type)
                if classes.tolist() == model.classes.tolist():
                    return replace(model, classes=classes)
        return model

    def decision_function(self, X: Any) -> Any:
        return self._model().predict_raw(self._features(X, reset=False))

    @available_if(lambda self: get_loss(self.loss).link == "logit")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self._model().predict_proba(self._features(X, reset=False))

    @available_if(lambda self: hasattr(self, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        return np.log(self.predict_proba(X))

    def _targets(self, y: Any) -> Any:
        y = super()._targets(y)
        head = None if is_lazy(y) else y[:_TARGETS_CHECKED]
        if head is not None and not (_is_plain(head, 1) and (head == head.round()).all()):
            check_classification_targets(head)
        # Fixed-width text takes its width from the classes, not from this call's labels.
        kind = y.dtype.kind if isinstance(y.dtype, np.dtype) else "O"
        self._label_type = y.dtype if kind in "biuf" else str if kind == "U" else None
        return y

    def _row_weights(self, y: NDArray[Any], weights: Any) -> Any:
        if self.class_weight is None:
            return weights
        if not isinstance(self.class_weight, Mapping):
            raise SettingsError("partial_fit needs class_weight as a weight for each class")
        labels, places = np.unique(y, return_inverse=True)
        factors = np.array([self.class_weight.get(label, 1.0) for label in labels], float)[places]
        return factors if weights is None else factors * weights


def _is_plain(values: Any, axes: int) -> bool:
    """Such an array needs no conversion, whose checks would be a fair part of a small fit."""
    is_csr = axes == 2 and issparse(values) and values.format == "csr"
    is_array = is_csr or type(values) is np.ndarray
    is_numeric = is_array and values.dtype.kind in "fi"
    return is_numeric and values.ndim == axes and values.size > 0


def _weights(weights: Any) -> Any:
    return weights if weights is None or is_lazy(weights) else np.asarray(weights, float)


def _no_rows(columns: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(columns=columns)


def _computed(values: Any) -> Any:
    return values.compute() if is_lazy(values) else values


def _chunks(X: Any) -> Iterator[tuple[Any, slice]]:
    """Each chunk of a Dask collection in turn, and the rows that it holds."""
    start = 0
    for part in X.partitions if hasattr(X, "columns") else X.rechunk({1: -1}).blocks:
        chunk = part.compute()
        yield chunk, slice(start, start := start + chunk.shape[0])
