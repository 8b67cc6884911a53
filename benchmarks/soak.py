"""Long runs on real worker processes: `python -m benchmarks.soak kills|memory|spill`."""

import argparse
import itertools
import os
import random
import tempfile
import threading
import time
from pathlib import Path

import dask
import numpy as np
import polars as pl
import psutil
from distributed import Client, LocalCluster, SubprocessCluster

import streamopt as so
from benchmarks.cluster import lazy_data, placed
from benchmarks.fleet import open_fleet

MB = 2**20


def write_parquet(X, y, folder):
    def write(number, features, target):
        pl.from_numpy(features).with_columns(y=target).write_parquet(
            Path(folder, f"{number:05}.parquet"), compression="uncompressed"
        )

    parts = zip(X.to_delayed().ravel(), y.to_delayed(), strict=True)
    dask.compute(
        [dask.delayed(write)(n, *part) for n, part in enumerate(parts)], scheduler="threads"
    )


def bits(model):
    return model.coef.tobytes(), model.intercept, model.report.converged


def kills(options):
    """Each fit loses one or both workers at a random moment, and must match an undisturbed one."""
    chance = random.Random(options.seed)
    with open_fleet() as fleet, tempfile.TemporaryDirectory() as folder:
        lazy = lazy_data(200_000, 8, width=20)
        write_parquet(*lazy, folder)
        inputs = [lazy, dask.compute(*lazy, scheduler="threads"), (folder, "y")]
        expected = [bits(so.fit(*data, client=False)) for data in inputs]
        struck = 0
        while struck < options.fits:
            kind = chance.randrange(len(inputs))
            fleet.fill(2)
            so.fit(*inputs[kind])  # New workers are slow at first, so the second fit is timed.
            seconds = so.fit(*inputs[kind]).report.seconds
            victims = chance.sample(fleet.alive(), chance.choice([1, 1, 1, 2]))

            def strike(victims=victims):
                for victim in victims:
                    victim.kill()
                    fleet.start()

            timer = threading.Timer(chance.uniform(0, seconds), strike)
            timer.start()
            model = so.fit(*inputs[kind])
            struck += any(victim.poll() is not None for victim in victims)
            timer.cancel()
            timer.join()
            assert bits(model) == expected[kind], f"a fit of input {kind} changed"
    print(f"{struck} fits lost workers; all gave the undisturbed coefficients")


def memory(options):
    """One fit of many passes, with the memory of each process along the way."""
    with open_fleet(kind=SubprocessCluster) as fleet:
        pids = fleet.client.run_on_scheduler(os.getpid), *fleet.fill(2).values()
        processes = [psutil.Process(pid) for pid in pids]
        readings = []
        iterations = itertools.count()

        def read(_):
            if (iteration := next(iterations)) % (options.passes // 5) == 0:
                readings.append([process.memory_info().rss / MB for process in processes])
                print(iteration, *(f"{size:.1f}" for size in readings[-1]), sep="\t")

        print("pass\tMB of the scheduler and of each worker")
        data = placed(fleet.client, 16_000, 16)
        so.fit(*data, solver="gd", step=1e-4, max_iterations=options.passes, callback=read)
    growth = np.subtract(readings[-1], readings[1]).max()
    assert len(readings) == 6, "the fit ended early"
    assert growth < 10, f"a process grew by {growth:.0f} MB"


def spill(options):
    """Four times the workers' total limit, under nannies that restart any worker over it."""
    chunks = -(-4 * 2 * options.limit * MB // (20_000 * 800))
    data = lazy_data(20_000 * chunks, chunks)
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    sizes = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": options.limit * MB}
    with tempfile.TemporaryDirectory() as folder:
        expected = so.fit(*data, client=False)
        if options.files:
            write_parquet(*data, folder)
            data = folder, "y"
        with (
            LocalCluster(dashboard_address=None, **loopback, **sizes) as cluster,
            Client(cluster) as client,
        ):
            workers, started = set(client.nthreads()), time.perf_counter()
            model = so.fit(*data)
            seconds, restarted = time.perf_counter() - started, workers - set(client.nthreads())
    np.testing.assert_allclose(model.coef, expected.coef, atol=1e-5)
    print(
        f"{model.report.rows * 800 // MB} MB on 2 × {options.limit} MB: {seconds:.1f} s,"
        f" {model.report.passes} passes, {len(restarted)} workers restarted"
    )


if __name__ == "__main__":
    runs = {run.__name__: run for run in (kills, memory, spill)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=runs)
    parser.add_argument("--fits", type=int, default=50, help="for kills")
    parser.add_argument("--seed", type=int, default=0, help="for kills")
    parser.add_argument("--passes", type=int, default=5000, help="for memory")
    parser.add_argument("--limit", type=int, default=600, help="for spill: MB a worker")
    parser.add_argument("--files", action="store_true", help="for spill: read Parquet files")
    arguments = parser.parse_args()
    runs[arguments.run](arguments)
