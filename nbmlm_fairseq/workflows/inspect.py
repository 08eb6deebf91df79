"""``nbmlm inspect``: shows what a masking scheme would do to a data directory, beside uniform masking."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.masking.logits import UNIFORM_LOGITS, PositionLogits
from nbmlm_fairseq.masking.masker import MaskRates
from nbmlm_fairseq.masking.schemes import UNIFORM, find_scheme
from nbmlm_fairseq.masking.simulation import SchemeReport, Simulation, scheme_title

_HIGH_REPEAT = 0.6


@dataclass(frozen=True)
class Inspection:
    """What ``--json`` prints."""

    temperature: float
    samples: int
    tokens_left_out: int  # because they lie beyond the window
    schemes: list[SchemeReport]  # uniform masking comes first
    warning: str | None

    def title(self, scheme: SchemeReport) -> str:
        return scheme_title(scheme.name, self.temperature)


def inspect(
    path: Path, masking: str, temperature: float | None, options: Mapping[str, Any], whole_words: bool, seed: int
) -> Inspection:
    """Simulate the scheme ``masking``. ``options`` holds the values of its options, by their names."""
    data = DataDirectory(path).require(SUBWORDS)
    scheme = find_scheme(masking)
    if temperature is None:
        temperature = scheme.temperature
    logits = PositionLogits(scheme.build(data, options), temperature)
    simulation = Simulation(data, MaskRates(), whole_words, seed)
    reports = [simulation.run(UNIFORM, UNIFORM_LOGITS)]
    warning = None
    if masking != UNIFORM:
        reports.append(simulation.run(masking, logits))
        if reports[-1].repeat > _HIGH_REPEAT:
            warning = (
                f"{reports[-1].repeat:.0%} of each mask repeats in the next epoch. That suits one pass over a large "
                "corpus. Over many epochs the paper found that it over-fits: raise the temperature."
            )
    return Inspection(temperature, len(simulation.windows), simulation.windows.left_out, reports, warning)


def plot_inspection(inspection: Inspection, path: Path, overwrite: bool) -> None:
    from nbmlm_fairseq.reports.plots import most_masked, save_figure  # imports matplotlib

    top_tokens = {inspection.title(scheme): scheme.top_tokens for scheme in inspection.schemes}
    save_figure(most_masked(top_tokens), path, overwrite)
