"""Figures. Users' text is drawn as text, never as mathematics."""

from __future__ import annotations

import warnings
from pathlib import Path

import matplotlib
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import new_file
from nbmlm_fairseq.workflows.inspect import Inspection


def plot_most_masked(inspection: Inspection, path: Path, overwrite: bool) -> None:
    """The paper's Figure 1."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise NbmlmError(f"Cannot tell the picture format of {path}. End the name in .png, .svg or .pdf.")
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(4.2 * len(inspection.schemes), 5), layout="constrained")
        panels = figure.subplots(1, len(inspection.schemes), squeeze=False, sharex=True)[0]
        for axes, scheme, colour in zip(panels, inspection.schemes, ("#8a8f98", "#2a6fb0"), strict=False):
            tokens = [token for token, _ in scheme.top_tokens]
            axes.barh(range(len(tokens)), [100 * share for _, share in scheme.top_tokens], color=colour)
            axes.set_yticks(range(len(tokens)), tokens)
            axes.invert_yaxis()
            axes.set_xlabel("% of targets")
            axes.set_title(inspection.title(scheme))
            axes.spines[["top", "right"]].set_visible(False)
        with new_file(path, overwrite) as temporary:
            figure.savefig(temporary, dpi=110)
