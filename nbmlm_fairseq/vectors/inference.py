"""The vector of any document: the minimum of its own terms of equation 2, with the n-gram table frozen.

Nothing is drawn at random, so a vector depends on its own text alone. Sub-sampling becomes a weight on each n-gram.
The negatives become their expectation: a document's score against a random negative is close to normal, so the mean
and covariance of the negatives' rows give the term and, by Stein's lemma, its gradient.

This is plain NumPy, so that no prediction waits for a compiler. Documents of like length are solved together, but each
by products of its own, whose rounding owes nothing to the others. The letters after a name give its shape: D documents,
N n-grams, and the W columns of the table.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors.rows import SmallTable, WholeTable
from nbmlm_fairseq.vectors.settings import TINY, VectorSettings, noise_distribution

EMPHASIS = 2  # an n-gram weighs keep ** EMPHASIS; 1 would mirror training, but 2 scores better on dev
_TOLERANCE = 2e-3  # a vector is found when its gradient is this short
_MOST_ITERATIONS = 50
_NEVER_ZERO = 1e-30  # guards a division
_PADDED_TO = 8  # a document's n-grams are padded to a multiple of this, so that many documents have the same number
_NUMBERS_A_BATCH = 400_000  # in its rows of the table, which should stay in the processor's cache
_MOST_THREADS = 4  # more would only wait for the interpreter's lock
_DOCUMENTS_A_THREAD = 64  # at least, or it is not worth starting
_SUMMED_AT_ONCE = 2048  # rows of the table, while its moments are summed

# Gauss-Hermite quadrature: the mean of f over a standard normal is close to sum(_NODE_WEIGHTS * f(_NODES)).
_NODES, _NODE_WEIGHTS = np.array(np.polynomial.hermite_e.hermegauss(9), np.float32)
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()


class Moments(NamedTuple):
    """What inference needs to know of the whole n-gram table."""

    scales: np.ndarray  # by n-gram: the factor that brings its row to unit length, or 1 under the dot product
    mean: np.ndarray  # of the scaled row of a random negative
    covariance: np.ndarray  # of the same; of a small table, whose axes are uncorrelated, it is just the diagonal


class _Positives(NamedTuple):
    """The distinct n-grams of some documents."""

    rows_DNW: np.ndarray
    scales_DN: np.ndarray  # as in Moments
    weights_DN: np.ndarray  # each one's share of its document, times its scale; the padding has none

    def of(self, documents: np.ndarray) -> _Positives:
        return _Positives(*(array[documents] for array in self))


class Embedder:
    """Infers documents' vectors from their n-grams.

    Args:
        ngrams: The trained table, in float16 or made small.
        counts: Each n-gram's occurrences in training, from which the distribution of negatives follows.
        keep: Each n-gram's probability under sub-sampling.
        settings: The objective that the table was trained on.
        threads: 0 chooses them by the number of cores.
        moments: The table's moments, if they are known. Otherwise they are computed.
    """

    def __init__(
        self,
        ngrams: np.ndarray | SmallTable,
        counts: np.ndarray,
        keep: np.ndarray,
        settings: VectorSettings,
        threads: int = 0,
        moments: Moments | None = None,
    ) -> None:
        self._table = ngrams if isinstance(ngrams, SmallTable) else WholeTable(ngrams)
        self.moments = moments or _moments(self._table, counts, settings)
        self._weights = np.where(counts > 0, keep**EMPHASIS, 0).astype(np.float32)  # what one occurrence counts for
        self._settings = settings
        self._threads = min(threads or os.cpu_count() or 1, _MOST_THREADS)
        _, mean, covariance = self.moments
        spread = float(np.abs(covariance).max()) or 1.0
        self._first_rate = 1 / (settings.scale * settings.negatives * (float(mean @ mean) + spread))

    def __call__(self, items: Ragged) -> np.ndarray:
        """Return a float32 row for each row of n-gram ids. A document with no known n-gram gets zeros."""
        vectors = np.zeros((len(items), self._settings.dimensions), np.float32)

        def infer(batch: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
            documents, ids_DN, weights_DN = batch
            scales_DN = self.moments.scales[ids_DN]
            shares_DN = weights_DN / weights_DN.sum(axis=1, keepdims=True)
            positives = _Positives(self._table.rows(ids_DN), scales_DN, shares_DN * scales_DN)
            vectors[documents] = self._table.restored(self._minimum(positives))[:, : vectors.shape[1]]

        threads = min(self._threads, len(items) // _DOCUMENTS_A_THREAD)
        with ThreadPoolExecutor(max(threads, 1)) as pool:
            for_each = pool.map if threads > 1 else map
            for rows, chunk in items.chunks():
                list(for_each(infer, self._batches(chunk, rows.start)))
        return vectors

    def _batches(self, items: Ragged, first: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield some documents' numbers, counted from ``first``, their distinct n-grams, and those n-grams' weights."""
        distinct, repeats = items.only(self._weights[items.ids] > 0).distinct()
        weights = self._weights[distinct.ids] * repeats.astype(np.float32)
        sizes = distinct.sizes
        lengths = (sizes + _PADDED_TO - 1) // _PADDED_TO * _PADDED_TO
        for length in sorted(set(lengths.tolist()) - {0}):
            alike = np.flatnonzero(lengths == length)
            batch_size = max(1, _NUMBERS_A_BATCH // (length * len(self.moments.mean)))
            for start in range(0, len(alike), batch_size):
                documents = alike[start : start + batch_size]
                is_real_DN = np.arange(length) < sizes[documents, None]
                places_DN = distinct.offsets[documents, None] + np.arange(length) * is_real_DN
                yield first + documents, distinct.ids[places_DN], weights[places_DN] * is_real_DN

    def _minimum(self, positives: _Positives) -> np.ndarray:
        """Return the documents' vectors, found by gradient descent at Barzilai and Borwein's rates."""
        # Start from the document's mean row, less the mean negative.
        vectors_DW = _combined(positives.weights_DN, positives.rows_DNW) - self.moments.mean
        found_DW = np.empty_like(vectors_DW)
        unfinished = np.arange(len(vectors_DW))
        rates_D1 = np.full((len(vectors_DW), 1), self._first_rate, np.float32)
        previous_DW = None  # the descent of the iteration before
        for _ in range(_MOST_ITERATIONS + 1):
            if self._settings.cosine:  # back to unit length
                vectors_DW /= np.sqrt(_dots(vectors_DW, vectors_DW) + _NEVER_ZERO)
            found_DW[unfinished] = vectors_DW
            descent_DW = self._descent(positives, vectors_DW)
            goes_on = _dots(descent_DW, descent_DW)[:, 0] > _TOLERANCE**2
            if not goes_on.any():
                break
            if previous_DW is not None:
                change_DW = previous_DW - descent_DW
                rates_D1 *= np.abs(_dots(previous_DW, change_DW)) / (_dots(change_DW, change_DW) + _NEVER_ZERO)
            vectors_DW += rates_D1 * descent_DW
            previous_DW = descent_DW
            if not goes_on.all():
                positives, unfinished = positives.of(goes_on), unfinished[goes_on]
                vectors_DW, previous_DW, rates_D1 = vectors_DW[goes_on], previous_DW[goes_on], rates_D1[goes_on]
        return found_DW

    def _descent(self, positives: _Positives, vectors_DW: np.ndarray) -> np.ndarray:
        """Return the directions of steepest descent: minus the gradient of one positive's loss, divided by alpha."""
        alpha, negatives = self._settings.scale, float(self._settings.negatives)
        _, mean, covariance = self.moments

        # The positives. Each adds s(-score) * u, times its weight.
        scores_DN = alpha * positives.scales_DN * _projected(positives.rows_DNW, vectors_DW)
        descent_DW = _combined(_sigmoid(-scores_DN) * positives.weights_DN, positives.rows_DNW)

        # The negatives. By Stein's lemma, E[s(score) * u'] = E[s] * mean + alpha * E[s'] * covariance @ vector.
        spread_DW = covariance * vectors_DW if covariance.ndim == 1 else _projected(covariance, vectors_DW)
        deviations_D1 = np.sqrt(np.maximum(_dots(spread_DW, vectors_DW), 0))
        sigmoids = _sigmoid(alpha * (_dots(vectors_DW, mean) + deviations_D1 * _NODES))
        descent_DW -= negatives * _dots(sigmoids, _NODE_WEIGHTS) * mean
        descent_DW -= negatives * alpha * _dots(sigmoids * (1 - sigmoids), _NODE_WEIGHTS) * spread_DW

        if self._settings.cosine:  # its gradient has no component along the vector
            descent_DW -= _dots(descent_DW, vectors_DW) * vectors_DW
        return descent_DW


def _projected(rows: np.ndarray, vectors_DW: np.ndarray) -> np.ndarray:
    """Return ``rows @ vector`` for each document. They share the ``rows``, or each has its own."""
    return (rows @ vectors_DW[:, :, None])[:, :, 0]


def _combined(factors_DN: np.ndarray, rows_DNW: np.ndarray) -> np.ndarray:
    """Return ``factors @ rows`` for each document."""
    return (factors_DN[:, None, :] @ rows_DNW)[:, 0, :]


def _dots(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a column with the dot product of each pair of rows. ``others`` may be one row for all."""
    return (ones[:, None, :] @ others[..., None])[:, 0, :]


def _sigmoid(scores: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * scores)  # in this form it cannot overflow


def _moments(table: WholeTable | SmallTable, counts: np.ndarray, settings: VectorSettings) -> Moments:
    """Return the moments of a row that is drawn from the table as a negative."""
    size, width = table.shape
    scales = np.ones(size, np.float32)
    roots = np.sqrt(noise_distribution(counts)).astype(np.float32)  # each factor of a product carries one of these
    mean = np.zeros(width)
    second_moment = np.zeros((width, width))
    for start in range(0, size, _SUMMED_AT_ONCE):
        ids = np.arange(start, min(start + _SUMMED_AT_ONCE, size))
        rows = table.rows(ids)
        if settings.cosine:
            scales[ids] = 1 / np.sqrt(_dots(rows, rows)[:, 0] + TINY)
        rows *= (scales[ids] * roots[ids])[:, None]
        mean += roots[ids] @ rows
        second_moment += rows.T @ rows
    covariance = second_moment - np.outer(mean, mean)
    return Moments(scales, mean.astype(np.float32), covariance.astype(np.float32))
