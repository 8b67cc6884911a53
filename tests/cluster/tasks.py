"""Tasks that workers can import, and the small data set that most tests here share."""

import os
import time

import numpy as np

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def make_data(rows=600, width=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    return X, (X @ np.arange(1, width + 1) / width + rng.logistic(size=rows) > 0).astype(float)


def features(shard):
    block = shard.block
    return np.hstack([block.dense, *([] if block.sparse is None else [block.sparse.toarray()])])


def moments(shard):
    """Xᵀy, which is wrong unless each row meets its own target and weight."""
    block = shard.block
    return features(shard).T @ (block.target * (1 if block.weights is None else block.weights))


def sessions(client):
    stores = client.run(
        lambda dask_worker: list(getattr(dask_worker.extensions.get("streamopt"), "stores", ()))
    )
    return [session for held in stores.values() for session in held]


def leftovers(client):
    """The keys on the scheduler, and the sessions on the workers."""
    keys = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
    return keys + sessions(client)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def process_ids(client):
    return client.run(os.getpid)


def process_of(shard):
    time.sleep(0.002)
    return os.getpid()
