"""The n-gram vocabulary: a trie in which an n-gram is a shorter n-gram and one more word."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.jit import jit
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import FAIRSEQ_SPECIALS
from nbmlm_fairseq.tokens.words import WordIndexer

FILE_NAME = "ngrams.npz"
RESERVED = len(FAIRSEQ_SPECIALS)  # these ids are never emitted
_COUNTED_AT_ONCE = 1 << 23


def default_min_count(words: int) -> int:
    """The least count kept in a corpus of that many words: the paper's 4 for IMDB, less where evidence is scarce.

    It is 1 for a toy corpus alone: an n-gram of one text points at that text, and no new text gets such help.
    """
    return 1 if words < 1000 else 2 if words < 3_000_000 else 3 if words < 10_000_000 else 4


@dataclass(frozen=True, eq=False)
class NgramVocabulary:
    """Ids run through the specials, the words, the bigrams and so on, each order from its most frequent."""

    order: int
    min_count: int
    counts: np.ndarray  # by id
    words: list[str]  # the unigrams' spellings, from id RESERVED
    keys: np.ndarray  # for each longer n-gram: (id of all but its last word) << 32 | id of its last word
    unigrams: np.ndarray  # by the indexer's word id: the unigram's id, or 0

    @classmethod
    def build(cls, texts: Ragged, words: Sequence[str], order: int, min_count: int | None = None) -> NgramVocabulary:
        """Counts the 1- to ``order``-grams of ``texts``, whose ids index ``words``."""
        if min_count is None:
            min_count = default_min_count(int(texts.sizes.sum()))
        if order < 1 or min_count < 1:
            raise NbmlmError(f"The n-gram order and the minimum count must be at least 1, not {order} and {min_count}.")
        seen = np.zeros(len(words), np.int64)
        for _, chunk in texts.chunks():
            seen += np.bincount(chunk.ids, minlength=len(words))
        # Ties go by spelling, so that ids owe nothing to the order in which the indexer met any text.
        by_spelling = np.array(sorted(np.flatnonzero(seen >= min_count).tolist(), key=words.__getitem__), np.int64)
        kept = by_spelling[_frequent(seen[by_spelling], min_count)]
        if not len(kept):
            if not seen.any():
                raise NbmlmError(f"All {len(texts):,} texts are empty. Check which column they were read from.")
            raise NbmlmError(
                f"No word reaches a count of {min_count} in {len(texts):,} texts. Lower the minimum, or add texts."
            )
        unigrams = np.zeros(len(words), np.int32)
        unigrams[kept] = RESERVED + np.arange(len(kept))
        counts = np.concatenate([np.zeros(RESERVED, np.int64), seen[kept]])
        vocabulary = cls(1, min_count, counts, [words[i] for i in kept.tolist()], np.empty(0, np.int64), unigrams)
        while vocabulary.order < order:
            vocabulary = vocabulary._extended(texts)
        return vocabulary

    def __len__(self) -> int:
        return len(self.counts)

    def transform(self, texts: Ragged) -> Ragged:
        """The known n-grams, in text order, of rows of word ids from the indexer that this was built with."""
        return self._ngrams(texts, self.unigrams)

    def encode(self, texts: Iterable[str]) -> Ragged:
        """The known n-grams of new texts."""
        indexer = WordIndexer()
        return self.encode_words(indexer.encode(texts), indexer.words)

    def encode_words(self, texts: Ragged, words: Sequence[str]) -> Ragged:
        """The known n-grams of rows of ids that index ``words``."""
        return self._ngrams(texts, np.array([self._word_ids.get(word, 0) for word in words], np.int32))

    def orders(self) -> np.ndarray:
        """By id: its number of words."""
        orders = np.ones(len(self), np.int64)
        for _ in range(1, self.order):
            orders[RESERVED + len(self.words) :] = orders[self.keys >> 32] + 1
        return orders

    def spellings(self) -> list[str]:
        """Every id's words, joined by spaces."""
        spelled = [*FAIRSEQ_SPECIALS, *self.words]
        for prefix, last in zip((self.keys >> 32).tolist(), (self.keys & 0xFFFFFFFF).tolist(), strict=True):
            spelled.append(f"{spelled[prefix]} {spelled[last]}")
        return spelled

    def save(self, path: Path) -> None:
        words = np.frombuffer(" ".join(self.words).encode("utf-8", "surrogatepass"), np.uint8)
        np.savez(path, order=self.order, min_count=self.min_count, counts=self.counts, words=words, keys=self.keys)

    @classmethod
    def load(cls, file: Path | IO[bytes]) -> NgramVocabulary:
        """It can ``encode``. To ``transform`` takes the indexer, which is not saved."""
        with np.load(file) as arrays:
            words = arrays["words"].tobytes().decode("utf-8", "surrogatepass").split(" ")
            order, min_count = arrays["order"].item(), arrays["min_count"].item()
            return cls(order, min_count, arrays["counts"], words, arrays["keys"], np.empty(0, np.int32))

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words, RESERVED)}

    @cached_property
    def _table(self) -> np.ndarray:
        return _hash_table(self.keys, RESERVED + len(self.words))

    def _ngrams(self, texts: Ragged, unigrams: np.ndarray) -> Ragged:
        # The room that is never written costs no memory, so one pass serves.
        ids = np.empty(int(texts.sizes.sum()) * self.order, np.int32)
        offsets = np.zeros(len(texts) + 1, np.int64)
        for rows, chunk in texts.chunks():
            found = self._ending_at(chunk, unigrams)
            _pack(found, chunk.offsets, ids, offsets[rows.start : rows.stop + 1])
        return Ragged(ids[: offsets[-1]], offsets)

    def _ending_at(self, chunk: Ragged, unigrams: np.ndarray) -> np.ndarray:
        """``[n - 1, position]``: the id of the n-gram that ends there, or 0."""
        found = np.empty((self.order, len(chunk.ids)), np.int32)
        # An indexer that went on reading has words beyond the map: they clip to the added 0.
        found[0] = np.append(unigrams, 0).take(chunk.ids, mode="clip")
        for n in range(1, self.order):
            _look_up(self._table, _keys(found[n - 1], found[0], chunk.offsets), found[n])
        return found

    def _extended(self, texts: Ragged) -> NgramVocabulary:
        """Adds the next order. An n-gram is no more frequent than its parts, so only known parts are joined."""
        keys, counts = np.empty(0, np.int64), np.empty(0, np.int64)
        for _, chunk in texts.chunks(_COUNTED_AT_ONCE):
            found = self._ending_at(chunk, self.unigrams)
            new = _keys(found[-1], found[0], chunk.offsets)
            keys, counts = _merged(keys, counts, *np.unique(new[new != 0], return_counts=True))
        kept = _frequent(counts, self.min_count)
        counts, keys = np.concatenate([self.counts, counts[kept]]), np.concatenate([self.keys, keys[kept]])
        return NgramVocabulary(self.order + 1, self.min_count, counts, self.words, keys, self.unigrams)


def _frequent(counts: np.ndarray, least: int) -> np.ndarray:
    kept = np.flatnonzero(counts >= least)
    return kept[np.argsort(-counts[kept], kind="stable")]


def _merged(
    keys: np.ndarray, counts: np.ndarray, new_keys: np.ndarray, new_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of two tallies, each sorted by key."""
    keys, counts = np.concatenate([keys, new_keys]), np.concatenate([counts, new_counts])
    order = np.argsort(keys, kind="stable")  # merges the two runs in linear time
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=0))
    return keys[firsts], np.add.reduceat(counts[order], firsts)


@jit()
def _keys(prefixes: np.ndarray, words: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """At each position, the key of the word there joined to the n-gram before it; 0 if either is unknown."""
    keys = np.zeros(len(words), np.int64)
    for row in range(len(offsets) - 1):
        for at in range(offsets[row] + 1, offsets[row + 1]):
            if prefixes[at - 1] and words[at]:
                keys[at] = np.int64(prefixes[at - 1]) << 32 | words[at]
    return keys


@jit(inline="always")
def _slot(table: np.ndarray, key: int) -> int:
    """Where the key is, or the free slot where it would go: Fibonacci hashing with linear probing."""
    mask = len(table) - 1
    slot = ((key ^ key >> 29) * -0x61C8864680B583EB >> 32) & mask
    while table[slot, 0] != key and table[slot, 0] != 0:
        slot = (slot + 1) & mask
    return slot


@jit()
def _hash_table(keys: np.ndarray, first_id: int) -> np.ndarray:
    """Rows of (key, id). The key 0 finds a free slot, and so the id 0."""
    size = 2
    while size < 2 * len(keys):
        size *= 2
    table = np.zeros((size, 2), np.int64)
    for i, key in enumerate(keys):
        slot = _slot(table, key)
        table[slot, 0], table[slot, 1] = key, first_id + i
    return table


@jit()
def _look_up(table: np.ndarray, keys: np.ndarray, ids: np.ndarray) -> None:
    for at, key in enumerate(keys):
        ids[at] = table[_slot(table, key), 1]


@jit()
def _pack(found: np.ndarray, word_offsets: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> None:
    """Appends the known ids to ``ids``, from ``offsets[0]``, and fills in the other offsets."""
    end = offsets[0]
    for row in range(len(word_offsets) - 1):
        for at in range(word_offsets[row], word_offsets[row + 1]):
            for n in range(len(found)):
                if found[n, at]:
                    ids[end] = found[n, at]
                    end += 1
        offsets[row + 1] = end
