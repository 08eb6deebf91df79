"""The bag of n-grams (BON): which 1- to 3-grams a text holds, in three blocks.

``nb`` is the paper's: each n-gram times its signed log ratio, under logistic regression. ``idf`` weights by rarity and
needs no labels for that, so it holds up where a class has few examples. ``bayes`` is Naive Bayes itself.
Beyond two classes, each is scored against the rest.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifiers.blocks import Block, Choice, Trials
from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, NgramVocabulary
from nbmlm_fairseq.tokens.ragged import Ragged

ORDER = 3
SMOOTHING = 0.5
GRIDS = {"nb": (2, 10, 50, 250), "idf": (2, 10, 50, 250), "bayes": (0,)}  # C, for rows of a mean length of 1
_MOST_WEIGHTS = 50_000_000  # n-grams times classes


def presence(items: Ragged, size: int) -> sparse.csr_matrix:
    """Documents x n-grams, with ones."""
    # A transpose sorts in linear time, which lets the repeats be summed cheaply.
    by_ngram = sparse.csr_matrix((np.ones(len(items.ids), bool), items.ids, items.offsets), (len(items), size)).tocsc()
    by_ngram.sum_duplicates()
    return by_ngram.tocsr().astype(np.float64)


@dataclass(frozen=True, eq=False)
class Bag:
    """``logits = x @ plain + (x @ normed) / |x * idf| + bias``. Two classes take one column, for the second."""

    vocabulary: NgramVocabulary
    plain: np.ndarray
    normed: np.ndarray
    idf: np.ndarray
    bias: np.ndarray

    def __call__(self, documents: Texts) -> Block:
        items = self.vocabulary.encode(documents.texts)
        return Block("bon", documents.ids, self.logits(presence(items, len(self.vocabulary))), items.sizes == 0)

    def logits(self, x: sparse.csr_matrix) -> np.ndarray:
        x = x.astype(np.float32)
        scores = x @ self.plain + (x @ self.normed) / _lengths(x, self.idf)[:, None] + self.bias
        return np.hstack([-scores / 2, scores / 2]) if scores.shape[1] == 1 else scores

    def save(self, folder: Path) -> dict[str, Any]:
        self.vocabulary.save(folder / FILE_NAME)
        np.savez(folder / "weights.npz", plain=self.plain, normed=self.normed, idf=self.idf, bias=self.bias)
        return {}

    @classmethod
    def load(cls, folder: Path, entry: dict[str, Any]) -> Bag:
        with np.load(folder / "weights.npz") as arrays:
            return cls(NgramVocabulary.load(folder / FILE_NAME), **arrays)


def _lengths(x: sparse.csr_matrix, weights: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(x @ weights**2), 1e-12)


class BagPart:
    def __init__(self, examples: Examples, weights: np.ndarray, seed: int) -> None:
        self._labels, self._weights, self._seed = examples.labels, weights, seed
        self._columns = [1] if len(examples.classes) == 2 else list(range(len(examples.classes)))
        least = 1 if len(examples.words.ids) < 1_000_000 else 2
        while True:
            self._vocabulary = NgramVocabulary.build(examples.words, examples.indexer.words, ORDER, least)
            if len(self._vocabulary) * len(self._columns) <= _MOST_WEIGHTS:
                break
            least *= 2
        self._x = presence(self._vocabulary.transform(examples.words), len(self._vocabulary))
        self.blocks: Mapping[str, Trials] = {name: partial(self._trials, name) for name in GRIDS}

    def _trials(self, name: str, fold: Fold) -> Iterator[np.ndarray]:
        for c in GRIDS[name]:
            yield self._fit(fold.fit, {name: (c, 1.0)}).logits(self._x[fold.held])

    def finish(self, choices: Mapping[str, Choice]) -> Bag:
        used = {name: (GRIDS[name][choice.step], choice.scale) for name, choice in choices.items() if choice.scale}
        return self._fit(np.arange(len(self._labels)), used)

    def _fit(self, rows: np.ndarray, blocks: Mapping[str, tuple[float, float]]) -> Bag:
        """The sum of some blocks, each with its C and scale. All counts come from ``rows`` alone."""
        x, labels, weights = self._x[rows], self._labels[rows], self._weights[rows]
        documents = np.ones(len(rows)) @ x
        known = documents >= self._vocabulary.min_count
        # Each further word of an n-gram halves its weight, or a few rare trigrams would be most of a row's length.
        idf = known * (1 + np.log((1 + len(rows)) / (1 + documents))) * 2.0 ** (1 - self._vocabulary.orders())
        plain, normed = np.zeros((2, len(known), len(self._columns)), np.float32)
        bias = np.zeros(len(self._columns))
        for column, label in enumerate(self._columns):
            members = labels == label
            ratios = _log_ratios(members @ x, documents, known)
            for name, (c, scale) in blocks.items():
                if name == "bayes":  # its logits grow with a text's length, so they are brought to a common size
                    plain[:, column] += scale * ratios / np.sqrt(max(x.nnz / len(rows), 1))
                    continue
                features = ratios if name == "nb" else idf
                lengths = _lengths(x, features)
                divisors = np.full(len(rows), np.sqrt(np.mean(lengths**2))) if name == "nb" else lengths
                coefficients, intercept = self._regress(x, features, divisors, members, weights, c)
                if name == "nb":
                    plain[:, column] += scale * coefficients * features / divisors[0]
                else:
                    normed[:, column] += scale * coefficients * features
                bias[column] += scale * intercept
        return Bag(self._vocabulary, plain, normed, idf.astype(np.float32), bias)

    def _regress(
        self,
        x: sparse.csr_matrix,
        features: np.ndarray,
        divisors: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        c: float,
    ) -> tuple[np.ndarray, float]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        values = features[x.indices] / np.repeat(divisors, np.diff(x.indptr))
        model = LogisticRegression(C=c, solver="liblinear", dual=True, tol=0.3, random_state=self._seed % 2**32)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model.fit(sparse.csr_matrix((values, x.indices, x.indptr), x.shape), y, weights)
        return model.coef_[0], model.intercept_[0]


def _log_ratios(inside: np.ndarray, documents: np.ndarray, known: np.ndarray) -> np.ndarray:
    """``log P(u | class) - log P(u | the rest)``, from the number of documents that hold each n-gram."""
    p, q = inside + SMOOTHING, documents - inside + SMOOTHING
    return known * np.log(p / q * (q @ known + 1e-9) / (p @ known + 1e-9))
