import json
import pickle
import struct
import zlib

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streamopt as so
from streamopt.model import container
from tests.batch.reference import problem


@pytest.fixture(scope="module")
def frame():
    X, y = problem("softmax", 200, 2)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "city": np.resize(["Ré", "京", None], 200)})
    table.loc[3, "a"] = np.nan
    return table.assign(kind=np.array(["x", "y", "z"])[y.astype(int)])


@pytest.fixture(scope="module")
def saved(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "kinds.model"
    model = so.fit(frame, "kind")
    model.save(path)
    return model, path


def sealed(header, arrays=b"", version=1):
    content = struct.pack("<10sHQ", b"streamopt", version, len(header)) + header + arrays
    return content + struct.pack("<I", zlib.crc32(content))


def test_a_model_comes_back_whole(saved, frame):
    model, path = saved
    loaded = so.load(path)
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert loaded.report == model.report
    assert loaded.feature_names == model.feature_names
    assert_array_equal(loaded.curvature.matrix, model.curvature.matrix)


@given(st.data())
def test_any_cut_or_changed_byte_is_refused(saved, data):
    content = bytearray(saved[1].read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[place:]
    else:
        content[place] ^= data.draw(st.integers(1, 255))
    damaged = saved[1].with_name("damaged.model")
    damaged.write_bytes(content)
    with pytest.raises(so.InputError, match=r"damaged\.model"):
        so.load(damaged)


@given(st.data())
def test_a_well_sealed_file_with_wrong_parts_is_refused(saved, data):
    state = saved[0].to_state()
    part = data.draw(
        st.sampled_from(["loss", "schema", "coef", "intercept", "classes", "hypothesis"])
    )
    state[part] = data.draw(st.sampled_from([None, 3, "text", [], {}, np.zeros(2), {"name": "x"}]))
    wrong = saved[1].with_name("wrong.model")
    container.write(wrong, "model", state)
    with pytest.raises(so.InputError, match="not valid"):
        so.load(wrong)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a streamopt model file"),
        (pickle.dumps({"coef": list(range(99))}), "not a streamopt model file"),
        (sealed(b"{}", version=2), "format version 2"),
        (sealed(b"[" * 100_000), "not valid"),
        (
            sealed(json.dumps({"\0array": ["<f8", [10**9, 10**9]]}).encode()),
            "more data than it holds",
        ),
        (sealed(json.dumps({"\0array": ["|O", [1]]}).encode(), bytes(8)), "impossible type"),
        (sealed(b'{"kind": "learner", "state": {}}'), "holds a 'learner'"),
    ],
    ids=["empty", "pickle", "newer", "deep", "huge", "objects", "other kind"],
)
def test_foreign_files_are_refused(tmp_path, content, message):
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(so.InputError, match=message):
        so.load(tmp_path / "m")


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        saved[0].save(tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_predictions_on_a_file(saved, frame, tmp_path):
    frame.drop(columns="kind").to_csv(tmp_path / "new.csv", index=False)
    assert_allclose(saved[0].predict_proba(tmp_path / "new.csv"), saved[0].predict_proba(frame))


def test_predictions_on_dask_collections_are_lazy(saved, frame):
    model, lazy = saved[0], dd.from_pandas(frame, npartitions=3)
    assert_allclose(model.predict_proba(lazy).compute(), model.predict_proba(frame))
    assert_array_equal(model.predict(lazy).compute(), model.predict(frame))
    X, y = problem("logistic")
    model, lazy = so.fit(X, y), da.from_array(X, chunks=(70, 3))
    assert model.predict_proba(lazy).shape == (300, 2)
    assert_allclose(model.predict_proba(lazy, offset=y).compute(), model.predict_proba(X, offset=y))
    assert_array_equal(model.predict(lazy).compute(), model.predict(X))
