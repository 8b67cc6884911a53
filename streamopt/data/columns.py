"""The user's choices about columns, and how column names are matched."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

from streamopt.errors import InputError, SettingsError

# A count is a number that is zero, not missing, where a record leaves it out.
Kind = Literal["number", "flag", "count", "date", "datetime", "time", "category", "text"]

MAX_COLUMNS = 100_000
MAX_CAPACITY = 1 << 26
_LISTS = ("drop", "text", "categorical", "numeric")


@dataclass(frozen=True)
class Columns:
    """Which columns to leave out, which types to force, and which columns are not features.

    `capacity` is how many levels, words and open-ended keys get a coefficient of their own;
    later ones share as many again by hashing. None means 2²² in batch and 2¹⁸ on a stream.
    """

    drop: Collection[str] = ()
    text: Collection[str] = ()
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    target: str | None = None
    weights: str | None = None
    offset: str | None = None
    capacity: int | None = None

    def __post_init__(self) -> None:
        chosen: dict[str, str] = {}
        for option in _LISTS:
            given = getattr(self, option)
            names = (given,) if isinstance(given, str) else tuple(map(str, given))
            object.__setattr__(self, option, names)
            for name in names:
                if (other := chosen.setdefault(folded(name), option)) != option:
                    raise SettingsError(f"column {name!r} is named by both {other} and {option}")
        for role, name in self.roles.items():
            if (other := chosen.get(folded(name), "")) in ("drop", "text"):
                raise SettingsError(f"column {name!r} is named by both {role} and {other}")
        if self.capacity is not None and not 1 <= self.capacity <= MAX_CAPACITY:
            raise SettingsError(f"capacity must be from 1 to {MAX_CAPACITY:,}, not {self.capacity}")

    @property
    def roles(self) -> dict[str, str]:
        """The target, weights and offset columns that are named."""
        roles = {"target": self.target, "weights": self.weights, "offset": self.offset}
        return {role: name for role, name in roles.items() if name is not None}

    @property
    def named(self) -> list[str]:
        """Every column that an option names."""
        return [*self.roles.values(), *self.drop, *self.text, *self.categorical, *self.numeric]

    @cached_property
    def forced(self) -> dict[str, Kind]:
        options: dict[Kind, Collection[str]]
        options = {"text": self.text, "category": self.categorical, "number": self.numeric}
        return {name: kind for kind, names in options.items() for name in names}

    @cached_property
    def unused(self) -> frozenset[str]:
        """The columns that are not features."""
        return frozenset([*self.drop, *self.roles.values()])

    def to_state(self) -> dict[str, Any]:
        return asdict(self) | {option: list(getattr(self, option)) for option in _LISTS}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Columns:
        return cls(**state)


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().lstrip("\ufeff")


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """A name without the differences of case and spacing that people do not mean."""
    return "_".join(tidy(name).casefold().split())


def aliases(found: Collection[str], known: Iterable[str]) -> dict[str, str]:
    """Map each found name that is another spelling of an absent known name to that name."""
    known, found = dict.fromkeys(known), dict.fromkeys(found)
    absent = {folded(name): name for name in known if name not in found}
    others = [name for name in found if name not in known] if absent else []
    return {name: absent.pop(folded(name)) for name in others if folded(name) in absent}


def require(wanted: Iterable[str], found: Collection[str], source: str) -> None:
    """Refuse the first wanted column that is not there, suggesting the nearest that is."""
    for name in wanted:
        if name not in found:
            raise InputError(f"{source or 'the data'} has no column {name!r}{_hint(name, found)}")


def refuse_misspelt(wanted: Collection[str], found: Collection[str], source: str) -> None:
    """Like `require`, for records: a key may be yet to come, unless one very like it is there."""
    others = [name for name in found if name not in wanted]
    spelled = set(map(folded, found))
    require(
        [name for name in wanted if folded(name) not in spelled and _nearest(name, others, 0.65)],
        others,
        source,
    )


def _nearest(name: str, found: Collection[str], likeness: float) -> str | None:
    from difflib import get_close_matches

    spellings = {folded(other): other for other in found}
    near = get_close_matches(folded(name), spellings, 1, likeness)
    return spellings[near[0]] if near else None


def _hint(name: str, found: Collection[str]) -> str:
    if near := _nearest(name, found, 0.6):
        return f"; did you mean {shown(near)}?"
    listed = ", ".join(map(shown, list(found)[:8])) + (", …" if len(found) > 8 else "")
    return f"; its columns are {listed}" if found else ""


def shown(value: object) -> str:
    """A value quoted for a message: short, on one line, and free of control characters."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:58]}…{text[-1]}"
