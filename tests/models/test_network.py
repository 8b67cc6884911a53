import warnings

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes, load_digits
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPClassifier

import streamopt as so
from streamopt.model.display import largest
from tests.models.problems import TASKS, curved, mean_loss, mixed_frame, network_by_hand, row_losses

NETWORK = so.Network([16])
SMOOTH = so.Network([8], activation="tanh")


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(("loss", "classes"), TASKS)
def test_every_loss_follows_a_product_on_new_rows(loss, classes, store):
    (X, y), new = curved(loss, classes), curved(loss, classes, seed=1)
    model = so.fit(store(X), y, loss=loss, hypothesis=NETWORK)
    assert model.report.converged
    assert mean_loss(model, *new) < 0.6 * mean_loss(so.fit(X, y, loss=loss), *new)


@pytest.mark.parametrize("options", [{}, {"l2": 0.01}, {"max_passes": 12}])
def test_the_report_gives_the_objective_on_all_rows(options):
    X, y = curved("logistic", 3)
    model = so.fit(X, y, loss="logistic", hypothesis=NETWORK, **options)
    raw, squares = network_by_hand(NETWORK, model.coef, model.intercept, X)
    np.testing.assert_allclose(model.predict_raw(X), raw, atol=1e-9)
    expected = row_losses("logistic", y, raw).mean() + model.l2 / 2 * squares
    assert model.report.objective == pytest.approx(expected)
    assert model.report.passes <= options.get("max_passes", np.inf)
    assert model.report.converged == ("max_passes" not in options)
    assert ("held out" in model.report.message) == (not options)


def test_the_objective_is_as_low_as_that_of_scikit_learn():
    X, y = load_digits(return_X_y=True)
    X, y, l2 = X[:500] / 16, y[:500], 0.01
    with warnings.catch_warnings(action="ignore"):
        peer = MLPClassifier([16], solver="lbfgs", alpha=l2 * len(X), random_state=0).fit(X, y)
    model = so.fit(X, y, loss="logistic", hypothesis=NETWORK, l2=l2)
    assert model.report.objective < 1.01 * peer.loss_


def test_the_default_does_not_memorise_noise():
    X, y = load_diabetes(return_X_y=True)
    model = so.fit(X[:300], y[:300], hypothesis=so.Network([64]))
    assert r2_score(y[300:], model.predict(X[300:])) > 0.35


def test_a_few_weighted_rows_are_not_held_out():
    X, y = curved("squared", 0)
    model = so.fit(X, y, hypothesis=NETWORK, weights=np.arange(len(y)) == 0)
    assert model.predict(X[:1]) == pytest.approx(y[0])


def test_a_constant_target_is_predicted_exactly():
    X, _ = curved("squared", 0)
    model = so.fit(X, np.full(len(X), 1e-9), loss="squared", hypothesis=NETWORK)
    np.testing.assert_allclose(model.predict(X), 1e-9)


def test_four_rows_of_exclusive_or():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"]
    assert so.fit(X, y, hypothesis=NETWORK, l2=1e-4).predict(X).tolist() == y


def test_units_of_columns_and_target_do_not_matter():
    X, y = curved("squared", 0)
    plain = so.fit(X, y, hypothesis=SMOOTH, max_iterations=20)
    moved = X * [1e6, 1e-6, 1] + [0, 0, 1e6]
    model = so.fit(moved, 1e9 + 1e5 * y, hypothesis=SMOOTH, max_iterations=20)
    assert r2_score(1e9 + 1e5 * y, model.predict(moved)) > 0.9
    assert model.report.objective / 1e10 == pytest.approx(plain.report.objective, rel=0.5)


def test_a_seed_repeats_to_the_bit_and_another_differs():
    X, y = curved("squared", 0)
    first, again, other = (
        so.fit(X, y, hypothesis=so.Network(8, seed=seed), max_iterations=8).coef
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_a_weight_counts_as_copies():
    X, y = curved("logistic", 2, rows=100)
    copies, options = np.arange(100) % 4, {"hypothesis": SMOOTH, "l2": 0.01, "tol": 1e-10}
    weighted = so.fit(X, y, weights=copies, **options, max_iterations=4)
    repeated = so.fit(X.repeat(copies, axis=0), y.repeat(copies), **options, max_iterations=4)
    np.testing.assert_allclose(weighted.coef, repeated.coef, atol=1e-7)


def test_an_offset_is_exposure():
    X, rate = curved("poisson", 0)
    exposure = np.random.default_rng(0).integers(1, 50, len(X))
    options = {"loss": "poisson", "hypothesis": NETWORK, "offset": np.log(exposure)}
    assert r2_score(rate, so.fit(X, rate * exposure, **options).predict(X)) > 0.6


def test_large_data_runs_in_single_precision_to_the_same_effect():
    X, y = curved("squared", 0, rows=70_000)
    network = so.Network([64])
    model = so.fit(X.astype(np.float32), y, hypothesis=network, max_iterations=15)
    assert r2_score(y, model.predict(X)) > 0.95
    assert model.report.objective == pytest.approx(mean_loss(model, X, y), rel=1e-4)


@pytest.mark.parametrize("solver", ["lbfgs", "bfgs", "cg", "gd", "momentum", "bold-driver"])
def test_every_gradient_solver_descends(solver):
    X, y = curved("squared", 0, rows=200)
    model = so.fit(X, y, hypothesis=SMOOTH, solver=solver, max_iterations=200)
    assert model.report.solver == solver
    assert model.report.objective < 0.4 * y.var() / 2


def test_a_table_saves_loads_and_goes_on(tmp_path):
    frame, y = mixed_frame()
    model = so.fit(frame, y, hypothesis=NETWORK)
    assert r2_score(y, model.predict(frame)) > 0.9
    model.save(tmp_path / "model")
    loaded, reordered = so.load(tmp_path / "model"), frame[["town", "c", "b", "a"]]
    np.testing.assert_array_equal(loaded.predict(reordered), model.predict(frame))
    again = so.fit(reordered, y, init=loaded, max_iterations=0)
    np.testing.assert_allclose(again.predict(frame), model.predict(frame))


def test_every_parameter_has_a_name():
    X, y = curved("logistic", 3)
    model = so.fit(X, y, loss="logistic", hypothesis=so.Network([4, 2]), max_iterations=3)
    table, layers = model.coefficient_table(), model.hypothesis.layers(model.coef, model.intercept)
    named = dict(zip(table["feature"], table["coef"], strict=True))
    assert named["x2 -> h1.3"] == layers[0].weights[2, 3]
    assert named["(bias) -> h2.1"] == layers[1].biases[1]
    assert named["h2.0 -> out.2"] == layers[2].weights[0, 2]
    assert named["(intercept 1)"] == layers[2].biases[1]
    assert list(largest(table, 2)["feature"][:3]) == [f"(intercept {k})" for k in range(3)]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(value):
    X, y = curved("squared", 0)
    model = so.fit(X, y, hypothesis=SMOOTH, max_iterations=1)
    X[7, 2] = value
    with pytest.raises(so.InputError, match="row 7, column 2"):
        model.predict(X)
    with pytest.raises(so.InputError, match="row 7, column 2"):
        so.fit(X, y, hypothesis=SMOOTH)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        *[({"solver": name}, name) for name in ("newton", "exact", "nelder-mead", "sgd")],
        ({"solver": "gd", "step": "1/L"}, "1/L"),
        ({"l1": 0.1}, "l1"),
        ({"l2": "auto"}, "l2='auto'"),
        ({"bounds": (0, 1)}, "bounds"),
        ({"intercept": False}, "intercept"),
        ({"loss": "zero-one"}, "zero-one"),
        ({"standard_errors": True}, "standard errors"),
    ],
)
def test_what_a_network_cannot_do_is_refused_by_name(options, named):
    with pytest.raises(so.SettingsError, match=f"network.*{named}"):
        so.fit(*curved("squared", 0), hypothesis=NETWORK, **options)


def test_another_hypothesis_cannot_be_the_start():
    X, y = curved("squared", 0)
    with pytest.raises(so.SettingsError, match="cannot start"):
        so.fit(X, y, hypothesis=NETWORK, init=so.fit(X, y))


def test_too_many_parameters_are_refused():
    with pytest.raises(so.SettingsError, match=r"GiB.*fewer units"):
        so.fit(*curved("squared", 0), hypothesis=so.Network([5000, 5000]))


@pytest.mark.parametrize("hidden", [[], [0], [2.5], "12", None])
def test_senseless_layers_are_refused(hidden):
    with pytest.raises(so.SettingsError, match="hidden"):
        so.Network(hidden)


def test_a_cluster_finds_the_same_model(client):
    X, y = curved("logistic", 2)
    options = {"hypothesis": SMOOTH, "max_iterations": 12}
    alone, chunks = so.fit(X, y, **options, client=False), da.from_array(X, (130, -1))
    model = so.fit(chunks, da.from_array(y, 130), **options)
    np.testing.assert_allclose(model.predict_raw(chunks).compute(), alone.predict_raw(X), atol=1e-6)
