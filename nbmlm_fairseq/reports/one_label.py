"""The report's page for a classifier that gives each text one class."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.evaluation.metrics import Scores
from nbmlm_fairseq.reports import plots
from nbmlm_fairseq.reports.advice import learning_curve
from nbmlm_fairseq.reports.held_out import ROWS_SHOWN, HeldOutReport
from nbmlm_fairseq.reports.pages import embedded
from nbmlm_fairseq.tokens.words import word_spans

_TARGETS = (0.9, 0.95, 0.99)
_MOST_CLASSES_IN_MATRIX = 100
_WORDS_MARKED = 4  # to each side
_LEAST_LEANING = 0.75  # one occurrence in another text gives less
_SUSPECT_BELOW = 0.1  # the probability of a document's own label
_LEAST_ANSWERED = 20  # documents; an accuracy on fewer says nothing


class Coverage(NamedTuple):
    """What comes of answering only at or above a confidence. Each field is a number, or an array for a whole curve."""

    threshold: Any
    answered: Any  # a share of the documents
    accuracy: Any  # on those


def coverage_curve(probabilities: np.ndarray, labels: np.ndarray) -> Coverage:
    """Return a point for each distinct confidence, from the highest down."""
    confidences = probabilities.max(axis=1)
    surest_first = np.argsort(-confidences, kind="stable")
    confidences = confidences[surest_first]
    counts = np.arange(1, len(labels) + 1)
    accuracies = np.cumsum((probabilities.argmax(axis=1) == labels)[surest_first]) / counts
    is_last_of_its_value = np.append(confidences[1:] < confidences[:-1], True)
    points = is_last_of_its_value & (counts >= min(_LEAST_ANSWERED, len(labels)))
    return Coverage(confidences[points], counts[points] / len(labels), accuracies[points])


def threshold_for(curve: Coverage, accuracy: float) -> Coverage | None:
    """Return the point that answers most while it reaches that accuracy, or None if none does."""
    reaching = np.flatnonzero(curve.accuracy >= accuracy)
    return Coverage(*(float(values[reaching[-1]]) for values in curve)) if len(reaching) else None


class OneLabelReport(HeldOutReport):
    template = "fit.html"
    _scores: Scores

    def page_values(self) -> dict[str, Any]:
        classes = self._examples.classes
        commonest = self._examples.class_sizes.argmax()
        is_shown = len(classes) <= _MOST_CLASSES_IN_MATRIX
        return {
            **super().page_values(),
            "interval": self._scores.accuracy_interval(),
            "majority": {"name": classes[commonest], "accuracy": (self._labels == commonest).mean()},
            "confusion": self._scores.confusion.tolist() if is_shown else None,
            "confusions": self._commonest_confusions(),
            "mistakes": self._surest_mistakes(),
            "suspects": self._suspects(),
            "coverage": self._coverage(),
            "curve": self._learning_curve(),
        }

    def _commonest_confusions(self) -> list[tuple[str, str, int]]:
        is_wrong = self._predicted != self._labels
        pairs, counts = np.unique([self._labels[is_wrong], self._predicted[is_wrong]], axis=1, return_counts=True)
        classes = self._examples.classes
        commonest = np.argsort(-counts, kind="stable")[:ROWS_SHOWN]
        return [(classes[pairs[0, pair]], classes[pairs[1, pair]], int(counts[pair])) for pair in commonest]

    def _surest_mistakes(self) -> list[dict[str, Any]]:
        surest_first = np.argsort(-self._probabilities.max(axis=1), kind="stable")
        mistakes = surest_first[(self._predicted != self._labels)[surest_first]][:ROWS_SHOWN]
        shown = []
        for place in mistakes:
            leanings = self._wording.leanings(self._fitted.held.rows[place], self._predicted[place])
            shown.append({**self._document(place), "pieces": _marked(self._text(place), leanings)})
        return shown

    def _suspects(self) -> dict[str, Any]:
        of_own_label = self._kind.likelihoods(self._labels, self._probabilities)
        is_suspect = (of_own_label < _SUSPECT_BELOW) & (self._probabilities.max(axis=1) > 0.5)
        places = self._suspects_first[is_suspect[self._suspects_first]]
        shown = [{**self._document(place), "text": self._text(place)} for place in places[:ROWS_SHOWN]]
        return {"count": len(places), "below": _SUSPECT_BELOW, "shown": shown}

    def _coverage(self) -> dict[str, Any]:
        curve = coverage_curve(self._probabilities, self._labels)
        points = {target: threshold_for(curve, target) for target in _TARGETS}
        marks = [(point.answered, point.accuracy) for point in points.values() if point]
        return {
            "points": points,
            "picture": embedded(plots.accuracy_by_coverage(curve.answered, curve.accuracy, marks)),
        }

    def _learning_curve(self) -> dict[str, Any] | None:
        curve = learning_curve(self._fitted, self._wording)
        if len(curve.labels) < 2:
            return None
        picture = embedded(plots.accuracy_by_labels(curve.labels, curve.accuracies, curve.held_out))
        return {**curve._asdict(), "gain": 100 * (curve.accuracies[-1] - curve.accuracies[-2]), "picture": picture}


def _marked(text: str, leanings: dict[str, float]) -> list[tuple[str, str]]:
    """Cut a text into pieces, each with the side that it leans to most: "predicted", "label", or "" for neither."""
    spans = word_spans(text)
    words = sorted({word for word, _, _ in spans if word in leanings}, key=lambda word: (leanings[word], word))
    sides = {word: "label" for word in words[:_WORDS_MARKED] if leanings[word] < -_LEAST_LEANING}
    sides |= {word: "predicted" for word in words[-_WORDS_MARKED:] if leanings[word] > _LEAST_LEANING}
    pieces = []
    position = 0
    for word, start, end in spans:
        if word in sides:
            pieces += [(text[position:start], ""), (text[start:end], sides[word])]
            position = end
    return [*pieces, (text[position:], "")]
