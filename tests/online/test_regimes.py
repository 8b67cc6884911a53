"""Going on from a batch fit, going back to one, and merging learners."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import streamopt as so
from streamopt.online import OPTIMIZERS
from tests.online.streams import EVERY_TASK, arrays, loss_for, mean_loss, records


def learned(X, y, *args, **options):
    learner = so.Learner(*args, **options)
    learner.learn(X, y)
    return learner


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("task", EVERY_TASK)
def test_a_stream_goes_on_from_a_batch_fit_without_a_jump(optimizer, task, tmp_path):
    rows, y = records(task, 3000)
    X = pd.DataFrame(rows)
    so.fit(X[:2900], y[:2900], loss=loss_for(task)).save(tmp_path / "model")
    batch = so.load(tmp_path / "model")
    learner = so.Learner(init=batch, optimizer=optimizer)
    np.testing.assert_allclose(learner.model.predict_raw(X), batch.predict_raw(X), atol=1e-9)
    assert learner.rows == 2900
    for start, stop in ((2900, 2910), (2910, 3000)):
        learner.learn(X[start:stop], y[start:stop])
        slack = 1.01 if optimizer == "auto" else 1.05
        assert mean_loss(learner.model, X, y) < slack * mean_loss(batch, X, y)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_the_curvature_makes_batch_then_stream_equal_one_fit(form):
    X, y = arrays("logistic", 6000, 10)
    X = form(X - X.mean(axis=0))
    half, whole = so.fit(X[:3000], y[:3000]), so.fit(X, y)
    best, learner = mean_loss(whole, X, y), learned(X[3000:], y[3000:], init=half)
    assert mean_loss(learner.model, X, y) - best < 0.5 * (mean_loss(half, X, y) - best)


def test_a_refit_from_a_learner_takes_few_passes():
    X, y = arrays("logistic", 20_000, 10)
    learner = learned(X[-10:], y[-10:], init=so.fit(X[:-10], y[:-10]))
    again = so.fit(X, y, init=learner.model)
    assert again.report.converged
    assert again.report.passes <= 5


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("has_curvature", [True, False])
def test_a_learners_model_can_start_another(optimizer, has_curvature):
    X, y = records("logistic", 3000)
    model = learned(X[:2000], y[:2000], "logistic").model
    learner = so.Learner(
        init=model if has_curvature else replace(model, curvature=None), optimizer=optimizer
    )
    np.testing.assert_allclose(learner.predict_proba(X), model.predict_proba(X), atol=1e-9)
    learner.learn(X[2000:], y[2000:])
    assert mean_loss(learner.model, X, y) < 1.1 * mean_loss(model, X, y)


def test_penalties_carry_over_and_conflicts_are_refused():
    X, y = arrays("squared", 4000)
    batch = so.fit(X[:2000], y[:2000], l1=0.1, l2=0.5)
    model = learned(X[2000:], y[2000:], init=batch).model
    assert (model.l1, model.l2, model.coef[0]) == (0.1, 0.5, 0)
    np.testing.assert_allclose(model.coef, batch.coef, atol=0.03)
    with pytest.raises(so.SettingsError, match="loss=squared"):
        so.Learner("poisson", init=batch)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("task", ["squared", "logistic"])
def test_partitions_with_different_means_merge(optimizer, task):
    X, y = arrays(task, 10_000)
    order = np.argsort(X[:, 1] > np.quantile(X[:, 1], 0.9), kind="stable")
    large, small = (learned(X[part], y[part], task, optimizer) for part in np.split(order, [9000]))
    merged, one = small.merge(large), learned(X, y, task, optimizer)
    assert merged.rows == 10_000
    assert mean_loss(merged.model, X, y) < (1.002 if optimizer == "auto" else 1.03) * mean_loss(
        one.model, X, y
    )
    assert merged.model.schema.fills == pytest.approx(X.mean(axis=0), abs=0.05)


def test_a_column_that_is_constant_in_each_partition_gets_its_weight():
    X, y = arrays("squared", 4000)
    X[:, 0] = np.repeat([3.0, 7.0], 2000)
    first, second = (
        learned(X[part], (y + 2 * X[:, 0])[part], "squared")
        for part in np.split(np.arange(4000), 2)
    )
    assert first.merge(second).model.coef[0] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("task", ["squared", "logistic", "softmax"])
def test_repeated_merging_counts_each_row_once(optimizer, task):
    X, y = records(task, 6000)
    base = so.Learner(loss_for(task), optimizer)
    for start in range(0, 6000, 600):
        workers = [copy.deepcopy(base) for _ in range(3)]  # The first stays idle.
        for number, worker in enumerate(workers[1:]):
            part = slice(start + number, start + 600, 2)
            worker.learn([dict(reversed(x.items())) if number else x for x in X[part]], y[part])
        base = workers[0].merge(*workers[1:], since=base)
    one = learned(X, y, loss_for(task), optimizer)
    assert base.rows == 6000
    assert base.progress.baseline_loss == pytest.approx(one.progress.baseline_loss, rel=0.05)
    assert sorted(base.model.feature_names) == sorted(one.model.feature_names)
    if optimizer != "auto":  # Averaging leaves each weight with one worker's number of steps.
        one = learned(X[::2], y[::2], loss_for(task), optimizer)
    assert mean_loss(base.model, X, y) < 1.02 * mean_loss(one.model, X, y)


def test_learners_with_different_classes_merge():
    X, y = arrays("softmax", 6000)
    first, second = (learned(X[keep], y[keep], "logistic") for keep in (y > 0, y < 2))
    merged = first.merge(second)
    assert merged.classes == [0, 1, 2]
    assert set(merged.predict(X)) == {0, 1, 2}
    assert second.classes == [0, 1]


def test_learners_with_other_settings_do_not_merge():
    with pytest.raises(so.SettingsError, match="same settings"):
        so.Learner("logistic").merge(so.Learner("logistic", "sgd"))
