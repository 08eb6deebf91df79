"""The fitted part ``bon``: a weight for each n-gram and class, or with very many classes each one's mean text."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.linear.columns import widened
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, NgramVocabulary, hashed
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.words import split_words

MANY_CLASSES = 10  # with so many, the weights are rounded, and their file is compressed
_WEIGHTS_AT_ONCE = 1 << 18


def load(folder: Path, saved: dict[str, Any]) -> Bag | Centroids:
    vocabulary = NgramVocabulary.load(folder / FILE_NAME)
    if saved.get("centroids"):
        with np.load(folder / "centroids.npz") as matrix:  # it has the arrays of SciPy's CSR format
            holders = Ragged(matrix["indices"], matrix["indptr"])
            return Centroids(vocabulary, holders, matrix["data"], int(matrix["shape"][1]), np.load(folder / "idf.npy"))
    with np.load(folder / "weights.npz") as arrays:
        return Bag(vocabulary, **arrays)


def _rows_of(part: Bag | Centroids, documents: Texts) -> DocumentRows:
    present, _ = part.vocabulary.encode(documents.texts).distinct()
    return DocumentRows("bon", documents.ids, part.logits(present), blank=present.sizes == 0)


def _lengths(present: Ragged, idf: np.ndarray) -> np.ndarray:
    """Return a column with the length of each row of ``x * idf``."""
    return np.maximum(np.sqrt(present.sums(idf[present.ids] ** 2)), 1e-12)[:, None]


@dataclass(frozen=True, eq=False)
class Bag:
    """``logits = x @ plain + (x @ normed) / |x * idf| + bias``, where x is the matrix of presence.

    The weights have a column for each scored class.
    """

    vocabulary: NgramVocabulary
    plain: np.ndarray  # the sum of the blocks nb and bayes, and of the joint fit
    normed: np.ndarray  # the block idf, whose rows have unit length
    idf: np.ndarray
    bias: np.ndarray

    def __call__(self, documents: Texts) -> DocumentRows:
        return _rows_of(self, documents)

    def logits(self, present: Ragged) -> np.ndarray:
        """``present`` has each text's distinct n-grams."""
        scores = np.empty((len(present), len(self.bias)))
        for rows, chunk in present.chunks(_WEIGHTS_AT_ONCE // len(self.bias)):
            normed = chunk.sums(self.normed[chunk.ids]) / _lengths(chunk, self.idf)
            scores[rows] = chunk.sums(self.plain[chunk.ids]) + normed
        return widened(scores + self.bias)

    def logits_by_word(self, text: str) -> dict[str, np.ndarray]:
        """Return what each word adds to the logits, which is an equal share of each n-gram that it is in.

        With the bias, these sum to the text's logits.
        """
        ngrams = np.unique(self.vocabulary.encode([text]).ids)
        length = max(float(np.linalg.norm(self.idf[ngrams])), 1e-12)
        own_words = split_words(text, self.vocabulary.word_rule)
        unhashed = {hashed(word, self.vocabulary.hash_bits): word for word in own_words}
        by_word: dict[str, np.ndarray] = {}
        for ngram, logits in zip(ngrams, widened(self.plain[ngrams] + self.normed[ngrams] / length), strict=True):
            words = [unhashed.get(word, word) for word in self.vocabulary.words_of(ngram)]
            for word in words:
                by_word[word] = by_word.get(word, 0) + logits / len(words)
        return by_word

    def save(self, folder: Path) -> dict[str, Any]:
        self.vocabulary.save(folder / FILE_NAME)
        write = np.savez if len(self.bias) < MANY_CLASSES else np.savez_compressed
        write(folder / "weights.npz", plain=self.plain, normed=self.normed, idf=self.idf, bias=self.bias)
        return {}


@dataclass(frozen=True, eq=False)
class Centroids:
    """``logits = (x @ weights) / |x * idf|``, where x is the matrix of presence and the weights are sparse."""

    vocabulary: NgramVocabulary
    holders: Ragged  # for each n-gram, the classes that have a weight for it
    weights: np.ndarray  # in the places of those classes
    classes: int
    idf: np.ndarray

    def __call__(self, documents: Texts) -> DocumentRows:
        return _rows_of(self, documents)

    def logits(self, present: Ragged) -> np.ndarray:
        """``present`` has each text's distinct n-grams."""
        weights = Ragged(self.weights, self.holders.offsets)
        sums = np.empty((len(present), self.classes), np.float32)
        for row, ngrams in enumerate(present):
            sums[row] = np.bincount(self.holders.take(ngrams).ids, weights.take(ngrams).ids, self.classes)
        sums /= _lengths(present, self.idf)
        return sums

    def save(self, folder: Path) -> dict[str, Any]:
        self.vocabulary.save(folder / FILE_NAME)
        np.savez_compressed(
            folder / "centroids.npz",
            indices=self.holders.ids,
            indptr=self.holders.offsets,
            data=self.weights,
            shape=(len(self.holders), self.classes),
        )
        np.save(folder / "idf.npy", self.idf)
        return {"centroids": True}
