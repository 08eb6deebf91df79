"""From a scheme's scores to the logits that the masker draws by."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.schemes import PositionScores
from nbmlm_fairseq.masking.schemes.uniform import equal_scores


@dataclass(frozen=True, eq=False)
class PositionLogits:
    """``P(pos) ~ exp(fi(w_pos) / T)`` (NB-MLM, section 3). A call returns the exponent for each position."""

    scores: PositionScores
    temperature: float

    def __post_init__(self) -> None:
        if not self.temperature > 0:
            raise NbmlmError(f"The temperature must be above zero, not {self.temperature}. The paper uses 0.1 to 0.8.")

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        return self.scores(ids) / self.temperature


UNIFORM_LOGITS = PositionLogits(equal_scores, 1.0)
