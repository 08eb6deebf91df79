"""Feature importance from multinomial Naive Bayes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, gammaln, logit

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import Vocabulary
from nbmlm_fairseq.weights.counts import count_features


@dataclass(frozen=True)
class NaiveBayes:
    """How scores are made. The defaults are NB-MLM's."""

    alpha: float = 0.1
    binary: bool = True  # a feature counts once a document
    min_df: int | None = None  # the paper's m; None follows the number of documents
    shrink: bool = True  # beyond two classes, shrink each toward the pooled distribution


SUBSAMPLING = NaiveBayes(alpha=1.0, binary=False, min_df=1)  # DV-ngrams-cosine's settings


@dataclass(frozen=True, eq=False)
class Importance:
    scores: np.ndarray
    docs: np.ndarray
    min_df: int


def default_min_df(documents: int) -> int:
    """The paper's 50 from 20,000 documents up. Below, it falls as the root: 11 at 1,000, 4 at 100."""
    return int(np.clip(round(50 * (documents / 20_000) ** 0.5), 1, 50))


def importance(
    items: Ragged, labels: np.ndarray, size: int, settings: NaiveBayes, ignore: Sequence[int] = ()
) -> Importance:
    """``fi(w) = |log P(w|1) - log P(w|0)|`` (NB-MLM, section 3): the widest gap between two classes.

    Rare features and those in ``ignore`` leave the vocabulary before the fit, and score zero.
    """
    counts = count_features(items, labels, size, binary=settings.binary)
    min_df = default_min_df(len(items)) if settings.min_df is None else settings.min_df
    kept = counts.docs >= max(min_df, 1)
    kept[list(ignore)] = False
    scores = np.zeros(size)
    if kept.any():
        by_class = counts.by_class[np.unique(labels)][:, kept]
        if settings.shrink and by_class.shape[0] > 2:
            scores[kept] = _widest_gap(_shrunk_log_ratios(by_class, counts.squares[kept]))
        else:
            scores[kept] = _widest_gap(_log_probabilities(by_class, settings.alpha))
    return Importance(scores, counts.docs, min_df)


def token_importance(
    items: Ragged, labels: np.ndarray, vocabulary: Vocabulary, settings: NaiveBayes, option: str = "--min-df"
) -> Importance:
    """Without the special tokens. It refuses scores that would all be zero."""
    result = importance(items, labels, len(vocabulary), settings, ignore=vocabulary.specials.ids)
    if not result.scores.any():
        most = int(result.docs[~vocabulary.is_special].max(initial=0))
        cause = (
            f"no token is in {result.min_df:,} of the {len(items):,} training documents. Add some"
            if 0 < most < result.min_df
            else "no token tells the classes apart. Check the text and label columns"
        )
        raise NbmlmError(f"All Naive Bayes scores are zero: {cause}, or lower {option}.")
    return result


def _rows(by_class: sparse.csr_matrix) -> Iterator[np.ndarray]:
    return (row.toarray()[0] for row in by_class)


def _widest_gap(rows: Iterator[np.ndarray]) -> np.ndarray:
    low = high = next(rows)
    for row in rows:
        low, high = np.minimum(low, row), np.maximum(high, row)
    return high - low


def _log_probabilities(by_class: sparse.csr_matrix, alpha: float) -> Iterator[np.ndarray]:
    for row in _rows(by_class):
        yield np.log(row + alpha) - np.log(row.sum() + alpha * len(row))


def _shrunk_log_ratios(by_class: sparse.csr_matrix, squares: np.ndarray) -> Iterator[np.ndarray]:
    """``log P(w|c) - log P(w)`` for each class, as a posterior mean.

    A feature either ignores the class (ratio 1), or has an Exponential(1) ratio in each class,
    with Poisson counts. How many features are of the second kind is estimated from the data,
    so labels that say nothing about the texts give ratios near 1.
    """
    pooled = np.asarray(by_class.sum(axis=0))[0]
    burst = squares / pooled  # repeats within a document are not independent evidence

    def seen_and_expected() -> Iterable[tuple[np.ndarray, np.ndarray]]:
        return ((row / burst, pooled * (row.sum() / pooled.sum()) / burst) for row in _rows(by_class))

    log_bayes_factor = sum(gammaln(1 + n) - (1 + n) * np.log1p(e) + e for n, e in seen_and_expected())
    informative = np.full(len(pooled), 0.5)
    for _ in range(100):  # expectation-maximisation of the informative share
        informative = expit(log_bayes_factor + logit((informative.sum() + 1) / (len(pooled) + 2)))
    for seen, expected in seen_and_expected():
        yield np.log1p(informative * ((seen + 1) / (expected + 1) - 1))
