import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streamopt as so


def read_parts(folder, reader=pd.read_csv):
    return pd.concat(map(reader, sorted(Path(folder).iterdir())), ignore_index=True)


@pytest.fixture
def model(run, write):
    write("label")
    run("fit data.csv --target label -o m")
    return so.load("m")


def test_predictions_match_by_name_and_need_no_target(run, model, frame):
    frame[["group", "w", "b", "a"]].to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(run("predict m new.csv").stdout))
    assert list(found) == ["prediction", "p_no", "p_yes"]
    assert list(found.prediction) == list(model.predict(frame))
    assert found.p_yes.to_numpy() == pytest.approx(model.predict_proba(frame)[:, 1])


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl", "out.csv"])
def test_ids_stay_exact_in_every_format(run, model, frame, name):
    ids = [f"{k:04d}" for k in range(len(frame))]
    frame.assign(key=ids).to_csv("new.csv", index=False)
    assert "400 predictions" in run(f"predict m new.csv --id key -o {name}").stderr
    readers = {
        "out.parquet": pd.read_parquet,
        "out.jsonl": lambda path: pd.read_json(path, lines=True, dtype=False),
        "out.csv": lambda path: pd.read_csv(path, dtype={"key": str}),
    }
    assert list(readers[name](name).key) == ids


def test_a_failed_prediction_leaves_the_output_as_it_was(run, model, frame):
    frame.drop(columns="b").to_csv("new.csv", index=False)
    Path("out.csv").write_text("old")
    assert "no column 'b'" in run.error("predict m new.csv -o out.csv")
    assert Path("out.csv").read_text() == "old"
    assert "new.csv" in run.error("predict m data.csv new.csv -o parts/")
    assert not list(Path("parts").iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o data.csv", "also uses"),
        ("-o m", "also uses"),
        ("-o .", "not empty"),
        ("-o out.csv.gz", "name it"),
        ("--output-format xml", "not 'xml'"),
        ("--id nope", "no column 'nope'"),
    ],
)
def test_bad_outputs_are_refused(run, model, options, cause):
    assert cause in run.error(f"predict m data.csv {options}")
    assert so.load("m").coef.tolist() == model.coef.tolist()


def test_a_file_with_no_rows_gives_a_header_alone(run, model):
    Path("new.csv").write_text("a,b,group,label\n")
    assert run("predict m new.csv").stdout == "prediction,p_no,p_yes\n"
    assert "no row" in run.error("evaluate m new.csv")


def test_evaluate_uses_the_models_target_and_weights(run, write):
    data = write("label", "w", "count")
    run("fit data.csv --target label --weights w --drop count -o m")
    assert "is a feature" in run.error("evaluate m data.csv --weights b")
    chances = so.load("m").predict_proba(data)
    for options, weights in (
        ("", data.w),
        ("--unweighted", None),
        ("--weights count", data["count"]),
    ):
        expected = metrics.log_loss(data.label, chances, sample_weight=weights)
        assert run.json(f"evaluate m data.csv {options}")["loss"] == pytest.approx(expected)
    names = [line.rsplit(maxsplit=1)[0] for line in run("evaluate m data.csv").stdout.splitlines()]
    assert names == ["rows", "log loss", "accuracy", "0/1 loss", "AUC"]


def test_an_undefined_metric_is_null_in_json(run, model, frame):
    frame[frame.label == "no"].rename(columns={"label": "truth"}).to_csv("new.csv", index=False)
    assert run.json("evaluate m new.csv --target truth")["auc"] is None


def test_a_cluster_gives_the_same_answers(run, model, frame, cluster):
    Path("in").mkdir()
    for number, rows in enumerate(np.split(np.arange(400), [150, 151])):
        frame.iloc[rows][["a", "b", "group", "label"]].to_csv(f"in/{number}.csv", index=False)
    on = f"--scheduler {cluster.scheduler_address}"
    assert run.json(f"evaluate m in {on}") == pytest.approx(run.json("evaluate m data.csv"))
    expected = pd.read_csv(io.StringIO(run("predict m data.csv").stdout))
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(run(f"predict m in {on}").stdout)), expected
    )
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(run("predict m in").stdout)), expected)
    run(f"predict m in -o parts/ --output-format parquet {on}")
    assert len(list(Path("parts").iterdir())) == 3
    pd.testing.assert_frame_equal(read_parts("parts", pd.read_parquet), expected)
    run(f"fit in --target label -o m2 {on}")
    assert so.load("m2").coef == pytest.approx(model.coef, abs=1e-6)
