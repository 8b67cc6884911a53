"""The study's plots. Each contender keeps one colour and one marker in all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from streamopt.compare.convergence import EXACT, Convergence
from streamopt.compare.drift import Drift
from streamopt.compare.scale import Scale

if TYPE_CHECKING:
    from streamopt.compare.study import Part, Study

# Batch is cool and online is warm. Markers tell lines apart for those who cannot see the hues.
_COLOURS = {
    "batch": ("#56b4e9", "#7b52c7", "#0b4f9e", "#8c8c8c", "#17a2b8", "#222222", "#b39ddb"),
    "online": ("#e69f00", "#d62728", "#e377c2", "#8c564b", "#ff7f50", "#800040"),
    "hybrid": ("#009e4f", "#9acd32"),
}
_MARKERS = {"batch": "sD^vP<>", "online": "oXph*8", "hybrid": "dH"}
_LEAST_GAP = 1e-12
_ROLLING_ROWS = 3000
_AXES = {"passes": "passes over the training rows", "seconds": "seconds"}
_GUIDE: dict[str, Any] = {"color": "#666666", "linewidth": 0.8, "linestyle": ":", "zorder": 1}


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str

    def line(self, **more: Any) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "markersize": 4, "lw": 1.5} | more


Styles = dict[str, Style]
Panel = Callable[[Axes], None]


def styles_of(study: Study) -> Styles:
    free = {regime: cycle(map(Style, own, _MARKERS[regime])) for regime, own in _COLOURS.items()}
    return {name: next(free[regime]) for name, regime in study.regimes.items()}


def panels(part: Part, styles: Styles) -> Iterator[tuple[str, Panel]]:
    """The title of each of a part's plots, and a function that draws it."""
    if isinstance(part, Convergence):
        for title, draw in (("Distance from the optimum", _gap), ("Held-out loss", _held_out)):
            for x in _AXES:
                yield f"{title}, by {x}", partial(draw, part, styles, x)
    elif isinstance(part, Scale):
        yield "Time to get close", partial(_time_by_rows, part, styles)
        yield "Memory to get close", partial(_memory_by_rows, part, styles)
    else:
        yield "Rolling loss, in time order", partial(_rolling_loss, part, styles)
        yield "Loss against compute", partial(_loss_by_compute, part, styles)


def single(title: str, panel: Panel) -> Figure:
    figure = Figure(figsize=(4.4, 3.3))
    figure.subplots_adjust(left=0.17, right=0.96, bottom=0.15, top=0.9)
    _draw(figure.add_subplot(), title, panel)
    return figure


def overview(study: Study) -> Figure:
    styles = styles_of(study)
    firsts: dict[str, Part] = {}
    for findings in reversed(study.findings):
        firsts |= dict(findings.parts)
    parts = [firsts[title] for title in ("Convergence", "Scale", "Drift") if title in firsts]
    figure = Figure(figsize=(max(4 * len(parts), 6), 3.9), layout="constrained")
    for number, part in enumerate(parts, 1):
        _draw(figure.add_subplot(1, len(parts), number), *next(panels(part, styles)))
    names = [name for name in styles if any(name in part.names for part in parts)]
    handles = [Line2D([], [], **styles[name].line()) for name in names]
    labels = [name.replace("$", r"\$") for name in names]
    columns = 2 * len(parts) - 1 if len(parts) > 1 else 3
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _draw(axes: Axes, title: str, panel: Panel) -> None:
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8", linewidth=0.6)
    axes.tick_params(labelsize=9)
    panel(axes)
    if all(line.get_marker() == "None" for line in axes.lines):  # At most a dotted guide.
        axes.text(0.5, 0.5, "nothing to show", ha="center", transform=axes.transAxes)


def _logarithmic(axes: Axes, which: str, values: Any, labels: Any = "{x:g}") -> None:
    """A log axis that always has at least two labelled ticks."""
    positive = [value for value in values if value > 0] or [1.0]
    low, high = np.log10([min(positive), max(positive)])
    if np.floor(high) - np.ceil(low) < 1:
        low, high = np.floor(low), np.floor(high) + 1
    axes.set(**{f"{which}scale": "log", f"{which}lim": (10**low / 1.4, 1.4 * 10**high)})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_locator(ticker.LogLocator(numticks=6))
    axis.set_major_formatter(labels)
    axis.set_minor_locator(ticker.NullLocator())


def _curves(part: Convergence, styles: Styles, x: str, y: Callable[..., Any], axes: Axes) -> None:
    reached = []
    for name, curve in part.curves.items():
        pairs = [(getattr(p, x), value) for p in curve.points if (value := y(p)) is not None]
        if pairs:
            every = 0.08 if len(pairs) > 12 else 1
            axes.plot(*zip(*pairs, strict=True), **styles[name].line(markevery=every))
            reached += [pairs[0][0], pairs[-1][0]]
    _logarithmic(axes, "x", reached)
    axes.set_xlabel(_AXES[x])


def _gap(part: Convergence, styles: Styles, x: str, axes: Axes) -> None:
    def gap(point: Any) -> float | None:
        return None if point.objective is None else max(part.gap(point) or 0, _LEAST_GAP)

    _curves(part, styles, x, gap, axes)
    gaps = [gap(point) or 1.0 for curve in part.curves.values() for point in curve.points]
    ceiling = 100 * max(part.constant_loss / part.unit, 1)  # Lets a diverging curve leave the plot.
    _logarithmic(axes, "y", [EXACT, *np.minimum(gaps, ceiling)], "{x:.0e}")
    axes.axhline(EXACT, **_GUIDE)
    axes.set_ylabel("(objective − optimum) / optimum")


def _held_out(part: Convergence, styles: Styles, x: str, axes: Axes) -> None:
    _curves(part, styles, x, lambda point: point.held_out_loss, axes)
    losses = [point.held_out_loss for curve in part.curves.values() for point in curve.points]
    low = min(part.optimum_held_out_loss, part.target_loss, *losses)
    high = max(part.constant_loss, part.optimum_held_out_loss, part.target_loss)
    margin = 0.06 * (high - low) or 1.0
    axes.set(ylim=(low - margin, high + 2 * margin), ylabel="held-out loss")
    axes.axhline(part.target_loss, **_GUIDE)


def _by_rows(part: Scale, styles: Styles, y: Callable[..., float], axes: Axes) -> list[float]:
    rows, shown = [size.rows for size in part.sizes], []
    for name in part.names:
        arrivals = [size.arrivals[name] for size in part.sizes]
        values = [y(arrival) if arrival.timing else np.nan for arrival in arrivals]
        if not np.isnan(values).all():
            axes.plot(rows, values, **styles[name].line())
        shown += values
    _logarithmic(axes, "x", rows, ticker.EngFormatter(sep=""))
    axes.set_xlabel("training rows")
    return shown


def _time_by_rows(part: Scale, styles: Styles, axes: Axes) -> None:
    _logarithmic(axes, "y", _by_rows(part, styles, lambda arrival: arrival.timing.seconds, axes))
    axes.set_ylabel("seconds")


def _memory_by_rows(part: Scale, styles: Styles, axes: Axes) -> None:
    _logarithmic(axes, "y", _by_rows(part, styles, lambda arrival: arrival.bytes / 1e6, axes))
    axes.set_ylabel("megabytes")


def _rolling_loss(part: Drift, styles: Styles, axes: Axes) -> None:
    span = max(_ROLLING_ROWS // (part.edges[1] - part.edges[0]), len(part.weights) // 25)
    kernel, peaks, lanes = np.ones(max(min(span, len(part.weights) // 10), 1)), [], 0
    for name, track in part.tracks.items():
        if not (count := len(track.losses)):
            continue
        weights = np.array(part.weights[:count])
        totals = np.convolve(weights, kernel)[:count]
        rolling = np.convolve(track.losses * weights, kernel)[:count] / np.where(totals, totals, 1)
        rows, full = part.edges[1 : count + 1], min(len(kernel), count) - 1
        axes.plot(rows[full:], rolling[full:], **styles[name].line(lw=1.1, markevery=0.2))
        peaks.append(rolling.max())
        if track.alarm_rows:  # Each contender's alarms have a lane along the bottom.
            lanes += 1
            marks = styles[name].line(marker="|", markersize=6, lw=0, markeredgewidth=1.2)
            heights = np.full(len(track.alarm_rows), 0.04 * lanes - 0.01)
            axes.plot(track.alarm_rows, heights, transform=axes.get_xaxis_transform(), **marks)
    low, high = axes.get_ylim()
    high = min(high, 4 * float(np.median(peaks))) if peaks and np.median(peaks) > 0 else high
    low = max(low, -0.03 * high) if low < 0 < high else low
    axes.set_ylim(low - 0.045 * lanes * (high - low), high)
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= high])
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.set(xlabel="row" + " (ticks below mark drift alarms)" * bool(lanes), ylabel="rolling loss")


def _loss_by_compute(part: Drift, styles: Styles, axes: Axes) -> None:
    finished = {name: track for name, track in part.tracks.items() if track.mean_loss is not None}
    for name, track in finished.items():
        axes.plot(
            track.seconds[-1:], track.mean_loss or 0.0, **styles[name].line(markersize=8, alpha=0.9)
        )
    _logarithmic(axes, "x", [track.seconds[-1] for track in finished.values()])
    axes.margins(y=0.1)
    axes.set(xlabel="seconds of compute", ylabel="mean loss")
