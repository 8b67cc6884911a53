"""Clients and clusters of every shape. Most workers here are threads, which start quickly."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Security

import streamopt as so
from streamopt.batch import cluster as clusters
from streamopt.batch.shards import link, loading, open_dataset, session
from streamopt.batch.shards.link import Link
from streamopt.errors import ClusterError, SettingsError
from tests.cluster.tasks import LOOPBACK, eventually, leftovers, make_data, moments, sessions

X, y = make_data()


def lazy(chunks=100):
    return da.from_array(X, chunks=(chunks, 4)), da.from_array(y, chunks=chunks)


@contextmanager
def light_cluster(workers, protocol="tcp", direct=None, **options):
    options |= {"processes": False, "threads_per_worker": 1, "memory_limit": None}
    with (
        LocalCluster(n_workers=workers, protocol=protocol, **options, **LOOPBACK) as cluster,
        Client(cluster, direct_to_workers=direct) as client,
    ):
        yield client


def test_many_tiny_fits_two_at_once_and_one_that_raises(client):
    expected = so.fit(*lazy(300), client=False).coef

    def fit(number):
        if number == 57:
            with pytest.raises(so.InputError, match="NaN at row 0"):
                so.fit(lazy(300)[0] * np.nan, y, client=client)
        return so.fit(*lazy(300), client=client).coef

    with ThreadPoolExecutor(2) as pool:
        for coef in pool.map(fit, range(200)):
            assert coef.tobytes() == expected.tobytes()
    eventually(lambda: not leftovers(client))


def test_a_tasks_own_error_is_raised_and_the_data_stays_usable(client):
    with open_dataset(*lazy()) as data:
        with pytest.raises(ZeroDivisionError):
            data.sum(lambda shard: np.full(2, 1 / (shard.index - 4)))
        np.testing.assert_allclose(data.sum(moments), X.T @ y)


def test_an_answer_that_cannot_travel_is_named(client, monkeypatch):
    monkeypatch.setattr(session, "_ATTEMPTS", 1)
    with open_dataset(*lazy()) as data, pytest.raises(ClusterError, match="pickle 'generator'"):
        data.gather(lambda shard: (row for row in shard.block.dense))


def test_an_error_in_the_users_graph_is_raised(client):
    def broken(chunk):
        raise LookupError("no such chunk")

    with pytest.raises(LookupError, match="no such chunk"):
        so.fit(lazy()[0].map_blocks(broken, meta=X[:0]), y)


def test_an_interruption_frees_the_cluster_though_its_traceback_lives_on(client):
    with pytest.raises(KeyboardInterrupt) as caught, open_dataset(*lazy()):
        raise KeyboardInterrupt
    eventually(lambda: not leftovers(client))
    assert caught.tb


def test_workers_let_go_of_tables_before_they_are_encoded(client, monkeypatch):
    """Or Dask's spilling would free nothing, and a worker could pause for lack of memory."""
    store = loading.store

    def storing(*arguments):
        eventually(lambda: not sessions(client), 5)
        return store(*arguments)

    monkeypatch.setattr(loading, "store", storing)
    assert so.fit(lazy()[0].astype(int), y).report.converged


def test_fifty_shards_on_one_thread():
    with light_cluster(1):
        assert so.fit(*lazy(12)).report.converged


@pytest.mark.parametrize("data", [lazy, lambda: (X, y)])
def test_a_cluster_with_no_workers_says_so_and_times_out(data, caplog):
    with light_cluster(0) as client, dask.config.set({"streamopt.cluster-timeout": "2s"}):
        with pytest.raises(ClusterError, match="waited 2 s for the cluster, but it has no workers"):
            so.fit(*data())
        assert "waiting up to 2 s" in caplog.text
        eventually(lambda: not leftovers(client))


def test_restarts_on_a_cluster_with_no_workers_time_out():
    impatient = dask.config.set({"streamopt.cluster-timeout": "0.2s"})
    with light_cluster(0), impatient, pytest.raises(ClusterError, match="it has no workers"):
        so.minimize(np.linalg.norm, [1.0], restarts=2)


@pytest.mark.parametrize("data", [lazy, lambda: (X, y)])
def test_an_adaptive_cluster_grows_for_a_fit(data):
    with light_cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=2, interval="50ms")
        assert so.fit(*data()).report.converged


def test_an_adaptive_cluster_keeps_the_workers_of_a_long_fit():
    with light_cluster(2) as client:
        with open_dataset(*lazy()) as data:
            eventually(lambda: data.sum(moments).size and all(client.processing().values()))
            assert client.cluster.scheduler.workers_to_close() == []
        eventually(lambda: not leftovers(client))


def test_wide_sums_reach_the_client_as_one_message(monkeypatch):
    contacted, deliver = [], Link._deliver

    def sending(link, address, request):
        contacted.append(address)
        return deliver(link, address, request)

    def wide(shard):
        return np.full(20_000, shard.block.dense.sum())

    with open_dataset(*lazy(20), client=False) as data:
        expected = data.sum(wide)
    with light_cluster(7), open_dataset(*lazy(20)) as data:
        monkeypatch.setattr(Link, "_deliver", sending)
        for _ in range(2):
            assert data.sum(wide).tobytes() == expected.tobytes()
        assert len(contacted) == 2


def test_a_client_that_may_reach_only_the_scheduler(monkeypatch):
    monkeypatch.setattr(link, "Lines", lambda *_: None)
    with light_cluster(2, direct=False) as client:
        for data in (lazy(), (X, y)):
            np.testing.assert_array_equal(so.fit(*data).coef, so.fit(*data, client=False).coef)
        eventually(lambda: not leftovers(client))


def test_workers_that_were_slow_to_answer_once_are_reached_directly_later(monkeypatch):
    with light_cluster(2) as client:
        with monkeypatch.context() as patch:
            patch.setattr(link, "_PROBE_SECONDS", 0)
            assert not Link(clusters.Roster(client)).is_direct
        later = Link(clusters.Roster(client))
        eventually(lambda: later.is_direct)


def test_a_client_that_is_not_one_is_refused():
    with pytest.raises(SettingsError, match="client must be a Dask Client"):
        so.fit(X, y, client="scheduler")


def test_tls():
    with light_cluster(2, "tls", security=Security.temporary()) as client:
        assert all(address.startswith("tls://") for address in client.nthreads())
        with open_dataset(*lazy()) as data:
            np.testing.assert_allclose(data.sum(moments), X.T @ y)


def test_spilled_chunks_are_read_where_they_are(client):
    def spill(dask_worker):
        while dask_worker.data.memory:
            dask_worker.data.evict()

    with open_dataset(lazy()[0], da.from_array(y, chunks=70)) as data:
        expected = data.sum(moments)
        data.gather(lambda shard: shard.scratch.update(seen=True))
        client.run(spill)
        assert data.sum(moments).tobytes() == expected.tobytes()
        assert not any(data.gather(lambda shard: shard.scratch))
        assert not any(client.run(lambda dask_worker: len(dask_worker.data.memory)).values())


def test_losing_the_scheduler_is_an_error():
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "2s"})
    with impatient, light_cluster(1) as client, open_dataset(*lazy()) as data:
        client.cluster.sync(client.cluster.scheduler.close)
        with pytest.raises(ClusterError, match="scheduler"):
            eventually(lambda: data.sum(moments) is None)


@pytest.mark.parametrize(("theirs", "said"), [("0.0.1", "0.0.1"), (None, "no streamopt")])
def test_other_versions_are_named_up_front(theirs, said, client):
    def pretend(version):
        __import__("streamopt").__version__ = version
        if version is None:
            del __import__("streamopt").__version__

    odd = next(iter(client.nthreads()))
    client.run(pretend, theirs, workers=[odd])
    try:
        with pytest.raises(
            ClusterError, match=f"needs streamopt {so.__version__}: {odd} has {said}$"
        ):
            so.fit(*lazy())
    finally:
        client.run(pretend, so.__version__, workers=[odd])


def test_a_local_cluster_listens_on_loopback_only_and_outlives_ctrl_c():
    def listening():
        me = psutil.Process()
        sockets = [s for p in (me, *me.children(recursive=True)) for s in p.net_connections()]
        return {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}

    before = listening()
    with clusters.connect(workers=1) as client:
        assert len(clusters.wait_for_workers(client)) == 1
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        pids = client.run(os.getpid)
        for pid in pids.values():
            os.kill(pid, signal.SIGINT)
        assert client.submit(os.getpid).result(60) in pids.values()


def test_connecting_wrongly_is_refused():
    with pytest.raises(SettingsError, match="not both"), clusters.connect(2, "tcp://127.0.0.1:1"):
        pass
    with pytest.raises(SettingsError, match="whole number"), clusters.connect("2"):
        pass
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with (
            pytest.raises(ClusterError, match="cannot connect"),
            clusters.connect(scheduler=address),
        ):
            pass
