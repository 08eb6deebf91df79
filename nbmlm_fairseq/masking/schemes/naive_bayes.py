"""NB-MLM's own scheme: a position's score is the Naive Bayes importance of its token, from the weight table."""

from __future__ import annotations

from pathlib import Path

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.masking.schemes import PositionScores


def build(data: DataDirectory, nb_weights: Path | None) -> PositionScores:
    return data.scores(nb_weights).take
