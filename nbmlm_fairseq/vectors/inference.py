"""The vector of any document: the minimum of its own terms of equation 2, with the n-gram table frozen.

Nothing is drawn at random, so a vector depends on its own text alone. Sub-sampling becomes a weight on each n-gram.
The negatives become their expectation: a document's score against a random negative is close to normal, so the mean
and covariance of the negatives' rows give the term and, by Stein's lemma, its gradient.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from nbmlm_fairseq.jit import in_threads
from nbmlm_fairseq.tokens.ragged import Ragged, offsets_of
from nbmlm_fairseq.vectors.settings import VectorSettings, noise_distribution
from nbmlm_fairseq.vectors.simd import LANES, TINY, aligned, compiled, inlined, load, sigmoid, store, total, zeros

EMPHASIS = 2  # an n-gram weighs keep ** EMPHASIS; 1 would mirror training, but 2 scores better on dev
_TOLERANCE = 2e-3  # a vector is found when its gradient is this short
_MOST_ITERATIONS = 50
_NEVER_ZERO = 1e-30  # guards a division
_ROWS_TOGETHER = 4  # in _project and _combine, to keep the multipliers busy
_WIDENED_AT_ONCE = 4096  # rows of the table, while its moments are summed

# Gauss-Hermite quadrature: the mean of f over a standard normal is close to sum(_NODE_WEIGHTS * f(_NODES)).
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_NODE_WEIGHTS = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()


class Moments(NamedTuple):
    """What inference needs to know of the whole n-gram table."""

    scales: np.ndarray  # by n-gram: the factor that brings its row to unit length, or 1 under the dot product
    mean: np.ndarray  # of the scaled row of a random negative
    covariance: np.ndarray  # of the same


class Frozen(NamedTuple):
    """The trained table and the objective, in the form that the compiled functions read."""

    ngrams: np.ndarray  # float16 viewed as uint16
    scales: np.ndarray  # as in Moments
    weights: np.ndarray  # by n-gram: what one occurrence counts for
    mean: np.ndarray  # as in Moments
    covariance: np.ndarray  # divided by ``spread``, so that it suits float16; viewed as uint16
    covariance_rows: np.ndarray  # the numbers of all its rows
    spread: float  # the largest entry of the covariance
    cosine: bool
    alpha: float
    negatives: float  # for each positive


class _Documents(NamedTuple):
    """The distinct n-grams of some documents, end to end. Each document is padded to whole registers."""

    offsets: np.ndarray
    rows: np.ndarray  # of the table; the padding is row 0
    weights: np.ndarray  # what all of an n-gram's occurrences count for; the padding has none


class Embedder:
    """Infers documents' vectors from their n-grams.

    Args:
        ngrams: The trained table, in float16.
        counts: Each n-gram's occurrences in training, from which the distribution of negatives follows.
        keep: Each n-gram's probability under sub-sampling.
        settings: The objective that the table was trained on.
        threads: 0 uses every core.
        moments: The table's moments, if they are known. Otherwise they are computed.
    """

    def __init__(
        self,
        ngrams: np.ndarray,
        counts: np.ndarray,
        keep: np.ndarray,
        settings: VectorSettings,
        threads: int = 0,
        moments: Moments | None = None,
    ) -> None:
        self.dimensions = settings.dimensions
        self.threads = threads
        table = _read_only_bits(ngrams)
        self.moments = moments or _moments(table, noise_distribution(counts), settings.cosine)
        spread = float(np.abs(self.moments.covariance).max()) or 1.0
        self.frozen = Frozen(
            ngrams=table,
            scales=self.moments.scales,
            weights=np.where(counts > 0, keep**EMPHASIS, 0).astype(np.float32),
            mean=self.moments.mean,
            covariance=_read_only_bits((self.moments.covariance / spread).astype(np.float16)),
            covariance_rows=np.arange(len(self.moments.mean)),
            spread=spread,
            cosine=settings.cosine,
            alpha=settings.scale,
            negatives=float(settings.negatives),
        )

    def __call__(self, items: Ragged) -> np.ndarray:
        """Return a float32 row for each row of n-gram ids. A document with no known n-gram gets zeros."""
        width = len(self.frozen.mean)
        vectors = np.zeros((len(items), width), np.float32)

        def infer(rows: slice) -> None:
            some = Ragged(items.ids, items.offsets[rows.start : rows.stop + 1])
            for chunk_rows, chunk in some.chunks():
                _infer(self.frozen, _distinct_ngrams(chunk, self.frozen.weights), vectors[rows][chunk_rows])

        in_threads(infer, len(items), self.threads)
        return np.ascontiguousarray(vectors[:, : self.dimensions])


def _distinct_ngrams(items: Ragged, weights: np.ndarray) -> _Documents:
    """Sum the weights of each document's repeated n-grams. SciPy does the sorting, which is slow to compile."""
    summed = sparse.csr_matrix((weights[items.ids], items.ids, items.offsets), (len(items), len(weights)), copy=True)
    summed.sum_duplicates()
    sizes = np.diff(summed.indptr)
    offsets = offsets_of((sizes + LANES - 1) // LANES * LANES)
    documents = _Documents(offsets, np.zeros(offsets[-1], np.int64), np.zeros(offsets[-1], np.float32))
    places = np.arange(summed.nnz) + np.repeat(offsets[:-1] - summed.indptr[:-1], sizes)
    documents.rows[places] = summed.indices
    documents.weights[places] = summed.data
    return documents


def _read_only_bits(halves: np.ndarray) -> np.ndarray:
    """View float16 as uint16. The view is read-only, as a mapped file is, so that numba compiles one kernel."""
    bits = halves.view(np.uint16)
    bits.flags.writeable = False
    return bits


def _moments(table: np.ndarray, noise: np.ndarray, cosine: bool) -> Moments:
    """Return the moments of a row that is drawn from the table with the probabilities ``noise``."""
    size, width = table.shape
    scales = np.ones(size, np.float32)
    roots = np.sqrt(noise).astype(np.float32)  # each factor of a product carries the root of the row's probability
    mean = np.zeros(width)
    second_moment = np.zeros((width, width))
    buffer = np.empty((_WIDENED_AT_ONCE, width), np.float32)
    for start in range(0, size, _WIDENED_AT_ONCE):
        rows = slice(start, start + _WIDENED_AT_ONCE)
        weighted = buffer[: len(roots[rows])]
        _weigh_rows(table[rows], roots[rows], cosine, scales[rows], weighted)
        mean += roots[rows] @ weighted
        second_moment += weighted.T @ weighted
    covariance = second_moment - np.outer(mean, mean)
    return Moments(scales, mean.astype(np.float32), covariance.astype(np.float32))


@compiled
def _weigh_rows(table: np.ndarray, weights: np.ndarray, cosine: bool, scales: np.ndarray, out: np.ndarray) -> None:
    """Write each row, times its scale and its weight, to ``out``. Under the cosine, fill in ``scales`` first."""
    size, width = table.shape
    for row in range(size):
        if cosine:
            squares = zeros(1)
            for j in range(row * width, (row + 1) * width, LANES):
                squares += load(table, j, 1) * load(table, j, 1)
            scales[row] = 1 / np.sqrt(total(squares) + TINY)
        for j in range(row * width, (row + 1) * width, LANES):
            store(out, j, load(table, j, 1) * (scales[row] * weights[row]))


@compiled
def _project(table: np.ndarray, rows: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Set ``out = table[rows] @ vector``. The number of rows is a multiple of four."""
    width = table.shape[1]
    for i in range(0, len(rows), _ROWS_TOGETHER):
        a, b, c, d = rows[i] * width, rows[i + 1] * width, rows[i + 2] * width, rows[i + 3] * width  # where each starts
        sum_a, sum_b, sum_c, sum_d = zeros(1), zeros(1), zeros(1), zeros(1)
        for j in range(0, width, LANES):
            columns = load(vector, j, 1)
            sum_a += columns * load(table, a + j, 1)
            sum_b += columns * load(table, b + j, 1)
            sum_c += columns * load(table, c + j, 1)
            sum_d += columns * load(table, d + j, 1)
        out[i], out[i + 1], out[i + 2], out[i + 3] = total(sum_a), total(sum_b), total(sum_c), total(sum_d)


@compiled
def _combine(table: np.ndarray, rows: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """Add ``factors @ table[rows]`` to ``out``. The number of rows is a multiple of four."""
    width = table.shape[1]
    for i in range(0, len(rows), _ROWS_TOGETHER):
        a, b, c, d = rows[i] * width, rows[i + 1] * width, rows[i + 2] * width, rows[i + 3] * width  # where each starts
        factor_a, factor_b, factor_c, factor_d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(0, width, LANES):
            halfway = load(out, j, 1) + load(table, a + j, 1) * factor_a + load(table, b + j, 1) * factor_b
            store(out, j, halfway + load(table, c + j, 1) * factor_c + load(table, d + j, 1) * factor_d)


@inlined
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    sums = zeros(1)
    for j in range(0, len(a), LANES):
        sums += load(a, j, 1) * load(b, j, 1)
    return total(sums)


@inlined
def _mix(out: np.ndarray, factor_a: float, a: np.ndarray, factor_b: float, b: np.ndarray) -> None:
    """Set ``out = factor_a * a + factor_b * b``. Either vector may be ``out`` itself."""
    for j in range(0, len(out), LANES):
        store(out, j, load(a, j, 1) * factor_a + load(b, j, 1) * factor_b)


@inlined
def _expected_sigmoid(centre: float, deviation: float) -> tuple[float, float]:
    """Return the means of the sigmoid and of its slope, over a normal score with that centre and deviation."""
    mean_sigmoid = 0.0
    mean_slope = 0.0
    for node in range(len(_NODES)):
        s = 1 / (1 + np.exp(-centre - deviation * _NODES[node]))
        mean_sigmoid += _NODE_WEIGHTS[node] * s
        mean_slope += _NODE_WEIGHTS[node] * s * (1 - s)
    return mean_sigmoid, mean_slope


@compiled
def _descent(
    frozen: Frozen, rows: np.ndarray, weights: np.ndarray, scales: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """Write the direction of steepest descent at ``vector`` to ``out``.

    It is minus the gradient of the loss for one positive, divided by alpha. ``weights`` and ``scales`` go with the
    document's distinct ``rows``.
    """
    alpha = frozen.alpha

    # The negatives. By Stein's lemma, the mean of s(score) * u' is E[s] * mean + alpha * E[s'] * covariance @ vector.
    _project(frozen.covariance, frozen.covariance_rows, vector, out)
    centre = alpha * _dot(frozen.mean, vector)
    deviation = alpha * np.sqrt(max(frozen.spread * _dot(out, vector), 0.0))
    mean_sigmoid, mean_slope = _expected_sigmoid(centre, deviation)
    covariance_factor = -frozen.negatives * mean_slope * alpha * frozen.spread
    mean_factor = -frozen.negatives * mean_sigmoid
    _mix(out, covariance_factor, out, mean_factor, frozen.mean)

    # The positives. Each adds s(-score) * u, times its weight.
    factors = np.empty(len(rows), np.float32)
    _project(frozen.ngrams, rows, vector, factors)
    for i in range(0, len(rows), LANES):
        scale = load(scales, i, 1)
        similarities = load(factors, i, 1) * scale
        store(factors, i, sigmoid(similarities * -alpha) * scale * load(weights, i, 1))
    _combine(frozen.ngrams, rows, factors, out)

    if frozen.cosine:  # its gradient has no component along the vector
        _mix(out, 1.0, out, -_dot(out, vector), vector)


@compiled
def _infer(frozen: Frozen, documents: _Documents, vectors: np.ndarray) -> None:
    """Fill each row of ``vectors`` by gradient descent, at Barzilai and Borwein's rates."""
    width = vectors.shape[1]
    vector = aligned(width)
    descent = aligned(width)
    previous = aligned(width)  # the descent of the iteration before
    change = aligned(width)
    for document in range(len(vectors)):
        start, end = documents.offsets[document], documents.offsets[document + 1]
        rows, weights = documents.rows[start:end], documents.weights[start:end]
        total_weight = np.float32(0)
        for weight in weights:
            total_weight += weight
        if total_weight == 0:
            continue
        scales = np.empty(len(rows), np.float32)
        scaled_weights = np.empty(len(rows), np.float32)
        for i in range(len(rows)):
            weights[i] /= total_weight
            scales[i] = frozen.scales[rows[i]]
            scaled_weights[i] = weights[i] * scales[i]
        # Start from the document's mean row, less the mean negative.
        _mix(vector, -1.0, frozen.mean, 0.0, frozen.mean)
        _combine(frozen.ngrams, rows, scaled_weights, vector)
        rate = 1 / (frozen.alpha * frozen.negatives * (_dot(frozen.mean, frozen.mean) + frozen.spread))
        for iteration in range(_MOST_ITERATIONS + 1):
            if frozen.cosine:  # back to unit length
                _mix(vector, 1 / np.sqrt(_dot(vector, vector) + _NEVER_ZERO), vector, 0.0, vector)
            _descent(frozen, rows, weights, scales, vector, descent)
            if iteration == _MOST_ITERATIONS or _dot(descent, descent) <= _TOLERANCE**2:
                break
            if iteration > 0:
                _mix(change, 1.0, previous, -1.0, descent)
                rate *= abs(_dot(previous, change)) / (_dot(change, change) + _NEVER_ZERO)
            _mix(vector, 1.0, vector, rate, descent)
            descent, previous = previous, descent
        for j in range(width):
            vectors[document, j] = vector[j]
