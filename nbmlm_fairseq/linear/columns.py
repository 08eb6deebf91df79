"""A regression has a column for each class that it scores, and logits have one for every class."""

from __future__ import annotations

import numpy as np


def widened(scores: np.ndarray) -> np.ndarray:
    """Turn a column for each scored class into one for each class. Of two classes, only the second is scored."""
    if scores.shape[-1] > 1:
        return scores
    return np.concatenate([-scores / 2, scores / 2], axis=-1)


def narrowed(scores: np.ndarray, scored: int) -> np.ndarray:
    """Turn a column for each class into one for each of the ``scored`` classes. This undoes ``widened``."""
    if scores.shape[-1] == scored:
        return scores
    return np.diff(scores, axis=-1)
