"""Who won, and whether the margin is more than noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamopt.compare.trials import Timing

# Times vary by about this factor from one moment to the next, even when a few repeats agree.
TIME_NOISE = 1.3


@dataclass(frozen=True)
class Verdict:
    """`winner` is the best contender, if any finished. `tied` are those within noise of it."""

    text: str
    winner: str | None = None
    tied: tuple[str, ...] = ()

    @property
    def leaders(self) -> tuple[str, ...]:
        return () if self.winner is None else (self.winner, *self.tied)


def fastest(timings: Mapping[str, Timing | None], goal: str) -> Verdict:
    arrived = {name: timing for name, timing in timings.items() if timing is not None}
    if not arrived:
        return Verdict(f"{goal}: no contender got there.")
    winner, *others = sorted(arrived, key=lambda name: arrived[name].seconds)
    best = arrived[winner]
    tied = tuple(
        name
        for name in others
        if arrived[name].seconds < TIME_NOISE * best.seconds
        or arrived[name].fastest <= best.slowest
    )
    text = f"{goal}: {winner} is first, in {seconds(best.seconds)} and {passes(best.passes)}"
    if tied:
        text += f", but within noise of {listed(tied)}"
    elif others:
        text += f", {arrived[others[0]].seconds / best.seconds:,.1f}× as fast as {others[0]}"
    return Verdict(f"{text}.", winner, tied)


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:,.{2 if value < 10 else 0}f} s"


def passes(value: float) -> str:
    count = f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
    return f"{count} pass{'es' * (count != '1')}"


def size(count: float) -> str:
    return f"{count / 1e6:.3g} MB" if count < 999.5e6 else f"{count / 1e9:,.1f} GB"
