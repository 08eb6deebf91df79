"""The bag of n-grams (BON): which 1- to 3-grams a text holds, in three blocks.

``nb`` is the paper's: each n-gram times its signed log ratio, under logistic regression. ``idf`` weights by rarity and
needs no labels for that, so it holds up where a class has few examples. ``bayes`` is Naive Bayes itself.
Beyond two classes, each is scored against the rest.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifiers.blocks import Block, Choice, Features, Trials
from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts
from nbmlm_fairseq.classifiers.linear import one_against_rest, scored_classes, widened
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
        return widened(x @ self.plain + (x @ self.normed) / _lengths(x, self.idf)[:, None] + self.bias)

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
    joint_c = 10.0

    def __init__(self, examples: Examples, weights: np.ndarray, seed: int) -> None:
        self._labels, self._weights, self._seed = examples.labels, weights, seed
        self._columns = scored_classes(len(examples.classes))
        self._ids = examples.labelled.ids
        least = 1 if len(examples.words.ids) < 1_000_000 else 2
        while True:
            self._vocabulary = NgramVocabulary.build(examples.words, examples.indexer.words, ORDER, least)
            if len(self._vocabulary) * len(self._columns) <= _MOST_WEIGHTS:
                break
            least *= 2
        self._x = presence(self._vocabulary.transform(examples.words), len(self._vocabulary))
        self.blocks: Mapping[str, Trials] = {name: partial(self._trials, name) for name in GRIDS}

    def _trials(self, name: str, fold: Fold) -> Iterator[np.ndarray]:
        counts, weights, held = self._counts(fold.fit), self._weights[fold.fit], self._x[fold.held]
        for c in GRIDS[name]:
            yield self._fit(counts, weights, {name: (c, 1.0)}).logits(held)

    def features(self, fold: Fold) -> Features:
        counts = self._counts(fold.fit)
        return Features(Block("bon", self._ids, self._x), counts.unit_ratios)

    def finish(self, choices: Mapping[str, Choice], joint: np.ndarray | None = None) -> Bag:
        used = {name: (GRIDS[name][choice.step], choice.scale) for name, choice in choices.items() if choice.scale}
        bag = self._fit(self._counts(np.arange(len(self._labels))), self._weights, used)
        return bag if joint is None else replace(bag, plain=(bag.plain + joint).astype(np.float32))

    def _counts(self, rows: np.ndarray) -> Counts:
        return Counts(self._x[rows], self._labels[rows], self._vocabulary.min_count)

    def _fit(self, counts: Counts, weights: np.ndarray, blocks: Mapping[str, tuple[float, float]]) -> Bag:
        """The sum of some blocks, each with its C and scale. It sees the counted documents alone."""
        x, size = counts.x, len(weights)
        # Each further word of an n-gram halves its weight, or a few rare trigrams would be most of a row's length.
        rarity = 1 + np.log((1 + size) / (1 + counts.documents))
        idf = counts.known * rarity * 2.0 ** (1 - self._vocabulary.orders())
        plain, normed = np.zeros((2, len(idf), len(self._columns)), np.float32)
        bias = np.zeros(len(self._columns))
        for name, (c, scale) in blocks.items():
            if name == "idf":
                unit_rows = sparse.csr_matrix(
                    (np.repeat(1 / _lengths(x, idf), np.diff(x.indptr)), x.indices, x.indptr), x.shape
                )
            for column, label in enumerate(self._columns):
                if name == "bayes":  # its logits grow with a text's length, so they are brought to a common size
                    plain[:, column] += scale * counts.ratios(label) / np.sqrt(max(x.nnz / size, 1))
                    continue
                features, scaling, target = (
                    (x, counts.unit_ratios(label), plain) if name == "nb" else (unit_rows, idf, normed)
                )
                found, intercept = one_against_rest(features, scaling, counts.labels == label, weights, c, self._seed)
                target[:, column] += scale * found
                bias[column] += scale * intercept
        return Bag(self._vocabulary, plain, normed, idf.astype(np.float32), bias)


class Counts:
    """How many of some documents hold each n-gram."""

    def __init__(self, x: sparse.csr_matrix, labels: np.ndarray, least: int) -> None:
        self.x, self.labels = x, labels
        self.documents = np.ones(len(labels)) @ x
        self.known = self.documents >= least

    def ratios(self, label: int) -> np.ndarray:
        """``log P(u | class) - log P(u | the rest)``."""
        inside = (self.labels == label) @ self.x
        p, q = inside + SMOOTHING, self.documents - inside + SMOOTHING
        return self.known * np.log(p / q * (q @ self.known + 1e-9) / (p @ self.known + 1e-9))

    def unit_ratios(self, label: int) -> np.ndarray:
        """Scaled so that the weighted rows have a mean length of 1."""
        ratios = self.ratios(label)
        return ratios / (np.sqrt(self.documents @ ratios**2 / len(self.labels)) or 1.0)
