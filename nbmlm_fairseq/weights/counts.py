"""How often each feature occurs in each class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nbmlm_fairseq.tokens.ragged import Ragged


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """The counts that Naive Bayes is fitted on. A feature is a token or an n-gram."""

    by_class: sparse.csr_matrix  # classes x features; sparse, as both can be many
    docs: np.ndarray  # by feature: the documents that hold it
    squares: np.ndarray  # by feature: the sum of its squared count in each document, which shows how bursty it is


def count_features(items: Ragged, labels: np.ndarray, size: int, *, binary: bool) -> ClassCounts:
    """Count the ids of ``size`` features under each document's class index.

    With ``binary``, a feature counts once a document.
    """
    classes = int(labels.max()) + 1
    by_class = sparse.csr_matrix((classes, size), dtype=np.float64)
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
        class_and_document = (labels[rows], np.arange(documents))
        membership = sparse.csr_matrix((np.ones(documents), class_and_document), shape=(classes, documents))
        by_class += membership @ by_document
        docs += np.bincount(by_document.indices, minlength=size)
        squares += np.bincount(by_document.indices, weights=by_document.data**2, minlength=size)
    return ClassCounts(by_class, docs, squares)
