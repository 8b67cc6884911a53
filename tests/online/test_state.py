"""The outcome depends on the rows and their order, and on nothing else."""

import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import streamopt as so
from streamopt.model import container
from tests.online.streams import (
    EVERY_OPTIMIZER,
    EVERY_TASK,
    arrays,
    assert_same,
    assert_same_model,
    loss_for,
    records,
)


def in_pieces(learner, X, y, size):
    for start in range(0, len(y), size):
        learner.learn(X[start : start + size], y[start : start + size])
    return learner


@pytest.mark.parametrize("optimizer", EVERY_OPTIMIZER, ids=str)
@pytest.mark.parametrize(("stream", "task"), [(arrays, "squared"), (records, "softmax")])
def test_pieces_of_any_size_give_the_same_model(optimizer, stream, task):
    X, y = stream(task)
    whole, *others = (
        in_pieces(so.Learner(loss_for(task), optimizer, l1=1e-4, l2=1e-3), X, y, size)
        for size in (1000, 7, 1)
    )
    for other in others:
        assert_same_model(whole, other)


@given(
    st.lists(st.integers(0, 120), max_size=5),
    st.sampled_from(EVERY_TASK),
    st.sampled_from(EVERY_OPTIMIZER),
)
def test_stopping_anywhere_changes_nothing(cuts, task, optimizer):
    X, y = records(task, 120)
    whole, learner = (so.Learner(loss_for(task), optimizer) for _ in range(2))
    whole.learn(X, y)
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), 120], strict=True):
        learner.learn(X[start:stop], y[start:stop])
        learner = so.Learner.from_state(learner.to_state())
    assert_same_model(whole, pickle.loads(pickle.dumps(learner)))


@pytest.mark.parametrize("task", EVERY_TASK)
def test_one_record_at_a_time_equals_a_batch(task):
    X, y = records(task, 400)
    batch, single = so.Learner(loss_for(task)), so.Learner(loss_for(task))
    expected = batch.learn(X, y)
    before = [single.learn_one(x, label) for x, label in zip(X, y.tolist(), strict=True)]
    assert_same_model(batch, single)
    assert_same(before[200:], expected[200:])


def test_plain_records_skip_the_encoder_and_nothing_changes():
    X, y = arrays(rows=60, columns=3)
    rows = [dict(zip("abc", row, strict=True)) for row in X.tolist()]
    for at, oddity in enumerate([None, np.nan, "2.5", True, 7, np.float32(1.5)], 20):
        rows[at]["b"] = oddity
    rows[30] = dict(reversed(rows[30].items()))
    rows[40]["d"] = rows[40].pop("a")
    single = so.Learner("logistic")
    single.learn_stream(zip(rows, y, strict=True))
    assert_same_model(single, in_pieces(so.Learner("logistic"), rows, y, 60))
    with pytest.raises(so.InputError, match="column 'a'"):
        single.learn_one(rows[0] | {"a": np.inf, "d": 1.0}, 1)


@pytest.mark.parametrize("form", [np.asarray, list, tuple])
def test_rows_of_numbers_one_at_a_time_equal_a_batch(form):
    X, y = arrays(rows=60, columns=3)
    single = so.Learner("logistic")
    single.learn_stream(zip(map(form, X), y, strict=True))
    assert_same_model(single, in_pieces(so.Learner("logistic"), X, y, 60))
    assert single.score_one(form(X[0])) == pytest.approx(single.model.predict_raw(X[:1]))
    for bad in ([1.0, np.nan, 2.0], [1.0, 2.0]):
        with pytest.raises(so.InputError):
            single.learn_one(form(bad), 1)
    assert single.rows == 60


def test_the_predictor_is_the_model_without_its_curvature():
    learner = in_pieces(so.Learner("logistic"), *arrays(rows=60), 60)
    predictor = learner.predictor
    assert (predictor.curvature, learner.model.curvature.weight) == (None, 60)
    assert_same(predictor.coef, learner.model.coef)


def test_columns_of_the_wrong_type_are_refused():
    with pytest.raises(so.SettingsError, match="must be a Columns, not dict"):
        so.Learner(columns={"drop": ["km"]})


def test_a_saved_learner_goes_on_in_a_new_process(tmp_path):
    X, y = records()
    for number, optimizer in enumerate(EVERY_OPTIMIZER):
        learner = so.Learner("logistic", optimizer, l2=1e-3)
        learner.learn(X[:437], y[:437])
        learner.save(tmp_path / f"{number}.learner")
    script = """
import pathlib, sys
import streamopt as so
from tests.online.streams import records
X, y = records()
for path in list(pathlib.Path(sys.argv[1]).iterdir()):
    learner = so.Learner.load(path)
    learner.learn(X[437:], y[437:])
    learner.save(path)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    for number, optimizer in enumerate(EVERY_OPTIMIZER):
        straight = in_pieces(so.Learner("logistic", optimizer, l2=1e-3), X, y, 1000)
        assert_same_model(straight, so.Learner.load(tmp_path / f"{number}.learner"))


@pytest.mark.parametrize("optimizer", EVERY_OPTIMIZER, ids=str)
def test_predicting_and_saving_leave_no_trace(optimizer, tmp_path):
    X, y = records(rows=100)
    calm, busy = (so.Learner("logistic", optimizer, l1=1e-3) for _ in range(2))
    for i, (x, label) in enumerate(zip(X, y, strict=True)):
        calm.learn_one(x, label)
        busy.learn_one(x, label)
        wild = {"a": 1e9, "city": "nowhere", "unheard of": 3}
        busy.predict([wild])
        busy.score_one(wild)
        if i % 25 == 0:
            busy.save(tmp_path / "busy")
    assert_same(calm.to_state(), busy.to_state())


@pytest.mark.parametrize("optimizer", EVERY_OPTIMIZER, ids=str)
@pytest.mark.parametrize("task", EVERY_TASK)
@pytest.mark.parametrize("options", [{}, {"l1": 0.01, "l2": 0.01, "intercept": False}])
def test_the_model_predicts_what_the_learner_does(optimizer, task, options):
    X, y = records(task, 300)
    learner = so.Learner(loss_for(task), optimizer, **options)
    learner.learn(X[:280], y[:280])
    for x, label in zip(X[280:], y[280:], strict=True):
        model = learner.model
        if task in ("logistic", "softmax"):
            expected = model.predict_proba([x])[0, 1 if task == "logistic" else slice(None)]
        else:
            expected = (model.predict_raw if task == "hinge" else model.predict)([x])[0]
        np.testing.assert_allclose(learner.score_one(x), model.predict_raw([x]).ravel(), atol=1e-10)
        np.testing.assert_allclose(learner.learn_one(x, label), expected, atol=1e-10)


def test_the_layout_of_an_array_does_not_matter():
    X, y = arrays()
    X = X.astype(np.float32)
    forms = [
        X.astype(float),
        X,
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        pd.DataFrame(X),
    ]
    first, *others = (in_pieces(so.Learner("logistic"), form, y, 1000) for form in forms)
    for other in others:
        assert_same(first.model.coef, other.model.coef[:5])


def test_one_thread_may_encode_while_another_learns():
    X, y = records()
    learner = so.Learner("logistic")
    with ThreadPoolExecutor(1) as pool:
        for batch in pool.map(
            lambda i: learner.encode(X[i : i + 50], y[i : i + 50]), range(0, 1000, 50)
        ):
            learner.learn_batch(batch)
            assert learner.model.predict(X[:2]).shape == (2,)
    assert_same_model(learner, in_pieces(so.Learner("logistic"), X, y, 1000))


@pytest.mark.parametrize("part", ["dense", "sparse", "covariance", "scaler"])
def test_a_file_with_wrong_shapes_is_refused(part, tmp_path):
    X, y = arrays(rows=50)
    state = in_pieces(so.Learner("logistic"), csr_array(X), y, 50).to_state()
    state["engine"]["rule"][part] = state["engine"]["rule"][part][..., :-1]
    container.write(tmp_path / "bad", "learner", state)
    with pytest.raises(so.InputError, match="not valid"):
        so.Learner.load(tmp_path / "bad")


def test_a_dropped_learner_is_freed_at_once():
    learner = so.Learner("logistic")
    learner.learn(*arrays(rows=20))
    learner = pickle.loads(pickle.dumps(learner))  # The compiler's garbage may hold the first.
    alive = weakref.ref(learner)
    del learner
    assert alive() is None


@pytest.mark.parametrize("optimizer", ["auto", "sgd"])
def test_sparse_rows_learn_the_same_however_few_entries_follow(optimizer):
    X = csr_array(np.tril(np.random.default_rng(0).normal(size=(150, 150)), -1)[::-1])
    y, whole, cut = np.arange(150.0) % 5, *(so.Learner("squared", optimizer) for _ in "ab")
    found = [cut.learn(X[i : i + 1], y[i : i + 1])[0] for i in range(150)]
    assert found == whole.learn(X, y).tolist()
