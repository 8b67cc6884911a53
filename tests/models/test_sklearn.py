import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import ElasticNet, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamopt as so
from streamopt.sklearn import Classifier, Regressor
from tests.models.problems import curved, mixed_frame


@parametrize_with_checks([Classifier(), Regressor()])
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (Regressor(l2=3 / 442), Ridge(alpha=3)),
        (Regressor(l1=2 * 0.7, l2=2 * 0.3), ElasticNet(alpha=2, l1_ratio=0.7, tol=1e-12)),
        (
            Regressor("poisson", l2=0.5),
            PoissonRegressor(alpha=0.5, solver="newton-cholesky", tol=1e-12),
        ),
    ],
    ids=["ridge", "elastic-net", "poisson"],
)
def test_regression_arguments_map_as_documented(ours, peer):
    X, y = load_diabetes(return_X_y=True)
    np.testing.assert_allclose(ours.fit(scale(X), y).coef_, peer.fit(scale(X), y).coef_, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_classification_arguments_map_as_documented(classes):
    X, y = load_wine(return_X_y=True)
    X, y = scale(X), y % classes
    peer = LogisticRegression(C=0.2, class_weight="balanced", solver="newton-cholesky", tol=1e-12)
    ours = Classifier(l2=1 / (0.2 * len(X)), class_weight="balanced").fit(X, y)
    np.testing.assert_allclose(ours.coef_, peer.fit(X, y).coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_log_proba(X), peer.predict_log_proba(X), atol=1e-6)


def test_a_grid_search_over_a_pipeline_finds_the_hypothesis():
    grid = {"classifier__hypothesis": [None, so.Polynomial(2)], "classifier__l2": [1e-3, 10]}
    search = GridSearchCV(make_pipeline(StandardScaler(), Classifier()), grid, cv=3)
    search.fit(*curved("logistic", 2))
    assert search.best_params_ == {
        "classifier__hypothesis": so.Polynomial(2),
        "classifier__l2": 1e-3,
    }


def test_frames_keep_their_text_and_gaps():
    frame, y = mixed_frame()
    regressor = Regressor().fit(frame, y)
    assert regressor.feature_names_in_.tolist() == list(frame)
    np.testing.assert_array_equal(regressor.predict(frame), so.fit(frame, y).predict(frame))


def test_partial_fit_goes_on_from_fit_and_fit_starts_afresh():
    X, y = curved("logistic", 2)
    model = so.fit(X[:400], y[:400])
    learner = so.Learner(init=model)
    learner.learn(X[400:], y[400:])
    classifier = Classifier().fit(X[:400], y[:400]).partial_fit(X[400:], y[400:])
    np.testing.assert_array_equal(classifier.predict_proba(X), learner.predict_proba(X))
    np.testing.assert_array_equal(classifier.fit(X[:400], y[:400]).coef_[0], model.coef)


def test_a_warm_start_saves_iterations():
    X, y = load_wine(return_X_y=True)
    classifier = Classifier(warm_start=True)
    assert classifier.fit(X, y).n_iter_ > classifier.fit(X, y).n_iter_


def test_partial_fit_heeds_classes_and_their_weights():
    X, y = np.zeros((2000, 1)), np.array(["a", "b"] * 1000)
    classifier = Classifier(class_weight={"b": 3}).partial_fit(X, y, classes=["a", "b", "long"])
    assert classifier.classes_.tolist() == ["a", "b", "long"]
    np.testing.assert_allclose(classifier.predict_proba(X[:1]), [[0.25, 0.75, 0]], atol=0.05)


def test_a_loss_of_the_other_kind_is_refused():
    with pytest.raises(so.SettingsError, match="belongs to the Classifier"):
        Regressor("hinge").fit(*curved("logistic", 2))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_dask_arrays_stay_lazy(client, method):
    X, y = curved("logistic", 3)
    chunks, targets = da.from_array(X, (130, 2)), da.from_array(y, 200)
    ours, alone = (
        getattr(Classifier(), method)(chunks, targets),
        getattr(Classifier(), method)(X, y),
    )
    lazy = ours.predict_proba(chunks)
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), alone.predict_proba(X), atol=1e-7)
    assert ours.score(chunks, targets) == alone.score(X, y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_dask_frames(client, method):
    frame, y = mixed_frame()
    parts = dd.from_pandas(frame.assign(y=y), npartitions=3)
    features = parts.drop(columns="y")
    ours, alone = (
        getattr(Regressor(), method)(features, parts.y),
        getattr(Regressor(), method)(frame, y),
    )
    assert ours.feature_names_in_.tolist() == list(frame)
    assert ours.score(features, parts.y) == pytest.approx(alone.score(frame, y))


@pytest.mark.parametrize("dtype", [float, np.float32, np.uint8, bool, "U1"])
def test_predictions_have_the_type_of_the_labels(dtype):
    X, y = np.arange(8.0)[:, None], (np.arange(8) // 4).astype(dtype)
    np.testing.assert_array_equal(Classifier().fit(X, y).predict(X), y, strict=True)


def test_a_batch_of_a_narrow_type_leaves_earlier_classes_whole():
    X = np.arange(8.0)[:, None]
    classifier = Classifier().partial_fit(X, np.arange(8) % 2 * 300)
    assert classifier.partial_fit(X, np.zeros(8, np.uint8)).classes_.tolist() == [0, 300]


def test_a_fit_to_an_array_forgets_the_names_of_a_frame():
    frame, y = mixed_frame(100)
    regressor = Regressor().fit(frame, y)
    with pytest.raises(ValueError, match="same order"):
        regressor.predict(frame[frame.columns[::-1]])
    assert not hasattr(regressor.fit(frame[["a"]].to_numpy(), y), "feature_names_in_")
