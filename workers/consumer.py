"""Start from a batch model and keep learning from a stream. Run again, it resumes."""

import argparse
import sys

import streamopt as so


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="such as kafka://host:port/topic")
    parser.add_argument("--target", required=True)
    parser.add_argument("--init", required=True, help="the model to start from")
    parser.add_argument("--checkpoint", required=True, help="a folder for the learner and offsets")
    parser.add_argument("--output", required=True)
    parser.add_argument("--metrics", help="HOST:PORT for /metrics and /health")
    options = parser.parse_args()
    try:
        so.consume(
            options.source,
            target=options.target,
            learner=so.Learner(init=so.load(options.init)),
            checkpoint=options.checkpoint,
            output=options.output,
            metrics=options.metrics,
        )
    except so.StreamoptError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
