"""The default rule, against closed forms, batch fits and awkward streams."""

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn import linear_model
from sklearn.datasets import load_svmlight_file

import streamopt as so
from streamopt.model import get_loss
from streamopt.online.auto.judging import rough_logistic
from streamopt.vectors import pointer, store, vector4
from tests.online.streams import (
    EVERY_OPTIMIZER,
    EVERY_TASK,
    arrays,
    loss_for,
    mean_loss,
    objective,
    targets,
)


def learned(X, y, *args, **options):
    learner = so.Learner(*args, **options)
    learner.learn(X, y)
    return learner


@pytest.mark.parametrize("task", EVERY_TASK)
def test_one_pass_comes_close_to_the_batch_optimum(task):
    X, y = arrays(task, 20_000, 10)
    batch = so.fit(X, y, loss=loss_for(task), l2=1e-6)
    assert mean_loss(learned(X, y, loss_for(task)).model, X, y) < 1.002 * mean_loss(batch, X, y)


def test_least_squares_matches_the_closed_form():
    X, y = arrays("squared", 5000)
    solution = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0]
    model = learned(X, y, "squared").model
    assert (model.predict(X) - X @ solution[:-1] - solution[-1]).std() < 0.02


def test_columns_beyond_the_covariance_are_learned():
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(8000, 150)), rng.normal(size=150)
    model = learned(X, X @ coef + rng.normal(size=8000), "squared").model
    assert abs(model.coef - coef).max() < 0.15


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0.1), (0.1, 0), (0.1, 0.05)])
@pytest.mark.parametrize("task", ["squared", "logistic"])
def test_penalties_are_in_the_users_units(task, l1, l2, form):
    X, y = arrays(task, 20_000, 6)
    X -= X.mean(axis=0)
    if task == "squared":
        peer = linear_model.ElasticNet(
            alpha=l1 + l2, l1_ratio=max(l1 / (l1 + l2), 1e-9), tol=1e-9
        ).fit(X, y)
        best = ((peer.predict(X) - y) ** 2).mean() / 2 + l1 * abs(peer.coef_).sum()
        best, zeros = best + l2 / 2 * (peer.coef_**2).sum(), peer.coef_ == 0
    else:
        batch = so.fit(X, y, loss=task, l1=l1, l2=l2)
        best, zeros = objective(batch, X, y, l1, l2), batch.coef == 0
    model = learned(form(X), y, task, l1=l1, l2=l2).model
    assert objective(model, X, y, l1, l2) < 1.005 * best
    assert zeros[0] == (model.coef[0] == 0)
    assert (model.coef == 0).any() == (l1 > 0)


def test_the_intercept_is_not_penalised():
    x = np.tile(np.arange(-2.0, 3), 200)
    model = learned(x[:, None], 100 + 2 * x, "squared", l2=1e6).model
    assert model.intercept == pytest.approx(100, abs=0.5)
    assert abs(model.coef[0]) < 0.01


def test_without_an_intercept_the_fit_goes_through_the_origin():
    X, y = arrays("squared", 5000)
    model = learned(X, y, "squared", intercept=False).model
    best = ((X @ np.linalg.lstsq(X, y)[0] - y) ** 2).mean() / 2
    assert model.intercept == 0
    assert mean_loss(model, X, y) < 1.002 * best


@pytest.mark.parametrize("optimizer", ["auto", "adagrad"])
def test_weights_and_offsets_give_the_batch_fit(optimizer):
    rng = np.random.default_rng(0)
    x, exposure = rng.integers(2, size=(20_000, 1)), rng.uniform(1, 5, 20_000)
    counts = rng.poisson(2 * 3.0 ** x[:, 0] * exposure)
    by_offset, by_weight = so.Learner("poisson", optimizer), so.Learner("poisson", optimizer)
    by_offset.learn(x, counts, offset=np.log(exposure))
    by_weight.learn(x, counts / exposure, weights=exposure)
    for model in (by_offset.model, by_weight.model):
        assert [model.intercept, model.coef[0]] == pytest.approx(np.log([2, 3]), abs=0.04)


def test_weights_count_as_copies():
    y = np.random.default_rng(0).integers(2, size=20_000)
    learner = so.Learner("logistic")
    learner.learn(np.zeros((len(y), 1)), y, weights=1e-6 * (1 + 2 * y))
    assert learner.predict_proba([[0.0]])[0, 1] == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("task", ["squared", "logistic"])
def test_units_do_not_matter(task):
    X, y = arrays(task)
    factor = 1e9 if task == "squared" else 1
    plain = so.Learner(task).learn(X, y)
    moved = so.Learner(task).learn(X * [1e6, 1, 1e-6, 1, 1] + [0, 1e6, 0, 0, 0], y * factor)
    np.testing.assert_allclose(moved / factor, plain, atol=1e-5)


@pytest.mark.parametrize("loss", ["huber", "poisson"])
def test_large_targets_are_reached(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 1))
    truth = 1e6 * (np.exp(x[:, 0]) if loss == "poisson" else 5 + x[:, 0])
    before = so.Learner(loss).learn(x, truth * rng.lognormal(0, 0.02, 3000))
    assert np.median(abs(before / truth - 1)[200:]) < 0.01


def quantile(y, z):
    slope = 0.1 if z > y else -0.9
    return slope * (z - y), slope, 0.0


def test_a_users_own_loss_is_minimised():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 1))
    y = 100 * (2 * x[:, 0] + rng.normal(size=len(x)))
    model = learned(x, y, so.custom_loss("ninth decile", quantile)).model
    assert [model.intercept, model.coef[0]] == pytest.approx([128.2, 200], abs=6)


@pytest.mark.parametrize("optimizer", EVERY_OPTIMIZER, ids=str)
def test_a_flag_that_turns_on_late(optimizer):
    flag = np.repeat([0.0, 1.0], [2000, 500])
    before = so.Learner("squared", optimizer).learn(flag[:, None], 5 + flag)
    assert abs(before - 5 - flag)[1:].max() <= 1 + 1e-9
    assert optimizer != "auto" or abs(before - 6)[2010:].max() < 0.01


@pytest.mark.parametrize("optimizer", EVERY_OPTIMIZER, ids=str)
def test_a_timestamp_is_an_ordinary_column(optimizer):
    y = 10 + np.random.default_rng(0).normal(0, 0.1, 5000)
    before = so.Learner("squared", optimizer).learn(1.7e9 + np.arange(5000.0)[:, None], y)
    assert abs(before[5:] - 10).max() < 0.5


@pytest.mark.parametrize("row", [0, 1, 50, 2000])
def test_one_wild_value_does_not_silence_its_column(row):
    X, y = arrays("logistic", 10_000)
    dirty = X.copy()
    dirty[row] = 1e9
    clean, wild = (mean_loss(learned(own, y, "logistic").model, X, y) for own in (X, dirty))
    assert wild < 1.01 * clean


def test_wild_values_that_keep_coming_belong_to_their_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 2))
    y = targets(2 * X.sum(axis=1), "logistic", rng)
    X[::700, 0] = rng.choice([-3000, 3000], 43)
    best = mean_loss(so.fit(X, y), X, y)
    assert mean_loss(learned(X, y).model, X, y) < 1.05 * best


@pytest.mark.parametrize("case", ["nearly separable", "heavy tails"])
def test_large_weights_are_reached(case):
    rng = np.random.default_rng(0)
    X = (
        rng.standard_t(1.5, (10_000, 10))
        if case == "heavy tails"
        else rng.normal(size=(10_000, 10))
    )
    z = X @ rng.normal(size=10) * (0.6 if case == "heavy tails" else 20)
    y = targets(z, "logistic", rng)
    truth = (np.logaddexp(0, z) - y * z).mean()
    assert mean_loss(learned(X, y).model, X, y) < truth + 0.02


def test_skewed_amounts_beside_ordinary_columns_get_their_weights():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 6))
    X[:, :2] = np.exp(2 * X[:, :2])
    coef = np.array([0.5, -0.4, 0.3, 0.0, -0.6, 1.0])
    model = learned(X, targets(X @ coef, "logistic", rng)).model
    assert abs(model.coef - coef).max() < 0.15


def test_wandering_coefficients_are_followed_nearly_as_well_as_possible():
    """With steps of deviation s, the best filter's squared error is about 1 + columns · s."""
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(10_000, 10)), rng.normal(0, 0.02, (10_000, 10)).cumsum(axis=0)
    y = targets((X * coef).sum(axis=1), "squared", rng)
    assert ((so.Learner("squared").learn(X, y) - y)[2000:] ** 2).mean() < 1.1 * (1 + 10 * 0.02)


def test_learners_whose_weights_grew_apart_merge_on_one_scale():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 5))
    y = targets(X @ rng.normal(0, 10, 5), "logistic", rng)
    for first, second in ((slice(30), slice(30, None)), (slice(30, None), slice(30))):
        merged = learned(X[first], y[first]).merge(learned(X[second], y[second]))
        assert mean_loss(merged.model, X, y) < 1.15 * mean_loss(learned(X, y).model, X, y)


extreme = st.sampled_from([0.0, 1.0, -3.0, 1e-300, 1e-30, 1e9, -1e30, 1e99, 1e150, -1.7e308])


@given(
    st.lists(st.tuples(extreme, extreme, extreme), min_size=1, max_size=30),
    st.sampled_from(EVERY_OPTIMIZER),
    st.sampled_from(EVERY_TASK),
    st.sampled_from([np.asarray, csr_array]),
)
def test_no_numbers_make_the_model_non_finite(rows, optimizer, task, form):
    rows = np.array(rows)
    y = abs(rows[:, 2]) if task in ("squared", "huber", "poisson") else np.sign(rows[:, 2])
    learner = learned(form(rows[:, :2]), y, loss_for(task), optimizer)
    assert np.isfinite([*learner.model.coef.ravel(), *np.ravel(learner.model.intercept)]).all()
    assert learner.rows + learner.rows_left_out == len(y)


@pytest.mark.parametrize("task", ["squared", "logistic"])
def test_new_coefficients_are_picked_up_quickly_and_then_precisely(task):
    X, y = arrays(task, 24_000)
    y[20_000:] = 1 - y[20_000:]
    best = mean_loss(so.fit(X[20_000:], y[20_000:], loss=task), X[20_000:], y[20_000:])
    learner = learned(X[:20_500], y[:20_500], task)
    assert mean_loss(learner.model, X[20_000:], y[20_000:]) < 1.1 * best
    learner.learn(X[20_500:], y[20_500:])
    assert mean_loss(learner.model, X[20_000:], y[20_000:]) < 1.01 * best


@pytest.mark.parametrize("task", ["squared", "logistic"])
def test_drift_is_not_blamed_on_a_calendar(task):
    rng, row = np.random.default_rng(0), np.arange(120_000)
    X = np.column_stack([row // 10_000, row // 500 % 20, rng.normal(size=len(row))])
    weather = np.repeat(rng.normal(0, 0.7, 400), 300)
    weather[-1000:] = 0
    y = targets(X[:, 2] + weather, task, rng)
    model = learned(X, y, task).model
    assert mean_loss(model, X, y) < 1.1 * mean_loss(so.fit(X, y, loss=task), X, y)


@given(st.floats(-60, 60), st.sampled_from([0.0, 1.0]))
def test_the_rough_logistic_is_close_to_the_exact_one(z, y):
    terms = np.empty((3, 4))
    _rough_terms(y, z, terms)
    chance = 1 / (1 + np.exp(-z))
    loss = get_loss("logistic").row_losses(np.array([y]), np.array([z]))[0]
    assert terms[0, 0] == pytest.approx(loss, abs=2e-4)
    assert terms[1:, 0] == pytest.approx([chance - y, chance * (1 - chance)], abs=1e-7)


@numba.njit
def _rough_terms(y, z, terms):
    for place, term in enumerate(rough_logistic(y, vector4(z, z, z, z))):
        store(pointer(terms), 4 * place, term)


def test_public_streams_beat_the_best_known_peer(data_folder):
    elec = pd.read_csv(data_folder / "elec.csv")
    assert learned(elec, "class").progress.loss < 0.3445
    assert learned(*load_svmlight_file(data_folder / "a9a")).progress.loss < 0.3322
    lines = (data_folder / "SMSSpamCollection").read_text().strip().split("\n")
    sms = pd.DataFrame([line.split("\t", 1) for line in lines], columns=["label", "message"])
    assert learned(sms, "label", columns=so.Columns(text=["message"])).progress.loss < 0.0710
