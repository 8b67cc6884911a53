"""Columns, levels and classes that come at any time, gaps, bad input, and the monitor."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streamopt as so
from streamopt.data import as_table
from streamopt.online import OPTIMIZERS
from tests.online.streams import arrays, assert_same


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_new_class_with_a_new_column(optimizer, loss):
    learner, rows = so.Learner(loss, optimizer), [({"x": -1.0}, "a"), ({"x": 1.0}, "b")]
    learner.learn_stream(rows * 50)
    assert learner.model.coef.shape == (1,)
    rows.append(({"x": 0.0, "new": "yes"}, "c"))
    learner.learn_stream(rows * 200)
    assert learner.predict([x for x, _ in rows]).tolist() == learner.classes == ["a", "b", "c"]


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (False, True), ("ham", "spam"), (1, 2)])
@pytest.mark.parametrize("first", [0, 1])
def test_the_probability_is_that_of_the_second_sorted_class(labels, first):
    X, y = arrays(rows=300)
    y[:5] = first
    expected = so.Learner("logistic").learn(X, y)
    learner = so.Learner("logistic")
    np.testing.assert_allclose(learner.learn(X, [labels[k] for k in y]), expected, atol=1e-12)
    assert learner.classes == list(labels)


def test_classes_still_to_come_have_their_columns():
    before = so.Learner("logistic").learn(np.arange(7.0)[:, None], list("bbcbcab"))
    assert before.shape == (7, 3)
    np.testing.assert_allclose(before.sum(axis=1), 1)
    assert before[1, 1] > 0.5
    assert before[4, 0] == 0
    assert so.Learner(classes="abc").learn([[1.0]], ["b"]).tolist() == [[1 / 3] * 3]


def test_a_missing_number_is_its_running_mean_and_an_indicator():
    rng = np.random.default_rng(0)
    x, gap = rng.normal(10, 1, 4000), rng.random(4000) < 0.2
    learner = so.Learner()
    learner.learn(
        pd.DataFrame(
            {"x": np.where(gap, np.nan, x), "y": np.where(gap, 50, 2 * x) + rng.normal(size=4000)}
        ),
        "y",
    )
    assert learner.model.schema.fills == pytest.approx([10], abs=0.1)
    assert learner.predict([{"x": None}, {"x": 11}]) == pytest.approx([50, 22], abs=0.2)


def test_rows_with_no_target_are_scored_and_not_learned():
    X, y = arrays("squared", 300)
    gappy, plain = so.Learner("squared"), so.Learner("squared")
    before = gappy.learn(X, np.where(np.arange(300) < 200, y, np.nan))
    plain.learn(X[:200], y[:200])
    assert (gappy.rows, gappy.rows_left_out) == (200, 100)
    np.testing.assert_allclose(before[200:], plain.predict(X[200:]))
    assert_same(gappy.model.coef, plain.model.coef)


def test_rows_before_the_first_target_are_counted():
    learner = so.Learner()
    assert np.isnan(learner.learn([[1.0], [2.0]], [None, None])).all()
    learner = so.Learner.from_state(learner.to_state())
    learner.learn([[1.0], [2.0]], [None, 2.5])
    assert (learner.rows, learner.rows_left_out) == (1, 3)


def test_named_weights_and_offsets_are_not_features():
    frame = pd.DataFrame(
        {"x": [1.0, 2, 3], "w": [1.0, 2, 1], "base": [100.0, 200, 300], "y": [101, 202, 303]}
    )
    named, plain = so.Learner("squared"), so.Learner("squared")
    named.learn(frame, "y", weights="w", offset="base")
    named.learn_one({"x": 4.0, "w": 3.0, "base": 400.0}, 404)
    plain.learn([[1.0], [2], [3], [4]], [1, 2, 3, 4], weights=[1, 2, 1, 3])
    assert named.model.feature_names == ["x"]
    assert named.predict([{"x": 5.0, "base": 500}]) == pytest.approx(500 + plain.predict([[5.0]]))


@pytest.mark.parametrize("optimizer", ["auto", "ftrl"])
def test_memory_is_bounded_under_ever_new_tokens(optimizer):
    learner = so.Learner("logistic", optimizer, columns=so.Columns(text=["words"], capacity=256))
    endless = (
        ({"words": " ".join(f"t{i}x{j}" for j in range(5))}, i % 2) for i in itertools.count()
    )
    sizes = []
    for _ in range(3):
        learner.learn_stream(endless, rows=500)
        sizes.append(learner.to_state()["engine"]["rule"]["sparse"].shape)
    assert sizes[0] == sizes[2]
    assert (learner.rows, len(learner.model.coef)) == (1500, 512)


@pytest.mark.parametrize(
    ("loss", "X", "y", "message"),
    [
        ("squared", [[1.0], [np.nan]], [1, 2], "NaN at row 1, column 0"),
        ("squared", [[1.0], [np.inf]], [1, 2], "inf at row 1, column 0"),
        ("squared", [[1.0, 2.0]], [1], "1 features but the data has 2"),
        ("squared", [[1.0]], ["high"], "must be a number"),
        ("squared", [[1.0]], None, "needs targets"),
        ("poisson", [[1.0], [2.0]], [1, -2], "at least 0"),
        ("logistic", np.zeros((300, 1)), np.arange(300), "more than 256 classes"),
        (None, [[1.0], [2.0]], [1, 2], "name the loss"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(loss, X, y, message):
    learner = so.Learner(loss)
    learner.learn([[1.0], [2.0]], [0, 1])
    before = learner.to_state()
    with pytest.raises(so.InputError, match=message):
        learner.learn(X, y)
    assert_same(learner.to_state(), before)


def test_refusals_name_the_rows_that_would_raise():
    labels = as_table(np.zeros((4, 1)), [1, -1, None, -1]).labels
    assert list(so.Learner("poisson").refusals(labels)) == [1, 3]
    learner = so.Learner()
    learner.learn(np.zeros((2, 1)), [0, 1])
    assert list(learner.refusals(labels)) == [1, 3]


@pytest.mark.parametrize(
    ("y", "loss"),
    [
        ([1, 0], "logistic"),
        (["a"], "logistic"),
        ([3, 7] * 10, "logistic"),
        ([0.5], "squared"),
        ([0, 1, 2], "squared"),
    ],
)
def test_the_first_targets_pick_the_loss(y, loss):
    learner = so.Learner()
    learner.learn(np.zeros((len(y), 1)), y)
    assert learner.loss.name == loss


@pytest.mark.parametrize("task", ["logistic", "softmax"])
def test_progress_on_classes_matches_scikit_learn(task):
    X, y = arrays(task, 3000)
    weights = np.random.default_rng(0).uniform(0.5, 2, 3000)
    learner = so.Learner("logistic", classes=np.unique(y))
    before = learner.learn(X, y, weights)
    picks, progress = before > 0.5 if before.ndim == 1 else before.argmax(axis=1), learner.progress
    shares, fading = (
        np.bincount(y, weights) / weights.sum(),
        weights * 0.999 ** np.arange(3000)[::-1],
    )
    assert progress.loss == pytest.approx(metrics.log_loss(y, before, sample_weight=weights))
    assert progress.recent_loss == pytest.approx(metrics.log_loss(y, before, sample_weight=fading))
    assert progress.metric == pytest.approx(metrics.accuracy_score(y, picks, sample_weight=weights))
    assert progress.baseline_loss == pytest.approx(-shares @ np.log(shares), rel=0.01)
    assert progress.baseline_metric == pytest.approx(shares.max(), abs=0.02)


def test_progress_on_numbers_matches_numpy():
    X, y = arrays("squared")
    learner = so.Learner()
    errors, means = learner.learn(X, y) - y, np.append(0, np.cumsum(y)[:-1] / np.arange(1, 1000))
    progress = learner.progress
    assert (progress.metric_name, progress.metric) == ("mae", pytest.approx(abs(errors).mean()))
    assert progress.loss == pytest.approx((errors**2).mean() / 2)
    assert progress.baseline_loss == pytest.approx(((means - y) ** 2).mean() / 2)


@pytest.mark.parametrize("optimizer", ["auto", "sgd"])
@pytest.mark.parametrize("task", ["squared", "logistic"])
def test_an_alarm_follows_each_change_and_none_comes_before(optimizer, task):
    rng, learner = np.random.default_rng(0), so.Learner(task, optimizer)
    for changes, sign in enumerate([1, -1, 1]):
        X = rng.normal(size=(20_000, 4))
        noisy = X @ [2, -1, 0.5, 0] * sign + rng.logistic(size=len(X))
        learner.learn(X, noisy if task == "squared" else noisy > 0)
        assert learner.progress.alarms == changes
        assert not changes or 0 < learner.progress.last_alarm_row - 20_000 * changes < 300
