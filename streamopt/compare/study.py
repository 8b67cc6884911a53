"""A finished study: its numbers, its verdicts, and the forms in which it can be shown."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from streamopt.compare.advice import Advice
from streamopt.compare.contenders import Regime
from streamopt.compare.convergence import Convergence
from streamopt.compare.drift import Drift
from streamopt.compare.scale import Scale
from streamopt.model import container

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Part = Convergence | Scale | Drift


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
