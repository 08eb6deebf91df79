"""Logistic regression over dense vectors, and the columns in which classes are scored against the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.special import log_softmax

from nbmlm_fairseq.classifiers.losses import document_losses
from nbmlm_fairseq.classifiers.softmax import SoftmaxRegression
from nbmlm_fairseq.corpus.labels import is_multi_label

C_GRID = tuple(10 ** (power / 2) for power in range(-4, 7))  # the paper's 0.01 to 1,000
Candidate = TypeVar("Candidate")


@dataclass(frozen=True, eq=False)
class LinearHead:
    weights: np.ndarray  # features x classes
    bias: np.ndarray
    c: float
    multi_label: bool = False

    def log_probabilities(self, features: np.ndarray) -> np.ndarray:
        return log_softmax(features @ self.weights + self.bias, axis=1)

    def predict(self, features: np.ndarray) -> np.ndarray:
        logits = features @ self.weights + self.bias
        return logits > 0 if self.multi_label else logits.argmax(axis=1)

    def loss(self, features: np.ndarray, labels: np.ndarray) -> float:
        return float(document_losses(features @ self.weights + self.bias, labels).mean())


def centre_and_length(features: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the mean row, and the root mean square of the rows' distances from it, or 1 if all rows are alike."""
    length = float(features.var(axis=0).sum()) ** 0.5
    return features.mean(axis=0), length or 1.0


def heads(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None, grid: Sequence[float] = C_GRID
) -> Iterator[LinearHead]:
    """Yield a head for each C in turn, each fit starting from the last. Every class index must occur in ``labels``.

    Features are centred and brought to a mean length of 1, so that the grid suits any of them.
    """
    centre, length = centre_and_length(features)
    features = features - centre
    features /= length
    regression = SoftmaxRegression(features, labels, np.ones(len(labels)) if weights is None else weights)
    for c in grid:
        matrix, bias = regression.fit(c)
        matrix /= length
        yield LinearHead(matrix, bias - centre @ matrix, c, is_multi_label(labels))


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
    return until_worse(heads(features, labels), lambda head: head.loss(dev_features, dev_labels))


def scored_classes(classes: int) -> list[int]:
    """Return the classes that get a column of weights: all of them, but of two classes only the second."""
    return [1] if classes == 2 else list(range(classes))


def widened(scores: np.ndarray) -> np.ndarray:
    """Turn a column for each scored class into a column for each class."""
    if scores.shape[-1] > 1:
        return scores
    return np.concatenate([-scores / 2, scores / 2], axis=-1)


def narrowed(scores: np.ndarray, scored: int) -> np.ndarray:
    """Turn a column for each class into one for each of the ``scored`` classes. This undoes ``widened``."""
    if scores.shape[-1] == scored:
        return scores
    return np.diff(scores, axis=-1)


def membership(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return a column for each scored class, which marks its documents. Of several labels, every one is scored."""
    if is_multi_label(labels):
        return labels
    return labels[:, None] == np.array(scored_classes(classes))
