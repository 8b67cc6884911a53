import pandas as pd
import pytest
from river import (
    checks,
    compose,
    datasets,
    evaluate,
    feature_extraction,
    linear_model,
    metrics,
    preprocessing,
)

import streamopt as so
from streamopt.river import Classifier, Regressor


@pytest.mark.parametrize("estimator", [Classifier, Regressor])
def test_rivers_own_checks_pass(estimator):
    checks.check_estimator(estimator())


@pytest.mark.parametrize(
    ("dataset", "ours", "theirs", "metric"),
    [
        (datasets.Phishing(), Classifier(), linear_model.LogisticRegression(), metrics.LogLoss),
        (datasets.Phishing(), Classifier("hinge"), linear_model.PAClassifier(), metrics.Accuracy),
        (
            datasets.ImageSegments(),
            Classifier(),
            linear_model.SoftmaxRegression(),
            metrics.Accuracy,
        ),
        (datasets.TrumpApproval(), Regressor(), linear_model.LinearRegression(), metrics.MAE),
    ],
)
def test_progressive_validation_beats_rivers_linear_models(dataset, ours, theirs, metric):
    peer = preprocessing.StandardScaler() | theirs
    own, other = (
        evaluate.progressive_val_score(dataset, model, metric()) for model in (ours, peer)
    )
    assert own.is_better_than(other)


def test_a_pipeline_may_feed_words():
    model = compose.Pipeline(feature_extraction.BagOfWords(), Classifier())
    for i in range(200):
        model.learn_one(f"cheap pills offer{i}" if i % 2 else f"lunch today friend{i}", bool(i % 2))
    assert model.predict_one("pills") is True
    assert model.predict_proba_one("lunch friend")[False] > 0.8


@pytest.mark.parametrize("estimator", [Classifier, Regressor])
def test_many_rows_at_once_equal_one_by_one(estimator):
    xs, ys = zip(*datasets.Phishing().take(200), strict=True)
    one, many, frame = estimator(), estimator(), pd.DataFrame(xs)
    for x, y in zip(xs, ys, strict=True):
        one.learn_one(x, y)
    many.learn_many(frame, pd.Series(ys))
    assert many.predict_many(frame).tolist() == pytest.approx([one.predict_one(x) for x in xs])


def test_a_loss_of_the_wrong_kind_is_refused():
    with pytest.raises(so.SettingsError, match="Regressor cannot use the hinge loss"):
        Regressor("hinge")


@pytest.mark.parametrize(
    "dataset",
    [
        datasets.AirlinePassengers(),
        datasets.WaterFlow(),
        datasets.ImageSegments(),
        datasets.synth.SEA(seed=1),
    ],
    ids=lambda dataset: type(dataset).__name__,
)
def test_rivers_data_sets_feed_a_learner(dataset):
    progress = so.Learner().learn_stream(dataset, rows=1000)
    assert progress.rows == min(1000, dataset.n_samples or 1000)
    assert progress.recent_loss < progress.recent_baseline_loss
