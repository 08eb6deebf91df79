"""Logistic regression over document vectors, with C chosen on dev."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

C_GRID = tuple(10 ** (power / 2) for power in range(-4, 7))  # the paper's 0.01 to 1,000
Candidate = TypeVar("Candidate")


@dataclass(frozen=True, eq=False)
class LinearHead:
    weights: np.ndarray  # features x classes
    bias: np.ndarray
    c: float

    def log_probabilities(self, features: np.ndarray) -> np.ndarray:
        return log_softmax(features @ self.weights + self.bias, axis=1)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.log_probabilities(features).argmax(axis=1)

    def loss(self, features: np.ndarray, labels: np.ndarray) -> float:
        return -float(self.log_probabilities(features)[np.arange(len(labels)), labels].mean())


def heads(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None, grid: Sequence[float] = C_GRID
) -> Iterator[LinearHead]:
    """A head for each C in turn, each fit starting from the last. Every class index must occur in ``labels``.

    Features are centred and brought to a mean length of 1, so that the grid suits any of them.
    """
    centre = features.mean(axis=0)
    features = features - centre
    length = float(np.linalg.norm(features)) / len(features) ** 0.5 or 1.0
    features /= length
    model = LogisticRegression(warm_start=True, max_iter=300, tol=1e-5)
    for c in grid:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            model.set_params(C=c).fit(features, labels, weights)
        matrix, bias = model.coef_.T / length, model.intercept_.copy()
        if len(bias) == 1:
            matrix, bias = np.hstack([0 * matrix, matrix]), np.append(0, bias)
        yield LinearHead(matrix, bias - centre @ matrix, c)


def until_worse(candidates: Iterable[Candidate], loss: Callable[[Candidate], float]) -> Candidate:
    """The last candidate before the loss first rises."""
    remaining = iter(candidates)
    best = next(remaining)
    least = loss(best)
    for candidate in remaining:
        if (value := loss(candidate)) >= least:
            break
        best, least = candidate, value
    return best


def fit_head(features: np.ndarray, labels: np.ndarray, dev_features: np.ndarray, dev_labels: np.ndarray) -> LinearHead:
    """Chooses C by dev's log loss, which is far less noisy than its accuracy."""
    return until_worse(heads(features, labels), lambda head: head.loss(dev_features, dev_labels))


def refit_head(head: LinearHead, features: np.ndarray, labels: np.ndarray) -> LinearHead:
    return next(heads(features, labels, grid=[head.c]))
