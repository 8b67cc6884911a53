"""Dicts of words, one at a time, against the same dicts as a batch, which another coder reads."""

import enum
import math
import pickle

import numpy as np
import pytest

import streamopt as so
from streamopt.data import Encoder

Key = enum.Enum("Key", {"RED": "w3"}, type=str)
ODD = [
    {}, {"": 1}, {" w1": 1, "w2\t": 2}, {"a\0b": 1}, {"a\0": 1}, {"two words": 1, "two": 2},
    {"é": 1, "z": 1, "日本": 2}, {"e\u0301": 1}, {"\xa0w1": 1}, {"\ud800": 1}, {"long" * 60: 1},
    {7: 1}, {Key.RED: 1}, {"w1": 0, "zero": 0.0}, {"w1": True, "yes": True, "no": False},
    {"w1": None, "gap": math.nan}, {"level": "7"}, {"list": [1, 2]}, {"array": np.ones(1)},
    {"w2": np.float32(0.5), "n": np.int64(3)}, {f"many{j}": 1 for j in range(700)},
]  # fmt: skip


def bags(rows):
    rng = np.random.default_rng(0)
    words = (400 * rng.random((rows, 12)) ** 2).astype(int)
    return [{f"w{j}": 1 + int(i > 5) * int(j % 3) for j in row} for i, row in enumerate(words)]


@pytest.mark.parametrize("capacity", [None, 150])
@pytest.mark.parametrize("numbers", [{}, {"price": 2.5}])
def test_one_by_one_is_the_same_as_a_batch(capacity, numbers):
    records = [bag | numbers for bag in bags(30) + ODD + bags(200) + ODD] + bags(3)
    y = [i % 3 == 0 for i in range(len(records))]
    one, batch = (so.Learner("logistic", columns=so.Columns(capacity=capacity)) for _ in "ab")
    found = []
    for record, label in zip(records, y, strict=True):
        if one.rows > 10:
            expected = one.predictor.predict_raw([record])
            np.testing.assert_allclose(one.score_one(record), expected, atol=1e-9)
        found.append(one.learn_one(record, label))
    assert found == batch.learn(records, y).tolist()
    assert one.model.schema.feature_names == batch.model.schema.feature_names
    assert pickle.loads(pickle.dumps(one)).score_one(records[40]) == one.score_one(records[40])


def test_plain_words_skip_the_general_coder_and_bad_ones_change_nothing(monkeypatch):
    learner = so.Learner("logistic")
    learner.learn(bags(50), [0, 1] * 25)
    names = learner.model.schema.feature_names
    with pytest.raises(so.InputError, match="bad"):
        learner.learn_one({"fresh": 1, "bad": math.inf}, 1)
    learner.learn_one({"first": 1}, 0)  # This makes room for more.
    monkeypatch.delattr(Encoder, "encode_one")
    learner.score_one({"unlearned": 1})
    learner.learn_one({"new": 1, "né": 2}, 1)
    assert learner.model.schema.feature_names == [*names, "first", "new", "né"]
