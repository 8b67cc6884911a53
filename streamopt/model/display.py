"""Models and reports for people: facts, coefficient tables, notebook HTML and a plot."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from streamopt.model.fitted import Model
    from streamopt.model.report import Report

Columns = dict[str, Any]

_LISTED_CLASSES = 10
_NOTEBOOK_COEFFICIENTS = 15


def number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "undefined" if math.isnan(value) else f"{value:.6g}"


def facts(model: Model) -> dict[str, str]:
    """What a model is and, after a batch fit, how the fit went."""
    found = {"loss": model.loss.name + f" (delta {model.loss.width:g})" * bool(model.loss.width)}
    if (form := model.hypothesis.to_state()["name"]) != "linear":
        found[form] = repr(model.hypothesis)
    if model.schema.columns.target is not None:
        found["target"] = model.schema.columns.target
    if model.classes is not None:
        more = len(model.classes) - _LISTED_CLASSES
        listed = ", ".join(map(str, model.classes[:_LISTED_CLASSES]))
        found["classes"] = listed + f" and {more:,} more" * (more > 0)
    zeros = model.coef.size - np.count_nonzero(model.coef) if model.l1 else 0
    found["features"] = f"{model.schema.width:,}" + f" ({zeros:,} coefficients are 0)" * bool(zeros)
    found["penalty"] = f"l2 = {model.l2:.6g}, l1 = {model.l1:.6g}"
    return found if model.report is None else found | _report_facts(model.report)


def _report_facts(report: Report) -> dict[str, str]:
    left_out = f" ({report.rows_left_out:,} more had no target)" * bool(report.rows_left_out)
    outcome = "converged" if report.converged else f"not converged ({report.reason})"
    found = {
        "rows": f"{report.rows:,}{left_out}",
        "solver": f"{report.solver}, {report.passes:,g} passes, {report.seconds:.3g} s",
        "objective": f"{report.objective:.10g}",
        "result": f"{outcome}: {report.message}",
    }
    if report.path:
        found["tuning"] = f"the best of {len(report.path)} penalties on held-out rows"
    return found


def largest(table: Columns, count: int | None) -> Columns:
    """A coefficient table's intercepts and `count` largest values, less its unused hash slots."""
    names, sizes = table["feature"], np.abs(table["coef"])
    is_intercept = np.array([name.startswith("(intercept") for name in names])
    rows = np.flatnonzero(~is_intercept)
    if count is not None:
        rows = rows[np.argsort(-sizes[rows], kind="stable")[:count]]
    rows = np.array([r for r in rows if sizes[r] or not names[r].startswith("(hashed ")], int)
    rows = np.concatenate([np.flatnonzero(is_intercept), rows])
    return {
        name: column[np.sort(rows) if count is None else rows] for name, column in table.items()
    }


def coefficient_rows(table: Columns, level: float) -> tuple[list[str], list[tuple[str, ...]]]:
    """A coefficient table as a header and rows of text."""
    titles = {"standard_error": "std. error"}
    titles |= {side: f"{level * 100:g}% {side}" for side in ("lower", "upper")}
    cells = [
        map(str if name in ("class", "feature") else number, column.tolist())
        for name, column in table.items()
    ]
    return [titles.get(name, name) for name in table], list(zip(*cells, strict=True))


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """A table of escaped text, whose first `left` columns are aligned to the left."""

    def line(tag: str, cells: Sequence[str]) -> str:
        styles = [' style="text-align:left"'] * left + [""] * len(cells)
        parts = (f"<{tag}{s}>{escape(c)}</{tag}>" for s, c in zip(styles, cells, strict=False))
        return f"<tr>{''.join(parts)}</tr>"

    head = f"<thead>{line('th', header)}</thead>" if header else ""
    return f"<table>{head}<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"


def model_html(model: Model, title: str = "Model", more: Mapping[str, str] | None = None) -> str:
    """For notebooks: the facts, `more` of them, and the largest coefficients."""
    table = largest(model.coefficient_table(), _NOTEBOOK_COEFFICIENTS)
    header, rows = coefficient_rows(table, 0.95)
    is_cut = model.coef.size > _NOTEBOOK_COEFFICIENTS
    caption = f"<p>The largest of {model.coef.size:,} coefficients:</p>" * is_cut
    about = html_table((), {**facts(model), **(more or {})}.items(), left=2)
    coefficients = html_table(header, rows, left=1 + ("class" in table))
    # Jupyter would typeset what stands between two dollar signs in a name.
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><b>{escape(title)}</b>{about}{caption}{coefficients}</div>'


def learner_html(model: Model, progress: Any) -> str:
    """`progress` is a learner's running metrics."""
    figures = {
        "mean loss": (progress.loss, progress.baseline_loss),
        "recent loss": (progress.recent_loss, progress.recent_baseline_loss),
        f"recent {progress.metric_name}": (progress.recent_metric, progress.recent_baseline_metric),
    }
    more = {name: "{} (baseline {})".format(*map(number, pair)) for name, pair in figures.items()}
    counts = {"rows": number(progress.rows), "drift alarms": number(progress.alarms)}
    return model_html(model, "Learner", counts | more)


def plot_report(report: Report) -> Figure:
    """The objective and the gradient's norm by pass, and the penalties tried if there were any."""
    from matplotlib import pyplot

    panels = 2 + bool(report.path)
    figure, axes = pyplot.subplots(1, panels, figsize=(4.2 * panels, 3.2), layout="constrained")
    outcome = "converged" if report.converged else f"not converged ({report.reason})"
    figure.suptitle(f"{report.solver}: {outcome}")
    for panel, name in zip(axes, ("objective", "gradient_norm"), strict=False):
        values = [getattr(step, name) for step in report.history]
        panel.plot([step.passes for step in report.history], values, marker=".")
        panel.set(xlabel="passes over the data", ylabel=name.replace("_", " "))
    if any(step.gradient_norm > 0 for step in report.history):
        axes[1].set_yscale("log", nonpositive="mask")
    if report.path:
        axes[2].plot(*zip(*report.path, strict=True), marker=".")
        axes[2].set(xscale="log", xlabel="strength of the penalty", ylabel="held-out loss")
    return figure
