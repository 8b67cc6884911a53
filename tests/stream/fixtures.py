"""Broker fixtures, as a plugin so that every test folder shares one broker."""

import os

import pytest

from tests.stream.broker import ApacheKafka, MockBroker, can_run_kafka


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """Apache Kafka itself."""
    if not can_run_kafka():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Apache Kafka needs Java 17 and Maven")
    with ApacheKafka(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture(scope="session")
def broker(request):
    """Apache Kafka where it can run, and librdkafka's mock elsewhere."""
    if can_run_kafka() or os.environ.get("CI") == "true":
        yield request.getfixturevalue("kafka")
    else:
        with MockBroker() as running:
            yield running
