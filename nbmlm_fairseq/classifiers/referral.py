"""Which texts go on to a slow part, once the quick parts have answered."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax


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


def confidence(logits: np.ndarray) -> np.ndarray:
    """Return each row's highest probability."""
    return softmax(logits, axis=1).max(axis=1)
