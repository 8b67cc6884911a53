"""Files that are refused, or that need an option or a note."""

import json

import pytest

import streamopt as so
from streamopt.data import Columns, Files, describe
from streamopt.errors import InputError, SettingsError
from tests.data.reading import features, from_files
from tests.data.test_files import CLEAN

NUMBERS = "id,x,y\n" + "".join(f"{n + 100},{n}.5,{n % 2}\n" for n in range(12_000))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            NUMBERS.replace(",0.5,", ",oops,"),
            r"data\.csv, line 2, column 'x': 'oops' is not a number",
        ),
        (NUMBERS + "1,oops,1\n", r"line 12002, column 'x': 'oops'.*--categorical.*--skip-bad-rows"),
        (NUMBERS + "1,inf,1\n", r"line 12002, column 'x': .*inf.* is not a finite number"),
        (NUMBERS + "1,1,one\n", r"line 12002, column 'y': 'one'"),
        (NUMBERS + "007,1,1\n", r"line 12002, column 'id': '007' is a code"),
        (NUMBERS + "1,1", r"line 12002: 2 fields where 3"),
        (NUMBERS + "1,1,1,1\n", r"line 12002: 4 fields where 3"),
        ('a,c,y\n1,"u,0\n2,v,1\n3,"w",0\n', "line 2: a quote is not closed"),
        ('a,c,y\n1,u,1\n1,"u,0\n2,v,1\n3,6",0\n', "line 3: a quote is not closed"),
        ("d,y\n01/02/2024,0\n03/04/2024,1\n", "'01/02/2024' is ambiguous.*--date-order"),
        ("d,y\n13/02/2024,0\n14/02/2024,0\n02/13/2024,1\n", "line 4.*order, dmy"),
        ("a;y\n1.234;0\n2.500;1\n", r"'1\.234' is ambiguous.*--decimal"),
        ('a,y\n"1,234",0\n"2,500",1\n', "'1,234' is ambiguous.*--decimal"),
        ("a,yy\n1,0\n", r"no column 'y'; did you mean 'yy'\?"),
        ("a,b,label\n1,y,0\n2,n,1\n3,y,1\n", "no column 'y'"),
        ("a,a,y\n1,2,0\n", "two columns named 'a'"),
        ("c,y\n" + "u,2.5\n" * 8 + "Total,20\n", "line 10: this is a row of totals"),
        ("d,y\n" + "2024-01-01,0\n" * 9 + "45412,1\n", "line 11.*spreadsheet"),
        ("a,y\n", "no rows"),
        ("", "no rows"),
        ("a,y\n1,\n", "none of the 1 rows has a target"),
        ("PK\x03\x04....", "workbook"),
    ],
    ids=lambda value: value[-20:],
)
def test_errors_name_the_cause_and_place(content, message, write):
    with pytest.raises(InputError, match=message):
        from_files(write(content), piece_bytes=50_000)


def test_options_settle_what_is_ambiguous(write):
    path = write("a;d;y\n1.234;01/02/2000;0\n")
    (row,) = from_files(path, decimal=",", date_order="dmy")[1]
    assert (row["a"], round(row["d:years since 2000"] * 365.2425)) == (1234, 31)
    (row,) = from_files(path, decimal=".", date_order="mdy")[1]
    assert (row["a"], round(row["d:years since 2000"] * 365.2425)) == (1.234, 1)
    assert from_files(write("a;b;y\n1.234;0,5;0\n"))[1] == [{"a": 1234, "b": 0.5}]
    with pytest.raises(SettingsError, match="separator does not apply"):
        from_files(write("{}", "a.jsonl"), separator=";")


def test_codes_are_not_numbers_unless_asked(write):
    path = write("agent,n,y\n007,1,0\n7,2,1\n")
    assert from_files(path)[1] == [{"n": 1, "agent=007": 1}, {"n": 2, "agent=7": 1}]
    forced = Columns(target="y", numeric="agent", categorical="N")
    assert from_files(path, forced)[1] == [{"agent": 7, "N=1": 1}, {"agent": 7, "N=2": 1}]
    (table,) = Files(write("k,n\n007,1\nNA,2\n1.50,3\n")).tables(Columns(), id_column="k")
    assert (table.ids.to_pylist(), list(table.columns)) == (["007", "NA", "1.50"], ["n"])


def test_a_run_says_how_it_read_the_file(write):
    merged = from_files(write("Report\n" + NUMBERS.replace(",", ";").replace(".", ",")))[0]
    assert describe(merged.schema) == ["numbers: id, x"]
    assert "header is on line 2" in merged.notes[0]
    assert "decimal commas" in merged.notes[0]
    assert merged.notes[1] == "column 'id' looks like an id; --drop leaves it out"


def test_bad_rows_can_be_set_aside(write):
    path = write(NUMBERS.replace(",7.5,", ",?!,") + "1,1\n")
    merged = from_files(path, skip_bad_rows=True, piece_bytes=30_000)[0]
    assert merged.rows == 11_999
    assert [(r.position, r.raw) for r in merged.rejects] == [(9, b"107,?!,1"), (12_002, b"1,1")]


def test_columns_that_change_after_the_sample(write):
    lines = [f"{n % 7},{'' if n < 11_000 else n % 3},{n % 2}\n" for n in range(12_000)]
    path = write("a,b,y\n" + "".join(lines) + "1.5,2.5,1\n")
    merged, rows, _ = from_files(path, piece_bytes=20_000)
    assert merged.schema.feature_names == ["a", "b", "b is missing"]
    assert rows[-1] == {"a": 1.5, "b": 2.5}


def test_a_model_reads_only_its_own_columns(write):
    schema = from_files(write("a,c,y\n1,u,0\n2,7,1\n3,v,1\n"))[0].schema
    (table,) = Files(write("junk,C,a\n1,7,4\ninf,7,\n")).tables(Columns(), schema)
    assert features(schema.encode(table), schema.feature_names) == [
        {"a": 4, "c=7": 1},
        {"a": 2, "c=7": 1},
    ]
    with pytest.raises(InputError, match="no column 'a'"):
        list(Files(write('{"q": 1}\n', "other.jsonl")).tables(Columns(), schema))


def test_months_are_dates(write):
    expected = from_files(write("m,y\n2024-01-01,0\n2024-03-01,1\n"))[1]
    for first, second in (("2024-01", "2024-03"), ("Jan 2024", "March 2024")):
        assert from_files(write(f"m,y\n{first},0\n{second},1\n"))[1] == expected


def test_a_key_that_options_name_must_come_in_some_record(write):
    lines = '{"km": 1, "y": 0}\n' * 12_000
    with pytest.raises(InputError, match="no column 'kn'"):
        from_files(write(lines, "a.jsonl"), Columns(target="y", drop="kn"))
    path = write(lines + '{"km": 2, "kn": 3, "y": 1}\n', "a.jsonl")
    merged = from_files(path, Columns(target="y", drop="kn"), piece_bytes=100_000)[0]
    assert merged.schema.feature_names == ["km"]


def test_an_id_that_is_a_feature_matches_in_any_spelling(write):
    path = write("Order ID,y\n5,0\n6,1\n")
    (table,) = Files(path).tables(Columns(), from_files(path)[0].schema, "order id")
    assert (table.ids.to_pylist(), table.columns["Order ID"].tolist()) == (["5", "6"], [5, 6])


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_is_named_as_the_cause(indent, write):
    with pytest.raises(InputError, match=r"line 1: .*this is an array"):
        from_files(write(json.dumps([{"a": 1, "y": 0}], indent=indent), "a.json"))


def test_day_numbers_are_pointed_out(write):
    lines = "".join(f"{45_000 + 3 * n},{45_000 + 3 * n},{n % 2}\n" for n in range(30))
    (note,) = from_files(write("due date,salary,y\n" + lines))[0].notes
    assert "'due date' looks like a spreadsheet's dates" in note


def test_predictions_never_replace_their_input(write):
    path = write(CLEAN)
    with pytest.raises(SettingsError, match="also an input"):
        so.write_predictions(so.fit(path, "y"), path, path)
    assert path.read_text("utf-8") == CLEAN
