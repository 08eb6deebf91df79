"""The fitted part ``bon``: a weight for each n-gram and class, or with very many classes each one's mean text."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.linear.bags import presence, row_lengths, widened, with_unit_rows
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, NgramVocabulary, hashed
from nbmlm_fairseq.tokens.words import split_words

_MANY_CLASSES = 10
_ROUNDING_NOISE = 0.02  # the standard deviation that rounding the weights adds to a logit


def load(folder: Path, saved: dict[str, Any]) -> Bag | Centroids:
    vocabulary = NgramVocabulary.load(folder / FILE_NAME)
    if saved.get("centroids"):
        return Centroids(vocabulary, sparse.load_npz(folder / "centroids.npz"), np.load(folder / "idf.npy"))
    with np.load(folder / "weights.npz") as arrays:
        return Bag(vocabulary, **arrays)


def _rows_of(part: Bag | Centroids, documents: Texts) -> DocumentRows:
    items = part.vocabulary.encode(documents.texts)
    logits = part.logits(presence(items, len(part.vocabulary)))
    return DocumentRows("bon", documents.ids, logits, blank=items.sizes == 0)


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

    def logits(self, x: sparse.csr_matrix) -> np.ndarray:
        return widened(x @ self.plain + (x @ self.normed) / row_lengths(x, self.idf)[:, None] + self.bias)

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

    def rounded(self, x: sparse.csr_matrix) -> Bag:
        """With many classes, round the weights. Most become zero, so that the saved file is small.

        The steps are such that the logits of texts like the rows of ``x`` hardly move.
        """
        if len(self.bias) < _MANY_CLASSES:
            return self
        step = _ROUNDING_NOISE * math.sqrt(12 * x.shape[0] / max(x.nnz, 1))  # a rounding's variance is step**2 / 12
        normed_step = step * float(row_lengths(x, self.idf).mean())
        return replace(self, plain=_in_steps(self.plain, step), normed=_in_steps(self.normed, normed_step))

    def save(self, folder: Path) -> dict[str, Any]:
        self.vocabulary.save(folder / FILE_NAME)
        write = np.savez if len(self.bias) < _MANY_CLASSES else np.savez_compressed
        write(folder / "weights.npz", plain=self.plain, normed=self.normed, idf=self.idf, bias=self.bias)
        return {}


def _in_steps(weights: np.ndarray, step: float) -> np.ndarray:
    rounded = np.rint(weights / step)
    rounded *= step
    rounded += 0  # this turns minus zero into zero, which compresses with the others
    return rounded


@dataclass(frozen=True, eq=False)
class Centroids:
    """``logits = (x @ weights) / |x * idf|``, where x is the matrix of presence."""

    vocabulary: NgramVocabulary
    weights: sparse.csr_matrix  # n-grams x classes
    idf: np.ndarray

    def __call__(self, documents: Texts) -> DocumentRows:
        return _rows_of(self, documents)

    def logits(self, x: sparse.csr_matrix) -> np.ndarray:
        return (with_unit_rows(x, self.idf) @ self.weights).toarray()

    def save(self, folder: Path) -> dict[str, Any]:
        self.vocabulary.save(folder / FILE_NAME)
        sparse.save_npz(folder / "centroids.npz", self.weights)
        np.save(folder / "idf.npy", self.idf)
        return {"centroids": True}
