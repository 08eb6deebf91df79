"""The part ``bon``, the bag of n-grams: which 1- to 3-grams a text holds. It offers three blocks.

- ``nb`` is the paper's: logistic regression over each n-gram times its signed Naive Bayes log ratio.
- ``idf`` weights an n-gram by its rarity. That needs no labels, so it holds up where a class has few examples.
- ``bayes`` is Naive Bayes itself.

Beyond two classes, each class is scored against the rest. That takes a weight for each n-gram and class. Where those
would be too many, rare n-grams are left out, or ``centroids.py`` takes over.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifiers.centroids import CentroidPart, Centroids
from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts
from nbmlm_fairseq.classifiers.join import DocumentRows
from nbmlm_fairseq.classifiers.joint import MOST_CLASSES
from nbmlm_fairseq.classifiers.linear import narrowed, one_against_rest, scored_classes, widened
from nbmlm_fairseq.classifiers.part import Block, Choice, Features, FitContext
from nbmlm_fairseq.classifiers.presence import inverse_frequencies, presence, row_lengths, with_unit_rows
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, RESERVED, NgramVocabulary

log = logging.getLogger(__name__)

ORDER = 3
SMOOTHING = 0.5
GRIDS = {"nb": (2, 10, 50, 250), "idf": (2, 10, 50, 250), "bayes": (0,)}  # each block's values of C; bayes has no C
_MOST_WEIGHTS = 50_000_000  # n-grams times classes
_TELLING_SHARE = 0.25  # a word that is in this share of a class's texts, and in no others, must not be lost
_LARGE_CORPUS = 1_000_000  # words; from here up, an n-gram that occurs only once is left out


def build(context: FitContext) -> BagPart | CentroidPart:
    log.info("Counting n-grams")
    examples = context.examples
    whole = vocabulary_of(examples)
    least = _least_count_that_fits(whole, len(scored_classes(len(examples.classes))))
    if least == whole.min_count:
        return BagPart(examples, whole, context.weights, context.settings.seed)

    classes = f"{len(examples.classes):,} classes"
    would_lose_telling_words = least > _TELLING_SHARE * np.median(np.bincount(examples.labels))
    if would_lose_telling_words and len(examples.classes) > MOST_CLASSES:
        log.info("With %s of few texts each, bon gives a text the class whose mean text is the nearest", classes)
        return CentroidPart(examples, whole)
    log.warning("With %s, bon has room only for the n-grams that occur %d times or more", classes, least)
    frequent = NgramVocabulary.build(examples.words, examples.indexer.words, ORDER, least)
    return BagPart(examples, frequent, context.weights, context.settings.seed)


def load(folder: Path, saved: dict[str, Any]) -> Bag | Centroids:
    if saved.get("centroids"):
        return Centroids.load(folder)
    with np.load(folder / "weights.npz") as arrays:
        return Bag(NgramVocabulary.load(folder / FILE_NAME), **arrays)


@dataclass(frozen=True, eq=False)
class Bag:
    """The fitted part: ``logits = x @ plain + (x @ normed) / |x * idf| + bias``, where x is the matrix of presence.

    The weights have a column for each scored class.
    """

    vocabulary: NgramVocabulary
    plain: np.ndarray  # the sum of the blocks nb and bayes, and of the joint fit
    normed: np.ndarray  # the block idf, whose rows have unit length
    idf: np.ndarray
    bias: np.ndarray

    def __call__(self, documents: Texts) -> DocumentRows:
        items = self.vocabulary.encode(documents.texts)
        logits = self.logits(presence(items, len(self.vocabulary)))
        return DocumentRows("bon", documents.ids, logits, blank=items.sizes == 0)

    def logits(self, x: sparse.csr_matrix) -> np.ndarray:
        x = x.astype(np.float32)
        return widened(x @ self.plain + (x @ self.normed) / row_lengths(x, self.idf)[:, None] + self.bias)

    def logits_by_word(self, text: str) -> dict[str, np.ndarray]:
        """Return what each word adds to the logits, which is an equal share of each n-gram that it is in.

        With the bias, these sum to the text's logits.
        """
        ngrams = np.unique(self.vocabulary.encode([text]).ids)
        length = max(float(np.linalg.norm(self.idf[ngrams])), 1e-12)
        by_word: dict[str, np.ndarray] = {}
        for ngram, logits in zip(ngrams, widened(self.plain[ngrams] + self.normed[ngrams] / length), strict=True):
            words = self.vocabulary.words_of(ngram)
            for word in words:
                by_word[word] = by_word.get(word, 0) + logits / len(words)
        return by_word

    def save(self, folder: Path) -> dict[str, Any]:
        self.vocabulary.save(folder / FILE_NAME)
        np.savez(folder / "weights.npz", plain=self.plain, normed=self.normed, idf=self.idf, bias=self.bias)
        return {}


class BagPart:
    joint_c = 10.0

    def __init__(self, examples: Examples, vocabulary: NgramVocabulary, weights: np.ndarray, seed: int) -> None:
        self._examples = examples
        self._weights = weights
        self._seed = seed
        self._scored_classes = scored_classes(len(examples.classes))
        self._vocabulary = vocabulary
        self._x = presence(self._vocabulary.transform(examples.words), len(self._vocabulary))
        self.blocks: Mapping[str, Block] = {name: partial(self._held_out_logits, name) for name in GRIDS}

    def features(self, fold: Fold) -> Features:
        return Features(DocumentRows("bon", self._examples.labelled.ids, self._x), self._counts(fold).unit_ratios)

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> Bag:
        used = {name: choice for name, choice in choices.items() if choice.scale}
        bag = self._fit(self._counts(self._examples.everything), self._weights, used)
        if joint_weights is None:
            return bag
        return replace(bag, plain=(bag.plain + narrowed(joint_weights)).astype(np.float32))

    def _held_out_logits(self, block: str, fold: Fold) -> Iterator[np.ndarray]:
        counts = self._counts(fold)
        held = self._x[fold.held]
        for step in range(len(GRIDS[block])):
            yield self._fit(counts, self._weights[fold.fit], {block: Choice(step, 1.0)}).logits(held)

    def _counts(self, fold: Fold) -> NgramCounts:
        return NgramCounts(self._x[fold.fit], self._examples.labels[fold.fit], self._vocabulary.min_count)

    def _fit(self, counts: NgramCounts, weights: np.ndarray, choices: Mapping[str, Choice]) -> Bag:
        """Fit the chosen blocks on the counted documents alone, and return their scaled sum."""
        idf = counts.known * inverse_frequencies(self._vocabulary, counts.documents, len(weights))
        plain = np.zeros((len(idf), len(self._scored_classes)), np.float32)
        normed = np.zeros(plain.shape, np.float32)
        bias = np.zeros(len(self._scored_classes))
        for block, choice in choices.items():
            x = with_unit_rows(counts.x, idf) if block == "idf" else counts.x
            summed = normed if block == "idf" else plain
            for column, label in enumerate(self._scored_classes):
                if block == "bayes":  # its logits grow with a text's length, so they are brought to a common size
                    summed[:, column] += choice.scale * counts.ratios(label) / np.sqrt(max(x.nnz / len(weights), 1))
                    continue
                scaling = idf if block == "idf" else counts.unit_ratios(label)
                c = GRIDS[block][choice.step]
                coefficients, intercept = one_against_rest(x, scaling, counts.labels == label, weights, c, self._seed)
                summed[:, column] += choice.scale * coefficients
                bias[column] += choice.scale * intercept
        return Bag(self._vocabulary, plain, normed, idf.astype(np.float32), bias)


class NgramCounts:
    """How many of some labelled documents hold each n-gram."""

    def __init__(self, x: sparse.csr_matrix, labels: np.ndarray, min_count: int) -> None:
        self.x = x
        self.labels = labels
        self.documents = np.ones(len(labels)) @ x
        self.known = self.documents >= min_count

    def ratios(self, label: int) -> np.ndarray:
        """Return ``log P(u | class) - log P(u | the rest)`` for each known n-gram u, and zero for the others."""
        in_class = (self.labels == label) @ self.x
        p = in_class + SMOOTHING
        q = self.documents - in_class + SMOOTHING
        return self.known * np.log(p / q * (q @ self.known + 1e-9) / (p @ self.known + 1e-9))

    def unit_ratios(self, label: int) -> np.ndarray:
        """Return the ratios, scaled so that the rows that they weight have a mean length of 1."""
        ratios = self.ratios(label)
        return ratios / (np.sqrt(self.documents @ ratios**2 / len(self.labels)) or 1.0)


def vocabulary_of(examples: Examples) -> NgramVocabulary:
    min_count = 1 if len(examples.words.ids) < _LARGE_CORPUS else 2
    return NgramVocabulary.build(examples.words, examples.indexer.words, ORDER, min_count)


def _least_count_that_fits(vocabulary: NgramVocabulary, columns: int) -> int:
    """Double the least count of an n-gram until the weights are few enough."""
    least = vocabulary.min_count
    while (RESERVED + (vocabulary.counts >= least).sum()) * columns > _MOST_WEIGHTS:
        least *= 2
    return least
