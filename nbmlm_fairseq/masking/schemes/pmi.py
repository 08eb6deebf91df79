"""Masking by conditional pointwise mutual information (NB-MLM, Appendix D).

A position scores high if its token says something about the class that neither of its neighbours says already.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from nbmlm_fairseq.corpus.labels import is_multi_label
from nbmlm_fairseq.errors import NbmlmError, worded
from nbmlm_fairseq.masking.schemes import PositionScores, SchemeData
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.weights.scores import count_features

_PRIOR = 5.0  # each estimate starts from the next wider one, as if that had been seen this many times


def build(data: SchemeData, pmi_min_df: int) -> PositionScores:
    if not data.has_labels:
        remedy = worded("Make the directory with `nbmlm preprocess --train`", "Give texts and labels")
        raise NbmlmError(f"PMI masking needs labels, and there are none. {remedy}.")
    items, labels = data.labelled("train")
    if is_multi_label(labels):
        raise NbmlmError("PMI masking needs one label a text, and these texts may have several. Use the scheme nb.")
    return ConditionalPmi(items, labels, len(data.vocabulary), data.vocabulary.specials.bos, pmi_min_df)


class ConditionalPmi:
    """``fi(w_i) = max over classes c of min over the two neighbours n of log P(w_i | c, n) / P(w_i | n)``.

    By Bayes' rule that ratio equals ``P(c | w_i, n) / P(c | n)``, which is the form that we smooth: the numerator
    toward the denominator, and the denominator toward ``P(c)``. So a pair that was never seen scores zero.

    A pair of adjacent tokens is kept as one number, ``left * size + right``.
    """

    def __init__(self, items: Ragged, labels: np.ndarray, size: int, bos: int, min_df: int) -> None:
        self._size = size
        self._is_common = count_features(items, labels, size, binary=True).docs >= min_df
        class_count = int(labels.max()) + 1
        pairs, classes, counts = _count_pairs(items, labels, size, class_count, bos)

        # The added pair sorts last and has no counts. It stands for every pair that was never seen.
        self._pairs, pair_rows = np.unique(np.append(pairs, size * size), return_inverse=True)
        self._by_pair = sparse.csr_matrix((counts, (pair_rows[:-1], classes)), (len(self._pairs), class_count))
        left, right = divmod(pairs, size)
        self._by_left = sparse.csr_matrix((counts, (left, classes)), (size, class_count))
        self._by_right = sparse.csr_matrix((counts, (right, classes)), (size, class_count))
        self._class_shares = np.bincount(classes, counts) / counts.sum()

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        """Return a score for each position of a sample."""
        pairs = ids[:-1].astype(np.int64) * self._size + ids[1:]
        rows = np.searchsorted(self._pairs, pairs)
        pair_counts = self._by_pair[np.where(self._pairs[rows] == pairs, rows, -1)].toarray()

        # Each is positions x classes. The first position has no left neighbour, and the last has no right one.
        given_left = np.full((len(ids), len(self._class_shares)), np.inf)
        given_right = given_left.copy()
        given_left[1:] = self._log_ratios(pair_counts, self._by_left[ids[:-1]].toarray())
        given_right[:-1] = self._log_ratios(pair_counts, self._by_right[ids[1:]].toarray())
        scores = np.minimum(given_left, given_right).max(axis=1)
        return np.where(self._is_common[ids] & (len(ids) > 1), scores, 0.0)

    def _log_ratios(self, pair_counts: np.ndarray, neighbour_counts: np.ndarray) -> np.ndarray:
        """Return ``log P(c | w, n) / P(c | n)`` for each pair and class."""
        given_neighbour = _smoothed(neighbour_counts, self._class_shares)
        return np.log(_smoothed(pair_counts, given_neighbour) / given_neighbour)


def _count_pairs(
    items: Ragged, labels: np.ndarray, size: int, class_count: int, bos: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return pairs, classes and how often each pair occurs in that class. A pair may be listed more than once."""
    cells, counts = [], []
    for rows, chunk in items.chunks():
        left = np.roll(chunk.ids.astype(np.int64), 1)
        left[chunk.offsets[:-1][chunk.sizes > 0]] = bos  # what precedes a document's first token in a sample
        pairs = left * size + chunk.ids
        found, times = np.unique(pairs * class_count + np.repeat(labels[rows], chunk.sizes), return_counts=True)
        cells.append(found)
        counts.append(times)
    pairs, classes = divmod(np.concatenate(cells), class_count)
    return pairs, classes, np.concatenate(counts).astype(np.float32)


def _smoothed(counts: np.ndarray, toward: np.ndarray) -> np.ndarray:
    return (counts + _PRIOR * toward) / (counts.sum(axis=1, keepdims=True) + _PRIOR)
