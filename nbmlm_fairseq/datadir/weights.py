"""Scores the tokens of labelled texts, and writes their weight table."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import Vocabulary
from nbmlm_fairseq.weights.scores import Importance, NaiveBayes, token_importance
from nbmlm_fairseq.weights.table import write_table

log = logging.getLogger(__name__)

_TOKENS_SHOWN = 10


def write_weights(
    path: Path, items: Ragged, labels: np.ndarray, vocabulary: Vocabulary, settings: NaiveBayes
) -> Importance:
    """Write the table to ``path``, and log its first tokens, which show at a glance whether the labels make sense."""
    importance = token_importance(items, labels, vocabulary, settings)
    write_table(path, vocabulary, importance)
    scored = np.count_nonzero(importance.scores)
    highest = np.argsort(-importance.scores, kind="stable")[: min(_TOKENS_SHOWN, scored)]
    log.info(
        "Scored %s tokens from %s training documents, with --min-df %d. Highest: %s",
        f"{scored:,}",
        f"{len(items):,}",
        importance.min_df,
        ", ".join(repr(vocabulary.symbols[token]) for token in highest),
    )
    return importance
