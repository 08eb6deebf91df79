"""What more labels would do: which unlabelled texts are most worth one, and a learning curve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from nbmlm_fairseq.evaluation.kinds import OneLabel
from nbmlm_fairseq.fit.finish import Fitted
from nbmlm_fairseq.linear.dense import DenseRegression
from nbmlm_fairseq.parts.frozen.part import MOST_UNLABELED, FrozenPart
from nbmlm_fairseq.parts.frozen.reading import Reading, in_stratified_order
from nbmlm_fairseq.reports.wording import Wording
from nbmlm_fairseq.tokens.copies import originals

_VARIED = 500  # so many texts are ordered for variety, and the rest by their doubt alone
_LEAST_TEXTS = 300
_TEXTS_A_LABEL = 0.25  # that a transformer may read for this, beyond those that it has read in the fit

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_ENOUGH_HELD_OUT = 2000  # documents; further folds are not used
_C = 10.0

Learner = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from the rows to learn from, it predicts the held-out ones


class ToLabel(NamedTuple):
    """The most useful text comes first."""

    rows: np.ndarray  # among the unlabelled texts
    probabilities: np.ndarray


def texts_to_label(fitted: Fitted, wording: Wording) -> ToLabel:
    examples = fitted.context.examples
    rows = _candidates(fitted)
    if not len(rows):
        return ToLabel(rows, np.empty((0, len(examples.classes))))
    texts = [examples.unlabeled[row] for row in rows]
    classifier = fitted.classifier
    if frozen := _frozen_parts(fitted):
        features = frozen[0].reading.mean_features(texts)
        unit_rows = normalize(frozen[0].reading.standardizer(features)(features))
        parts: dict[str, Any] = dict(classifier.parts)
        for part in frozen:  # a reading stands in for its encoder, and reads no text a second time
            parts[part.name] = replace(parts[part.name], encoder=part.reading)
        classifier = replace(classifier, parts=parts)
    else:
        unit_rows = wording.unit_rows(texts)
    probabilities, _ = classifier.probabilities(texts)
    order = most_useful_first(classifier.kind.doubts(probabilities), unit_rows)
    return ToLabel(rows[order], probabilities[order])


def _candidates(fitted: Fitted) -> np.ndarray:
    """Draw as many of the unlabelled texts as can be classified in a small share of the fit's time."""
    context = fitted.context
    texts = context.examples.unlabeled
    shuffled = np.random.default_rng(context.settings.seed).permutation(len(texts))
    is_of_test = _are_test_texts(fitted)  # whoever labelled those would train on them next week
    rows = [row for row in shuffled if texts[row].strip() and not is_of_test[row]]
    count = MOST_UNLABELED
    frozen = _frozen_parts(fitted)
    if frozen or "nb-mlm" in fitted.classifier.parts:
        count = int(np.clip(_TEXTS_A_LABEL * len(fitted.held.rows), _LEAST_TEXTS, MOST_UNLABELED))
    if frozen:
        already_read = [row for row in rows if all(part.reading.has_read(texts[row]) for part in frozen)]
        if len(already_read) > count:
            return np.array(already_read)
    return np.array(rows[:count], int)


def _are_test_texts(fitted: Fitted) -> np.ndarray:
    """Mark the unlabelled texts that are near-copies of a test text."""
    examples = fitted.context.examples
    if fitted.test is None:
        return np.zeros(len(examples.unlabeled), bool)
    test_texts = fitted.test.split.texts
    words = examples.indexer.encode([*test_texts, *examples.unlabeled])
    return originals(words, examples.indexer.words)[len(test_texts) :] < len(test_texts)


def _frozen_parts(fitted: Fitted) -> list[FrozenPart]:
    return [part for part in fitted.parts.values() if isinstance(part, FrozenPart)]


def most_useful_first(doubts: np.ndarray, unit_rows: Any) -> np.ndarray:
    """Order unlabelled texts so that the first are both unsure and unlike each other.

    ``unit_rows`` are their features, of length 1, dense or sparse. Each text that is chosen lowers the worth of those
    that resemble it.
    """
    resemblance = np.zeros(len(doubts))  # to the most similar text that has been chosen
    is_left = np.ones(len(doubts), bool)
    chosen = []
    for _ in range(min(_VARIED, len(doubts))):
        row = int(np.where(is_left, doubts * (1 - resemblance), -np.inf).argmax())
        chosen.append(row)
        is_left[row] = False
        own = unit_rows[[row]].toarray()[0] if sparse.issparse(unit_rows) else unit_rows[row]
        resemblance = np.maximum(resemblance, unit_rows @ own)
    rest = np.flatnonzero(is_left)
    return np.concatenate([np.array(chosen, int), rest[np.argsort(-doubts[rest], kind="stable")]])


class LearningCurve(NamedTuple):
    model: str  # the stand-in, in words
    labels: list[int]
    accuracies: list[float]
    held_out: int


def learning_curve(fitted: Fitted, wording: Wording) -> LearningCurve:
    """Fitting the whole classifier again would take too long, so a quick model stands in for it."""
    context = fitted.context
    examples = context.examples
    model = "Naive Bayes over words and pairs of words"
    learner: Learner = wording.naive_bayes
    frozen = next(iter(_frozen_parts(fitted)), None)
    if frozen and all(map(frozen.frozen_reading.has_read, examples.labelled.texts)):
        model = f"a head on the frozen {frozen.reading.kind.title}"
        learner = _head_learner(frozen.frozen_reading, fitted)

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
    kind = OneLabel(len(examples.classes))
    features = reading.mean_features(examples.labelled.texts)
    rows = reading.standardizer(features)(features)

    def learner(fit: np.ndarray, held: np.ndarray) -> np.ndarray:
        head = DenseRegression(rows[fit], kind).fit(kind.marks(examples.labels[fit]), np.ones(len(fit)), _C)
        return head.logits(rows[held]).argmax(axis=1)

    return learner
