import bz2
import csv
import datetime as dt
import gzip
import io
import json
import lzma
import os
import pickle
import threading

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.datasets import dump_svmlight_file

import streamopt as so
from streamopt.data import Columns, Files
from streamopt.errors import InputError
from tests.data.reading import TARGET, as_stream, cut, features, from_files, online

RECORDS = [
    {
        "price": 1000.25 + 37 * (n * n % 23),
        "late": None if n < 12 else n % 5 - 2.5,
        "count": 2.5 if n == 37 else n % 4 + 2,
        "city": ["Köln", "東京", "a, b;c", 'say "hi"\nthere'][n % 4],
        "member": n % 3 == 0,
        "day": dt.date(2024, 1 + n % 12, 1 + n % 28),
        "y": int(n * 7 % 5 < 2),
    }
    for n in range(40)
]


def text(spell=lambda value: value, names=None, **dialect):
    out = io.StringIO()
    writer = csv.writer(out, **{"lineterminator": "\n"} | dialect)
    writer.writerow(names or RECORDS[0])
    writer.writerows([spell(value) for value in record.values()] for record in RECORDS)
    return out.getvalue()


def spelled(kind, spell, **dialect):
    return text(lambda value: spell(value) if type(value) is kind else value, **dialect)


def json_lines(change=lambda record: record):
    return "".join(json.dumps(change(record), default=str) + "\n" for record in RECORDS)


def european(number):
    return f"{number:,}".translate({44: ".", 46: ","})


CLEAN = text()
SAME_AS_CLEAN = {
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": text(lineterminator="\r\n"),
    "no final line feed.csv": CLEAN.rstrip(),
    "tabs.tsv": text(delimiter="\t"),
    "pipes.txt": text(delimiter="|"),
    "all quoted.csv": text(quoting=csv.QUOTE_ALL),
    "decimal commas.csv": spelled(float, lambda x: str(x).replace(".", ","), delimiter=";"),
    "thousands points.csv": spelled(float, european, delimiter=";"),
    "thousands commas.csv": spelled(float, "{:,}".format),
    "currency.csv": spelled(float, lambda x: f"${x}" if x > 0 else f"(${-x})"),
    "trailing minus.csv": spelled(float, lambda x: x if x > 0 else f"{-x}-"),
    "full-width digits.csv": spelled(float, lambda x: str(x).replace("5", "５")),
    "curly quotes.csv": CLEAN.replace('""hi""', "“hi”", 3),
    "all quoted.jsonl": json_lines(lambda r: {k: str(v) for k, v in r.items() if v is not None}),
    "row labels.csv": "," + CLEAN.replace("\n1", "\n7,1"),
    "quoted decimals.jsonl": json_lines(lambda r: r | {"price": str(r["price"])}),
    "empty rows.csv": "\n" + CLEAN.replace(",0\n", ",0\n\n,,,,,,\n  \n") + "\n\n",
    "title.csv": 'Sales, "first half\n\nMade on,1 May,,,,,\n' + CLEAN,
    "separator line.csv": "sep=;\n" + text(delimiter=";"),
    "padded.csv": text(
        lambda value: f" {value} " if value is not None else " ", [f" {n} " for n in RECORDS[0]]
    ),
    "trailing separator.csv": text(lineterminator="\r\n").replace("\r\n", ",\n"),
    "joined.csv": CLEAN.replace(",1\n", ",1\n" + CLEAN.partition("\n")[0] + "\n", 1),
    "yes and no.csv": spelled(bool, lambda flag: "Yes" if flag else "no"),
    "upper case flags.csv": spelled(bool, lambda flag: str(flag).upper()),
    "decomposed accents.csv": CLEAN.replace("ö", "o\u0308", 3),
    "day first.csv": spelled(dt.date, "{:%d.%m.%Y}".format),
    "month first.csv": spelled(dt.date, "{:%m/%d/%y}".format),
    "month names.csv": spelled(dt.date, "{:%b %d, %Y}".format),
    "midnights.csv": spelled(dt.date, "{} 00:00:00".format),
    "records.jsonl": json_lines(),
    "without nulls": json_lines(lambda r: {k: v for k, v in r.items() if v is not None}),
    "nan.jsonl": json_lines().replace("null", "NaN"),
} | {
    f"missing {at}.csv": spelled(type(None), lambda _, word=word: word)
    for at, word in enumerate(["NA", "n/a", "NULL", "None", "nan", "-", "?", "#N/A"])
}


@pytest.fixture
def clean(write):
    return from_files(write(CLEAN, "clean.csv"))[1:]


def test_the_clean_file_is_read_as_written(clean):
    rows, targets = clean
    assert targets == [record["y"] for record in RECORDS]
    for row, record in zip(rows, RECORDS, strict=True):
        assert (row["price"], row["count"]) == (record["price"], record["count"])
        assert row[f"city={record['city']}"] == 1
        assert row.get("member", 0) == record["member"]
        assert ("late is missing" in row) == (record["late"] is None)
        assert row["day:years since 2000"] == pytest.approx(
            (record["day"] - dt.date(2000, 1, 1)).days / 365.2425
        )


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_same_features_as_the_clean_file(name, write, clean):
    path = write(SAME_AS_CLEAN[name], name)
    for piece_bytes in (1 << 20, 300):
        assert from_files(path, piece_bytes=piece_bytes)[1:] == clean
    schema = from_files(write(CLEAN))[0].schema
    blocks = [schema.encode(table.labelled()) for table in Files(path).tables(TARGET, schema)]
    assert [row for block in blocks for row in features(block, schema.feature_names)] == clean[0]
    data = path.read_bytes()
    streamed = [table.labelled() for table in as_stream(cut(data, 97), head=data)[0]]
    assert online(streamed)[1] == online([RECORDS])[1]


def test_same_coefficients_as_the_clean_file(write):
    def coefficients(name, content):
        model = so.fit(write(content, name), "y", l2=0.1)
        return dict(zip(model.feature_names, model.coef, strict=True))

    expected = coefficients("clean.csv", CLEAN)
    for name, content in SAME_AS_CLEAN.items():
        assert coefficients(name, content) == pytest.approx(expected, rel=1e-4, abs=1e-6), name


@pytest.mark.parametrize("codec", ["gzip", "zstd", "bz2", "xz"])
def test_compressed_files_must_be_whole(codec, write, clean):
    pack = {"gzip": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.get(codec)
    data = pack(CLEAN.encode()) if pack else pa.compress(CLEAN.encode(), codec, asbytes=True)
    assert from_files(write(data, "packed"))[1:] == clean
    for lost in (1, 5, len(data) // 2):
        with pytest.raises(InputError, match=r"cannot read .*cut.*: Compressed file ended"):
            from_files(write(data[:-lost], "cut"))


def test_a_compressed_file_is_read_here_in_runs(write):
    note = "n" * 100
    content = "x,note,y\n" + "".join(f'{n}.5,"{note}\n{note}",1\n' for n in range(15_000))
    path = write(gzip.compress(f"{content}oops,a,1\n".encode(), 1), "a.csv.gz")
    tables = [part() for part in Files(path, True).parts(TARGET, piece_bytes=1 << 18)]
    assert len(tables) > 5
    assert np.concatenate([t.columns["x"] for t in tables]).tolist() == [
        n + 0.5 for n in range(15_000)
    ]
    assert [reject.position for t in tables for reject in t.rejects] == [30_002]


def test_gzip_members_are_all_read(write, clean):
    data = CLEAN.encode()
    assert from_files(write(gzip.compress(data[:500]) + gzip.compress(data[500:])))[1:] == clean


def test_parquet(tmp_path, clean):
    path = tmp_path / "data"
    parquet.write_table(pa.Table.from_pylist(RECORDS), path, row_group_size=7)
    assert len(Files(path).pieces(TARGET, piece_bytes=500)) == 3
    assert from_files(path, piece_bytes=500)[1:] == clean
    assert online(Files(path).tables(TARGET))[1] == online([RECORDS])[1]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot read"):
        from_files(path)


def test_nested_json_has_dotted_names(write):
    line = '{"user": {"age": %d, "tags": {"vip": "x"}}, "v": [2, 3], "y": 1}\n'
    for content in (line % 5, line % 5 + "\n"):
        rows = from_files(write(content, "a.jsonl"))[1]
        assert rows == [{"user.age": 5, "user.tags.vip=x": 1, "v.0": 2, "v.1": 3}]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(zero_based, tmp_path, write):
    X, y = np.array([[1.5, 0, 0], [0, 0, -2e-3], [0, 0, 0], [0, 4, 0]]), [1, -1, 1, -1]
    dump_svmlight_file(X, y, str(tmp_path / "train"), zero_based=zero_based, comment="made up")
    merged, rows, targets = from_files(tmp_path / "train", Columns(), piece_bytes=20)
    names = merged.schema.feature_names
    assert (names, targets) == (list("012" if zero_based else "123"), [1, 0, 1, 0])
    assert [[row.get(name, 0) for name in names] for row in rows] == X.tolist()
    (table,) = Files(write("1 qid:3 2:7 99:1 # note\n", "test")).tables(Columns(), merged.schema)
    assert features(merged.schema.encode(table), names) == [{"2": 7}]


def test_several_files_in_other_orders_spellings_and_dialects(write, tmp_path):
    write("Unit Price,c,y\n1.5,u,0\n", "set/part-2.csv")
    write("Y;unit_price ;C\n1;2,5;007\n", "set/deep/part-10.csv")
    write("", "set/_SUCCESS")
    write("", "set/empty.csv")
    expected = [{"Unit Price": 1.5, "c=u": 1}, {"Unit Price": 2.5, "c=007": 1}]
    assert from_files([tmp_path / "set/part-2.csv", tmp_path / "set/deep"])[1] == expected
    (tmp_path / "set/deep/part-10.csv").rename(tmp_path / "set/part-10.csv")
    assert from_files(tmp_path / "set")[1] == from_files(tmp_path / "set/p*.csv")[1] == expected
    write("c,y\nu,1\n", "set/short.csv")
    with pytest.raises(InputError, match=r"short\.csv has no column 'Unit Price'"):
        from_files(tmp_path / "set")
    with pytest.raises(InputError, match="no such file"):
        from_files(tmp_path / "none*")


def test_folders_named_key_equals_value_are_columns(tmp_path):
    data = {
        "x": [1.0, 2.0, 3.0],
        "year": [2023, 2024, 2024],
        "shop": ["a/b", "c", "c"],
        "y": [0, 1, 0],
    }
    parquet.write_to_dataset(pa.table(data), tmp_path / "set", partition_cols=["year", "shop"])
    assert from_files(tmp_path / "set")[1] == [
        {"x": x, "year": year, f"shop={shop}": 1}
        for x, year, shop, _ in zip(*data.values(), strict=True)
    ]


def test_urls(clean):
    with fsspec.open("memory://sales/2024/a.csv", "wb") as file:
        file.write(CLEAN.encode())
    for url in ("memory://sales/2024/a.csv", "memory://sales", "memory://sales/*/*.csv"):
        assert from_files(url, piece_bytes=500)[1:] == clean
    with pytest.raises(InputError) as error:
        from_files("memory://user:secret@nowhere/a.csv")
    assert "secret" not in str(error.value)


def test_a_named_pipe_is_read_once(tmp_path, clean):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=(CLEAN, "utf-8"))
    writer.start()
    assert from_files(pipe)[1:] == clean
    writer.join()


def test_pieces_are_small_and_read_anywhere(write, monkeypatch):
    monkeypatch.chdir(write(CLEAN).parent)
    sent = [pickle.dumps(piece) for piece in Files("data.csv").pieces(TARGET, piece_bytes=700)]
    monkeypatch.chdir("/")
    assert max(map(len, sent)) < 3000
    assert sum(pickle.loads(piece).read().rows for piece in sent) == 40


def test_files_without_a_header(write, clean):
    body = CLEAN.partition("\n")[2]
    assert from_files(write(body), names=list(RECORDS[0]))[1:] == clean
    assert (
        from_files(write(text(names="abcdefg")), names=list(RECORDS[0]), header=True)[1:] == clean
    )
    merged, _, targets = from_files(write(body), Columns(target="column7"))
    assert targets == clean[1]
    assert "no header" in merged.notes[0]
    messages = write('ham\t"so" he said\nspam\t"win\nham\tok\n', "messages")
    assert from_files(messages, Columns(target="column1", text="column2"))[2] == [0, 1, 0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_an_option(encoding, write):
    path = write("c,y\nOslo,0\nKöln,1\n".encode(encoding))
    with pytest.raises(InputError, match=r"data\.csv, line [13].*--encoding"):
        from_files(path)
    assert from_files(path, encoding=encoding)[1] == [{"c=Oslo": 1}, {"c=Köln": 1}]


def test_old_mac_line_ends(write):
    assert from_files(write("a,y\r1.5,0\r2.5,1\r"))[1:] == ([{"a": 1.5}, {"a": 2.5}], [0, 1])
