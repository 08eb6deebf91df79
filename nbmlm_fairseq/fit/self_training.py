"""The mathematics of guessing classes from their names. ``guess.py`` gives it the vectors, and uses its answers.

Scores and probabilities are matrices of texts x classes. The constants were chosen on the train sides of nine sets.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from nbmlm_fairseq.parts.frozen.head import Standardizer, discriminant, nearest_others

_WORDS_WEIGHT = 0.5  # of a text's single words, beside the whole text
_WORDS_POWER = 4  # so that the word that is nearest to a name counts for most
_SHARPNESS = 3.0  # turns scores with a deviation of 1 into logits

_MIXTURE_STEPS = 20  # with hundreds, a Gaussian may leave its class for some other cluster
_MIXTURE_RIDGE = 0.02
_TEXTS_A_CLASS_FOR_HALF_TRUST = 30
_MOST_TRUST = 0.9
_SHIFTS = 12

_ROUNDS = 4
_HARDNESS = 3  # the power to which guesses are raised before they are learned from
_NAMES_SHARE = 0.35  # of each round's scores; without it, a class drifts away from its name
_NAIVE_BAYES_WEIGHT = 0.15
_NAIVE_BAYES_SMOOTHING = 3.0  # texts
_AXES = 200
_LEAST_VARIANCE = 0.01  # is added to that of each axis, where all have 1 together
_NEIGHBOURS_SHARE = 0.6
_HOPS = 5

_NGRAMS_LIKENESS = 0.5  # beside that of the vectors
_GUESSES_LIKENESS = 0.3
_NOISE_OF_LABELS = 0.3
_TINY = 1e-9


@dataclass(frozen=True, eq=False)
class View:
    """One encoder's features, with a row for each text, class name and word."""

    texts: np.ndarray
    names: np.ndarray
    words: np.ndarray

    def cosines_of_texts(self) -> np.ndarray:
        """Texts and names are centred apart, as what all names share says nothing of any class."""
        return _unit(_centred(self.texts)) @ _unit(_centred(self.names)).T

    def cosines_of_words(self) -> np.ndarray:
        centre = self.words.sum(axis=0) / max(len(self.words), 1)
        return _unit(self.words - centre) @ _unit(self.names - centre).T


@dataclass(frozen=True, eq=False)
class Pile:
    """Some texts, as all views together see them."""

    name_scores: np.ndarray  # how well each name suits each text
    rows: np.ndarray  # centred, with a mean length of 1
    neighbours: sparse.csr_matrix  # each row averages over the texts that are most like one
    ngrams: sparse.csr_matrix  # marks those that each text holds

    @classmethod
    def of(cls, views: Sequence[View], words: sparse.csr_matrix, ngrams: sparse.csr_matrix) -> Pile:
        """``words`` marks the views' words that each text holds."""
        cosines = [view.cosines_of_texts() for view in views]
        # An encoder counts for more if the texts differ much along the names, as it then sees what those are about.
        trusts = np.array([own.var() + _TINY for own in cosines])
        of_texts = np.tensordot(trusts, cosines, 1)
        nearness = np.maximum(sum(view.cosines_of_words() for view in views), 0)
        of_words = (words @ nearness**_WORDS_POWER) ** (1 / _WORDS_POWER)
        name_scores = _standardized(_standardized(of_texts) + _WORDS_WEIGHT * _standardized(of_words))

        scales = (trusts / np.linalg.norm(trusts)).tolist()
        standardized = (Standardizer.of(view.texts)(view.texts) for view in views)
        rows = np.hstack([scale * own for scale, own in zip(scales, standardized, strict=True)])
        return cls(name_scores, rows, _neighbour_graph(rows), ngrams)

    def blended(self, probabilities: np.ndarray) -> np.ndarray:
        """Blend each text's guess with its neighbours', and with theirs in turn."""
        blend = probabilities
        for _ in range(_HOPS):
            blend = (1 - _NEIGHBOURS_SHARE) * probabilities + _NEIGHBOURS_SHARE * (self.neighbours @ blend)
        return blend


def guessed_from_names(pile: Pile) -> np.ndarray:
    """Return probabilities. Each round learns the classes' centres and n-grams from the last one's guesses."""
    variances, axes = np.linalg.eigh(pile.rows.T @ pile.rows / len(pile.rows))
    whitened = pile.rows @ (axes[:, -_AXES:] / np.sqrt(variances[-_AXES:] + _LEAST_VARIANCE))
    shares = class_shares(pile.blended(pile.name_scores))
    guesses = pile.blended(softmax(_SHARPNESS * pile.name_scores, axis=1))
    for _ in range(_ROUNDS):
        guesses = guesses**_HARDNESS
        guesses /= guesses.sum(axis=1, keepdims=True)
        scores = (
            _NAMES_SHARE * pile.name_scores
            + (1 - _NAMES_SHARE) * _standardized(_nearness_to_centres(whitened, guesses))
            + _NAIVE_BAYES_WEIGHT * _standardized(_naive_bayes(pile.ngrams, guesses))
        ) / (1 + _NAIVE_BAYES_WEIGHT)
        guesses = pile.blended(_with_shares(_SHARPNESS * scores, shares))
    return guesses


def class_shares(name_scores: np.ndarray) -> np.ndarray:
    """Estimate how common each class is, by fitting a mixture of Gaussians with one covariance to the scores.

    The scores are centred, so counting the best names would make the classes seem about equally common. That count
    still has a say, the more so if there are few texts, so that no class vanishes by chance.
    """
    texts, classes = name_scores.shape
    memberships = softmax(_SHARPNESS * name_scores.astype(float), axis=1)
    counted = memberships.mean(axis=0)
    for _ in range(_MIXTURE_STEPS):
        shares = memberships.mean(axis=0) + _TINY
        weights, bias = discriminant(name_scores, memberships, ridge=_TINY**0.5, relative_ridge=_MIXTURE_RIDGE)
        memberships = softmax(name_scores @ weights + bias + np.log(shares), axis=1)
    trust = min(texts / (texts + _TEXTS_A_CLASS_FOR_HALF_TRUST * classes), _MOST_TRUST)
    return trust * memberships.mean(axis=0) + (1 - trust) * counted


def _with_shares(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return probabilities, with each class's logit shifted until the class has about its share."""
    probabilities = softmax(logits, axis=1)
    for _ in range(_SHIFTS):
        probabilities *= (shares + _TINY) / (probabilities.mean(axis=0) + _TINY)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def corrected_by_labels(pile: Pile, guesses: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return scores like probabilities, given the true labels of the first texts.

    This is the mean of a Gaussian process that starts from the guesses. Where a label shows a guess to be wrong, the
    texts that are like that one move with it. So the names decide only where no label is near.
    """
    count = len(labels)
    vectors = _unit(_unit(pile.rows) + pile.neighbours @ _unit(pile.rows))
    rarity = np.log(len(vectors) / np.maximum(pile.ngrams.getnnz(axis=0), 1))
    ngrams = pile.ngrams @ sparse.diags(np.sqrt(rarity))
    ngrams = sparse.diags((pile.ngrams @ rarity + _TINY) ** -0.5) @ ngrams
    likeness = (
        vectors @ vectors[:count].T
        + _NGRAMS_LIKENESS * (ngrams @ ngrams[:count].T).toarray()
        + _GUESSES_LIKENESS * guesses @ guesses[:count].T
    )
    errors = np.eye(guesses.shape[1])[labels] - guesses[:count]
    return guesses + likeness @ np.linalg.solve(likeness[:count] + _NOISE_OF_LABELS * np.eye(count), errors)


def _nearness_to_centres(rows: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Return minus half the squared distance to each class's centre, less what is the same for all classes."""
    centres = guesses.T @ rows / (guesses.sum(axis=0)[:, None] + _TINY)
    return rows @ centres.T - (centres**2).sum(axis=1) / 2


def _naive_bayes(ngrams: sparse.csr_matrix, guesses: np.ndarray) -> np.ndarray:
    """Return the evidence of each text's n-grams, which is counted in the other texts alone."""
    holders, held = ngrams.nonzero()
    sizes = ngrams.getnnz(axis=1)
    of_others = ngrams.getnnz(axis=0)[held] - 1
    scores = np.empty_like(guesses)
    for label, own in enumerate(guesses.T):
        share = own.mean() + _TINY
        in_class = np.maximum((ngrams.T @ own)[held] - own[holders], 0)
        rates = (in_class + _NAIVE_BAYES_SMOOTHING * share) / (of_others + _NAIVE_BAYES_SMOOTHING)
        scores[:, label] = np.bincount(holders, np.log(rates / share), len(guesses))
    return scores / np.sqrt(1 + sizes)[:, None]


def _neighbour_graph(rows: np.ndarray) -> sparse.csr_matrix:
    nearest = nearest_others(rows, first=0)
    texts, count = nearest.shape
    links = sparse.csr_matrix((np.ones(nearest.size), nearest.ravel(), count * np.arange(texts + 1)), (texts, texts))
    links = links + links.T + _TINY * sparse.identity(texts)  # a text with no neighbour is its own
    return (sparse.diags(1 / (links @ np.ones(texts))) @ links).astype(np.float32)


def _standardized(scores: np.ndarray) -> np.ndarray:
    """Bring scores to a deviation of 1, so that those of any source can be added."""
    scores = scores - scores.mean(axis=1, keepdims=True)
    return scores / (scores.std() + _TINY)


def _centred(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(axis=0)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + _TINY)
