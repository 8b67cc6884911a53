"""The data sets that a study runs on: the user's, or the built-in ones."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from streamopt.batch.shards import open_dataset
from streamopt.compare import generated
from streamopt.compare.judging import Objective, has_contrast
from streamopt.compare.sources import InMemory, Source, first_rows
from streamopt.data import Block, as_files, describe
from streamopt.data.readers.sources import display_name
from streamopt.errors import InputError
from streamopt.model import Loss, get_loss

PARTS = ("convergence", "scale", "drift")
FEWEST_ROWS = 100
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 50_000
_GENERATED_ROWS, _CURVE_ROWS = 1_000_000, 250_000
_log = logging.getLogger("streamopt")


@dataclass(frozen=True)
class Subject:
    """`source` holds the training rows in random order, and `in_order` all rows as they came."""

    name: str
    description: str
    objective: Objective
    source: Source
    held_out: Block
    in_order: Block
    convergence_rows: int
    client: Any
    parts: tuple[str, ...] = PARTS


def from_data(
    data: dict[str, Any],
    loss: Loss | None,
    l1: float,
    l2: float | None,
    limit: int | None,
    seed: int,
    client: Any,
) -> Subject:
    classify = None if loss is None else loss.classifies
    with open_dataset(**data, classify=classify, client=client or False) as opened:
        opened.raise_if_non_finite()
        rows = first_rows(opened, limit)
    if rows.target is None:
        raise InputError("a study needs a target")
    if rows.rows < FEWEST_ROWS:
        raise InputError(f"a study needs at least {FEWEST_ROWS} rows, but there are {rows.rows}")
    loss = loss or get_loss("squared" if opened.classes is None else "logistic")
    objective = Objective(loss, len(opened.classes or ()), l1, l2)
    loss.check_class_count(objective.classes)
    loss.check_targets(rows.target)
    for line in (*(f"read as {line}" for line in describe(opened.schema)), *opened.notes):
        _log.info("%s", line)
    target = opened.schema.columns.target
    description = (
        f"{'The first ' * (rows.rows < opened.rows)}{rows.rows:,} rows with {rows.width:,} features"
        f"{'' if target is None else f', predicting {target}'}; {loss.name} loss."
    )
    return _split(_name(data["X"]), description, objective, rows, seed, client)


def built_in(
    l1: float, l2: float | None, rows: int | None, seed: int, client: Any
) -> Iterator[Subject]:
    from river.datasets import Shuttle

    objective = Objective(get_loss("logistic"), 2, l1, l2)
    steady = generated.Steady(rows or _GENERATED_ROWS, seed)
    few = min(steady.rows, _CURVE_ROWS)
    columns = f"{generated.WIDTH} correlated, unscaled columns"
    subject = Subject(
        "Steady data",
        f"{steady.rows:,} generated rows with {columns}; logistic loss. {_place(client)}",
        objective,
        steady,
        steady.held_out(_MOST_HELD_OUT),
        generated.drifting(few, seed),
        few,
        client,
        ("convergence", "scale"),
    )
    yield subject
    description = (
        f"{few:,} generated rows with {columns}; logistic loss. Half of the coefficients change "
        "sign at 45% of the rows, and the others at 75%."
    )
    yield replace(subject, name="Drifting data", description=description, parts=("drift",))
    table = np.loadtxt(Shuttle().path, delimiter=",", skiprows=1)
    shuttle = Block(np.ascontiguousarray(table[:, :-1]), target=table[:, -1].copy())
    description = (
        f"{shuttle.rows:,} real readings of {shuttle.width} sensors, predicting anomalies (UCI "
        "Statlog Shuttle, as bundled with river); logistic loss."
    )
    yield _split("Shuttle", description, objective, shuttle, seed, None)


def _split(
    name: str, description: str, objective: Objective, rows: Block, seed: int, client: Any
) -> Subject:
    order = np.random.default_rng(seed).permutation(rows.rows)
    count = min(round(_HELD_OUT_SHARE * rows.rows), _MOST_HELD_OUT)
    held_out, training = rows.take(np.sort(order[:count])), rows.take(order[count:])
    if objective.classes and not (has_contrast(held_out) and has_contrast(training)):
        raise InputError("a study needs at least two classes among both training and held-out rows")
    description += f" {count:,} random rows are held out. {_place(client)}"
    source = InMemory(training)
    return Subject(name, description, objective, source, held_out, rows, source.rows, client)


def _place(client: Any) -> str:
    if client is None:
        return "Everything runs in one process."
    workers = len(client.nthreads())
    cluster = f"{workers} Dask worker{'s' * (workers != 1)}"
    return (
        f"For convergence and scale, batch solvers run on {cluster}; all else runs in one process."
    )


def _name(X: Any) -> str:
    if (files := as_files(X)) is None:
        return "Your data"
    first, *others = files.expanded()
    return PurePath(display_name(first)).name + f" and {len(others):,} more" * bool(others)
