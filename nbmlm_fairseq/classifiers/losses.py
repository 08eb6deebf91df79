"""The log loss of logits that are laid out as classes x documents, over which numpy sums quickly.

Labels come in one of two forms, as in scikit-learn. A vector has each document's class, and its probabilities are a
softmax. A boolean matrix, documents x labels, marks any number of labels, and each has a sigmoid of its own.
"""

from __future__ import annotations

import numpy as np
from scipy.special import logit

from nbmlm_fairseq.corpus.labels import is_multi_label

_LEAST_LOGIT = -60  # below the best; smaller probabilities are slow to compute with


class LogLoss:
    def __init__(self, labels: np.ndarray) -> None:
        self._is_multi_label = is_multi_label(labels)
        self._true = np.ascontiguousarray(labels.T) if self._is_multi_label else (labels, np.arange(len(labels)))

    def probabilities_and_losses(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities, and each document's loss. The logits are overwritten."""
        if self._is_multi_label:
            np.clip(logits, _LEAST_LOGIT, -_LEAST_LOGIT, out=logits)
            odds = np.exp(logits)
            return odds / (1 + odds), (np.log1p(odds) - logits * self._true).sum(axis=0)
        logits -= logits.max(axis=0)
        true_logits = logits[self._true]
        probabilities = np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
        sums = probabilities.sum(axis=0)
        probabilities /= sums
        return probabilities, np.log(sums) - true_logits

    def errors_and_losses(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of the logits, and each document's loss. The logits are overwritten."""
        errors, losses = self.probabilities_and_losses(logits)
        errors[self._true] -= 1
        return errors, losses

    def curvatures_along(self, direction: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return each document's second derivative, as its logits move in that direction."""
        if self._is_multi_label:
            return (probabilities * (1 - probabilities) * direction**2).sum(axis=0)
        deviations = direction - (probabilities * direction).sum(axis=0)
        return (probabilities * deviations**2).sum(axis=0)


def document_losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each document's loss, given logits with a row for each document."""
    return LogLoss(labels).probabilities_and_losses(logits.T.astype(np.float64))[1]


def prior_log_odds(labels: np.ndarray) -> np.ndarray:
    """Return the log odds of each column of a boolean matrix. A fit that starts there is spared many steps."""
    return logit((labels.sum(axis=0) + 0.5) / (len(labels) + 1))
