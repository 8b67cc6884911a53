import copy

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

import streamopt as so
from streamopt.online.optimizers import Adam
from tests.models.problems import TASKS, curved, mean_loss, mixed_frame, network_by_hand, row_losses

NETWORK = so.Network([24])
both = pytest.mark.parametrize("hypothesis", [so.Polynomial(2), NETWORK], ids=["square", "network"])


def error(model, frame, y):
    """The median, since no model can follow the rows that have gaps."""
    return np.median(np.abs(model.predict(frame) - y))


@both
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(("loss", "classes"), TASKS)
def test_every_loss_follows_a_product(loss, classes, store, hypothesis):
    (X, y), (new, truth) = curved(loss, classes, 8000), curved(loss, classes, seed=1)
    # Only a network's dense columns are centred before they meet.
    if store is not np.asarray or hypothesis != NETWORK:
        X, new = X - [0, 100, -5], new - [0, 100, -5]
    learner = so.Learner(loss, hypothesis=hypothesis)
    learner.learn(store(X), y)
    assert mean_loss(learner.model, new, truth) < 0.6 * mean_loss(
        so.fit(X, y, loss=loss), new, truth
    )


def test_a_polynomial_learns_as_a_linear_learner_does_from_the_terms():
    X, y = curved("logistic", 2)
    terms = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    found = so.Learner("logistic", "adagrad", hypothesis=so.Polynomial(3)).learn(X, y)
    np.testing.assert_allclose(found, so.Learner("logistic", "adagrad").learn(terms, y), atol=1e-6)


def test_a_curve_in_a_year_is_learned():
    rng = np.random.default_rng(0)
    year = rng.integers(2015, 2026, (5000, 1))
    curve = 0.2 * (year[:, 0] - 2020.0) ** 2
    learner = so.Learner("squared", hypothesis=so.Polynomial(2))
    learner.learn(year, curve + rng.normal(size=5000))
    assert abs(learner.predict(year) - curve).max() < 0.2


def test_a_network_follows_a_surface_that_turns():
    rng = np.random.default_rng(0)
    X, angle = rng.normal(size=(20_000, 2)), np.arange(20_000) / 2000
    y = abs(X[:, 0]) * np.cos(angle) + X[:, 0] * X[:, 1] * np.sin(angle)
    before = so.Learner("squared", hypothesis=NETWORK).learn(X, y)
    assert ((before - y)[10_000:] ** 2).mean() < 0.3 * y.var()


def test_a_step_of_a_network_follows_the_signs_of_the_gradient():
    """Adam's first step is the rate times the sign of each slope, which differences give too."""
    X, y = curved("logistic", 3)
    X, network = X - X.mean(axis=0), so.Network([4], activation="tanh")
    model = so.fit(sparse.csr_array(X), y, loss="logistic", hypothesis=network, max_iterations=5)
    learner = so.Learner(optimizer=Adam(1e-3, len(X)), init=model, l2=0.02)
    learner.learn(sparse.csr_array(X), y)

    def objective(coef):
        raw, squares = network_by_hand(network, coef, model.intercept, X)
        return row_losses("logistic", y, raw).mean() + 0.01 * squares

    steps = 1e-6 * np.eye(len(model.coef))
    slopes = [objective(model.coef + step) - objective(model.coef - step) for step in steps]
    np.testing.assert_array_equal(np.sign(model.coef - learner.model.coef), np.sign(slopes))


@both
@pytest.mark.parametrize("size", [1, 7])
def test_cuts_change_nothing(hypothesis, size):
    frame, y = mixed_frame(400)
    y[::23] = np.nan
    whole, pieces = (so.Learner("squared", hypothesis=hypothesis) for _ in range(2))
    expected = whole.learn(frame, y)
    found = [pieces.learn(frame[at : at + size], y[at : at + size]) for at in range(0, 400, size)]
    np.testing.assert_array_equal(np.concatenate(found)[y == y], expected[y == y])
    np.testing.assert_allclose(np.concatenate(found), expected)
    np.testing.assert_array_equal(pieces.model.coef, whole.model.coef)


@both
def test_a_saved_learner_goes_on_to_the_bit(hypothesis, tmp_path):
    frame, y = mixed_frame(1000)
    straight, first = (so.Learner("squared", hypothesis=hypothesis) for _ in range(2))
    expected = straight.learn(frame, y)
    first.learn(frame[:437], y[:437])
    first.save(tmp_path / "learner")
    resumed = so.Learner.load(tmp_path / "learner")
    np.testing.assert_array_equal(resumed.learn(frame[437:], y[437:]), expected[437:])
    np.testing.assert_array_equal(resumed.model.coef, straight.model.coef)
    assert resumed.progress == straight.progress


@both
def test_the_model_predicts_as_the_learner_does_with_gaps_and_late_columns(hypothesis):
    frame, y = mixed_frame(300)
    learner = so.Learner("squared", hypothesis=hypothesis)
    for record, target in zip(frame.to_dict("records"), y, strict=True):
        expected = learner.predict([record])[0]
        found = learner.learn_one(record, target)
        assert found == pytest.approx(expected, abs=1e-9)


@both
def test_a_late_column_is_learned_with_its_products(hypothesis):
    learner = so.Learner("squared", hypothesis=hypothesis)
    learner.learn(*mixed_frame(10_000))
    assert error(learner.model, *mixed_frame(seed=1)) < 0.25


def test_terms_of_a_widening_sparse_file_keep_their_names(tmp_path):
    random, learner = np.random.default_rng(0), so.Learner("squared", hypothesis=so.Polynomial(2))
    for name, width in ("narrow.svm", 2), ("wide.svm", 3):
        rows = random.normal(size=(1500, width))
        lines = [
            f"{3 * row[0] * row[1] + row[2:].sum()} "
            + " ".join(f"{j}:{value}" for j, value in enumerate(row, 1))
            for row in rows
        ]
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        for table in so.Files(tmp_path / name, format="libsvm").tables(so.Columns(target="label")):
            learner.learn(table)
    coef = dict(zip(learner.model.feature_names, learner.model.coef, strict=True))
    assert (coef["1*2"], coef["3"], coef["1*3"]) == pytest.approx((3, 1, 0), abs=0.1)


@both
def test_classes_may_arrive_in_any_order(hypothesis):
    X, y = curved("logistic", 3, 9000)
    labels = np.array(["a", "c", "b"])[y]
    early = np.concatenate([np.flatnonzero(y == 2)[:3], np.flatnonzero(y > 0)[:301]])
    learner = so.Learner(hypothesis=hypothesis)
    learner.learn(X[early], labels[early])
    assert learner.learn(X, labels).shape == (9000, 3)
    assert np.mean(learner.predict(X) == labels) > 0.75


@both
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_batch_fit_is_taken_over_and_handed_back(hypothesis, loss, tmp_path):
    (frame, y), (more, truth) = mixed_frame(), mixed_frame(600, seed=1)
    y, truth = np.abs(y), np.abs(truth)
    so.fit(frame, y, loss=loss, hypothesis=hypothesis).save(tmp_path / "model")
    model = so.load(tmp_path / "model")
    learner = so.Learner(init=model)
    np.testing.assert_allclose(learner.predict(more), model.predict(more), rtol=1e-8)
    for rows in slice(40, 50), slice(50, None):
        learner.learn(more[rows], truth[rows])
        assert error(learner.model, more, truth) < 1.5 * error(model, more, truth)
    np.testing.assert_allclose(so.Learner(init=learner.model).predict(more), learner.predict(more))
    refit = so.fit(frame, y, init=learner.model)
    assert refit.report.objective < 1.2 * model.report.objective


@both
def test_learners_merge_though_their_columns_came_in_other_orders(hypothesis):
    frame, y = mixed_frame(12_000)
    base = so.Learner("squared", hypothesis=hypothesis)
    base.learn(frame[["a"]][:200], y[:200])
    first, second = copy.deepcopy(base), copy.deepcopy(base)
    first.learn(frame[200:6000], y[200:6000])
    second.learn(frame[["town", "c", "b", "a"]][6000:], y[6000:])
    first.merge(second, since=base)
    assert first.rows == 12_000
    assert error(first.model, frame, y) < 0.3 * error(base.model, frame, y)


@both
def test_learners_that_began_apart_merge_without_harm(hypothesis):
    X, y = curved("squared", 0, 8000)
    first, second = (so.Learner("squared", hypothesis=hypothesis) for _ in range(2))
    first.learn(X[:3000], y[:3000])
    second.learn(X[3000:], y[3000:])
    assert mean_loss(first.merge(second).model, X, y) < 1.1 * mean_loss(second.model, X, y)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_a_network_shrugs_off_wild_rows(store):
    X, y = curved("squared", 0, 8000)
    X -= X.mean(axis=0)
    calm, shaken = (so.Learner("squared", hypothesis=NETWORK) for _ in range(2))
    calm.learn(store(X), y)
    wild, targets = X.copy(), y.copy()
    wild[2000, 0], wild[2500, 1], targets[3000] = 1e9, 1e200, 1e12
    shaken.learn(store(wild), targets)
    assert shaken.rows_left_out == 1
    assert mean_loss(shaken.model, X, y) < 3 * mean_loss(calm.model, X, y)


def test_a_network_stays_near_targets_when_a_flag_wakes_and_a_clock_runs():
    flag = (np.arange(3000) >= 2000) * 1.0
    X = np.column_stack([flag, 1.7e9 + np.arange(3000)])
    found = so.Learner("squared", hypothesis=NETWORK).learn(X, 5 + flag)
    assert np.abs(found - 5 - flag)[1:].max() < 1.5
    assert found[-1] == pytest.approx(6, abs=0.2)


def test_a_network_heeds_weights_and_offsets():
    X, _ = curved("squared", 0, 4000)
    offset, is_high = X[:, 1] ** 2, np.arange(4000) % 2
    learner = so.Learner("squared", hypothesis=NETWORK)
    learner.learn(X, offset + 10 * is_high, weights=1 + 3 * is_high, offset=offset)
    assert learner.predict(X).mean() == pytest.approx(8, abs=0.5)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"optimizer": "ftrl"}, "ftrl"),
        ({"optimizer": Adam(standardize=False)}, "standardize"),
        ({"l1": 0.1}, "l1"),
        ({"intercept": False}, "intercept"),
    ],
)
def test_what_a_network_cannot_do_is_refused_by_name(options, named):
    with pytest.raises(so.SettingsError, match=f"network.*{named}"):
        so.Learner(hypothesis=NETWORK, **options)
