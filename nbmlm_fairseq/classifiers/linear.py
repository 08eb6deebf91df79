"""Logistic regression over document vectors, with C chosen on dev."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

C_GRID = tuple(10 ** (power / 2) for power in range(-4, 7))  # the paper's 0.01 to 1,000
_PATIENCE = 1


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


def fit_head(features: np.ndarray, labels: np.ndarray, dev_features: np.ndarray, dev_labels: np.ndarray) -> LinearHead:
    """Raises C until dev's log loss has passed its minimum. That loss is far less noisy than accuracy.

    Every class index must occur in ``labels``. Features are centred and brought to a mean length of 1, so that the
    grid suits any of them.
    """
    centre = features.mean(axis=0)
    features = features - centre
    length = float(np.linalg.norm(features)) / len(features) ** 0.5 or 1.0
    features /= length
    model = LogisticRegression(warm_start=True, max_iter=300, tol=1e-5)
    heads, losses = [], []
    for c in C_GRID:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model.set_params(C=c).fit(features, labels)
        weights, bias = model.coef_.T / length, model.intercept_
        if len(bias) == 1:
            weights, bias = np.hstack([0 * weights, weights]), np.append(0, bias)
        heads.append(LinearHead(weights, bias - centre @ weights, c))
        losses.append(heads[-1].loss(dev_features, dev_labels))
        if len(losses) - 1 - np.argmin(losses) >= _PATIENCE:
            break
    return heads[int(np.argmin(losses))]
