"""A Kafka topic. Offsets live in the checkpoint, so partitions are assigned, not subscribed to."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from streamopt.errors import InputError
from streamopt.stream.sources.base import (
    BATCH_MESSAGES,
    POLL_SECONDS,
    Cursor,
    Deliveries,
    Delivery,
    Demand,
    Records,
    Source,
)
from streamopt.stream.sources.kafka_settings import Kafka
from streamopt.stream.sources.kafka_topic import Topic, UnavailableError

log = logging.getLogger(__name__)

# How long a first start waits for the topic. Once there is a checkpoint the address is known to
# be right, and the wait has no end.
_PATIENCE_SECONDS, _PATIENCE_TO_DRAIN = 60.0, 10.0
_MESSAGES_AT_ONCE, _FETCH_SECONDS = 500, 0.04
_BOTH_ENDS = ("earliest", "latest")
# After an unclean election, librdkafka says where the old and the new log part only in words.
_TRUNCATION = re.compile(r"log truncation detected .* end offset is (\d+)")
_UNREADABLE = (KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED)


@dataclass
class KafkaSource(Source):
    kafka: Kafka
    drain: bool
    skip_lost: bool
    # The end of each partition when the run began.
    ends: dict[int, int] = field(default_factory=dict)

    @property
    def is_endless(self) -> bool:
        return not self.drain

    @property
    def inputs(self) -> list[str]:
        return [str(self.kafka.properties)] if self.kafka.properties else []

    def begin(self, saved: Cursor | None, stop: Event) -> Cursor | None:
        topic, has_waited = Topic(self.kafka), False
        deadline = time.monotonic() + (_PATIENCE_TO_DRAIN if self.drain else _PATIENCE_SECONDS)
        while not stop.is_set():
            try:
                return self._first_cursor(topic, saved)
            except UnavailableError as error:
                if error.is_denial or (saved is None and time.monotonic() > deadline):
                    raise
                if not has_waited:
                    log.warning("%s; trying again", error)
                has_waited = True
                time.sleep(0.25)
        return None

    def _first_cursor(self, topic: Topic, saved: Cursor | None) -> Cursor:
        shape = topic.shape()
        self.ends = topic.offsets(shape.partitions, "latest")
        if saved is not None and shape.is_from(saved.origin):
            return saved
        if saved is not None and not self.skip_lost:
            raise self.another_topic()
        starts = topic.offsets(shape.partitions, "earliest" if saved else self.kafka.start)
        return Cursor(_named(starts), saved.parser if saved else None, shape.origin)

    def another_topic(self) -> InputError:
        return InputError(
            f"{self.kafka.url} is not the topic that the checkpoint was reading: it was made "
            "again, or is on another cluster; a new run with --skip-lost reads all of it"
        )

    def read(self, cursor: Cursor, demand: Demand) -> Deliveries:
        topic = Topic(self.kafka)
        with topic.watched(), closing(topic.connect(Consumer, lambda _: None)) as consumer:
            reader = _Reader(self, topic, consumer, cursor, demand)
            while demand.is_open and not (self.drain and reader.is_drained):
                yield from reader.poll()

    @contextmanager
    def acknowledging(self) -> Iterator[Callable[[Cursor], None]]:
        topic = Topic(self.kafka)
        try:
            yield lambda cursor: topic.commit(_numbered(cursor))
        finally:
            topic.finish_commit()


@dataclass
class _Batch:
    values: list[Any] = field(default_factory=list)
    partitions: list[Any] = field(default_factory=list)
    offsets: list[Any] = field(default_factory=list)
    events: list[Message] = field(default_factory=list)


def _fetch(consumer: Consumer, limit: int) -> _Batch:
    """Messages are taken a few at a time, because many of them set off Python's cycle collector."""
    batch, deadline = _Batch(), time.monotonic() + _FETCH_SECONDS
    while wanted := min(limit - len(batch.values), _MESSAGES_AT_ONCE):
        messages = consumer.consume(wanted, POLL_SECONDS)
        if any(map(Message.error, messages)):
            batch.events += [message for message in messages if message.error()]
            messages = [message for message in messages if not message.error()]
        batch.values += map(Message.value, messages)
        batch.partitions += map(Message.partition, messages)
        batch.offsets += map(Message.offset, messages)
        if len(messages) < wanted or time.monotonic() > deadline:
            break
    return batch


class _Reader:
    def __init__(
        self, source: KafkaSource, topic: Topic, consumer: Consumer, cursor: Cursor, demand: Demand
    ) -> None:
        self._source, self._topic, self._consumer, self._demand = source, topic, consumer, demand
        self._origin, self._name = cursor.origin, source.kafka.topic
        self._parser = source.reading.parser(cursor.parser, demand.threads)
        if cursor.parser is None:
            self._parser.start(source.kafka.url)
        self._next: dict[int, int] = {}
        self._fault: str | None = None
        self._assign(dict.fromkeys(source.ends, 0) | _numbered(cursor))

    @property
    def is_drained(self) -> bool:
        return all(offset >= self._source.ends.get(p, 0) for p, offset in self._next.items())

    def poll(self) -> Iterator[Delivery]:
        if (shape := self._topic.latest) is not None:
            if not shape.is_from(self._origin):
                raise self._source.another_topic()
            self._assign(dict.fromkeys(shape.partitions, 0))
        batch = _fetch(self._consumer, min(self._demand.limit, BATCH_MESSAGES))
        errors: list[Any] = [event.error() for event in batch.events]
        # Messages after some that cannot be decoded would carry the position past those.
        if grave := [error for error in errors if error.fatal() or error.code() in _UNREADABLE]:
            raise InputError(self._topic.cannot_read(grave[0]))
        moved, records = Cursor(), None
        if batch.values:
            self._fault, records = None, self._parsed(batch)
            last = dict(zip(batch.partitions, batch.offsets, strict=True))
            moved = self._move({partition: offset + 1 for partition, offset in last.items()})
            moved = replace(moved, parser=self._parser.to_state())
        yield self._delivery(records, moved)
        for event in batch.events:
            yield self._handle(event)

    def _assign(self, offsets: dict[int, int]) -> None:
        new = {p: o for p, o in offsets.items() if self._demand.covers(p) and p not in self._next}
        if new:
            self._next |= new
            self._consumer.incremental_assign([TopicPartition(self._name, *p) for p in new.items()])

    def _parsed(self, batch: _Batch) -> Records:
        def places(at: Any) -> dict[str, Any]:
            return {
                "partition": np.take(batch.partitions, at),
                "offset": np.take(batch.offsets, at),
            }

        return Records(*self._parser.parse_messages(batch.values), batch.values.__getitem__, places)

    def _move(self, offsets: dict[int, int]) -> Cursor:
        later = {p: offset for p, offset in offsets.items() if offset > self._next[p]}
        self._next |= later
        return Cursor(_named(later))

    def _delivery(self, records: Records | None, moved: Cursor, lost: int = 0) -> Delivery:
        lag = {}
        for partition, offset in self._next.items():
            part = TopicPartition(self._name, partition)
            _, high = self._consumer.get_watermark_offsets(part, cached=True)
            lag[partition] = max(high, self._source.ends.get(partition, 0), offset) - offset
        return Delivery(records, moved, _named(lag), lost, self._topic.trouble or self._fault)

    def _handle(self, event: Any) -> Delivery:
        error, partition = event.error(), event.partition()
        if error.code() == KafkaError._PARTITION_EOF:  # It steps over transactions' markers.
            self._fault = None
            return self._delivery(None, self._move({partition: event.offset()}))
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            return self._after_gap(partition, error.str())
        self._fault = self._topic.cannot_read(error)
        return self._delivery(None, Cursor())

    def _after_gap(self, partition: int, reason: str) -> Delivery:
        """The partition no longer has the next offset, and stays silent until assigned again."""
        place, wanted = f"{self._source.kafka.url}, partition {partition}", self._next[partition]
        try:
            first, end = (self._topic.offsets([partition], e)[partition] for e in _BOTH_ENDS)
        except UnavailableError:
            first = end = wanted  # The same event will come again.
        if cut := _TRUNCATION.search(reason):  # Other records may have taken the offsets since.
            end = int(cut[1])
        lost = max(first - wanted, 0)
        if lost or end < wanted:
            fault = f"{place}: the broker deleted {lost:,} records before they were read"
            if not lost:
                fault = f"{place}: the log was cut back to offset {end}, but read up to {wanted}"
            if not self._source.skip_lost:
                raise InputError(f"{fault}; --skip-lost goes on with what is left")
            log.warning("%s", fault)
        offset = {partition: first if lost else min(end, wanted)}
        self._consumer.incremental_unassign([TopicPartition(self._name, partition)])
        del self._next[partition]
        self._assign(offset)
        return self._delivery(None, Cursor(_named(offset)), lost)


def _named(numbers: dict[int, int]) -> dict[str, int]:
    return {str(partition): number for partition, number in numbers.items()}


def _numbered(cursor: Cursor) -> dict[int, int]:
    return {int(partition): offset for partition, offset in cursor.parts.items()}
