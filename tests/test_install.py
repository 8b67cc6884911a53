"""A copy of the package that cannot be written to, run as a command."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamopt as so

X = np.random.default_rng(0).normal(size=200)
FIT = "fit data.csv --target y -o fitted.model"
LEARN = "learn data.csv --target y -o learnt.model"
PREDICT = "predict fitted.model data.csv"


@pytest.fixture
def run(tmp_path):
    """Runs a command with tmp_path/home for a home, and returns its output and its notes."""
    copy = tmp_path / "site" / "streamopt"
    shutil.copytree(Path(so.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not stop root, so a file stands wherever a cache folder would go.
    for folder in {module.parent for module in copy.rglob("*.py")}:
        (folder / "__pycache__").touch()
    table = np.column_stack([X, 2 * X + 1])
    np.savetxt(tmp_path / "data.csv", table, delimiter=",", header="x,y", comments="")
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment |= {"PYTHONPATH": str(copy.parent), "HOME": str(tmp_path / "home")}

    def run(line):
        command = [sys.executable, "-m", "streamopt.cli", *line.split()]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    return run


def assert_right(predictions):
    assert np.loadtxt(predictions.splitlines()[1:]) == pytest.approx(2 * X + 1, abs=0.05)


def test_kernels_are_kept_in_the_home_folder_and_compiled_once(run, tmp_path):
    (tmp_path / "home").mkdir()
    for line in (FIT, LEARN):
        assert "later runs reuse them" in run(line)[1]
    assert_right(run(PREDICT)[0])
    assert any((tmp_path / "home").rglob("*.nbi"))
    for line in (FIT, LEARN, PREDICT):
        assert "compiling" not in run(line)[1]


def test_a_fit_needs_no_writable_folder(run, tmp_path):
    (tmp_path / "home").touch()
    assert "set NUMBA_CACHE_DIR" in run(FIT)[1]
    model = so.load(tmp_path / "fitted.model")
    assert model.predict({"x": X}) == pytest.approx(2 * X + 1, abs=0.05)
