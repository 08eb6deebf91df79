"""Decides whether a sentence encoder may keep its weights in eight bits."""

from __future__ import annotations

import numpy as np

from nbmlm_fairseq.linear.dense import DenseRegression
from nbmlm_fairseq.parts.base import FitContext
from nbmlm_fairseq.parts.conversion import documents_to_compare_on, shows_a_loss
from nbmlm_fairseq.parts.sentence.caches import digest
from nbmlm_fairseq.parts.sentence.head import Standardizer
from nbmlm_fairseq.parts.sentence.reading import Reading

_FOLDS = 4
_C = 100.0
_COST_OF_WIDTH = 2.5  # reading in 32 bits, in times the cost of reading in eight


def narrowest_without_loss(context: FitContext, reading: Reading, rows: np.ndarray) -> Reading:
    """Cross-validate a head on some of those labelled rows, as each width reads them. Return the one to use."""
    examples = context.examples
    # By their digests, so that a later fit takes nearly the same texts, and finds them in its cache.
    rows = np.array(sorted(rows, key=lambda row: digest(examples.labelled.texts[row].encode())))
    rows = rows[: _count(context, reading)]
    wide = reading.widened() if len(rows) >= _FOLDS else None
    if wide is None:
        return reading
    texts, labels = [examples.labelled.texts[row] for row in rows], examples.labels[rows]
    fold_of = np.arange(len(rows)) % _FOLDS
    marks = examples.kind.marks(labels)

    def held_out_logits(own: Reading) -> np.ndarray:
        features = own.features_as_served(texts)
        features = Standardizer.of(features)(features)
        logits = np.empty((len(rows), len(examples.classes)))
        for fold in range(_FOLDS):
            fit, held = fold_of != fold, fold_of == fold
            head = DenseRegression(features[fit], examples.kind).fit(marks[fit], np.ones(fit.sum()), _C)
            logits[held] = head.logits(features[held])
        return logits

    return wide if shows_a_loss(examples.kind, labels, held_out_logits(reading), held_out_logits(wide)) else reading


def texts_worth_of_time(context: FitContext, reading: Reading) -> float:
    """Return how many texts could be read in the time that this decision takes."""
    return _COST_OF_WIDTH * min(_count(context, reading), len(context.examples.labels))


def _count(context: FitContext, reading: Reading) -> int:
    if context.examples.dev_is_guessed:  # labels that were guessed in eight bits cannot show what those lose
        return 0
    return documents_to_compare_on(reading.mean_length(context.examples.labelled.texts))
