"""Finds the texts that are near-copies of one another, in time linear in their length.

Texts with the same words are copies, whatever their case, spacing and punctuation. Others are compared by their
*phrases*, the runs of three words. A phrase that many texts have belongs to a greeting, a signature or a template, and
does not count. So adding those to a text makes a copy of it, and sharing them makes no copy. In a phrase, any number is
as good as any other, so that a ticket's number and date do not hide a copy.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nbmlm_fairseq.tokens.ragged import CHUNK_IDS, Ragged, offsets_of, runs

_MOST_HOLDERS = 20  # of a rare phrase; this limit also keeps the number of compared pairs linear
_ONE_CHANGE = 3  # phrases, which is how many one changed word spoils
_EDITED_SHARE = 0.05  # of a long text's phrases, which may differ in a copy
_SAME_WORDS = 0.85  # the share of the shorter text's words that its copy must have
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # of Fibonacci hashing


def originals(texts: Ragged, words: Sequence[str]) -> np.ndarray:
    """Return, for each text, the row of the first text of which it is a near-copy, or else its own row.

    The texts' ids index ``words``. A copy of a copy counts as a copy.
    """
    texts = _without_punctuation(texts, words)
    _, distinct, distinct_of_text = np.unique(_digests(texts), return_index=True, return_inverse=True)
    is_number = np.array([*map(is_a_number, words)], bool)
    texts.ids[is_number[texts.ids]] = len(words)
    _, family_of_distinct = connected_components(_copy_graph(texts, distinct), directed=False)
    _, first_texts, family = np.unique(family_of_distinct[distinct_of_text], return_index=True, return_inverse=True)
    return first_texts[family]


def is_a_number(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word)) and not any(map(str.isalpha, word))


def _without_punctuation(texts: Ragged, words: Sequence[str]) -> Ragged:
    is_word = np.array([any(map(_has_meaning, word)) for word in words], bool)
    ids, sizes = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
    for _, chunk in texts.chunks():
        is_kept = is_word[chunk.ids]
        ids.append(chunk.ids[is_kept])
        sizes.append(np.diff(offsets_of(is_kept)[chunk.offsets]))
    return Ragged(np.concatenate(ids), offsets_of(np.concatenate(sizes)))


def _has_meaning(character: str) -> bool:
    return character.isalnum() or unicodedata.category(character) == "So"  # the latter are emoji


def _digests(texts: Ragged) -> np.ndarray:
    """Return 64 bits for each text, which stand for its words and their places."""
    digests = np.zeros(len(texts), np.uint64)
    for rows, chunk in texts.chunks():
        places = np.arange(len(chunk.ids)) - np.repeat(chunk.offsets[:-1], chunk.sizes)
        sums = np.cumsum(np.append(np.uint64(0), _hashed(places, chunk.ids)))
        digests[rows] = np.diff(sums[chunk.offsets])
    return digests


def _copy_graph(texts: Ragged, rows: np.ndarray) -> sparse.coo_matrix:
    """Return a square matrix that marks which two of those texts are near-copies."""
    candidates = _alike_in_rare_phrases(texts, rows)
    pairs = [(one, other) for one, other in candidates if _alike_in_words(texts[rows[one]], texts[rows[other]])]
    ones, others = np.array(pairs, int).reshape(-1, 2).T
    return sparse.coo_matrix((np.ones(len(pairs), bool), (ones, others)), (len(rows), len(rows)))


def _alike_in_rare_phrases(texts: Ragged, rows: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the pairs of texts, as places in ``rows``, in which one is the other with a small edit or an addition."""
    by_phrase, totals = _rare_phrases(texts, rows)
    by_text = by_phrase.T.tocsr()
    for some in runs(by_text.indptr, CHUNK_IDS // 8):
        product = (by_text[some] @ by_phrase).tocoo()
        ones, others, shared = product.row + some.start, product.col, product.data
        only_in_shorter, only_in_longer = np.sort([totals[ones], totals[others]], axis=0) - shared
        small_edit = np.maximum(_ONE_CHANGE, _EDITED_SHARE * shared)
        is_edited = (only_in_longer <= small_edit) & (only_in_shorter <= shared / 2)
        is_extended = (only_in_shorter == 0) & (only_in_longer <= shared)
        is_pair = (is_edited | is_extended) & (ones < others)
        yield from zip(ones[is_pair].tolist(), others[is_pair].tolist(), strict=True)


def _alike_in_words(one: np.ndarray, other: np.ndarray) -> bool:
    """Check a pair on all its words, as two texts of common phrases may share their only rare one by chance."""
    shorter, longer = sorted([set(one.tolist()), set(other.tolist())], key=len)
    return len(shorter & longer) >= _SAME_WORDS * len(shorter)


def _rare_phrases(texts: Ragged, rows: np.ndarray) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Return which of those texts have each rare phrase that is in two or more, and how many rare ones each has."""
    most_holders = np.clip(len(rows) // 10, 3, _MOST_HOLDERS)  # in a small corpus, a template has few holders too
    totals = np.zeros(len(rows), np.int64)
    matrices = [sparse.csr_matrix((0, len(rows)), dtype=np.int32)]
    for holders in _holders_of_phrases(texts, rows):
        is_rare = holders.sizes <= most_holders
        totals += np.bincount(holders.ids[np.repeat(is_rare, holders.sizes)], minlength=len(rows))
        matrix = sparse.csr_matrix((np.ones_like(holders.ids), holders.ids, holders.offsets), (len(holders), len(rows)))
        matrices.append(matrix[is_rare & (holders.sizes > 1)])
    return sparse.vstack(matrices, "csr"), totals


def _holders_of_phrases(texts: Ragged, rows: np.ndarray) -> Iterator[Ragged]:
    """Yield, for some phrases at a time, the texts that have each. A text is given by its place in ``rows``."""
    # One number holds a phrase's hash and, in its lowest bits, its text. Sorting those brings the holders together.
    text_bits = np.uint64(len(rows).bit_length())
    text_mask = (np.uint64(1) << text_bits) - np.uint64(1)
    place_of_row = np.full(len(texts), -1)
    place_of_row[rows] = np.arange(len(rows))
    entries = np.empty(len(texts.ids), np.uint64)
    filled = 0
    for some, chunk in texts.chunks():
        places = np.repeat(place_of_row[some], chunk.sizes)
        is_phrase = (places[:-2] == places[2:]) & (places[2:] >= 0)
        hashes = _hashed(chunk.ids[:-2], chunk.ids[1:-1], chunk.ids[2:])
        found = ((hashes << text_bits) | places[2:].astype(np.uint64))[is_phrase]
        entries[filled : filled + len(found)] = found
        filled += len(found)
    entries = entries[:filled]
    entries.sort()

    cuts = np.searchsorted(entries, entries[CHUNK_IDS::CHUNK_IDS] & ~text_mask)  # each at the start of a phrase
    for piece in filter(len, np.split(entries, cuts)):
        once_a_text = piece[_starts_of_runs(piece)]
        offsets = np.append(_starts_of_runs(once_a_text >> text_bits), len(once_a_text))
        yield Ragged((once_a_text & text_mask).astype(np.int32), offsets)


def _starts_of_runs(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def _hashed(*columns: np.ndarray) -> np.ndarray:
    """Mix whole numbers into 64 bits, element by element."""
    hashes = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        hashes += column.astype(np.uint64)
        for _ in range(2):
            hashes *= _MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
    return hashes
