"""The features of a bag of n-grams: which ones each document holds, weighted by rarity or by Naive Bayes."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.tokens.ragged import Ragged

SMOOTHING = 0.5


def presence(items: Ragged, size: int) -> sparse.csr_matrix:
    """Return a matrix of documents x n-grams, with a one wherever the document holds the n-gram."""
    # A transpose sorts in linear time, which lets the repeats be summed cheaply.
    by_ngram = sparse.csr_matrix((np.ones(len(items.ids), bool), items.ids, items.offsets), (len(items), size)).tocsc()
    by_ngram.sum_duplicates()
    return by_ngram.tocsr().astype(np.float32)


def known_from(
    vocabulary: NgramVocabulary, x: sparse.csr_matrix, rows: np.ndarray, originals: np.ndarray
) -> np.ndarray:
    """Mark the n-grams that a vocabulary of those rows alone would have, so that a fold is not scored with more."""
    times = np.zeros((2, x.shape[0]), np.float32)  # that each row counts: as a document, and as a distinct text
    times[0, rows] = 1
    times[1, rows[np.unique(originals[rows], return_index=True)[1]]] = 1
    documents, distinct_texts = times @ x
    return (documents >= vocabulary.min_count) & ((distinct_texts > 1) | (vocabulary.orders() == 1))


def inverse_frequencies(vocabulary: NgramVocabulary, holders: np.ndarray, documents: int) -> np.ndarray:
    """Return each n-gram's weight, given how many of the ``documents`` hold it. A rare one weighs more."""
    rarity = 1 + np.log((1 + documents) / (1 + holders))
    # Each further word of an n-gram halves its weight, or a few rare trigrams would be most of a row's length.
    return rarity * 2.0 ** (1 - vocabulary.orders())


def row_lengths(x: sparse.csr_matrix, idf: np.ndarray) -> np.ndarray:
    """Return the length of each row of ``x * idf``, where ``x`` holds ones."""
    return np.maximum(np.sqrt(x @ idf**2), 1e-12)


def with_unit_rows(x: sparse.csr_matrix, idf: np.ndarray) -> sparse.csr_matrix:
    """Divide each row of ``x`` so that, multiplied by ``idf``, it has a length of 1."""
    values = np.repeat((1 / row_lengths(x, idf)).astype(np.float32), np.diff(x.indptr))
    return sparse.csr_matrix((values, x.indices, x.indptr), x.shape)


class NgramCounts:
    """How many of some labelled documents hold each n-gram. ``members`` has a column that marks each scored class."""

    def __init__(self, x: sparse.csr_matrix, members: np.ndarray, known: np.ndarray) -> None:
        self.x = x
        self.members = members
        self.documents = np.ones(len(members), np.float32) @ x
        self.known = known

    def ratios(self, columns: slice = slice(None)) -> np.ndarray:
        """Return ``log P(u | class) - log P(u | the rest)`` for each known n-gram u, and zero for the others."""
        in_class = self.x.T @ self.members[:, columns].astype(np.float32)
        known = self.known.astype(np.float32)
        smoothing_total = SMOOTHING * known.sum() + 1e-9
        total_in_class = known @ in_class
        totals_ratio = (known @ self.documents - total_in_class + smoothing_total) / (total_in_class + smoothing_total)
        ratios = (in_class + SMOOTHING) / (self.documents[:, None] + SMOOTHING - in_class)
        ratios *= totals_ratio
        np.log(ratios, out=ratios)
        ratios[~self.known] = 0
        return ratios

    def unit_ratios(self, columns: slice = slice(None)) -> np.ndarray:
        """Return the ratios, scaled so that the rows that they weight have a mean length of 1."""
        ratios = self.ratios(columns)
        lengths = np.sqrt(self.documents @ ratios**2 / len(self.members))
        ratios /= np.where(lengths > 0, lengths, 1)
        return ratios
