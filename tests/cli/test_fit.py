import json
import os
from pathlib import Path

import numpy as np
import pytest

import streamopt as so
from streamopt.model.losses import BUILT_IN_LOSSES
from streamopt.optimize import SOLVERS

FIT = "fit data.csv -o m"


def test_fit_reaches_scikit_learns_optimum(run, write):
    from sklearn.linear_model import LogisticRegression

    data = write("label")
    found = run.json(f"{FIT} --target label --drop group")
    peer = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(data[["a", "b"]], data.label)
    assert so.load("m").coef == pytest.approx(peer.coef_[0], rel=1e-5)
    assert (found["rows"], found["converged"], found["reason"]) == (400, True, "converged")
    assert found["passes"] > 0
    assert found["objective"] == so.load("m").report.objective


def test_fit_says_what_it_chose_and_how_it_read(run, write):
    write("label")
    result = run(f"{FIT} --target label")
    assert "logistic (chosen from the target)" in result.stdout
    assert "read as numbers: a, b" in result.stderr
    assert "read as categories: group" in result.stderr
    assert "chosen" not in run(f"{FIT} --target label --loss logistic").stdout


@pytest.mark.parametrize(
    ("target", "options", "keywords"),
    [
        ("value", "--loss huber --huber-delta 0.5", {"loss": so.huber(0.5)}),
        ("count", "--loss poisson --offset a", {"loss": "poisson", "offset": "a"}),
        ("label", "--loss hinge --l2 0.1", {"loss": "hinge", "l2": 0.1}),
        ("label", "--l1 0.05 --no-intercept", {"l1": 0.05, "intercept": False}),
        ("label", "--l2 auto", {"l2": "auto"}),
        ("label", "--class-weights yes=3,no=1", {"class_weights": {"yes": 3, "no": 1}}),
        ("grade", "--class-weights balanced", {"class_weights": "balanced"}),
        ("value", "--lower 0 --upper 0.9", {"bounds": (0, 0.9)}),
        ("value", "--weights b --polynomial 2", {"weights": "b", "hypothesis": so.Polynomial(2)}),
        (
            "value",
            "--solver momentum --step 1/L --momentum 0.5 --max-iterations 4",
            {"solver": "momentum", "step": "1/L", "momentum": 0.5, "max_iterations": 4},
        ),
        (
            "label",
            "--solver sgd --seed 3 --batch-size 8 --max-passes 3",
            {"solver": "sgd", "seed": 3, "batch_size": 8, "max_passes": 3},
        ),
        (
            "label",
            "--network 4,3 --activation tanh --seed 2 --max-iterations 5",
            {"hypothesis": so.Network([4, 3], activation="tanh", seed=2), "max_iterations": 5},
        ),
    ],
)
def test_options_mean_what_the_keywords_mean(run, write, target, options, keywords):
    data = write(target)
    run(f"{FIT} --target {target} {options}")
    expected = so.fit(data, target, **keywords, client=False)
    assert so.load("m").coef == pytest.approx(expected.coef, rel=1e-4, abs=1e-6)
    assert run.json("inspect m")["loss"] == expected.loss.name
    assert "coef" in run("inspect m").stdout


def test_class_weights_match_numeric_classes(run, write):
    data = write("count").assign(count=lambda rows: rows["count"].clip(0, 2))
    data.to_csv("data.csv", index=False)
    run(f"{FIT} --target count --loss logistic --class-weights 2=5")
    expected = so.fit(data, "count", loss="logistic", class_weights={2: 5}, client=False)
    assert so.load("m").intercept == pytest.approx(expected.intercept, abs=1e-5)


def test_help_names_every_solver_and_loss(run):
    text = "".join(run("fit --help").stdout.split())
    assert all(name in text for name in (*SOLVERS, "exact", "sgd", *BUILT_IN_LOSSES))


def test_reading_options_give_the_clean_files_model(run, write):
    data = write("value").assign(group=lambda rows: rows.group + '"é')
    rows = (";".join(map(str, row)).replace(".", ",") for row in data.itertuples(index=False))
    Path("odd.dat").write_bytes("\n".join(["a title", *rows]).encode("latin-1"))
    run(
        "fit odd.dat -o m --target y --l2 0.1 --format csv --encoding latin-1 --separator ; "
        "--decimal , --no-header --names a,b,group,y --skip-lines 1 --no-quotes"
    )
    assert so.load("m").coef == pytest.approx(so.fit(data, "value", l2=0.1, client=False).coef)


def test_libsvm_needs_no_target(run):
    Path("d.libsvm").write_text("+1 1:1 3:2\n-1 2:1\n+1 1:2\n-1 2:2 3:1\n")
    run("fit d.libsvm -o m")
    assert run.json("evaluate m d.libsvm")["accuracy"] == 1
    assert [line[:2] for line in run("predict m d.libsvm").stdout.split()[1:]] == ["1,", "-1"] * 2


def test_a_budget_is_success_but_a_failure_to_converge_is_not(run, write):
    write("label")
    found = run.json(f"{FIT} --target label --solver gd --max-iterations 2")
    assert (found["converged"], found["reason"]) == (False, "max-iterations")
    Path("data.csv").write_text("x,y\n1,0\n2,0\n3,1\n4,1\n")
    result = run(f"{FIT} --target y --l2 0 --json", status=3)
    assert json.loads(result.stdout)["reason"] == so.load("m").report.reason == "separable"
    assert result.stderr.count("did not converge") == 1


def test_checkpoint_and_init_go_on_from_an_earlier_fit(run, write):
    write("label")
    line = f"{FIT} --target label --solver gd --max-iterations 2"
    first = run.json(f"{line} --checkpoint c")["objective"]
    second = run.json(f"{line} --checkpoint c")["objective"]
    assert first > second > run.json(f"{line} --init m")["objective"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--target lable", "did you mean 'label'"),
        ("", "target"),
        ("--target label --loss squared", "must be a number"),
        ("--target label --loss nope", "unknown loss"),
        ("--target label --solver nope", "unknown solver"),
        ("--target label --l2 much", "--l2 takes a number or auto"),
        ("--target label --l2 -1", "at least 0"),
        ("--target label --huber-delta 2", "needs --loss huber"),
        ("--target label --activation tanh", "needs --network"),
        ("--target label --network 3,x", "sizes such as"),
        ("--target label --network 3 --polynomial 2", "not both"),
        ("--target label --class-weights yes", "a list like"),
        ("--target label --workers 1 --scheduler x", "not both"),
        ("--target label --init data.csv", "not a streamopt model"),
        ("--target label absent.csv", "absent.csv"),
    ],
)
def test_a_bad_request_gets_one_line_and_spares_the_old_model(run, write, options, cause):
    write("label")
    Path("m").write_text("old")
    assert cause in run.error(f"{FIT} {options}")
    assert Path("m").read_text() == "old"


def test_a_bad_cell_is_named_or_set_aside(run):
    rows = [f"{k},{k % 7}" for k in range(60)]
    Path("data.csv").write_text("\n".join(["x,y", *rows[:40], "oops,1", *rows[40:]]))
    message = run.error(f"{FIT} --target y")
    assert all(part in message for part in ("data.csv", "line 42", "'x'", "oops"))
    assert "set aside: 1" in run(f"{FIT} --target y --skip-bad-rows").stderr
    result = run("evaluate m data.csv --skip-bad-rows --json")
    assert json.loads(result.stdout)["rows"] == 60
    assert "set aside: 1; the first is at data.csv, line 42" in result.stderr


def test_the_output_is_checked_before_any_work(run, write):
    write("label")
    os.symlink("data.csv", "alias")
    before = Path("data.csv").read_bytes()
    # With this target, a fit that began would fail in another way.
    for output, cause in [("no/m", "no folder"), (".", "a folder"), ("alias", "also uses")]:
        assert cause in run.error(f"fit *.csv --target wrong -o {output}")
    assert Path("data.csv").read_bytes() == before


def test_inspect_agrees_with_statsmodels(run, write):
    import statsmodels.api as sm

    data = write("value")
    run(f"{FIT} --target value --drop group")
    found = run.json("inspect m --level 0.9")
    peer = sm.OLS(data.value, sm.add_constant(data[["a", "b"]])).fit()
    assert found["intercept"] == pytest.approx(peer.params["const"])
    assert found["coef"] == pytest.approx(peer.params[["a", "b"]].to_dict())
    assert found["standard_error"]["b"] == pytest.approx(peer.bse["b"])
    assert found["lower"]["a"] == pytest.approx(peer.conf_int(0.1)[0]["a"])
    *_, header, intercept, largest = run("inspect m --top 1").stdout.splitlines()
    assert header.split()[:4] == ["feature", "coef", "std.", "error"]
    assert (intercept.split()[0], largest.split()[0]) == ("(intercept)", "a")


def test_inspect_gives_each_class_its_coefficients(run, write):
    write("grade")
    run(f"{FIT} --target grade")
    found, model = run.json("inspect m"), so.load("m")
    assert found["coef"]["b"] == dict(zip(["lo", "mid", "top"], model.coef[:, 1], strict=True))
    assert np.array_equal(list(found["intercept"].values()), model.intercept)
    assert "needs standard errors" in run.error("inspect m --level 0.9")
    run(f"{FIT} --target grade --network 2 --max-iterations 2")
    assert list(run.json("inspect m --top 1")["intercept"]) == ["lo", "mid", "top"]


def test_text_from_files_never_reaches_the_terminal_raw(run):
    name, label = "[red]\x1b[2Jx", "\x1b]0;title\x07"
    Path("data.csv").write_text(f"{name},y\n" + f"1,{label}\n2,b\n3,{label}\n5,b\n")
    outputs = [run(f"{FIT} --target y").output, run("inspect m").output]
    outputs.append(run(f"{FIT} --target z", status=1).output)
    assert all("\x1b" not in text and "[red]\\x1b[2Jx" in text for text in outputs)
    assert list(run.json("inspect m")["coef"]) == [name]
