"""Data with known content, and ways to run a consumer and watch it."""

import csv
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

import streamopt as so

HEADER = "id,a,b,c,y\n"
PATIENCE = 120


def records(count, first=0, seed=0):
    rng = np.random.default_rng([seed, first])
    a, b = rng.standard_normal((2, count)).round(3)
    c = rng.integers(0, 5, count)
    y = (a - 2 * b + c / 2 - 1 + rng.logistic(size=count) > 0).astype(int)
    rows = enumerate(zip(a.tolist(), b.tolist(), c.tolist(), y.tolist(), strict=True), first)
    return [{"id": f"r{i}", "a": a, "b": b, "c": f"k{c}", "y": y} for i, (a, b, c, y) in rows]


def as_csv(rows, header=HEADER):
    return (header + "".join(",".join(map(str, row.values())) + "\n" for row in rows)).encode()


def as_messages(rows):
    return [json.dumps(row).encode() for row in rows]


def write_csv(path, rows):
    path.write_bytes(as_csv(rows))
    return path


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def ids(rows):
    return [row["id"] for row in rows]


def new_learner(**settings):
    return so.Learner(columns=so.Columns(drop=["id"]), **settings)


def consume(source, **options):
    return so.consume(source, "y", **{"learner": new_learner()} | options)


def taught(rows):
    """The model that a learner makes of the rows when given them directly."""
    learner = new_learner()
    learner.learn(rows, "y")
    return learner.model


def assert_same_model(model, other):
    assert list(model.feature_names) == list(other.feature_names)
    assert model.coef.tobytes() == other.coef.tobytes()
    np.testing.assert_array_equal(model.intercept, other.intercept)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


class Watched:
    def __init__(self):
        self.status = self.future = None

    def post(self, status):
        self.status = status

    def wait_for(self, condition):
        wait_until(lambda: self.future.done() or (self.status and condition(self.status)))
        if self.future.done():
            assert condition(self.future.result())

    def wait_for_rows(self, rows):
        self.wait_for(lambda status: status.rows >= rows)

    @property
    def outcome(self):
        return self.future.result(PATIENCE)


@contextmanager
def running(source, **options):
    """A consumer on another thread, stopped at the end of the block."""
    watched, stop = Watched(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        watched.future = pool.submit(consume, source, callback=watched.post, stop=stop, **options)
        try:
            yield watched
        finally:
            stop.set()


def command(*arguments):
    return [sys.executable, "-m", "streamopt.cli", "learn", *map(str, arguments)]


@contextmanager
def started(*arguments, **settings):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command(*arguments), **pipes | settings) as process:
        try:
            yield process
        finally:
            process.kill()
