"""Fills the HTML templates. Values are escaped, so that users' text stays text, and figures are embedded."""

from __future__ import annotations

import base64
import io
import math
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from nbmlm_fairseq.reports.plots import write_figure


def render_page(template: str, **values: Any) -> str:
    """Return the page for a file in ``templates/``."""
    environment = Environment(
        loader=PackageLoader("nbmlm_fairseq.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    environment.filters["rounded_down"] = lambda number: f"{math.floor(number * 10_000) / 10_000:g}"
    return environment.get_template(template).render(values)


def embedded(figure: Figure) -> str:
    """Return a figure as an address that holds the picture itself, for the ``src`` of an image."""
    svg = io.BytesIO()
    write_figure(figure, svg, "svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
