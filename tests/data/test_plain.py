"""The compiled way through plain lines, against Python's float and the general reader."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamopt.data.readers import delimited, json_lines, plain
from streamopt.data.readers.dialect import Dialect
from tests.data.reading import parsed


def split_numbers(texts):
    data = "".join(f"{text},x\n" for text in texts).encode()
    return plain.split_plain(data, len(texts), Dialect(names=["a", "b"]), ".", ["a"], ["b"])


@pytest.mark.parametrize("spelling", ["{!r}", "{:.5f}", "{:.17g}", "{:.18e}", "{:.3E}", "{:.0f}"])
def test_numbers_are_correctly_rounded(spelling):
    random = np.random.default_rng(0)
    numbers = random.choice([-1, 1], 50_000) * 10 ** random.uniform(-4, 9, 50_000)
    texts = [spelling.format(number) for number in numbers.tolist()]
    assert split_numbers(texts)[0][:, 0].tolist() == [float(text) for text in texts]


@pytest.mark.parametrize(
    "text",
    [
        "9007199254740993",
        "9007199254740993.001",
        "4503599627370497.5",
        "4503599627370496.5",
        "1e23",
        "9999999999999999999",
        "18446744073709551617",
        "0.000",
        "0.",
        ".5",
        "-.5e-3",
        "+1",
        " 2 ",
        "1e-400",
        "0.00000000000000000000001",
        "0.1000000000000000055511151231257827",
    ],
)
def test_hard_numbers(text):
    assert split_numbers([text])[0].tolist() == [[float(text)]]


@pytest.mark.parametrize("text", ["1e", "e5", "1.2.3", "--1", "1e999", "0x10", "1,2", "1\r2"])
def test_what_is_not_a_number_is_left_to_the_general_reader(text):
    assert split_numbers([text]) is None


CELLS = st.sampled_from(
    ["1", "-2.5", "", "NA", '"3"', '""', '"a,b"', '"a""b"', 'x"y', "é", " 4", "inf"]
)
ENDS = st.sampled_from(["\n", "\n", "\r\n", ",\n", "\n\n"])


@given(st.lists(st.tuples(CELLS, CELLS, ENDS), min_size=1, max_size=3))
def test_both_ways_agree(lines):
    head = b"n,c,y\n0.5,u,1\n"
    chunks = [head, *(f"{n},{c},1{end}".encode() for n, c, end in lines)]
    expected = parsed(chunks, head=head)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "KERNEL_BYTES", 0)
        assert parsed(chunks, head=head) == expected


def test_long_texts_and_na():
    texts = ["", "a\\b\tc", "x" * 16, "é" * 40, "y" * 15]
    data = "".join(f"NA,{text}\n" for text in texts).encode()
    numbers, (found,) = plain.split_plain(data, 5, Dialect(names=["a", "b"]), ".", ["a"], ["b"])
    assert np.isnan(numbers).all()
    assert found.to_pylist() == texts


OBJECT = '{"n": %s, "in": {"c": %s, "v": [1, %s]}, "y": %s}\n'
GOOD = ("0.5", '"u"', "2", "true")
VALUES = [
    "-0",
    "1e3",
    "1e-40",
    "01",
    ".5",
    "1.",
    "-",
    "1e",
    "1e999",
    "NaN",
    "null",
    "nulls",
    "false",
]
VALUES += ['""', '"7"', '"a, \\"b"', '"é and more than a word"', '"\t"', '"open', "[]", "nulls", ""]


def test_objects_are_split_by_the_first_one():
    data = (OBJECT % GOOD + OBJECT % ("null", '"é"', "-3e2", "false")).encode()
    types = {"n": "number", "in.c": "text", "in.v.0": "number", "y": "bool"}
    columns = {name: part for name, (part, _) in plain.split_json(data, 2, types).items()}
    assert columns.pop("in.c").to_pylist() == ["u", "é"]
    expected = {"n": [0.5, np.nan], "in.v.0": [1, 1], "in.v.1": [2, -300], "y": [1, 0]}
    np.testing.assert_equal(columns, expected)


@pytest.mark.parametrize("place", range(len(GOOD)))
def test_both_ways_agree_on_json(place, monkeypatch):
    head = (OBJECT % GOOD).encode()
    lines = [(OBJECT % (*GOOD[:place], value, *GOOD[place + 1 :])).encode() for value in VALUES]
    runs = [[head, before + line] for line in lines for before in (b"", head)]
    expected = [parsed(chunks, head=head) for chunks in runs]
    monkeypatch.setattr(json_lines, "KERNEL_BYTES", 0)
    assert [parsed(chunks, head=head) for chunks in runs] == expected
