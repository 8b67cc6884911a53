"""The names of the sparse features, in the order of their slots."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamopt.data.columns import MAX_CAPACITY
from streamopt.errors import InputError

Keys = NDArray[np.uint64]
Slots = NDArray[np.int32]
# Gives the names of the entries at some places.
Namer = Callable[[NDArray[np.intp]], Iterable[str]]

_END = b"\xff"  # Never occurs in UTF-8.
_LONGEST_NAME = 200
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
        return self._names_at(np.arange(self.size))

    def _names_at(self, slots: NDArray[np.intp]) -> list[str]:
        names = bytes(self._names)
        ends = np.append(-1, np.flatnonzero(np.frombuffer(names, np.uint8) == _END[0]))
        spans = zip((ends[slots] + 1).tolist(), ends[slots + 1].tolist(), strict=True)
        return [names[start:stop].decode(errors="replace") for start, stop in spans]

    def slots(self, keys: Keys, namer: Namer | None = None) -> Slots:
        """Each key's slot, or -1. New keys are added only if there is a `namer`."""
        room = min(self.capacity, self.size + len(keys)) if namer else 0
        shared = self.capacity if namer or self.hashed else 0
        slots, size = _assign(keys, self._table_for(max(room, self.size)), self.size, room, shared)
        if namer and size > self.size:
            # A new slot's first use is where the running maximum reaches it.
            fresh = np.flatnonzero((slots >= self.size) & (slots < size))
            highest = np.maximum.accumulate(slots[fresh])
            first_uses = fresh[np.searchsorted(highest, np.arange(self.size, size, dtype=np.int32))]
            self._append(keys[first_uses], namer(first_uses))
        if namer and not self.hashed and size == self.capacity:
            self.hashed = bool(slots.max(initial=0) >= size)
        return slots

    def slots_of(self, names: Sequence[str], grow: bool) -> Slots:
        return self.slots(keys_of(names), (lambda at: [names[i] for i in at]) if grow else None)

    def few_slots_of(self, names: list[str], grow: bool) -> list[int]:
        """Like `slots_of`, but quick for the names of one record."""
        try:
            return [self._recent[name] for name in names]
        except KeyError:
            slots: list[int] = self.slots_of(names, grow).tolist()
        if len(self._recent) > _REMEMBERED:
            self._recent.clear()
        pairs = zip(names, slots, strict=True)
        self._recent.update(
            (name, at) for name, at in pairs if at >= 0 and len(name) < _LONGEST_NAME
        )
        return slots

    def absorb(self, other: Vocabulary) -> Slots:
        """Add another vocabulary's names, and return the slot here of each of its slots."""
        slots = self.slots(other.keys, other._names_at)
        if not other.hashed:
            return slots
        if other.capacity != self.capacity:
            raise InputError("models of different capacities hash their features differently")
        self.hashed = True
        return np.concatenate([slots, np.arange(self.capacity, self.width, dtype=np.int32)])

    def reordered(self, slots: Sequence[int]) -> Vocabulary:
        """A vocabulary of the names at the given slots."""
        other, places = Vocabulary(self.capacity), np.array(slots, np.intp)
        other._append(self.keys[places], self._names_at(places))
        other.hashed = self.hashed
        return other

    def copy(self) -> Vocabulary:
        other = Vocabulary(self.capacity)
        other.size, other.hashed = self.size, self.hashed
        other._keys, other._names = self._keys.copy(), self._names.copy()
        return other

    def _append(self, keys: Keys, names: Iterable[str]) -> None:
        self._keys += keys.tobytes()
        self._names += b"".join(
            [
                (name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…{key:x}").encode(
                    errors="replace"
                )
                + _END
                for name, key in zip(names, keys.tolist(), strict=True)
            ]
        )
        self.size += len(keys)

    def _table_for(self, size: int) -> Keys:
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
        if not restored._names.count(_END) == restored.size <= restored.capacity <= MAX_CAPACITY:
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


def keys_of(names: Sequence[str]) -> Keys:
    from streamopt.data import hashing

    if len(names) <= 8:
        return np.array([hashing.key_of(name) for name in names], np.uint64)
    encoded = [name.encode(errors="replace") for name in names]
    starts = np.zeros(len(names) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(names)), out=starts[1:])
    return text_keys(starts, np.frombuffer(b"".join(encoded), np.uint8), "", np.empty(0, np.uint64))


def text_keys(
    starts: NDArray[np.int64], data: NDArray[np.uint8], prefix: str, skipped: Keys
) -> Keys:
    """The key of each text with `prefix` before it, or 0 where that key is skipped."""
    from streamopt.data import hashing

    keys = np.empty(len(starts) - 1, np.uint64)
    starts.flags.writeable = data.flags.writeable = False  # One compiled variant serves all.
    hashing.hash_texts(starts, data, np.uint64(hashing.key_of(prefix)), skipped, keys)
    return keys
