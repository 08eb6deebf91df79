"""Stochastic gradient descent on the objective of DV-ngrams-cosine (equation 2), fused into one pass.

    sum over documents d and their n-grams u of:  -log s(a cos(d, u)) - sum over negatives u' of log s(-a cos(d, u'))

The n-gram table is far larger than any cache, so fetching a row costs more than using it. Negatives therefore
fetch nothing. Documents are cut into *pieces*, and six random pieces are the *members* of a *group*. Each n-gram of a
piece is a positive for its own document, and a negative for the other five. An importance weight turns the rate at
which an n-gram comes up in this way into the paper's count^0.75, so the expected gradient is that of equation 2.

Start reading at ``train_groups``. It takes a group's n-grams LANES at a time, and works on tiles (see ``simd``) that
have a row for each member and a lane for each n-gram. A *pull* is minus a gradient. Threads share the tables without
locks, as in word2vec.

The compiled functions that call each other share this file, because numba's cache notices changes to one file only.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.vectors.settings import TINY
from nbmlm_fairseq.vectors.simd import (
    LANES,
    aligned,
    column_sums,
    compiled,
    inlined,
    inner,
    load,
    load_column,
    maximum,
    prefetch,
    row_sums,
    scatter,
    sigmoid,
    sqrt,
    store,
    total,
    zeros,
)

GROUP = 6  # documents scored against each n-gram; with two n-grams at a time, their sums fill the registers

# The columns of Pieces.ngram_facts.
NEGATIVE_WEIGHT = 0
VISITS = 1

_GROUP_TILE = GROUP * LANES  # the numbers in a tile that has a row for each member
_SQUARE_TILE = LANES * LANES

# The array ``factors`` holds a tile of pulls, and then two rows that start here.
_STAYS = _GROUP_TILE
_RATES = _GROUP_TILE + LANES

_TINY = np.float32(TINY)
_GOLDEN_RATIO_32 = 0x9E3779B1  # the multiplier of Fibonacci hashing
_FREE = -1  # a slot of the hash table that holds nothing


class Pieces(NamedTuple):
    """The documents' n-grams, cut into pieces, with the weights that training needs. The kernel only reads them.

    The *visits* of a document or an n-gram are the positives that it is expected to have in an epoch.
    """

    ids: np.ndarray  # all documents' n-grams, end to end
    offsets: np.ndarray  # where each piece starts in ids, and where the last one ends
    owners: np.ndarray  # by piece: its document
    shares: np.ndarray  # by piece: its expected positives, divided by those of the mean piece
    document_visits: np.ndarray  # by document
    keep: np.ndarray  # by n-gram: the probability that an occurrence is trained on (equation 4)
    ngram_facts: np.ndarray  # by n-gram: its weight as a negative and its visits, side by side to share a cache line


class Step(NamedTuple):
    """The numbers that hold for one step. A row moves at ``rate / sqrt(1 + age * its visits)``."""

    cosine: bool  # otherwise the similarity is the dot product
    alpha: float  # multiplies the similarity
    document_rate: float
    ngram_rate: float
    age: float  # grows by one an epoch
    epoch: int
    seed: int


@inlined
def uniform(seed: int, position: int) -> np.floating:
    """Return a number in [0, 1) that depends on the arguments alone. It is the top 24 bits of SplitMix64."""
    x = np.uint64(seed) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.float32(np.int32(x >> np.uint64(40))) * np.float32(2.0**-24)


@inlined
def _softplus(scores: Any, sigmoids: Any) -> Any:
    """Return ``-log s(-x)`` for a tile of scores x, whose sigmoids are already known.

    That is ``max(x, 0) - log s(|x|)``, and ``-log p`` is ``2 artanh((1 - p) / (1 + p))``, which has a short series.
    """
    likelier = maximum(sigmoids, 1 - sigmoids)
    z = (1 - likelier) / (1 + likelier)
    zz = z * z
    return maximum(scores, 0) + z * (2 + zz * (2 / 3 + zz * (2 / 5 + zz * (2 / 7))))


@compiled
def randomize(table: np.ndarray, dimensions: int, length: float, seed: int) -> None:
    """Fill the first ``dimensions`` columns with uniform noise, so that each row has about the given length."""
    rows, width = table.shape
    row = np.zeros(width, np.float32)
    scale = np.float32(length * np.sqrt(12 / dimensions))  # a uniform number has the variance 1/12
    for i in range(rows):
        for j in range(dimensions):
            row[j] = (uniform(seed, i * width + j) - np.float32(0.5)) * scale
        for j in range(0, width, LANES):
            store(table, i * width + j, load(row, j, 1))


@inner
def _longest_piece(pieces: Pieces, groups: np.ndarray) -> int:
    longest = 1
    for piece in groups.flat:
        longest = max(longest, pieces.offsets[piece + 1] - pieces.offsets[piece])
    return longest


@inner
def _subsample(pieces: Pieces, piece: int, step: Step, chances: np.ndarray, kept: np.ndarray) -> int:
    """Write the piece's positives of this epoch to ``kept``, and return their number. ``chances`` is scratch space.

    An occurrence with probability p takes its turn every 1/p epochs, from a random start. In any one epoch that is
    equation 4; over the run it has far less variance than fresh draws.
    """
    start = pieces.offsets[piece]
    keep = pieces.keep
    ids = pieces.ids[start : pieces.offsets[piece + 1]]
    # This is a loop of its own, so that the cache misses overlap. An unsigned index spares numba's test for negatives.
    for i in range(len(ids)):
        chances[i] = keep[np.uint32(ids[i])]
    for i in range(len(ids)):
        phase = uniform(step.seed, start + i) + step.epoch * np.float64(chances[i])
        chances[i] -= phase - np.floor(phase)
    # Every id is written, and one that is not kept is overwritten by the next. A branch would often be mispredicted.
    size = 0
    for i in range(len(ids)):
        kept[np.uint32(size)] = ids[i]
        size += chances[i] > 0
    return size


@compiled
def list_positives(pieces: Pieces, groups: np.ndarray, step: Step) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays with a row for each group: its positives, and the member that each of them comes from.

    The positives are padded with 0, and the members with -1.
    """
    longest = _longest_piece(pieces, groups)
    ids = np.zeros((len(groups), GROUP * longest + 1), np.int64)
    members = np.full(ids.shape, -1, np.int8)
    chances = np.empty(longest, np.float32)
    most = 1
    for row, group in enumerate(groups):
        size = 0
        for member, piece in enumerate(group):
            count = _subsample(pieces, piece, step, chances, ids[row, size:])
            members[row, size : size + count] = member
            size += count
        ids[row, size] = 0  # _subsample can leave an id here that it did not keep
        most = max(most, size)
    return ids[:, :most].copy(), members[:, :most].copy()


@inner
def _tally(kept: np.ndarray, member: int, slots: np.ndarray, rows: np.ndarray, size: int, hits: np.ndarray) -> int:
    """Add one member's positives to the group's ``size`` distinct ``rows``, and return their new number.

    ``hits`` holds a tile for each LANES rows, which says how often each of them occurs in each member.
    ``slots`` is a hash table, with linear probing, of places in ``rows``.
    """
    mask = len(slots) - 1
    for ngram in kept:
        slot = ((ngram * _GOLDEN_RATIO_32) >> 15) & mask
        while slots[slot] >= 0 and rows[slots[slot]] != ngram:
            slot = (slot + 1) & mask
        place = slots[slot]
        if place < 0:
            place = size
            slots[slot] = place
            rows[place] = ngram
            size += 1
        tile = place // LANES
        lane = place % LANES
        hits[tile * _GROUP_TILE + member * LANES + lane] += 1
    return size


@inlined
def _score(ngrams: np.ndarray, rows: np.ndarray, first: int, vectors: np.ndarray, sums: np.ndarray) -> Any:
    """Return two tiles for the LANES n-grams from ``rows[first]`` on, with a lane for each n-gram.

    The first holds their dot products with each member's vector, and the second their squared lengths.
    ``sums`` is scratch space: a square tile of partial sums for each member, and one more for the lengths.
    """
    width = ngrams.shape[1]
    for lane in range(0, LANES, 2):  # two n-grams at a time, a and b, share each load of the members' vectors
        start_a = rows[first + lane] * width
        start_b = rows[first + lane + 1] * width
        coming = rows[first + lane + LANES] * width  # the next call's even rows; _move_ngrams prefetches the odd ones
        dots_a, dots_b = zeros(GROUP), zeros(GROUP)
        squares_a, squares_b = zeros(1), zeros(1)
        for j in range(0, width, LANES):
            prefetch(ngrams, coming + j)
            members = load(vectors, j * GROUP, GROUP)
            row_a = load(ngrams, start_a + j, 1)
            row_b = load(ngrams, start_b + j, 1)
            dots_a += members * row_a
            dots_b += members * row_b
            squares_a += row_a * row_a
            squares_b += row_b * row_b
        scatter(sums, lane * LANES, _SQUARE_TILE, dots_a)
        scatter(sums, (lane + 1) * LANES, _SQUARE_TILE, dots_b)
        store(sums, GROUP * _SQUARE_TILE + lane * LANES, squares_a)
        store(sums, GROUP * _SQUARE_TILE + (lane + 1) * LANES, squares_b)
    for square in range(GROUP + 1):
        store(sums, square * LANES, row_sums(load(sums, square * _SQUARE_TILE, LANES)))
    return load(sums, 0, GROUP), load(sums, _GROUP_TILE, 1)


@inlined
def _objective(similarities: Any, as_positive: Any, as_negative: Any, alpha: float) -> Any:
    """Return each n-gram's loss under equation 2, and minus its derivative by each similarity.

    ``as_positive`` and ``as_negative`` say how often each pair of a member and an n-gram stands in that role.
    As ``-log s(x)`` is ``softplus(x) - x``, both roles share one softplus.
    """
    in_either_role = as_positive + as_negative
    scores = similarities * alpha
    sigmoids = sigmoid(scores)
    losses = column_sums(in_either_role * _softplus(scores, sigmoids) - as_positive * scores)
    errors = (as_positive - in_either_role * sigmoids) * alpha
    return losses, errors


@inlined
def _move_ngrams(
    ngrams: np.ndarray, rows: np.ndarray, first: int, vectors: np.ndarray, pulls: np.ndarray, factors: np.ndarray
) -> None:
    """Move the LANES n-grams from ``rows[first]`` on, and add what they pull on the members to ``pulls``.

    A row u adds ``pull[d] * u`` for each member d, and itself becomes ``stay * u + rate * sum(pull[d] * d)``.
    ``factors`` holds each row's pulls, stay and rate.
    """
    width = ngrams.shape[1]
    for lane in range(0, LANES, 2):
        start_a = rows[first + lane] * width
        start_b = rows[first + lane + 1] * width
        coming = rows[first + lane + LANES + 1] * width
        pull_a, pull_b = load_column(factors, lane, GROUP), load_column(factors, lane + 1, GROUP)
        stay_a, stay_b = factors[_STAYS + lane], factors[_STAYS + lane + 1]
        rate_a, rate_b = factors[_RATES + lane], factors[_RATES + lane + 1]
        for j in range(0, width, LANES):
            prefetch(ngrams, coming + j)
            members = load(vectors, j * GROUP, GROUP)
            row_a = load(ngrams, start_a + j, 1)
            row_b = load(ngrams, start_b + j, 1)
            store(pulls, j * GROUP, load(pulls, j * GROUP, GROUP) + pull_a * row_a + pull_b * row_b)
            store(ngrams, start_a + j, row_a * stay_a + column_sums(pull_a * members) * rate_a)
            store(ngrams, start_b + j, row_b * stay_b + column_sums(pull_b * members) * rate_b)


@inlined
def _move_document(documents: np.ndarray, row: int, pulls: np.ndarray, member: int, rate: float, cosine: bool) -> None:
    """Move a document by its member's pull. Under the cosine, it moves along the unit sphere and stays on it."""
    width = documents.shape[1]
    start = row * width
    outward = zeros(1)  # the pull's component along the vector, which the cosine's gradient lacks
    if cosine:
        for j in range(0, width, LANES):
            outward += load(documents, start + j, 1) * load(pulls, j * GROUP + member * LANES, 1)
    stay = 1 - rate * total(outward)
    squares = zeros(1)
    for j in range(0, width, LANES):
        moved = load(documents, start + j, 1) * stay + load(pulls, j * GROUP + member * LANES, 1) * rate
        store(documents, start + j, moved)
        squares += moved * moved
    if cosine:
        scale = 1 / np.sqrt(total(squares) + _TINY)
        for j in range(0, width, LANES):
            store(documents, start + j, load(documents, start + j, 1) * scale)


@compiled
def train_groups(
    documents: np.ndarray, ngrams: np.ndarray, pieces: Pieces, groups: np.ndarray, step: Step
) -> tuple[float, int]:
    """Train both tables in place on one group after another. Return the summed loss and the number of positives.

    A row of ``groups`` holds the numbers of GROUP pieces. ``documents`` is float32, with rows of unit length under the
    cosine. ``ngrams`` is float16 viewed as uint16.
    """
    width = documents.shape[1]
    facts = pieces.ngram_facts
    longest = _longest_piece(pieces, groups)
    most_rows = GROUP * longest + 2 * LANES  # the loops read up to two tiles beyond the last row

    # For one piece.
    chances = np.empty(longest, np.float32)
    kept = np.empty(longest, np.int64)
    # For one group: its distinct n-grams, as _tally describes them.
    slots = np.empty(2 << int(np.ceil(np.log2(most_rows))), np.int32)
    rows = np.zeros(most_rows, np.int64)
    hits = aligned(GROUP * most_rows)
    # For one group: its members. They are interleaved, so that one tile holds LANES columns of all six.
    vectors = aligned(GROUP * width)
    pulls = aligned(GROUP * width)
    shares = aligned(_GROUP_TILE)
    # For LANES n-grams.
    sums = aligned((GROUP + 1) * _SQUARE_TILE)
    factors = aligned(_GROUP_TILE + 2 * LANES)
    negative_weights = aligned(LANES)
    visits = aligned(LANES)

    loss = 0.0
    positives = 0
    for group in groups:
        # 1. Copy the members' vectors, and list the distinct n-grams that sub-sampling keeps.
        for piece in group:
            for at in range(pieces.offsets[piece], pieces.offsets[piece + 1], LANES):
                prefetch(pieces.ids, at)
        slots[:] = _FREE
        pulls[:] = 0
        size = np.int64(0)  # of a plain 0, numba would compile one more version of _tally
        for member, piece in enumerate(group):
            store(shares, member * LANES, zeros(1) + pieces.shares[piece])
            for j in range(0, width, LANES):
                store(vectors, j * GROUP + member * LANES, load(documents, pieces.owners[piece] * width + j, 1))
            count = _subsample(pieces, piece, step, chances, kept)
            size = _tally(kept[:count], member, slots, rows, size, hits)
            positives += count
        rows[size : size + 2 * LANES] = 0  # a reserved row, all zeros, fills the last lanes

        # 2. Score and move those n-grams, LANES at a time.
        group_losses = zeros(1)
        for first in range(0, size, LANES):
            for lane in range(LANES):
                prefetch(facts, 2 * rows[first + LANES + lane])
                ngram = rows[first + lane]
                negative_weights[lane] = facts[ngram, NEGATIVE_WEIGHT]
                visits[lane] = facts[ngram, VISITS]
            dots, squares = _score(ngrams, rows, first, vectors, sums)
            lengths = sqrt(squares + _TINY) if step.cosine else zeros(1) + 1
            similarities = dots * (1 / lengths)

            as_positive = load(hits, first * GROUP, GROUP)
            store(hits, first * GROUP, zeros(GROUP))  # ready for the next group
            repeats = column_sums(as_positive)  # each n-gram's occurrences in the whole group
            as_negative = (repeats - as_positive) * load(shares, 0, GROUP) * load(negative_weights, 0, 1)
            losses, errors = _objective(similarities, as_positive, as_negative, step.alpha)
            group_losses += losses

            # A row that occurs many times in the group would overshoot, so its repeats damp its rate.
            rates = step.ngram_rate / sqrt(1 + (repeats - 1) * repeats + step.age * load(visits, 0, 1))
            # The cosine's gradient has no component along the row, and dividing by the length keeps the row near the
            # unit sphere. Under the dot product the stays are 1, as the lengths are.
            stays = (1 - rates * column_sums(errors * similarities)) / lengths if step.cosine else lengths
            store(factors, 0, errors * (1 / lengths))
            store(factors, _STAYS, stays)
            store(factors, _RATES, rates)
            _move_ngrams(ngrams, rows, first, vectors, pulls, factors)
        loss += total(group_losses)

        # 3. Move the members' documents.
        for member, piece in enumerate(group):
            row = pieces.owners[piece]
            rate = step.document_rate / np.sqrt(1 + step.age * pieces.document_visits[row])
            _move_document(documents, row, pulls, member, rate, step.cosine)
    return loss, positives
