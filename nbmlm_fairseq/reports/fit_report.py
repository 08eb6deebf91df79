"""The folder of ``nbmlm fit --report``: a page on what the classifier gets wrong and why, and two tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.corpus.corrections import NEW_LABEL
from nbmlm_fairseq.evaluation.predictions import write_table
from nbmlm_fairseq.fit.finish import Fitted
from nbmlm_fairseq.reports.guesses import GuessesReport
from nbmlm_fairseq.reports.held_out import ROWS_SHOWN, FitReport, HeldOutReport
from nbmlm_fairseq.reports.one_label import OneLabelReport
from nbmlm_fairseq.reports.pages import render_page


def write_report(fitted: Fitted, folder: Path) -> None:
    """Write the report's files into a folder that exists."""
    report = _report_of(fitted)
    if report.held_out:
        _write_table(folder / "held_out.csv", ("id", "label", "predicted", "confidence", "text"), report.held_out)
    if report.to_label:
        _write_table(folder / "to_label.csv", ("id", "text", "predicted", "confidence"), report.to_label)
    (folder / "report.html").write_text(render_page(report.template, **report.page_values()), encoding="utf-8")


def _report_of(fitted: Fitted) -> FitReport:
    if fitted.context.examples.dev_is_guessed:
        return GuessesReport(fitted)
    fitted = fitted.without_lessons()
    return OneLabelReport(fitted) if fitted.classifier.kind.exclusive else SeveralLabelsReport(fitted)


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    """Write those columns, and an empty one in which people put their corrections."""
    spelled = ({**row, "confidence": "" if row["confidence"] is None else f"{row['confidence']:.8g}"} for row in rows)
    write_table(path, [*columns, NEW_LABEL], ([*(row[column] for column in columns), ""] for row in spelled))


class SeveralLabelsReport(HeldOutReport):
    template = "fit_several_labels.html"

    def page_values(self) -> dict[str, Any]:
        return {
            **super().page_values(),
            "thresholds": self._kind.thresholds,
            "commonest": self._examples.classes[self._examples.class_sizes.argmax()],
            "confusions": self._commonest_confusions(),
            "added": self._surest(self._predicted & ~self._labels, self._probabilities),
            "missed": self._surest(self._labels & ~self._predicted, 1 - self._probabilities),
        }

    def _commonest_confusions(self) -> list[tuple[str, str, int]]:
        """Count the documents in which one label was missed while another was wrongly given."""
        missed = sparse.csr_matrix(self._labels & ~self._predicted, dtype=int)
        added = sparse.csr_matrix(self._predicted & ~self._labels, dtype=int)
        pairs = (missed.T @ added).tocoo()
        classes = self._examples.classes
        commonest = np.argsort(-pairs.data, kind="stable")[:ROWS_SHOWN]
        return [(classes[pairs.row[pair]], classes[pairs.col[pair]], int(pairs.data[pair])) for pair in commonest]

    def _surest(self, is_mistake: np.ndarray, sureness: np.ndarray) -> list[dict[str, Any]]:
        """Return the surest of some mistakes. Both matrices are documents x labels."""
        places, labels = np.nonzero(is_mistake)
        surest = np.argsort(-sureness[places, labels], kind="stable")[:ROWS_SHOWN]
        return [
            {
                **self._document(place),
                "text": self._text(place),
                "mistaken": self._examples.classes[label],
                "probability": float(self._probabilities[place, label]),
            }
            for place, label in zip(places[surest], labels[surest], strict=True)
        ]
