"""Growing files, quiet sources, and watching a run."""

import gzip
import queue
import shutil
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamopt as so
from tests.stream.broker import free_ports
from tests.stream.helpers import (
    append,
    as_csv,
    assert_same_model,
    consume,
    records,
    running,
    taught,
    write_csv,
)

ROWS = records(500)


def rename(log, rows):
    log.rename(log.with_name("log.csv.1"))
    log.touch()
    append(log.with_name("log.csv.1"), as_csv(rows[:20], header="").rstrip())
    append(log, as_csv(rows[20:]))


def copy_and_truncate(log, rows):
    append(log, as_csv(rows[:20], header=""))
    shutil.copy(log, log.with_name("log.csv.1"))
    log.write_bytes(as_csv(rows[20:]))


def rename_without_header(log, rows):
    log.rename(log.with_name("log.csv.old"))
    log.write_bytes(as_csv(rows, header=""))


def thrice_with_compression(log, rows):
    append(log, as_csv(rows[:20], header=""))
    log.with_name("log.csv.3.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.with_name("log.csv.2.gz").write_bytes(gzip.compress(as_csv(rows[20:50])))
    write_csv(log.with_name("log.csv.1"), rows[50:90])
    write_csv(log.with_name("new"), rows[90:]).replace(log)


def in_the_middle_of_compression(log, rows):
    old = log.rename(log.with_name("log.csv.1"))
    time.sleep(0.02)
    log.with_name("log.csv.1.gz").write_bytes(gzip.compress(old.read_bytes())[:-20])
    write_csv(log, rows)


def by_date(log, rows):
    log.rename(log.with_name("log-2025-03-01.csv"))
    write_csv(log.with_name("log-2025-03-02.csv"), rows[:50])
    write_csv(log, rows[50:])


ROTATIONS = [rename, copy_and_truncate, rename_without_header, thrice_with_compression, by_date]
ROTATIONS.append(in_the_middle_of_compression)


@pytest.fixture
def log(tmp_path):
    """A log, beside a rotation from before the run that must stay unread."""
    write_csv(tmp_path / "log.csv.9", records(30, seed=1))
    return write_csv(tmp_path / "log.csv", ROWS[:200])


@pytest.mark.parametrize("rotate", ROTATIONS)
def test_rotation_while_running(log, rotate):
    with running(log, follow=True) as run:
        run.wait_for_rows(200)
        rotate(log, ROWS[200:])
        run.wait_for_rows(500)
    assert run.outcome.rejected == 0
    assert_same_model(run.outcome.model, taught(ROWS))


@pytest.mark.parametrize("rotate", ROTATIONS)
def test_rotation_while_stopped(log, rotate):
    with running(log, follow=True, checkpoint="saved") as run:
        run.wait_for_rows(200)
    rotate(log, ROWS[200:])
    with running(log, follow=True, checkpoint="saved") as run:
        run.wait_for_rows(500)
    assert_same_model(run.outcome.model, taught(ROWS))


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, thrice_with_compression])
def test_rotation_of_a_file_that_had_only_its_header(log, rotate):
    write_csv(log, [])
    with running(log, follow=True, checkpoint="saved") as run:
        run.wait_for(lambda status: status.lag == 0)
    time.sleep(0.02)  # File times are coarse.
    rotate(log, ROWS)
    with running(log, follow=True, checkpoint="saved") as run:
        run.wait_for_rows(500)
    assert_same_model(run.outcome.model, taught(ROWS))


def test_a_run_may_start_and_stop_following(log):
    write_csv(log, ROWS[:200])
    consume(log, checkpoint="saved")
    append(log, as_csv(ROWS[200:400], ""))
    with running(log, follow=True, checkpoint="saved") as run:
        run.wait_for_rows(400)
    append(log, as_csv(ROWS[400:], ""))
    assert_same_model(consume(log, checkpoint="saved").model, taught(ROWS))


def test_a_file_that_was_rotated_away_stops_the_run_unless_told(log):
    with running(log, follow=True, checkpoint="saved") as run:
        run.wait_for_rows(200)
    write_csv(log, ROWS[250:])
    with pytest.raises(so.InputError, match="--skip-lost"):
        consume(log, follow=True, checkpoint="saved")
    with running(log, follow=True, checkpoint="saved", skip_lost=True) as run:
        run.wait_for_rows(450)


def test_truncation_of_what_was_read_loses_nothing(log):
    with running(log, follow=True) as run:
        run.wait_for_rows(200)
        write_csv(log, ROWS[200:])
        run.wait_for_rows(500)
    assert_same_model(run.outcome.model, taught(ROWS))


def test_an_empty_file_and_a_half_written_line_are_waited_for(tmp_path):
    log, data = tmp_path / "log.csv", as_csv(ROWS)
    log.touch()
    for piece, rows in ((data[:4], 0), (data[4:-3], 499), (data[-3:], 500)):
        with running(log, follow=True, checkpoint="saved") as run:
            run.wait_for(lambda status: True)
            append(log, piece)
            run.wait_for_rows(rows)
            time.sleep(0.1)
        assert (run.outcome.rows, run.outcome.rejected) == (rows, 0)
    assert_same_model(run.outcome.model, taught(ROWS))


def test_several_files_are_followed_at_once(log):
    other = write_csv(log.with_name("other.csv"), [])
    with running([log, other], follow=True) as run:
        run.wait_for_rows(200)
        append(other, as_csv(ROWS[200:], header=""))
        run.wait_for_rows(500)


def test_a_lone_item_is_learned_without_waiting_for_another():
    items = queue.Queue()
    with running(iter(items.get, None)) as run:
        for count, row in enumerate(ROWS[:3], 1):
            items.put(row)
            run.wait_for_rows(count)
        items.put(None)
        assert run.outcome.rows == 3


def test_a_slow_learner_bounds_what_is_read_and_reports_lag(tmp_path):
    drawn, ahead = 0, []

    def backlog():
        nonlocal drawn
        for drawn in range(1, 500):
            yield ROWS[drawn] | {"id": "x" * 300_000}

    def dawdle(status):
        time.sleep(0.02)
        ahead.append(drawn - status.rows)

    consume(backlog(), callback=dawdle)
    assert max(ahead) * 300_000 < 70e6
    lags = {}
    source = write_csv(tmp_path / "rows.csv", records(5000, first=1000))
    consume(source, checkpoint_rows=1000, callback=lambda s: lags.update({s.rows: s.lag}))
    assert lags == pytest.approx({n: 5000 - n for n in range(1000, 6000, 1000)}, rel=0.02)


def fetch(port, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


def test_metrics_and_health(log):
    (port,) = free_ports(1)
    append(log, b"bad\n")
    with running(log, follow=True, metrics=str(port)) as run:
        run.wait_for(lambda status: status.rejected and status.checkpoint_age > 0.05)
        assert fetch(port, "/health") == (200, "ok\n")
        assert fetch(port, "/other")[0] == 404
        families = text_string_to_metric_families(fetch(port, "/metrics")[1])
        with pytest.raises(so.SettingsError, match="cannot serve metrics"):
            consume(log, metrics=f"127.0.0.1:{port}")
    found = {s.name.removeprefix("streamopt_"): s.value for f in families for s in f.samples}
    expected = {"rows_total": 200, "rejects_total": 1, "lag_records": 0, "drift_alarms_total": 0}
    assert found.items() >= (expected | {"loss": run.outcome.loss, "healthy": 1}).items()
    assert found["checkpoint_age_seconds"] > 0
    assert "rows_per_second" in found
