"""A loss that the first targets picked, when later ones show it to be wrong."""

import pytest

import streamopt as so
from tests.stream.helpers import (
    append,
    as_csv,
    as_messages,
    assert_same_model,
    read_csv,
    read_jsonl,
    running,
)


def amounts(count, flags):
    """The first `flags` targets are 0 or 1."""
    return [{"x": i % 9, "y": i % 2 if i < flags else i / 4} for i in range(count)]


def write(path, rows):
    path.write_bytes(as_csv(rows, "x,y\n"))
    return path


def assert_learned_as_amounts(outcome, rows):
    straight = so.Learner("squared")
    straight.learn(rows, "y")
    assert (outcome.rows, outcome.rejected, outcome.rejects) == (len(rows), 0, None)
    assert_same_model(outcome.model, straight.model)


@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize("kind", [list, iter])
def test_amounts_that_start_like_two_classes_are_learned_as_amounts(kind, batch):
    rows = amounts(60, 12)
    assert_learned_as_amounts(so.consume(kind(rows), "y", checkpoint_rows=batch), rows)


def test_a_file_starts_over_however_late_the_amounts_come(tmp_path):
    rows = amounts(12_000, 11_000)
    options = {"checkpoint": "saved", "checkpoint_rows": 5505, "predictions": "p.csv"}
    for _ in range(2):
        assert_learned_as_amounts(so.consume(write(tmp_path / "a.csv", rows), "y", **options), rows)
    written = read_csv(tmp_path / "p.csv")
    assert [int(row["line"]) for row in written] == list(range(2, 12_002))
    assert list(written[0]) == ["line", "prediction"]


def test_a_resumed_run_starts_over(tmp_path):
    rows = amounts(300, 200)
    path = write(tmp_path / "a.csv", rows[:200])
    assert so.consume(path, "y", checkpoint="saved").learner.loss.name == "logistic"
    append(path, as_csv(rows[200:202], ""))
    assert so.consume(path, "y", checkpoint="saved").rejected == 2
    append(path, as_csv(rows[202:], ""))
    assert_learned_as_amounts(so.consume(path, "y", checkpoint="saved"), rows)
    assert not read_jsonl(tmp_path / "saved/rejects.jsonl")


def test_a_run_whose_first_file_is_gone_does_not_start_over(tmp_path):
    rows = amounts(300, 200)
    first = write(tmp_path / "a.csv", rows[:200])
    so.consume("*.csv", "y", checkpoint="saved", output="m")
    first.unlink()
    write(tmp_path / "b.csv", rows[200:])
    with pytest.raises(so.InputError, match="start anew with --loss squared"):
        so.consume("*.csv", "y", checkpoint="saved", output="m")
    assert so.load("m").loss.name == "logistic"


@pytest.mark.parametrize("second", [0, 1])
def test_workers_start_over(client, tmp_path, second):
    """With zeros at first, the two workers each find another second class."""
    for name, step in (("a.csv", 3), ("b.csv", 5)):
        rows = [{"x": i % 9, "y": i % 2 * second if i < 600 else i * step} for i in range(900)]
        write(tmp_path / name, rows)
    outcome = so.consume("*.csv", "y", client=client, checkpoint_rows=400)
    assert (outcome.rows, outcome.rejected, outcome.learner.loss.name) == (1800, 0, "squared")


def test_a_young_topic_and_a_young_followed_file_start_over(broker, tmp_path):
    rows, topic = amounts(300, 200), broker.create_topic(1)
    broker.send(topic, as_messages(rows))
    outcome = so.consume(broker.url(topic), "y", drain=True, checkpoint_rows=101)
    assert_learned_as_amounts(outcome, rows)
    path = write(tmp_path / "a.csv", rows[:200])
    with running(path, follow=True, learner=so.Learner()) as watched:
        watched.wait_for_rows(200)
        append(path, as_csv(rows[200:], ""))
        watched.wait_for_rows(300)
    assert_learned_as_amounts(watched.outcome, rows)


def test_every_record_of_a_pipe_still_counts(tmp_path):
    rows = [{"x": i % 9, "y": 0 if i < 100 else i / 4} for i in range(150)]
    outcome = so.consume(iter(rows), "y", checkpoint_rows=1, rejects="early.jsonl")
    assert (outcome.rows, outcome.rejected, outcome.learner.loss.name) == (148, 2, "squared")
    assert [entry["item"] for entry in read_jsonl(tmp_path / "early.jsonl")] == [101, 102]


def test_a_resumed_pipe_stops_and_may_then_name_its_loss(tmp_path):
    rows = [{"x": i % 9, "y": i % (2 if i < 100 else 5)} for i in range(200)]
    so.consume(iter(rows[:100]), "y", checkpoint="saved")
    with pytest.raises(so.InputError, match="such as 2, in 30 of the rows"):
        so.consume(iter(rows[100:150]), "y", checkpoint="saved", checkpoint_rows=50)
    assert len(read_jsonl(tmp_path / "saved/rejects.jsonl")) == 30
    outcome = so.consume(iter(rows[150:]), "y", checkpoint="saved", learner=so.Learner("logistic"))
    assert (outcome.rows, outcome.learner.classes) == (170, [0, 1, 2, 3, 4])


def test_a_few_other_values_long_after_the_start_are_only_rejects():
    outcome = so.consume(amounts(11_000, 10_996), "y", checkpoint_rows=5000)
    assert (outcome.rejected, outcome.learner.classes) == (4, [0, 1])
