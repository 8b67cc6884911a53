"""Made-up orders that may arrive late: a steady history in files, then a drifting Kafka topic."""

import argparse
import itertools
import signal
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

CARRIERS = np.array(["air", "rail", "road", "sea"])
HISTORY_FILES = 8
ORDERS_PER_CYCLE = 200_000


def orders(rows: int, phase: float, rng: np.random.Generator) -> pl.DataFrame:
    """At phase 0 distance and sea freight make orders late; by phase π both effects have turned."""
    distance, items = rng.gamma(4, 200, rows).round(), 1 + rng.poisson(2, rows)
    carrier = rng.integers(len(CARRIERS), size=rows)
    steady = 0.3 * (items - 3) - 0.5
    drifting = (distance - 800) / 300 + np.array([-1.0, -0.2, 0.2, 1.0])[carrier]
    late = steady + np.cos(phase) * drifting + rng.logistic(size=rows) > 0
    features = {"distance": distance, "items": items, "carrier": CARRIERS[carrier]}
    return pl.DataFrame(features | {"late": late.astype(int)})


def write_history(folder: Path, rows: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for part in range(HISTORY_FILES):
        orders(rows // HISTORY_FILES, 0, rng).write_parquet(folder / f"orders-{part}.parquet")


def create_topic(broker: str, topic: str) -> None:
    admin = AdminClient({"bootstrap.servers": broker})
    try:
        admin.create_topics([NewTopic(topic, num_partitions=2)])[topic].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise


def publish(broker: str, topic: str, rate: int) -> None:
    """Send `rate` orders a second until told to stop."""
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    producer, rng = Producer({"bootstrap.servers": broker}), np.random.default_rng()
    for second in itertools.count():
        started, phase = time.monotonic(), 2 * np.pi * second * rate / ORDERS_PER_CYCLE
        for line in orders(rate, phase, rng).write_ndjson().splitlines():
            producer.produce(topic, line)
        while producer.flush(1) and not stopped.is_set():
            pass
        if stopped.wait(started + 1 - time.monotonic()):
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    history = commands.add_parser("history", help="write Parquet files")
    history.add_argument("folder", type=Path)
    history.add_argument("--rows", type=int, default=400_000)
    topic = commands.add_parser("topic", help="create a topic and keep sending to it")
    topic.add_argument("broker", help="HOST:PORT")
    topic.add_argument("name")
    topic.add_argument("--rate", type=int, default=1000, help="orders a second, up to 100,000")
    options = parser.parse_args()
    if options.command == "history":
        write_history(options.folder, options.rows)
    else:
        create_topic(options.broker, options.name)
        publish(options.broker, options.name, options.rate)


if __name__ == "__main__":
    main()
