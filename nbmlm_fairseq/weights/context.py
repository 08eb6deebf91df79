"""The scores of NB-MLM's Appendix D: frequency, and conditional pointwise mutual information."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.weights.counts import count_features

_PRIOR = 5.0  # occurrences' worth of the wider estimate that each narrower one starts from


def rarity(items: Ragged, size: int) -> np.ndarray:
    """``-log freq(w)`` for each id, with one added to every count."""
    counts = sum((np.bincount(chunk.ids, minlength=size) for _, chunk in items.chunks()), np.ones(size))
    return np.log(counts.sum() / counts)


class ConditionalPmi:
    """``fi(w_i) = max over classes c of min over the two neighbours of log P(w_i | c, ctx) / P(w_i | ctx)``.

    By Bayes' rule that ratio is ``P(c | w_i, ctx) / P(c | ctx)``, which is the form that we smooth: the first toward
    the second, and the second toward ``P(c)``. So a pair that was never seen scores zero.
    """

    def __init__(self, items: Ragged, labels: np.ndarray, size: int, bos: int, min_df: int) -> None:
        self._size = size
        self._common = count_features(items, labels, size, binary=True).docs >= min_df
        shape = size * size, int(labels.max()) + 1
        tallies = []
        for rows, chunk in items.chunks():
            before = np.roll(chunk.ids.astype(np.int64), 1)
            before[chunk.offsets[:-1][chunk.sizes > 0]] = bos
            cells = (before * size + chunk.ids) * shape[1] + np.repeat(labels[rows], chunk.sizes)
            tallies.append(np.unique(cells, return_counts=True))
        cells, counts = map(np.concatenate, zip(*tallies, strict=True))
        (keys, of_class), times = divmod(cells, shape[1]), counts.astype(np.float32)
        # The last pair stands for those that were never seen.
        self._pairs, pair = np.unique(np.append(keys, shape[0]), return_inverse=True)
        self._by_pair = sparse.csr_matrix((times, (pair[:-1], of_class)), (len(self._pairs), shape[1]))
        self._by_left, self._by_right = (
            sparse.csr_matrix((times, (side, of_class)), (size, shape[1])) for side in divmod(keys, size)
        )
        self._prior = np.bincount(of_class, times) / times.sum()

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        """A score for each position."""
        wanted = ids[:-1].astype(np.int64) * self._size + ids[1:]
        places = np.searchsorted(self._pairs, wanted)
        together = self._by_pair[np.where(self._pairs[places] == wanted, places, -1)].toarray()
        least = np.full((len(ids), len(self._prior)), np.inf)
        for positions, context in ((least[1:], self._by_left[ids[:-1]]), (least[:-1], self._by_right[ids[1:]])):
            alone = _smoothed(context.toarray(), self._prior)
            np.minimum(positions, np.log(_smoothed(together, alone) / alone), out=positions)
        return np.where(self._common[ids] & (len(ids) > 1), least.max(axis=1), 0.0)


def _smoothed(counts: np.ndarray, toward: np.ndarray) -> np.ndarray:
    return (counts + _PRIOR * toward) / (counts.sum(axis=1, keepdims=True) + _PRIOR)
