"""The report's page for a classifier that has learned from names, and has no true labels to be scored on."""

from __future__ import annotations

from typing import Any

from nbmlm_fairseq.corpus.splits import Split, full_id
from nbmlm_fairseq.fit.finish import Fitted
from nbmlm_fairseq.reports.held_out import FitReport, shortened


class GuessesReport(FitReport):
    template = "fit_guesses.html"

    def __init__(self, fitted: Fitted) -> None:
        """List any true labels, so that they can be corrected. The model has learned them, so it is not asked."""
        super().__init__(fitted)
        examples = self._examples
        self.held_out = [
            {"id": id_, "label": examples.classes[label], "predicted": "", "confidence": None, "text": text}
            for id_, text, label in zip(*examples.labelled, examples.labels, strict=True)
            if id_.startswith((full_id(Split.TRAIN, ""), full_id(Split.UNLABELED, "")))
        ]

    def page_values(self) -> dict[str, Any]:
        examples = self._examples
        sketches = examples.lessons.sketches if examples.lessons else []
        classes = [
            {
                "name": name,
                "share": sketch.share,
                "words": sketch.words,
                "surest": [shortened(examples.unlabeled[row]) for row in sketch.surest],
            }
            for name, sketch in zip(examples.classes, sketches, strict=False)
        ]
        return {**super().page_values(), "classes": sorted(classes, key=lambda one: -one["share"])}
