"""The second paper's own classifier: one logistic regression over concatenated features, tuned for accuracy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifier.rows import DocumentRows
from nbmlm_fairseq.evaluation.kinds import kind_of
from nbmlm_fairseq.linear.bags import NgramCounts
from nbmlm_fairseq.linear.columns import widened
from nbmlm_fairseq.linear.dense import centre_and_length, heads
from nbmlm_fairseq.linear.sparse import Regressions, by_column

_SCALES = (0.25, 1, 4)  # of the first dense features, against the other features

# These are from the authors' code.
_CS = tuple(10.0**power for power in range(-1, 10))
_MANY_LABELS = 1000  # the bag keeps the n-grams that are in 2 of the labelled documents, and above this in 3

Setting = tuple[float, float]  # a scale and C


class StudySplits(NamedTuple):
    """All documents of a study, and the row numbers of each split."""

    ids: list[str]
    labels: np.ndarray
    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray


class Concatenated:
    """A classifier over any number of dense features, and optionally the bag of n-grams."""

    def __init__(self, splits: StudySplits, dense: Sequence[DocumentRows], bag: DocumentRows | None, seed: int) -> None:
        self._splits = splits
        self._seed = seed
        self._dense = [self._aligned(features) for features in dense]
        self._bag = self._aligned(bag) if bag else None

    def accuracy(self, rows: np.ndarray, refit: bool = False) -> float:
        """Learn from ``rows``, and return the test accuracy of the setting that is best on dev.

        With ``refit``, that setting learns from dev's labels too.
        """
        dev, test = self._splits.dev, self._splits.test
        logits = dict(self._logits(rows, dev if refit else np.concatenate([dev, test])))
        best = max(logits, key=lambda setting: self._accuracy(logits[setting][: len(dev)], dev))
        if not refit:
            return self._accuracy(logits[best][len(dev) :], test)
        _, refitted = next(self._logits(np.union1d(rows, dev), test, only=best))
        return self._accuracy(refitted, test)

    def _aligned(self, features: DocumentRows) -> np.ndarray:
        if features.ids is self._splits.ids:  # the usual case, which is spared a copy
            return features.values
        return features.in_order_of(self._splits.ids).values

    def _accuracy(self, logits: np.ndarray, rows: np.ndarray) -> float:
        return float(np.mean(logits.argmax(axis=1) == self._splits.labels[rows]))

    def _logits(
        self, rows: np.ndarray, scored: np.ndarray, only: Setting | None = None
    ) -> Iterator[tuple[Setting, np.ndarray]]:
        """Learn from ``rows`` with each setting, or with ``only`` that one, and yield the logits of ``scored``."""
        kinds_of_features = len(self._dense) + (self._bag is not None)
        scales: Sequence[float] = _SCALES if kinds_of_features > 1 else [1]
        cs: Sequence[float] = _CS
        if only:
            scales, cs = [only[0]], [only[1]]
        if self._bag is None:
            return self._dense_logits(rows, scored, scales, cs)
        return self._logits_with_bag(self._bag, rows, scored, scales, cs)

    def _dense_logits(
        self, rows: np.ndarray, scored: np.ndarray, scales: Sequence[float], cs: Sequence[float]
    ) -> Iterator[tuple[Setting, np.ndarray]]:
        for scale in scales:
            features, scored_features = self._dense_features(rows, scored, scale)
            for head in heads(features, self._splits.labels[rows], grid=cs):
                yield (scale, head.c), scored_features @ head.weights + head.bias

    def _logits_with_bag(
        self, bag: sparse.csr_matrix, rows: np.ndarray, scored: np.ndarray, scales: Sequence[float], cs: Sequence[float]
    ) -> Iterator[tuple[Setting, np.ndarray]]:
        least_documents = 3 if len(rows) > _MANY_LABELS else 2
        columns = np.flatnonzero(bag[rows].getnnz(axis=0) >= least_documents)
        ngrams, scored_ngrams = bag[rows][:, columns], bag[scored][:, columns]
        members = kind_of(self._splits.labels).members(self._splits.labels[rows])
        ratios = by_column(NgramCounts(ngrams, members, known=np.ones(len(columns), bool)).unit_ratios())
        for scale in scales:
            dense, scored_dense = self._dense_features(rows, scored, scale)
            regressions = Regressions(members, np.ones(len(rows)), self._seed)
            for c in cs:
                weights, bias = regressions.fit(ngrams, ratios, c, [dense])
                ngram_weights, dense_weights = np.split(weights, [len(columns)])
                yield (scale, c), widened(scored_ngrams @ ngram_weights + scored_dense @ dense_weights + bias)

    def _dense_features(self, rows: np.ndarray, scored: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the dense features of ``rows`` and of ``scored``, side by side.

        Each kind is centred on ``rows`` and brought to a mean length of 1 there. The first is then multiplied by
        ``scale``.
        """
        of_rows = [np.empty((len(rows), 0), np.float32)]
        of_scored = [np.empty((len(scored), 0), np.float32)]
        for place, features in enumerate(self._dense):
            centre, length = centre_and_length(features[rows])
            if place == 0:
                length /= scale
            of_rows.append((features[rows] - centre) / length)
            of_scored.append((features[scored] - centre) / length)
        return np.hstack(of_rows), np.hstack(of_scored)
