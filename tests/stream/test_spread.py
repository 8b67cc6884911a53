"""Several workers under one checkpoint."""

import os
import signal

import dask
import pytest

import streamopt as so
from tests.stream.helpers import (
    append,
    as_csv,
    as_messages,
    consume,
    ids,
    read_csv,
    read_jsonl,
    records,
    running,
    write_csv,
)
from tests.stream.test_checkpoints import Crash, crash_past

PARTS = [records(4000, first) for first in range(0, 12_000, 4000)]
EVERY_ID = sorted(ids(row for part in PARTS for row in part))
SCORED = {"checkpoint": "saved", "predictions": "p.csv", "id_column": "id"}


@pytest.fixture
def files(tmp_path):
    return [write_csv(tmp_path / f"{at}.csv", part) for at, part in enumerate(PARTS)]


def scored(folder):
    return sorted(ids(read_csv(folder / "p.csv")))


def test_workers_share_files_and_match_one_learners_loss(client, files, tmp_path):
    append(files[1], b"bad\n")
    outcome = consume(files, client=client, checkpoint_rows=1000, **SCORED)
    assert (outcome.rows, scored(tmp_path)) == (12_000, EVERY_ID)
    assert [(e["file"], e["line"]) for e in read_jsonl(outcome.rejects)] == [(str(files[1]), 4002)]
    alone = consume(files)
    assert outcome.loss == pytest.approx(alone.loss, rel=0.01)
    assert outcome.model.coef[:2] == pytest.approx([1, -2], abs=0.2)
    assert not any(client.run(_open_feeds).values())


def _open_feeds():
    from streamopt.stream import rounds

    return len(rounds._kept)


def test_resuming_with_another_number_of_workers(client, files, tmp_path):
    for workers, rows in ((client, 2000), (None, 5000), (client, 8000)):
        with pytest.raises(Crash):
            consume(
                files, client=workers, checkpoint_rows=1000, callback=crash_past(rows), **SCORED
            )
    assert consume(files, **SCORED).rows == 12_000
    assert scored(tmp_path) == EVERY_ID


def test_workers_share_partitions(client, broker, tmp_path):
    topic = broker.create_topic(3)
    for partition, part in enumerate(PARTS):
        broker.send(topic, as_messages(part), [partition])
    outcome = consume(broker.url(topic), client=client, drain=True, checkpoint_rows=2000, **SCORED)
    assert (outcome.rows, scored(tmp_path)) == (12_000, EVERY_ID)


def test_a_workers_fault_reaches_the_user(client, files):
    files[1].write_bytes(as_csv(PARTS[1], "id,a,b,c,label\n"))
    with pytest.raises(so.InputError, match=r"1\.csv has no column 'y'"):
        consume(files, client=client)
    with pytest.raises(so.SettingsError, match="cannot share"):
        consume(PARTS[0], client=client)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_frozen_worker_loses_and_repeats_nothing(tmp_path, blow):
    files = [write_csv(tmp_path / f"{at}.csv", part[:2000]) for at, part in enumerate(PARTS)]
    with (
        dask.config.set({"streamopt.worker-timeout": "4s"} if blow == signal.SIGSTOP else {}),
        so.connect(workers=2) as client,
        running(files, client=client, follow=True, merge_seconds=0.2, **SCORED) as run,
    ):
        run.wait_for_rows(6000)
        victim = min(client.run(os.getpid).values())
        os.kill(victim, blow)
        for file, part in zip(files, PARTS, strict=True):
            append(file, as_csv(part[2000:], header=""))
        try:
            run.wait_for_rows(12_000)
        finally:
            if blow == signal.SIGSTOP:
                os.kill(victim, signal.SIGCONT)
    assert (run.outcome.rows, scored(tmp_path)) == (12_000, EVERY_ID)
