"""Draws the very masks that training with the same seed would, to show what a scheme does before any training."""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.masker import UNIFORM_LOGITS, Masker, MaskRates, PositionLogits, sample_generator
from nbmlm_fairseq.masking.schemes import NB_WEIGHTS, UNIFORM, find_scheme
from nbmlm_fairseq.tokens.subwords import Spelling
from nbmlm_fairseq.tokens.windows import WINDOW, Windows, document_spans

log = logging.getLogger(__name__)

_SAMPLES = 5000  # masks are drawn for at most this many; a smaller corpus gets more epochs instead
_SAMPLES_COMPARED = 1000  # with uniform masking
_TOP_TOKENS = 20
_EXAMPLE_TOKENS = 70  # a length that is easy to read

_FEW_MOVED = 0.25  # of the targets
_COMMONEST = 3  # a scheme whose commonest targets are all among twice as many of uniform masking's has its habits
_ENOUGH_LABELS = 1000


@dataclass(frozen=True)
class SchemeReport:
    name: str
    top_tokens: list[tuple[str, float]]  # each with its share of all targets
    repeat: float  # the share of a document's targets that are targets in the next epoch too
    example: str  # a document, with its targets in brackets
    temperature: float
    moved: float  # the share of its targets that uniform masking, from the same random numbers, does not draw

    @property
    def title(self) -> str:
        return scheme_title(self.name, self.temperature)


def scheme_title(name: str, temperature: float | None) -> str:
    return name if name == UNIFORM else f"{name}, T = {temperature:g}"


class Simulation:
    """Masks a seeded choice of a directory's training samples, under any number of schemes."""

    def __init__(
        self, data: DataDirectory, rates: MaskRates, whole_words: bool, seed: int = 1, window: int = WINDOW
    ) -> None:
        items = data.items("train")
        self.windows = Windows(items.ids, document_spans(items.offsets), data.vocabulary.specials, window, "first")
        if not len(self.windows):
            raise NbmlmError(f"{data.path / 'train.bin'} holds no text. Preprocess again.")
        log.info("%s: %s", data.path, self.windows.report())
        self._spelling = Spelling.of(data.vocabulary)
        self._masker = Masker(data.vocabulary, rates, self._spelling if whole_words else None)
        self._seed = seed
        self._samples = np.random.default_rng(seed).permutation(len(self.windows))[:_SAMPLES]

    def run(self, name: str, logits: PositionLogits) -> SchemeReport:
        epochs = int(np.clip(_SAMPLES // len(self._samples), 2, 20))
        counts = np.zeros(len(self._spelling.pieces))
        repeated = 0
        compared = 0
        for sample in self._samples:
            previous = None
            for epoch in range(1, epochs + 1):
                ids, targets = self._draw(logits, sample, epoch)
                np.add.at(counts, ids[targets], 1)
                if previous is not None:
                    repeated += len(np.intersect1d(previous, targets, assume_unique=True))
                    compared += len(previous)
                previous = targets
        top = np.argsort(-counts, kind="stable")[: min(_TOP_TOKENS, np.count_nonzero(counts))]
        shares = [(self._spelling.token(token), float(counts[token] / counts.sum())) for token in top]
        return SchemeReport(
            name, shares, repeated / max(compared, 1), self._example(logits), logits.temperature, self._moved(logits)
        )

    def _moved(self, logits: PositionLogits) -> float:
        moved = 0
        drawn = 0
        for sample in self._samples[:_SAMPLES_COMPARED]:
            _, targets = self._draw(logits, sample, epoch=1)
            _, uniform_targets = self._draw(UNIFORM_LOGITS, sample, epoch=1)
            moved += len(np.setdiff1d(targets, uniform_targets, assume_unique=True))
            drawn += len(targets)
        return moved / max(drawn, 1)

    def _draw(self, logits: PositionLogits, sample: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a sample's ids, and the positions that are its targets in that epoch."""
        generator = sample_generator(self._seed, epoch, sample)
        ids = self.windows.sample(sample, generator)
        _, targets = self._masker(ids, logits(ids), generator)
        return ids, targets

    def _example(self, logits: PositionLogits) -> str:
        """Spell a document of a readable length, with its first epoch's targets in brackets."""
        sample = self._samples[np.argmin(abs(self.windows.sizes[self._samples] - _EXAMPLE_TOKENS))]
        ids, targets = self._draw(logits, sample, epoch=1)
        is_target = np.isin(np.arange(len(ids)), targets)
        ids, is_target = ids[1:-1], is_target[1:-1]  # without the end tokens
        cuts = np.flatnonzero(np.diff(is_target)) + 1
        text = ""
        for run, marks in zip(np.split(ids, cuts), np.split(is_target, cuts), strict=True):
            piece = self._spelling.text(run)
            if marks.any():
                piece = piece.replace(piece.strip(), f"[{piece.strip()}]", 1)
            text += piece
        return text.strip()


def verdict(report: SchemeReport, uniform: SchemeReport, data: DataDirectory) -> str:
    """Say whether a scheme's masks differ enough from uniform ones to matter, and what to do if not."""
    own_commonest = [token for token, _ in report.top_tokens[:_COMMONEST]]
    has_uniforms_habits = set(own_commonest) <= {token for token, _ in uniform.top_tokens[: 2 * _COMMONEST]}
    moved = f"{report.moved:.1%} of its targets"
    commonest = ", ".join(map(repr, own_commonest))
    if report.moved < _FEW_MOVED:
        finding = f"is hardly different from uniform masking: only {moved} are other ones"
    elif has_uniforms_habits:
        finding = (
            f"is hardly different from uniform masking where it counts: its commonest targets are still {commonest}"
        )
    else:
        return f"{report.title} differs clearly from uniform masking: {moved} are other ones, led by {commonest}."
    return f"{report.title} {finding}. {_advice(report, data)}."


def _advice(report: SchemeReport, data: DataDirectory) -> str:
    colder = f"a lower temperature, such as --temperature {report.temperature / 4:.2g}"
    scheme = find_scheme(report.name)
    if scheme.own_source:
        return f"Score more tokens, or try {colder}"
    if NB_WEIGHTS in scheme.options and data.manifest and not data.manifest.teacher_uses:
        labels = data.manifest.counts["documents"]["train"]
        if labels < _ENOUGH_LABELS:
            return (
                f"Try {colder}. Naive Bayes also has only {labels:,} labels to go by, so preprocess with --unlabeled "
                "and --teacher auto, which gives it more"
            )
    return f"Try {colder}"
