"""Verdicts from measurements whose winner is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from streamopt.compare import drift, scale, verdicts
from streamopt.compare.advice import advise
from streamopt.compare.contenders import Task
from streamopt.compare.trials import Outcome, Point, Timing, Trial

REGIMES = {"exact": "batch", "refit": "batch", "sgd": "online", "hybrid": "hybrid"}


def timing(seconds, spread=1.0):
    return None if seconds is None else Timing(1.0, seconds, seconds / spread, seconds * spread)


def race(**times):
    """The scale part, from each contender's seconds at 1,000 rows, 10,000 and so on."""
    sizes = []
    for power, row in enumerate(zip(*times.values(), strict=True)):
        timings = dict(zip(times, map(timing, row), strict=True))
        arrivals = {name: scale.Arrival("", each) for name, each in timings.items()}
        sizes.append(scale.Size(1000 * 10**power, 0.5, arrivals, verdicts.fastest(timings, "Here")))
    return scale.Scale(sizes)


def stream(**losses):
    tracks = {
        name: drift.Track(regime=REGIMES[name], losses=list(own), seconds=[1], mean_loss=own.mean())
        for name, own in losses.items()
    }
    return drift.Drift([], [], tracks, drift.judge(tracks, np.ones(100)))


def test_a_clear_lead_in_time_is_a_win():
    verdict = verdicts.fastest({"a": timing(3), "b": timing(1), "c": None}, "Close")
    assert (verdict.winner, verdict.tied) == ("b", ())
    assert "3.0× as fast as a" in verdict.text


@pytest.mark.parametrize("other", [timing(1.1), timing(2, spread=2.5)])
def test_near_or_overlapping_times_are_within_noise(other):
    verdict = verdicts.fastest({"a": other, "b": timing(1)}, "Close")
    assert verdict.leaders == ("b", "a")
    assert "within noise of a" in verdict.text


def test_the_size_at_which_the_winner_changes_is_named():
    found = race(exact=[1, 10, 100, 1000], sgd=[50, 50, 50, 50])
    assert "Between 10,000 and 100,000 rows the lead passes from exact to sgd." in found.sentences
    assert advise(REGIMES, None, found, None).choice == "online"


def test_swapping_places_within_noise_is_no_change():
    found = race(exact=[1, 1.1, 1], sgd=[1.1, 1, 1.1])
    assert not any("lead passes" in sentence for sentence in found.sentences)
    assert advise(REGIMES, None, found, None).choice == "either"


def test_there_is_no_verdict_when_no_one_arrives():
    assert advise(REGIMES, None, race(exact=[None], sgd=[None]), None).choice is None


def test_loss_over_time_outranks_speed_only_beyond_noise():
    rng = np.random.default_rng(0)
    shared, noise = rng.uniform(0.2, 0.8, 100), rng.normal(0, 0.05, 100)
    quick_batch = race(exact=[1], sgd=[10])
    clear = stream(refit=shared + 0.05 + noise, sgd=shared)
    assert advise(REGIMES, None, quick_batch, clear).choice == "online"
    blurred = stream(refit=shared + 0.003 + noise - noise.mean(), sgd=shared)
    assert blurred.verdict.leaders == ("sgd", "refit")
    advice = advise(REGIMES, None, quick_batch, blurred)
    assert (advice.choice, "within noise" in advice.text) == ("batch", True)


def test_a_quick_learner_that_predicts_worse_does_not_win():
    shared = np.random.default_rng(0).uniform(0.2, 0.8, 100)
    losses = stream(refit=shared, hybrid=shared, sgd=shared + 0.1)
    assert advise(REGIMES, None, race(exact=[5], hybrid=[20], sgd=[1]), losses).choice == "batch"


@pytest.mark.parametrize(
    ("rows", "counts"),
    [(300, [300]), (12_000, [1000, 12_000]), (10**8, [10**power for power in range(3, 9)])],
)
def test_sizes_grow_tenfold(rows, counts):
    assert scale.row_counts(rows) == counts


@pytest.mark.parametrize(
    ("losses", "start"),
    [
        ([9, 1, 1, 1, 1, 1, 9, 9, 9, 9, 9, 9], None),  # It falls back before one whole pass.
        ([9, 1, 9, 9, 9, 1, 1, 1, 1, 1, 1, 9], 0.6),
        ([9, 9, 9, 9, 9, 9, 9, 9, 9, 1, 9, 1], 1.2),
    ],
)
def test_a_goal_touched_by_luck_does_not_count(losses, start):
    class Instant:
        def train(self, task, clock, watch, marks):
            watch(marks[0], None)

    task = Task(None, SimpleNamespace(rows=1000), {}, None, 9.0, None, budget=1.0)
    points = [Point(k / 10, 0.0, loss, None) for k, loss in enumerate(losses, 1)]
    found = Trial(Instant(), task).first(Outcome(points=points), lambda p: p.held_out_loss < 2)
    assert (found and found.passes) == start
