"""Real worker processes are killed, frozen, retired and added while a fit runs."""

import os
import signal
import threading

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import wait

import streamopt as so
from benchmarks.fleet import open_fleet
from streamopt.batch.shards import open_dataset
from streamopt.batch.shards.link import Link
from streamopt.errors import ClusterError
from tests.cluster.tasks import (
    eventually,
    leftovers,
    make_data,
    moments,
    process_ids,
    process_of,
)

X, y = make_data(rows=60_000, width=5)


@pytest.fixture(scope="module")
def fleet():
    with open_fleet() as running:
        yield running


@pytest.fixture
def client(fleet):
    fleet.fill(2)
    return fleet.client


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=y)
    for part in range(6):
        frame.iloc[part * 10_000 : (part + 1) * 10_000].to_parquet(folder / f"{part}.parquet")
    graph = da.from_array(X, chunks=(10_000, 5)) + 0, da.from_array(y, chunks=7_000) + 0
    return {"array": (X, y), "graph": graph, "files": (str(folder), "y")}


class Saboteur:
    """Counts the passes, and acts on the processes of one pass's workers just before it."""

    def __init__(self, client, monkeypatch):
        self.passes, self.at, self.act = 0, None, None
        pids, send = process_ids(client), Link.send

        def sending(link, request, *rest):
            self.passes += 1
            if self.passes == self.at:
                self.act([pids[order.address] for order in request.orders])
            return send(link, request, *rest)

        monkeypatch.setattr(Link, "send", sending)

    def assert_no_effect(self, data, act, when=0.5):
        expected = so.fit(*data)
        self.at, self.act = self.passes + max(1, round(when * self.passes)), act
        model = so.fit(*data)
        assert self.passes > self.at
        assert model.report.converged
        assert (model.coef.tobytes(), model.intercept) == (
            expected.coef.tobytes(),
            expected.intercept,
        )


@pytest.fixture
def saboteur(client, monkeypatch):
    return Saboteur(client, monkeypatch)


def kill_during_pass(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
        threading.Timer(0.05, os.kill, (pid, signal.SIGKILL)).start()


@pytest.mark.parametrize(("kind", "when"), [("graph", 0), ("files", 0.5), ("array", 1)])
def test_one_of_two_workers_is_killed(kind, when, inputs, client, saboteur):
    saboteur.assert_no_effect(inputs[kind], lambda pids: kill_during_pass(pids[-1:]), when)
    eventually(lambda: not leftovers(client))


def test_all_workers_are_killed_and_restart(inputs, client, fleet, saboteur):
    pids = process_ids(client).values()

    def replace_all(_):
        kill_during_pass(pids)
        fleet.start()
        fleet.start()

    saboteur.assert_no_effect(inputs["graph"], replace_all)


def test_a_frozen_worker_is_dropped(inputs, saboteur, caplog):
    frozen = []

    def freeze(pids):
        frozen.append(pids[0])
        os.kill(pids[0], signal.SIGSTOP)

    try:
        with dask.config.set({"streamopt.worker-timeout": "4s"}):
            saboteur.assert_no_effect(inputs["array"], freeze)
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGKILL)
    assert "dropping worker" in caplog.text


@pytest.mark.parametrize("derived", [False, True])
def test_lost_scattered_data_is_named_promptly(derived, client):
    pids = process_ids(client)
    futures = client.scatter({("sent", n, 0): X[:50] for n in range(2)})
    scattered = da.Array(futures, "sent", ((50, 50), (5,)), float)
    if derived:
        scattered = (scattered + 1).persist()
    with open_dataset(scattered, y[:100]) as data:
        [holder] = client.who_has(scattered)[scattered.name, 1, 0]
        kill_during_pass([pids[holder]])
        with pytest.raises(ClusterError, match=r"shard \d is gone and cannot be rebuilt"):
            data.sum(moments)


def test_a_frozen_worker_that_only_lends_targets_is_dropped(client):
    (owner, _), (lender, pid) = process_ids(client).items()
    here = client.persist(da.from_array(X, chunks=(30_000, 5)) + 2, workers=[owner])
    there = client.persist(da.from_array(y) + 0, workers=[lender], allow_other_workers=True)
    wait([here, there])
    with open_dataset(here, y):  # Both workers are now known to be fit for use.
        os.kill(pid, signal.SIGSTOP)
    try:
        with dask.config.set({"streamopt.worker-timeout": "4s"}), open_dataset(here, there) as data:
            np.testing.assert_allclose(data.sum(moments), (X + 2).T @ y)
    finally:
        os.kill(pid, signal.SIGKILL)


def test_a_new_worker_gets_a_share_and_can_be_retired(inputs, client, fleet):
    with open_dataset(*inputs["graph"]) as data:
        expected, before = data.sum(moments), set(process_ids(client).values())
        fleet.start()
        eventually(lambda: set(data.gather(process_of)) - before, 60)
        assert data.sum(moments).tobytes() == expected.tobytes()
        assert client.retire_workers(list(client.nthreads())[:1])
        assert data.sum(moments).tobytes() == expected.tobytes()


def test_uneven_placement_is_evened_out_and_the_users_chunks_stay(client):
    first = next(iter(client.nthreads()))
    lopsided = client.persist(da.from_array(X, chunks=(10_000, 5)) + 1, workers=[first])
    with open_dataset(lopsided, y) as data:
        assert len(set(data.gather(process_of))) == 1
        eventually(lambda: np.unique_counts(data.gather(process_of)).counts.tolist() == [3, 3])
        np.testing.assert_allclose(data.sum(moments), (X + 1).T @ y)
    assert {holder for held in client.who_has(lopsided).values() for holder in held} == {first}
