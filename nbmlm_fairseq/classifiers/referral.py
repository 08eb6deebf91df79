"""Which texts go on to a slow part, once the quick parts have answered."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

_TOLERATED_LOSS = 0.001  # of accuracy, from the texts that are not referred


@dataclass(frozen=True)
class Referral:
    """A referred text's logits are ``quick_scale`` times those of the quick parts, plus the slow part's own.

    Any other text keeps the logits of the quick parts.
    """

    part: str  # the slow one
    below: float | None  # a text is referred if the quick parts' confidence is below this; None refers every text
    quick_scale: float

    def takes(self, quick_logits: np.ndarray) -> np.ndarray:
        """Mark the rows that are referred. Each is judged by its own logits alone."""
        if self.below is None:
            return np.ones(len(quick_logits), bool)
        return confidence(quick_logits) < self.below


def lowest_threshold(quick_logits: np.ndarray, mixed_logits: np.ndarray) -> float | None:
    """Return the confidence from which referring a text is no longer worth it, or None if it always is.

    The logits are those of held-out documents, without the slow part and with it. The cost of not referring one is
    reckoned from the probabilities, as the few documents whose answer changes would be too noisy to count.
    """
    probabilities = softmax(mixed_logits, axis=1)
    of_quick_answer = probabilities[np.arange(len(probabilities)), quick_logits.argmax(axis=1)]
    costs = probabilities.max(axis=1) - of_quick_answer
    confidences = confidence(quick_logits)
    surest_first = np.argsort(-confidences, kind="stable")
    spared = np.searchsorted(np.cumsum(costs[surest_first]), _TOLERATED_LOSS * len(costs), side="right")
    return float(confidences[surest_first[spared - 1]]) if spared else None


def confidence(logits: np.ndarray) -> np.ndarray:
    """Return each row's highest probability."""
    return softmax(logits, axis=1).max(axis=1)
