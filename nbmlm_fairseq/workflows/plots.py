"""Figures. Users' text is drawn as text, never as mathematics."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import IO, Any

import matplotlib
import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import new_file

_COLOURS = {"no adaptation": "#1c2128", "uniform": "#8a8f98", "nb": "#2a6fb0", "frequency": "#d98324", "pmi": "#3d9970"}
_plain = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "svg.hashsalt": "nbmlm"})


def _colour(title: str) -> str:
    return _COLOURS.get(title.partition(",")[0], "#8e5ea2")


def _panels(count: int, width: float, height: float, **sharing: bool) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * count, height), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False, **sharing)[0]  # type: ignore[call-overload]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _band(
    axes: Any, x: Sequence[float], points: Sequence[Sequence[float]], label: str, colour: str, style: str
) -> None:
    mean, deviation = 100 * np.transpose(points)
    axes.plot(x, mean, style, label=label, color=colour, markersize=4)
    axes.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.13, linewidth=0)


@_plain
def most_masked(by_scheme: Mapping[str, Sequence[tuple[str, float]]]) -> Figure:
    """NB-MLM's Figure 1."""
    figure, panels = _panels(len(by_scheme), 4.2, 5, sharex=True)
    for axes, (title, shares) in zip(panels, by_scheme.items(), strict=True):
        axes.barh(range(len(shares)), [100 * share for _, share in shares], color=_colour(title))
        axes.set_yticks(range(len(shares)), [token for token, _ in shares])
        axes.invert_yaxis()
        axes.set(xlabel="% of targets", title=title)
    return figure


@_plain
def step_curves(by_split: Mapping[str, Mapping[str, Sequence[Mapping[str, Any]]]]) -> Figure:
    """NB-MLM's Figures 2 and 4. Every curve starts from no adaptation, where that was run."""
    figure, panels = _panels(len(by_split), 5, 3.8)
    for axes, (split, curves) in zip(panels, by_split.items(), strict=True):
        start, end = list(curves.get("no adaptation", ())), max(curve[-1]["step"] for curve in curves.values())
        for title, curve in curves.items():
            flat = title == "no adaptation"
            points = [*start, *curve]
            steps = [0, end or 1] if flat else [point["step"] for point in points]
            _band(
                axes,
                steps,
                [(p["mean"], p["deviation"]) for p in points],
                title,
                _colour(title),
                "--" if flat else "o-",
            )
        axes.set(xlabel="adaptation steps", ylabel=f"{split} accuracy, %")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2 * len(panels), frameon=False
    )
    return figure


@_plain
def label_curves(by_size: Mapping[int, Mapping[str, tuple[float, float]]]) -> Figure:
    """DV-ngrams-cosine's Figure 1."""
    figure, (axes,) = _panels(1, 6.4, 4)
    for name, colour in zip(next(iter(by_size.values())), cycle(["#8a8f98", "#2a6fb0", "#d98324", "#3d9970"])):
        _band(axes, list(by_size), [by_method[name] for by_method in by_size.values()], name, colour, "o-")
    axes.set(xscale="log", xlabel="labelled documents", ylabel="test accuracy, %")
    axes.set_xticks(list(by_size), [f"{size:,}" for size in by_size], fontsize=8)
    axes.minorticks_off()
    axes.legend(frameon=False, loc="lower right")
    return figure


@_plain
def write_figure(figure: Figure, file: Path | IO[bytes], kind: str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else None)


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    if (kind := path.suffix[1:].lower()) not in FigureCanvasBase.get_supported_filetypes():
        raise NbmlmError(f"Cannot tell the picture format of {path}. End the name in .png, .svg or .pdf.")
    with new_file(path, overwrite) as temporary:
        write_figure(figure, temporary, kind)
