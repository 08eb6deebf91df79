"""Logistic regression over dense vectors, and over sparse features one class at a time."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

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


def centre_and_length(features: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean row, and the root mean square of the rows' distances from it. That is 1 where all rows are alike."""
    return features.mean(axis=0), float(features.var(axis=0).sum()) ** 0.5 or 1.0


def heads(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None, grid: Sequence[float] = C_GRID
) -> Iterator[LinearHead]:
    """A head for each C in turn, each fit starting from the last. Every class index must occur in ``labels``.

    Features are centred and brought to a mean length of 1, so that the grid suits any of them.
    """
    centre, length = centre_and_length(features)
    features = features - centre
    features /= length
    model = _regression(warm_start=True, max_iter=300, tol=1e-5)
    for c in grid:
        _fit_quietly(model.set_params(C=c), features, labels, weights)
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


def scored_classes(classes: int) -> list[int]:
    """Those that get a column of weights. Of two, the second stands for both."""
    return [1] if classes == 2 else list(range(classes))


def widened(scores: np.ndarray) -> np.ndarray:
    """From a column for each scored class to one for each class."""
    return np.concatenate([-scores / 2, scores / 2], axis=-1) if scores.shape[-1] == 1 else scores


def one_against_rest(
    x: sparse.csr_matrix, scaling: np.ndarray, members: np.ndarray, weights: np.ndarray, c: float, seed: int
) -> tuple[np.ndarray, float]:
    """Fits on ``x * scaling``. Returns the weights for ``x`` itself, and the bias."""
    model = _regression(C=c, solver="liblinear", dual=True, tol=0.3, random_state=seed % 2**32)
    _fit_quietly(
        model, sparse.csr_matrix((x.data * scaling[x.indices], x.indices, x.indptr), x.shape), members, weights
    )
    return model.coef_[0] * scaling, model.intercept_[0]


def _regression(**options: Any) -> Any:
    from sklearn.linear_model import LogisticRegression  # takes a second, which prediction is spared

    return LogisticRegression(**options)


def _fit_quietly(model: Any, *data: Any) -> None:
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        # scikit-learn 1.10 deprecates these. setup.py stays below 1.12, which removes the solver.
        warnings.filterwarnings("ignore", ".*'(C|dual|liblinear)' was deprecated", FutureWarning)
        model.fit(*data)
