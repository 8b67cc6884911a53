"""The names of the sparse features, in the order of their slots."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data.columns import MAX_CAPACITY
from streamopt.errors import InputError

Keys = NDArray[np.uint64]
Slots = NDArray[np.int32]
# Gives the names of the entries at some places, in UTF-8.
Namer = Callable[[NDArray[np.intp]], list[bytes]]

NAME_END = b"\xff"  # Never occurs in UTF-8.
LONGEST_NAME = 200
_REMEMBERED = 1 << 16


class Vocabulary:
    """Append-only, and bounded: past `capacity` names, new ones share hashed slots."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self.hashed = False
        self._keys = bytearray()
        self._names = bytearray()
        self._table: Keys | None = None
        self._recent: dict[str, int] = {}

    @property
    def width(self) -> int:
        return 2 * self.capacity if self.hashed else self.size

    @property
    def keys(self) -> Keys:
        return np.frombuffer(self._keys, np.uint64).copy()

    @property
    def names(self) -> list[str]:
        """The names of the slots that are not shared."""
        return [name.decode(errors="replace") for name in self._encoded()]

    def _encoded(self) -> list[bytes]:
        return bytes(self._names).split(NAME_END)[:-1]

    def slots(self, keys: Keys, namer: Namer | None = None) -> Slots:
        """Each key's slot, or -1. New keys are added only if there is a `namer`."""
        room = min(self.capacity, self.size + len(keys)) if namer else 0
        shared = self.capacity if namer or self.hashed else 0
        slots, size = _assign(keys, self.table_for(max(room, self.size)), self.size, room, shared)
        if namer and size > self.size:
            first_uses = _first_uses(slots, self.size, size)
            self._append(keys[first_uses], namer(first_uses))
        if namer and not self.hashed and size == self.capacity:
            self.hashed = bool(slots.max(initial=0) >= size)
        return slots

    def slots_of(self, names: Sequence[str], grow: bool) -> Slots:
        encoded = utf8(names)
        return self.slots(keys_of(encoded), partial(pick, encoded) if grow else None)

    def few_slots_of(self, names: list[str], grow: bool) -> list[int]:
        """Like `slots_of`, but quick for the names of one record."""
        try:
            return [self._recent[name] for name in names]
        except KeyError:
            if len(self._recent) > _REMEMBERED:
                self._recent.clear()
        others = [name for name in names if name not in self._recent]
        found = dict(zip(others, self.slots_of(others, grow).tolist(), strict=True))
        self._recent |= {n: at for n, at in found.items() if at >= 0 and len(n) < LONGEST_NAME}
        return [found[name] if name in found else self._recent[name] for name in names]

    def absorb(self, other: Vocabulary) -> Slots:
        """Add another vocabulary's names, and return the slot here of each of its slots."""
        slots = self.slots(other.keys, lambda at: pick(other._encoded(), at))
        if not other.hashed:
            return slots
        if other.capacity != self.capacity:
            raise InputError("models of different capacities hash their features differently")
        self.hashed = True
        return np.concatenate([slots, np.arange(self.capacity, self.width, dtype=np.int32)])

    def sorted(self, without: Iterable[str]) -> Vocabulary:
        """A vocabulary of the same names in their order, but for some."""
        if not self.size:
            return self
        names, keys = self._encoded(), self.keys
        kept = np.flatnonzero(~np.isin(keys, keys_of(utf8(without)))).tolist()
        order = np.array(sorted(kept, key=names.__getitem__), np.intp)
        other = Vocabulary(self.capacity)
        other._append(keys[order], pick(names, order))
        other.hashed = self.hashed
        return other

    def rewind(self, size: int, hashed: bool) -> None:
        """Forget the names that came after the first `size`."""
        keys, names = self.keys[:size], self._encoded()[:size]
        self._keys, self._names, self._table, self._recent = bytearray(), bytearray(), None, {}
        self.size, self.hashed = 0, hashed
        self._append(keys, names)

    def copy(self) -> Vocabulary:
        other = Vocabulary(self.capacity)
        other.size, other.hashed = self.size, self.hashed
        other._keys, other._names = self._keys.copy(), self._names.copy()
        return other

    def _append(self, keys: Keys, names: list[bytes]) -> None:
        if max(map(len, names), default=0) > LONGEST_NAME:
            names = list(map(_shortened, names, keys.tolist()))
        self.extend(np.ascontiguousarray(keys).data, NAME_END.join([*names, b""]))

    def extend(self, keys: memoryview, names: bytes | memoryview) -> None:
        """Record the keys that took the next slots, and their names, each with its `NAME_END`."""
        self._keys += keys
        self._names += names
        self.size += len(keys)

    def table_for(self, size: int) -> Keys:
        """The table that `assign_slots` takes, with room for so many keys."""
        table = self._table
        if table is None or len(table) < 2 * size:
            table = np.zeros((1 << max(2 * size - 1, 15).bit_length(), 2), np.uint64)
            _assign(self.keys, table, 0, self.size, 0)
            self._table = table
        return table

    def to_state(self) -> dict[str, Any]:
        names = np.frombuffer(self._names, np.uint8).copy()
        return {"capacity": self.capacity, "hashed": self.hashed, "keys": self.keys, "names": names}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Vocabulary:
        restored = cls(int(state["capacity"]))
        restored._keys = bytearray(np.asarray(state["keys"], np.uint64).tobytes())
        restored._names = bytearray(np.asarray(state["names"], np.uint8).tobytes())
        restored.size, restored.hashed = len(state["keys"]), bool(state["hashed"])
        if (
            not restored._names.count(NAME_END)
            == restored.size
            <= restored.capacity
            <= MAX_CAPACITY
        ):
            raise ValueError("the vocabulary's sizes disagree")
        return restored

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.to_state(),)


def _assign(keys: Keys, table: Keys, size: int, room: int, shared: int) -> tuple[Slots, int]:
    slots = np.empty(len(keys), np.int32)
    if not len(keys):
        return slots, size
    from streamopt.data.hashing import assign_slots

    return slots, assign_slots(keys, table, size, room, shared, slots)


def _first_uses(slots: Slots, start: int, stop: int) -> NDArray[np.intp]:
    """Where each of the new slots first occurs, which is where the running maximum reaches it."""
    if stop - start == len(slots):
        return np.arange(len(slots))
    fresh = np.flatnonzero((slots >= start) & (slots < stop))
    highest = np.maximum.accumulate(slots[fresh])
    return fresh[np.searchsorted(highest, np.arange(start, stop, dtype=np.int32))]


def _shortened(name: bytes, key: int) -> bytes:
    if len(text := name.decode(errors="replace")) <= LONGEST_NAME:
        return name
    return f"{text[:LONGEST_NAME]}…{key:x}".encode()


def utf8(names: Iterable[str]) -> list[bytes]:
    return [name.encode(errors="replace") for name in names]


def pick(names: list[bytes], places: NDArray[np.intp]) -> list[bytes]:
    return list(map(names.__getitem__, places.tolist()))


def keys_of(names: list[bytes]) -> Keys:
    from streamopt.data import hashing

    if len(names) <= 8:
        return np.array([hashing.key_of(name) for name in names], np.uint64)
    starts = np.zeros(len(names) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, names), np.int64, len(names)), out=starts[1:])
    return text_keys(starts, np.frombuffer(b"".join(names), np.uint8), b"", np.empty(0, np.uint64))


def text_keys(
    starts: NDArray[np.int64], data: NDArray[np.uint8], prefix: bytes, skipped: Keys
) -> Keys:
    """The key of each text with `prefix` before it, or 0 where that key is skipped."""
    from streamopt.data import hashing

    keys = np.empty(len(starts) - 1, np.uint64)
    starts.flags.writeable = data.flags.writeable = False  # One compiled variant serves all.
    hashing.hash_texts(starts, data, np.uint64(hashing.key_of(prefix)), skipped, keys)
    return keys
