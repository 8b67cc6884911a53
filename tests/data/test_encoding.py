import datetime as dt
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from streamopt.data import (
    Block,
    Columns,
    Encoder,
    Files,
    Schema,
    as_table,
    describe,
    merge_surveys,
    raise_if_non_finite,
    survey,
)
from streamopt.data.vocabulary import keys_of
from streamopt.errors import InputError, SettingsError
from tests.data.reading import cut, exact, features, in_batch, online

COLUMNS = {
    "a": [1.0, None, 5.0],
    "city": ["Köln", "Oslo", None],
    "ok": [True, False, True],
    "y": ["no", "yes", "no"],
}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
FORMS = [
    COLUMNS,
    RECORDS,
    pd.DataFrame(COLUMNS),
    pd.DataFrame(COLUMNS).convert_dtypes(),
    pd.DataFrame(COLUMNS).astype({"city": "category", "y": "category"}),
    pl.DataFrame(COLUMNS),
    pl.LazyFrame(COLUMNS),
    pa.table(COLUMNS),
]


def schema_of(X, columns=None):
    return merge_surveys([survey(as_table(X, columns=columns), columns)]).schema


@pytest.mark.parametrize("X", FORMS, ids=lambda X: type(X).__module__)
def test_every_form_gives_the_same_features(X):
    merged, rows, targets = in_batch([as_table(X, "y")])
    assert rows == [
        {"a": 1, "ok": 1, "city=Köln": 1},
        {"a": 3, "a is missing": 1, "city=Oslo": 1},
        {"a": 5, "ok": 1},
    ]
    assert (merged.classes, targets) == (["no", "yes"], [0, 1, 0])
    assert describe(merged.schema) == ["numbers: a", "categories: city", "true or false: ok"]


def test_columns_are_matched_by_name_and_unseen_levels_add_nothing():
    schema = pickle.loads(
        pickle.dumps(Schema.from_state(in_batch([as_table(COLUMNS, "y")])[0].schema.to_state()))
    )
    record = {"OK": False, "extra": "x", " city": "Lima", "a": 2}
    for X in (record, pd.DataFrame([record])):
        assert features(schema.encode(X), schema.feature_names) == [{"a": 2}]
    with pytest.raises(InputError, match=r"no column 'city'; did you mean 'citty'\?"):
        schema.encode({"a": [1], "citty": ["x"], "ok": [True]})
    with pytest.raises(InputError, match="needs a table with named columns"):
        schema.encode(np.ones((1, 2)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_arrays_and_numeric_frames_are_not_copied(dtype, order):
    X = np.asarray(np.arange(24).reshape(6, 4), dtype, order=order)
    for form in (X, X[:, :3], X[1:], pd.DataFrame(X, copy=False)):
        assert np.shares_memory(schema_of(form).encode(form).dense, X)
    assert np.array_equal(schema_of(X[::2, ::2]).encode(X[::2, ::2]).dense, X[::2, ::2])


def test_sparse_matrices_are_not_copied():
    X = sparse.random_array((9, 5), density=0.5, format="csr", rng=0)
    assert np.shares_memory(schema_of(X).encode(X).sparse.data, X.data)
    assert np.array_equal(schema_of(X).encode(X.tocsc()).sparse.toarray(), X.toarray())


def test_non_finite_values_are_located():
    X = np.ones((5, 3))
    raise_if_non_finite(Block(X))
    X[3, 2] = np.nan
    for block in (Block(X), Block(X[:, :1], sparse.csr_array(X[:, 1:]))):
        with pytest.raises(InputError, match="NaN at row 13, column 2"):
            raise_if_non_finite(block, first_row=10)
    with pytest.raises(InputError, match="row 1, column 'a': inf is not a finite number"):
        schema_of({"a": [1, math.inf]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.ones(3)}, "rows and columns"),
        ({"X": [["a"]]}, "must hold numbers"),
        ({"X": np.ones((2, 1), complex)}, "not real"),
        ({"X": np.ones((2, 1)), "y": [1]}, "2 rows but y has 1"),
        ({"X": np.ones((2, 1)), "y": np.ones((2, 2))}, "one value per row"),
        ({"X": np.ones((2, 1)), "y": [1, math.inf]}, "row 1, column 'y'"),
        ({"X": np.ones((2, 1)), "weights": [1, -1]}, "row 1.*-1.0 is not a weight"),
        ({"X": np.ones((2, 1)), "offset": [np.nan, 1]}, "row 0.*not an offset"),
        ({"X": {"price": [1]}, "y": "prise"}, "did you mean 'price'"),
        ({"X": {"a": [1], "b": [1, 2]}}, "different lengths"),
        ({"X": pd.DataFrame([[1, 2]], columns=["a", "a"])}, "two columns named 'a'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        as_table(**arguments)


@pytest.mark.parametrize("X", [COLUMNS, RECORDS])
def test_a_mistyped_option_is_not_ignored(X):
    with pytest.raises(InputError, match="did you mean 'city'"):
        schema_of(X, Columns(drop=["cty"]))
    with pytest.raises(InputError, match="did you mean 'city'"):
        Encoder(Columns(drop=["cty"])).encode(X)
    with pytest.raises(SettingsError, match="both drop and text"):
        Columns(drop="a", text="A")


@pytest.mark.parametrize(
    ("y", "classes", "targets"),
    [
        ([1, 0, 1], [0, 1], [1, 0, 1]),
        ([1.0, -1.0, np.nan], [-1, 1], [1, 0]),
        (np.array([True, False, True]), [False, True], [1, 0, 1]),
        ([True, None, False], [False, True], [1, 0]),
        (np.array(["c", "a", "b"]), ["a", "b", "c"], [2, 0, 1]),
        (pl.Series(["b", None, "a"]), ["a", "b"], [1, 0]),
        (pd.Series([5, 3, 5], dtype="category"), [3, 5], [1, 0, 1]),
        (np.array([[0.5], [2], [7]]), None, [0.5, 2, 7]),
    ],
)
def test_targets(y, classes, targets):
    table = as_table(np.ones((3, 1)), y)
    merged, _, found = in_batch([table.take(slice(at, at + 1)) for at in range(3)])
    assert (repr(merged.classes), found) == (repr(classes), targets)
    assert merged.rows_left_out == 3 - len(targets)


def test_labels_meet_classes_in_another_spelling():
    labels = as_table(np.ones((2, 1)), ["yes", "no"]).labels
    assert labels.numbers(np.array([False, True])).tolist() == [1, 0]
    with pytest.raises(InputError, match="'no' is not one of the model's classes"):
        labels.numbers(["maybe", "yes"])
    with pytest.raises(InputError, match="must be a number"):
        labels.numbers(None)
    with pytest.raises(InputError, match="more than 10,000 classes"):
        survey(as_table(np.ones((20_000, 1)), np.arange(20_000)), classify=True)


def test_dates_become_a_trend_and_cycles():
    moment = dt.datetime(2000, 1, 1, 6)
    for value in (moment, "2000-01-01T07:00:00+01:00", "1 Jan 2000 6:00 AM"):
        for X in ({"t": [value]}, {"t": value}):
            (row,) = in_batch([as_table(X)])[1]
            assert row["t:years since 2000"] == pytest.approx(0.25 / 365.2425)
            assert row["t:sin(day)"] == pytest.approx(1)
            assert row["t:cos(week)"] == pytest.approx(math.cos(2 * math.pi / 28))


def test_text_becomes_a_set_of_words():
    X = {"body": ["Call me, CALL now!", None, "नमस्ते “café”"], "c": ["x", "y", "x"]}
    assert in_batch([as_table(X)], Columns(text=["body"]))[1] == [
        {"c=x": 1, "body:call": 1, "body:me": 1, "body:now": 1},
        {"c=y": 1},
        {"c=x": 1, "body:नमस्ते": 1, "body:café": 1},
    ]


def test_declared_text_stays_categorical_unless_it_is_plainly_numeric():
    assert schema_of({"zip": [str(n) for n in range(50)]}).dense_width == 0
    assert schema_of({"n": [1, 2.0]}, Columns(categorical="n")).feature_names == ["n=1", "n=2"]
    with pytest.raises(InputError, match="row 50, column 'x': 'oops' is not a number"):
        schema_of({"x": [*map(str, range(50)), "oops"]})


def test_keys_are_fnv_1a():
    # From the test suite of the FNV specification. Long lists take the compiled path.
    vectors = {b"": 0xCBF29CE484222325, b"a": 0xAF63DC4C8601EC8C, b"foobar": 0x85944171F73967E8}
    for copies in (1, 5):
        assert keys_of(list(vectors) * copies).tolist() == list(vectors.values()) * copies


def test_hashed_slots_are_pinned():
    encoder = Encoder(Columns(capacity=1000))
    encoder.encode({"c": [f"level {n}" for n in range(1000)]})
    key = int(keys_of([b"c=new"])[0])
    expected = 1000 + ((key * 0x9E3779B97F4A7C15 % 2**64 >> 32) * 1000 >> 32)
    assert encoder.encode_one({"c": "new"})[1] == [expected]
    assert encoder.schema.encode({"c": ["new"]}).sparse.indices.tolist() == [expected]


ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "a": st.none() | st.floats(-9, 9),
            "c": st.sampled_from([None, "NA", "u", " u ", "v", "é", "e\u0301", "w"]),
            "b": st.none() | st.integers(2, 5),
            "t": st.sampled_from([None, "to be", "be or not"]),
            "d": st.none() | st.dates(dt.date(1990, 1, 1), dt.date(2040, 1, 1)),
        }
    ).map(lambda record: dict(sorted(record.items()))),
    min_size=1,
    max_size=12,
)


@given(ROWS, st.integers(1, 5), st.sampled_from([3, None]))
def test_a_stream_is_encoded_alike_in_any_form_and_any_pieces(records, size, capacity):
    columns = Columns(text="t", capacity=capacity)
    encoder, expected = online([records], columns)
    assert online(cut(records, size), columns)[1] == expected
    assert online(map(pa.Table.from_pylist, cut(records, size)), columns)[1] == expected
    single, found = Encoder(columns), []
    for record in records:
        found.append(exact(*single.encode_one(record)))
        single = Encoder.from_state(single.to_state())
    assert found == expected
    assert single.schema.feature_names == encoder.schema.feature_names


@given(ROWS, st.integers(1, 5))
def test_batch_features_do_not_depend_on_form_or_pieces(records, size):
    columns = Columns(text="t")
    expected = in_batch([as_table(pa.Table.from_pylist(records))], columns)[1]
    for form in (list, pa.Table.from_pylist):
        found = in_batch([as_table(form(part)) for part in cut(records, size)], columns)[1]
        for row, other in zip(found, expected, strict=True):
            assert dict.fromkeys(other, 0) | row == pytest.approx(dict.fromkeys(row, 0) | other)


def test_ever_new_keys_cost_what_the_row_holds_in_bounded_memory():
    records = [{"age": 30 + n % 7} | {f"tok{n}_{k}": 1 for k in range(5)} for n in range(3000)]
    records[-1]["age"] = None
    encoder = Encoder(Columns(capacity=500))
    block = encoder.encode(records)[-1]
    assert (encoder.dense_width, encoder.sparse_width, encoder.vocabulary.size) == (6, 1000, 500)
    assert set(np.diff(block.sparse.indptr[-100:-1])) == {5}
    assert np.isnan(block.dense[-1, 0])
    assert not block.dense[-1, 1:].any()
    merged, rows, _ = in_batch([as_table(part) for part in cut(records[:40], 9)])
    assert (merged.schema.dense_width, merged.schema.width) == (1, 201)
    assert rows == records[:40]


def test_an_error_leaves_the_encoder_as_it_was():
    encoder = Encoder()
    encoder.encode([{"a": 1, "c": "x"}])
    with pytest.raises(InputError, match="row 2, column 'a': 'oops'"):
        encoder.encode([{"a": 1, "c": "y"}, {"b": 2}, {"a": "oops"}])
    with pytest.raises(InputError, match="column 'z': inf"):
        encoder.encode_one({"z": math.inf})
    assert encoder.encode_one({"a": 2, "c": "new", "other": 1}, grow=False) == ([2], [], [])
    assert encoder.schema.feature_names == ["a", "c=x"]


def test_one_encoder_absorbs_another():
    first, second = Encoder(), Encoder()
    first.encode([{"a": 1, "c": "x"}])
    second.encode([{"b": 2, "a": 3, "c": "y"}, {"b": 2, "a": 3, "c": "x"}])
    dense, slots = first.absorb(second.schema)
    names = first.schema.feature_names
    assert [
        names[at] for at in [*dense, *(slots + first.dense_width)]
    ] == second.schema.feature_names


def test_an_encoder_keeps_the_layout_of_its_first_array():
    X = np.arange(6.0).reshape(2, 3)
    encoder = Encoder()
    assert encoder.encode(X)[0].dense is X
    assert np.array_equal(encoder.encode(sparse.csr_array(X))[0].dense, X)
    with pytest.raises(InputError, match="3 features but the data has 2"):
        encoder.encode(X[:, :2])


def test_flights_has_every_level_and_nothing_else(data_folder):
    columns = Columns(target="delayed", drop=["arr_delay", "dep_delay"])
    (piece,) = Files(data_folder / "flights2013.csv.gz").pieces(columns)
    merged = merge_surveys([survey(piece.read(), columns)])
    assert (merged.rows, merged.schema.dense_width, merged.schema.width) == (327_346, 6, 4166)


def test_a_weight_counts_like_copies_in_the_fill():
    table = as_table({"a": [1.0, 5.0, None]}, weights=[3, 1, 2])
    assert in_batch([table])[0].schema.fills.tolist() == [2]


def test_suspect_categories_are_pointed_out():
    X = {"mass": [f"{n % 15} kg" for n in range(30)], "who": [f"u{n}" for n in range(30)]}
    units, ids = survey(as_table(X)).notes
    assert "'mass' is read as categories because its numbers have units" in units
    assert "'who' looks like an id" in ids


@pytest.mark.parametrize(
    "spelling", ["%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%b %d, %Y, %H:%M:%S.%f%z"]
)
def test_written_moments_are_read_to_the_second(spelling):
    start = dt.datetime(2023, 12, 30, tzinfo=dt.UTC)
    moments = [start + dt.timedelta(seconds=7919 * n) for n in range(300)]
    zone = dt.timezone(dt.timedelta(hours=-3.5)) if "%z" in spelling else dt.UTC
    written = [moment.astimezone(zone).strftime(spelling) for moment in moments]
    schema = schema_of({"t": moments})
    assert np.array_equal(schema.encode({"t": written}).dense, schema.encode({"t": moments}).dense)
    with pytest.raises(InputError, match=r"row 300.*is not a date"):
        schema.encode({"t": [*written, "30.02.2024 10:00:00"]})


@given(st.slices(6))
def test_a_slice_of_a_block_has_those_sparse_rows(rows):
    whole = np.tril(np.arange(24.0).reshape(6, 4), -1)
    block = Block(np.empty((6, 0)), sparse.csr_array(whole))
    part = block.take(rows).sparse
    np.testing.assert_array_equal(part.toarray(), whole[rows])
    assert part.indptr.dtype == part.indices.dtype == np.int32
    assert np.shares_memory(block.take(slice(2, 3)).sparse.data, block.sparse.data)
