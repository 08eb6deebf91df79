"""Takes from a vocabulary what only one text had, so that a saved model cannot give that text back.

Longer n-grams are left out, since their overlaps would spell the text. Even their hashes could be chained by trying
each next word. A single word is kept as a short hash, which says nothing of its neighbours, and which many other words
share. Numbers are left out, as there are few enough of them to try all, unless they recur as an error code does.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.copies import is_a_number
from nbmlm_fairseq.tokens.ngrams import RESERVED, NgramVocabulary, hashed, joined_keys, split_keys
from nbmlm_fairseq.tokens.ragged import Ragged

_SPARE_BITS = 5  # with these, one in 32 to 64 of all other words has the hash of one that is kept
_RECURRING = 5  # occurrences


def without_private_ngrams(vocabulary: NgramVocabulary, texts: Ragged, originals: np.ndarray) -> NgramVocabulary:
    """``vocabulary`` was built from ``texts``. Those with the same number in ``originals`` count as one text."""
    is_shared = _in_several_texts(vocabulary.transform(texts), originals, len(vocabulary))
    word_is_shared = is_shared[RESERVED : RESERVED + len(vocabulary.words)]
    key_is_shared = is_shared[RESERVED + len(vocabulary.words) :]
    spellings, hash_bits = _safe_spellings(vocabulary, word_is_shared)
    readable = [spelling for spelling, shared in zip(vocabulary.words, word_is_shared, strict=True) if shared]
    # The hashes are sorted as hashes. Left in their words' order, they would tell how each word begins.
    words = [*readable, *sorted(set(filter(None, spellings)) - set(readable))]
    if not words:
        raise NbmlmError(
            "The texts are numbers that do not recur, so nothing can be learned. Check that they are the texts."
        )

    id_of_word: dict[str | None, int] = {word: id_ for id_, word in enumerate(words, RESERVED)}
    new_ids = np.zeros(len(vocabulary), np.int64)  # 0 for an n-gram that is left out
    new_ids[RESERVED : RESERVED + len(spellings)] = [id_of_word.get(spelling, 0) for spelling in spellings]
    new_ids[RESERVED + len(spellings) :][key_is_shared] = RESERVED + len(words) + np.arange(key_is_shared.sum())
    counts = np.bincount(new_ids, vocabulary.counts, minlength=RESERVED).astype(np.int64)
    counts[0] = 0
    prefixes, last_words = split_keys(vocabulary.keys[key_is_shared])  # the parts of a shared n-gram are shared too
    return replace(
        vocabulary,
        counts=counts,
        words=words,
        keys=joined_keys(new_ids[prefixes], new_ids[last_words]),
        unigrams=new_ids[vocabulary.unigrams].astype(np.int32),
        hash_bits=hash_bits,
    )


def _in_several_texts(items: Ragged, originals: np.ndarray, size: int) -> np.ndarray:
    """Mark the ids that are in texts of two or more originals."""
    some_holder = np.full(size, -1)
    is_shared = np.zeros(size, bool)
    for rows, chunk in items.chunks():
        holders = np.repeat(originals[rows], chunk.sizes)
        is_new = some_holder[chunk.ids] < 0
        some_holder[chunk.ids[is_new]] = holders[is_new]
        is_shared[chunk.ids[some_holder[chunk.ids] != holders]] = True
    return is_shared


def _safe_spellings(vocabulary: NgramVocabulary, is_shared: np.ndarray) -> tuple[list[str | None], int]:
    """Return each word as it may be saved, or None if it may not, and the number of bits in a hash."""
    hash_bits = int((~is_shared).sum()).bit_length() + _SPARE_BITS
    spellings: list[str | None] = list(vocabulary.words)
    for place in np.flatnonzero(~is_shared):
        word = vocabulary.words[place]
        is_left_out = is_a_number(word) and vocabulary.counts[RESERVED + place] < _RECURRING
        spellings[place] = None if is_left_out else hashed(word, hash_bits)
    return spellings, hash_bits
