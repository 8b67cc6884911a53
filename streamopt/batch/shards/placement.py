"""Which worker visits which chunk. Chunks stay where they are until moving them pays."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

_BYTES_PER_SECOND = 500e6
_SECONDS_PER_MOVE = 0.02


@dataclass(frozen=True, slots=True)
class Capacity:
    threads: int
    free_bytes: float


@dataclass(frozen=True, slots=True)
class Improvement:
    """Better owners, the share of a pass's time that they save, and the seconds that they cost."""

    owners: list[str]
    saving: float
    cost: float


def place(
    holders: Sequence[Collection[str]], sizes: Sequence[int], before: Sequence[str | None]
) -> list[str]:
    """Give each chunk to its owner from before, or else to the least loaded of its holders."""
    loads: dict[str, int] = {}
    owners = []
    for choices, size, owner in zip(holders, sizes, before, strict=True):
        owner = owner or min(choices, key=lambda address: loads.get(address, 0))
        loads[owner] = loads.get(owner, 0) + size
        owners.append(owner)
    return owners


def improve(
    owners: Sequence[str], sizes: Sequence[int], workers: dict[str, Capacity]
) -> Improvement | None:
    """Hand chunks from the busiest worker to the idlest with room, while that shortens a pass."""
    held: dict[str, list[int]] = {address: [] for address in workers}
    for number in sorted(range(len(owners)), key=sizes.__getitem__):
        held[owners[number]].append(number)
    loads = {a: sum(sizes[n] for n in held[a]) / workers[a].threads for a in workers}
    free = {address: capacity.free_bytes for address, capacity in workers.items()}
    slowest, better, moved = max(loads.values()), list(owners), 0
    while move := _best_move(held, loads, free, sizes, workers):
        number, giver, taker = move
        held[giver].remove(number)
        loads[giver] -= sizes[number] / workers[giver].threads
        loads[taker] += sizes[number] / workers[taker].threads
        free[taker] -= sizes[number]
        better[number] = taker
        moved += sizes[number]
    saving = 1 - max(loads.values()) / slowest
    cost = _SECONDS_PER_MOVE + moved / _BYTES_PER_SECOND
    return Improvement(better, saving, cost) if saving > 0.05 else None


def _best_move(
    held: dict[str, list[int]],
    loads: dict[str, float],
    free: dict[str, float],
    sizes: Sequence[int],
    workers: dict[str, Capacity],
) -> tuple[int, str, str] | None:
    giver = max(loads, key=loads.__getitem__)
    for taker in sorted(loads, key=loads.__getitem__):
        # With a margin, so that rounding cannot make a mere swap of roles look like a gain.
        slack = 0.999 * (loads[giver] - loads[taker]) * workers[taker].threads
        for number in reversed(held[giver]):
            if 0 < sizes[number] < min(slack, free[taker]):
                return number, giver, taker
    return None
