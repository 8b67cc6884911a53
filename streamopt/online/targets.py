"""Targets on a stream: the loss that they call for, and classes that may arrive at any time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamopt.data import Label, Labels, cells
from streamopt.data.columns import shown
from streamopt.errors import InputError
from streamopt.model import Loss, get_loss

# Every class has its own weights for every feature, so this bounds memory.
MOST_CLASSES = 256
_ROWS_TO_TRUST_TWO_VALUES = 20


def pick_loss(labels: Labels) -> Loss | None:
    """Logistic for text or two values, else squared. None while there is no target."""
    if not (count := np.count_nonzero(labels.values == labels.values)):
        return None
    found = labels.distinct(2)
    is_binary = found is not None and (
        {*found} <= {0, 1}
        or {*found} <= {-1, 1}
        or (len(found) == 2 and count >= _ROWS_TO_TRUST_TWO_VALUES)
    )
    return get_loss("logistic" if labels.is_text or is_binary else "squared")


@dataclass(frozen=True)
class Classes:
    """The labels so far, sorted. `is_guessed` says that the loss was picked from the targets."""

    seen: tuple[Label, ...] = ()
    is_guessed: bool = False

    @cached_property
    def labels(self) -> list[Label]:
        """While only one of 0 and 1, False and True or -1 and 1 has come, the other is presumed."""
        if len(self.seen) != 1 or (only := self.seen[0]) not in (-1, 0, 1):
            return list(self.seen)
        return [False, True] if isinstance(only, bool) else [min(int(only), 0), 1]

    def place(self, label: Label) -> int | None:
        """The class number of a label that has come before."""
        if label not in self.seen:
            try:  # It may be another spelling of one.
                label = self.seen[int(Labels(np.zeros(1), [label]).numbers(self.seen)[0])]
            except InputError:
                return None
        return self.labels.index(label)

    def with_label(self, label: Label, loss: Loss) -> "Classes":
        if self.seen and isinstance(label, str) != isinstance(self.seen[0], str):
            if isinstance(label, str):
                raise InputError(f"the classes are numbers, but a target is {shown(label)}")
            label = cells.level_of(label) or ""
        if len(self.seen) == 2 and self.is_guessed and not isinstance(label, str):
            raise InputError(
                f"the target looked like two classes, but now holds {shown(label)}; "
                "name the loss: squared for amounts, or logistic for classes"
            )
        if len(self.seen) == MOST_CLASSES:
            raise InputError(
                f"the target has more than {MOST_CLASSES} classes; is it the right column, "
                "and the right loss?"
            )
        if len(self.seen) == 2 and loss.name not in ("logistic", "hinge"):
            raise InputError(
                f"the {loss.name} loss takes two classes, but {shown(label)} is a third"
            )
        return Classes(tuple(sorted((*self.seen, label))), self.is_guessed)

    def arrivals(self, labels: Labels) -> Iterator[tuple[int, Label]]:
        """The labels that have not come before and their first rows, in order."""
        found = labels.distinct(len(labels.values)) or []
        if all(label in self.seen for label in found):
            return
        if len(found) > 8:
            values, rows = np.unique(labels.values, return_index=True)
            first_rows = rows[values == values].tolist()
        else:
            numbers = found if labels.names is None else map(labels.names.index, found)
            first_rows = [int(np.argmax(labels.values == number)) for number in numbers]
        for row, label in sorted(zip(first_rows, found, strict=True)):
            if self.place(label) is None:
                yield row, label

    def runs(self, labels: Labels, loss: Loss) -> list[tuple[int, "Classes"]]:
        """The rows at which the classes change, starting with row 0, and what they change to."""
        runs = [(0, self)]
        for row, label in self.arrivals(labels):
            if runs[-1][1].place(label) is None:
                runs.append((row, runs[-1][1].with_label(label, loss)))
        return runs

    def refusals(self, labels: Labels, loss: Loss) -> dict[int, str]:
        """Why each row with a label that cannot become a class is refused."""
        classes, causes = self, {}
        for row, label in self.arrivals(labels):
            try:
                classes = classes.with_label(label, loss)
            except InputError as error:
                causes[labels.values[row]] = str(error)
        rows = np.flatnonzero(np.isin(labels.values, list(causes))).tolist() if causes else []
        return {row: causes[labels.values[row]] for row in rows}


def refusals(labels: Labels, loss: Loss, classes: Classes) -> dict[int, str]:
    """Why each row whose target cannot be learned is refused."""
    if loss.classifies:
        return classes.refusals(labels, loss)
    lowest = np.inf if labels.is_text else loss.lowest_target
    need = "a number" if labels.is_text else f"at least {lowest:g}"
    rows = np.flatnonzero(labels.values < lowest).tolist()
    return dict.fromkeys(rows, f"the {loss.name} loss needs a target that is {need}")
