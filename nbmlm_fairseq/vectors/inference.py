"""The vector of any document: the minimum of its part of the objective, with the n-gram table frozen.

Nothing is drawn at random, so a vector depends on its own text alone. Sub-sampling becomes a weight on each n-gram.
The negatives become their expectation: a document's score against a random negative is close to normal, so the mean
and covariance of the negatives' rows give the term and, by Stein's lemma, its gradient.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors.kernel import aligned, compiled, inlined, sigmoid
from nbmlm_fairseq.vectors.settings import VectorSettings, noise_distribution
from nbmlm_fairseq.vectors.simd import LANES, load, store, total, zeros
from nbmlm_fairseq.vectors.threads import in_threads

EMPHASIS = 2  # an n-gram weighs keep ** EMPHASIS. 1 would mirror training; 2 was better on every dev set tried
_TOLERANCE, _MOST_STEPS = 2e-3, 50
_ROWS = 4  # taken at a time, to keep the multipliers busy
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_NODE_WEIGHTS = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()


class Frozen(NamedTuple):
    """What the kernel reads."""

    ngrams: np.ndarray  # float16 viewed as uint16
    scales: np.ndarray  # by n-gram: what brings its row to unit length, or 1 for the dot product
    weights: np.ndarray  # by n-gram
    mean: np.ndarray  # of the negatives' rows
    covariance: np.ndarray  # float16 viewed as uint16, in units of ``spread``
    spread: float
    cosine: bool
    alpha: float
    negatives: float


class Moments(NamedTuple):
    scales: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


class Embedder:
    def __init__(
        self,
        ngrams: np.ndarray,
        counts: np.ndarray,
        keep: np.ndarray,
        settings: VectorSettings,
        threads: int = 0,
        moments: Moments | None = None,
    ) -> None:
        self.dimensions, self.threads = settings.dimensions, threads
        table = ngrams.view(np.uint16)
        table.flags.writeable = False  # as a mapped file is, so that numba compiles one kernel
        scales, mean, covariance = self.moments = moments or _moments(
            table, noise_distribution(counts), settings.cosine
        )
        spread = float(np.abs(covariance).max()) or 1.0
        halves = (covariance / spread).astype(np.float16).view(np.uint16)
        halves.flags.writeable = False
        weights = np.where(counts > 0, keep**EMPHASIS, 0).astype(np.float32)
        objective = settings.cosine, settings.scale, float(settings.negatives)
        self.frozen = Frozen(table, scales, weights, mean, halves, spread, *objective)

    def __call__(self, items: Ragged) -> np.ndarray:
        """One row a document. A document with no known n-gram gets zeros."""
        vectors = np.zeros((len(items), len(self.frozen.mean)), np.float32)
        ids = np.require(items.ids, np.int32, ["C", "W"])

        def infer(rows: slice) -> None:
            _infer(self.frozen, ids, items.offsets[rows.start :], vectors[rows])

        in_threads(infer, len(items), self.threads)
        return np.ascontiguousarray(vectors[:, : self.dimensions])


def _moments(table: np.ndarray, noise: np.ndarray, cosine: bool) -> Moments:
    size, width = table.shape
    scales, roots = np.ones(size, np.float32), np.sqrt(noise).astype(np.float32)
    mean, second, block = np.zeros(width), np.zeros((width, width)), np.empty((4096, width), np.float32)
    for start in range(0, size, len(block)):
        rows = slice(start, start + len(block))
        weighted = block[: len(roots[rows])]
        _weigh_rows(table[rows], roots[rows], cosine, scales[rows], weighted)
        mean += roots[rows] @ weighted
        second += weighted.T @ weighted
    return Moments(scales, mean.astype(np.float32), (second - np.outer(mean, mean)).astype(np.float32))


@compiled
def _weigh_rows(table: np.ndarray, weights: np.ndarray, cosine: bool, scales: np.ndarray, out: np.ndarray) -> None:
    size, width = table.shape
    for row in range(size):
        if cosine:
            squares = zeros(1)
            for j in range(row * width, (row + 1) * width, LANES):
                squares += load(table, j, 1) * load(table, j, 1)
            scales[row] = 1 / np.sqrt(total(squares) + 1e-12)
        for j in range(row * width, (row + 1) * width, LANES):
            store(out, j, load(table, j, 1) * (scales[row] * weights[row]))


@compiled
def _project(table: np.ndarray, rows: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """``out = table[rows] @ vector``."""
    width = table.shape[1]
    for i in range(0, len(rows), _ROWS):
        a, b, c, d = rows[i] * width, rows[i + 1] * width, rows[i + 2] * width, rows[i + 3] * width
        sum_a, sum_b, sum_c, sum_d = zeros(1), zeros(1), zeros(1), zeros(1)
        for j in range(0, width, LANES):
            part = load(vector, j, 1)
            sum_a += part * load(table, a + j, 1)
            sum_b += part * load(table, b + j, 1)
            sum_c += part * load(table, c + j, 1)
            sum_d += part * load(table, d + j, 1)
        out[i], out[i + 1], out[i + 2], out[i + 3] = total(sum_a), total(sum_b), total(sum_c), total(sum_d)


@compiled
def _combine(table: np.ndarray, rows: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """``out += factors @ table[rows]``."""
    width = table.shape[1]
    for i in range(0, len(rows), _ROWS):
        a, b, c, d = rows[i] * width, rows[i + 1] * width, rows[i + 2] * width, rows[i + 3] * width
        of_a, of_b, of_c, of_d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(0, width, LANES):
            part = load(out, j, 1) + load(table, a + j, 1) * of_a + load(table, b + j, 1) * of_b
            store(out, j, part + load(table, c + j, 1) * of_c + load(table, d + j, 1) * of_d)


@inlined
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    sums = zeros(1)
    for j in range(0, len(a), LANES):
        sums += load(a, j, 1) * load(b, j, 1)
    return total(sums)


@inlined
def _mix(out: np.ndarray, of_a: float, a: np.ndarray, of_b: float, b: np.ndarray) -> None:
    for j in range(0, len(out), LANES):
        store(out, j, load(a, j, 1) * of_a + load(b, j, 1) * of_b)


@compiled
def _bag(frozen: Frozen, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A document's distinct rows, and each one's share of its positives. Row 0 pads them to whole registers."""
    rows, weights = np.zeros(len(ids) + LANES, np.int64), np.zeros(len(ids) + LANES, np.float32)
    size = 0
    for ngram in np.sort(ids):
        size += size == 0 or rows[size - 1] != ngram
        rows[size - 1] = ngram
        weights[size - 1] += frozen.weights[ngram]
    size = -(-size // LANES) * LANES
    return rows[:size], weights[:size] / max(weights.sum(), np.float32(1e-30))


@compiled
def _descent(
    frozen: Frozen, rows: np.ndarray, weights: np.ndarray, scales: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """Minus the gradient of the loss a positive, over alpha. Under the cosine, its part along the sphere."""
    alpha, width = frozen.alpha, len(vector)
    _project(frozen.covariance, np.arange(width), vector, out)
    centre = alpha * _dot(frozen.mean, vector)
    deviation = alpha * np.sqrt(max(frozen.spread * _dot(out, vector), 0.0))
    chance = slope = 0.0
    for node in range(len(_NODES)):
        s = 1 / (1 + np.exp(-centre - deviation * _NODES[node]))
        chance += _NODE_WEIGHTS[node] * s
        slope += _NODE_WEIGHTS[node] * s * (1 - s)
    _mix(out, -frozen.negatives * slope * alpha * frozen.spread, out, -frozen.negatives * chance, frozen.mean)

    pulls = np.empty(len(rows), np.float32)
    _project(frozen.ngrams, rows, vector, pulls)
    for i in range(0, len(rows), LANES):
        scale = load(scales, i, 1)
        store(pulls, i, sigmoid(load(pulls, i, 1) * scale * -alpha) * scale * load(weights, i, 1))
    _combine(frozen.ngrams, rows, pulls, out)
    if frozen.cosine:
        _mix(out, 1.0, out, -_dot(out, vector), vector)


@compiled
def _infer(frozen: Frozen, ids: np.ndarray, offsets: np.ndarray, vectors: np.ndarray) -> None:
    """Gradient descent with Barzilai and Borwein's step sizes, from the mean row less the mean negative."""
    width = vectors.shape[1]
    vector, descent, previous, change = aligned(width), aligned(width), aligned(width), aligned(width)
    for document in range(len(vectors)):
        rows, weights = _bag(frozen, ids[offsets[document] : offsets[document + 1]])
        if not weights.any():
            continue
        scales = frozen.scales[rows]
        _mix(vector, -1.0, frozen.mean, 0.0, frozen.mean)
        _combine(frozen.ngrams, rows, weights * scales, vector)
        rate = 1 / (frozen.alpha * frozen.negatives * (_dot(frozen.mean, frozen.mean) + frozen.spread))
        for step in range(_MOST_STEPS + 1):
            if frozen.cosine:
                _mix(vector, 1 / np.sqrt(_dot(vector, vector) + 1e-30), vector, 0.0, vector)
            _descent(frozen, rows, weights, scales, vector, descent)
            if step == _MOST_STEPS or _dot(descent, descent) <= _TOLERANCE**2:
                break
            if step:
                _mix(change, 1.0, previous, -1.0, descent)
                rate *= abs(_dot(previous, change)) / (_dot(change, change) + 1e-30)
            _mix(vector, 1.0, vector, rate, descent)
            descent, previous = previous, descent
        for j in range(width):
            vectors[document, j] = vector[j]
