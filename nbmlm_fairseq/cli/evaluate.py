"""Score predictions against gold labels, and compare runs."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.tables import FIGURES, percent, table

_MOST_CLASSES_IN_MATRIX = 20


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("predictions", type=Path, nargs="+", metavar="PREDICTIONS", help="files from `nbmlm predict`, one a run")
    add("--gold", required=True, metavar="SRC", help="the same documents, with their labels")
    add(
        "--against",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="PREDICTIONS",
        help="the predictions of another method, to compare with by McNemar's test",
    )
    add("--json", action="store_true", help="print the report as JSON")
    options.add_reading(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.evaluate import evaluate

    report = evaluate(args.predictions, args.gold, options.read_options(args), args.against)
    print(json.dumps(report, indent=2) if args.json else _as_text(report))


def _as_text(report: dict[str, Any]) -> str:
    lines = [_runs(report), "By class", _by_class(report)]
    if "confusion" in report:
        lines.append(_confusion(report))
    else:
        lines.append("For the accuracy, a document is right only if all of its labels are.")
    if "against" in report:
        lines += ["", f"Against {_runs(report['against'])}", "", _mcnemar(report)]
    return "\n".join(lines)


def _runs(report: dict[str, Any]) -> str:
    """Spell the accuracy of one method's median run, above a table of all its runs."""
    title = report["median_run"]
    figures_by_row = {run["file"]: run for run in report["runs"]}
    if len(report["runs"]) > 1:
        title += f", the median of {len(report['runs'])} runs"
        figures_by_row["mean"] = report["mean"]
        figures_by_row["deviation"] = report["deviation"]
    low, high = map(percent, report["accuracy_interval"])
    title += f": accuracy {percent(report['accuracy'])} (95% interval {low} to {high}) on {report['n']:,} documents"
    if report["answered"] < 1:
        title += f", which are the {percent(report['answered'])}% that were answered"

    keys = [key for key in FIGURES if key in report]
    rows = [("", *(FIGURES[key] for key in keys))]
    for name, figures in figures_by_row.items():
        rows.append((name, *(percent(figures[key]) for key in keys)))
    return f"{title}\n{table(rows)}"


def _by_class(report: dict[str, Any]) -> str:
    rows = [("", "precision", "recall", "F1", "documents")]
    for name, figures in report["classes"].items():
        precision, recall, f1 = (percent(figures[key]) for key in ("precision", "recall", "f1"))
        rows.append((name, precision, recall, f1, figures["support"]))
    return table(rows)


def _confusion(report: dict[str, Any]) -> str:
    classes = list(report["classes"])
    if len(classes) > _MOST_CLASSES_IN_MATRIX:
        return "The confusion matrix is too wide to show. It is in --json."
    rows = [(name, *counts) for name, counts in zip(classes, report["confusion"], strict=True)]
    return "Confusion: gold in rows, predicted in columns\n" + table([("", *classes), *rows])


def _mcnemar(report: dict[str, Any]) -> str:
    from nbmlm_fairseq.evaluation.metrics import stars

    p_value = report["mcnemar_p"]
    verdict = f" {stars(p_value)}" if stars(p_value) else ", not significant"
    return (
        f"McNemar's test: {report['only_this_right']:,} right only in the first, "
        f"{report['only_against_right']:,} only in the second; p = {p_value:.3g}{verdict}"
    )
