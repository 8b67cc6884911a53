"""A dict of words and their counts, encoded by one kernel exactly as `Encoder.encode_one` would."""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from numpy.typing import NDArray

from streamopt.compiled import helper, strict_kernel
from streamopt.data.block import Floats
from streamopt.data.columns import tidy
from streamopt.data.hashing import FNV_BASIS, assign_slots, extended
from streamopt.data.layout import Layout
from streamopt.data.records import EXACT
from streamopt.data.vocabulary import LONGEST_NAME, NAME_END, Keys, Vocabulary
from streamopt.online.boxes import bound, unbox
from streamopt.online.loops import span
from streamopt.vectors import Pointer

NUMBERS = frozenset([float, int, bool, np.float64, np.float32, np.int64])
_TEXTS = frozenset([str, np.str_])
_BASIS, _END, _SPACE = np.uint64(FNV_BASIS), ord(NAME_END), ord(" ")
_packer = lru_cache(1024)(lambda count: struct.Struct(f"{count}d").pack_into)


class _Buffers(NamedTuple):
    dense: Floats
    starts: NDArray[np.int64]
    slots: NDArray[np.int32]
    values: Floats
    absent: Floats  # what each column reads as in a record that leaves it out
    columns: NDArray[np.uint64]  # the table of the columns' keys
    given: Floats  # This and the next two are in the record's order.
    hashes: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    order: NDArray[np.int64]  # the sparse entries, by name
    keys: NDArray[np.uint64]
    names: NDArray[np.uint8]
    width: int
    buckets: int


class CountCoder:
    """Writes a record into a row's buffers. It declines whatever needs a closer look."""

    def __init__(self, layout: Layout, vocabulary: Vocabulary, row: tuple[Any, ...]) -> None:
        """`row` has the dense values, the bounds of the sparse ones, their slots and themselves."""
        self._vocabulary, self._room = vocabulary, len(row[-1])
        columns, room = Vocabulary(len(layout.kinds)), self._room
        columns.slots_of(list(layout.kinds), grow=True)
        table = columns.table_for(columns.size)
        absent = np.array([0.0 if kind == "count" else np.nan for kind in layout.kinds.values()])
        given, names = np.empty(room), np.empty(room * (LONGEST_NAME + 1), np.uint8)
        (hashes, keys), places = np.empty((2, room), np.uint64), np.empty((2, room + 1), np.int64)
        parts = *row, absent, table, given, hashes, *places, keys, names, len(absent), len(table)
        self._code: Callable[..., tuple[int, int]] = bound(_code, (_Buffers._make(parts),))
        self._given, self._keys, self._names = given.data, keys.data, names.data

    @staticmethod
    def suits(layout: Layout) -> bool:
        is_numeric = {*layout.kinds.values()} <= {"number", "count", "flag"}
        return layout.is_open and is_numeric and not layout.columns.named

    def take(self, record: dict[Any, Any], grow: bool) -> bool:
        """Raises what `sum` and `struct` do for values that are not numbers."""
        vocabulary, count, values = self._vocabulary, len(record), record.values()
        size, shared = vocabulary.size, vocabulary.capacity if vocabulary.hashed else 0
        if count > self._room or not _TEXTS.issuperset(map(type, record)):
            return False
        if (room := size + count if grow else size) > vocabulary.capacity:
            if not shared:
                return False
            room = shared
        text = "\0".join(record)
        is_tidy = text.isascii() or [*map(tidy, record)] == [*record]
        if not is_tidy or type(sum(values)) not in NUMBERS:
            return False
        _packer(count)(self._given, 0, *values)
        table = vocabulary.table_for(room)
        added, length = self._code(text.encode(), count, table, size, room, shared)
        if added > 0:
            vocabulary.extend(self._keys[:added], self._names[:length])
        return bool(added >= 0)


@strict_kernel
def _code(
    own_at: int, text: bytes, count: int, table: Keys, size: int, room: int, shared: int
) -> tuple[int, int]:
    """Returns how many names are new, or -1 to decline, and how many bytes they take."""
    own = unbox(own_at, _Buffers)
    entries = _fill_columns(own, count) if _split(own, text, count) else -1
    if entries < 0:
        return -1, 0
    _sort(own, text, entries)
    for i in span(0, entries):
        own.keys[i] = own.hashes[own.order[i]]
    keys, slots = carray(own.keys, entries), carray(own.slots, entries)
    new = assign_slots(keys, table, size, room, shared, slots) - size
    kept = added = length = 0
    for i in span(0, entries):
        entry, slot = own.order[i], own.slots[i]
        own.slots[kept], own.values[kept] = slot, own.given[entry]
        kept += slot >= 0
        if added < new and slot == size + added:
            for at in span(own.offsets[entry], own.offsets[entry + 1]):
                own.names[length] = text[at]
                length += 1
            own.keys[added], own.names[length - 1] = own.hashes[entry], _END
            added += 1
    own.starts[1] = kept
    return added, length


@helper
def _split(own: _Buffers, text: bytes, count: int) -> bool:
    """Find and hash the names. False unless all names and values can be taken as they are."""
    at = 0
    for entry in span(0, count):
        start, key = at, _BASIS
        while at < len(text) and text[at] != 0:
            key, at = extended(key, text[at]), at + 1
        if not (0 < at - start <= LONGEST_NAME and abs(own.given[entry]) < EXACT):
            return False
        if text[start] <= _SPACE or text[at - 1] <= _SPACE:
            return False
        own.offsets[entry], own.hashes[entry] = start, key
        own.offsets[entry + 1] = at = at + 1
    return at >= len(text) + (count > 0)


@helper
def _fill_columns(own: _Buffers, count: int) -> int:
    """Returns how many entries are left to be sparse, or -1 if a column's number is missing."""
    columns = carray(own.columns, (own.buckets, 2))
    none: Any = np.int64(0)  # A literal would compile `assign_slots` a second time.
    assign_slots(carray(own.hashes, count), columns, none, none, none, carray(own.slots, count))
    entries = 0
    for j in span(0, own.width):
        own.dense[j] = own.absent[j]
    for entry in span(0, count):
        if own.slots[entry] >= 0:
            own.dense[own.slots[entry]] = own.given[entry]
        elif own.given[entry] != 0:
            own.order[entries] = entry
            entries += 1
    for j in span(0, own.width):
        if own.dense[j] != own.dense[j]:
            return -1
    return entries


@helper
def _sort(own: _Buffers, text: bytes, entries: int) -> None:
    """Shell's sort, which needs no memory and compiles quickly."""
    gap = entries
    while gap > 1:
        gap = gap // 3 | 1
        for i in span(gap, entries):
            entry, at = own.order[i], i
            while at >= gap and _precedes(text, own.offsets, entry, own.order[at - gap]):
                own.order[at], at = own.order[at - gap], at - gap
            own.order[at] = entry


@helper
def _precedes(text: bytes, offsets: Pointer, first: int, second: int) -> bool:
    """Bytes of UTF-8 sort as their characters do."""
    a, b = offsets[first], offsets[second]
    a_end, b_end = offsets[first + 1] - 1, offsets[second + 1] - 1
    while a < a_end and b < b_end and text[a] == text[b]:
        a, b = a + 1, b + 1
    return bool(b < b_end and (a == a_end or text[a] < text[b]))
