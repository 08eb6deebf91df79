"""Score predictions against gold labels, and compare runs."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.tables import percent, table

_HEADLINE = ("accuracy", "error", "macro_f1")
_WIDEST_MATRIX = 20


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("predictions", type=Path, nargs="+", metavar="PREDICTIONS", help="from `nbmlm predict`, one file a run")
    add("--gold", required=True, metavar="SRC", help="the same documents, with their labels")
    add(
        "--against",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="PREDICTIONS",
        help="another method's runs",
    )
    add("--json", action="store_true", help="print the report as JSON")
    options.add_reading(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.evaluate import evaluate

    report = evaluate(args.predictions, args.gold, options.read_options(args), args.against)
    print(json.dumps(report, indent=2) if args.json else _as_text(report))


def _as_text(report: dict[str, Any]) -> str:
    from nbmlm_fairseq.evaluation.metrics import stars

    classes = report["classes"]
    lines = [_side(report), "By class"]
    rows = [
        (name, *(percent(row[key]) for key in ("precision", "recall", "f1")), row["support"])
        for name, row in classes.items()
    ]
    lines.append(table([("", "precision", "recall", "F1", "documents"), *rows]))
    if len(classes) <= _WIDEST_MATRIX:
        matrix = [(name, *row) for name, row in zip(classes, report["confusion"], strict=True)]
        lines += ["Confusion: gold in rows, predicted in columns", table([("", *classes), *matrix])]
    else:
        lines.append("The confusion matrix is too wide to show. It is in --json.")
    if "against" in report:
        p, this, other = report["mcnemar_p"], report["only_this_right"], report["only_against_right"]
        marks = f" {stars(p)}" if stars(p) else ", not significant"
        lines += ["", "Against " + _side(report["against"]), ""]
        lines.append(
            f"McNemar's test: {this:,} right only in the first, {other:,} only in the second; p = {p:.3g}{marks}"
        )
    return "\n".join(lines)


def _side(report: dict[str, Any]) -> str:
    low, high = map(percent, report["accuracy_interval"])
    median = f", the median of {len(report['runs'])} runs" if "mean" in report else ""
    rows = {run["file"]: run for run in report["runs"]} | {key: report[key] for key in ("mean", "deviation") if median}
    figures = [(name, *(percent(row[key]) for key in _HEADLINE)) for name, row in rows.items()]
    title = f"{report['median_run']}{median}: accuracy {percent(report['accuracy'])} (95% interval {low} to {high})"
    return f"{title} on {report['n']:,} documents\n" + table([("", "accuracy", "error", "macro-F1"), *figures])
