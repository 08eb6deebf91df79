"""How often each feature occurs in each class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nbmlm_fairseq.corpus.labels import is_multi_label
from nbmlm_fairseq.tokens.ragged import Ragged


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """The counts that Naive Bayes is fitted on. A feature is a token or an n-gram."""

    by_class: sparse.csr_matrix  # classes x features; sparse, as both can be many
    totals: np.ndarray  # by feature: its count in all documents
    docs: np.ndarray  # by feature: the documents that hold it
    squares: np.ndarray  # by feature: the sum of its squared count in each document, which shows how bursty it is


def count_features(items: Ragged, labels: np.ndarray, size: int, *, binary: bool) -> ClassCounts:
    """Count the ids of ``size`` features under each document's class, or under each of its labels.

    With ``binary``, a feature counts once a document.
    """
    if is_multi_label(labels):
        marks = sparse.csr_matrix(labels)
    else:
        marks = sparse.csr_matrix((np.ones(len(labels), bool), labels, np.arange(len(labels) + 1)))
    by_class = sparse.csr_matrix((marks.shape[1], size), dtype=np.float64)
    totals = np.zeros(size)
    docs = np.zeros(size, np.int64)
    squares = np.zeros(size)
    for rows, chunk in items.chunks():
        documents = len(chunk)
        ones = np.ones(len(chunk.ids))
        # The ids are copied, as sum_duplicates sorts them in place.
        by_document = sparse.csr_matrix((ones, chunk.ids, chunk.offsets), shape=(documents, size), copy=True)
        by_document.sum_duplicates()
        if binary:
            by_document.data[:] = 1
        by_class += marks[rows].T.tocsr() @ by_document
        totals += np.bincount(by_document.indices, weights=by_document.data, minlength=size)
        docs += np.bincount(by_document.indices, minlength=size)
        squares += np.bincount(by_document.indices, weights=by_document.data**2, minlength=size)
    return ClassCounts(by_class, totals, docs, squares)
