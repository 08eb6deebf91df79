"""Runs the encoder for a fit: each text once, while keeping count of how fast that goes."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nbmlm_fairseq.classifiers.part import Stages

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.sentences import SentenceEncoder

_TEXTS_FOR_MEAN_LENGTH = 500
_TOKENS_FOR_TIMING = 4000


class Reading:
    """An encoder, and the features of the texts that it has read."""

    def __init__(self, encoder: SentenceEncoder, stages: Stages, threads: int) -> None:
        self.encoder = encoder
        self._stages = stages
        self._threads = threads
        self._features: dict[str, np.ndarray] = {}
        self._tokens = 0
        self._seconds = 0.0

    def features(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row for each text."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._features]:
            work = partial(_timed_features, self.encoder, new, self._threads)
            features, seconds = self._stages.apart("Running the sentence encoder", work)
            self._features.update(zip(new, features, strict=True))
            self._tokens += int(self.encoder.lengths(new).sum())
            self._seconds += seconds
        rows = [self._features[text] for text in texts]
        return np.array(rows, np.float32).reshape(len(texts), self.encoder.feature_count)

    def has_read(self, text: str) -> bool:
        return text in self._features

    def seconds_a_text(self, texts: Sequence[str]) -> float:
        """Estimate the mean time for one of the texts. If nothing has been read yet, a few of them are read first."""
        spread = _spread_over(texts)
        lengths = self.encoder.lengths(spread)
        if not self._tokens:
            # Texts of about one length share batches, as they will when there are many.
            typical_first = np.argsort(np.abs(lengths - np.median(lengths)), kind="stable")
            count = np.searchsorted(np.cumsum(lengths[typical_first]), _TOKENS_FOR_TIMING) + 1
            self.features([spread[row] for row in typical_first[:count]])
        return max(float(lengths.mean()), 1) * self._seconds / max(self._tokens, 1)

    def mean_length(self, texts: Sequence[str]) -> float:
        """Estimate the mean number of tokens that the encoder reads of the texts."""
        return float(self.encoder.lengths(_spread_over(texts)).mean())


def _spread_over(texts: Sequence[str]) -> list[str]:
    return [texts[row] for row in np.linspace(0, len(texts) - 1, _TEXTS_FOR_MEAN_LENGTH, dtype=int)]


def _timed_features(encoder: SentenceEncoder, texts: Sequence[str], threads: int) -> tuple[np.ndarray, float]:
    encoder.features([""], threads)  # the first pass loads the weights and the kernels
    started = time.monotonic()
    return encoder.features(texts, threads), time.monotonic() - started
