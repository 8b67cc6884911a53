"""What must stay the same for a run to go on from a checkpoint."""

from __future__ import annotations

import json
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from streamopt.errors import InputError
from streamopt.model import load
from streamopt.model.container import State
from streamopt.online import Learner
from streamopt.stream.sources.base import Source

_START = "starting model"


def identity_of(source: Source, learner: Learner) -> State:
    settings = {name: value for name, value in learner.settings.items() if name != "columns"}
    reading = source.reading
    start = zlib.crc32(learner.model.coef.tobytes()) if learner.rows else None
    identity = {"source": source.name, **reading.columns.to_state(), **reading.format.to_state()}
    # Without --id, that column is a feature like any other.
    apart = None if reading.id_column in reading.columns.unused else reading.id_column
    # The starting model goes first, since it settles much of the rest.
    identity = {_START: start} | identity | settings | {"id column": apart}
    as_stored: State = json.loads(json.dumps(identity))
    return as_stored


def difference(saved: State, now: State, learner: Learner, output: Path | None) -> str | None:
    """The first thing that differs, in words."""
    for name, value in now.items():
        if saved.get(name) == value:
            continue
        if name != _START:
            return f"its {name} is {_shown(saved.get(name))}, not {_shown(value)}"
        if value is None:
            return "it began from a model, so give --init again"
        if not _is_published(learner, output):
            return "it began from another model than --init names now"
    return None


def _shown(value: object) -> str:
    if isinstance(value, dict):
        details = ", ".join(f"{key}={part}" for key, part in value.items() if key != "name")
        return f"{value.get('name', '')} ({details})".removesuffix(" ()").strip()
    return "unset" if value is None else repr(value)


def _is_published(learner: Learner, output: Path | None) -> bool:
    """A run that updates its starting model in place finds its own work there when it restarts."""
    with suppress(InputError):
        if output is not None and learner.rows:
            own, published = learner.model.coef, load(output).coef
            return own.shape == published.shape and np.allclose(own, published)
    return False
