"""Topics. A test that takes `kafka` needs the real broker; `broker` may be the mock."""

import logging
import random
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import NewPartitions

import streamopt as so
from streamopt.stream.sources import kafka as kafka_source
from streamopt.stream.sources.kafka_topic import Topic
from tests.stream import kills
from tests.stream.broker import PASSWORD, USER, MockBroker, free_ports
from tests.stream.helpers import (
    as_csv,
    as_messages,
    assert_same_model,
    consume,
    ids,
    read_csv,
    read_jsonl,
    records,
    running,
    taught,
    wait_until,
)
from tests.stream.test_checkpoints import Crash
from tests.stream.test_follow import fetch

ROWS = records(900)
MESSAGES = as_messages(ROWS)
SCORED = {"checkpoint": "saved", "predictions": "p.csv", "id_column": "id"}


def filled(broker, messages, partitions=1):
    topic = broker.create_topic(partitions)
    broker.send(topic, messages, range(partitions))
    return topic


def committed(broker, topic):
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": f"streamopt-{topic}"})
    try:
        return consumer.committed([TopicPartition(topic, 0)], timeout=30)[0].offset
    finally:
        consumer.close()


def test_bad_messages_are_kept_with_their_offsets(broker):
    bad = [b"not JSON", None, b"", b"\xff"]
    topic = filled(broker, [bad[0], *MESSAGES[:500], *bad[1:], *MESSAGES[500:]])
    outcome = consume(broker.url(topic), drain=True)
    assert_same_model(outcome.model, taught(ROWS))
    entries = read_jsonl(outcome.rejects)
    assert [(e["partition"], e["offset"]) for e in entries] == [
        (0, at) for at in (0, 501, 502, 503)
    ]
    assert "no value" in entries[1]["cause"]


def test_the_mock_broker_serves_too():
    with MockBroker() as mock:
        outcome = consume(mock.url(filled(mock, MESSAGES)), drain=True, checkpoint="saved")
    assert_same_model(outcome.model, taught(ROWS))


def test_csv_messages_need_names(broker):
    url = broker.url(filled(broker, as_csv(ROWS, header="").splitlines()))
    outcome = consume(url, drain=True, format=so.Format(names="id,a,b,c,y"))
    assert_same_model(outcome.model, taught(ROWS))
    with pytest.raises(so.SettingsError, match="--names"):
        consume(url, format="csv")
    with pytest.raises(so.InputError, match=r"none of the first .*JSON"):
        consume(url)


def test_kills_leave_one_partitions_model_and_files_the_same(broker, tmp_path):
    url = broker.url(filled(broker, kills.untidy(15_000, "jsonl")))
    (unbroken := tmp_path / "unbroken").mkdir()
    expected = kills.run(url, unbroken)
    assert kills.run_with_kills(url, tmp_path, 5, random.Random(2)) >= 3
    assert_same_model(kills.run(url, tmp_path).model, expected.model)
    kills.assert_same_files(tmp_path, unbroken)


def test_a_crash_between_save_and_commit_repeats_nothing(broker, tmp_path, monkeypatch):
    def crash(*_):
        raise Crash

    topic = filled(broker, MESSAGES, partitions=3)
    with monkeypatch.context() as patch:
        patch.setattr(Topic, "commit", crash)
        with pytest.raises(Crash):
            consume(broker.url(topic), drain=True, checkpoint_rows=400, **SCORED)
    assert committed(broker, topic) < 0
    assert consume(broker.url(topic), drain=True, **SCORED).rows == 900
    assert sorted(ids(read_csv(tmp_path / "p.csv"))) == sorted(ids(ROWS))
    wait_until(lambda: committed(broker, topic) == 300)


def test_latest_is_settled_at_the_first_start(broker):
    topic = filled(broker, MESSAGES[:100])
    source = so.Kafka(broker.url(topic), start="latest")
    with running(source, checkpoint="saved") as run:
        run.wait_for(lambda status: status.lag == 0)
    broker.send(topic, MESSAGES[100:])
    assert_same_model(consume(source, drain=True, checkpoint="saved").model, taught(ROWS[100:]))


def test_lag_counts_the_backlog(broker):
    lags, url = {}, broker.url(filled(broker, MESSAGES, partitions=2))
    consume(url, drain=True, checkpoint_rows=200, callback=lambda s: lags.update({s.rows: s.lag}))
    assert len(lags) >= 5
    assert all(rows + lag == 900 for rows, lag in lags.items())


def test_aborted_and_open_transactions_are_not_learned(kafka):
    topic = kafka.create_topic()
    producer = kafka.producer({"transactional.id": topic})
    producer.init_transactions(60)
    endings = [producer.commit_transaction, producer.abort_transaction] * 2
    for first, end in zip(range(0, 500, 100), [*endings, None], strict=True):
        producer.begin_transaction()
        for message in MESSAGES[first : first + 100]:
            producer.produce(topic, message)
        producer.flush(60)
        if end:
            end(60)
    outcome = consume(kafka.url(topic), drain=True, checkpoint="saved")
    assert_same_model(outcome.model, taught(ROWS[:100] + ROWS[200:300]))
    producer.commit_transaction(60)
    with running(kafka.url(topic), checkpoint="saved") as run:
        run.wait_for(lambda status: (status.rows, status.lag) == (300, 0))


def test_added_partitions_are_read_from_their_start(kafka, tmp_path):
    def add(count, messages):
        kafka.admin.create_partitions([NewPartitions(topic, count)])[topic].result()
        kafka.wait_for_partitions(topic, count)
        kafka.send(topic, messages, [count - 1])

    topic = filled(kafka, MESSAGES[:300])
    with running(kafka.url(topic), **SCORED) as run:
        run.wait_for_rows(300)
        add(2, MESSAGES[300:600])
        run.wait_for_rows(600)
    add(3, MESSAGES[600:])
    consume(kafka.url(topic), drain=True, **SCORED)
    assert ids(read_csv(tmp_path / "p.csv")) == ids(ROWS)


def test_deleted_records_stop_the_run_with_their_count(kafka):
    topic = filled(kafka, MESSAGES[:300])
    options = {"source": kafka.url(topic), "drain": True, "checkpoint": "saved"}
    consume(**options)
    kafka.send(topic, MESSAGES[300:])
    (deletion,) = kafka.admin.delete_records([TopicPartition(topic, 0, 423)]).values()
    deletion.result()
    with pytest.raises(so.InputError, match="partition 0: the broker deleted 123 records"):
        consume(**options)
    outcome = consume(**options, skip_lost=True)
    assert outcome.lost == 123
    assert_same_model(outcome.model, taught(ROWS[:300] + ROWS[423:]))


def test_a_topic_made_again_is_another_source(kafka):
    topic = filled(kafka, MESSAGES[:300])
    options = {"source": kafka.url(topic), "drain": True, "checkpoint": "saved"}
    consume(**options)
    kafka.admin.delete_topics([topic])[topic].result()
    kafka.create_topic(name=topic)
    kafka.send(topic, MESSAGES[300:])
    with pytest.raises(so.InputError, match="made again"):
        consume(**options)
    assert_same_model(consume(**options, skip_lost=True).model, taught(ROWS))


def test_a_topic_is_the_same_while_no_controller_gives_its_id(kafka, monkeypatch):
    def without_id(topic):
        return replace(found := shape(topic), origin=found.origin.partition("/")[0])

    options = {"source": kafka.url(filled(kafka, MESSAGES)), "drain": True, "checkpoint": "saved"}
    consume(**options)
    shape = Topic.shape
    monkeypatch.setattr(Topic, "shape", without_id)
    assert consume(**options, skip_lost=True).rows == 900


def test_a_log_that_was_cut_back_and_grew_again_stops_the_run(broker, monkeypatch):
    """One broker holds no election, so the event is made here, in librdkafka's words."""
    words = "Partition log truncation detected at offset 100 (leader epoch 0): "
    words += "broker end offset is 60 (offset leader epoch 1). Reset to INVALID."
    error = KafkaError(KafkaError._AUTO_OFFSET_RESET, words)
    event, fetch = SimpleNamespace(error=lambda: error, partition=lambda: 0), kafka_source._fetch

    def fetch_with_event(consumer, limit):
        batch = fetch(consumer, limit)
        return replace(batch, events=[event]) if 99 in batch.offsets else batch

    monkeypatch.setattr(kafka_source, "_fetch", fetch_with_event)
    with pytest.raises(so.InputError, match="cut back to offset 60, but read up to 100"):
        consume(broker.url(filled(broker, MESSAGES)), drain=True, checkpoint_rows=100)


def test_an_outage_is_reported_and_survived(kafka, caplog):
    topic, (port,) = filled(kafka, MESSAGES[:300]), free_ports(1)
    with running(kafka.url(topic), checkpoint="saved", metrics=str(port)) as run:
        run.wait_for_rows(300)
        kafka.stop()
        try:
            run.wait_for(lambda status: status.trouble)
            wait_until(lambda: fetch(port, "/health")[0] == 503)
        finally:
            kafka.start()
        kafka.send(topic, MESSAGES[300:])
        run.wait_for(lambda status: status.rows == 900 and not status.trouble)
    assert_same_model(run.outcome.model, taught(ROWS))
    assert f"cannot read {kafka.url(topic)}" in caplog.text
    assert "the source is back" in caplog.text


def test_a_missing_topic_is_named_and_not_created(kafka, monkeypatch):
    monkeypatch.setattr(kafka_source, "_PATIENCE_TO_DRAIN", 1)
    with pytest.raises(so.StreamoptError, match=r"/absent: .*Unknown topic"):
        consume(kafka.url("absent"), drain=True)
    assert "absent" not in kafka.admin.list_topics(timeout=30).topics


def test_tls_and_sasl_work_and_leak_no_secret(kafka, tmp_path, tmp_path_factory, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    topic, properties = filled(kafka, MESSAGES), tmp_path_factory.mktemp("keys") / "properties"
    source = so.Kafka(f"kafka://{kafka.secure_address}/{topic}", properties)
    lines = ["# ours", "security.protocol = SASL_SSL", f"ssl.ca.location={kafka.certificate}"]
    lines += ["sasl.mechanism=PLAIN", f"sasl.username={USER}", f"sasl.password={PASSWORD}"]
    properties.write_text("\n".join(lines) + "-mistyped")
    started = time.monotonic()
    with pytest.raises(so.StreamoptError, match=r"(?i)authentication") as refusal:
        consume(source)
    assert time.monotonic() - started < kafka_source._PATIENCE_SECONDS
    properties.write_text("\n".join(lines))
    assert consume(source, drain=True, output="m", **SCORED).rows == 900
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    said = [text.encode() for text in (caplog.text, str(refusal.value), *capfd.readouterr())]
    assert not any(PASSWORD.encode() in data for data in written + said)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hunter2", "line 1: expected name=value"),
        ("enable.auto.commit=true", "sets enable.auto.commit itself"),
        ("sasl.pasword=hunter2", "sasl.pasword"),
        ('sasl.jaas.config=module required password="hunter2";', "JAAS"),
    ],
)
def test_bad_properties_are_refused_without_echo(broker, tmp_path, line, message):
    (tmp_path / "properties").write_text(line)
    with pytest.raises(so.SettingsError, match=message) as refusal:
        consume(so.Kafka(broker.url("any"), "properties"))
    assert "hunter2" not in str(refusal.value)


def test_credentials_in_the_url_are_refused_without_echo():
    with pytest.raises(so.SettingsError, match="--kafka-properties") as refusal:
        so.Kafka("kafka://me:hunter2@127.0.0.1:9092/topic")
    assert "hunter2" not in str(refusal.value)
