"""The part ``bon``, the bag of n-grams: which 1- to 3-grams a text holds. It offers three blocks.

- ``nb`` is the paper's: logistic regression over each n-gram times its signed Naive Bayes log ratio.
- ``idf`` weights an n-gram by its rarity. That needs no labels, so it holds up where a class has few examples.
- ``bayes`` is Naive Bayes itself.

Beyond two classes, each class is scored against the rest. That takes a weight for each n-gram and class. Where those
would be too many, rare n-grams are left out, or ``centroids.py`` takes over.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifiers.centroids import CentroidPart, Centroids
from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts
from nbmlm_fairseq.classifiers.join import DocumentRows
from nbmlm_fairseq.classifiers.joint import MOST_CLASSES
from nbmlm_fairseq.classifiers.linear import membership, narrowed, scored_classes, widened
from nbmlm_fairseq.classifiers.part import Block, Choice, Features, FitContext
from nbmlm_fairseq.classifiers.presence import inverse_frequencies, known_from, presence, row_lengths, with_unit_rows
from nbmlm_fairseq.classifiers.ratios import NgramCounts
from nbmlm_fairseq.classifiers.regressions import Regressions, Scaling, same_for_all
from nbmlm_fairseq.progress import duration
from nbmlm_fairseq.tokens.ngrams import FILE_NAME, RESERVED, NgramVocabulary, hashed
from nbmlm_fairseq.tokens.privacy import without_private_ngrams
from nbmlm_fairseq.tokens.words import split_words

log = logging.getLogger(__name__)

ORDER = 3
GRIDS = {"nb": (2, 10, 50, 250), "idf": (2, 10, 50, 250), "bayes": (0,)}  # each block's values of C; bayes has no C
_MOST_WEIGHTS = 50_000_000  # n-grams times classes
_MANY_CLASSES = 10
_ROUNDING_NOISE = 0.02  # the standard deviation that rounding the weights adds to a logit
_TELLING_SHARE = 0.25  # a word that is in this share of a class's texts, and in no others, must not be lost
_LARGE_CORPUS = 1_000_000  # words; from here up, an n-gram that occurs only once is left out

# What the work takes for each class, on two cores. These serve only for the estimate that is shown.
_SECONDS_A_DOCUMENT = 2e-6
_SECONDS_AN_NGRAM = 3e-8
_SECONDS_A_COSINE = 1e-7
_CLASSES_FOR_AN_ESTIMATE = 50


def build(context: FitContext) -> BagPart | CentroidPart:
    log.info("Counting n-grams")
    examples = context.examples
    whole = vocabulary_of(examples, 1 if len(examples.words.ids) < _LARGE_CORPUS else 2)
    least = _least_count_that_fits(whole, len(scored_classes(len(examples.classes))))
    classes = f"{len(examples.classes):,} classes"
    vocabulary = whole
    if least > whole.min_count:
        would_lose_telling_words = least > _TELLING_SHARE * np.median(examples.class_sizes)
        if would_lose_telling_words and len(examples.classes) > MOST_CLASSES and not examples.multi_label:
            estimate = duration(len(examples.labels) * len(examples.classes) * _SECONDS_A_COSINE)
            log.warning(
                "With %s this small, bon compares a text with each class's mean, and fits no regression. "
                "That takes about %s",
                classes,
                estimate,
            )
            return CentroidPart(examples, whole)
        log.warning("With %s, bon has room only for the n-grams that occur %d times or more", classes, least)
        vocabulary = vocabulary_of(examples, least)
    if len(examples.classes) >= _CLASSES_FOR_AN_ESTIMATE:
        log.info("With %s, bon takes about %s", classes, duration(_estimated_seconds(context, vocabulary)))
    return BagPart(context, vocabulary)


def _estimated_seconds(context: FitContext, vocabulary: NgramVocabulary) -> float:
    examples = context.examples
    fits = sum(map(len, GRIDS.values())) * len(context.folds) + len(GRIDS)
    one_class = len(examples.labels) * _SECONDS_A_DOCUMENT + len(vocabulary) * _SECONDS_AN_NGRAM
    return fits * len(examples.classes) * one_class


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


class BagPart:
    joint_c = 10.0

    def __init__(self, context: FitContext, vocabulary: NgramVocabulary) -> None:
        examples = context.examples
        self._context = context
        self._members = membership(examples.labels, len(examples.classes))
        self._vocabulary = vocabulary
        self._x = presence(vocabulary.transform(examples.words), len(vocabulary))
        self.blocks: Mapping[str, Block] = {name: partial(self._held_out_logits, name) for name in GRIDS}

    def features(self, fold: Fold) -> Features:
        rows = DocumentRows("bon", self._context.examples.labelled.ids, self._x)
        return Features(rows, self._counts(fold).unit_ratios())

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> Bag:
        everything = self._context.examples.everything
        counts = self._counts(everything)
        plain = np.zeros((len(self._vocabulary), self._members.shape[1]), np.float32)
        normed = np.zeros(plain.shape, np.float32)
        bias = np.zeros(plain.shape[1])
        for block, choice in choices.items():
            if choice.scale:
                weights, own_bias = next(self._fits(block, counts, everything, [GRIDS[block][choice.step]]))
                weights *= choice.scale
                summed = normed if block == "idf" else plain
                summed += weights
                bias += choice.scale * own_bias
        if joint_weights is not None:
            plain += narrowed(joint_weights, plain.shape[1])
        return Bag(self._vocabulary, plain, normed, self._idf(counts), bias).rounded(self._x)

    def _held_out_logits(self, block: str, fold: Fold) -> Iterator[np.ndarray]:
        counts = self._counts(fold)
        held = self._x[fold.held]
        if block == "idf":
            held = with_unit_rows(held, self._idf(counts))
        # Unlike a loop, this keeps no weights while the tuning turns to the other folds.
        return starmap(
            lambda weights, bias: widened(held @ weights + bias), self._fits(block, counts, fold, GRIDS[block])
        )

    def _fits(
        self, block: str, counts: NgramCounts, fold: Fold, cs: Iterable[float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Fit a block on ``fold.fit``, and yield its weights and its bias for each C."""
        x = counts.x
        if block == "bayes":  # its logits grow with a text's length, so they are brought to a common size
            yield counts.ratios() / math.sqrt(max(x.nnz / len(fold.fit), 1)), np.zeros(self._members.shape[1])
            return
        scaling: Scaling = counts.unit_ratios
        if block == "idf":
            idf = self._idf(counts)
            x = with_unit_rows(x, idf)
            scaling = same_for_all(idf)
        settings = self._context.settings
        regressions = Regressions(counts.members, self._context.weights[fold.fit], settings.seed, settings.threads)
        for c in cs:
            yield regressions.fit(x, scaling, c)

    def _counts(self, fold: Fold) -> NgramCounts:
        known = known_from(self._vocabulary, self._x, fold.fit, self._context.examples.originals)
        return NgramCounts(self._x[fold.fit], self._members[fold.fit], known)

    def _idf(self, counts: NgramCounts) -> np.ndarray:
        idf = inverse_frequencies(self._vocabulary, counts.documents, len(counts.members))
        return (counts.known * idf).astype(np.float32)


def _in_steps(weights: np.ndarray, step: float) -> np.ndarray:
    rounded = np.rint(weights / step)
    rounded *= step
    rounded += 0  # this turns minus zero into zero, which compresses with the others
    return rounded


def vocabulary_of(examples: Examples, min_count: int) -> NgramVocabulary:
    vocabulary = NgramVocabulary.build(examples.words, examples.indexer.words, ORDER, min_count)
    return without_private_ngrams(vocabulary, examples.words, examples.originals)


def _least_count_that_fits(vocabulary: NgramVocabulary, columns: int) -> int:
    """Double the least count of an n-gram until the weights are few enough."""
    least = vocabulary.min_count
    while (RESERVED + (vocabulary.counts >= least).sum()) * columns > _MOST_WEIGHTS:
        least *= 2
    return least
