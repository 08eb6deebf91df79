"""The folder of ``nbmlm fit --report``: a page on what the classifier gets wrong and why, and two tables."""

from __future__ import annotations

import csv
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from nbmlm_fairseq.classifiers.examples import id_in_source
from nbmlm_fairseq.classifiers.fitting import Fitted
from nbmlm_fairseq.classifiers.review.curve import learning_curve
from nbmlm_fairseq.classifiers.review.next_labels import texts_to_label
from nbmlm_fairseq.classifiers.review.wording import Wording
from nbmlm_fairseq.evaluation.confidence import coverage_curve, likeliest_wrong_first, threshold_for
from nbmlm_fairseq.evaluation.metrics import Scores
from nbmlm_fairseq.evaluation.predictions import as_cells
from nbmlm_fairseq.reports import plots
from nbmlm_fairseq.reports.pages import embedded, render_page
from nbmlm_fairseq.tokens.words import word_spans

_TARGETS = (0.9, 0.95, 0.99)
_ROWS_SHOWN = 10
_NGRAMS_SHOWN = 8
_CHARACTERS_SHOWN = 700
_MOST_CLASSES_IN_MATRIX = 100
_WORDS_MARKED = 4  # to each side
_LEAST_LEANING = 0.75  # one occurrence in another text gives less
_SUSPECT_BELOW = 0.1  # the probability of a document's own label


def write_report(fitted: Fitted, folder: Path) -> None:
    """Write the report's files into a folder that exists."""
    report = _Report(fitted)
    _write_table(folder / "held_out.csv", ("id", "label", "predicted", "confidence"), report.held_out)
    if report.to_label:
        _write_table(folder / "to_label.csv", ("id", "text", "predicted", "confidence"), report.to_label)
    (folder / "report.html").write_text(render_page("fit.html", **report.page_values()), encoding="utf-8")


class _Report:
    """A place is a position among the held-out documents, and a row is one among all labelled documents."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._examples = examples = fitted.context.examples
        self._wording = Wording(examples)
        self._labels = examples.labels[fitted.held_rows]
        self._probabilities = softmax(fitted.held_logits, axis=1)
        self._predicted = self._probabilities.argmax(axis=1)
        self._scores = Scores.of(self._labels, self._predicted, len(examples.classes))
        self._suspects_first = likeliest_wrong_first(self._probabilities, self._labels)
        self.held_out = [self._document(place) for place in self._suspects_first]
        self.to_label = self._to_label() if any(text.strip() for text in examples.unlabeled) else []

    def page_values(self) -> dict[str, Any]:
        classes = self._examples.classes
        commonest = np.bincount(self._examples.labels).argmax()
        is_shown = len(classes) <= _MOST_CLASSES_IN_MATRIX
        return {
            "method": "+".join(self._fitted.classifier.parts),
            "about": self._fitted.classifier.about,
            "scores": self._scores,
            "interval": self._scores.accuracy_interval(),
            "majority": {"name": classes[commonest], "accuracy": (self._labels == commonest).mean()},
            "classes": self._by_class(),
            "confusion": self._scores.confusion.tolist() if is_shown else None,
            "confusions": self._commonest_confusions(),
            "mistakes": self._surest_mistakes(),
            "suspects": self._suspects(),
            "coverage": self._coverage(),
            "curve": self._learning_curve(),
            "to_label": [{**one, "text": _shortened(one["text"])} for one in self.to_label[:_ROWS_SHOWN]],
            "candidates": len(self.to_label),
            "unlabeled": len(self._examples.unlabeled),
        }

    def _document(self, place: int) -> dict[str, Any]:
        classes = self._examples.classes
        return {
            "id": id_in_source(self._examples.labelled.ids[self._fitted.held_rows[place]]),
            "label": classes[self._labels[place]],
            "predicted": classes[self._predicted[place]],
            "confidence": float(self._probabilities[place].max()),
        }

    def _text(self, place: int) -> str:
        return _shortened(self._examples.labelled.texts[self._fitted.held_rows[place]])

    def _to_label(self) -> list[dict[str, Any]]:
        examples = self._examples
        return [
            {
                "id": examples.unlabeled_ids[row],
                "text": examples.unlabeled[row],
                "predicted": examples.classes[probabilities.argmax()],
                "confidence": float(probabilities.max()),
            }
            for row, probabilities in zip(*texts_to_label(self._fitted, self._wording), strict=True)
        ]

    def _by_class(self) -> list[dict[str, Any]]:
        scores = self._scores
        figures = zip(self._examples.classes, scores.precision, scores.recall, scores.f1, scores.support, strict=True)
        return [
            {
                "name": name,
                "figures": (precision, recall, f1),
                "documents": int(support),
                "ngrams": self._wording.typical_ngrams(label, _NGRAMS_SHOWN),
            }
            for label, (name, precision, recall, f1, support) in enumerate(figures)
        ]

    def _commonest_confusions(self) -> list[tuple[str, str, int]]:
        is_wrong = self._predicted != self._labels
        pairs, counts = np.unique([self._labels[is_wrong], self._predicted[is_wrong]], axis=1, return_counts=True)
        classes = self._examples.classes
        commonest = np.argsort(-counts, kind="stable")[:_ROWS_SHOWN]
        return [(classes[pairs[0, pair]], classes[pairs[1, pair]], int(counts[pair])) for pair in commonest]

    def _surest_mistakes(self) -> list[dict[str, Any]]:
        surest_first = np.argsort(-self._probabilities.max(axis=1), kind="stable")
        mistakes = surest_first[(self._predicted != self._labels)[surest_first]][:_ROWS_SHOWN]
        shown = []
        for place in mistakes:
            leanings = self._wording.leanings(self._fitted.held_rows[place], self._predicted[place])
            shown.append({**self._document(place), "pieces": _marked(self._text(place), leanings)})
        return shown

    def _suspects(self) -> dict[str, Any]:
        of_own_label = self._probabilities[np.arange(len(self._labels)), self._labels]
        is_suspect = (of_own_label < _SUSPECT_BELOW) & (self._probabilities.max(axis=1) > 0.5)
        places = self._suspects_first[is_suspect[self._suspects_first]]
        shown = [{**self._document(place), "text": self._text(place)} for place in places[:_ROWS_SHOWN]]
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


def _shortened(text: str) -> str:
    text = unicodedata.normalize("NFC", text[: 2 * _CHARACTERS_SHOWN])
    return text if len(text) <= _CHARACTERS_SHOWN else text[:_CHARACTERS_SHOWN] + "…"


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


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in rows:
            spelled = {**row, "confidence": f"{row['confidence']:.8g}"}
            writer.writerow(as_cells([spelled[column] for column in columns]))
