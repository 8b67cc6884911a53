"""Targets: their classes, and the numbers that kernels get in their place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data import cells, values
from streamopt.data.block import Floats
from streamopt.data.columns import shown
from streamopt.data.values import Values
from streamopt.errors import InputError

Label = bool | int | float | str
MAX_CLASSES = 10_000
_ANSWERS = frozenset({"yes", "no", "true", "false"})


@dataclass(frozen=True)
class Labels:
    """Each row's target, NaN where it has none: a number or, given `names`, a place in them."""

    values: Floats
    names: Sequence[Label] | None = None

    @classmethod
    def of(cls, column: Values, is_flag: bool = False) -> Labels:
        if isinstance(column, np.ndarray):
            names = (False, True) if is_flag or column.dtype == bool else None
            return cls(np.ascontiguousarray(column, np.float64), names)
        found, places = values.distinct(column)
        levels = [cells.level_of(text) for text in found]
        numbers = {name: at for at, name in enumerate(sorted(set(filter(None, levels))))}
        return cls(
            np.array([numbers.get(name or "", np.nan) for name in levels], float)[places],
            list(numbers),
        )

    @property
    def is_text(self) -> bool:
        return bool(self.names and isinstance(self.names[0], str))

    def take(self, rows: slice | NDArray[np.integer[Any]]) -> Labels:
        return Labels(np.ascontiguousarray(self.values[rows]), self.names)

    def distinct(self, limit: int = MAX_CLASSES) -> list[Label] | None:
        """The labels that occur, sorted, or None if there are more than `limit`."""
        found = _distinct(self.values, limit)
        return None if found is None else [self._label(value) for value in found]

    def numbers(self, classes: Sequence[Label] | NDArray[Any] | None) -> Floats:
        """Each row's place in `classes`, or without classes its value."""
        if classes is None:
            if self.is_text:
                found = self.distinct(len(self.values)) or [""]
                word = next((name for name in found if not cells.readings(str(name))), found[0])
                raise InputError(
                    f"the target must be a number for this loss, but holds {shown(word)}"
                )
            return self.values
        found_values = _distinct(self.values, len(self.values)) or []
        places = {label: place for place, label in enumerate(classes)}
        numbers = [_place(self._label(value), places) for value in found_values]
        if numbers == found_values:
            return self.values
        return np.array([*numbers, np.nan])[np.searchsorted(found_values, self.values)]

    def _label(self, value: float) -> Label:
        if self.names is not None:
            return self.names[int(value)]
        return int(value) if value.is_integer() and abs(value) < 2**63 else value


def _distinct(numbers: Floats, limit: int) -> list[float] | None:
    head = np.unique(numbers[:1000])
    head = head[head == head]
    if len(head) > limit:
        return None
    # Counting is quicker than sorting where the first rows show every class.
    if len(head) > 4 or sum(np.count_nonzero(numbers == value) for value in head) < len(numbers):
        head = np.unique(numbers)
        head = head[head == head]
    return head.tolist() if len(head) <= limit else None


def _place(label: Label, places: dict[Any, int]) -> int:
    if label in places:
        return places[label]
    for known, place in places.items():
        if is_same_class(known, label):
            return place
    known = ", ".join(shown(np.asarray(label).item()) for label in list(places)[:8])
    raise InputError(f"the target {shown(label)} is not one of the model's classes ({known})")


def is_same_class(one: Any, other: Any) -> bool:
    """A file may spell as "1", "Y" or "YES" what the training data held as True or "yes"."""
    texts = [label.lower() for label in (one, other) if isinstance(label, str)]
    if len(texts) == 1 or _ANSWERS.intersection(texts):
        return bool(cells.meaning_of(one) == cells.meaning_of(other))
    return bool(texts) and _caseless(one) == _caseless(other)


def _caseless(text: str) -> str:
    """Case tells short codes apart, such as the letters a and A or the genotypes Aa and aa."""
    return text.casefold() if len(text) > 2 else text


def sorted_classes(labels: Iterable[Label]) -> list[Label]:
    """The distinct labels in the order of a model's classes, each in one of its spellings."""
    found = set(labels)
    if len(found) > MAX_CLASSES:
        raise too_many_classes()
    if not any(isinstance(label, str) for label in found):
        return sorted(found, key=float)
    names = sorted({cells.level_of(label) or "" for label in found})
    # The spellings that are kept should be alike, so that no stays before yes.
    styles = Counter(map(_style, names))
    names.sort(key=lambda name: (name.lower() in _ANSWERS, styles[_style(name)], _style(name)))
    answers = {cells.meaning_of(name): name for name in names if name.lower() in _ANSWERS}
    if answers:
        names = [answers.get(cells.meaning_of(name), name) for name in names]
    return sorted({_caseless(name): name for name in names}.values())


def _style(name: str) -> tuple[bool, bool]:
    return name.istitle(), name.islower()


def too_many_classes() -> InputError:
    return InputError(
        f"the target has more than {MAX_CLASSES:,} classes; check the column and the loss"
    )
