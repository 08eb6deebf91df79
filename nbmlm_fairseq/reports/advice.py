"""Chooses the unlabelled texts that are most worth a label."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from nbmlm_fairseq.classifiers.fitting import Fitted
from nbmlm_fairseq.classifiers.review.wording import Wording
from nbmlm_fairseq.classifiers.sentence.fitting import MOST_UNLABELED
from nbmlm_fairseq.classifiers.sentence.regression import Standardizer
from nbmlm_fairseq.evaluation.confidence import most_useful_first

_LEAST_TEXTS = 300
_TEXTS_A_LABEL = 0.25  # that a transformer may read for this, beyond those that it has read in the fit


class ToLabel(NamedTuple):
    """The most useful text comes first."""

    rows: np.ndarray  # among the unlabelled texts
    probabilities: np.ndarray


def texts_to_label(fitted: Fitted, wording: Wording) -> ToLabel:
    examples = fitted.context.examples
    rows = _candidates(fitted)
    texts = [examples.unlabeled[row] for row in rows]
    classifier = fitted.classifier
    if reading := fitted.final_reading:  # it stands in for its encoder, and reads no text a second time
        features = reading.mean_features(texts)
        unit_rows = normalize(Standardizer.of(features)(features)[:, :-1])
        part: Any = classifier.parts["sentence"]
        classifier = replace(classifier, parts={**classifier.parts, "sentence": replace(part, encoder=reading)})
    else:
        unit_rows = wording.unit_rows(texts)
    probabilities, _ = classifier.probabilities(texts)
    order = most_useful_first(probabilities, unit_rows, classifier.thresholds)
    return ToLabel(rows[order], probabilities[order])


def _candidates(fitted: Fitted) -> np.ndarray:
    """Draw as many of the unlabelled texts as can be classified in a small share of the fit's time."""
    context = fitted.context
    texts = context.examples.unlabeled
    shuffled = np.random.default_rng(context.settings.seed).permutation(len(texts))
    rows = [row for row in shuffled if texts[row].strip()]
    count = MOST_UNLABELED
    if fitted.final_reading or "nb-mlm" in fitted.classifier.parts:
        count = int(np.clip(_TEXTS_A_LABEL * len(fitted.held_rows), _LEAST_TEXTS, MOST_UNLABELED))
    if reading := fitted.final_reading:
        already_read = [row for row in rows if reading.has_read(texts[row])]
        if len(already_read) > count:
            return np.array(already_read)
    return np.array(rows[:count], int)
