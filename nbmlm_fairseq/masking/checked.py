"""Checks what a masking scheme returns, because the masker would draw from wrong scores without complaint."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.errors import NbmlmError


@dataclass(frozen=True, eq=False)
class CheckedScores:
    scheme: str  # for messages
    scores: Callable[[np.ndarray], np.ndarray]

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        scores = np.asarray(self.scores(ids))
        if scores.shape != ids.shape:
            raise NbmlmError(
                f"The masking scheme {self.scheme} gave scores of the shape {scores.shape} for a sample of {len(ids)} "
                "tokens. It must give one score for each token, the two end tokens included."
            )
        if not np.isfinite(scores).all():
            raise NbmlmError(
                f"The masking scheme {self.scheme} gave a score that is infinite or not a number. To make a token "
                "unlikely to be masked, give it a low score."
            )
        return scores
