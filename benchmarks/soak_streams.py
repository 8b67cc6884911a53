"""Kill the consumer again and again: `python -m benchmarks.soak_streams [--kafka]`.

Each broken run must end with the model, rejects and predictions of an unbroken one, to the bit.
"""

import argparse
import logging
import random
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import streamopt as so
from tests.stream import kills
from tests.stream.broker import ApacheKafka
from tests.stream.helpers import assert_same_model

RECORDS = 60_000


def soak(source, folder, wanted, rng):
    unbroken, landed, runs = Path(mkdtemp(dir=folder)), 0, 0
    expected = kills.run(source, unbroken)
    while landed < wanted:
        broken = Path(mkdtemp(dir=folder))
        landed += kills.run_with_kills(source, broken, wanted - landed, rng)
        outcome = kills.run(source, broken)
        assert outcome.rows + outcome.rejected + outcome.unlabelled == RECORDS
        assert_same_model(so.load(broken / "model"), expected.model)
        kills.assert_same_files(broken, unbroken)
        runs += 1
        print(f"{landed} kills over {runs} runs, each the same as an unbroken one", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kafka", action="store_true", help="read a topic instead of a file")
    options = parser.parse_args()
    logging.disable()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        if options.kafka:
            kafka = stack.enter_context(ApacheKafka(folder))
            kafka.send(topic := kafka.create_topic(), kills.untidy(RECORDS, "jsonl"))
            source = kafka.url(topic)
        else:
            source = Path(folder, "rows.csv")
            source.write_bytes(kills.untidy(RECORDS, "csv"))
        soak(source, folder, options.kills, random.Random(options.seed))


if __name__ == "__main__":
    main()
