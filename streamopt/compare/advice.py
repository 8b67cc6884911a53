"""From the parts' verdicts to the answer: batch, online, or both."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from streamopt.compare import verdicts
from streamopt.compare.contenders import Regime
from streamopt.compare.convergence import Convergence
from streamopt.compare.drift import Drift
from streamopt.compare.scale import Scale
from streamopt.compare.trials import Timing

Regimes = Mapping[str, Regime]

_VERBS = {"batch": "Train in batch", "online": "Train online", "hybrid": "Fit, then stream"}


@dataclass(frozen=True)
class Advice:
    """`choice` is batch, online, hybrid, either (within noise), or None if too few finished."""

    choice: str | None
    text: str


def advise(
    regimes: Regimes, convergence: Convergence | None, scale: Scale | None, drift: Drift | None
) -> Advice:
    """A clear difference in loss over time decides. Failing that, speed on all the rows does."""
    by_loss = drift and _by_loss(regimes, drift)
    if by_loss and by_loss.choice != "either":
        return by_loss
    if scale is not None:
        timings = {name: arrival.timing for name, arrival in scale.sizes[-1].arrivals.items()}
    else:
        timings = {n: curve.close for n, curve in convergence.curves.items()} if convergence else {}
    if by_loss and drift:  # Being quick does not make up for predicting worse.
        leaders = drift.verdict.leaders
        timings = {n: t for n, t in timings.items() if regimes[n] == "batch" or n in leaders}
    if (advice := _by_speed(regimes, timings)) is None:
        return by_loss or Advice(
            None, "No verdict: too few contenders got there within the budget."
        )
    remarks = ["In time order, the best batch and streaming losses are within noise."] * bool(
        by_loss
    )
    if convergence and (exact := convergence.exact.winner) and advice.choice != regimes[exact]:
        remarks.append(f"For the exact optimum, {exact} is first.")
    return replace(advice, text=" ".join([advice.text, *remarks]))


def _by_loss(regimes: Regimes, drift: Drift) -> Advice | None:
    losses = {name: t.mean_loss for name, t in drift.tracks.items() if t.mean_loss is not None}
    if (winner := drift.verdict.winner) is None or not _has_both(regimes, losses):
        return None
    if _has_both(regimes, drift.verdict.leaders):
        return Advice("either", "Either will do: in time order, their losses are within noise.")
    rival = min((n for n in losses if _has_both(regimes, (n, winner))), key=losses.__getitem__)
    verb = _VERBS[regimes[winner]]
    if {regimes[name] for name in drift.verdict.leaders} == {"online", "hybrid"}:
        verb = "Train online, with or without a batch fit first"
    return Advice(
        regimes[winner],
        f"{verb}: in time order, {winner} has a loss of {losses[winner]:.4g}, "
        f"against {losses[rival]:.4g} for {rival}.",
    )


def _by_speed(regimes: Regimes, timings: Mapping[str, Timing | None]) -> Advice | None:
    race = verdicts.fastest(timings, "")
    if (winner := race.winner) is None:
        return None
    if _has_both(regimes, race.leaders):
        names = verdicts.listed(race.leaders)
        return Advice("either", f"Either will do: {names} get close in times within noise.")
    times = {name: timing.seconds for name, timing in timings.items() if timing is not None}
    text = f"{_VERBS[regimes[winner]]}: {winner} gets close in {verdicts.seconds(times[winner])}"
    other = "streaming" if regimes[winner] == "batch" else "batch"
    if rivals := [name for name in times if _has_both(regimes, (name, winner))]:
        rival = min(rivals, key=times.__getitem__)
        text += f", against {verdicts.seconds(times[rival])} for {rival}"
    elif _has_both(regimes, timings):
        text += f", and no {other} contender does"
    else:
        text += f", but no {other} contender was timed"
    return Advice(regimes[winner], f"{text}.")


def _has_both(regimes: Regimes, names: Iterable[str]) -> bool:
    """Whether some of the names are batch contenders and some stream."""
    return len({regimes[name] == "batch" for name in names}) == 2
