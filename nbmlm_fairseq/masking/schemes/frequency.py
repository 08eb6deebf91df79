"""Frequency masking (NB-MLM, Appendix D): the rarer a token is, the more often it is masked."""

from __future__ import annotations

import numpy as np

from nbmlm_fairseq.masking.schemes import PositionScores, SchemeData


def build(data: SchemeData) -> PositionScores:
    """Score each token by ``-log freq(w)``, with one added to every count.

    The counts are those of the labelled train split. A directory from ``fairseq-preprocess`` has only train.bin.
    """
    items = data.labelled("train")[0] if data.has_labels else data.items("train")
    counts = np.ones(len(data.vocabulary))
    for _, chunk in items.chunks():
        counts += np.bincount(chunk.ids, minlength=len(counts))
    return np.log(counts.sum() / counts).take
