"""Prepares an encoder's features for a head, and lets that head learn from unlabelled texts too."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.evaluation.kinds import OneLabel
from nbmlm_fairseq.linear.dense import DenseRegression, LinearHead

_TEXTS_FOR_HALF_TRUST = 30  # from so many texts, a feature's own variance counts as much as that of a typical one
_EARLIER_LAYER_WEIGHT = 0.7
_NOISE = 1e-6  # a variance below this comes from rounding, and must not be blown up

# Self-training. These were chosen on the dev sides of the suite in benchmarks/, with 16 and 64 labels a class.
_ROUNDS = 3
_SHARPNESS = 3.0  # the guesses are made from logits that are multiplied by this
_NEIGHBOURS = 10
_NEIGHBOURS_SHARE = 0.3  # of a text's guess
_GUESSES_WEIGHT = 2.0  # all guesses together weigh at most this many times as much as the true labels


@dataclass(frozen=True, eq=False)
class Standardizer:
    """Centres the features, evens out their variances, and brings the rows to a mean length of 1."""

    centre: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> Standardizer:
        """Take the statistics from some texts' features. They need no labels."""
        earlier, last = np.split(features.var(axis=0), 2)
        factors = np.concatenate(
            [_EARLIER_LAYER_WEIGHT * _evening(earlier, len(features)), _evening(last, len(features))]
        )
        length = np.hypot(_EARLIER_LAYER_WEIGHT, 1)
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


def self_trained(
    rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, c: float, unlabeled: np.ndarray
) -> LinearHead:
    """Fit a head, and then in a few rounds let it learn from its own guesses at the ``unlabeled`` rows too.

    Each guess is blended with those for the most similar texts. The guesses are not held to the labels' class shares,
    because people often label as many texts of a rare class as of a common one.
    """
    kind = OneLabel(targets.shape[1])
    head = DenseRegression(rows, kind).fit(targets, weights, c)
    everything = np.vstack([rows, unlabeled])
    regression = DenseRegression(everything, kind)
    neighbours = nearest_others(everything, first=len(rows))
    guess_weight = min(1.0, _GUESSES_WEIGHT * weights.sum() / len(unlabeled))
    all_weights = np.append(weights, np.full(len(unlabeled), guess_weight))
    for _ in range(_ROUNDS):
        guesses = kind.probabilities(_SHARPNESS * head.logits(unlabeled))
        of_neighbours = np.vstack([targets, guesses])[neighbours].mean(axis=1)
        guesses = (1 - _NEIGHBOURS_SHARE) * guesses + _NEIGHBOURS_SHARE * of_neighbours
        head = regression.fit(np.vstack([targets, guesses]), all_weights, c)
    return head


def nearest_others(rows: np.ndarray, first: int) -> np.ndarray:
    """For each row from ``first`` on, return the numbers of the other rows that have the highest cosines with it."""
    units = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    cosines = units[first:] @ units.T
    np.fill_diagonal(cosines[:, first:], -np.inf)
    count = min(_NEIGHBOURS, len(rows) - 1)
    return np.argpartition(-cosines, count - 1, axis=1)[:, :count]
