"""Every solver on every kind of problem, and the ways in which a fit can stop."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import streamopt as so
import streamopt.optimize
from tests.batch.reference import loss_for, objective, objective_of, problem

pytestmark = pytest.mark.filterwarnings("error::streamopt.errors.ConvergenceWarning")

SOLVERS = [*so.optimize.SOLVERS, "exact"]
PENALTIES = {
    "none": {"l2": 0},
    "l2": {"l2": 0.1},
    "l1": {"l2": 0, "l1": 0.05},
    "elastic": {"l2": 0.05, "l1": 0.05},
    "bounds": {"l2": 0.01, "bounds": (0, None)},
}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("task", ["squared", "logistic", "softmax", "poisson", "huber", "hinge"])
def test_each_solver_reaches_the_optimum_or_refuses_by_name(task, penalty):
    X, y = problem(task, 120, 2)
    options = {"loss": loss_for(task), **PENALTIES[penalty]}
    best = so.fit(X, y, **options)
    assert best.report.objective == pytest.approx(objective_of(best, X, y), rel=1e-12)
    refusals = {}
    for solver in SOLVERS:
        try:
            model = so.fit(X, y, solver=solver, **options)
        except so.SettingsError as error:
            refusals[solver] = str(error)
        else:
            assert objective_of(model, X, y) == pytest.approx(best.report.objective, 1e-5), solver
    assert all(f"solver '{solver}' cannot" in message for solver, message in refusals.items())
    assert not {"bfgs", "lbfgs", "newton"} & set(refusals)


def test_a_pairing_is_refused_before_the_data_is_read():
    with pytest.raises(so.SettingsError, match="'cg' cannot handle an l1 penalty"):
        so.fit("no such file.csv", "y", solver="cg", l1=0.1)
    with pytest.raises(so.SettingsError, match="'lbfgs' needs a gradient"):
        so.fit("no such file.csv", "y", loss="zero-one", solver="lbfgs")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 0.1}, "'auto' takes no step"),
        ({"solver": "gd", "seed": 1}, "'gd' takes no seed"),
        ({"solver": "exact", "tol": 1e-3}, "does not iterate"),
        ({"solver": "adam"}, "unknown solver"),
        ({"l2": -1}, "l2 must be"),
        ({"l2": math.nan}, "l2 must be"),
        ({"l1": "auto", "l2": "auto"}, "only one"),
        ({"class_weights": "balanced"}, "needs a loss that classifies"),
        ({"standard_errors": True, "l2": 1}, "standard errors need"),
        ({"loss": "poisson", "solver": "gd", "step": "1/L"}, "bound on curvature"),
    ],
)
def test_options_that_would_be_ignored_are_refused(options, message):
    with pytest.raises(so.SettingsError, match=message):
        so.fit(*problem("squared"), **options)


@pytest.mark.parametrize("rows", [300, 50_000])
@pytest.mark.parametrize("task", ["squared", "logistic"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_named(task, rows, bad):
    X, y = problem(task, rows)
    X[123, 2] = bad
    with pytest.raises(so.InputError, match="row 123, column 2"):
        so.fit(X, y)


def test_targets_are_checked_against_the_loss():
    with pytest.raises(so.InputError, match="at least 0, but the target holds -1"):
        so.fit(np.eye(3), [1, 2, -1], loss="poisson")
    with pytest.raises(so.InputError, match="0 in every row"):
        so.fit(np.eye(3), [0, 0, 0], loss="poisson")


@pytest.mark.parametrize("task", ["squared", "logistic", "softmax"])
def test_step_one_over_l_never_raises_the_objective(task):
    X, y = problem(task)
    model = so.fit(X, y, loss=loss_for(task), l2=0.01, solver="gd", step="1/L")
    values = [entry.objective for entry in model.report.history]
    assert np.diff(values).max() <= 1e-14
    assert values[-1] == pytest.approx(so.fit(X, y, loss=loss_for(task), l2=0.01).report.objective)


def test_a_long_step_is_reported_as_divergence():
    with pytest.warns(so.ConvergenceWarning):
        model = so.fit(*problem("squared"), solver="gd", step=5.0)
    assert model.report.reason == "diverged"
    assert np.isfinite(model.coef).all()


@pytest.mark.parametrize("rows", [300, 30_000])
@pytest.mark.parametrize("solver", ["auto", "gd"])
def test_budgets_and_callbacks_stop_a_fit_without_a_warning(solver, rows):
    X, y = problem("logistic", rows)
    report = so.fit(X, y, solver=solver, max_passes=3).report
    assert (report.converged, report.reason) == (False, "max-passes")
    assert round(report.passes) <= 3
    assert len(so.fit(X, y, solver=solver, max_iterations=2).report.history) == 3
    assert so.fit(X, y, solver=solver, max_seconds=0).report.reason == "max-seconds"
    seen = []
    model = so.fit(
        X, y, solver=solver, callback=lambda update: seen.append(update) or len(seen) > 1
    )
    assert model.report.reason == "callback"
    assert seen[-1].objective == pytest.approx(objective_of(seen[-1].model, X, y))


def test_an_interrupted_fit_returns_its_best_model_and_resumes(tmp_path):
    X, y = problem("logistic")

    def interrupt(update):
        if update.passes > 8:
            raise KeyboardInterrupt

    with pytest.warns(so.ConvergenceWarning, match="interrupted"):
        cut = so.fit(X, y, solver="gd", callback=interrupt, checkpoint=tmp_path)
    assert cut.report.objective == pytest.approx(objective_of(cut, X, y))
    with pytest.raises(so.SettingsError, match="another fit: its l2"):
        so.fit(X, y, l2=1.0, checkpoint=tmp_path)
    resumed = so.fit(X, y, solver="gd", checkpoint=tmp_path)
    assert resumed.report.history[0].objective == pytest.approx(cut.report.objective)
    assert_allclose(resumed.coef, so.fit(X, y).coef, atol=1e-5)
    assert not list(tmp_path.iterdir())


def test_init_is_matched_by_name():
    X, y = problem("softmax", 30_000)
    first = so.fit(dict(zip("abcd", X.T, strict=True)), y, loss="logistic")
    second = so.fit(dict(zip("dcba", X.T[::-1], strict=True)), y, init=first)
    assert second.report.passes < 3
    assert_allclose(second.coef[:, ::-1], first.coef, atol=1e-6)


def test_a_column_that_init_left_out_does_not_come_back_unnoticed():
    X, y = problem("logistic")
    rows = {"a": X[:, 0], "leak": y + X[:, 1] / 100, "y": np.where(y, "Yes", "No")}
    first = so.fit(rows, "y", columns=so.Columns(drop=["leak"]))
    with pytest.raises(so.SettingsError, match="'leak' is not a feature"):
        so.fit(rows, "y", init=first)
    again = so.fit({"a": rows["a"], "y": y}, "y", init=first)
    assert again.report.history[0].objective == pytest.approx(first.report.objective)


def test_an_offset_that_softmax_would_ignore_is_refused():
    X, y = problem("softmax")
    with pytest.raises(so.SettingsError, match="offset has no effect"):
        so.fit(X, y, loss="logistic", offset=X[:, 0])


def test_zero_one_loss_beats_the_logistic_fit_where_outliers_mislead_it():
    x = np.concatenate([np.linspace(-1, 1, 40), [-6, -7, -8]])[:, None]
    y = np.concatenate([np.arange(40) >= 20, [True] * 3])
    direct, smooth = so.fit(x, y, loss="zero-one"), so.fit(x, y)
    assert direct.report.objective == pytest.approx(np.mean(direct.predict(x) != y))
    assert direct.report.objective < np.mean(smooth.predict(x) != y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_non_negative_least_squares(form):
    X, y = problem("squared", 200, 12)
    model = so.fit(form(X), y, intercept=False, bounds=(0, None))
    expected = optimize.nnls(X, y)[0]
    assert_allclose(model.coef, expected, atol=1e-8)
    assert ((model.coef == 0) == (expected == 0)).all()


@pytest.mark.parametrize("rows", [200, 20_000])
def test_huber_with_a_narrow_middle_is_median_regression(rows):
    X, y = problem("huber", rows, 1)
    X = (np.median(X) < X).astype(float)
    model = so.fit(X, 1e5 * y, loss="huber")
    medians = np.array([np.median(1e5 * y[X[:, 0] == level]) for level in (0, 1)])
    best = objective("huber", X, 1e5 * y, np.diff(medians), medians[0])
    assert model.report.objective <= best * (1 + 1e-9)


def hard_tall_problems():
    random = np.random.default_rng(3)
    X, y = problem("logistic", 60_000, 6)
    order = np.argsort(y + X[:, 0] / 100)
    yield "sorted rows", X[order], y[order], {}
    yield "rare columns", np.hstack([X, random.random((60_000, 4)) < 1e-4]), y, {}
    yield "rare class", X, y * (random.random(60_000) < 1e-3), {}
    yield "heavy tails", np.hstack([X, random.standard_cauchy((60_000, 2))]), y, {}
    yield "wild weights", X, y, {"weights": random.pareto(1.0, 60_000)}
    yield "nearly separable", X, X[:, 1] + random.normal(0, 0.003, 60_000) > X[:, 1].mean(), {}
    outlier = np.where(np.arange(60_000)[:, None] == 777, 3000.0, X)
    yield "overflow off the sample", outlier, problem("poisson", 60_000, 6)[1], {"loss": "poisson"}


@pytest.mark.parametrize("case", list(hard_tall_problems()), ids=lambda case: case[0])
def test_a_misleading_sample_costs_only_a_few_passes(case):
    _, X, y, options = case
    model = so.fit(X, y, **options)
    exact = so.fit(X, y, solver="newton", **options)
    assert model.report.objective == pytest.approx(exact.report.objective, rel=1e-11)
    assert model.report.passes < 50


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("task", ["squared", "logistic"])
def test_a_chosen_strength_generalises_better_than_the_extremes(task, penalty):
    X, y = problem(task, 3000, 3)
    X = np.hstack([X / X.std(axis=0), np.random.default_rng(1).standard_normal((3000, 60))])
    train, test = slice(200), slice(200, None)

    def held_out_loss(strength):
        model = so.fit(X[train], y[train], **{"l2": 1e-6, penalty: strength})
        return objective(task, X[test], y[test], model.coef, model.intercept), model

    loss, model = held_out_loss("auto")
    assert loss < min(held_out_loss(1e-5)[0], held_out_loss(100.0)[0])
    assert getattr(model.report, penalty) == min(model.report.path, key=lambda entry: entry[1])[0]


def test_class_weights_are_row_weights():
    X, y = problem("softmax")
    counts = np.bincount(y.astype(int))
    for given, factors in [("balanced", len(y) / 3 / counts), ({2: 5.0}, np.array([1, 1, 5.0]))]:
        expected = so.fit(X, y, loss="logistic", weights=factors[y.astype(int)])
        model = so.fit(X, y, loss="logistic", class_weights=given)
        assert_allclose(model.coef, expected.coef, atol=1e-8)


def test_a_users_own_loss_on_a_cluster(client, tmp_path):
    def gamma(y, z):
        ratio = y * math.exp(-z)
        return ratio - math.log(ratio) - 1, 1 - ratio, ratio

    X = np.repeat([[0.0], [1.0]], 3, axis=0)
    loss = so.custom_loss("gamma", gamma, link="log", lowest_target=1e-300)
    so.fit(X, [1, 2, 3, 4, 6, 8], loss=loss, client=client).save(tmp_path / "gamma.model")
    assert_allclose(so.load(tmp_path / "gamma.model").predict([[0], [1]]), [2, 6])
