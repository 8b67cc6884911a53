"""From a CSV file to a fitted model, as whole processes, and from CSV bytes to blocks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.datasets import generate
from benchmarks.harness import Figure, best_time
from streamopt.data import Columns, Encoder, Files

WIDTH = 50
ROWS = 2_400_000  # About 1 GB.

# Each peer prints its coefficients and then its intercept.
PANDAS = """
import sys, pandas
from sklearn.linear_model import LogisticRegression
X = pandas.read_csv(sys.argv[1], engine=sys.argv[2])
y = X.pop("y")
model = LogisticRegression(solver="newton-cholesky").fit(X, y)
print([*model.coef_[0].tolist(), float(model.intercept_[0])])
"""
DASK = """
import sys, dask, dask.dataframe
from dask_ml.linear_model import LogisticRegression
frame = dask.dataframe.read_csv(sys.argv[1]).persist()
X, y = (part.to_dask_array(lengths=True) for part in (frame.drop(columns="y"), frame["y"]))
model = LogisticRegression(solver="newton").fit(*dask.persist(X, y))
print([*model.coef_.tolist(), float(model.intercept_)])
"""


def write_csv(path, rows):
    import polars as pl

    X, y = generate("logistic", rows, WIDTH, seed=9)
    pl.DataFrame(X).with_columns(y=y.astype(int)).write_csv(path, float_precision=5)


@contextmanager
def csv_file(rows):
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts from its parent's.
        path = Path(folder, "data.csv")
        run("-c", f"from benchmarks.files import write_csv; write_csv({str(path)!r}, {rows})")
        yield path


def run(*arguments):
    """The seconds, peak gigabytes and output of a Python process."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20, output


def ours(path):
    """The better of two runs, the first of which may compile."""
    model = path.with_suffix(".model")
    command = ("-m", "streamopt.cli", "fit", path, "--target", "y", "--json", "-o", model)
    return min(run(*command) for _ in range(2))[:2]


def race(path, peers):
    import streamopt as so

    seconds, peak = ours(path)
    model = so.load(path.with_suffix(".model"))
    case = f"{path.stat().st_size / 1e9:.2f} GB CSV to a fitted model"
    for peer, (script, *options) in peers.items():
        theirs, their_peak, output = run("-c", script, path, *options)
        gap = np.abs(np.array(json.loads(output)) - [*model.coef, model.intercept]).max()
        remark = f"peak {peak:.1f} GB against {their_peak:.1f}; coefficients within {gap:.0e}"
        yield Figure(case, seconds, peer, theirs, remark=remark)


PEERS = {
    "pandas + scikit-learn": (PANDAS, "c"),
    "pandas (Arrow engine) + scikit-learn": (PANDAS, "pyarrow"),
    "dask.dataframe + dask-ml": (DASK,),
}


def gigabyte():
    with csv_file(ROWS) as path:
        yield from race(path, PEERS)


def growth():
    figures = []
    for rows in (ROWS // 10, ROWS):
        with csv_file(rows) as path:
            figures.append(ours(path))
    for unit, small, large in zip(("s", "GB"), *figures, strict=True):
        yield Figure("ten times the rows", large, "ten times a tenth's", 10 * small, unit)


def encode_file(path, encoder=None):
    encoder = encoder or Encoder()
    for read in Files(path).parts(Columns()):
        encoder.encode(read())


def parse_with_arrow(path, coded=()):
    """The `coded` columns become numbers that mean the same level throughout the file."""
    import pyarrow as pa
    from pyarrow import csv

    types = dict.fromkeys(coded, pa.dictionary(pa.int32(), pa.string()))
    options = csv.ReadOptions(use_threads=False), None, csv.ConvertOptions(column_types=types)
    return csv.read_csv(path, *options).unify_dictionaries()


def blocks(rows=400_000):
    """Rows a second from CSV to encoded blocks, beside Arrow's reader, each on one thread."""
    import polars as pl

    rng = np.random.default_rng(9)
    counts = {f"i{n}": rng.poisson(30, rows) for n in range(13)}
    levels = {f"c{n}": rng.zipf(1.15, rows) % 10 ** (2 + n % 5) for n in range(26)}
    numbers = pl.DataFrame(rng.normal(size=(rows, 20)))
    mixed = pl.DataFrame(counts | levels).with_columns(
        ("v" + (pl.col(name) + 10**6).cast(str)).alias(name) for name in levels
    )
    # A second run of one encoder knows the levels.
    for case, frame, encoder, coded in (
        ("20 numeric columns", numbers, None, ()),
        ("13 numeric and 26 text columns, levels known", mixed, Encoder(), ()),
        ("13 numeric and 26 text columns, levels new", mixed, None, levels),
    ):
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            frame.write_csv(file.name, float_precision=5)
            encode = partial(encode_file, file.name, encoder)
            parse = partial(parse_with_arrow, file.name, coded)
            rates = [rows / 1e6 / best_time(work)[0] for work in (encode, parse)]
        peer = "pyarrow, parsing and coding levels" if coded else "pyarrow, parsing only"
        yield Figure(f"CSV to blocks, {case}", rates[0], peer, rates[1], "M rows/s", True)


CASES = [gigabyte, growth, blocks]
