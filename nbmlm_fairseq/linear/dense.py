"""Logistic regression over dense features, by L-BFGS in coordinates along which the loss curves about alike.

The optimum is scikit-learn's. But document vectors spread far more in some directions than in others, and a search in
their own coordinates takes hundreds of steps for each C.
"""

from __future__ import annotations

import numpy as np

from nbmlm_fairseq.classifiers.losses import LogLoss, prior_log_odds
from nbmlm_fairseq.corpus.labels import is_multi_label

_TOLERANCE = 1e-5  # the search ends when the loss falls by less than this share
_MOST_STEPS = 300
_LEAST_CURVATURE = 1e-3  # the bias is not regularised, so it could have none


class SoftmaxRegression:
    """Its features must be centred, and every class must occur in ``labels``. A fit starts from the last.

    Where a text may have several labels, it is a regression for each.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray, document_weights: np.ndarray) -> None:
        features = features.astype(np.float32, copy=False)
        self._axes = _principal_axes(features)
        ones = np.ones((len(labels), 1), np.float32)  # the feature whose weight is the bias
        self._rows = np.hstack([features @ self._axes, ones])
        self._loss = LogLoss(labels)
        self._is_multi_label = is_multi_label(labels)
        self._document_weights = document_weights.astype(np.float32)
        classes = labels.shape[1] if self._is_multi_label else labels.max() + 1
        self._weights = np.zeros((classes, self._rows.shape[1]))
        if self._is_multi_label:
            self._weights[:, -1] = prior_log_odds(labels)

    def fit(self, c: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, features x classes, and the bias. C is scikit-learn's."""
        from scipy.optimize import minimize  # a slow import, which prediction is spared

        # Of two classes scikit-learn scores only one. Its penalty is twice that of two opposite halves.
        has_opposite_halves = len(self._weights) == 2 and not self._is_multi_label
        pulls = np.full(self._rows.shape[1], (2 if has_opposite_halves else 1) / c)
        pulls[-1] = 0
        units = (self._curvatures() + pulls + _LEAST_CURVATURE) ** -0.5

        def loss_and_gradient(position: np.ndarray) -> tuple[float, np.ndarray]:
            weights = position.reshape(self._weights.shape) * units
            errors, losses = self._loss.errors_and_losses(self._logits(weights))
            errors *= self._document_weights
            loss = (self._document_weights * losses).sum(dtype=np.float64) + (pulls * weights**2).sum() / 2
            return loss, ((errors @ self._rows + pulls * weights) * units).ravel()

        options = {"ftol": _TOLERANCE, "maxiter": _MOST_STEPS}
        found = minimize(
            loss_and_gradient, (self._weights / units).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        self._weights = found.x.reshape(self._weights.shape) * units
        return self._axes @ self._weights[:, :-1].T, self._weights[:, -1].copy()

    def _logits(self, weights: np.ndarray) -> np.ndarray:
        return weights.astype(np.float32) @ self._rows.T

    def _curvatures(self) -> np.ndarray:
        """Return the log loss's second derivative along each axis, for each label or as a mean over the classes."""
        probabilities, _ = self._loss.probabilities_and_losses(self._logits(self._weights))
        if self._is_multi_label:
            return (probabilities * (1 - probabilities) * self._document_weights) @ self._rows**2
        by_document = (probabilities * (1 - probabilities)).mean(axis=0) * self._document_weights
        return np.einsum("d,df,df->f", by_document, self._rows, self._rows)


def _principal_axes(features: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span the rows, and along which the rows are uncorrelated."""
    documents, dimensions = features.shape
    if documents < dimensions:
        return np.linalg.svd(features, full_matrices=False)[2].T
    return np.linalg.eigh(features.T @ features)[1]
