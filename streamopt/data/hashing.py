"""Kernels that turn names into 64-bit keys, and keys into slots.

A key is the FNV-1a hash of a feature's name in UTF-8. Saved models depend on that.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import uint64, void
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamopt.compiled import helper, strict_kernel

Keys = NDArray[np.uint64]

NO_KEY = np.uint64(0)
FNV_BASIS = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3
_PRIME = np.uint64(_FNV_PRIME)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_HALF, _AHEAD, _PAIR_BYTES = np.uint64(32), np.uint64(24), np.uint64(16)


def key_of(name: bytes) -> int:
    key = FNV_BASIS
    for byte in name:
        key = (key ^ byte) * _FNV_PRIME & 0xFFFFFFFFFFFFFFFF
    return key


@helper
def _is_space(byte: np.uint8) -> bool:
    return bool(byte == 32 or 9 <= byte <= 13 or 28 <= byte <= 31)


@strict_kernel
def hash_texts(
    starts: NDArray[np.int64], data: NDArray[np.uint8], prefix: np.uint64, skipped: Keys, keys: Keys
) -> None:
    """Continue the hash `prefix` over each trimmed text. Texts whose key is skipped get none."""
    for row in range(len(starts) - 1):
        start, stop = starts[row], starts[row + 1]
        while start < stop and _is_space(data[start]):
            start += 1
        while start < stop and _is_space(data[stop - 1]):
            stop -= 1
        key = prefix
        for at in range(np.uint64(start), np.uint64(stop)):
            key = (key ^ np.uint64(data[at])) * _PRIME
        if stop - start <= 4:  # No spelling of a missing level is longer.
            found = False
            for at in range(len(skipped)):
                found |= key == skipped[at]
            key = NO_KEY if found else key
        keys[row] = key


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(context: Any, address: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, args: Any) -> None:
        pointer, integer = ir.IntType(8).as_pointer(), ir.IntType(32)
        type_ = ir.FunctionType(ir.VoidType(), [pointer, integer, integer, integer])
        function = build.module.declare_intrinsic("llvm.prefetch", [pointer], type_)
        build.call(function, [build.inttoptr(args[0], pointer), integer(0), integer(3), integer(1)])

    return void(uint64), generate


@strict_kernel
def assign_slots(
    keys: Keys, table: Keys, size: int, room: int, capacity: int, slots: NDArray[np.int32]
) -> int:
    """Look each key up in an open-addressing table of (key, slot) pairs, and return the new size.

    A new key takes the next slot while the size is below `room`. After that it shares one of
    the `capacity` slots that follow the named ones or, if `capacity` is 0, gets -1.
    """
    mask = np.uint64(len(table) - 1)
    base, last = np.uint64(table.ctypes.data), np.uint64(len(keys) - 1)
    for entry in range(np.uint64(len(keys))):
        ahead = (keys[min(entry + _AHEAD, last)] * _GOLDEN_RATIO) >> _HALF
        _prefetch(base + (ahead & mask) * _PAIR_BYTES)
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
