"""A scheduler and worker processes that can be killed at will, with no nanny to interfere."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, LocalCluster


class Fleet:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.processes: list[subprocess.Popen] = []

    def start(self, prefix: Sequence[str] = ()) -> None:
        """Start a worker with one thread. `prefix` is a command that runs it."""
        address = self.client.scheduler.address
        options = ["--no-nanny", "--no-dashboard", "--nthreads", "1", "--death-timeout", "60"]
        here = [] if prefix else ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        self.processes.append(
            subprocess.Popen(
                [*prefix, sys.executable, "-m", "dask", "worker", address, *options, *here],
                env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
                stderr=subprocess.DEVNULL,
            )
        )

    def alive(self) -> list[subprocess.Popen]:
        self.processes = [process for process in self.processes if process.poll() is None]
        return self.processes

    def fill(self, count: int) -> dict[str, int]:
        """Have exactly `count` workers, and return the process id at each address."""
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            for process in self.alive()[count:]:
                process.kill()
            for _ in range(count - len(self.processes)):
                self.start()
            if len(self.client.nthreads()) == count:
                pids = self.client.run(os.getpid, on_error="ignore")
                if sorted(pids.values()) == sorted(process.pid for process in self.alive()):
                    return pids
            time.sleep(0.05)
        raise TimeoutError(f"{count} workers did not start")


@contextmanager
def open_fleet(host: str = "127.0.0.1", kind: type = LocalCluster) -> Iterator[Fleet]:
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        kind(
            n_workers=0, threads_per_worker=1, host=host, silence_logs=logging.CRITICAL, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        fleet = Fleet(client)
        try:
            yield fleet
        finally:
            for process in fleet.processes:
                process.kill()
                process.wait()


def echo(shard, vector):
    """The task of an empty pass."""
    return vector


def bare_read(shard):
    return shard.block.dense.view("i8").max()
