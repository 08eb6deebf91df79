"""The thresholds of a fine-tuning in which a text may have several labels."""

from __future__ import annotations

import numpy as np
from fairseq.logging import metrics

from nbmlm_fairseq.evaluation.thresholds import STEPS, USUAL, best_thresholds, macro_f1_at


class DevThresholds:
    """Validation on the dev split chooses them. Any other split is only scored at them."""

    def __init__(self, labels: int) -> None:
        self.values = np.full(labels, USUAL)
        self.begin_split(is_dev=False)

    def begin_split(self, is_dev: bool) -> None:
        self._is_dev = is_dev
        self._tally = np.zeros((len(self.values), 2, STEPS))

    def add_and_log(self, tally: np.ndarray) -> None:
        """Take in a batch. Macro-F1 cannot be averaged over batches, so the last value replaces the others."""
        self._tally += tally
        if self._is_dev:
            self.values = best_thresholds(self._tally)
        metrics.log_derived("macro_f1", lambda _: round(100 * macro_f1_at(self.values, self._tally), 2))
