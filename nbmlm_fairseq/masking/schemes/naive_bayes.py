"""NB-MLM's own scheme: a position's score is the Naive Bayes importance of its token, from the weight table."""

from __future__ import annotations

from pathlib import Path

from nbmlm_fairseq.masking.schemes import PositionScores, SchemeData
from nbmlm_fairseq.masking.schemes.own import from_table


def build(data: SchemeData, nb_weights: Path | None) -> PositionScores:
    return from_table(data, nb_weights) if nb_weights else data.scores().take
