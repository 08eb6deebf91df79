"""The Naive Bayes log ratios of n-grams, for each class against the rest."""

from __future__ import annotations

import numpy as np
from scipy import sparse

SMOOTHING = 0.5


class NgramCounts:
    """How many of some labelled documents hold each n-gram. ``members`` has a column that marks each scored class."""

    def __init__(self, x: sparse.csr_matrix, members: np.ndarray, known: np.ndarray) -> None:
        self.x = x
        self.members = members
        self.documents = np.ones(len(members), np.float32) @ x
        self.known = known

    def ratios(self, columns: slice = slice(None)) -> np.ndarray:
        """Return ``log P(u | class) - log P(u | the rest)`` for each known n-gram u, and zero for the others."""
        in_class = self.x.T @ self.members[:, columns].astype(np.float32)
        known = self.known.astype(np.float32)
        smoothing_total = SMOOTHING * known.sum() + 1e-9
        total_in_class = known @ in_class
        totals_ratio = (known @ self.documents - total_in_class + smoothing_total) / (total_in_class + smoothing_total)
        ratios = (in_class + SMOOTHING) / (self.documents[:, None] + SMOOTHING - in_class)
        ratios *= totals_ratio
        np.log(ratios, out=ratios)
        ratios[~self.known] = 0
        return ratios

    def unit_ratios(self, columns: slice = slice(None)) -> np.ndarray:
        """Return the ratios, scaled so that the rows that they weight have a mean length of 1."""
        ratios = self.ratios(columns)
        lengths = np.sqrt(self.documents @ ratios**2 / len(self.members))
        ratios /= np.where(lengths > 0, lengths, 1)
        return ratios
