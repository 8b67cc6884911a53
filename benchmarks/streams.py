"""The stream consumer as a whole process, with checkpoints on, beside Vowpal Wabbit and river."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import polars as pl

import streamopt as so
from benchmarks.datasets import generate
from benchmarks.harness import Figure, SkippedError, best_time
from streamopt.stream.ledger import Ledger
from tests.stream.broker import ApacheKafka, can_run_kafka

# The files hold one block of rows this many times over, which keeps them quick to make.
BLOCK_ROWS, BLOCKS = 1_000_000, 10

RIVER_LOOP = """
import json, sys
from confluent_kafka import Consumer, TopicPartition
from river import linear_model, preprocessing
address, topic, left = sys.argv[1], sys.argv[2], int(sys.argv[3])
model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
consumer = Consumer({"bootstrap.servers": address, "group.id": "r", "fetch.queue.backoff.ms": 10})
consumer.assign([TopicPartition(topic, 0, 0)])
while left:
    for message in consumer.consume(min(left, 1000), 0.1):
        x = json.loads(message.value())
        y = x.pop("y")
        model.predict_proba_one(x)
        model.learn_one(x, y)
        left -= 1
"""


def numeric_block(rows=BLOCK_ROWS, width=20):
    X, y = generate("logistic", rows, width)
    return pl.DataFrame({"y": y.astype(int)} | {f"x{i}": X[:, i].round(4) for i in range(width)})


def click_block(rows=BLOCK_ROWS):
    """13 counts, and 26 columns of hexadecimal codes with from 10 to 10 million levels."""
    rng = np.random.default_rng(0)
    counts = rng.geometric(np.geomspace(0.5, 0.002, 13), (rows, 13))
    columns = {f"x{i}": counts[:, i] for i in range(13)}
    signal = (counts / counts.std(axis=0)) @ rng.normal(0, 0.2, 13)
    for i, levels in enumerate(np.geomspace(10, 1e7, 26)):
        found, places = np.unique((levels ** rng.random(rows)).astype(int), return_inverse=True)
        names = pl.Series([f"c{(level * 2654435761 + i) % 16**7:07x}" for level in found.tolist()])
        columns[f"c{i}"] = names.gather(places)
        signal += rng.normal(0, 0.3, len(found))[places]
    y = signal - signal.mean() + rng.logistic(size=rows) > 1
    return pl.DataFrame({"y": y.astype(int)} | columns)


def write_csv(block, path, blocks=BLOCKS):
    header, _, body = block.write_csv().encode().partition(b"\n")
    return _repeated(path, header + b"\n", body, blocks)


def write_vw(block, path, blocks=BLOCKS):
    features = [
        pl.format(f"{name}{'_' if kind == pl.String else ':'}{{}}", name)
        for name, kind in block.drop("y").schema.items()
    ]
    lines = block.select(pl.concat_str(2 * pl.col("y") - 1, pl.lit("|"), *features, separator=" "))
    return _repeated(path, b"", lines.write_csv(include_header=False).encode(), blocks)


def _repeated(path, header, body, blocks):
    with path.open("wb") as file:
        file.writelines([header, *[body] * blocks])
        file.flush()
        os.fsync(file.fileno())  # Or the first checkpoint would wait for this file too.
    return path


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True)


def learn(folder, *arguments):
    """Seconds and the result of a run from nothing."""

    def work():
        own = Path(mkdtemp(dir=folder))
        options = ["--target", "y", "--checkpoint", own, "-o", own / "model", "--json"]
        return json.loads(run("-m", "streamopt.cli", "learn", *arguments, *options).stdout)

    return best_time(work, repeats=3, enough=15)


def against_vw(case, block):
    if find_spec("vowpalwabbit") is None:
        raise SkippedError("needs vowpalwabbit")
    with TemporaryDirectory() as name:
        folder = Path(name)
        learn(folder, write_csv(block[:1000], folder / "warm.csv", 1))
        ours, result = learn(folder, write_csv(block, folder / "rows.csv"))
        options = ["-d", write_vw(block, folder / "rows.vw"), "-f", folder / "vw.model"]
        theirs, done = best_time(
            lambda: run("-m", "vowpalwabbit", *options, "--loss_function", "logistic"), 1
        )
    loss = float((done.stdout + done.stderr).partition("average loss = ")[2].split()[0])
    millions, remark = result["rows"] / 1e6, f"log loss {result['loss']:.4f} against {loss:.4f}"
    peer = "Vowpal Wabbit, from text"
    return Figure(case, millions / ours, peer, millions / theirs, "M rows/s", True, remark)


def numeric_csv():
    yield against_vw("10M rows of CSV, 20 numeric columns", numeric_block())


def text_csv():
    yield against_vw("10M rows of CSV, 13 numeric and 26 text columns", click_block())


def kafka_json(rows=2_000_000, river_rows=200_000):
    if not can_run_kafka():
        raise SkippedError("needs Java and Maven")
    messages = numeric_block(river_rows).write_ndjson().encode().splitlines()
    with TemporaryDirectory() as folder, ApacheKafka(folder) as kafka:
        topic = kafka.create_topic()
        kafka.send(topic, messages * (rows // river_rows))
        ours, _ = learn(folder, kafka.url(topic), "--drain")
        theirs, _ = best_time(lambda: run("-c", RIVER_LOOP, kafka.address, topic, river_rows), 1)
        start_up, _ = best_time(lambda: run("-c", RIVER_LOOP, kafka.address, topic, 1), 1)
    rates = rows / ours / 1e3, river_rows / (theirs - start_up) / 1e3
    case, peer = "2M JSON messages from Kafka", "confluent-kafka and river"
    remark = "the peer's start-up is not counted"
    yield Figure(case, rates[0], peer, rates[1], "k messages/s", True, remark)


def two_workers(blocks=BLOCKS):
    from distributed import LocalCluster

    block, results = numeric_block(), []
    local = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with TemporaryDirectory() as name:
        halves = enumerate(block.iter_slices(BLOCK_ROWS // 2))
        files = [write_csv(half, Path(name, f"{at}.csv"), blocks) for at, half in halves]
        warm = [write_csv(block[:50_000], Path(name, f"warm{at}.csv"), 1) for at in range(2)]
        for workers in (2, 1):
            with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster:
                joining = "--scheduler", cluster.scheduler_address
                run("-m", "streamopt.cli", "learn", *warm, *joining, "--target=y", "-o", os.devnull)
                results.append(learn(name, *files, *joining))
    (two, ours), (one, theirs) = results
    remark = f"log loss {ours['loss']:.5f} against {theirs['loss']:.5f}"
    yield Figure(
        f"{blocks}M rows in two files, 2 workers of one thread", two, "1 worker", one, remark=remark
    )


def checkpoint_cost():
    """Timed from inside, because the difference between two runs is mostly noise."""
    saves, write = [], Ledger._write_checkpoint
    Ledger._write_checkpoint = lambda ledger: saves.append(best_time(lambda: write(ledger), 1)[0])
    try:
        for kind, block in (("numeric", numeric_block), ("text", click_block)):
            with TemporaryDirectory() as name:
                source, model = write_csv(block(), Path(name, "rows.csv")), Path(name, "model")
                saves.clear()
                start = time.perf_counter()
                so.consume(source, "y", checkpoint=name, output=model)
                whole = time.perf_counter() - start
            case, remark = f"checkpoints, 10M {kind} rows", f"{sum(saves) / whole:.1%} of the run"
            yield Figure(case, whole, "without them", whole - sum(saves), remark=remark)
    finally:
        Ledger._write_checkpoint = write


def _delays(source, send, **options):
    """Milliseconds from sending a record to a quiet source until it has been learned."""
    rows, stop, delays = queue.Queue(), threading.Event(), []
    options |= {"callback": lambda status: rows.put(status.rows), "stop": stop}
    consumer = threading.Thread(target=so.consume, args=(source, "y"), kwargs=options)
    consumer.start()
    for count, line in enumerate(numeric_block(21).write_ndjson().encode().splitlines(True), 1):
        time.sleep(0.053)
        start = time.perf_counter()
        send(line)
        while rows.get(timeout=60) < count:
            pass
        delays.append(1e3 * (time.perf_counter() - start))
    stop.set()
    consumer.join()
    return delays[1:]  # The first waits for the kernels to load.


def lone_record():
    items, (outlet, inlet) = queue.Queue(), os.pipe()
    with TemporaryDirectory() as folder, open(Path(folder, "log.jsonl"), "wb", 0) as log:
        delays = {
            "a followed file": _delays(log.name, log.write, follow=True),
            "a pipe": _delays(os.fdopen(outlet, "rb", 0), lambda line: os.write(inlet, line)),
            "an iterable": _delays(iter(items.get, None), items.put),
        }
        if can_run_kafka():
            with ApacheKafka(folder) as kafka:
                topic, producer = kafka.create_topic(), kafka.producer({"linger.ms": 0})
                delays["Kafka"] = _delays(kafka.url(topic), lambda m: producer.produce(topic, m))
    for name, found in delays.items():
        case, remark = (
            f"a lone record from {name}, worst of 20",
            f"median {np.median(found):.0f} ms",
        )
        yield Figure(case, max(found), "the goal", 100, "ms", remark=remark)


CASES = [numeric_csv, text_csv, kafka_json, two_workers, checkpoint_cost, lone_record]
