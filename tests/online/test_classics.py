"""The classic rules, step for step against plain NumPy and against river."""

import pickle

import numpy as np
import pytest
from river import linear_model, optim
from scipy.sparse import csr_array

import streamopt as so
from streamopt.data import Block
from streamopt.model import get_loss
from streamopt.online.epochs import Epochs
from streamopt.online.rule import Objective
from tests.online.streams import EVERY_TASK, arrays, loss_for, mean_loss, objective


def data(rows=300, density=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 4)) * (rng.random((rows, 4)) < density)
    return X, (X @ [1, -2, 0.5, 0] + rng.logistic(size=rows) > 0) * 1


def reference(X, y, settings, l1=0.0, l2=0.0):
    """The textbook forms, with the intercept last."""
    X, penalised = np.column_stack([X, np.ones(len(X))]), np.append(np.ones(X.shape[1]), 0)
    w, first, second = np.zeros((3, X.shape[1]))
    iterates, size = [], settings.batch_size or 1
    for t, start in enumerate(range(0, len(y), size), 1):
        rows = slice(start, start + size)
        g = (1 / (1 + np.exp(-X[rows] @ w)) - y[rows]) @ X[rows] / size
        power = {"inverse": 1, "inverse-sqrt": 0.5}.get(getattr(settings, "schedule", ""), 0)
        rate = settings.rate / (1 + (t - 1) / getattr(settings, "horizon", 1)) ** power
        if settings.name == "sgd":
            w = w - rate * g
            w = (
                np.sign(w)
                * np.maximum(abs(w) - rate * l1 * penalised, 0)
                / (1 + rate * l2 * penalised)
            )
        elif settings.name == "momentum":
            first = 0.9 * first + g
            w = w - rate * first
        elif settings.name == "adagrad":
            second = second + g**2
            w = w - rate * g / (np.sqrt(second) + 1e-8)
        elif settings.name == "adam":
            first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
            w = w - rate * first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)
        else:
            first = first + g - (np.sqrt(second + g**2) - np.sqrt(second)) / rate * w
            second = second + g**2
            excess = np.sign(first) * np.maximum(abs(first) - t * l1 * penalised, 0)
            w = -excess / ((1 + np.sqrt(second)) / rate + t * l2 * penalised)
        iterates.append(w)
    if getattr(settings, "average", False):
        return np.average(iterates, axis=0, weights=np.arange(1, len(iterates) + 1))
    return w


def weights(X, y, settings, **penalties):
    learner = so.Learner("logistic", settings, **penalties)
    learner.learn(X, y)
    return [*learner.model.coef, learner.model.intercept]


RAW = {"rate": 0.1, "standardize": False}
PLAIN = [
    so.Sgd(**RAW),
    so.Sgd(**RAW, schedule="inverse", horizon=20),
    so.Sgd(**RAW, schedule="inverse-sqrt"),
    so.Sgd(**RAW, batch_size=10),
    so.Ftrl(**RAW),
]
OTHERS = [
    so.Sgd(**RAW, average=True),
    so.Momentum(**RAW),
    so.Adagrad(**RAW),
    so.Adam(**RAW, batch_size=4),
]


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("settings", PLAIN + OTHERS, ids=str)
@pytest.mark.parametrize("rows", [20, 300])
def test_each_rule_follows_its_formula(settings, form, rows):
    X, y = data(rows)
    np.testing.assert_allclose(weights(form(X), y, settings), reference(X, y, settings), atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("settings", PLAIN, ids=str)
@pytest.mark.parametrize(("l1", "l2"), [(0.01, 0), (0, 0.1), (0.01, 0.1)])
def test_penalties_put_off_until_a_feature_appears_are_exact(settings, form, l1, l2):
    X, y = data(density=0.2)
    ours = weights(form(X), y, settings, l1=l1, l2=l2)
    np.testing.assert_allclose(ours, reference(X, y, settings, l1, l2), atol=1e-12)


@pytest.mark.parametrize("schedule", ["constant", "inverse-sqrt"])
def test_sgd_agrees_with_river_on_every_row(schedule):
    X, y = data()
    rate = 0.1 if schedule == "constant" else optim.schedulers.InverseScaling(0.1, 0.5)
    theirs = linear_model.LogisticRegression(optim.SGD(rate), intercept_lr=rate)
    ours = so.Learner("logistic", so.Sgd(**RAW, schedule=schedule))
    for row, label in zip(X, y, strict=True):
        x = dict(zip("abcd", row.tolist(), strict=True))
        assert ours.learn_one(x, label) == pytest.approx(
            theirs.predict_proba_one(x)[True], abs=1e-12
        )
        theirs.learn_one(x, label)


@pytest.mark.parametrize("name", ["sgd", "momentum", "adagrad", "adam", "ftrl"])
@pytest.mark.parametrize("task", EVERY_TASK)
def test_the_usual_rates_learn_raw_columns(name, task):
    X, y = arrays(task, 10_000)
    learner = so.Learner(loss_for(task), name, l2=0.01)
    learner.learn(X, y)
    batch = so.fit(X, y, loss=loss_for(task), l2=0.01)
    assert objective(learner.model, X, y, l2=0.01) < 1.08 * objective(batch, X, y, l2=0.01)


@pytest.mark.parametrize(
    "settings", [so.Sgd(5.0), so.Momentum(1.0), so.Adam(1e12), so.Sgd(1e300)], ids=str
)
def test_divergence_is_named_and_the_model_stays_finite(settings):
    X, y = arrays("squared")
    learner = so.Learner("squared", settings)
    with pytest.raises(so.DivergenceError, match=f"{settings.name} with rate .* diverged at row"):
        learner.learn(X, y)
    assert learner.rows < 200
    assert np.isfinite(learner.predict(X)).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: so.Sgd(rate=-1),
        lambda: so.Sgd(schedule="cosine"),
        lambda: so.Adam(decay=1),
        lambda: so.Ftrl(batch_size=0),
        lambda: so.Learner(optimizer="newton"),
        lambda: so.Learner(l2=-1),
        lambda: so.Learner("zero-one"),
        lambda: so.Learner("squared", classes=[0, 1]),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(so.SettingsError):
        make()


def test_epochs_repeat_for_a_seed_and_near_the_optimum():
    X, y = arrays("logistic", 4000)
    block, settings = (
        Block(X, target=y * 1.0),
        so.Sgd(schedule="inverse-sqrt", horizon=4000, average=True),
    )
    start = Epochs.start(
        Objective(get_loss("logistic")),
        settings,
        X.mean(0),
        X.std(0),
        np.zeros((1, 5)),
        np.zeros(1),
    )
    np.testing.assert_array_equal(
        start.after(block, 1).parameters()[0], start.after(block, 1).parameters()[0]
    )
    for epoch in range(5):
        start = pickle.loads(pickle.dumps(start)).after(block, epoch)
    coef, intercept = start.parameters()
    z = X @ coef[0] + intercept
    assert (np.logaddexp(0, z) - y * z).mean() < 1.001 * mean_loss(so.fit(X, y, l2=0), X, y)
