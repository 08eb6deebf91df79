"""A learning curve. Fitting the whole classifier again would take too long, so a quick model stands in for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.classifiers.fitting import Fitted
from nbmlm_fairseq.classifiers.review.wording import Wording
from nbmlm_fairseq.classifiers.sentence.reading import Reading
from nbmlm_fairseq.classifiers.sentence.regression import Standardizer, fit_weights
from nbmlm_fairseq.classifiers.sentence.selection import in_stratified_order

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_ENOUGH_HELD_OUT = 2000  # documents; further folds are not used
_C = 10.0

Learner = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from the rows to learn from, it predicts the held-out ones


class LearningCurve(NamedTuple):
    model: str  # the stand-in, in words
    labels: list[int]
    accuracies: list[float]
    held_out: int


def learning_curve(fitted: Fitted, wording: Wording) -> LearningCurve:
    context = fitted.context
    examples = context.examples
    model = "Naive Bayes over words and pairs of words"
    learner: Learner = wording.naive_bayes
    reading = fitted.frozen_reading
    if reading and all(map(reading.has_read, examples.labelled.texts)):
        model = "a head on the frozen sentence encoder"
        learner = _head_learner(reading, fitted)

    generator = np.random.default_rng(context.settings.seed)
    least = len(examples.classes)
    shares = [share for share in _SHARES if share == 1 or share * len(context.folds[0].fit) >= least]
    right = np.zeros(len(shares))
    held_out = 0
    for fold in context.folds:
        if held_out >= _ENOUGH_HELD_OUT:
            break
        rows = in_stratified_order(fold.fit, examples.labels, generator)
        for place, share in enumerate(shares):
            right[place] += (learner(rows[: round(share * len(rows))], fold.held) == examples.labels[fold.held]).sum()
        held_out += len(fold.held)
    labels = [round(share * len(context.folds[0].fit)) for share in shares]
    return LearningCurve(model, labels, (right / held_out).tolist(), held_out)


def _head_learner(reading: Reading, fitted: Fitted) -> Learner:
    examples = fitted.context.examples
    features = reading.mean_features(examples.labelled.texts)
    rows = Standardizer.of(features)(features)

    def learner(fit: np.ndarray, held: np.ndarray) -> np.ndarray:
        targets = examples.labels[fit, None] == np.arange(len(examples.classes))
        return (rows[held] @ fit_weights(rows[fit], targets, np.ones(len(fit)), _C)).argmax(axis=1)

    return learner
