"""`streamopt learn`."""

import json
import os
import pty
import signal

import pytest
from click.testing import CliRunner

import streamopt as so
from streamopt.cli import learn as learn_module
from streamopt.cli.app import app
from tests.stream.helpers import (
    PATIENCE,
    append,
    as_csv,
    as_messages,
    assert_same_model,
    read_jsonl,
    records,
    started,
    taught,
    wait_until,
    write_csv,
)

ROWS = records(400)
USUAL = ("--target", "y", "--drop", "id", "-o", "m")


def learn(*arguments, stdin=None):
    return CliRunner().invoke(app, ["learn", *map(str, arguments)], input=stdin)


def test_standard_input_to_a_model_with_rejects_named(tmp_path):
    result = learn("-", *USUAL, stdin=as_csv(ROWS) + b"\x1b[2Jbad\n")
    assert result.exit_code == 0
    assert "logistic (chosen from the target)" in result.stdout
    assert "1, kept in m.rejects.jsonl" in result.stdout
    assert "read as categories: c" in result.stderr
    assert read_jsonl(tmp_path / "m.rejects.jsonl")[0]["record"] == "\x1b[2Jbad"
    assert_same_model(so.load("m"), taught(ROWS))


def test_rows_cover_the_life_of_a_batch_model(tmp_path):
    first, second = (write_csv(tmp_path / f"{n}.csv", records(400, n)) for n in (0, 400))
    assert CliRunner().invoke(app, ["fit", str(first), *USUAL]).exit_code == 0
    result = json.loads(learn(second, "--init", "m", "-o", "m2", "--json").stdout)
    assert (result["rows"], result["rejected"]) == (800, 0)
    assert result["loss"] == pytest.approx(so.evaluate(so.load("m"), str(second))["loss"], rel=0.1)


def test_libsvm_needs_no_target(tmp_path):
    lines = (f"{2 * row['y'] - 1} 1:{row['a']} 3:{row['b']}\n" for row in ROWS)
    (tmp_path / "rows.svm").write_text("".join(lines))
    for _ in range(2):
        result = learn("rows.svm", "-o", "m", "--json", "--checkpoint", "saved")
        assert json.loads(result.stdout)["rows"] == 400
    assert so.load("m").coef[3] < -1


def test_optimizer_options_reach_the_learner(tmp_path):
    options = ("--optimizer", "sgd", "--rate", 0.05, "--average", "--l2", 0.01)
    assert learn(write_csv(tmp_path / "rows.csv", ROWS), *USUAL, *options).exit_code == 0
    columns = so.Columns(drop=["id"])
    expected = so.Learner(optimizer=so.Sgd(rate=0.05, average=True), l2=0.01, columns=columns)
    expected.learn(ROWS, "y")
    assert_same_model(so.load("m"), expected.model)


def test_predictions_may_have_standard_output_to_themselves(tmp_path, capfd):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    result = learn(path, "--target", "y", "-o", "m", "--id", "id", "--predictions", "-")
    lines = capfd.readouterr().out.splitlines()
    assert (lines[0], len(lines)) == ("line,id,prediction,probability", 401)
    assert (result.stdout, "saved to" in result.stderr) == ("", True)


def test_a_topic_with_periodic_log_lines(broker, monkeypatch):
    monkeypatch.setattr(learn_module, "_LOG_SECONDS", 0)
    topic = broker.create_topic()
    broker.send(topic, as_messages(ROWS))
    result = learn(broker.url(topic), *USUAL, "--drain", "--json")
    assert json.loads(result.stdout)["rows"] == 400
    assert "400 rows" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rows.csv", "-o", "m"), "--target"),
        (("absent.csv", *USUAL), "absent.csv: no such file"),
        (("empty.csv", *USUAL), "no rows"),
        (("rows.csv", *USUAL, "--rate", 1), "--rate does not apply"),
        (("rows.csv", *USUAL, "--start", "latest"), "only to a kafka:// source"),
        (("-", "rows.csv", *USUAL), "the only source"),
        (("*.csv", *USUAL, "--follow"), "each file named"),
        (("rows.csv", *USUAL, "--predictions", "-", "--json"), "standard output to itself"),
        (("rows.csv", *USUAL, "-o", "-"), "needs the name of a file"),
        (("rows.csv", *USUAL, "--predictions", "twin.csv"), "also read as a source"),
    ],
)
def test_a_fault_is_one_line_and_spares_the_model(tmp_path, arguments, message):
    write_csv(tmp_path / "rows.csv", ROWS)
    (tmp_path / "twin.csv").hardlink_to("rows.csv")
    write_csv(tmp_path / "empty.csv", [])
    (tmp_path / "m").write_text("precious")
    result = learn(*arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
    assert (tmp_path / "m").read_text() == "precious"


def test_sigterm_on_an_open_pipe_saves_and_keeps_the_half_line(tmp_path):
    with started("-", *USUAL, "--checkpoint", "saved", "--predictions", "p.csv", "--json") as run:
        run.stdin.write(as_csv(ROWS) + b"r400,0.5,1")
        run.stdin.flush()
        written = tmp_path / "p.csv"
        wait_until(lambda: written.exists() and written.read_text().count("\n") == 401)
        run.send_signal(signal.SIGTERM)
        assert run.wait(PATIENCE) == 0
        assert json.load(run.stdout)["rows"] == 400
    assert_same_model(so.load("m"), taught(ROWS))
    assert read_jsonl(tmp_path / "saved/rejects.jsonl")[0]["record"] == "r400,0.5,1"


def test_a_terminal_gets_a_live_view(tmp_path):
    log = write_csv(tmp_path / "log.csv", ROWS[:100])
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with started(log, *USUAL, "--follow", stderr=terminal, env=environment) as run:
        os.close(terminal)
        for rows, more in ((100, ROWS[100:]), (400, [])):
            shown = b""
            while b"%d rows" % rows not in shown:
                shown += os.read(screen, 65536)
            append(log, as_csv(more, header=""))
        run.send_signal(signal.SIGINT)
        assert run.wait(PATIENCE) == 0
    os.close(screen)
    assert_same_model(so.load("m"), taught(ROWS))
