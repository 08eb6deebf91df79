"""Runs the encoder for a fit: on the texts that there is time for, each once, while keeping count of its speed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from nbmlm_fairseq.classifier.encoder import OnnxEncoder
from nbmlm_fairseq.encoders.folder import TEMPLATE
from nbmlm_fairseq.encoders.running import FEATURES, Runner, has_gpu
from nbmlm_fairseq.parts.conversion import Widths, in_both_widths
from nbmlm_fairseq.parts.examples import Fold, narrowed_folds
from nbmlm_fairseq.parts.frozen.caches import FeatureCache, converted_once, digest, encoder_key
from nbmlm_fairseq.parts.frozen.head import Standardizer
from nbmlm_fairseq.parts.frozen.kinds import SENTENCE_ENCODER, EncoderKind
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.tokens import hub
from nbmlm_fairseq.tokens.templates import Template

_TEXTS_FOR_MEAN_LENGTH = 500
_TOKENS_FOR_TIMING = 4000
_LEAST_SECONDS_A_TEXT = 1e-4  # for tokenizing it
_LEAST_TEXTS = 200  # are read whatever the budget, as a head from fewer would be of no use


class Reading:
    """An encoder, and the features of the passages that it has read. It can stand in for that encoder."""

    def __init__(
        self,
        widths: Widths,
        kind: EncoderKind,
        settings: FitSettings,
        name: str,
        location: str,
        cache: Path | None = None,
    ) -> None:
        self.encoder = widths.narrow
        self.kind = kind
        self.name = name  # of the pretrained model, for people
        self.location = location  # the hub name or the folder from which torch opens this very one
        self.framing = self.encoder.framing
        self._settings = settings
        self._cache_folder = cache
        self._cache = FeatureCache(cache)
        self._of_earlier_fits = set(self._cache.features)
        self._wide = widths.wide
        self._is_on_gpu = has_gpu()
        self._tokens = 0
        self._seconds = 0.0

    @classmethod
    def open(cls, name: str, settings: FitSettings, kind: EncoderKind = SENTENCE_ENCODER) -> Reading:
        """Open a pretrained encoder, with its weights in eight bits."""
        widths = converted_once(name, kind)
        device = "gpu" if has_gpu() else "cpu"
        cache = Path(settings.cache, f"{encoder_key(name, kind)}-{device}") if settings.cache else None
        return cls(widths, kind, settings, name, name, cache)

    @classmethod
    def of_a_stage(cls, folder: str, kind: EncoderKind, settings: FitSettings, name: str) -> Reading:
        """Open an encoder that serves this fit alone, so that nothing of it is kept in a cache."""
        widths = in_both_widths(kind.under_torch(folder), f"The trained {kind.title}", integer_products=True)
        return cls(widths, kind, settings, name, folder)

    @property
    def facts(self) -> dict[str, Any]:
        return {"encoder": self.name, "revision": hub.revision_of(self.location)}

    def widened(self) -> Reading | None:
        """Return a reading with the same encoder's weights in 32 bits, or None if there is none to consider."""
        if self._wide is None:
            return None
        return self._with(Widths(self._wide(), None), self._cache_folder and self._cache_folder / "wide")

    def keep_width(self) -> None:
        self._wide = None

    def under_torch(self) -> Reading:
        """Return a reading by the unconverted encoder, with the same template if it has one."""
        reading = self._with(Widths(self.kind.under_torch(self.location), None), None)
        template = self.encoder.notes.get(TEMPLATE)
        return reading.with_template(Template(template)) if template else reading

    def with_template(self, template: Template) -> Reading:
        """Return a reading by the same masked model, at that template's blanks."""
        narrow, wide = cast(Any, self.encoder), cast(Any, self._wide)
        if narrow.notes[TEMPLATE] == template.words:
            return self
        widths = Widths(narrow.with_template(template), wide and (lambda: wide().with_template(template)))
        return self._with(widths, self._cache_folder)

    def _with(self, widths: Widths, cache: Path | None) -> Reading:
        return Reading(widths, self.kind, self._settings, self.name, self.location, cache)

    def standardizer(self, features: np.ndarray) -> Standardizer:
        return Standardizer.of(features, self.kind.emphases)

    def run(self, samples: Sequence[np.ndarray], output: str = FEATURES) -> np.ndarray:
        """Return the features of each sample."""
        digests = [digest(sample.tobytes()) for sample in samples]
        known = self._cache.features
        if new := {key: sample for key, sample in zip(digests, samples, strict=True) if key not in known}:
            self._cache.add(list(new), self._read(list(new.values())))
        return np.array([known[key] for key in digests]) if digests else self.encoder.run([])

    def mean_features(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row for each text, however long."""
        passages = self.framing.passages(texts)
        return passages.mean(self.run(passages.items))

    def features_as_served(self, texts: Sequence[str]) -> np.ndarray:
        """Return those rows as the saved model will compute them on a CPU, even where this fit reads on a GPU."""
        passages = self.framing.passages(texts)
        return passages.mean((self.encoder if self._is_on_gpu else self).run(passages.items))

    def has_read(self, text: str) -> bool:
        return all(digest(sample.tobytes()) in self._cache.features for sample in self.framing.passages([text]).items)

    def seconds_a_text(self, texts: Sequence[str]) -> float:
        """Estimate the mean time for one of the texts. If nothing has been read yet, a few of them are read first."""
        samples, count = self._sample(texts)
        samples = [sample for sample in samples if digest(sample.tobytes()) not in self._of_earlier_fits]
        lengths = np.array([len(sample) for sample in samples])
        if samples and not self._tokens:
            # Passages of about one length share batches, as they will when there are many.
            typical_first = np.argsort(np.abs(lengths - np.median(lengths)), kind="stable")
            enough = np.searchsorted(np.cumsum(lengths[typical_first]), _TOKENS_FOR_TIMING) + 1
            self.run([samples[row] for row in typical_first[:enough]])
        return max(lengths.sum() / count * self._seconds / max(self._tokens, 1), _LEAST_SECONDS_A_TEXT)

    def mean_length(self, texts: Sequence[str]) -> float:
        """Estimate the mean number of tokens that the encoder reads for one of the texts."""
        samples, count = self._sample(texts)
        return sum(map(len, samples)) / count

    def _sample(self, texts: Sequence[str]) -> tuple[list[np.ndarray], int]:
        """Return the distinct passages of some evenly spread texts, and the number of those texts."""
        rows = np.unique(np.linspace(0, len(texts) - 1, _TEXTS_FOR_MEAN_LENGTH, dtype=int))
        passages = self.framing.passages([texts[row] for row in rows])
        return list({sample.tobytes(): sample for sample in passages.items}.values()), len(rows)

    def _read(self, samples: list[np.ndarray]) -> np.ndarray:
        runner = self.encoder
        if self._is_on_gpu and isinstance(runner, OnnxEncoder):
            runner = runner.under_torch
        work = partial(_timed_features, runner, samples, self._settings.threads)
        features, seconds = run_isolated(f"Running the {self.kind.title}", work)
        self._tokens += sum(map(len, samples))
        self._seconds += seconds
        return features


def _timed_features(encoder: Runner, samples: list[np.ndarray], threads: int) -> tuple[np.ndarray, float]:
    encoder.run(
        encoder.framing.windows(["a"]).items, threads=threads
    )  # the first pass loads the weights and the kernels
    started = time.monotonic()
    return encoder.run(samples, threads=threads), time.monotonic() - started


@dataclass(frozen=True, eq=False)
class Selection:
    read: np.ndarray  # row numbers of labelled documents, in rising order
    folds: Sequence[Fold]  # the fit's own, narrowed to those rows


def select(labels: np.ndarray, folds: Sequence[Fold], affordable: float, seed: int) -> Selection:
    """Select about ``affordable`` of the labelled documents at random, or all if there are no more.

    With a dev split, up to half are from that, and the head learns from the others.
    """
    count = max(_LEAST_TEXTS, 4 * (labels.max() + 1), int(min(affordable, len(labels))))
    if count >= len(labels):
        return Selection(np.arange(len(labels)), folds)
    generator = np.random.default_rng(seed)
    if len(folds) > 1:
        read = np.sort(in_stratified_order(np.arange(len(labels)), labels, generator)[:count])
    else:
        held = generator.permutation(folds[0].held)[: count // 2]
        read = np.union1d(held, in_stratified_order(folds[0].fit, labels, generator)[: count - len(held)])
    return Selection(read, narrowed_folds(folds, read))


def in_stratified_order(rows: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Shuffle the rows so that every class comes once, and after that in proportion to its size."""
    rows = generator.permutation(rows)
    share_of_class_before = np.empty(len(rows))
    for label in np.unique(labels[rows]):
        members = labels[rows] == label
        share_of_class_before[members] = np.arange(members.sum()) / members.sum()
    return rows[np.argsort(share_of_class_before, kind="stable")]
