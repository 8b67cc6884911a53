"""What the brokers say about a topic: whether it is there, its partitions and their ends."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from streamopt.errors import SettingsError, StreamoptError
from streamopt.stream.sources.kafka_settings import Kafka, without_secrets

T = TypeVar("T")

_TIMEOUT_SECONDS = 3.0
_WATCH_SECONDS = 2.0
_DENIALS = (KafkaError._AUTHENTICATION, KafkaError.TOPIC_AUTHORIZATION_FAILED)


class UnavailableError(StreamoptError):
    """The topic cannot be read just now. `is_denial` says that waiting is unlikely to help."""

    def __init__(self, message: str, is_denial: bool = False) -> None:
        super().__init__(message)
        self.is_denial = is_denial


@dataclass(frozen=True)
class Shape:
    """`origin` is the cluster's id and, where it can be had, "/" and the topic's id."""

    origin: str
    partitions: list[int]

    def is_from(self, origin: str) -> bool:
        """False if the topic was made again. No topic id is known while a controller is elected."""
        ids = zip(self.origin.split("/", 1), origin.split("/", 1), strict=False)
        return all(own == other for own, other in ids)


class Topic:
    """Has a connection of its own, because a broker answers nothing while a fetch waits."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka, self._settings = kafka, kafka.client_settings()
        self._faults: list[KafkaError] = []
        self._admin = self.connect(AdminClient, self._faults.append)
        self._commit: Any = None
        self.latest: Shape | None = None
        self.trouble: str | None = None

    def connect(self, client: Callable[[dict[str, Any]], T], on_error: Callable[..., None]) -> T:
        try:
            return client({**self._settings, "error_cb": on_error})
        except KafkaException as error:
            cause = without_secrets(error.args[0].str(), self._settings)
            raise SettingsError(f"{self._kafka.properties}: {cause}") from None

    def cannot_read(self, error: KafkaError) -> str:
        return f"cannot read {self._kafka.url}: {without_secrets(error.str(), self._settings)}"

    def shape(self) -> Shape:
        name = self._kafka.topic
        with self._asking():
            cluster = self._admin.list_topics(name, timeout=_TIMEOUT_SECONDS)
            topic = cluster.topics[name]
            leaderless = (p.error for p in topic.partitions.values() if p.leader < 0)
            if error := topic.error or next(leaderless, None):
                raise KafkaException(error)
            origin = str(cluster.cluster_id)
            if cluster.controller_id in cluster.brokers:  # Only a controller gives topic ids.
                asked = self._admin.describe_topics(
                    TopicCollection([name]), request_timeout=_TIMEOUT_SECONDS
                )
                origin += f"/{asked[name].result().topic_id}"
        return Shape(origin, sorted(topic.partitions))

    def offsets(self, partitions: Iterable[int], end: str) -> dict[int, int]:
        """The "earliest" or the "latest" offset of each partition."""
        wanted = {
            TopicPartition(self._kafka.topic, p): getattr(OffsetSpec, end)() for p in partitions
        }
        level = IsolationLevel[self._settings["isolation.level"].upper()]
        with self._asking():
            asked = self._admin.list_offsets(
                wanted, isolation_level=level, request_timeout=_TIMEOUT_SECONDS
            )
            return {part.partition: future.result().offset for part, future in asked.items()}

    def commit(self, offsets: dict[int, int]) -> None:
        """For lag dashboards only: nothing reads these back, so a failure does no harm."""
        parts = [TopicPartition(self._kafka.topic, *place) for place in offsets.items()]
        request = ConsumerGroupTopicPartitions(self._settings["group.id"], parts)
        self._admin.poll(0)
        self._faults.clear()
        (self._commit,) = self._admin.alter_consumer_group_offsets(
            [request], request_timeout=_TIMEOUT_SECONDS
        ).values()

    def finish_commit(self) -> None:
        if self._commit is not None:
            with suppress(KafkaException, TimeoutError):
                self._commit.result(_TIMEOUT_SECONDS)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Keep `latest` and `trouble` up to date from another thread."""

        def watch() -> None:
            while not done.wait(_WATCH_SECONDS):
                try:
                    self.latest, self.trouble = self.shape(), None
                except UnavailableError as error:
                    self.trouble = str(error)

        done, thread = threading.Event(), threading.Thread(target=watch, name="streamopt-topic")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self._admin.poll(0)
            # A time-out says little; the callback has heard why.
            heard = [f for f in self._faults if f.code() != KafkaError._ALL_BROKERS_DOWN]
            faults = [*reversed(heard), error.args[0]]
            denial = next((fault for fault in faults if _is_denial(fault)), None)
            is_answer = error.args[0].code() > 0
            message = self.cannot_read(denial or faults[-1 if is_answer else 0])
            raise UnavailableError(message, bool(denial)) from None
        finally:
            self._admin.poll(0)
            self._faults.clear()


def _is_denial(error: KafkaError) -> bool:
    return error.code() in _DENIALS or "certificate verify failed" in error.str()
