"""Each record counts once, however a run ends."""

import errno
import gzip
import os
import random
import resource
import signal
import threading

import pyarrow as pa
import pytest
from pyarrow import parquet

import streamopt as so
from streamopt.model import Model
from streamopt.stream.checkpoints import Checkpoints
from tests.stream import kills
from tests.stream.helpers import (
    append,
    as_csv,
    assert_same_model,
    consume,
    ids,
    new_learner,
    read_csv,
    read_jsonl,
    records,
    running,
    taught,
    write_csv,
)

ROWS = records(1000)


class Crash(BaseException):
    """Ends a run with no chance to save."""


def crash_past(rows):
    def watch(status):
        if status.rows > rows:
            raise Crash

    return watch


@pytest.fixture
def unbroken(tmp_path):
    """An untidy file, and the folder of a run that read it straight through."""
    source, folder = tmp_path / "rows.csv", tmp_path / "unbroken"
    source.write_bytes(kills.untidy(12_000, "csv"))
    folder.mkdir()
    so.consume(
        source, "y", learner=new_learner(), **kills.settings(folder) | {"checkpoint_rows": 10**6}
    )
    return source, folder


def assert_ends_as_unbroken(unbroken, folder):
    source, expected = unbroken
    outcome = kills.run(source, folder)
    assert outcome.rows + outcome.rejected + outcome.unlabelled == 12_000
    assert_same_model(so.load(folder / "model"), so.load(expected / "model"))
    kills.assert_same_files(folder, expected)


def test_kills_at_random_moments_change_nothing(tmp_path, unbroken):
    assert kills.run_with_kills(unbroken[0], tmp_path, 8, random.Random(1)) >= 3
    assert_ends_as_unbroken(unbroken, tmp_path)


@pytest.mark.parametrize(
    ("owner", "step"), [(Checkpoints, "save"), (os, "replace"), (os, "unlink"), (Model, "save")]
)
def test_a_crash_at_each_step_of_a_save(tmp_path, unbroken, monkeypatch, owner, step):
    real, calls = getattr(owner, step), iter(range(6))

    def sixth_is_last(*arguments):
        if next(calls, None) is None:
            raise Crash
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, sixth_is_last)
        with pytest.raises(Crash):
            kills.run(unbroken[0], tmp_path)
    assert_ends_as_unbroken(unbroken, tmp_path)


def test_a_damaged_checkpoint_falls_back_and_says_so(tmp_path, unbroken, caplog):
    with pytest.raises(Crash):
        consume(unbroken[0], callback=crash_past(4000), **kills.settings(tmp_path))
    newest = max(tmp_path.glob("checkpoints/*.checkpoint"))
    newest.write_bytes(newest.read_bytes()[:-9])
    assert_ends_as_unbroken(unbroken, tmp_path)
    assert f"{newest} is damaged" in caplog.text


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, unbroken):
    with pytest.raises(Crash):
        consume(unbroken[0], callback=crash_past(4000), **kills.settings(tmp_path))
    before = {path: path.read_bytes() for path in tmp_path.glob("checkpoints/*.checkpoint")}
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    bare = {"checkpoint": tmp_path / "checkpoints", "rejects": "/dev/null"}
    try:  # The system refuses to let any file grow past a size.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
        with pytest.raises(OSError, match="checkpoint") as in_checkpoint:
            consume(unbroken[0], **bare)
        with pytest.raises(OSError, match=r"rejects\.jsonl"):
            kills.run(unbroken[0], tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert in_checkpoint.value.errno == errno.EFBIG
    assert {path: path.read_bytes() for path in tmp_path.glob("checkpoints/*.check*")} == before
    assert_ends_as_unbroken(unbroken, tmp_path)


def test_with_no_whole_checkpoint_the_run_is_refused(tmp_path):
    consume(ROWS, checkpoint="saved")
    for path in tmp_path.glob("saved/*.checkpoint"):
        path.write_bytes(b"")
    with pytest.raises(so.InputError, match="no earlier checkpoint"):
        consume(ROWS, checkpoint="saved")


@pytest.mark.parametrize("kind", ["gz", "parquet", "several", "list"])
def test_other_sources_resume_to_the_bit(tmp_path, kind):
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(as_csv(ROWS)))
    parquet.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    parts = [write_csv(tmp_path / f"{at}.csv", ROWS[at : at + 250]) for at in range(0, 1000, 250)]
    source = {"gz": "rows.csv.gz", "parquet": "rows.parquet", "several": parts, "list": ROWS}[kind]
    options = {
        "checkpoint": "saved",
        "checkpoint_rows": 100,
        "predictions": "p.csv",
        "id_column": "id",
    }
    for rows in (200, 500, 700):
        with pytest.raises(Crash):
            consume(source, callback=crash_past(rows), **options)
    for _ in range(2):
        assert_same_model(consume(source, **options).model, taught(ROWS))
    assert ids(read_csv(tmp_path / "p.csv")) == ids(ROWS)


def test_a_finished_run_takes_up_new_rows_and_new_files(tmp_path):
    (tmp_path / "in").mkdir()
    first = write_csv(tmp_path / "in/1.csv", ROWS[:300])
    consume("in", checkpoint="saved")
    append(first, as_csv(ROWS[300:600], header=""))
    write_csv(tmp_path / "in/2.csv", ROWS[600:])
    assert_same_model(consume("in", checkpoint="saved").model, taught(ROWS))


def test_files_that_are_renamed_or_compressed_count_once(tmp_path):
    live, older = write_csv(tmp_path / "new.csv", ROWS[:300]), tmp_path / "done.csv"
    consume("*.csv*", checkpoint="saved")
    append(live, as_csv(ROWS[300:400], header=""))
    live.rename(older)
    write_csv(live, ROWS[400:600])
    assert consume("*.csv*", checkpoint="saved").rows == 600
    (tmp_path / "done.csv.gz").write_bytes(gzip.compress(older.read_bytes()))
    older.unlink()
    append(live, as_csv(ROWS[600:], header=""))
    assert_same_model(consume("*.csv*", checkpoint="saved").model, taught(ROWS))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_may_go_only_once_it_is_read(tmp_path, kind):
    paths = [tmp_path / f"{number}.{kind}" for number in range(3)]
    for path, rows in zip(paths, (ROWS[:100], ROWS[100:600], ROWS[600:]), strict=True):
        table = pa.Table.from_pylist(rows)
        write_csv(path, rows) if kind == "csv" else parquet.write_table(table, path, 100)
    with pytest.raises(Crash):
        consume(f"*.{kind}", checkpoint="saved", checkpoint_rows=100, callback=crash_past(250))
    paths[0].unlink()
    paths[1].unlink()
    with pytest.raises(so.InputError, match=rf"1\.{kind} is gone, and was not read to its end"):
        consume(f"*.{kind}", checkpoint="saved")
    for skip_lost in (True, False):
        assert consume(f"*.{kind}", checkpoint="saved", skip_lost=skip_lost).rows == len(ROWS) - 300


def test_the_model_is_published_by_rows_and_by_time(tmp_path):
    source, seen = write_csv(tmp_path / "rows.csv", ROWS), {}
    consume(
        source,
        output="m",
        checkpoint_rows=400,
        callback=lambda s: seen.setdefault(s.rows, so.load("m")),
    )
    assert_same_model(seen[800], taught(ROWS[:800]))
    with running(source, follow=True, output="timed", checkpoint_seconds=0.05) as run:
        run.wait_for(lambda status: status.rows == 1000 and not status.checkpoint_age)
        assert_same_model(so.load("timed"), taught(ROWS))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": "other.csv"}, "its source is .*rows.csv"),
        ({"learner": new_learner(l2=0.1)}, "its l2 is 0.0, not 0.1"),
        ({"learner": new_learner(optimizer="adam")}, "its optimizer is 'auto'"),
        ({"learner": so.Learner()}, "its drop is"),
        ({"format": so.Format(decimal=",")}, "its decimal is unset"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused(tmp_path, change, message):
    for name in ("rows.csv", "other.csv"):
        write_csv(tmp_path / name, ROWS)
    consume("rows.csv", checkpoint="saved")
    with pytest.raises(so.SettingsError, match=message):
        consume(**{"source": "rows.csv", "checkpoint": "saved"} | change)


def test_other_content_under_the_same_name_is_refused_unless_asked(tmp_path):
    consume(write_csv(tmp_path / "rows.csv", ROWS), checkpoint="saved")
    write_csv(tmp_path / "rows.csv", records(1500, seed=1))
    with pytest.raises(so.InputError, match="no longer the file"):
        consume("rows.csv", checkpoint="saved")
    assert consume("rows.csv", checkpoint="saved", skip_lost=True).rows == 2500
    consume(ROWS, checkpoint="listed")
    with pytest.raises(so.InputError, match="not the one"):
        consume(records(1500, seed=1), checkpoint="listed")


def test_the_starting_model_may_be_the_output_but_no_other(tmp_path):
    source = write_csv(tmp_path / "rows.csv", ROWS)
    taught(records(50, seed=1)).save("m")
    for _ in range(2):
        outcome = consume(
            source, learner=so.Learner(init=so.load("m")), checkpoint="saved", output="m"
        )
        assert outcome.rows == 1050
    with pytest.raises(so.SettingsError, match="another model"):
        consume(source, learner=so.Learner(init=taught(ROWS)), checkpoint="saved", output="m")


def test_a_false_start_does_not_bind_the_folder(tmp_path):
    write_csv(tmp_path / "rows.csv", ROWS)
    with pytest.raises(so.InputError, match="none of the first"):
        consume("rows.csv", format="jsonl", checkpoint="saved")
    assert consume("rows.csv", checkpoint="saved").rows == 1000


def test_a_second_process_is_refused(tmp_path):
    source = write_csv(tmp_path / "rows.csv", ROWS)
    with running(source, follow=True, checkpoint="saved") as run:
        run.wait_for_rows(1000)
        with pytest.raises(so.SettingsError, match="in use by another process"):
            consume(source, checkpoint="saved")


def test_a_failing_iterable_saves_what_it_gave_and_goes_on_with_new_items(tmp_path):
    def failing():
        yield from [*ROWS[:400], b"bad"]
        raise ConnectionError("gone")

    with pytest.raises(ConnectionError):
        consume(failing(), checkpoint="saved")
    outcome = consume(iter([b"worse", *ROWS[400:]]), checkpoint="saved")
    assert_same_model(outcome.model, taught(ROWS))
    assert [entry["record"] for entry in read_jsonl(outcome.rejects)] == ["bad", "worse"]


def test_a_stop_learns_every_item_that_was_drawn():
    drawn, stop = [], threading.Event()

    def endless():
        while True:
            drawn.append(ROWS[len(drawn) % 1000])
            yield drawn[-1]

    outcome = consume(endless(), stop=stop, callback=lambda status: status.rows and stop.set())
    assert (outcome.rows, outcome.was_stopped) == (len(drawn), True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_returns(tmp_path, number):
    source, usual = write_csv(tmp_path / "rows.csv", ROWS), signal.getsignal(number)
    once = iter([number])

    def send(status):
        if status.rows == 1000 and (pending := next(once, None)):
            signal.raise_signal(pending)

    assert consume(source, follow=True, output="m", callback=send).was_stopped
    assert_same_model(so.load("m"), taught(ROWS))
    assert signal.getsignal(number) == usual


def test_predictions_that_the_user_moved_away_start_anew(tmp_path):
    source = write_csv(tmp_path / "rows.csv", ROWS[:600])
    options = {"checkpoint": "saved", "predictions": "p.csv", "id_column": "id"}
    consume(source, **options)
    (tmp_path / "p.csv").unlink()
    append(source, as_csv(ROWS[600:], header=""))
    consume(source, **options)
    assert ids(read_csv(tmp_path / "p.csv")) == ids(ROWS[600:])
