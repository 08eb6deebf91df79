"""How often each feature occurs in each class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nbmlm_fairseq.tokens.ragged import Ragged


@dataclass(frozen=True, eq=False)
class ClassCounts:
    by_class: sparse.csr_matrix  # classes x features; sparse, as both can be many
    docs: np.ndarray  # documents that hold each feature
    squares: np.ndarray  # sum over documents of the squared count: how bursty a feature is


def count_features(items: Ragged, labels: np.ndarray, size: int, *, binary: bool) -> ClassCounts:
    """Counts ids below ``size`` by class index. With ``binary``, a feature counts once a document."""
    n_classes = int(labels.max()) + 1
    by_class = sparse.csr_matrix((n_classes, size), dtype=np.float64)
    docs = np.zeros(size, np.int64)
    squares = np.zeros(size)
    for rows, chunk in items.chunks():
        n = len(chunk)
        matrix = sparse.csr_matrix((np.ones(len(chunk.ids)), chunk.ids, chunk.offsets), (n, size), copy=True)
        matrix.sum_duplicates()
        if binary:
            matrix.data[:] = 1
        membership = sparse.csr_matrix((np.ones(n), (labels[rows], np.arange(n))), (n_classes, n))
        by_class += membership @ matrix
        docs += np.bincount(matrix.indices, minlength=size)
        squares += np.bincount(matrix.indices, matrix.data**2, minlength=size)
    return ClassCounts(by_class, docs, squares)
