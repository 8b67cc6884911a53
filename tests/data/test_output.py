import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from streamopt.data import TableWriter, terminal_safe

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\rx"]


def written(format, *batches):
    file = io.BytesIO()
    with TableWriter(file, format) as writer:
        for batch in batches:
            writer.write(batch)
    return file.getvalue()


def csv_rows(data):
    return list(csv.reader(io.StringIO(data.decode(), newline="")))


def test_csv_neutralises_formulas_and_leaves_numbers():
    rows = csv_rows(written("csv", {"=name": FORMULAS}, {"=name": ["-1.5", "a=b"]}))
    assert [cell for (cell,) in rows] == [
        "'=name",
        *(f"'{cell}" for cell in FORMULAS),
        "-1.5",
        "a=b",
    ]


@given(
    st.lists(
        st.tuples(
            st.text() | st.sampled_from(FORMULAS), st.floats(allow_nan=False, allow_infinity=False)
        ),
        min_size=1,
    )
)
def test_values_survive(pairs):
    columns = {"t": [text for text, _ in pairs], "x": np.array([number for _, number in pairs])}
    records = [{"t": text, "x": number} for text, number in pairs]
    assert [
        json.loads(line, parse_int=float) for line in written("jsonl", columns).splitlines()
    ] == records
    assert (
        parquet.read_table(io.BytesIO(written("parquet", columns, columns))).to_pylist()
        == records * 2
    )
    for (text, number), row in zip(pairs, csv_rows(written("csv", columns))[1:], strict=True):
        assert row[0] in (text, f"'{text}")
        assert float(row[1]) == number


@pytest.mark.parametrize(
    ("format", "expected"), [("csv", b"x,ok\n,true\n"), ("jsonl", b'{"x":null,"ok":true}\n')]
)
def test_missing_numbers_and_flags(format, expected):
    assert written(format, {"x": np.array([np.nan]), "ok": np.array([True])}) == expected


def test_control_characters_never_reach_a_terminal():
    assert terminal_safe("é\x1b[2J\n\x9b\u202e") == r"é\x1b[2J\n\x9b\u202e"

    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    TableWriter(screen := Terminal(), "csv").write({"c": ["\x1b[2J"]})
    assert screen.getvalue() == b"c\n\\x1b[2J\n"
