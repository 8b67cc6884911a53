import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.stream.fixtures import broker, kafka  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    if "STREAMOPT_DATA" not in os.environ:
        pytest.skip("STREAMOPT_DATA does not name the folder of public data sets")
    return Path(os.environ["STREAMOPT_DATA"]).resolve()


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback. Tests that kill workers start their own."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as running:
        yield running


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as connected:
        yield connected
