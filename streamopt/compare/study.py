"""A finished study: its numbers, its verdicts, and the forms in which it can be shown."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from streamopt.compare import verdicts
from streamopt.compare.contenders import Regime
from streamopt.compare.convergence import Convergence
from streamopt.compare.drift import Drift
from streamopt.compare.scale import Scale
from streamopt.model import container

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Part = Convergence | Scale | Drift


@dataclass(frozen=True)
class Advice:
    """`choice` is batch, online, hybrid, either (within noise), or None if nothing finished."""

    choice: str | None
    text: str


@dataclass(frozen=True)
class Findings:
    """What the study found on one data set. A part that was not run is None."""

    name: str
    description: str
    advice: Advice
    convergence: Convergence | None
    scale: Scale | None
    drift: Drift | None

    @property
    def parts(self) -> Iterator[tuple[str, Part]]:
        parts = {"Convergence": self.convergence, "Scale": self.scale, "Drift": self.drift}
        return ((title, part) for title, part in parts.items() if part is not None)


@dataclass(frozen=True, repr=False)
class Study:
    """`regimes` names every contender. `budget` is the seconds that each had for each run."""

    findings: list[Findings]
    regimes: dict[str, Regime]
    budget: float

    @property
    def verdict(self) -> str:
        return "\n".join(f"{each.name}: {each.advice.text}" for each in self.findings)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    def to_html(self) -> str:
        """A page that needs no other file and no network."""
        from streamopt.compare.page import render

        return render(self)

    def save(self, path: container.FilePath) -> None:
        """Write the HTML report."""
        page = self.to_html().encode(errors="replace")
        with container.replacing(path) as file:
            file.write(page)

    def plot(self) -> Figure:
        """One panel for each part, from the first data set that has it."""
        from streamopt.compare.plots import overview

        return overview(self)

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        size = 'width="100%" height="720" style="border:0"'
        return f'<iframe {size} srcdoc="{escape(self.to_html())}"></iframe>'


def advise(
    regimes: dict[str, Regime],
    convergence: Convergence | None,
    scale: Scale | None,
    drift: Drift | None,
) -> Advice:
    """A clear difference in loss over time decides. Failing that, speed on all the rows does."""
    lead = ""
    if drift is not None and drift.verdict.winner is not None:
        winner = drift.verdict.winner
        finishers = [name for name, track in drift.tracks.items() if track.mean_loss is not None]
        if _is_split(regimes, drift.verdict.leaders):
            lead = "In time order, batch and streaming predict within noise of each other. "
        elif _is_split(regimes, finishers):
            reason = f"in time order, {winner} predicts best, and beats {_other(regimes[winner])}"
            return Advice(
                regimes[winner], f"{_VERBS[regimes[winner]]}: {reason} by more than noise."
            )
    race = scale.sizes[-1].verdict if scale else convergence.close if convergence else None
    if race is None or race.winner is None:
        return Advice("either" if lead else None, lead.strip() or "Too few finished for a verdict.")
    if _is_split(regimes, race.leaders):
        reason = f"{verdicts.listed(race.leaders)} get close in times within noise of each other"
        return Advice("either", f"Either will do: {reason}. {lead}".strip())
    regime = regimes[race.winner]
    return Advice(regime, f"{_VERBS[regime]}: {race.winner} gets close soonest. {lead}".strip())


_VERBS = {"batch": "Train in batch", "online": "Train online", "hybrid": "Fit, then stream"}


def _is_split(regimes: dict[str, Regime], names: Any) -> bool:
    return len({regimes[name] == "batch" for name in names}) == 2


def _other(regime: Regime) -> str:
    return "streaming" if regime == "batch" else "batch fits"
