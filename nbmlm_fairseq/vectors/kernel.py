"""Stochastic gradient descent on the objective of DV-ngrams-cosine (equation 2), fused into one pass.

    sum over documents d and their n-grams u of:  -log s(a cos(d, u)) - sum over negatives u' of log s(-a cos(d, u'))

The n-gram table is far larger than any cache, so fetching a row costs more than using it. Negatives therefore
fetch nothing. Documents are cut into pieces, six random pieces make a group, and each n-gram of a piece is a
positive for its own document and a negative for the other five. An importance weight turns the rate at which an
n-gram comes up in this way into the paper's count^0.75, so the expected gradient is that of equation 2.

Threads share the tables without locks, as in word2vec.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.jit import jit
from nbmlm_fairseq.vectors.simd import (
    LANES,
    column_sums,
    load,
    load_column,
    maximum,
    minimum,
    prefetch,
    row_sums,
    scatter,
    sqrt,
    store,
    total,
    zeros,
)

GROUP = 6  # documents scored against each n-gram; with two n-grams at a time, their sums fill the registers
_BLOCK = GROUP * LANES
_SQUARE = LANES * LANES
_TINY = np.float32(1e-12)

compiled = jit(error_model="numpy")
inlined = jit(error_model="numpy", forceinline=True)


class Corpus(NamedTuple):
    """What the kernel reads."""

    ids: np.ndarray  # all documents' n-grams, end to end
    offsets: np.ndarray  # where each piece starts in ids
    owners: np.ndarray  # by piece: its document
    shares: np.ndarray  # by piece: its expected positives, over those of the mean piece
    document_visits: np.ndarray  # by document: its expected positives an epoch
    keep: np.ndarray  # by n-gram: the probability that an occurrence is trained on (equation 4)
    ngram_facts: np.ndarray  # by n-gram: its weight as a negative, and its expected positives an epoch


class Step(NamedTuple):
    """The numbers of one call. A row's step size is ``rate / sqrt(1 + age * its visits an epoch)``."""

    cosine: bool
    alpha: float
    document_rate: float
    ngram_rate: float
    age: float
    epoch: int
    seed: int


@inlined
def uniform(seed: int, position: int) -> np.floating:
    """A number in [0, 1) that depends on the arguments alone: SplitMix64."""
    x = np.uint64(seed) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.float32(np.int32(x >> np.uint64(40))) * np.float32(2.0**-24)


@inlined
def sigmoid(x: Any) -> Any:
    """Of a block, to within 1e-4, from Lambert's continued fraction for tanh."""
    x = maximum(minimum(x * 0.5, 4.9), -4.9)
    xx = x * x
    return 0.5 + 0.5 * x * (135135 + xx * (17325 + xx * (378 + xx))) / (135135 + xx * (62370 + xx * (3150 + xx * 28)))


@inlined
def _softplus(scores: Any, chances: Any) -> Any:
    """``-log s(-x)``, given ``s(x)``, by the series of artanh."""
    likelier = maximum(chances, 1 - chances)
    z = (1 - likelier) / (1 + likelier)
    zz = z * z
    return maximum(scores, 0) + z * (2 + zz * (2 / 3 + zz * (2 / 5 + zz * (2 / 7))))


@compiled
def randomize(table: np.ndarray, dimensions: int, length: float, seed: int) -> None:
    """Fills the first ``dimensions`` columns with uniform noise, for rows of about that length."""
    rows, width = table.shape
    row = np.zeros(width, np.float32)
    scale = np.float32(length * np.sqrt(12 / dimensions))
    for i in range(rows):
        for j in range(dimensions):
            row[j] = (uniform(seed, i * width + j) - np.float32(0.5)) * scale
        for j in range(0, width, LANES):
            store(table, i * width + j, load(row, j, 1))


@compiled
def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(size + LANES, np.float32)
    skip = -(np.int64(room.ctypes.data) // 4) % LANES
    return room[skip : skip + size]


@compiled
def _subsample(corpus: Corpus, piece: int, step: Step, chances: np.ndarray, kept: np.ndarray) -> int:
    """Lists the piece's positives in ``kept``, and counts them.

    An occurrence with probability p takes its turn every 1/p epochs, from a random start. In any one epoch that is
    equation 4; over the run it has far less variance than fresh draws.
    """
    start, keep = corpus.offsets[piece], corpus.keep
    ids = corpus.ids[start : corpus.offsets[piece + 1]]
    for i in range(len(ids)):  # a loop of its own, so that the cache misses overlap
        chances[i] = keep[np.uint32(ids[i])]
    for i in range(len(ids)):
        phase = uniform(step.seed, start + i) + step.epoch * np.float64(chances[i])
        chances[i] -= phase - np.floor(phase)
    size = 0
    for i in range(len(ids)):
        kept[np.uint32(size)] = ids[i]
        size += chances[i] > 0
    return size


@compiled
def list_positives(corpus: Corpus, groups: np.ndarray, step: Step) -> tuple[np.ndarray, np.ndarray]:
    """A row for each group: its positives, padded with 0, and the member that each is of, padded with -1."""
    longest = _longest(corpus, groups)
    ids = np.zeros((len(groups), GROUP * longest + 1), np.int64)
    members, chances, most = np.full(ids.shape, -1, np.int8), np.empty(longest, np.float32), 1
    for row, group in enumerate(groups):
        size = 0
        for member, piece in enumerate(group):
            count = _subsample(corpus, piece, step, chances, ids[row, size:])
            members[row, size : size + count] = member
            size += count
        ids[row, size] = 0
        most = max(most, size)
    return ids[:, :most].copy(), members[:, :most].copy()


@compiled
def _longest(corpus: Corpus, groups: np.ndarray) -> int:
    longest = 1
    for piece in groups.flat:
        longest = max(longest, corpus.offsets[piece + 1] - corpus.offsets[piece])
    return longest


@compiled
def _tally(kept: np.ndarray, member: int, slots: np.ndarray, rows: np.ndarray, size: int, hits: np.ndarray) -> int:
    """Adds one piece's positives to the group's ``size`` distinct ``rows``, and returns their new number.

    ``hits`` holds a block for each LANES rows, which says how often each occurs in each piece.
    ``slots`` is a hash table of places in ``rows``, with -1 where it is free.
    """
    mask = len(slots) - 1
    for ngram in kept:
        slot = (ngram * 0x9E3779B1 >> 15) & mask
        while slots[slot] >= 0 and rows[slots[slot]] != ngram:
            slot = (slot + 1) & mask
        place = slots[slot]
        if place < 0:
            place = slots[slot] = size
            rows[size] = ngram
            size += 1
        hits[place // LANES * _BLOCK + member * LANES + place % LANES] += 1
    return size


@inlined
def _score(ngrams: np.ndarray, rows: np.ndarray, first: int, vectors: np.ndarray, sums: np.ndarray) -> Any:
    """For LANES rows, one a lane: their dot products with each document, and their squared lengths."""
    width = ngrams.shape[1]
    for lane in range(0, LANES, 2):
        a, b, coming = rows[first + lane] * width, rows[first + lane + 1] * width, rows[first + lane + LANES] * width
        dots_a, dots_b, squares_a, squares_b = zeros(GROUP), zeros(GROUP), zeros(1), zeros(1)
        for j in range(0, width, LANES):
            prefetch(ngrams, coming + j)
            block, row_a, row_b = load(vectors, j * GROUP, GROUP), load(ngrams, a + j, 1), load(ngrams, b + j, 1)
            dots_a += block * row_a
            dots_b += block * row_b
            squares_a += row_a * row_a
            squares_b += row_b * row_b
        scatter(sums, lane * LANES, _SQUARE, dots_a)
        scatter(sums, (lane + 1) * LANES, _SQUARE, dots_b)
        store(sums, GROUP * _SQUARE + lane * LANES, squares_a)
        store(sums, GROUP * _SQUARE + (lane + 1) * LANES, squares_b)
    for member in range(GROUP + 1):
        store(sums, member * LANES, row_sums(load(sums, member * _SQUARE, LANES)))
    return load(sums, 0, GROUP), load(sums, _BLOCK, 1)


@inlined
def _move_ngrams(
    ngrams: np.ndarray, rows: np.ndarray, first: int, vectors: np.ndarray, pulls: np.ndarray, factors: np.ndarray
) -> None:
    """Each of LANES rows u adds ``pull[d] * u`` to each document's gradient, and becomes
    ``stay * u + move * sum(pull[d] * d)``. ``factors`` holds the pulls, the stays and the moves.
    """
    width = ngrams.shape[1]
    for lane in range(0, LANES, 2):
        a, b = rows[first + lane] * width, rows[first + lane + 1] * width
        coming = rows[first + lane + LANES + 1] * width
        pull_a, pull_b = load_column(factors, lane, GROUP), load_column(factors, lane + 1, GROUP)
        stay_a, stay_b = factors[_BLOCK + lane], factors[_BLOCK + lane + 1]
        move_a, move_b = factors[_BLOCK + LANES + lane], factors[_BLOCK + LANES + lane + 1]
        for j in range(0, width, LANES):
            prefetch(ngrams, coming + j)
            block, row_a, row_b = load(vectors, j * GROUP, GROUP), load(ngrams, a + j, 1), load(ngrams, b + j, 1)
            store(pulls, j * GROUP, load(pulls, j * GROUP, GROUP) + pull_a * row_a + pull_b * row_b)
            store(ngrams, a + j, row_a * stay_a + column_sums(pull_a * block) * move_a)
            store(ngrams, b + j, row_b * stay_b + column_sums(pull_b * block) * move_b)


@inlined
def _move_document(documents: np.ndarray, row: int, pulls: np.ndarray, member: int, rate: float, cosine: bool) -> None:
    width = documents.shape[1]
    along = zeros(1)
    if cosine:
        for j in range(0, width, LANES):
            along += load(documents, row * width + j, 1) * load(pulls, j * GROUP + member * LANES, 1)
    stay = 1 - rate * total(along)
    squares = zeros(1)
    for j in range(0, width, LANES):
        moved = load(documents, row * width + j, 1) * stay + load(pulls, j * GROUP + member * LANES, 1) * rate
        store(documents, row * width + j, moved)
        squares += moved * moved
    if cosine:
        scale = 1 / np.sqrt(total(squares) + _TINY)
        for j in range(0, width, LANES):
            store(documents, row * width + j, load(documents, row * width + j, 1) * scale)


@compiled
def train_groups(
    documents: np.ndarray, ngrams: np.ndarray, corpus: Corpus, groups: np.ndarray, step: Step
) -> tuple[float, int]:
    """One gradient step for each row of ``groups``, which names GROUP pieces. Returns the loss and the positives.

    ``documents`` is float32, with rows of unit length under the cosine. ``ngrams`` is float16 viewed as uint16.
    """
    width, facts = documents.shape[1], corpus.ngram_facts
    longest = _longest(corpus, groups)
    room = GROUP * longest + 2 * LANES
    chances, kept = np.empty(longest, np.float32), np.empty(longest, np.int64)
    slots = np.empty(2 << int(np.ceil(np.log2(room))), np.int32)
    rows, hits = np.zeros(room, np.int64), aligned(GROUP * room)
    # The group's documents and their gradients, interleaved so that one block holds LANES columns of all six.
    vectors, pulls = aligned(GROUP * width), aligned(GROUP * width)
    shares, sums, factors = aligned(_BLOCK), aligned((GROUP + 1) * _SQUARE), aligned(_BLOCK + 2 * LANES)
    rarities, visits = aligned(LANES), aligned(LANES)
    loss, positives = 0.0, 0

    for group in groups:
        for piece in group:
            for at in range(corpus.offsets[piece], corpus.offsets[piece + 1], LANES):
                prefetch(corpus.ids, at)
        slots[:] = -1
        pulls[:] = 0
        size = 0
        for member, piece in enumerate(group):
            store(shares, member * LANES, zeros(1) + corpus.shares[piece])
            for j in range(0, width, LANES):
                store(vectors, j * GROUP + member * LANES, load(documents, corpus.owners[piece] * width + j, 1))
            count = _subsample(corpus, piece, step, chances, kept)
            size = _tally(kept[:count], member, slots, rows, size, hits)
            positives += count
        rows[size : size + 2 * LANES] = 0  # a reserved row, all zeros, fills the last lanes

        losses = zeros(1)
        for first in range(0, size, LANES):
            for lane in range(LANES):
                prefetch(facts, 2 * rows[first + LANES + lane])
                rarities[lane], visits[lane] = facts[rows[first + lane], 0], facts[rows[first + lane], 1]
            dots, squares = _score(ngrams, rows, first, vectors, sums)
            lengths = sqrt(squares + _TINY) if step.cosine else zeros(1) + 1
            similarities = dots * (1 / lengths)

            # Equation 2, with each pair weighted by how often it stands as a positive and as a negative.
            positive = load(hits, first * GROUP, GROUP)
            store(hits, first * GROUP, zeros(GROUP))
            repeats = column_sums(positive)
            both = positive + (repeats - positive) * load(shares, 0, GROUP) * load(rarities, 0, 1)
            scores = similarities * step.alpha
            chance = sigmoid(scores)
            losses += column_sums(both * _softplus(scores, chance) - positive * scores)
            errors = (positive - both * chance) * step.alpha

            rates = step.ngram_rate / sqrt(1 + (repeats - 1) * repeats + step.age * load(visits, 0, 1))
            # The cosine's gradient has no part along u. Dividing by the length keeps u near the unit sphere.
            stays = (1 - rates * column_sums(errors * similarities)) / lengths if step.cosine else lengths
            store(factors, 0, errors * (1 / lengths))
            store(factors, _BLOCK, stays)
            store(factors, _BLOCK + LANES, rates)
            _move_ngrams(ngrams, rows, first, vectors, pulls, factors)

        loss += total(losses)
        for member, piece in enumerate(group):
            row = corpus.owners[piece]
            rate = step.document_rate / np.sqrt(1 + step.age * corpus.document_visits[row])
            _move_document(documents, row, pulls, member, rate, step.cosine)
    return loss, positives
