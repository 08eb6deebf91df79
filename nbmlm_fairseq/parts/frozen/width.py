"""Decides whether an encoder may keep its weights in eight bits, by a quick cross-validation."""

from __future__ import annotations

import numpy as np

from nbmlm_fairseq.linear.dense import DenseRegression
from nbmlm_fairseq.parts.base import FitContext
from nbmlm_fairseq.parts.conversion import documents_to_compare_on, shows_a_loss
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.parts.frozen.caches import digest
from nbmlm_fairseq.parts.frozen.reading import Reading

_FOLDS = 4
_C = 100.0
_COST_OF_WIDTH = 2.5  # reading in 32 bits, in times the cost of reading in eight


def narrowest_without_loss(context: FitContext, reading: Reading, rows: np.ndarray) -> Reading:
    """Cross-validate a head on some of those labelled rows, as each width reads them. Return the one to use."""
    examples = context.examples
    rows = rows_to_compare_on(context, reading, rows)
    wide = reading.widened() if len(rows) else None
    if wide is None:
        return reading
    narrow_logits, wide_logits = (cross_validated_logits(examples, own, rows) for own in (reading, wide))
    if shows_a_loss(examples.kind, examples.labels[rows], narrow_logits, wide_logits):
        return wide
    reading.keep_width()
    return reading


def rows_to_compare_on(context: FitContext, reading: Reading, rows: np.ndarray) -> np.ndarray:
    """Return a few of those labelled rows, or none if no comparison can be made."""
    texts = context.examples.labelled.texts
    # By their digests, so that a later fit takes nearly the same texts, and finds them in its cache.
    chosen = sorted(rows, key=lambda row: digest(texts[row].encode()))[: _count(context, reading)]
    return np.array(chosen if len(chosen) >= _FOLDS else [], int)


def cross_validated_logits(examples: Examples, reading: Reading, rows: np.ndarray) -> np.ndarray:
    features = reading.features_as_served([examples.labelled.texts[row] for row in rows])
    features = reading.standardizer(features)(features)
    marks = examples.kind.marks(examples.labels[rows])
    fold_of = np.arange(len(rows)) % _FOLDS
    logits = np.empty((len(rows), len(examples.classes)))
    for fold in range(_FOLDS):
        fit, held = fold_of != fold, fold_of == fold
        head = DenseRegression(features[fit], examples.kind).fit(marks[fit], np.ones(fit.sum()), _C)
        logits[held] = head.logits(features[held])
    return logits


def texts_worth_of_time(context: FitContext, reading: Reading) -> float:
    """Return how many texts could be read in the time that this decision takes."""
    return _COST_OF_WIDTH * min(_count(context, reading), len(context.examples.labels))


def _count(context: FitContext, reading: Reading) -> int:
    if context.examples.dev_is_guessed:  # labels that were guessed in eight bits cannot show what those lose
        return 0
    return documents_to_compare_on(reading.mean_length(context.examples.labelled.texts))
