"""Logistic regression over an encoder's features, which can also learn from unlabelled texts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from nbmlm_fairseq.classifiers.linear import heads

_STEPS = 100  # of L-BFGS, at most
_TOLERANCE = 1e-5
_BIAS_FEATURE = 0.3  # the constant feature whose weight is the bias; at this size the solver takes the fewest steps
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
        """Return the standardised rows, with a constant column added for the bias."""
        rows = (features - self.centre) * self.factors
        return np.hstack([rows, np.full((len(rows), 1), _BIAS_FEATURE, np.float32)])

    def for_raw_features(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn weights for standardised rows into the weights and the bias that give the same logits from raw ones."""
        raw_weights = weights[:-1].astype(np.float64) * self.factors[:, None]
        return raw_weights, _BIAS_FEATURE * weights[-1] - self.centre @ raw_weights


def _evening(variances: np.ndarray, texts: int) -> np.ndarray:
    """Return the factors that even out one layer's variances. From few texts, those are trusted less."""
    trusted = variances + np.median(variances) * _TEXTS_FOR_HALF_TRUST / texts + _NOISE
    factors = trusted**-0.5
    return factors / max(np.sqrt(variances @ factors**2), 1.0)


def fit_weights(
    rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, c: float, start: np.ndarray | None = None
) -> np.ndarray:
    """Return weights, as features x classes, such that ``rows @ weights`` are the logits.

    ``targets`` holds each row's probabilities of the classes, which scikit-learn's regression cannot take. ``c`` means
    what it does there. The last feature is the bias, which is not regularised.
    """
    shape = (rows.shape[1], targets.shape[1])
    weighted_targets = (weights[:, None] * targets).astype(np.float32)
    row_weights = weights[:, None].astype(np.float32)
    penalties = np.append(np.full(shape[0] - 1, 1 / c), 0)[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = flat.reshape(shape)
        log_p = log_softmax(rows @ matrix.astype(np.float32), axis=1)
        loss = -(weighted_targets * log_p).sum(dtype=np.float64) + (penalties * matrix**2).sum() / 2
        gradient = rows.T @ (row_weights * np.exp(log_p) - weighted_targets) + penalties * matrix
        return loss, gradient.ravel()

    first = np.zeros(shape) if start is None else start
    options = {"maxiter": _STEPS, "ftol": _TOLERANCE}
    found = minimize(loss_and_gradient, first.ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(shape).astype(np.float32)


def fit_labels_apart(rows: np.ndarray, marks: np.ndarray, weights: np.ndarray, c: float) -> np.ndarray:
    """Like ``fit_weights``, but for texts that may have several labels, each with a regression of its own."""
    head = next(heads(rows[:, :-1], marks, weights, grid=[c]))
    return np.vstack([head.weights, head.bias / _BIAS_FEATURE]).astype(np.float32)


def self_trained(
    rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, c: float, unlabeled: np.ndarray
) -> np.ndarray:
    """Like ``fit_weights``, but in a few rounds it also learns from its own guesses at the ``unlabeled`` rows.

    Each guess is blended with those for the most similar texts. The guesses are not held to the labels' class shares,
    because people often label as many texts of a rare class as of a common one.
    """
    matrix = fit_weights(rows, targets, weights, c)
    everything = np.vstack([rows, unlabeled])
    neighbours = _nearest_others(everything[:, :-1], first=len(rows))
    guess_weight = min(1.0, _GUESSES_WEIGHT * weights.sum() / len(unlabeled))
    all_weights = np.append(weights, np.full(len(unlabeled), guess_weight))
    for _ in range(_ROUNDS):
        guesses = softmax(_SHARPNESS * unlabeled @ matrix, axis=1)
        of_neighbours = np.vstack([targets, guesses])[neighbours].mean(axis=1)
        guesses = (1 - _NEIGHBOURS_SHARE) * guesses + _NEIGHBOURS_SHARE * of_neighbours
        matrix = fit_weights(everything, np.vstack([targets, guesses]), all_weights, c, start=matrix)
    return matrix


def _nearest_others(rows: np.ndarray, first: int) -> np.ndarray:
    """For each row from ``first`` on, return the numbers of the other rows that have the highest cosines with it."""
    units = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    cosines = units[first:] @ units.T
    np.fill_diagonal(cosines[:, first:], -np.inf)
    count = min(_NEIGHBOURS, len(rows) - 1)
    return np.argpartition(-cosines, count - 1, axis=1)[:, :count]
