import base64
import importlib
import json
import re
import subprocess
import sys
import time
from html.parser import HTMLParser

import fsspec
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from river import linear_model, preprocessing

import streamopt as so
from streamopt.cli.app import app
from streamopt.compare import generated, plots
from streamopt.compare.clock import Clock, tracing_memory
from streamopt.compare.judging import Objective
from streamopt.compare.subjects import _name
from streamopt.online import Sgd
from streamopt.optimize import GradientDescent

NASTY = "<script>$\\bad{$</script>"


def rows(count=4000, flip=False, seed=1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 4))
    signal = X @ [2, -1, 0.5, 0]
    signal[count // 2 :] *= -1 if flip else 1
    return X, (signal + rng.logistic(size=count) > 0).astype(int)


def compare(*data, **options):
    [findings] = so.compare(*data, **{"client": False, "budget": 30} | options).findings
    return findings


@pytest.fixture(scope="module")
def study():
    X, y = rows(flip=True)
    frame = (
        pd.DataFrame(X).add_prefix("x").assign(**{NASTY: y, "kind": np.resize(["a", "b"], len(y))})
    )
    contenders = {"BFGS": "bfgs", NASTY: "online", "hybrid": "hybrid", "SGD": "sgd"}
    return so.compare(frame, NASTY, contenders=contenders, budget=30, client=False)


def test_streaming_wins_when_the_truth_flips(study):
    [findings] = study.findings
    assert findings.advice.choice in ("online", "hybrid")
    loss = {name: track.mean_loss for name, track in findings.drift.tracks.items()}
    assert loss["frozen batch"] > loss["refit on all"] > loss["refit on recent"] > loss[NASTY]
    assert any(2000 < row < 2800 for row in findings.drift.tracks["SGD"].alarm_rows)


def test_batch_wins_against_a_learner_that_barely_moves():
    findings = compare(*rows(), contenders={"newton": "newton", "crawl": Sgd(rate=1e-7)})
    assert findings.advice.choice == "batch"
    assert findings.convergence.close.leaders == findings.convergence.exact.leaders == ("newton",)
    assert findings.scale.sizes[-1].arrivals["crawl"].status == "not reached"


def test_sgd_gets_close_within_a_pass_and_bfgs_gets_exact():
    found = compare(*rows(60_000), contenders=["bfgs", "sgd"], parts="convergence").convergence
    bfgs, sgd = found.curves["BFGS"], found.curves["plain SGD"]
    early = [point for point in sgd.points if point.passes < 0.2][-1]
    assert found.gap(early) < 0.05
    assert bfgs.close.passes > 1
    assert re.search(r"tenth of a pass.* 9\d\.\d% for plain SGD", found.sentences[0])
    assert (sgd.exact, found.exact.winner) == (None, "BFGS")
    assert found.gap(bfgs.points[-1]) < 1e-9 < found.gap(sgd.points[-1])


def test_the_losses_are_those_of_an_independent_fit():
    X, _ = rows(1000)
    rng = np.random.default_rng(3)
    y, weights = X[:, 0] + rng.normal(size=1000), rng.uniform(0, 2, 1000)
    found = compare(X, y, weights=weights, contenders=["batch"], parts=["convergence", "drift"])
    design, root = np.column_stack([X, np.ones(1000)]), np.sqrt(weights)

    def loss(fitted, scored):
        coef = np.linalg.lstsq((design * root[:, None])[fitted], (y * root)[fitted])[0]
        return np.average((design @ coef - y)[scored] ** 2 / 2, weights=weights[scored])

    held_out, training = np.split(np.random.default_rng(0).permutation(1000), [200])
    assert found.convergence.optimum == pytest.approx(loss(training, training))
    assert found.convergence.optimum_held_out_loss == pytest.approx(loss(training, held_out))
    frozen = found.drift.tracks["frozen batch"]
    assert frozen.mean_loss == pytest.approx(loss(slice(200), slice(200, None)))


def test_a_learners_drift_loss_is_its_own_running_loss():
    X, y = rows()
    learner = so.Learner("logistic", l2=1 / len(y), classes=[0, 1])
    chances = learner.learn(X, y)[800:]
    expected = -np.log(np.where(y[800:], chances, 1 - chances)).mean()
    found = compare(X, y, contenders="online", parts="drift").drift
    assert found.tracks["online default"].mean_loss == pytest.approx(expected)


def test_faults_end_a_contender_but_not_the_study():
    class Broken(linear_model.LinearRegression):
        def learn_one(self, x, y):
            raise KeyError("no")

    X, _ = rows(1000)
    wild = {"wild gd": GradientDescent(step=50), "wild sgd": Sgd(rate=50), "broken": Broken()}
    study = so.compare(X, X[:, 0] + X[:, 1] ** 2, contenders=wild | {"ok": "exact"}, client=False)
    [findings] = study.findings
    statuses = [curve.status for curve in findings.convergence.curves.values()]
    assert statuses == ["diverged", "diverged", "failed: KeyError('no')", "converged"]
    assert findings.drift.tracks["wild sgd"].status == "diverged"
    assert findings.convergence.close.leaders == ("ok",)
    assert "diverged" in study.to_html()
    json.dumps(study.to_dict(), allow_nan=False)


def test_a_spent_budget_is_shown_as_such():
    study = so.compare(*rows(), contenders=["gd", "online"], budget=0, client=False)
    [findings] = study.findings
    runs = [*findings.convergence.curves.values(), *findings.drift.tracks.values()]
    assert {run.status for run in runs} == {"out of budget"}
    assert findings.advice.choice is None
    assert "out of budget" in study.to_html()


def test_a_river_estimator_takes_part_as_a_copy():
    rival = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    findings = compare(*rows(1000), contenders={"river": rival}, parts=["convergence", "drift"])
    last = findings.convergence.curves["river"].points[-1]
    assert last.objective is None
    assert last.held_out_loss == pytest.approx(findings.convergence.optimum_held_out_loss, rel=0.1)
    assert findings.drift.tracks["river"].mean_loss < np.log(2)
    assert not rival["LogisticRegression"].weights


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_class_that_comes_late_is_scored(loss):
    X, y = rows(1500)
    y[1000:][X[1000:, 3] > 0.5] = 2
    found = compare(X, y, loss=loss, contenders=["online", "hybrid"], parts="drift").drift
    assert {track.status for track in found.tracks.values()} == {"finished"}
    assert found.tracks["frozen batch"].mean_loss > found.tracks["hybrid"].mean_loss


def test_a_cluster_finds_the_same_optimum(client):
    X, y = rows(2000)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.resize(["a", "b", "c"], len(y)))
    options = {"contenders": "bfgs", "parts": "convergence", "weights": 1 + y, "rows": 1500}
    here, there = (compare(frame, y, **options, client=c).convergence for c in (False, client))
    assert there.rows == 1200
    assert there.optimum == pytest.approx(here.optimum)
    assert there.curves["BFGS"].exact is not None


def test_workers_generate_the_rows_that_learners_stream(client):
    source = generated.Steady(130_000, seed=4)
    placed = source.scatter(client)
    block = source.block(124_990, 130_000)
    assert placed["X"][124_990:].compute() == pytest.approx(block.dense, abs=1e-4)
    assert np.array_equal(placed["y"][124_990:].compute(), block.target)


def test_scoring_is_off_the_clock(monkeypatch):
    now, score = [0.0], Objective.row_losses

    def slow_score(*arguments):
        now[0] += 100
        return score(*arguments)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(Objective, "row_losses", slow_score)
    findings = compare(*rows(500), contenders=["bfgs", "hybrid"], parts=["convergence", "drift"])
    curves, tracks = findings.convergence.curves.values(), findings.drift.tracks.values()
    assert now[0] > 0
    assert max(curve.points[-1].seconds for curve in curves) <= 0
    assert max(track.seconds[-1] for track in tracks) <= 0


def test_the_clock_weighs_only_what_it_times():
    clock = Clock()
    with tracing_memory(), clock:
        kept = np.ones(1_000_000)
        with clock.paused():
            np.ones(5_000_000)
        np.ones(len(kept) // 2)
    assert clock.peak_bytes == pytest.approx(12e6, rel=0.05)


def test_the_page_is_self_contained_and_escapes_users_text(study):
    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    page = study.to_html()
    parser.feed(page)
    links = [found[name] for _, found in tags for name in ("src", "href") if name in found]
    assert len(links) == 9
    assert all(link.startswith("data:") for link in links)
    assert "script" not in dict(tags)
    assert NASTY in text
    numbers = re.search(r'application/json;base64,([^"]+)', page)[1]
    assert json.loads(base64.b64decode(numbers)) == json.loads(study.to_json())


def test_plots_are_labelled_and_keep_each_contenders_colour(study, tmp_path):
    styles = plots.styles_of(study)
    assert len({style.colour for style in styles.values()}) == len(styles)
    for _, part in study.findings[0].parts:
        for title, panel in plots.panels(part, styles):
            [axes] = plots.single(title, panel).axes
            assert axes.get_xlabel()
            assert axes.get_ylabel()
            assert (axes.get_xscale() == "log") != title.startswith("Rolling")
            drawn = {line.get_color() for line in axes.lines if line.get_marker() != "None"}
            assert set() < drawn <= {styles[name].colour for name in part.names}
    study.plot().savefig(tmp_path / "overview.png")  # The label is not taken for mathematics.


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"contenders": ["quick"]}, "unknown contender"),
        ({"contenders": ["gd", "gd"]}, "two contenders"),
        ({"contenders": 3}, "not a int"),
        ({"contenders": []}, "at least one"),
        ({"parts": ["speed"]}, "the parts are"),
        ({"l2": "auto"}, "l2 must be a number"),
        ({"rows": 5}, "at least 100"),
        ({"loss": "zero-one"}, "cannot be learned online"),
        ({"parts": "drift", "target_loss": 0.3}, "no use for a target loss"),
        ({"parts": "drift", "contenders": ["bfgs", "sgd"]}, "default solver, not BFGS"),
    ],
)
def test_bad_requests_are_refused_before_the_data_is_read(options, cause):
    with pytest.raises(so.SettingsError, match=cause):
        so.compare("absent.csv", "y", **options)


def test_the_name_is_callable_even_when_it_is_the_package():
    package = importlib.import_module("streamopt.compare")
    with pytest.raises(so.InputError, match="at least 100 rows"):
        package(*rows(50), client=False)


def test_a_script_with_no_main_guard_gets_a_cluster_for_the_built_in_study(tmp_path):
    (tmp_path / "study.py").write_text(
        "import streamopt as so\n"
        "study = so.compare(rows=200, contenders='batch', parts='convergence', budget=0)\n"
        "print(study.findings[0].description)\n"
    )
    done = subprocess.run([sys.executable, tmp_path / "study.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("run on 2 Dask workers")) == (0, 1), done.stderr


def test_the_report_leaves_out_a_urls_query():
    with fsspec.open(url := "memory://rows.csv?signature=abc", "wb", expand=False):
        assert _name(url) == "rows.csv"


def test_the_command_runs_the_built_in_study(cluster, tmp_path):
    line = f"compare --rows 2000 --budget 0.05 --scheduler {cluster.scheduler_address}".split()
    outputs = ["-o", str(tmp_path / "r.html"), "--numbers", str(tmp_path / "r.json")]
    result = CliRunner().invoke(app, [*line, *outputs], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert all(word in result.stdout for word in ("CONVERGENCE", "SCALE", "DRIFT", "Verdict"))
    assert "failed" not in result.stdout
    findings = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert [each["name"] for each in findings] == ["Steady data", "Drifting data", "Shuttle"]
    assert len(findings[0]["convergence"]["curves"]) == 6
    assert (tmp_path / "r.html").read_text().count("<img") == 16
