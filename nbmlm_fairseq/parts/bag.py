"""The part ``bon``, the bag of n-grams: which 1- to 3-grams a text holds. It offers three blocks.

- ``nb`` is the paper's: logistic regression over each n-gram times its signed Naive Bayes log ratio.
- ``idf`` weights an n-gram by its rarity. That needs no labels, so it holds up where a class has few examples.
- ``bayes`` is Naive Bayes itself.

Beyond two classes, each class is scored against the rest. That takes a weight for each n-gram and class. Where those
would be too many, rare n-grams are left out, or a text is compared with each class's mean text.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import starmap

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifier.bag import MANY_CLASSES, Bag, Centroids
from nbmlm_fairseq.classifier.rows import DocumentRows
from nbmlm_fairseq.linear.bags import (
    NgramCounts,
    inverse_frequencies,
    known_from,
    presence,
    row_lengths,
    with_unit_rows,
)
from nbmlm_fairseq.linear.columns import narrowed, widened
from nbmlm_fairseq.linear.sparse import Regressions, Scaling, announce_compiling_the_solver, same_for_all
from nbmlm_fairseq.parts.base import Choice, Features, FitContext, Part, PartPlan
from nbmlm_fairseq.parts.examples import Examples, Fold
from nbmlm_fairseq.progress import duration
from nbmlm_fairseq.tokens.ngrams import RESERVED, NgramVocabulary
from nbmlm_fairseq.tokens.privacy import without_private_ngrams
from nbmlm_fairseq.tokens.ragged import Ragged

log = logging.getLogger(__name__)

ORDER = 3
GRIDS = {"nb": (2, 10, 50, 250), "idf": (2, 10, 50, 250), "bayes": (0,)}  # each block's values of C; bayes has no C
_MOST_WEIGHTS = 50_000_000  # n-grams times classes
_LOGITS_A_COSINE = 50  # this brings cosines to about the size of log-probabilities; the tuning does the rest
_FEW_CLASSES = 20  # so many always get a regression
_TELLING_SHARE = 0.25  # a word that is in this share of a class's texts, and in no others, must not be lost
_LARGE_CORPUS = 1_000_000  # words; from here up, an n-gram that occurs only once is left out
_ROUNDING_NOISE = 0.02  # the standard deviation that rounding the weights adds to a logit

# What the work takes on one core. These serve only for the estimate that is shown.
_SECONDS_A_WORD = 2e-6  # this and the next two are for each fold
_SECONDS_A_DOCUMENT = 4e-5
_SECONDS_A_LOGIT = 4e-6  # for one document and one class
_SECONDS_A_COSINE = 1e-7
_CLASSES_FOR_AN_ESTIMATE = 50


def plan(context: FitContext) -> PartPlan:
    seconds = announce_compiling_the_solver() + _estimated_seconds(context)
    return PartPlan(build, purpose="n-grams for wording and jargon", seconds=seconds)


def build(context: FitContext) -> BagPart | CentroidPart:
    log.info("Counting n-grams")
    examples = context.examples
    whole = vocabulary_of(examples, 1 if len(examples.words.ids) < _LARGE_CORPUS else 2)
    least = _least_count_that_fits(whole, columns=examples.kind.members(examples.labels[:1]).shape[1])
    classes = f"{len(examples.classes):,} classes"
    vocabulary = whole
    if least > whole.min_count:
        would_lose_telling_words = least > _TELLING_SHARE * np.median(examples.class_sizes)
        if would_lose_telling_words and len(examples.classes) > _FEW_CLASSES and examples.kind.exclusive:
            estimate = duration(len(examples.labels) * len(examples.classes) * _SECONDS_A_COSINE)
            log.warning(
                "With %s this small, bon compares a text with each class's mean, and fits no regression. "
                "That takes about %s",
                classes,
                estimate,
            )
            return CentroidPart(context, whole)
        log.warning("With %s, bon has room only for the n-grams that occur %d times or more", classes, least)
        vocabulary = vocabulary_of(examples, least)
    if len(examples.classes) >= _CLASSES_FOR_AN_ESTIMATE:
        log.info("With %s, bon takes about %s", classes, duration(_estimated_seconds(context)))
    return BagPart(context, vocabulary)


def _estimated_seconds(context: FitContext) -> float:
    examples = context.examples
    a_document = _SECONDS_A_DOCUMENT + _SECONDS_A_LOGIT * len(examples.classes)
    return (len(context.folds) + 1) * (a_document * len(examples.labels) + _SECONDS_A_WORD * len(examples.words.ids))


class BagPart(Part):
    joint_c = 10.0

    def __init__(self, context: FitContext, vocabulary: NgramVocabulary) -> None:
        examples = context.examples
        super().__init__(context)
        self._members = examples.kind.members(examples.labels)
        self._vocabulary = vocabulary
        self._x = presence(vocabulary.transform(examples.words), len(vocabulary))
        self.blocks = {name: partial(self._held_out_logits, name) for name in GRIDS}

    def features(self, fold: Fold) -> Features:
        rows = DocumentRows("bon", self.context.examples.labelled.ids, self._x)
        return Features(rows, self._counts(fold).unit_ratios())

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> Bag:
        everything = self.context.examples.everything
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
        idf = self._idf(counts)
        if len(bias) >= MANY_CLASSES:  # most rounded weights are zero, so that the saved file is small
            step = _harmless_step(self._x)
            _round(plain, step)
            _round(normed, step * float(row_lengths(self._x, idf).mean()))
        return Bag(self._vocabulary, plain, normed, idf, bias)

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
        settings = self.context.settings
        regressions = Regressions(counts.members, self.context.weights[fold.fit], settings.seed, settings.threads)
        for c in cs:
            yield regressions.fit(x, scaling, c)

    def _counts(self, fold: Fold) -> NgramCounts:
        known = known_from(self._vocabulary, self._x, fold.fit, self.context.examples.originals)
        return NgramCounts(self._x[fold.fit], self._members[fold.fit], known)

    def _idf(self, counts: NgramCounts) -> np.ndarray:
        idf = inverse_frequencies(self._vocabulary, counts.documents, len(counts.members))
        return (counts.known * idf).astype(np.float32)


def _harmless_step(x: sparse.csr_matrix) -> float:
    """Return a step to which weights can be rounded, such that the logits of texts like these rows hardly move."""
    return _ROUNDING_NOISE * math.sqrt(12 * x.shape[0] / max(x.nnz, 1))  # a rounding's variance is step**2 / 12


def _round(weights: np.ndarray, step: float) -> None:
    weights /= step
    np.rint(weights, out=weights)
    weights *= step
    weights += 0  # this turns minus zero into zero, which compresses with the others


class CentroidPart(Part):
    """For thousands of small classes. A class has weights only for the n-grams of its own texts, so all can be kept."""

    def __init__(self, context: FitContext, vocabulary: NgramVocabulary) -> None:
        super().__init__(context)
        self._examples = examples = context.examples
        self._vocabulary = vocabulary
        self._x = presence(vocabulary.transform(examples.words), len(vocabulary))
        self.blocks = {"centroid": self._held_out_logits}

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> Centroids:
        return self._fit(self._examples.everything.fit, choices["centroid"].scale)

    def _held_out_logits(self, fold: Fold) -> Iterator[np.ndarray]:
        held = self._x[fold.held]
        yield self._fit(fold.fit, scale=1.0).logits(Ragged(held.indices, held.indptr))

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
        weights = weights.tocsr().astype(np.float32)
        holding_classes = Ragged(weights.indices, weights.indptr)
        return Centroids(self._vocabulary, holding_classes, weights.data, weights.shape[1], idf.astype(np.float32))


def vocabulary_of(examples: Examples, min_count: int) -> NgramVocabulary:
    vocabulary = NgramVocabulary.build(examples.words, examples.indexer.words, ORDER, min_count)
    return without_private_ngrams(vocabulary, examples.words, examples.originals)


def _least_count_that_fits(vocabulary: NgramVocabulary, columns: int) -> int:
    """Double the least count of an n-gram until the weights are few enough."""
    least = vocabulary.min_count
    while (RESERVED + (vocabulary.counts >= least).sum()) * columns > _MOST_WEIGHTS:
        least *= 2
    return least
