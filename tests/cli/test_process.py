"""The command as a real process: pipes, terminals, signals and imports."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import streamopt as so

COMMAND = [sys.executable, "-m", "streamopt.cli"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(so.__file__).parents[1]), "TERM": "xterm"}


def streamopt(line):
    return subprocess.run(
        [*COMMAND, *line.split()], env=ENVIRONMENT, capture_output=True, text=True
    )


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "--help"]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "numba", "rich", "dask", "pyarrow"}


def test_a_terminal_shows_progress_and_ctrl_c_saves_the_best_model(run, write):
    write("label")
    screen, terminal = pty.openpty()
    line = "fit data.csv --target label --solver gd --step 1e-6 --max-seconds 100 --json -o m"
    process = subprocess.Popen(
        [*COMMAND, *line.split()],
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    with process, open(screen, "rb", buffering=0) as shown:
        seen = b""
        while b"objective" not in seen:
            seen += shown.read(4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # Linux reports a closed terminal as an error.
            while more := shown.read(4096):
                seen += more
        assert json.loads(process.stdout.read())["reason"] == "interrupted"
    assert process.returncode == 130
    assert so.load("m").report.reason == "interrupted"
    assert b"Traceback" not in seen


def test_a_closed_pipe_ends_prediction_quietly(run, write):
    data = write("label")
    run("fit data.csv --target label -o m")
    data.sample(20_000, replace=True, random_state=0).to_csv("long.csv", index=False)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*COMMAND, "predict", "m", "long.csv"], env=ENVIRONMENT, **pipes
    ) as process:
        assert process.stdout.readline() == b"prediction,p_no,p_yes\n"
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


def test_bad_input_on_a_local_cluster_gets_one_line(run):
    Path("data.csv").write_text("x,y\n" + "1,2\n" * 50 + "oops,1\n")
    result = streamopt("fit data.csv --target y --workers 1 -o m")
    assert result.returncode == 1
    [line] = [line for line in result.stderr.splitlines() if "compiling" not in line]
    assert "line 52" in line


def test_flights_reach_the_known_optimum_on_two_workers(run, data_folder):
    flights = data_folder / "flights2013.csv.gz"
    options = "--target delayed --drop arr_delay --drop dep_delay --workers 2 -o m --json"
    result = streamopt(f"fit {flights} {options}")
    assert result.returncode == 0, result.stderr
    assert "\x1b" not in result.stderr  # A pipe gets no live progress.
    assert json.loads(result.stdout)["objective"] == pytest.approx(0.5138427566, abs=1e-9)
    model = so.load("m")
    loss = run.json("evaluate m", flights)["loss"]
    assert loss + model.l2 / 2 * model.coef @ model.coef == pytest.approx(0.5138427566, abs=1e-9)


def test_the_first_compilation_is_announced_once(capsys):
    import numba

    from streamopt.cli import display

    with display.notes_on_stderr():
        assert [numba.njit(lambda x: x + 1)(k) for k in (1, 2)] == [2, 3]
    assert capsys.readouterr().err.count("compiling") == 1
