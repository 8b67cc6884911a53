"""One thing written in several ways means the same through every command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamopt as so


@pytest.mark.parametrize(
    ("no", "yes"),
    [
        (["No", "no", "NO"], ["Yes", "yes", "YES"]),
        (["no"], ["yes", "Yes"]),
        (["No", "N", "0", "false"], ["Yes", "y", "1", "true"]),
        (["ham", "HAM"], ["spam", "Spam"]),
    ],
)
def test_a_class_may_be_spelled_in_several_ways(run, frame, no, yes):
    spelled = {"no": no, "yes": yes}
    clean = frame[["a", "b", "label"]].copy()
    # A stream keeps the first spelling of each class.
    clean.loc[[0, 12], "label"], clean.loc[1:11, "label"] = ["yes", "no"], "yes"
    clean.assign(label=[spelled[label][0] for label in clean.label]).to_csv("clean.csv")
    mixed = [spelled[label][at % len(spelled[label])] for at, label in enumerate(clean.label)]
    clean.assign(label=mixed).to_csv("mixed.csv")
    for command, key in (("learn", "loss"), ("fit", "objective")):
        expected = run.json(f"{command} clean.csv --target label -o clean.model")
        found = run.json(f"{command} mixed.csv --target label -o mixed.model")
        assert found[key] == pytest.approx(expected[key], rel=1e-9)
    assert found["classes"] == [no[0], yes[0]]
    assert "other spellings" in " ".join(found["notes"])
    assert run.json("evaluate clean.model mixed.csv") == run.json("evaluate clean.model clean.csv")


@pytest.mark.parametrize("labels", [["AA", "Aa", "aa"], ["F", "N", "T"], ["N", "Y", "a", "y"]])
def test_short_codes_stay_apart(labels):
    assert so.fit(np.arange(12.0)[:, None], np.resize(labels, 12)).classes.tolist() == labels


def test_codes_keep_their_levels_when_pandas_makes_numbers_of_them(run, frame):
    coded = pd.DataFrame(
        {
            "zip": frame.group.map({"u": "01067", "v": "10115", "w": "80331"}),
            "shop": frame.grade.map({"lo": "1", "mid": "2", "top": ""}),
            "seen": np.where(frame.a > 0, "True", "False"),
            "y": frame.value,
        }
    )
    coded.to_csv("data.csv", index=False)
    run("fit data.csv --target y --categorical shop --categorical seen -o m")
    model, typed = so.load("m"), pd.read_csv("data.csv")
    typed.assign(zip=coded.zip).to_csv("again.csv", index=False)
    assert [dtype.kind for dtype in typed.dtypes] == list("ifbf")
    expected = model.predict(coded)
    for rows in (typed, "again.csv", coded.assign(shop=typed.shop.astype(str)).to_dict("records")):
        np.testing.assert_allclose(model.predict(rows), expected)


def test_dates_that_a_frame_holds_as_text_settle_their_own_order(frame):
    days = pd.date_range("2024-01-01", periods=len(frame))
    parsed = so.fit({"day": days.date}, frame.value)
    for pattern in ("%d.%m.%Y", "%m/%d/%Y"):
        written = pd.DataFrame({"day": days.strftime(pattern)})
        np.testing.assert_allclose(so.fit(written, frame.value).coef, parsed.coef)
        with pytest.raises(so.InputError, match="ambiguous"):
            parsed.predict(written.head(5))


def test_predictions_have_the_format_that_their_name_is_read_as(run, write):
    write("value")
    run("fit data.csv --target value -o m")
    run("predict m data.csv -o p.pq")
    assert len(pd.read_parquet("p.pq")) == 400
    assert "name it .csv" in run.error("predict m data.csv -o p.svm")
    assert "name it .csv" in run.error("learn data.csv --target value -o m --predictions p.xlsx")


def test_a_no_break_space_is_a_space():
    model = so.fit({"city": ["São Paulo", "São\xa0Paulo", "Oslo"]}, [1.0, 2.0, 4.0])
    assert model.feature_names == ["city=Oslo", "city=São Paulo"]
    assert model.predict({"city": "São\xa0Paulo"}) == pytest.approx(1.5)


def test_records_may_spell_a_key_in_two_ways(run, write):
    lines = [
        json.dumps({"aA"[at % 2]: row.a, "b": row.b, ["value", "Value"][at % 3 == 1]: row.value})
        for at, row in enumerate(write("value").itertuples())
    ]
    Path("data.jsonl").write_text("\n".join(lines))
    run("fit data.csv --target value --drop group -o m")
    assert run.json("evaluate m data.jsonl") == pytest.approx(run.json("evaluate m data.csv"))


def test_the_quoted_decimals_of_dicts_are_numbers(frame):
    rows = frame[["a", "group"]].round(3)
    quoted = so.fit(rows.astype(str).to_dict("records"), frame.value)
    np.testing.assert_allclose(quoted.predict(rows), so.fit(rows, frame.value).predict(rows))


def test_a_stray_word_does_not_make_classes_of_amounts(frame):
    target = ["oops", *frame.value.round(1)[1:]]
    with pytest.raises(so.InputError, match=r"look like amounts.*'oops'"):
        so.fit(frame[["a"]], target)
    assert "oops" in so.fit(frame[["a"]], target, loss="logistic").classes


def test_a_learner_that_is_given_a_path_points_to_consume():
    with pytest.raises(so.SettingsError, match=r"so\.consume"):
        so.Learner().learn("data.csv", "y")
