"""Starting a fit from an earlier model, or from the checkpoint of a fit that was cut short."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamopt.batch.runner import Parameters
from streamopt.data import Columns, Schema
from streamopt.data.labels import is_same_class
from streamopt.errors import InputError, SettingsError
from streamopt.model import Model, Network, container
from streamopt.paths import check_local

_KIND = "fit checkpoint"
_SECONDS_BETWEEN_SAVES = 1.0
_SHARE_OF_TIME_SAVING = 0.03


def starting_parameters(init: Model, blank: Model) -> Parameters:
    """`init`'s parameters laid out as `blank`'s. Features and classes new to it start at zero."""
    if (init.classes is None) != (blank.classes is None):
        raise SettingsError(
            f"init has the {init.loss.name} loss, and cannot start a fit with the "
            f"{blank.loss.name} loss"
        )
    _check_columns(init.schema.columns, blank.schema)
    if isinstance(init.hypothesis, Network) or isinstance(blank.hypothesis, Network):
        return _network_parameters(init, blank)
    coef: Any = np.atleast_2d(init.coef)
    intercept: Any = np.atleast_1d(init.intercept)
    is_by_place = init.schema.bare_widths or blank.schema.bare_widths
    if not (is_by_place and coef.shape[1] == blank.coef.shape[-1]):
        coef = _rearranged(coef.T, init.feature_names, blank.feature_names, "features").T
    if init.classes is not None and blank.classes is not None:
        table = np.column_stack([coef, intercept])
        if len(table) == 1:
            table = np.vstack([-table, table])[: len(init.classes)] / 2
        table = _rearranged(table, _respelled(init, blank), _classes(blank), "classes")
        table = table[1:] - table[:1] if len(table) == 2 else table
        if len(table) > 1 and blank.loss.link == "logit":
            table -= table.mean(axis=0)
        coef, intercept = table[:, :-1], table[:, -1]
    return coef, intercept


def _check_columns(before: Columns, schema: Schema) -> None:
    """A column that was left out may leak the target, so it must not come back unnoticed."""
    for name in schema.layout.kinds:
        if name in schema.columns.forced:
            continue
        if name in before.unused:
            raise SettingsError(
                f"column {name!r} is not a feature of the model to start from: leave it out again "
                "(--drop), or take it in (--numeric or --categorical)"
            )
        if name in before.text:
            raise SettingsError(f"the model to start from reads column {name!r} with --text")


def _classes(model: Model) -> list[Any]:
    return [] if model.classes is None else model.classes.tolist()


def _respelled(init: Model, blank: Model) -> list[Any]:
    """`init`'s classes, in the data's spelling where it has them."""
    known = _classes(blank)
    return [
        next((k for k in known if is_same_class(k, own)), own) if own not in known else own
        for own in _classes(init)
    ]


def _network_parameters(init: Model, blank: Model) -> Parameters:
    network = init.hypothesis
    if not isinstance(network, Network) or network != blank.hypothesis:
        raise SettingsError(f"init is a {network}, and cannot start a fit of a {blank.hypothesis}")
    have, want = _respelled(init, blank), _classes(blank)
    if have != want:
        raise InputError(f"init is a network for the classes {have}, but the data has {want}")
    first = network.layers(init.coef, init.intercept)[0].weights
    rest, is_by_place = init.coef[first.size :], init.schema.bare_widths or blank.schema.bare_widths
    if not (is_by_place and len(first) == blank.schema.width):
        first = _rearranged(
            first, init.schema.feature_names, blank.schema.feature_names, "features"
        )
    return np.append(first, rest)[None].astype(float), np.atleast_1d(init.intercept)


def _rearranged(lines: Any, have: Sequence[Any], want: Sequence[Any], what: str) -> Any:
    places = {name: place for place, name in enumerate(have)}
    sources = np.array([places.get(name, -1) for name in want], np.intp)
    if len(have) and len(want) and sources.max() < 0:
        raise InputError(f"init has none of the data's {what}, such as {want[0]!r}")
    return np.vstack([lines, np.zeros(lines.shape[1])])[sources]


class Checkpoint:
    """Keeps the latest iterate in a folder until the fit converges."""

    def __init__(self, folder: container.FilePath, identity: dict[str, Any]) -> None:
        check_local(Path(folder))
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.path, self.identity = Path(folder, "fit.checkpoint"), identity
        self._due = 0.0

    def load(self) -> Model | None:
        if not self.path.exists():
            return None
        stored, model = container.restore(
            self.path, {_KIND: lambda state: (state["identity"], Model.from_state(state["model"]))}
        )
        for name, value in self.identity.items():
            if stored.get(name) != value:
                raise SettingsError(
                    f"{self.path} belongs to another fit: its {name} is {stored.get(name)!r}, "
                    f"not {value!r}; use another folder, or delete it"
                )
        return model

    def offer(self, model: Callable[[], Model]) -> None:
        if (started := time.monotonic()) >= self._due:
            self.save(model())
            cost = time.monotonic() - started
            self._due = started + max(_SECONDS_BETWEEN_SAVES, cost / _SHARE_OF_TIME_SAVING)

    def save(self, model: Model) -> None:
        container.write(self.path, _KIND, {"identity": self.identity, "model": model.to_state()})

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
