"""Uniform masking, the baseline: every position is as likely as any other."""

from __future__ import annotations

import numpy as np

from nbmlm_fairseq.masking.schemes import PositionScores, SchemeData


def build(data: SchemeData) -> PositionScores:
    return equal_scores


def equal_scores(ids: np.ndarray) -> np.ndarray:
    return np.zeros(len(ids))
