"""Learning from files, pipes, Kafka topics and iterables, with each record counted once."""

from streamopt.stream.consumer import Outcome, consume
from streamopt.stream.sources.kafka_settings import Kafka
from streamopt.stream.status import Status

__all__ = ["Kafka", "Outcome", "Status", "consume"]
