"""Kill a consumer at random moments until it finishes. Shared by the tests and the soak."""

import multiprocessing
import os
import time

import streamopt as so
from tests.stream.helpers import as_csv, as_messages, new_learner, records

# Children of one server that has done the imports start in milliseconds.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.stream.warm"])


def untidy(count, format):
    """Lines among which are bad ones, some with no target, and late levels."""
    rows = records(count)
    for row in rows[50::97]:
        row["y"] = ""
    for row in rows[60::211]:
        row["a"] = "much"
    for at, row in enumerate(rows[70::301]):
        row["c"] = f"late{at}"
    return as_messages(rows) if format == "jsonl" else as_csv(rows)


def settings(folder):
    return {
        "checkpoint": folder / "checkpoints",
        "checkpoint_rows": 500,
        "output": folder / "model",
        "rejects": folder / "rejects.jsonl",
        "predictions": folder / "predictions.csv",
        "id_column": "id",
    }


def run(source, folder, signal=None):
    def started(_):
        os.write(signal.fileno(), b".")

    options = settings(folder) | {"drain": True, "callback": signal and started}
    return so.consume(source, "y", learner=new_learner(), **options)


def run_with_kills(source, folder, kills, rng):
    """Returns how many kills landed. Each falls a random time after a run's first or so batch."""
    for landed in range(kills):
        heard, signal = _CONTEXT.Pipe(duplex=False)
        child = _CONTEXT.Process(target=run, args=(source, folder, signal))
        child.start()
        signal.close()
        if landed % 5:  # Every fifth falls during start-up and recovery.
            os.read(heard.fileno(), 1)
        time.sleep(rng.uniform(0, 0.03))
        child.kill()
        child.join()
        heard.close()
        if child.exitcode == 0:
            return landed
        assert child.exitcode == -9
    return kills


def assert_same_files(folder, other):
    for name in ("rejects.jsonl", "predictions.csv"):
        assert (folder / name).read_bytes() == (other / name).read_bytes(), name
    assert not list(folder.rglob("*.partial"))
