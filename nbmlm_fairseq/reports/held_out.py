"""What the report of any fit has: its held-out documents, its classes, and the texts to label next."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import fisher_exact

from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.corpus.labels import spelled_labels
from nbmlm_fairseq.corpus.splits import Split, full_id
from nbmlm_fairseq.evaluation.metrics import Figures
from nbmlm_fairseq.fit.finish import Fitted
from nbmlm_fairseq.reports.advice import texts_to_label
from nbmlm_fairseq.reports.wording import Wording

ROWS_SHOWN = 10
_NGRAMS_SHOWN = 8
_CHARACTERS_SHOWN = 700
_SIGNIFICANT_BELOW = 0.05


class FitReport:
    """What needs no held-out labels."""

    template: str
    held_out: Sequence[dict[str, Any]] = ()

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._examples = examples = fitted.context.examples
        self._kind = fitted.classifier.kind
        self._wording = Wording(examples)
        self.to_label = self._to_label()

    def page_values(self) -> dict[str, Any]:
        return {
            "method": "+".join(self._fitted.classifier.parts),
            "about": self._fitted.classifier.about,
            "exposure": str(Exposure.recorded_in(self._fitted.classifier.about)),
            "test": self._test(),
            "to_label": [{**one, "text": shortened(one["text"])} for one in self.to_label[:ROWS_SHOWN]],
            "candidates": len(self.to_label),
            "unlabeled": len(self._examples.unlabeled),
        }

    def _answer(self, probabilities: np.ndarray) -> dict[str, Any]:
        (predicted,) = spelled_labels(self._kind.chosen(probabilities[None]), self._examples.classes)
        return {"predicted": predicted, "confidence": float(self._kind.confidences(probabilities[None])[0])}

    def _to_label(self) -> list[dict[str, Any]]:
        examples = self._examples
        return [
            {
                "id": full_id(Split.UNLABELED, examples.unlabeled_ids[row]),
                "text": examples.unlabeled[row],
                **self._answer(probabilities),
            }
            for row, probabilities in zip(*texts_to_label(self._fitted, self._wording), strict=True)
        ]

    def _test(self) -> dict[str, Any] | None:
        """Return the test split's surest mistakes. They get no table, as no correction may come from them."""
        if self._fitted.test is None:
            return None
        split, probabilities = self._fitted.test
        scores = self._kind.scores(split.labels, probabilities)
        is_wrong = (self._kind.chosen(probabilities) != split.labels).reshape(scores.n, -1).any(axis=1)
        surest_first = np.argsort(-self._kind.confidences(probabilities), kind="stable")
        rows = surest_first[is_wrong[surest_first]][:ROWS_SHOWN]
        labels = spelled_labels(split.labels[rows], self._examples.classes)
        mistakes = [
            {"id": split.ids[row], "label": label, "text": shortened(split.texts[row])}
            | self._answer(probabilities[row])
            for row, label in zip(rows, labels, strict=True)
        ]
        return {
            "scores": scores,
            "wrong": int(is_wrong.sum()),
            "mistakes": mistakes,
        }


class HeldOutReport(FitReport):
    """A place is a position among the held-out documents, and a row is one among all labelled documents."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        examples, kind = self._examples, self._kind
        self._labels = fitted.held.labels
        self._probabilities = kind.probabilities(fitted.held_logits)
        self._predicted = kind.chosen(self._probabilities)
        self._scores = kind.scores(self._labels, self._probabilities)
        self._suspects_first = np.argsort(kind.likelihoods(self._labels, self._probabilities), kind="stable")
        self.held_out = [
            {**self._document(place), "text": examples.labelled.texts[fitted.held.rows[place]]}
            for place in self._suspects_first
        ]

    def page_values(self) -> dict[str, Any]:
        values = {**super().page_values(), "scores": self._scores, "classes": self._by_class()}
        if test := values["test"]:
            test["differs"] = differ_beyond_chance(self._scores, test["scores"])
        return values

    def _document(self, place: int) -> dict[str, Any]:
        (label,) = spelled_labels(self._labels[[place]], self._examples.classes)
        id_ = self._examples.labelled.ids[self._fitted.held.rows[place]]
        return {"id": id_, "label": label, **self._answer(self._probabilities[place])}

    def _text(self, place: int) -> str:
        return shortened(self._examples.labelled.texts[self._fitted.held.rows[place]])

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


def differ_beyond_chance(first: Figures, second: Figures) -> bool:
    """Compare the accuracies on two sets of documents, by Fisher's exact test."""
    rights = [round(scores.accuracy * scores.n) for scores in (first, second)]
    return fisher_exact([rights, [first.n - rights[0], second.n - rights[1]]]).pvalue < _SIGNIFICANT_BELOW


def shortened(text: str) -> str:
    text = unicodedata.normalize("NFC", text[: 2 * _CHARACTERS_SHOWN])
    return text if len(text) <= _CHARACTERS_SHOWN else text[:_CHARACTERS_SHOWN] + "…"
