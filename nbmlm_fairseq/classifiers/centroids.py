"""What the part ``bon`` does with thousands of small classes: it compares a text with each class's mean text.

A class has weights only for the n-grams of its own texts, so none need be left out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts
from nbmlm_fairseq.classifiers.join import DocumentRows
from nbmlm_fairseq.classifiers.part import Block, Choice, Features
from nbmlm_fairseq.classifiers.presence import inverse_frequencies, known_from, presence, with_unit_rows
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, NgramVocabulary

_LOGITS_A_COSINE = 50  # this brings cosines to about the size of log-probabilities; the tuning does the rest


@dataclass(frozen=True, eq=False)
class Centroids:
    """The fitted part: ``logits = (x @ weights) / |x * idf|``, where x is the matrix of presence."""

    vocabulary: NgramVocabulary
    weights: sparse.csr_matrix  # n-grams x classes
    idf: np.ndarray

    def __call__(self, documents: Texts) -> DocumentRows:
        items = self.vocabulary.encode(documents.texts)
        logits = self.logits(presence(items, len(self.vocabulary)))
        return DocumentRows("bon", documents.ids, logits, blank=items.sizes == 0)

    def logits(self, x: sparse.csr_matrix) -> np.ndarray:
        return (with_unit_rows(x, self.idf) @ self.weights).toarray()

    def save(self, folder: Path) -> dict[str, Any]:
        self.vocabulary.save(folder / FILE_NAME)
        sparse.save_npz(folder / "centroids.npz", self.weights)
        np.save(folder / "idf.npy", self.idf)
        return {"centroids": True}

    @classmethod
    def load(cls, folder: Path) -> Centroids:
        weights = sparse.load_npz(folder / "centroids.npz")
        return cls(NgramVocabulary.load(folder / FILE_NAME), weights, np.load(folder / "idf.npy"))


class CentroidPart:
    joint_c = 10.0

    def __init__(self, examples: Examples, vocabulary: NgramVocabulary) -> None:
        self._examples = examples
        self._vocabulary = vocabulary
        self._x = presence(vocabulary.transform(examples.words), len(vocabulary))
        self.blocks: Mapping[str, Block] = {"centroid": self._held_out_logits}

    def features(self, fold: Fold) -> Features:
        raise RuntimeError("There is no joint fit with as many classes as centroids are for")

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> Centroids:
        return self._fit(self._examples.everything.fit, choices["centroid"].scale)

    def _held_out_logits(self, fold: Fold) -> Iterator[np.ndarray]:
        yield self._fit(fold.fit, scale=1.0).logits(self._x[fold.held])

    def _fit(self, rows: np.ndarray, scale: float) -> Centroids:
        x = self._x[rows]
        holders = np.ones(len(rows)) @ x
        known = known_from(self._vocabulary, self._x, rows, self._examples.originals)
        idf = known * inverse_frequencies(self._vocabulary, holders, len(rows))
        shape = (len(self._examples.classes), len(rows))
        members = sparse.csr_matrix((np.ones(len(rows)), (self._examples.labels[rows], np.arange(len(rows)))), shape)
        sums = members @ with_unit_rows(x, idf) @ sparse.diags(idf)
        lengths = np.maximum(np.sqrt(sums.power(2) @ np.ones(len(idf))), 1e-12)
        weights = sparse.diags(idf) @ sums.T @ sparse.diags(scale * _LOGITS_A_COSINE / lengths)
        return Centroids(self._vocabulary, weights.tocsr().astype(np.float32), idf.astype(np.float32))
