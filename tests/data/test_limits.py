"""Input past a limit is refused in a process whose memory and processor time are capped."""

import gzip
import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys
from streamopt.data import Columns, Files, merge_surveys, survey
from streamopt.errors import InputError

resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
columns = Columns(target="y")
for path in sys.argv[1:]:
    try:
        merge_surveys([survey(piece.read(), columns) for piece in Files(path).pieces(columns)])
        print("accepted")
    except InputError as error:
        print(error)
"""
# Gzip members join into one stream, so this is 4 GiB without a line feed.
ENDLESS = gzip.compress(b"x" * (1 << 22)) * 1024
CASES = {
    "first.csv.gz": (ENDLESS, "line 1: the record is longer than 16 MiB"),
    "later.csv.gz": (
        gzip.compress(b"a,y\n1,0\n") + ENDLESS,
        "line 3: the record is longer than 16 MiB",
    ),
    "plain.csv": (b"a,y\nu,0\n" + b"x" * (17 << 20) + b",1\n", "line 3: the record is longer"),
    "quote.csv": (b'a,y\nu,0\n"' + b"v,1\n" * 200_000, "line 3: a quote is not closed"),
    "wide.csv": (b"y" + b",c" * 3_000_000 + b"\n", "more than 100,000 columns"),
    "wide.jsonl": (b'{"y": 1, "v": [' + b"2," * 200_000 + b"2]}\n", "more than 100,000"),
    "deep.jsonl": (b'{"a":' * 40 + b"1" + b"}" * 40, "nested more than 32 deep"),
    "deeper.jsonl": (b'{"y": 1}\n{"a":' + b"[" * 1_000_000, "line 2: the record is nested"),
    "digits.jsonl": (b'{"y": 1, "a": ' + b"9" * 1_000_000 + b"}", "line 1"),
    "index.svm": (b"1 1:1\n0 99999999999999:1\n", "line 2: an index is above 33,554,432"),
    "classes.csv": (b"a,y\n" + b"".join(b"1,c%d\n" % n for n in range(20_000)), "10,000 classes"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux resource limits")
def test_refusals_are_quick_and_clear(tmp_path):
    for name, (content, _) in CASES.items():
        (tmp_path / name).write_bytes(content)
    paths = [str(tmp_path / name) for name in CASES]
    run = subprocess.run([sys.executable, "-c", SCRIPT, *paths], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for line, (_, message) in zip(run.stdout.splitlines(), CASES.values(), strict=True):
        assert message in line
