"""The folder of ``nbmlm fit --report``: a page on what the classifier gets wrong and why, and two tables."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nbmlm_fairseq.evaluation.predictions import as_cells
from nbmlm_fairseq.fit.finish import Fitted
from nbmlm_fairseq.reports.one_label import OneLabelReport
from nbmlm_fairseq.reports.pages import render_page
from nbmlm_fairseq.reports.several_labels import SeveralLabelsReport


def write_report(fitted: Fitted, folder: Path) -> None:
    """Write the report's files into a folder that exists."""
    fitted = fitted.without_lessons()
    report = OneLabelReport(fitted) if fitted.classifier.kind.exclusive else SeveralLabelsReport(fitted)
    _write_table(folder / "held_out.csv", ("id", "label", "predicted", "confidence"), report.held_out)
    if report.to_label:
        _write_table(folder / "to_label.csv", ("id", "text", "predicted", "confidence"), report.to_label)
    (folder / "report.html").write_text(render_page(report.template, **report.page_values()), encoding="utf-8")


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in rows:
            spelled = {**row, "confidence": f"{row['confidence']:.8g}"}
            writer.writerow(as_cells([spelled[column] for column in columns]))
