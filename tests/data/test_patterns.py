"""Whole columns through Arrow, against the same cells one at a time."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamopt.data import arrow, cells, patterns, values


def joins(*parts):
    return st.lists(st.sampled_from(parts), max_size=6).map("".join)


def assert_agree(texts, reading):
    column = arrow.texts([*texts, "never plain"])
    numbers, faults = values.convert(column, reading)
    for row, text in enumerate(texts):
        if row in faults:
            with pytest.raises(cells.CellError):
                reading.converter()(text)
        else:
            np.testing.assert_equal(numbers[row], reading.converter()(text))


@given(st.lists(joins(*"-$€%,. 07", "123", "1"), max_size=20), st.sampled_from(".,"))
def test_amounts(texts, decimal):
    assert_agree(texts, values.Reading("number", decimal))


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "1.3.2024 ", "31.2.24 ", "2024-03-01T", "1 Mar 2024, "]),
            st.sampled_from(["7:05", "13:59:07", "12:00:00.25", "25:00", "1:02:60", "1:02:03,5"]),
            st.sampled_from(["", " PM", "am", "Z", "+01:00", " -0330", " x"]),
        ).map("".join),
        max_size=20,
    ),
    st.sampled_from(["datetime", "time"]),
)
def test_moments(texts, kind):
    assert_agree(texts, values.Reading(kind, date_order="dmy"))


@given(st.lists(st.none() | joins(*"aB_1 ,\n“İΣ", "NA", "e\u0301"), max_size=8))
def test_words(texts):
    found, codes, rows = patterns.words(pa.array(["skipped", *texts], arrow.TEXT)[1:])
    expected = [(row, word) for row, text in enumerate(texts) for word in cells.words_of(text)]
    assert [(row, found[code]) for row, code in zip(rows, codes, strict=True)] == expected
