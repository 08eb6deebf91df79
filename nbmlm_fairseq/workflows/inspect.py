"""What a masking scheme would do to a data directory, before any training."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.masker import Masker, MaskRates, sample_generator
from nbmlm_fairseq.masking.schemes import PMI_MIN_DF, Scheme, default_temperature, make_scheme, uniform
from nbmlm_fairseq.masking.windows import WINDOW, Windows, document_spans
from nbmlm_fairseq.tokens.spelling import Spelling

log = logging.getLogger(__name__)

DOCUMENTS = 5000  # masks are drawn for this many, and for more epochs where there are fewer
TOP = 20
HIGH_REPEAT = 0.6


@dataclass(frozen=True)
class SchemeReport:
    name: str
    top_tokens: list[tuple[str, float]]  # with their share of all targets
    repeat: float  # the share of a document's targets that are targets in the next epoch too
    example: str


@dataclass(frozen=True)
class Inspection:
    temperature: float
    samples: int
    tokens_left_out: int
    schemes: list[SchemeReport]  # uniform first
    warning: str | None

    def title(self, scheme: SchemeReport) -> str:
        return scheme.name if scheme.name == "uniform" else f"{scheme.name}, T = {self.temperature:g}"


def inspect(
    path: Path,
    masking: str,
    temperature: float | None = None,
    table: Path | None = None,
    whole_words: bool = False,
    seed: int = 1,
    pmi_min_df: int | None = None,
    window: int = WINDOW,
) -> Inspection:
    data = DataDirectory(path).require(SUBWORDS)
    temperature = default_temperature(masking) if temperature is None else temperature
    schemes = {"uniform": uniform, masking: make_scheme(masking, temperature, data, table, pmi_min_df or PMI_MIN_DF)}
    items = data.items("train")
    windows = Windows(items.ids, document_spans(items.offsets), data.vocabulary.specials, window, "first")
    if not len(windows):
        raise NbmlmError(f"{path / 'train.bin'} holds no text. Preprocess again.")
    log.info("%s: %s", path, windows.report())
    spelling = Spelling.of(data.vocabulary)
    masker = Masker(data.vocabulary, MaskRates(), spelling if whole_words else None)
    chosen = np.random.default_rng(seed).permutation(len(windows))[:DOCUMENTS]
    simulation = _Simulation(windows, chosen, masker, spelling, seed)
    reports = [simulation.run(name, scheme) for name, scheme in schemes.items()]

    warning = None
    if masking != "uniform" and reports[-1].repeat > HIGH_REPEAT:
        warning = (
            f"{reports[-1].repeat:.0%} of each mask repeats in the next epoch. That suits one pass over a large "
            "corpus. Over many epochs the paper found that it over-fits: raise the temperature."
        )
    return Inspection(temperature, len(windows), windows.left_out, reports, warning)


@dataclass(frozen=True, eq=False)
class _Simulation:
    """Draws the very masks that training with the same seed would."""

    windows: Windows
    chosen: np.ndarray
    masker: Masker
    spelling: Spelling
    seed: int

    def draw(self, scheme: Scheme, index: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        generator = sample_generator(self.seed, epoch, index)
        ids = self.windows.sample(index, generator)
        return ids, self.masker(ids, scheme(ids), generator)[1]

    def run(self, name: str, scheme: Scheme) -> SchemeReport:
        epochs = int(np.clip(DOCUMENTS // len(self.chosen), 2, 20))
        counts = np.zeros(len(self.spelling.pieces))
        repeated = compared = 0
        for index in self.chosen:
            previous = None
            for epoch in range(1, epochs + 1):
                ids, targets = self.draw(scheme, index, epoch)
                np.add.at(counts, ids[targets], 1)
                if previous is not None:
                    repeated += len(np.intersect1d(previous, targets, assume_unique=True))
                    compared += len(previous)
                previous = targets
        top = np.argsort(-counts, kind="stable")[: min(TOP, np.count_nonzero(counts))]
        shares = [(self.spelling.token(i), float(counts[i] / counts.sum())) for i in top]
        return SchemeReport(name, shares, repeated / max(compared, 1), self.example(scheme))

    def example(self, scheme: Scheme) -> str:
        """A document of a readable length, with its first epoch's targets in brackets."""
        ids, targets = self.draw(scheme, self.chosen[np.argmin(abs(self.windows.sizes[self.chosen] - 70))], 1)
        is_target = np.isin(np.arange(len(ids)), targets)[1:-1]
        cuts = np.flatnonzero(np.diff(is_target)) + 1
        text = ""
        for run, marks in zip(np.split(ids[1:-1], cuts), np.split(is_target, cuts), strict=True):
            piece = self.spelling.text(run)
            text += piece.replace(piece.strip(), f"[{piece.strip()}]", 1) if marks.any() else piece
        return text.strip()
