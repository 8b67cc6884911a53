"""Part 3: rows in time order, each predicted before anyone may learn from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise

import numpy as np

from streamopt.compare import verdicts
from streamopt.compare.clock import Clock
from streamopt.compare.contenders import BATCH_POLICIES, Contender, Regime, StreamContender
from streamopt.compare.judging import Objective, has_contrast, mean_loss, standard_error, weights_of
from streamopt.compare.sources import InMemory, in_process
from streamopt.compare.trials import OUT_OF_BUDGET, Outcome, contained
from streamopt.compare.verdicts import Verdict
from streamopt.data import Block, Floats
from streamopt.online import DivergenceError

HISTORY_SHARE = 0.2
PERIODS = 10
_WINDOWS = 200
# Neighbouring windows' losses move together, so noise is judged on this many longer spans.
_SPANS = 20

# For each window in turn: its rows' losses, and the number of alarms so far.
Steps = Iterator[tuple[Floats, int]]


@dataclass
class Track(Outcome):
    """For each window that it finished: the mean loss, and the seconds of compute so far."""

    regime: Regime = "batch"
    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    alarm_rows: list[int] = field(default_factory=list)
    mean_loss: float | None = None


@dataclass(frozen=True)
class Drift:
    """`edges` are the row numbers between windows, and `weights` the windows' total weights."""

    edges: list[int]
    weights: list[float]
    tracks: dict[str, Track]
    verdict: Verdict

    @property
    def names(self) -> list[str]:
        return list(self.tracks)

    @property
    def method(self) -> str:
        return (
            f"All train on the first {self.edges[0]:,} rows. Each later row is predicted, and then "
            f"its target is known at once. Refits come {PERIODS - 1} times, on all the rows so far "
            f"or on the last {self.edges[0]:,}."
        )

    @property
    def sentences(self) -> list[str]:
        return [self.verdict.text]

    def table(self) -> list[list[str]]:
        return [["contender", "loss", "compute", "alarms", "ended"]] + [
            [
                name,
                "-" if track.mean_loss is None else f"{track.mean_loss:.5g}",
                verdicts.seconds(track.seconds[-1]) if track.seconds else "-",
                "-" if track.regime == "batch" else str(len(track.alarm_rows)),
                track.status,
            ]
            for name, track in self.tracks.items()
        ]


@dataclass(frozen=True)
class _Course:
    objective: Objective
    rows: Block
    edges: list[int]

    def batch(self, refits: bool, forgets: bool, clock: Clock) -> Steps:
        windows, model = list(pairwise(self.edges)), None
        fits_at = {len(windows) * period // PERIODS for period in range(PERIODS if refits else 1)}
        for number, (start, stop) in enumerate(windows):
            if number in fits_at:
                known = self.rows.take(slice(start - self.edges[0] if forgets else 0, start))
                if model is None or not self.objective.classes or has_contrast(known):
                    with clock:
                        model = self.objective.fit(in_process(known))
            assert model is not None
            yield self.objective.row_losses(model, self.rows.take(slice(start, stop))), 0

    def stream(self, contender: StreamContender, clock: Clock) -> Steps:
        history = self.rows.take(slice(self.edges[0]))
        pupil, passes = contender.start(self.objective, history, clock)
        if not passes:
            pupil.learn(history, clock)
        earlier = pupil.alarms
        for start, stop in pairwise(self.edges):
            block = self.rows.take(slice(start, stop))
            losses = self.objective.losses_of_raw(pupil.predict_and_learn(block, clock), block)
            yield losses, pupil.alarms - earlier

    def follow(self, steps: Callable[[Clock], Steps], regime: Regime, budget: float) -> Track:
        track, clock = Track(regime=regime), Clock()
        with contained(track):
            next(steps(Clock()))  # This compiles or loads the kernels.
            for (losses, alarms), window in zip(steps(clock), pairwise(self.edges), strict=True):
                block = self.rows.take(slice(*window))
                track.losses.append(mean_loss(losses, block) if weights_of(block).any() else 0.0)
                if not math.isfinite(track.losses[-1]):
                    raise DivergenceError("its loss is no longer finite")
                track.seconds.append(clock.seconds)
                track.alarm_rows += [window[1]] * (alarms - len(track.alarm_rows))
                if clock.seconds > budget and window[1] < self.rows.rows:
                    track.status = OUT_OF_BUDGET
                    break
        del track.losses[len(track.seconds) :]
        return track


def measure(
    objective: Objective,
    rows: Block,
    contenders: Sequence[Contender],
    budget: float,
    tell: Callable[[str], object],
) -> Drift:
    first = round(HISTORY_SHARE * rows.rows)
    count = min(max((rows.rows - first) // 200, _SPANS), _WINDOWS)
    edges = np.linspace(first, rows.rows, count + 1).round().astype(int).tolist()
    course = _Course(objective.settled(InMemory(rows)), rows, edges)
    runners: dict[str, tuple[Callable[[Clock], Steps], Regime]] = {
        name: (partial(course.batch, *policy), "batch") for name, policy in BATCH_POLICIES.items()
    }
    for contender in contenders:
        if isinstance(contender, StreamContender):
            runners[contender.name] = partial(course.stream, contender), contender.regime
    weights, tracks = np.add.reduceat(weights_of(rows), edges[:-1]), {}
    for name, (steps, regime) in runners.items():
        tell(name)
        track = tracks[name] = course.follow(steps, regime, budget)
        if track.status == "finished":
            track.mean_loss = float(np.average(track.losses, weights=weights))
    return Drift(edges, weights.tolist(), tracks, judge(tracks, weights))


def judge(tracks: dict[str, Track], weights: Floats) -> Verdict:
    means = {name: t.mean_loss for name, t in tracks.items() if t.mean_loss is not None}
    if not means:
        return Verdict("In time order: no contender finished.")
    winner, *others = sorted(means, key=means.__getitem__)
    starts = np.arange(_SPANS) * len(weights) // _SPANS
    totals = np.add.reduceat(weights, starts)

    def is_tied(name: str) -> bool:
        excess = np.subtract(tracks[name].losses, tracks[winner].losses) * weights
        by_span = np.add.reduceat(excess, starts) / np.where(totals > 0, totals, 1)
        noise = max(2 * standard_error(by_span, totals), 1e-3 * abs(means[winner]))
        return means[name] - means[winner] <= noise

    tied = tuple(filter(is_tied, others))
    text = f"In time order: {winner} has the lowest loss, {means[winner]:.4g}"
    text += f", but is within noise of {verdicts.listed(tied)}." if tied else "."
    is_batch = tracks[winner].regime == "batch"
    rivals = (name for name in others if (tracks[name].regime == "batch") != is_batch)
    for rival in islice(rivals, 1):
        spent = (verdicts.seconds(tracks[name].seconds[-1]) for name in (winner, rival))
        text += (
            f" The best {'streaming' if is_batch else 'batch'} choice, {rival}, has "
            f"{means[rival]:.4g}. They spend {' and '.join(spent)} of compute."
        )
    return Verdict(text, winner, tied)
