"""Score predictions against gold labels, and compare runs."""

from __future__ import annotations

import json
import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.tables import FIGURES, percent, table

_MOST_CLASSES_IN_MATRIX = 60  # no terminal has room for more
_SIZE_WITHOUT_A_TERMINAL = (120, 24)
_CONFUSIONS_SHOWN = 15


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
        help="the predictions of another method or an earlier model, to compare with by class and by McNemar's test",
    )
    add(
        "--changes", type=Path, metavar="FILE", help="with --against, write a CSV of the documents whose answer changed"
    )
    add("--json", action="store_true", help="print the report as JSON")
    options.add_overwrite(parser)
    options.add_reading(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.evaluate import evaluate

    read_options = options.read_options(args)
    report = evaluate(args.predictions, args.gold, read_options, args.against, args.changes, args.overwrite)
    print(json.dumps(report, indent=2) if args.json else _as_text(report))


def _as_text(report: dict[str, Any]) -> str:
    lines = [_runs(report), "By class", _by_class(report)]
    if "confusion" in report:
        lines.append(_confusion(report))
    else:
        lines.append("For the accuracy, a document is right only if all of its labels are.")
    if "against" in report:
        lines += ["", f"Against {_runs(report['against'])}", "", _class_changes(report), "", _mcnemar(report)]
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
    left_open = report.get("left_open")
    rows = [["", "precision", "recall", "F1", "documents", *(["and left open"] if left_open else [])]]
    for name, figures in report["classes"].items():
        precision, recall, f1 = (percent(figures[key]) for key in ("precision", "recall", "f1"))
        rows.append([name, precision, recall, f1, figures["support"], *([left_open[name]] if left_open else [])])
    return table(rows)


def _confusion(report: dict[str, Any]) -> str:
    classes = list(report["classes"])
    if len(classes) <= _MOST_CLASSES_IN_MATRIX:
        rows = [(name, *counts) for name, counts in zip(classes, report["confusion"], strict=True)]
        matrix = table([("", *classes), *rows])
        if max(map(len, matrix.splitlines())) <= shutil.get_terminal_size(_SIZE_WITHOUT_A_TERMINAL).columns:
            return f"Confusion: gold in rows, predicted in columns\n{matrix}"
    return _commonest_confusions(classes, report["confusion"])


def _commonest_confusions(classes: list[str], confusion: list[list[int]]) -> str:
    pairs = [
        (gold, predicted, count)
        for gold, counts in zip(classes, confusion, strict=True)
        for predicted, count in zip(classes, counts, strict=True)
        if count and predicted != gold
    ]
    if not pairs:
        return "No class was taken for another."
    pairs.sort(key=lambda pair: -pair[2])
    rows = table([("gold", "taken for", "documents"), *pairs[:_CONFUSIONS_SHOWN]], names=2)
    return f"The commonest confusions. The whole matrix is too wide to show, and is in --json\n{rows}"


def _class_changes(report: dict[str, Any]) -> str:
    rows = [["", "F1 before", "after", "change", "fixed", "broken"]]
    for name, change in sorted(report["class_changes"].items(), key=lambda item: item[1]["f1"]):
        before, after = (percent(run["classes"][name]["f1"]) for run in (report["against"], report))
        rows.append([name, before, after, f"{100 * change['f1']:+.2f}", change["fixed"], change["broken"]])
    title = f"From {report['against']['median_run']} to {report['median_run']}, {report['changed']:,} answers changed"
    return f"{title}. By class, the worst change first\n{table(rows)}"


def _mcnemar(report: dict[str, Any]) -> str:
    from nbmlm_fairseq.evaluation.metrics import stars

    p_value = report["mcnemar_p"]
    verdict = f" {stars(p_value)}" if stars(p_value) else ", not significant"
    return (
        f"McNemar's test: {report['only_this_right']:,} right only in the first, "
        f"{report['only_against_right']:,} only in the second; p = {p_value:.3g}{verdict}"
    )
