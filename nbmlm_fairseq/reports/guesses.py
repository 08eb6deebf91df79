"""The report's page for a classifier that has learned from names, and has no true labels to be scored on."""

from __future__ import annotations

from typing import Any

from nbmlm_fairseq.reports.held_out import FitReport, shortened


class GuessesReport(FitReport):
    template = "fit_guesses.html"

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
