"""Files of format version 1, which every later release must open. Never write them again."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import streamopt as so

HERE = Path(__file__).parent / "version_1"


def record(i):
    price = None if i % 17 == 0 else i * 7 % 23 + 0.5
    return {
        "price": price,
        "city": ["Lima", "Oslo", "Pune"][i % 3],
        "sold": i * 7 % 23 + i % 9 > 14,
    }


def test_the_model_opens_whole():
    model, refitted = so.load(HERE / "sales.model"), so.fit([record(i) for i in range(300)], "sold")
    rows = [record(i) for i in range(300, 340)]
    assert model.feature_names == refitted.feature_names
    np.testing.assert_allclose(model.predict_proba(rows), refitted.predict_proba(rows), atol=1e-6)
    assert (model.report.converged, model.report.rows) == (True, 300)
    assert so.Learner(init=model).rows == 300


def test_the_checkpoint_resumes(tmp_path):
    shutil.copytree(HERE / "checkpoint", tmp_path / "state")
    records = [record(i) for i in range(400)]
    options = {"checkpoint": tmp_path / "state", "rejects": os.devnull}
    with pytest.raises(so.InputError, match="not the one that the checkpoint was reading"):
        so.consume(records[1:], "sold", **options)
    resumed = so.consume(records, "sold", **options)
    unbroken = so.consume(records, "sold", rejects=os.devnull)
    assert resumed.rows == 400
    assert resumed.loss == pytest.approx(unbroken.loss, rel=0.05)
