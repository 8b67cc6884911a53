"""Every kind of input gives the same rows, on threads and on a cluster."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import wait
from scipy import sparse

from streamopt.batch.shards import open_dataset
from streamopt.errors import InputError
from tests.cluster.tasks import eventually, features, leftovers, make_data, moments

X, y = make_data()
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
UNEVEN = (0, 1, 299, 0, 300)


def unknown(array, chunks):
    lazy = da.from_array(array, chunks=(chunks, -1)[: array.ndim])
    return lazy[da.ones(len(array), dtype=bool, chunks=(chunks,))]


def sparse_chunks(chunks):
    return da.from_array(X, chunks=chunks).map_blocks(sparse.csr_array)


def columns_of(frame):
    return frame[list("abcd")], frame["y"]


INPUTS = {
    "array": lambda: (X, y),
    "Fortran order": lambda: (np.asfortranarray(X), list(y)),
    "sparse": lambda: (sparse.csc_matrix(X), y),
    "frame": lambda: (FRAME, "y"),
    "array with lazy y": lambda: (X, da.from_array(y, chunks=100)),
    "one chunk": lambda: (da.from_array(X), da.from_array(y)),
    "37 chunks": lambda: (da.from_array(X, chunks=(16, 4)), da.from_array(y, chunks=16)),
    "empty chunks": lambda: (da.from_array(X, chunks=(UNEVEN, 4)), da.from_array(y, (UNEVEN,))),
    "other chunks": lambda: (da.from_array(X, chunks=(130, 4)), da.from_array(y, (UNEVEN,))),
    "unknown chunks": lambda: (unknown(X, UNEVEN), unknown(y, 77)),
    "local y": lambda: (unknown(X, 250), pd.Series(y, index=np.arange(600)[::-1])),
    "column y": lambda: (da.from_array(X, chunks=(130, 4)), da.from_array(y[:, None], 77)),
    "split by column": lambda: (da.from_array(X, chunks=(200, 3)), da.from_array(y, chunks=77)),
    "sparse chunks": lambda: (sparse_chunks((130, 4)), y),
    "sparse split by column": lambda: (sparse_chunks((130, 3)), y),
    "Dask frame": lambda: (dd.from_pandas(FRAME, npartitions=5), "y"),
    "persisted frame": lambda: (dd.from_pandas(FRAME, npartitions=5).persist(), "y"),
    "frame and series": lambda: columns_of(dd.from_pandas(FRAME, npartitions=5)),
    "other partitions": lambda: (
        dd.from_pandas(FRAME[list("abcd")], npartitions=3),
        dd.from_pandas(FRAME["y"], npartitions=7),
    ),
    "array of a frame": lambda: [p.values for p in columns_of(dd.from_pandas(FRAME, 5))],
}


@pytest.fixture(params=["threads", "cluster"])
def where(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.mark.parametrize("kind", INPUTS)
def test_rows_meet_their_targets_and_weights(kind, where):
    weights = np.linspace(0, 2, len(y))
    with open_dataset(*INPUTS[kind](), weights=weights, client=where) as data:
        np.testing.assert_array_equal(np.vstack(data.gather(features)), X)
        np.testing.assert_allclose(data.sum(moments), X.T @ (y * weights), rtol=1e-12)
        np.testing.assert_allclose(data.class_weights, [weights @ (1 - y), weights @ y])
        assert (data.rows, data.classes, data.nonzeros) == (600, [0, 1], X.size)
        starts = data.gather(lambda shard: shard.first_row)
        assert starts == np.cumsum([0, *data.shard_rows[:-1]]).tolist()
        assert min(data.shard_rows) > 0


@pytest.mark.parametrize("kind", ["array", "37 chunks", "Dask frame"])
def test_threads_and_cluster_agree_to_the_bit_and_nothing_is_left(kind, client):
    with open_dataset(*INPUTS[kind](), client=False) as data:
        expected = data.sum(moments)
    with open_dataset(*INPUTS[kind]()) as data:
        assert data.sum(moments).tobytes() == expected.tobytes()
        assert leftovers(client)
    eventually(lambda: not leftovers(client))


def test_persisted_chunks_are_read_in_place_and_stay(client):
    lazy = client.persist(da.from_array(X, chunks=(100, 4)) + 0)
    wait(lazy)
    placed = client.who_has(lazy)

    def is_a_chunk(shard):
        from distributed import Worker

        held = [value for worker in Worker._instances for value in worker.data.values()]
        return any(shard.block.dense is value for value in held)

    with open_dataset(lazy, y) as data:
        assert all(data.gather(is_a_chunk))
    assert client.who_has(lazy) == placed
    np.testing.assert_array_equal(lazy.compute(), X)


@pytest.mark.parametrize("convert", [np.asarray, np.float32, np.asfortranarray, sparse.csr_array])
def test_large_input_is_cut_into_views(convert):
    big, target = make_data(rows=40_000, width=20)
    matrix = convert(big)
    with open_dataset(matrix, target) as data:
        blocks = data.gather(lambda shard: shard.block)
        np.testing.assert_allclose(data.sum(moments), big.T @ target, rtol=1e-4)
        assert data.gather(lambda shard: shard.index, only=[3, 1]) == [3, 1]
    assert len(blocks) == 4
    for block in blocks:
        pair = (
            (block.sparse.data, matrix.data) if sparse.issparse(matrix) else (block.dense, matrix)
        )
        assert np.shares_memory(*pair)


def test_one_class_in_each_shard(where):
    labels = da.from_array(np.repeat(["c", "a", "b"], 200), chunks=200)
    with open_dataset(da.from_array(X, chunks=(200, 4)), labels, client=where) as data:
        assert data.classes == ["a", "b", "c"]
        assert data.gather(lambda shard: set(shard.block.target)) == [{2}, {0}, {1}]
        assert data.gather(lambda shard: shard.index, only=[2]) == [2]


def test_levels_and_fills_come_from_all_partitions(where):
    frame = pd.DataFrame({"x": [1, np.nan, 5, 9], "c": list("uuvw"), "y": [1.5, 2, 3, np.nan]})
    with open_dataset(dd.from_pandas(frame, npartitions=4), "y", client=where) as data:
        assert (data.rows, data.rows_left_out, data.target_range) == (3, 1, (1.5, 3))
        assert data.schema.columns.target == "y"
        rows = np.vstack(data.gather(features))
    np.testing.assert_array_equal(rows[:, :3], [[1, 1, 0], [3, 1, 0], [5, 0, 1]])


def test_a_given_schema_and_classes_are_kept(where):
    with open_dataset(FRAME, "y", client=where) as data:
        schema = data.schema
    shuffled = dd.from_pandas(FRAME[list("ydcba")], npartitions=2)
    with open_dataset(shuffled, "y", schema=schema, classes=np.array([-1, 0, 1])) as data:
        np.testing.assert_allclose(data.sum(moments), X.T @ (y + 1))


@pytest.mark.parametrize("left_out", [[], [3, 410]])
def test_a_nan_is_named_by_the_users_row(left_out, where):
    holed, target = X.copy(), y.copy()
    holed[[417, 590], 2] = np.nan
    target[left_out] = np.nan
    with (
        pytest.raises(InputError, match="row 417, column 2"),
        open_dataset(da.from_array(holed, chunks=(200, 4)), target, client=where) as data,
    ):
        data.raise_if_non_finite()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: (unknown(X, 100), y[:-1]), "X has 600 rows but y has 599"),
        (lambda: (da.from_array(X), unknown(y[:-1], 100)), "X has 600 rows but y has 599"),
        (lambda: (da.from_array(y), y), "rows and columns"),
        (lambda: (da.from_array(X[:0]), y[:0]), "no rows"),
        (lambda: (dd.from_pandas(FRAME, npartitions=2), "why"), "no column 'why'"),
    ],
)
def test_bad_input_is_named(arguments, message, where):
    with pytest.raises(InputError, match=message), open_dataset(*arguments(), client=where):
        pass


@pytest.mark.parametrize(("shuffled", "mixed"), [(False, False), (False, True), (True, False)])
def test_the_frame_optimiser_cannot_part_rows_from_targets(shuffled, mixed, where, tmp_path):
    """Dask fuses the partitions of a narrow read, and a shuffle's order is not fixed."""
    wide = FRAME.assign(**{f"unused{k}": k for k in range(20)})
    dd.from_pandas(wide, npartitions=12).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    matrix, target = columns_of(frame.shuffle("a") if shuffled else frame)
    with open_dataset(matrix.values if mixed else matrix, target, client=where) as data:
        assert data.rows == 600
        np.testing.assert_allclose(data.sum(moments), X.T @ y)


def test_arrays_from_a_shuffle_that_has_no_fixed_order_are_refused():
    frame = dd.from_pandas(FRAME, npartitions=4).shuffle("a", shuffle_method="disk")
    matrix, target = columns_of(frame)
    with pytest.raises(InputError, match="separate shuffles"), open_dataset(matrix.values, target):
        pass


@pytest.mark.parametrize("name", ["part-*.csv", "part-?.csv.gz", "*.parquet", "URL"])
def test_workers_read_files_themselves(name, where, tmp_path):
    for part in range(3):
        rows = FRAME.iloc[part * 200 : (part + 1) * 200]
        rows.to_parquet(tmp_path / f"{part}.parquet")
        for suffix in ("csv", "csv.gz"):
            rows.to_csv(tmp_path / f"part-{part}.{suffix}", index=False)
    source = f"file://{tmp_path}/*.parquet" if name == "URL" else tmp_path / name
    with open_dataset(source, "y", client=where) as data:
        np.testing.assert_allclose(np.vstack(data.gather(features)), X)
        np.testing.assert_allclose(data.sum(moments), X.T @ y)


def test_one_compressed_file_becomes_several_shards(where, tmp_path):
    big, target = make_data(rows=70_000)
    target[::7] = np.nan
    pd.DataFrame(big.round(1)).add_prefix("x").assign(y=target).to_csv(
        tmp_path / "big.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1}
    )
    with open_dataset(tmp_path / "big.csv.gz", "y", client=where) as data:
        assert (len(data.shard_rows), data.rows_left_out) == (4, len(target[::7]))
        np.testing.assert_allclose(data.sum(moments), big.round(1).T @ np.nan_to_num(target))


def test_a_bad_file_is_named_from_a_worker(client, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "1,0\n2,1\n" * 20)
    (tmp_path / "b.csv").write_text("x,y\n1,0\n2,1,7\n")
    with pytest.raises(InputError, match=r"b\.csv, line 3"), open_dataset(tmp_path, "y"):
        pass
    eventually(lambda: not leftovers(client))
