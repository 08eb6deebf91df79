"""The n-gram vocabulary: a trie in which an n-gram is a shorter n-gram and one more word.

The *key* of an n-gram of two or more words packs those two ids into one 64-bit number, with the shorter n-gram, its
*prefix*, in the upper half. The id 0 stands for an n-gram that is not in the vocabulary.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from nbmlm_fairseq.errors import NbmlmError, check_format_version
from nbmlm_fairseq.tokens.key_table import KeyTable
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import FAIRSEQ_SPECIALS
from nbmlm_fairseq.tokens.words import FIRST_RULE, LATEST_RULE, WordIndexer

FILE_NAME = "ngrams.npz"
RESERVED = len(FAIRSEQ_SPECIALS)  # these ids are never emitted
_COUNTED_AT_ONCE = 1 << 23  # words
_LOOKED_UP_AT_ONCE = 1 << 16  # words; so few keep the temporary arrays in the processor's cache

_WORD_BITS = 32  # the lower half of a key
_WORD_MASK = (1 << _WORD_BITS) - 1


def default_min_count(words: int) -> int:
    """Return how often an n-gram must occur to be kept, in a corpus of that many words.

    It is the paper's 4 at IMDB's size, and less where evidence is scarce. It is 1 only for a toy corpus, because an
    n-gram of a single text points at that text, and no new text gets such help.
    """
    if words < 1000:
        return 1
    if words < 3_000_000:
        return 2
    if words < 10_000_000:
        return 3
    return 4


def hashed(word: str, bits: int) -> str:
    """Return a spelling that gives only a hash of the word. No word is spelled so, as a bracket ends a word."""
    return f"({zlib.crc32(word.encode('utf-8', 'surrogatepass')) % 2**bits:x})"


def joined_keys(prefixes: np.ndarray, last_words: np.ndarray) -> np.ndarray:
    return (prefixes << _WORD_BITS) | last_words


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the prefixes, and those of the last words."""
    return keys >> _WORD_BITS, keys & _WORD_MASK


@dataclass(frozen=True, eq=False)
class NgramVocabulary:
    """The n-grams of a corpus, and their ids.

    The reserved ids come first, then the words, then the bigrams, and so on. Within each length, the most frequent
    n-gram comes first.
    """

    order: int  # the words in the longest n-gram
    min_count: int
    counts: np.ndarray  # by id: its occurrences
    words: list[str]  # the unigrams' spellings, from id RESERVED
    keys: np.ndarray  # of the longer n-grams, in the order of their ids
    unigrams: np.ndarray  # by the indexer's word id: the unigram's id, or 0
    word_rule: int = FIRST_RULE  # how texts are split; a file or a pickle that records no rule has the first
    hash_bits: int = 0  # above zero if some words are kept only as hashes; ``privacy.py`` makes such a vocabulary

    @classmethod
    def build(
        cls, texts: Ragged, words: Sequence[str], order: int, min_count: int | None = None, setting: str = ""
    ) -> NgramVocabulary:
        """Count the 1- to ``order``-grams of ``texts``, whose ids index ``words``.

        ``setting`` is the flag or the argument by which the user sets ``min_count``, if there is one.
        """
        if min_count is None:
            min_count = default_min_count(int(texts.sizes.sum()))
        if order < 1 or min_count < 1:
            raise NbmlmError(f"The n-gram order and the minimum count must be at least 1, not {order} and {min_count}.")
        seen = np.zeros(len(words), np.int64)
        for _, chunk in texts.chunks():
            seen += np.bincount(chunk.ids, minlength=len(words))
        # Ties go by spelling, so that ids owe nothing to the order in which the indexer met any text.
        candidates = np.flatnonzero(seen >= min_count).tolist()
        by_spelling = np.array(sorted(candidates, key=words.__getitem__), np.int64)
        kept = by_spelling[_frequent(seen[by_spelling], min_count)]
        if not seen.any():
            raise NbmlmError(f"All {len(texts):,} texts are empty. Check which column they were read from.")
        if not len(kept):
            advice = f"Lower {setting}, or add texts" if setting else "Add texts, or check that these are the texts"
            raise NbmlmError(f"No word reaches a count of {min_count} in {len(texts):,} texts. {advice}.")
        unigrams = np.zeros(len(words), np.int32)
        unigrams[kept] = RESERVED + np.arange(len(kept))
        vocabulary = cls(
            order=1,
            min_count=min_count,
            counts=np.concatenate([np.zeros(RESERVED, np.int64), seen[kept]]),
            words=[words[i] for i in kept.tolist()],
            keys=np.empty(0, np.int64),
            unigrams=unigrams,
            word_rule=LATEST_RULE,
        )
        while vocabulary.order < order:
            vocabulary = vocabulary._extended(texts)
        return vocabulary

    def __len__(self) -> int:
        return len(self.counts)

    def transform(self, texts: Ragged) -> Ragged:
        """Return each text's known n-grams, in text order. Its word ids are from the indexer that ``build`` had."""
        return self._ngrams(texts, self.unigrams)

    def encode(self, texts: Iterable[str]) -> Ragged:
        """Return the known n-grams of each new text."""
        indexer = WordIndexer(self.word_rule)
        return self.encode_words(indexer.encode(texts), indexer.words)

    def encode_words(self, texts: Ragged, words: Sequence[str]) -> Ragged:
        """Return each text's known n-grams. Its word ids index ``words``."""
        return self._ngrams(texts, np.array([self.id_of_word(word) for word in words], np.int32))

    def id_of_word(self, word: str) -> int:
        """Return the id of a word or of its hash, or 0 if neither is known."""
        return self._word_ids.get(word) or self._word_ids.get(hashed(word, self.hash_bits), 0)

    def orders(self) -> np.ndarray:
        """Return the number of words in each id's n-gram."""
        orders = np.ones(len(self), np.int64)
        prefixes, _ = split_keys(self.keys)
        for _ in range(1, self.order):  # each round settles the n-grams of one more word
            orders[self._first_keyed_id :] = orders[prefixes] + 1
        return orders

    def words_of(self, ngram: int) -> list[str]:
        """Return the words of one n-gram."""
        if ngram < self._first_keyed_id:
            return [self.words[ngram - RESERVED]]
        key = int(self.keys[ngram - self._first_keyed_id])
        return self.words_of(key >> _WORD_BITS) + self.words_of(key & _WORD_MASK)

    def spellings(self) -> list[str]:
        """Return each id's words, joined by spaces."""
        spelled = [*FAIRSEQ_SPECIALS, *self.words]
        prefixes, last_words = split_keys(self.keys)
        for prefix, last in zip(prefixes.tolist(), last_words.tolist(), strict=True):
            spelled.append(f"{spelled[prefix]} {spelled[last]}")
        return spelled

    def save(self, path: Path) -> None:
        """Write an .npz file. The words are stored as one run of UTF-8, with spaces between them."""
        words = np.frombuffer(" ".join(self.words).encode("utf-8", "surrogatepass"), np.uint8)
        np.savez_compressed(
            path,
            order=self.order,
            min_count=self.min_count,
            counts=self.counts,
            words=words,
            keys=self.keys,
            word_rule=self.word_rule,
            hash_bits=self.hash_bits,
        )

    @classmethod
    def load(cls, file: Path | IO[bytes]) -> NgramVocabulary:
        """Read what ``save`` wrote. The result can ``encode``, but not ``transform``, as the indexer is not saved."""
        with np.load(file) as arrays:
            word_rule = arrays["word_rule"].item() if "word_rule" in arrays else FIRST_RULE
            check_format_version(word_rule, LATEST_RULE, "The splitting of words in this vocabulary")
            return cls(
                order=arrays["order"].item(),
                min_count=arrays["min_count"].item(),
                counts=arrays["counts"],
                words=arrays["words"].tobytes().decode("utf-8", "surrogatepass").split(" "),
                keys=arrays["keys"],
                unigrams=np.empty(0, np.int32),
                word_rule=word_rule,
                hash_bits=arrays["hash_bits"].item() if "hash_bits" in arrays else 0,
            )

    @property
    def _first_keyed_id(self) -> int:
        """The id of the first bigram, to which ``keys[0]`` belongs."""
        return RESERVED + len(self.words)

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words, RESERVED)}

    @cached_property
    def _key_table(self) -> KeyTable:
        return KeyTable(self.keys, self._first_keyed_id)

    def _ngrams(self, texts: Ragged, unigrams: np.ndarray) -> Ragged:
        """Return each text's known n-grams. ``unigrams`` maps the texts' word ids to this vocabulary's."""
        # This is room for every n-gram, known or not. What is never written costs no memory, so one pass serves.
        ids = np.empty(int(texts.sizes.sum()) * self.order, np.int32)
        offsets = np.zeros(len(texts) + 1, np.int64)
        unigrams = _with_unknown(unigrams)
        for rows, chunk in texts.chunks(_LOOKED_UP_AT_ONCE):
            found = self._ending_at(chunk, unigrams).T.ravel()  # by position, and then by length
            known = Ragged(found, chunk.offsets * self.order).only(found != 0)
            start = offsets[rows.start]
            ids[start : start + len(known.ids)] = known.ids
            offsets[rows.start : rows.stop + 1] = start + known.offsets
        return Ragged(ids[: offsets[-1]], offsets)

    def _ending_at(self, chunk: Ragged, unigrams: np.ndarray) -> np.ndarray:
        """Return an array whose entry ``[n - 1, position]`` is the id of the n-gram that ends there, or 0."""
        found = np.zeros((self.order, len(chunk.ids)), np.int32)
        found[0] = unigrams.take(chunk.ids, mode="clip")
        for n in range(1, self.order):
            positions, keys = _keys(found[n - 1], found[0], chunk.offsets)
            found[n][positions] = self._key_table.ids_of(keys)
        return found

    def _extended(self, texts: Ragged) -> NgramVocabulary:
        """Return this vocabulary with the n-grams of one more word.

        An n-gram is no more frequent than its prefix or its last word, so only those that are known are joined.
        """
        keys = np.empty(0, np.int64)
        counts = np.empty(0, np.int64)
        for _, chunk in texts.chunks(_COUNTED_AT_ONCE):
            found = self._ending_at(chunk, _with_unknown(self.unigrams))
            words, longest = found[0], found[-1]
            _, joined = _keys(longest, words, chunk.offsets)
            new_keys, new_counts = np.unique(joined, return_counts=True)
            keys, counts = _merged(keys, counts, new_keys, new_counts)
        kept = _frequent(counts, self.min_count)
        return replace(
            self,
            order=self.order + 1,
            counts=np.concatenate([self.counts, counts[kept]]),
            keys=np.concatenate([self.keys, keys[kept]]),
        )


def _with_unknown(unigrams: np.ndarray) -> np.ndarray:
    """Add a 0 to a map of words. An indexer that went on reading has words beyond the map, which clip to that."""
    return np.append(unigrams, np.int32(0))


def _frequent(counts: np.ndarray, least: int) -> np.ndarray:
    """Return the places of the counts that reach ``least``, the highest first. Ties keep their order."""
    kept = np.flatnonzero(counts >= least)
    return kept[np.argsort(-counts[kept], kind="stable")]


def _merged(
    keys: np.ndarray, counts: np.ndarray, new_keys: np.ndarray, new_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys and counts of the sum of two tallies. All three are sorted by key."""
    keys = np.concatenate([keys, new_keys])
    counts = np.concatenate([counts, new_counts])
    order = np.argsort(keys, kind="stable")  # merges the two runs in linear time
    keys = keys[order]
    first_of_each_key = np.flatnonzero(np.diff(keys, prepend=0))
    return keys[first_of_each_key], np.add.reduceat(counts[order], first_of_each_key)


def _keys(prefixes: np.ndarray, words: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions at which a known word follows a known n-gram of its own text, and those pairs' keys."""
    follows = np.zeros(len(words) + 1, bool)
    np.logical_and(prefixes[:-1], words[1:], out=follows[1:-1])
    follows[offsets] = False
    positions = np.flatnonzero(follows)
    return positions, joined_keys(prefixes[positions - 1].astype(np.int64), words[positions])
