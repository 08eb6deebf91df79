"""``nbmlm inspect``: shows what masking schemes would do to a data directory, beside uniform masking."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.masking.masker import UNIFORM_LOGITS, MaskRates, PositionLogits
from nbmlm_fairseq.masking.schemes import UNIFORM, find_scheme
from nbmlm_fairseq.masking.simulation import SchemeReport, Simulation, verdict

_HIGH_REPEAT = 0.6


@dataclass(frozen=True)
class Inspection:
    """What ``--json`` prints."""

    temperature: float  # of the first scheme that was asked for
    samples: int
    tokens_left_out: int  # because they lie beyond the window
    schemes: list[SchemeReport]  # uniform masking comes first
    warning: str | None
    verdicts: dict[str, str]  # by the name of each other scheme


def inspect(
    path: Path,
    schemes: Sequence[str],
    temperature: float | None,
    options: Mapping[str, Any],
    whole_words: bool,
    seed: int,
) -> Inspection:
    """Simulate uniform masking and the ``schemes``. ``options`` holds the values of their options, by name."""
    data = DataDirectory(path).require(SUBWORDS)
    logits = {}
    for name in schemes:
        scheme = find_scheme(name)
        own_temperature = scheme.temperature if temperature is None else temperature
        logits[name] = PositionLogits(scheme.build(data, options), own_temperature)
    simulation = Simulation(data, MaskRates(), whole_words, seed)
    uniform = simulation.run(UNIFORM, UNIFORM_LOGITS)
    others = [simulation.run(name, logits[name]) for name in schemes if name != UNIFORM]
    return Inspection(
        temperature=logits[schemes[0]].temperature,
        samples=len(simulation.windows),
        tokens_left_out=simulation.windows.left_out,
        schemes=[uniform, *others],
        warning=_warning_of_repeats(others),
        verdicts={report.name: verdict(report, uniform, data) for report in others},
    )


def _warning_of_repeats(reports: Sequence[SchemeReport]) -> str | None:
    shares = [f"{report.repeat:.0%} under {report.name}" for report in reports if report.repeat > _HIGH_REPEAT]
    if not shares:
        return None
    return (
        f"Much of each mask repeats in the next epoch: {', '.join(shares)}. That suits one pass over a large corpus. "
        "Over many epochs the paper found that it over-fits: raise the temperature."
    )


def plot_inspection(inspection: Inspection, path: Path, overwrite: bool) -> None:
    from nbmlm_fairseq.reports.plots import most_masked, save_figure  # imports matplotlib

    top_tokens = {scheme.title: scheme.top_tokens for scheme in inspection.schemes}
    save_figure(most_masked(top_tokens), path, overwrite)
