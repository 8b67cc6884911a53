"""Optimisers' paths over the error surface of two parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.data import Floats
from streamopt.errors import SettingsError
from streamopt.optimize import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Span = tuple[float, float]

_GRID, _LEVELS = 80, 14


def plot_paths(
    f: Callable[[Floats], Any],
    results: Mapping[str, Result],
    *,
    limits: tuple[Span, Span] | None = None,
    names: tuple[str, str] = ("x[0]", "x[1]"),
    ax: Axes | None = None,
) -> Axes:
    """Draw contours of `f`, and over them the path of each labelled result of `minimize`.

    `limits` holds the range of each parameter. Left out, it covers the runs that did not diverge.
    """
    if not (isinstance(results, Mapping) and results):
        raise SettingsError("give the results to draw as a dict, each under its label")
    paths = {label: _path(label, result) for label, result in results.items()}
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(6, 5), layout="constrained")
    lost = ("diverged", "non-finite")
    framed = [path[:3] if results[label].reason in lost else path for label, path in paths.items()]
    limits = limits or _around(np.concatenate(framed))
    _contours(ax, f, limits)
    lines, labels = [], []
    for label, path in paths.items():
        result = results[label]
        lines += ax.plot(*path.T, marker=".", markersize=5, linewidth=1.1)
        ax.plot(*path[0], "o", color=lines[-1].get_color(), fillstyle="none", markersize=9)
        ending = "" if result.converged else f", {result.reason}"
        labels.append(f"{label} ({result.iterations:,} steps{ending})".replace("$", r"\$"))
    ax.set(xlim=limits[0], ylim=limits[1])
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    ax.legend(lines, labels, loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize=9)
    return ax


def _path(label: str, result: Result) -> Floats:
    points = [step.x for step in result.history]
    if np.shape(result.x) != (2,):
        raise SettingsError(f"{label!r} has {np.size(result.x)} parameters, but a plot takes two")
    if not points or any(point is None for point in points):
        raise SettingsError(f"{label!r} kept no path: leave Stopping.keep_x unset")
    return np.array(points)


def _around(points: Floats) -> tuple[Span, Span]:
    points = points[np.isfinite(points).all(axis=1)]
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.15 * np.where(high > low, high - low, 1.0)
    low, high = low - margin, high + margin
    return (low[0], high[0]), (low[1], high[1])


def _contours(ax: Axes, f: Callable[[Floats], Any], limits: tuple[Span, Span]) -> None:
    xs, ys = (np.linspace(*span, _GRID) for span in limits)
    with np.errstate(all="ignore"):
        heights = np.ma.masked_invalid([[float(f(np.array([x, y]))) for x in xs] for y in ys])
    if heights.count() and heights.max() > heights.min():
        # Levels by area, and closer together near the floor, suit any range of heights.
        levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.05, 0.97, _LEVELS) ** 2))
        ax.contour(xs, ys, heights, levels, colors="#b5b5b5", linewidths=0.7, linestyles="solid")
