import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from streamopt.cli.app import app


class Command:
    """Runs `streamopt` in this process."""

    def __call__(self, line, *more, status=0):
        result = CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, line, *more, status=0):
        return json.loads(self(line, *more, "--json", status=status).stdout)

    def error(self, line, *more):
        """The one line that a failure prints."""
        result = self(line, *more, status=1)
        [message] = [line for line in result.stderr.splitlines() if "compiling" not in line]
        assert message.startswith("error: ")
        assert not result.stdout
        return message


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()


@pytest.fixture
def frame():
    rng = np.random.default_rng(5)
    a, b, group = rng.normal(size=400), rng.normal(10, 3, 400), rng.choice(["u", "v", "w"], 400)
    signal = a - 0.3 * (b - 10) + (group == "v")
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "group": group,
            "w": rng.uniform(0.5, 2, 400),
            "value": signal + rng.normal(size=400),
            "count": rng.poisson(np.exp(signal / 3)),
            "label": np.where(signal + rng.logistic(size=400) > 0, "yes", "no"),
            "grade": np.array(["lo", "mid", "top"])[
                np.digitize(signal + rng.normal(size=400), [0, 1])
            ],
        }
    )


@pytest.fixture
def write(run, frame):
    """Writes data.csv with the three features and the named columns, and returns its frame."""

    def write(*names):
        part = frame[["a", "b", "group", *names]]
        part.to_csv("data.csv", index=False)
        return part

    return write
