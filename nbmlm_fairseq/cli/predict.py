"""Classify texts, and write a CSV with each one's id, its label and the probability of each class."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nbmlm_fairseq.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a folder from `nbmlm fit`, or a fine-tuned checkpoint")
    add("source", metavar="SRC", help="the texts; - reads standard input")
    add("--out", type=Path, metavar="FILE", help="default: standard output")
    add("--data", type=Path, metavar="DIR", help="the data directory of a checkpoint from stock sentence_prediction")
    add("--keep-columns", action="store_true", help="put the source's own columns first")
    add(
        "--min-confidence",
        type=options.probability,
        metavar="P",
        help="add the column confidence, and leave the label empty where that is below P",
    )
    add(
        "--explain",
        type=options.at_least(1),
        default=0,
        metavar="K",
        help="add the column because, with the K words that moved the decision most",
    )
    options.add_overwrite(parser)
    options.add_reading(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.predict import Extras, predict

    out = None if str(args.out) == "-" else args.out
    extras = Extras(args.keep_columns, args.min_confidence, args.explain)
    predict(args.model, args.source, options.read_options(args), out, args.data, args.overwrite, extras)
