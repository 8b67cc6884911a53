import io

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics

import streamopt as so
from streamopt.model import ranking
from streamopt.model.ranking import Ranking
from streamopt.scoring import parts

FEATURES = ["a", "b", "group"]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "_PART_ROWS", 37)


@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_agree_with_scikit_learn(frame, weighted):
    X, w = frame[FEATURES], frame.w if weighted else None

    def check(target, loss, /, **expected):
        y = frame[target]
        model = so.fit(X, y, loss=loss, client=False)
        found = so.evaluate(model, X, y, weights=w)
        for name, (metric, method) in expected.items():
            answer = getattr(model, method)(X)
            assert found[name] == pytest.approx(metric(y, answer, sample_weight=w)), name

    classes = {
        "loss": (metrics.log_loss, "predict_proba"),
        "accuracy": (metrics.accuracy_score, "predict"),
        "zero_one_loss": (metrics.zero_one_loss, "predict"),
    }
    check("grade", "logistic", **classes)
    check("label", "logistic", **classes, auc=(metrics.roc_auc_score, "predict_raw"))
    check(
        "value",
        "squared",
        rmse=(metrics.root_mean_squared_error, "predict"),
        mae=(metrics.mean_absolute_error, "predict"),
        r2=(metrics.r2_score, "predict"),
    )
    check("count", "poisson", deviance=(metrics.mean_poisson_deviance, "predict"))


def test_r2_survives_a_target_far_from_zero(frame):
    X, y = frame[["a", "b"]], frame.value + 1e9
    model = so.fit(X, y, client=False)
    assert so.evaluate(model, X, y)["r2"] == pytest.approx(metrics.r2_score(y, model.predict(X)))


def test_rows_with_no_target_are_left_out_and_counted(frame):
    model = so.fit(frame[[*FEATURES, "label"]], "label", client=False)
    found = so.evaluate(model, frame.assign(label=frame.label.where(frame.index >= 50)))
    assert found == pytest.approx(so.evaluate(model, frame[50:]) | {"rows_left_out": 50})


scored_rows = st.tuples(
    st.sampled_from([0.0, -0.0, 1.0]) | st.floats(-1e300, 1e300), st.booleans(), st.floats(0.1, 9)
)


@given(st.lists(scored_rows, max_size=40), st.integers(0, 42))
def test_merged_rankings_give_the_exact_auc(rows, cut):
    scores, y, w = map(np.array, zip(*rows, (0.5, True, 1), (0.5, False, 1), strict=True))
    merged = Ranking.of(scores[:cut], y[:cut], w[:cut]) + Ranking.of(scores[cut:], y[cut:], w[cut:])
    wins = (1 + np.sign(np.subtract.outer(scores[y], scores[~y]))) / 2
    assert merged.auc() == pytest.approx(w[y] @ wins @ w[~y] / (w[y].sum() * w[~y].sum()))


@pytest.mark.parametrize("centre", [0.0, 1e6])
def test_a_ranking_stays_small_and_close_however_it_is_split(monkeypatch, centre):
    monkeypatch.setattr(ranking, "MAX_BINS", 2000)
    rng = np.random.default_rng(0)
    y = rng.random(30_000) < 0.3
    scores = centre + y + rng.normal(size=len(y))
    first, *rest = (Ranking.of(scores[k::7], y[k::7], None) for k in range(7))
    merged = sum(rest, first)
    assert max(len(merged.negatives[0]), len(merged.positives[0])) <= 2000
    assert merged.auc() == Ranking.of(scores, y, None).auc()
    assert merged.auc() == pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-4)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_every_kind_of_input_scores_the_same(frame, request, on_cluster):
    client = request.getfixturevalue("client") if on_cluster else False
    X, y, w = frame[["a", "b"]].to_numpy(), frame.value.to_numpy(), frame.w.to_numpy()
    model = so.fit(frame[["a", "b"]], y, client=False)
    lazy = dd.from_pandas(frame, npartitions=3)
    inputs = [
        (sparse.csr_array(X), y, w),
        (da.from_array(X, (90, 1)), da.from_array(y, 130), w),
        (lazy[["a", "b"]].to_dask_array(), lazy.value.to_dask_array(), da.from_array(w, 70)),
        (lazy, "value", "w"),
        (lazy[["a", "b"]], lazy.value, lazy.w),
    ]
    expected = so.evaluate(model, X, y, weights=w, client=False)
    for rows, target, weights in inputs:
        found = so.evaluate(model, rows, target, weights=weights, client=client)
        assert found == pytest.approx(expected)
    output = io.BytesIO()
    assert so.write_predictions(model, lazy, output, client=client) == 400
    written = pd.read_csv(io.BytesIO(output.getvalue())).prediction
    assert written.to_numpy() == pytest.approx(model.predict(X))


def test_predictions_go_to_any_file_system(frame):
    model = so.fit(frame[["a", "value"]], "value", client=False)
    so.write_predictions(model, frame, "memory://predicted/", client=False)
    system = fsspec.filesystem("memory")
    written = pd.concat(pd.read_csv(system.open(p)) for p in sorted(system.find("/predicted")))
    system.rm("/predicted", recursive=True)
    assert written.prediction.to_numpy() == pytest.approx(model.predict(frame))


def test_faults_are_named(frame):
    X = frame[["a", "b"]].to_numpy(copy=True)
    model = so.fit(X, frame.label, client=False)
    with pytest.raises(so.SettingsError, match="does not name its target"):
        so.evaluate(model, X)
    with pytest.raises(so.InputError, match="'lo' is not one of the model's classes"):
        so.evaluate(model, X, frame.grade)
    with pytest.raises(so.SettingsError, match="give a Model"):
        so.evaluate("m", X, frame.label)
    X[300, 1] = np.nan
    for rows in (X, da.from_array(X, (70, 2))):
        with pytest.raises(so.InputError, match="row 300"):
            so.evaluate(model, rows, frame.label.to_numpy(), client=False)
