import csv
import io
import json
import os

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from streamopt.data import Columns, Format, Parser, open_bytes
from streamopt.data.readers.formats import MAX_RECORD_BYTES
from streamopt.errors import InputError
from tests.data.reading import TARGET, as_stream, cut, from_files, parsed

HEAD = b"n,c,y\n0.5,u,1\n"
CELLS = st.text('ab,"\n\r é', max_size=8)


@given(
    st.lists(CELLS, max_size=10),
    st.integers(1, 40),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_framing_agrees_with_the_csv_module(texts, size, quoting):
    out = io.StringIO()
    csv.writer(out, quoting=quoting).writerows([n, text, 1] for n, text in enumerate(texts))
    tables, rejects = as_stream(cut(HEAD + out.getvalue().encode(), size), head=HEAD)
    assert not rejects
    assert [text for table in tables for text in table.columns["c"].to_pylist()] == ["u", *texts]


@given(texts=st.lists(CELLS, max_size=30), size=st.integers(5, 80))
def test_pieces_hold_each_row_once(tmp_path_factory, texts, size):
    path = tmp_path_factory.mktemp("pieces") / "a.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["n", "c", "y"], [1, "u", 1], *([n + 2, t, 1] for n, t in enumerate(texts))]
        )
    assert [row["n"] for row in from_files(path, piece_bytes=size)[1]] == list(
        range(1, len(texts) + 2)
    )


JUNK = [
    b"1",
    b"2.5",
    b",",
    b",",
    b'"',
    b"\n",
    b"\n",
    b"\r",
    b" ",
    b"\xff",
    b"inf",
    b"3,v,0\n",
    b"\0",
    b"NA",
]


@given(st.lists(st.sampled_from(JUNK), max_size=40), st.integers(1, 9))
def test_any_bytes_give_the_same_rows_and_rejects_wherever_cut(parts, size):
    data = HEAD + b"".join(parts)
    assert parsed(cut(data, size), head=HEAD) == parsed([data], head=HEAD)


JSON_HEAD = b'{"n": 0.5, "c": "u", "y": 1}\n'
JSON_VALUES = st.sampled_from([None, 1, 2.5, "u", "3", "", "NA", True, float("inf"), [1], {"k": 2}])
JSON_LINES = st.dictionaries(st.sampled_from("ncy"), JSON_VALUES).map(json.dumps) | st.sampled_from(
    ["", "{", "null", "[]", "{}{}"]
)


@given(st.lists(JSON_LINES, max_size=8), st.integers(1, 60))
def test_any_json_gives_the_same_rows_and_rejects_wherever_cut(lines, size):
    data = JSON_HEAD + "\n".join(lines).encode()
    assert parsed(cut(data, size), head=JSON_HEAD) == parsed([data], head=JSON_HEAD)


def test_bad_lines_are_kept_whole_and_cost_only_themselves():
    bad = {
        b"inf,u,1": "finite",
        b"1e200,u,1": "too large",
        b"x,u,1": "not a number",
        b'1,"u,1': "quote",
        b"1,\xff,1": "UTF-8",
        b"": "blank",
        b"1,u": "2 fields",
        b"1,u,x": "'y'",
    }
    good = b"1.5,v,0\n"
    rows, lines, rejects = parsed([HEAD + b"".join(line + b"\n" + good for line in bad)])
    assert rows == parsed([HEAD + good * len(bad)])[0]
    assert lines == list(range(2, 19, 2))
    assert [reject[:2] for reject in rejects] == list(zip(range(3, 19, 2), bad, strict=True))
    assert all(word in reject[2] for word, reject in zip(bad.values(), rejects, strict=True))


def started(columns=TARGET, head=b"", id_column=None, **options):
    parser = Parser(Format(**options), columns, id_column=id_column)
    parser.start("source", head)
    return parser


def test_messages():
    parser = started(Columns(target="y", weights="w"), id_column="k")
    messages = [
        b'{"k": "007",\n"a": 1, "y": 1, "w": 2}',
        None,
        b"{",
        b'{"a": 2, "w": -1}',
        b'{"k": 8, "a": 3, "w": 1}',
    ]
    table, rejects = parser.parse_messages(messages)
    assert (list(table.positions), [reject.position for reject in rejects]) == ([0, 4], [1, 2, 3])
    assert (table.ids.to_pylist(), table.weights.tolist(), table.labelled().rows) == (
        ["007", "8"],
        [2, 1],
        1,
    )
    table, rejects = started(names="a,c,y").parse_messages(
        [b"1,u,0\n", b'2,"v\nw",1', b"3,u,0\n4,u,0"]
    )
    assert (table.columns["c"].to_pylist(), [r.position for r in rejects]) == (["u", "v\nw"], [2])


def test_a_lone_record_is_parsed_at_once_and_half_a_line_waits():
    parser = started()
    assert parser.frame(b"Title\n") == 0
    assert parser.frame(b"Title\na,y\n1,0\n2,") == 14
    assert parser.parse(b"Title\na,y\n1,0\n")[0].rows == 1
    assert parser.frame(b"2,1\n3,0\n4,1\n", max_records=2) == 8
    assert started(head=HEAD).frame(HEAD + b'1,"a\nb",0\n2,u,1\n', max_records=2) == len(HEAD) + 10


def test_a_new_file_has_a_new_header_and_the_same_kinds():
    parser = started(head=HEAD)
    parser.parse(HEAD)
    parser.start("next", data := b"Y;c;n\n1;5;2,5\n")
    table = parser.parse(data)[0]
    assert (table.columns["c"].to_pylist(), table.columns["n"].tolist()) == (["5"], [2.5])


@pytest.mark.parametrize("head", [HEAD, JSON_HEAD * 2])
def test_a_wrong_target_stops_at_once(head):
    with pytest.raises(InputError, match="no column 'yy'; did you mean 'y'"):
        as_stream([head], Columns(target="yy"))


def test_an_endless_line_is_rejected_in_bounded_memory():
    parser = started(head=HEAD)
    parser.parse(HEAD)
    long = b"1," + b"x" * MAX_RECORD_BYTES
    assert parser.frame(long) == len(long)
    assert "longer than 16 MiB" in parser.parse(long)[1][0].cause
    table, (rest,) = parser.parse(b"1,u,0\n2,v,1\n")
    assert (rest.position, rest.raw, list(table.positions)) == (3, b"1,u,0", [4])


def test_parquet_resumes_at_a_row(tmp_path):
    path = str(tmp_path / "a.parquet")
    parquet.write_table(
        pa.table({"a": [1, 2, 3, float("inf"), 5], "y": [0] * 5}), path, row_group_size=2
    )
    ((table, (reject,), used),) = started().parse_parquet(path, first_row=1)
    assert (table.columns["a"].tolist(), list(table.positions), used) == ([2, 3, 5], [2, 3, 5], 4)
    assert (reject.position, json.loads(reject.raw)["y"]) == (4, 0)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_an_open_pipe_gives_what_has_arrived(encoding):
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as pipe:
        pipe.write("é\n".encode(encoding))
        with open(reading, "rb") as source:
            assert open_bytes(source, encoding).read1(1000) == "é\n".encode()


@pytest.mark.parametrize(
    "odd", ["{", '{"n": "x"}', '{"n": "7"}', '{"n": 1, "new": 2}', '{"n": NaN}', "null"]
)
def test_one_odd_record_among_many(odd):
    lines = [
        json.dumps({"n": n / 2, "c": f"c{n % 3}", "y": n % 2}).encode() + b"\n" for n in range(600)
    ]
    lines[300] = odd.encode() + b"\n"
    data = b"".join(lines)
    assert parsed([data], head=lines[0]) == parsed(cut(data, 2000), head=lines[0])


ENTRIES = ["1:2", "7:-.5e1", "3:", ":3", "-1:2", "1.5:2", "0x1:2", "2:nan", "2:inf", "qid:1", ""]
LIBSVM_LINES = st.tuples(
    st.sampled_from(["+1", "0.5", "", "nan", "1:1"]), *[st.sampled_from(ENTRIES)] * 2
)


@given(LIBSVM_LINES.map(" ".join))
def test_a_libsvm_line_is_read_alike_among_plain_lines_and_comments(line):
    def read(comment):
        parser = started(Columns(), b"1 1:1\n", format="libsvm")
        table, rejects = parser.parse(f"1 1:1{comment}\n{line}\n".encode())
        return table.bare.sparse.toarray().tolist(), str(table.labels.values), rejects

    assert read("") == read(" # sends every line the careful way")
