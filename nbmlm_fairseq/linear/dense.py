"""Logistic regression over dense features, by L-BFGS in coordinates along which the loss curves about alike.

The optimum is scikit-learn's. But document vectors spread far more in some directions than in others, and a search in
their own coordinates takes hundreds of steps for each C.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.optimize import minimize

from nbmlm_fairseq.evaluation.kinds import LabelKind, document_losses, kind_of
from nbmlm_fairseq.tokens.ragged import Ragged

C_GRID = tuple(10 ** (power / 2) for power in range(-4, 7))  # the paper's 0.01 to 1,000
_TOLERANCE = 1e-5  # the search ends when the loss falls by less than this share
_MOST_STEPS = 300
_LEAST_CURVATURE = 1e-3  # the bias is not regularised, so it could have none
_MOST_PROBED = 50_000  # training documents; more would make a probe slow, and hardly better

Candidate = TypeVar("Candidate")
Labelled = tuple[Ragged, np.ndarray]


@dataclass(frozen=True, eq=False)
class LinearHead:
    weights: np.ndarray  # features x classes
    bias: np.ndarray
    c: float

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.bias


class DenseRegression:
    """Its features should be about centred. A fit starts from the last."""

    def __init__(self, features: np.ndarray, kind: LabelKind) -> None:
        features = features.astype(np.float32, copy=False)
        self._kind = kind
        self._axes = _principal_axes(features)
        ones = np.ones((len(features), 1), np.float32)  # the feature whose weight is the bias
        self._rows = np.hstack([features @ self._axes, ones])
        self._weights = np.zeros((kind.count, self._rows.shape[1]))

    def fit(self, targets: np.ndarray, document_weights: np.ndarray, c: float) -> LinearHead:
        """``targets`` has a column for each class, with marks or with probabilities. C is scikit-learn's."""
        kind, rows = self._kind, self._rows
        if not self._weights.any():
            self._weights[:, -1] = kind.first_bias(targets)
        targets = np.ascontiguousarray(targets.T, np.float32)
        document_weights = document_weights.astype(np.float32)
        # Of two classes scikit-learn scores only one. Its penalty is twice that of two opposite halves.
        pulls = np.full(rows.shape[1], (2 if kind.exclusive and kind.count == 2 else 1) / c)
        pulls[-1] = 0
        units = (self._curvatures(targets, document_weights) + pulls + _LEAST_CURVATURE) ** -0.5

        def loss_and_gradient(position: np.ndarray) -> tuple[float, np.ndarray]:
            weights = position.reshape(self._weights.shape) * units
            errors, losses = kind.probabilities_and_losses(self._logits(weights), targets)
            errors -= targets
            errors *= document_weights
            loss = (document_weights * losses).sum(dtype=np.float64) + (pulls * weights**2).sum() / 2
            return loss, ((errors @ rows + pulls * weights) * units).ravel()

        start = (self._weights / units).ravel()
        options = {"ftol": _TOLERANCE, "maxiter": _MOST_STEPS}
        found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
        self._weights = found.x.reshape(self._weights.shape) * units
        return LinearHead(self._axes @ self._weights[:, :-1].T, self._weights[:, -1].copy(), c)

    def _logits(self, weights: np.ndarray) -> np.ndarray:
        return weights.astype(np.float32) @ self._rows.T

    def _curvatures(self, targets: np.ndarray, document_weights: np.ndarray) -> np.ndarray:
        """Return the log loss's second derivative along each axis, for each label or as a mean over the classes."""
        probabilities, _ = self._kind.probabilities_and_losses(self._logits(self._weights), targets)
        variances = probabilities * (1 - probabilities)
        if self._kind.exclusive:
            variances = variances.mean(axis=0)
        return (variances * document_weights) @ self._rows**2


def _principal_axes(features: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span the rows, and along which the rows are uncorrelated."""
    documents, dimensions = features.shape
    if documents < dimensions:
        return np.linalg.svd(features, full_matrices=False)[2].T
    return np.linalg.eigh(features.T @ features)[1]


def centre_and_length(features: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the mean row, and the root mean square of the rows' distances from it, or 1 if all rows are alike."""
    length = float(features.var(axis=0).sum()) ** 0.5
    return features.mean(axis=0), length or 1.0


def heads(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None, grid: Sequence[float] = C_GRID
) -> Iterator[LinearHead]:
    """Yield a head for each C in turn. Every class must occur in ``labels``.

    Features are centred and brought to a mean length of 1, so that the grid suits any of them.
    """
    kind = kind_of(labels)
    centre, length = centre_and_length(features)
    features = features - centre
    features /= length
    regression = DenseRegression(features, kind)
    for c in grid:
        head = regression.fit(kind.marks(labels), np.ones(len(labels)) if weights is None else weights, c)
        raw_weights = head.weights / length
        yield LinearHead(raw_weights, head.bias - centre @ raw_weights, c)


def until_worse(candidates: Iterable[Candidate], loss: Callable[[Candidate], float]) -> Candidate:
    """Return the last candidate before the loss first stops falling. Later candidates are never made."""
    remaining = iter(candidates)
    best = next(remaining)
    least = loss(best)
    for candidate in remaining:
        value = loss(candidate)
        if value >= least:
            break
        best, least = candidate, value
    return best


def fit_head(features: np.ndarray, labels: np.ndarray, dev_features: np.ndarray, dev_labels: np.ndarray) -> LinearHead:
    """Return the head whose C gives the least log loss on dev, which is far less noisy than the accuracy."""
    kind = kind_of(labels)

    def dev_loss(head: LinearHead) -> float:
        return document_losses(kind, head.logits(dev_features), dev_labels).mean()

    return until_worse(heads(features, labels), dev_loss)


def probe(embed: Callable[[Ragged], np.ndarray], train: Labelled, dev: Labelled) -> tuple[float, int, int]:
    """Measure some vectors by a head on them. Return its summed log loss on dev, its right answers, and dev's size."""
    items, labels = train
    dev_items, dev_labels = dev
    kind = kind_of(labels)
    if len(labels) > _MOST_PROBED:
        drawn = np.random.default_rng(0).choice(len(labels), _MOST_PROBED, replace=False)
        first_of_each_class = kind.marks(labels).argmax(axis=0)
        rows = np.union1d(drawn, first_of_each_class)
        items, labels = items.take(rows), labels[rows]
    dev_vectors = embed(dev_items)
    logits = fit_head(embed(items), labels, dev_vectors, dev_labels).logits(dev_vectors)
    scores = kind.scores(dev_labels, kind.probabilities(logits))
    return float(document_losses(kind, logits, dev_labels).sum()), round(scores.accuracy * scores.n), scores.n
