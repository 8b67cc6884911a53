"""The report as one HTML page. Plots are embedded images, and the page runs no script."""

from __future__ import annotations

import io
from base64 import b64encode
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING

import matplotlib.style
import numpy as np
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from streamopt import __version__
from streamopt.compare import plots, verdicts
from streamopt.compare.plots import Panel, Style, Styles
from streamopt.model.display import html_table

if TYPE_CHECKING:
    from streamopt.compare.study import Findings, Part, Study

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def render(study: Study) -> str:
    styles, style_sheet = plots.styles_of(study), files(__package__).joinpath("page.css")
    answers = (f"<dt>{escape(f.name)}</dt><dd>{escape(f.advice.text)}</dd>" for f in study.findings)
    numbers = _data_url("application/json", study.to_json().encode())
    # The user's matplotlib settings must not restyle the page.
    with matplotlib.style.context("default"):
        sections = "\n".join(line for each in study.findings for line in _section(each, styles))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Batch or online?</title>
<style>{style_sheet.read_text()}</style>
</head>
<body>
<h1>Batch or online?</h1>
<dl>{"".join(answers)}</dl>
{sections}
<footer>Every contender had the same features, objective and held-out rows, and
{verdicts.seconds(study.budget)} for each run. Scoring and compiling were off the clock. Times
within {verdicts.TIME_NOISE}× of each other, and losses within two standard errors, count as noise.
Measured by streamopt {__version__}.
<a download="numbers.json" href="{numbers}">Download the numbers as JSON.</a></footer>
</body>
</html>
"""


def _section(findings: Findings, styles: Styles) -> Iterator[str]:
    yield f"<h2>{escape(findings.name)}</h2><p>{escape(findings.description)}</p>"
    for title, part in findings.parts:
        yield f'<h3>{title}</h3><p class="method">{escape(part.method)}</p>'
        yield f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in part.sentences)}</ul>"
        yield from _figures(part, styles)
        header, *rows = part.table()
        yield f'<div class="scrolls">{html_table(header, rows)}</div>'


def _figures(part: Part, styles: Styles) -> Iterator[str]:
    keys = (f"<span>{_swatch(styles[name])}{escape(name)}</span>" for name in part.names)
    yield f'<div><div class="legend">{"".join(keys)}</div><div class="plots">'
    yield from (_image(title, panel) for title, panel in plots.panels(part, styles))
    yield "</div></div>"


def _image(title: str, panel: Panel) -> str:
    picture = io.BytesIO()
    plots.single(title, panel).savefig(picture, format="svg", metadata={"Date": None})
    return f'<img alt="{title}" src="{_data_url("image/svg+xml", picture.getvalue())}">'


def _swatch(style: Style) -> str:
    marker = MarkerStyle(style.marker)
    shape = marker.get_path().transformed(marker.get_transform() + Affine2D().scale(9, -9))
    outline = np.asarray(shape.to_polygons()[0])
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in outline)
    return (
        f'<svg viewBox="-13 -7 26 14" fill="{style.colour}" aria-hidden="true">'
        f'<rect x="-13" y="-1" width="26" height="2"/><polygon points="{points}"/></svg>'
    )


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
