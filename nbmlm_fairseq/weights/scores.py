"""Feature importance from multinomial Naive Bayes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, gammaln, logit

from nbmlm_fairseq.corpus.labels import is_multi_label
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import Vocabulary

# NB-MLM's m is 50, for 20,000 training documents.
_PAPERS_MIN_DF = 50
_PAPERS_DOCUMENTS = 20_000
_EM_ITERATIONS = 100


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


@dataclass(frozen=True)
class NaiveBayes:
    """How scores are made. The defaults are NB-MLM's."""

    alpha: float = 0.1  # is added to every count
    binary: bool = True  # a feature counts once a document
    min_df: int | None = None  # the paper's m: a feature in fewer documents scores 0; None is default_min_df
    shrink: bool = True  # beyond two classes, shrink each toward the pooled distribution


SUBSAMPLING = NaiveBayes(alpha=1.0, binary=False, min_df=1)  # DV-ngrams-cosine's settings


@dataclass(frozen=True, eq=False)
class Importance:
    """How much each feature says about the class."""

    scores: np.ndarray  # by feature
    docs: np.ndarray  # by feature: the documents that hold it
    min_df: int  # the threshold that was applied


def default_min_df(documents: int) -> int:
    """Return the paper's 50 from 20,000 documents up. Below that it falls as the root: 11 at 1,000, and 4 at 100."""
    scaled = _PAPERS_MIN_DF * (documents / _PAPERS_DOCUMENTS) ** 0.5
    return int(np.clip(round(scaled), 1, _PAPERS_MIN_DF))


def importance(
    items: Ragged, labels: np.ndarray, size: int, settings: NaiveBayes, ignore: Sequence[int] = ()
) -> Importance:
    """Score ``size`` features by ``fi(w) = |log P(w|1) - log P(w|0)|``, given each document's ids and labels.

    That is section 3 of NB-MLM, and equation 3 of DV-ngrams-cosine. With more classes, the score is the widest gap
    between any two. With several labels on a text, it is the widest between a label and the texts without it. Rare
    features and those in ``ignore`` leave the vocabulary before the fit, and score zero.
    """
    counts = count_features(items, labels, size, binary=settings.binary)
    min_df = default_min_df(len(items)) if settings.min_df is None else settings.min_df
    kept = counts.docs >= max(min_df, 1)
    kept[list(ignore)] = False
    scores = np.zeros(size)
    if not kept.any():
        return Importance(scores, counts.docs, min_df)
    shrinks = settings.shrink and (is_multi_label(labels) or len(np.unique(labels)) > 2)
    for by_class in _contrasts(counts, labels, kept):
        if shrinks:
            rows = _shrunk_log_ratios(by_class, counts.squares[kept])
        else:
            rows = _log_probabilities(by_class, settings.alpha)
        scores[kept] = np.maximum(scores[kept], _widest_gap(rows))
    return Importance(scores, counts.docs, min_df)


def token_importance(
    items: Ragged, labels: np.ndarray, vocabulary: Vocabulary, settings: NaiveBayes, option: str = "--min-df"
) -> Importance:
    """Score the tokens of a vocabulary, leaving out the special ones.

    Scores that are all zero are refused, in a message that calls ``min_df`` by the name ``option``.
    """
    result = importance(items, labels, len(vocabulary), settings, ignore=vocabulary.specials.ids)
    if result.scores.any():
        return result
    most_docs = int(result.docs[~vocabulary.is_special].max(initial=0))
    all_too_rare = 0 < most_docs < result.min_df
    if all_too_rare:
        cause = f"no token is in {result.min_df:,} of the {len(items):,} training documents"
        remedy = "Add documents"
    else:
        cause = "no token tells the classes apart"
        remedy = "Check the text and label columns"
    raise NbmlmError(f"All Naive Bayes scores are zero: {cause}. {remedy}, or lower {option}.")


def _contrasts(counts: ClassCounts, labels: np.ndarray, kept: np.ndarray) -> Iterator[sparse.csr_matrix]:
    """Yield the counts of classes that exclude each other: all of them, or in turn each label and the rest."""
    by_class = counts.by_class[:, kept]
    if not is_multi_label(labels):
        yield by_class[np.unique(labels)]
        return
    totals = sparse.csr_matrix(counts.totals[kept])
    has_both_sides = labels.any(axis=0) & ~labels.all(axis=0)
    for with_label in by_class[has_both_sides]:
        yield sparse.vstack([with_label, totals - with_label], "csr")


def _dense_rows(by_class: sparse.csr_matrix) -> Iterator[np.ndarray]:
    """Yield each class's counts. They come one at a time, as all classes together may not fit in memory."""
    for row in by_class:
        yield row.toarray().ravel()


def _widest_gap(rows: Iterator[np.ndarray]) -> np.ndarray:
    """Return, for each feature, its highest value in any class less its lowest."""
    lowest = highest = next(rows)
    for row in rows:
        lowest = np.minimum(lowest, row)
        highest = np.maximum(highest, row)
    return highest - lowest


def _log_probabilities(by_class: sparse.csr_matrix, alpha: float) -> Iterator[np.ndarray]:
    """Yield ``log P(w|c)`` for each class, with ``alpha`` added to every count."""
    for counts in _dense_rows(by_class):
        yield np.log(counts + alpha) - np.log(counts.sum() + alpha * len(counts))


def _shrunk_log_ratios(by_class: sparse.csr_matrix, squares: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the log of ``P(w|c) / P(w)`` for each class, where that ratio is a posterior mean.

    In the model, counts are Poisson, and a feature is of one of two kinds. Either it ignores the class, and its ratio
    is 1. Or it is *informative*, and its ratio in each class is drawn from Exponential(1). The share of informative
    features is estimated from the data, so labels that say nothing about the texts give ratios near 1.
    """
    pooled = np.asarray(by_class.sum(axis=0)).ravel()
    burstiness = squares / pooled  # repeats within a document are not independent evidence, so counts are divided by it

    def seen_and_expected() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each class's counts, and those that it would have if no feature were informative."""
        for counts in _dense_rows(by_class):
            class_share = counts.sum() / pooled.sum()
            yield counts / burstiness, pooled * class_share / burstiness

    # By feature: how much likelier its counts are if it is informative.
    log_bayes_factor = np.zeros(len(pooled))
    for seen, expected in seen_and_expected():
        log_bayes_factor += gammaln(1 + seen) - (1 + seen) * np.log1p(expected) + expected

    # By feature: the probability that it is informative, by expectation-maximisation. Rare features have the same
    # few counts, so each distinct factor is worked on once.
    distinct, of_feature, repeats = np.unique(log_bayes_factor, return_inverse=True, return_counts=True)
    informative = np.full(len(distinct), 0.5)
    for _ in range(_EM_ITERATIONS):
        informative_share = (informative @ repeats + 1) / (len(pooled) + 2)
        informative = expit(distinct + logit(informative_share))
    informative = informative[of_feature]

    for seen, expected in seen_and_expected():
        ratio_if_informative = (seen + 1) / (expected + 1)
        yield np.log1p(informative * (ratio_if_informative - 1))
