"""What becomes of each record: learned, scored, or kept as a reject."""

import base64
import gzip
import io
import json
import logging
import os
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import streamopt as so
from tests.stream.helpers import (
    HEADER,
    as_csv,
    as_messages,
    assert_same_model,
    consume,
    ids,
    new_learner,
    read_csv,
    read_jsonl,
    records,
    taught,
    wait_until,
    write_csv,
)

ROWS = records(600)
BAD = [
    b'{"id": "x", "a": Infinity, "b": 1, "c": "k1", "y": 1}',
    b'{"id": "x", "a": "much", "b": 1, "c": "k1", "y": 1}',
    b'{"id": "x", "a": 1, "b',
    b'{"id": "x", "a": 1, "b": 1, "c": "\xff\xfe", "y": 1}',
    b"",
    b'{"id": "x", "a": 1, "b": 1, "c": "k1", "y": 7}',
]


def kept(entry):
    return (
        entry["record"].encode() if "record" in entry else base64.b64decode(entry["record_base64"])
    )


def source_of(kind, folder):
    path = folder / f"rows.{kind}"
    if kind == "parquet":
        parquet.write_table(pa.Table.from_pylist(ROWS), path, row_group_size=250)
    elif kind in ("csv", "csv.gz", "jsonl"):
        data = b"\n".join(as_messages(ROWS)) if kind == "jsonl" else as_csv(ROWS)
        path.write_bytes(gzip.compress(data) if kind.endswith("gz") else data)
    others = {
        "stream": io.BytesIO(as_csv(ROWS)),
        "dicts": ROWS,
        "pairs": (({k: v for k, v in row.items() if k != "y"}, np.int64(row["y"])) for row in ROWS),
    }
    return others.get(kind, path)


@pytest.mark.parametrize("batch", [77, 10_000])
@pytest.mark.parametrize("kind", ["csv", "csv.gz", "jsonl", "parquet", "stream", "dicts", "pairs"])
def test_every_source_gives_the_model_of_its_rows(tmp_path, kind, batch):
    outcome = consume(source_of(kind, tmp_path), checkpoint_rows=batch)
    assert (outcome.rows, outcome.rejected, outcome.rejects) == (600, 0, None)
    assert_same_model(outcome.model, taught(ROWS))


def test_parquet_is_known_without_a_suffix(tmp_path):
    path = source_of("parquet", tmp_path).rename("000000_0")
    assert_same_model(consume(path).model, taught(ROWS))


def test_files_are_read_in_order_whatever_their_columns_order(tmp_path):
    write_csv(tmp_path / "part-2.csv", ROWS[:200])
    swapped = [dict(reversed(row.items())) for row in ROWS[200:]]
    (tmp_path / "part-10.csv").write_bytes(as_csv(swapped, "y,c,b,a,id\n"))
    outcome = consume("part-*.csv", predictions="p.csv")
    assert_same_model(outcome.model, taught(ROWS))
    places = [(row["file"], row["line"]) for row in read_csv(tmp_path / "p.csv")]
    assert places[199:201] == [("part-2.csv", "201"), ("part-10.csv", "2")]


def test_bad_records_are_kept_whole_and_leave_no_mark(tmp_path, caplog):
    lines = as_messages(ROWS)
    for number, line in enumerate(BAD * 10):
        lines.insert(100 + 8 * number, line)
    (tmp_path / "rows.jsonl").write_bytes(b"\n".join(lines) + b"\n")
    outcome = consume("rows.jsonl", learner=new_learner(), checkpoint_rows=90)
    assert_same_model(outcome.model, taught(ROWS))
    entries = read_jsonl(outcome.rejects)
    assert outcome.rejected == 60
    assert [kept(entry) for entry in entries] == BAD * 10
    assert [entry["line"] for entry in entries] == list(range(101, 581, 8))
    words = ["column 'a'", "much", "JSON", "UTF-8", "blank", "two classes"]
    assert all(word in entry["cause"] for word, entry in zip(words, entries, strict=False))
    assert 1 <= sum(record.levelno == logging.WARNING for record in caplog.records) <= 5


@pytest.mark.parametrize(
    ("options", "place"),
    [
        ({}, "streamopt.rejects.jsonl"),
        ({"output": "m"}, "m.rejects.jsonl"),
        ({"output": "m", "checkpoint": "saved"}, "saved/rejects.jsonl"),
    ],
)
def test_rejects_are_kept_with_no_file_named(options, place):
    outcome = consume([*ROWS, b"oops"], **options)
    assert outcome.rejects == Path(place)
    assert [(e["item"], e["record"]) for e in read_jsonl(Path(place))] == [(600, "oops")]


def test_a_new_run_keeps_the_rejects_of_an_earlier_one(tmp_path):
    for word in (b"first", b"second"):
        consume(iter([*ROWS, word]), rejects="bad.jsonl")
    found = {path.name: read_jsonl(path)[0]["record"] for path in tmp_path.glob("bad*")}
    assert found == {"bad.1.jsonl": "first", "bad.jsonl": "second"}


def test_a_refused_target_keeps_every_line_of_its_record(tmp_path):
    bad = 'x,1,2,"two\nlines",-3'
    (tmp_path / "rows.csv").write_bytes(as_csv(ROWS) + f"{bad}\nz,1,2,k1,4\n".encode())
    outcome = consume("rows.csv", learner=new_learner(loss="poisson"))
    (entry,) = read_jsonl(outcome.rejects)
    assert (outcome.rows, entry["line"], entry["record"]) == (601, 602, bad)


def test_a_refused_row_of_parquet_is_kept(tmp_path):
    rows = [*ROWS[:300], ROWS[300] | {"y": -1}, *ROWS[301:]]
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    outcome = consume("rows.parquet", learner=new_learner(loss="poisson"), checkpoint_rows=200)
    assert [kept(entry) for entry in read_jsonl(outcome.rejects)] == as_messages([rows[300]])


CELLS = st.sampled_from([1, -2.5, 1e308, None, True, "", "7", "x", "2024-01-02", [1], {"k": 1}])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.dictionaries(st.sampled_from("abcyzw"), CELLS) | st.binary(max_size=8), max_size=12
    ),
    st.integers(25, 40),
)
def test_no_record_stops_the_run_or_goes_uncounted(odd, batch):
    outcome = consume([*ROWS[:25], *odd, *ROWS[25:30]], checkpoint_rows=batch, rejects="/dev/null")
    assert outcome.rows + outcome.rejected + outcome.unlabelled == 30 + len(odd)
    assert np.isfinite(outcome.model.coef).all()


def test_a_wrong_target_is_named_with_the_near_match(tmp_path):
    (tmp_path / "rows.csv").write_bytes(as_csv(ROWS, HEADER.replace("y", "label")))
    with pytest.raises(so.InputError, match=r"no column 'lable'.*'label'"):
        so.consume("rows.csv", "lable", output="m")
    assert not (tmp_path / "m").exists()


def test_a_named_key_that_has_not_come_is_pointed_out(caplog):
    consume(ROWS, learner=so.Learner(columns=so.Columns(drop=["id", "zip"])), checkpoint_rows=100)
    assert caplog.messages == ["column 'zip' is named by an option, but no record has it so far"]


def test_an_endless_stream_of_bad_records_stops_at_once(tmp_path):
    with pytest.raises(so.InputError, match=r"none of the first .*JSON"):
        consume(iter(lambda: "r1,0.5,2,k1,1" * 10, None), output="m")
    assert not (tmp_path / "m").exists()


def test_a_target_that_never_comes_stops_a_run_from_a_model():
    with pytest.raises(so.InputError, match="none has a value for the target 'why'"):
        so.consume(ROWS, "why", learner=so.Learner(init=taught(ROWS)))


def test_predictions_come_before_learning_and_cover_rows_with_no_target(tmp_path):
    rows = [row | {"y": None} if at % 10 == 3 else row for at, row in enumerate(ROWS)]
    outcome = consume(rows, predictions="p.jsonl", id_column="id", checkpoint_rows=64)
    written, expected = read_jsonl(tmp_path / "p.jsonl"), new_learner().learn(rows, "y")
    assert (outcome.rows, outcome.unlabelled, ids(written)) == (540, 60, ids(ROWS))
    assert [row["probability"] for row in written] == expected.tolist()
    assert [row["prediction"] for row in written] == (expected > 0.5).tolist()
    labelled = np.array([(row["y"], p) for row, p in zip(rows, expected, strict=True)], float)
    y, p = labelled[~np.isnan(labelled[:, 0])].T
    assert outcome.loss == pytest.approx(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))


def test_predictions_keep_their_columns_when_a_class_arrives(tmp_path):
    names = ["=left", "middle", "right"]
    rows = [{"id": f"{i:03}", "a": i % (2 + (i > 99)), "y": ""} for i in range(900)]
    write = tmp_path / "rows.csv"
    write.write_bytes(as_csv([row | {"y": names[row["a"]]} for row in rows], "id,a,y\n"))
    learner = so.Learner(columns=so.Columns(categorical=["a"]))
    consume(write, learner=learner, predictions="p.csv", id_column="id")
    written = read_csv(tmp_path / "p.csv")
    assert ids(written) == ids(rows)
    assert written[0]["prediction"] == ""
    assert [row["prediction"] for row in written[-3:]] == ["'=left", "middle", "right"]


def test_regression_predictions_have_no_probability(tmp_path):
    consume([{"a": i % 7, "y": 3.5 + i % 7} for i in range(500)], predictions="p.csv")
    last = read_csv(tmp_path / "p.csv")[-1]
    assert list(last) == ["item", "prediction"]
    assert float(last["prediction"]) == pytest.approx(3.5 + 499 % 7, abs=0.05)


def test_divergence_keeps_the_last_finite_model():
    rows = [{"a": i % 7 * 100, "y": 3.5 + i % 7} for i in range(2000)]
    learner = so.Learner("squared", so.Sgd(rate=1e3, standardize=False))
    with pytest.raises(so.DivergenceError):
        consume(rows, learner=learner, output="m")
    assert np.isfinite(so.load("m").coef).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"follow": True, "drain": True}, "not both"),
        ({"id_column": "id"}, "needs --predictions"),
        ({"predictions": "rows.csv"}, "also read"),
        ({"predictions": "p.parquet"}, "cannot append"),
        ({"rejects": "m", "output": "m"}, "each need a file"),
        ({"output": "nowhere/m"}, "no folder"),
        ({"checkpoint_rows": 0}, "above 0"),
        ({"checkpoint_rows": "10"}, "above 0"),
        ({"checkpoint": "s3://bucket/state"}, "needs a local path"),
        ({"client": 2}, "must be a Dask Client"),
        ({"merge_seconds": 1}, "needs --workers"),
        ({"metrics": "everywhere"}, "HOST:PORT"),
    ],
)
def test_options_that_cannot_be_met_are_refused(tmp_path, options, message):
    write_csv(tmp_path / "rows.csv", ROWS)
    with pytest.raises(so.SettingsError, match=message):
        consume("rows.csv", **options)
    assert (tmp_path / "rows.csv").read_bytes() == as_csv(ROWS)


@pytest.mark.parametrize("role", ["output", "rejects", "predictions"])
def test_a_file_that_is_read_as_a_stream_or_a_url_is_not_overwritten(tmp_path, role):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    with path.open("rb") as stream, pytest.raises(so.SettingsError, match="also read"):
        consume(stream, **{role: path})
    with pytest.raises(so.SettingsError, match="also read"):
        consume(path.as_uri(), **{role: path})
    assert path.read_bytes() == as_csv(ROWS)


def test_paths_are_not_taken_for_records(tmp_path):
    write_csv(tmp_path / "rows.csv", ROWS)
    with pytest.raises(so.SettingsError, match="give paths as a list"):
        consume(tmp_path.glob("*.csv"))


def test_a_closed_pipe_for_predictions_is_named():
    os.mkfifo("p.csv")
    with open(os.open("p.csv", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        options = {"checkpoint_rows": 100, "callback": lambda _: reader.close()}
        with pytest.raises(so.StreamoptError, match="nothing reads"):
            consume(ROWS, predictions="p.csv", **options)


def test_an_item_that_comes_after_the_stop_is_kept(tmp_path):
    stop, release, kept = threading.Event(), threading.Event(), tmp_path / "late.jsonl"

    def items():
        yield from ROWS[:5]
        stop.set()
        release.wait()
        yield ROWS[5]

    assert consume(items(), stop=stop, rejects=kept).rows == 5
    release.set()
    wait_until(lambda: kept.exists() and kept.read_text().endswith("\n"))
    [entry] = read_jsonl(kept)
    assert json.loads(entry["record"]) == ROWS[5]
