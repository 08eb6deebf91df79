"""Prepares an encoder's features for a head, and lets that head learn from unlabelled texts too."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.evaluation.kinds import OneLabel
from nbmlm_fairseq.linear.dense import DenseRegression, LinearHead

_TEXTS_FOR_HALF_TRUST = 30  # from so many texts, a feature's own variance counts as much as that of a typical one
LAYER_EMPHASES = (0.7, 1.0)  # of the earlier and the last layer of a sentence encoder
_NOISE = 1e-6  # a variance below this comes from rounding, and must not be blown up

# Self-training. These were chosen on the dev sides of the suite in benchmarks/, with 16 and 64 labels a class.
_ROUNDS = 3
_SHARPNESS = 3.0  # the guesses are made from logits that are multiplied by this
_NEIGHBOURS = 10
_NEIGHBOURS_SHARE = 0.3  # of a text's guess
_GUESSES_WEIGHT = 2.0  # all guesses together weigh at most this many times as much as the true labels
_TEACHERS_WEIGHT = 6.0  # the same, for the guesses of a better model than the head itself
_LABELS_WEIGHT = 20.0  # of a true label in a discriminant, where a guess has 1
_RIDGE = 1e-3  # is added to the variance along every axis, where all have 1 together


@dataclass(frozen=True, eq=False)
class Standardizer:
    """Centres the features, evens out their variances, and brings the rows to a mean length of 1."""

    centre: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, emphases: tuple[float, ...] = LAYER_EMPHASES) -> Standardizer:
        """Take the statistics from some texts' features, which are equal stretches with those ``emphases``."""
        stretches = zip(emphases, np.split(features.var(axis=0), len(emphases)), strict=True)
        factors = np.concatenate([emphasis * _evening(variances, len(features)) for emphasis, variances in stretches])
        length = np.linalg.norm(emphases)
        return cls(features.mean(axis=0), (factors / length).astype(np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features - self.centre) * self.factors

    def for_raw_features(self, head: LinearHead) -> LinearHead:
        """Turn a head on standardised rows into one that gives the same logits from raw ones."""
        weights = head.weights * self.factors[:, None]
        return LinearHead(weights, head.bias - self.centre @ weights, head.c)


def _evening(variances: np.ndarray, texts: int) -> np.ndarray:
    """Return the factors that even out one layer's variances. From few texts, those are trusted less."""
    trusted = variances + np.median(variances) * _TEXTS_FOR_HALF_TRUST / texts + _NOISE
    factors = trusted**-0.5
    return factors / max(np.sqrt(variances @ factors**2), 1.0)


class GuessLearner:
    """Fits a head on some labelled rows, and on guesses at ``unlabeled`` ones.

    Each guess is blended with those for the most similar texts. The guesses are not held to the labels' class shares,
    because people often label as many texts of a rare class as of a common one.
    """

    def __init__(
        self, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, c: float, unlabeled: np.ndarray
    ) -> None:
        self._targets, self._weights = targets, weights
        self._c = c
        self._kind = OneLabel(targets.shape[1])
        self._everything = np.vstack([rows, unlabeled])
        self._rows, self._unlabeled = np.split(self._everything, [len(rows)])
        self._regression = DenseRegression(self._everything, self._kind)
        self._neighbours = nearest_others(self._everything, first=len(rows))

    def self_trained(self) -> LinearHead:
        """Start from the labels alone, and then in a few rounds learn from the head's own guesses too."""
        head = DenseRegression(self._rows, self._kind).fit(self._targets, self._weights, self._c)
        for _ in range(_ROUNDS):
            head = self._regress(self._guesses(head.logits(self._unlabeled)), _GUESSES_WEIGHT)
        return head

    def taught(self, logits: np.ndarray) -> LinearHead:
        """Learn from a teacher's logits for the unlabelled rows, as the mean of a regression and a discriminant.

        A regression copies the teacher's boundary. A discriminant draws its own, from how the classes lie and spread.
        """
        guesses = self._guesses(logits)
        regression = self._regress(guesses, _TEACHERS_WEIGHT)
        memberships = np.vstack([_LABELS_WEIGHT * self._weights[:, None] * self._targets, guesses])
        # The classes' shares are left out. If they counted, a class would dwindle as guesses are learned again.
        weights, bias = discriminant(self._everything, memberships, _RIDGE)
        scale = _spread(regression.logits(self._everything)) / _spread(self._everything @ weights + bias)
        return LinearHead((regression.weights + scale * weights) / 2, (regression.bias + scale * bias) / 2, self._c)

    def _guesses(self, logits: np.ndarray) -> np.ndarray:
        guesses = self._kind.probabilities(_SHARPNESS * logits)
        of_neighbours = np.vstack([self._targets, guesses])[self._neighbours].mean(axis=1)
        return (1 - _NEIGHBOURS_SHARE) * guesses + _NEIGHBOURS_SHARE * of_neighbours

    def _regress(self, guesses: np.ndarray, most_weight: float) -> LinearHead:
        guess_weight = min(1.0, most_weight * self._weights.sum() / len(guesses))
        weights = np.append(self._weights, np.full(len(guesses), guess_weight))
        return self._regression.fit(np.vstack([self._targets, guesses]), weights, self._c)


def discriminant(
    rows: np.ndarray, memberships: np.ndarray, ridge: float, relative_ridge: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the bias of a linear discriminant, for equally likely classes.

    ``memberships`` has each row's weight in each class. The variance within the classes grows along every axis by
    ``ridge``, and by ``relative_ridge`` times its mean.
    """
    sizes = memberships.sum(axis=0) + _NOISE
    centres = memberships.T @ rows / sizes[:, None]
    covariance = ((rows.T * memberships.sum(axis=1)) @ rows - (centres.T * sizes) @ centres) / sizes.sum()
    ridge += relative_ridge * covariance.diagonal().mean()
    weights = np.linalg.solve(covariance + ridge * np.eye(len(covariance)), centres.T)
    bias = -(centres.T * weights).sum(axis=0) / 2
    return weights - weights.mean(axis=1, keepdims=True), bias - bias.mean()


def _spread(logits: np.ndarray) -> float:
    return float(np.sqrt(logits.var(axis=1).mean())) + _NOISE


def nearest_others(rows: np.ndarray, first: int) -> np.ndarray:
    """For each row from ``first`` on, return the numbers of the other rows that have the highest cosines with it."""
    units = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    cosines = units[first:] @ units.T
    np.fill_diagonal(cosines[:, first:], -np.inf)
    count = min(_NEIGHBOURS, len(rows) - 1)
    return np.argpartition(-cosines, count - 1, axis=1)[:, :count]
