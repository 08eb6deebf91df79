"""Runs the encoder for a fit: on the texts that there is time for, each once, while keeping count of its speed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nbmlm_fairseq.parts.examples import Fold
from nbmlm_fairseq.pipeline.isolation import run_isolated

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.sentences import SentenceEncoder

_TEXTS_FOR_MEAN_LENGTH = 500
_TOKENS_FOR_TIMING = 4000
_LEAST_TEXTS = 200  # are read whatever the budget, as a head from fewer would be of no use


class Reading:
    """An encoder, and the features of the passages that it has read."""

    def __init__(self, encoder: SentenceEncoder, threads: int) -> None:
        self.encoder = encoder
        self.cutter = encoder.cutter
        self._threads = threads
        self._features: dict[str, np.ndarray] = {}
        self._tokens = 0
        self._seconds = 0.0

    def features(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row for each of some passages, or of texts that fit the window."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._features]:
            work = partial(_timed_features, self.encoder, new, self._threads)
            features, seconds = run_isolated("Running the sentence encoder", work)
            self._features.update(zip(new, features, strict=True))
            self._tokens += int(self.encoder.lengths(new).sum())
            self._seconds += seconds
        rows = [self._features[text] for text in texts]
        return np.array(rows, np.float32).reshape(len(texts), self.encoder.feature_count)

    def mean_features(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row for each text, however long."""
        passages = self.cutter(texts)
        return passages.mean(self.features(passages.texts))

    def has_read(self, text: str) -> bool:
        return text in self._features or all(passage in self._features for passage in self.cutter([text]).texts)

    def seconds_a_text(self, texts: Sequence[str]) -> float:
        """Estimate the mean time for one of the texts. If nothing has been read yet, a few of them are read first."""
        passages, lengths, count = self._sample(texts)
        if not self._tokens:
            # Passages of about one length share batches, as they will when there are many.
            typical_first = np.argsort(np.abs(lengths - np.median(lengths)), kind="stable")
            enough = np.searchsorted(np.cumsum(lengths[typical_first]), _TOKENS_FOR_TIMING) + 1
            self.features([passages[row] for row in typical_first[:enough]])
        return max(lengths.sum() / count, 1) * self._seconds / max(self._tokens, 1)

    def seconds_for_all(self, passages: Sequence[str]) -> float:
        """Estimate the time for reading every one of the passages, as training does, however often it is repeated."""
        return int(self.encoder.lengths(passages).sum()) * self._seconds / max(self._tokens, 1)

    def mean_length(self, texts: Sequence[str]) -> float:
        """Estimate the mean number of tokens that the encoder reads for one of the texts."""
        _, lengths, count = self._sample(texts)
        return lengths.sum() / count

    def _sample(self, texts: Sequence[str]) -> tuple[list[str], np.ndarray, int]:
        """Return the distinct passages of some evenly spread texts, their lengths, and the number of those texts."""
        rows = np.unique(np.linspace(0, len(texts) - 1, _TEXTS_FOR_MEAN_LENGTH, dtype=int))
        passages = list(dict.fromkeys(self.cutter([texts[row] for row in rows]).texts))
        return passages, self.encoder.lengths(passages), len(rows)


def _timed_features(encoder: SentenceEncoder, texts: Sequence[str], threads: int) -> tuple[np.ndarray, float]:
    encoder.features([""], threads)  # the first pass loads the weights and the kernels
    started = time.monotonic()
    return encoder.features(texts, threads), time.monotonic() - started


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
    narrowed = [Fold(np.intersect1d(fold.fit, read), np.intersect1d(fold.held, read)) for fold in folds]
    return Selection(read, [fold for fold in narrowed if len(fold.held)])


def in_stratified_order(rows: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Shuffle the rows so that every class comes once, and after that in proportion to its size."""
    rows = generator.permutation(rows)
    share_of_class_before = np.empty(len(rows))
    for label in np.unique(labels[rows]):
        members = labels[rows] == label
        share_of_class_before[members] = np.arange(members.sum()) / members.sum()
    return rows[np.argsort(share_of_class_before, kind="stable")]
