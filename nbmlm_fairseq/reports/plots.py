"""Draws the figures of both papers. Users' text is drawn as text, never as mathematics."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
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

NO_ADAPTATION = "no adaptation"  # the title of that baseline

Curve = Sequence[Mapping[str, Any]]  # points with a step, a mean and a deviation

_BLACK, _GREY, _BLUE, _ORANGE, _GREEN, _PURPLE = "#1c2128", "#8a8f98", "#2a6fb0", "#d98324", "#3d9970", "#8e5ea2"
_SCHEME_COLOURS = {NO_ADAPTATION: _BLACK, "uniform": _GREY, "nb": _BLUE, "frequency": _ORANGE, "pmi": _GREEN}
_OTHER_COLOURS = ("#c0392b", _PURPLE, "#17a2b8", "#8c564b", "#e377c2", "#a6a61c")
# The salt makes an SVG file the same from run to run.
_plain_text = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "svg.hashsalt": "nbmlm"})


@_plain_text
def most_masked(by_scheme: Mapping[str, Sequence[tuple[str, float]]]) -> Figure:
    """Draw each scheme's most masked tokens, with their share of all targets (NB-MLM, Figure 1)."""
    figure, panels = _panels(len(by_scheme), width=4.2, height=5, sharex=True)
    colours = _colours(by_scheme)
    for axes, (title, shares) in zip(panels, by_scheme.items(), strict=True):
        axes.barh(range(len(shares)), [100 * share for _, share in shares], color=colours[title])
        axes.set_yticks(range(len(shares)), [token for token, _ in shares])
        axes.invert_yaxis()
        axes.set(xlabel="% of targets", title=title)
    return figure


@_plain_text
def step_curves(by_split: Mapping[str, Mapping[str, Curve]]) -> Figure:
    """Draw accuracy against adaptation steps (NB-MLM, Figures 2 and 4).

    Where it was run, no adaptation is a flat line, and every other curve starts from it.
    """
    figure, panels = _panels(len(by_split), width=5, height=3.8)
    for axes, (split, curves) in zip(panels, by_split.items(), strict=True):
        last_step = max(curve[-1]["step"] for curve in curves.values())
        colours = _colours(curves)
        for title, curve in curves.items():
            points = [*curves.get(NO_ADAPTATION, ()), *curve]
            accuracies = [(point["mean"], point["deviation"]) for point in points]
            if title == NO_ADAPTATION:
                _line_with_band(axes, [0, last_step or 1], accuracies, title, colours[title], style="--")
            else:
                _line_with_band(axes, [point["step"] for point in points], accuracies, title, colours[title])
        axes.set(xlabel="adaptation steps", ylabel=f"{split} accuracy, %")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    handles, titles = panels[0].get_legend_handles_labels()
    figure.legend(handles, titles, loc="outside upper center", ncols=len(panels), frameon=False)
    return figure


@_plain_text
def label_curves(by_size: Mapping[int, Mapping[str, tuple[float, float]]]) -> Figure:
    """Draw each method's accuracy against the number of labels (DV-ngrams-cosine, Figure 1)."""
    figure, (axes,) = _panels(1, width=6.4, height=4)
    sizes = list(by_size)
    for method, colour in zip(by_size[sizes[0]], cycle([_GREY, _BLUE, _ORANGE, _GREEN])):
        _line_with_band(axes, sizes, [by_size[size][method] for size in sizes], method, colour)
    axes.set(xscale="log", xlabel="labelled documents", ylabel="test accuracy, %")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize=8)
    axes.minorticks_off()
    axes.legend(frameon=False, loc="lower right")
    return figure


@_plain_text
def accuracy_by_coverage(answered: np.ndarray, accuracies: np.ndarray, marks: Sequence[tuple[float, float]]) -> Figure:
    """Draw the accuracy against the share of the documents that is answered, the surest first."""
    figure, (axes,) = _panels(1, width=5.2, height=3.2)
    axes.plot(100 * answered, 100 * accuracies, color=_BLUE)
    for share, accuracy in marks:
        axes.plot(100 * share, 100 * accuracy, "o", color=_ORANGE)
    axes.set(xlabel="documents answered, %", ylabel="accuracy on those, %", xlim=(0, 102))
    return figure


@_plain_text
def accuracy_by_labels(labels: Sequence[int], accuracies: Sequence[float], held_out: int) -> Figure:
    """Draw a learning curve, in a band of one standard error to each side."""
    figure, (axes,) = _panels(1, width=5.2, height=3.2)
    points = [(accuracy, (accuracy * (1 - accuracy) / held_out) ** 0.5) for accuracy in accuracies]
    _line_with_band(axes, labels, points, "", _BLUE)
    axes.set(xscale="log", xlabel="labelled documents", ylabel="held-out accuracy, %")
    axes.set_xticks(labels, [f"{count:,}" for count in labels])
    axes.minorticks_off()
    return figure


@_plain_text
def write_figure(figure: Figure, file: Path | IO[bytes], kind: str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else None)


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    """Write a figure in the format that the suffix of ``path`` names."""
    kind = path.suffix[1:].lower()
    if kind not in FigureCanvasBase.get_supported_filetypes():
        raise NbmlmError(f"Cannot tell the picture format of {path}. End the name in .png, .svg or .pdf.")
    with new_file(path, overwrite) as temporary:
        write_figure(figure, temporary, kind)


def _colours(titles: Iterable[str]) -> dict[str, str]:
    """Give each title, such as ``nb, T = 0.4``, a colour. The first of a shipped scheme gets that scheme's own."""
    unused = dict(_SCHEME_COLOURS)
    others = cycle(_OTHER_COLOURS)
    return {title: unused.pop(title.partition(",")[0], "") or next(others) for title in titles}


def _panels(count: int, width: float, height: float, sharex: bool = False) -> tuple[Figure, Any]:
    """Return a figure with a row of panels, each of that size in inches."""
    figure = Figure(figsize=(width * count, height), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False, sharex=sharex)[0]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _line_with_band(
    axes: Any, x: Sequence[float], points: Sequence[tuple[float, float]], label: str, colour: str, style: str = "o-"
) -> None:
    """Draw means in percent, with one deviation to each side. Bars show it even where a lone point has no band."""
    mean, deviation = 100 * np.transpose(points)
    axes.plot(x, mean, style, label=label, color=colour, markersize=4)
    axes.errorbar(x, mean, deviation, linestyle="none", color=colour, elinewidth=1, capsize=2)
    axes.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.13, linewidth=0)
