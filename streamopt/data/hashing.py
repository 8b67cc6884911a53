"""Kernels that turn names into 64-bit keys, and keys into slots.

A key is the FNV-1a hash of a feature's name in UTF-8. Saved models depend on that.
"""

import numpy as np
from numpy.typing import NDArray

from streamopt.compiled import helper, strict_kernel
from streamopt.vectors import pointer, prefetch

Keys = NDArray[np.uint64]

NO_KEY = np.uint64(0)
FNV_BASIS = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3
_PRIME = np.uint64(_FNV_PRIME)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_IS_SPACE = np.array([byte < 128 and chr(byte).isspace() for byte in range(256)])
_HALF, _AHEAD = np.uint64(32), np.uint64(24)


def key_of(name: bytes) -> int:
    key = FNV_BASIS
    for byte in name:
        key = (key ^ byte) * _FNV_PRIME & 0xFFFFFFFFFFFFFFFF
    return key


@helper
def extended(key: np.uint64, byte: int) -> np.uint64:
    return (key ^ np.uint64(byte)) * _PRIME


@strict_kernel
def hash_texts(
    starts: NDArray[np.int64], data: NDArray[np.uint8], prefix: np.uint64, skipped: Keys, keys: Keys
) -> None:
    """Continue the hash `prefix` over each trimmed text. Texts whose key is skipped get none."""
    for row in range(len(starts) - 1):
        start, stop = starts[row], starts[row + 1]
        while start < stop and _IS_SPACE[data[start]]:
            start += 1
        while start < stop and _IS_SPACE[data[stop - 1]]:
            stop -= 1
        key = prefix
        for at in range(np.uint64(start), np.uint64(stop)):
            key = extended(key, data[at])
        if stop - start <= 4:  # No spelling of a missing level is longer.
            found = False
            for at in range(len(skipped)):
                found |= key == skipped[at]
            key = NO_KEY if found else key
        keys[row] = key


@strict_kernel
def assign_slots(
    keys: Keys, table: Keys, size: int, room: int, capacity: int, slots: NDArray[np.int32]
) -> int:
    """Look each key up in an open-addressing table of (key, slot) pairs, and return the new size.

    A new key takes the next slot while the size is below `room`. After that it shares one of
    the `capacity` slots that follow the named ones or, if `capacity` is 0, gets -1.
    """
    mask = np.uint64(len(table) - 1)
    pairs, last = pointer(table), np.uint64(len(keys) - 1)
    for entry in range(np.uint64(len(keys))):
        ahead = (keys[min(entry + _AHEAD, last)] * _GOLDEN_RATIO) >> _HALF
        prefetch(pairs, 2 * np.int64(ahead & mask))
        key = keys[entry]
        mixed = (key * _GOLDEN_RATIO) >> _HALF
        at = mixed & mask
        while table[at, 0] != key and table[at, 0] != NO_KEY:
            at = (at + np.uint64(1)) & mask
        if key == NO_KEY:
            slots[entry] = -1
        elif table[at, 0] == key:
            slots[entry] = table[at, 1]
        elif size < room:
            table[at, 0], table[at, 1], slots[entry] = key, size, size
            size += 1
        else:
            slots[entry] = (
                capacity + np.int64((mixed * np.uint64(capacity)) >> _HALF) if capacity else -1
            )
    return size
