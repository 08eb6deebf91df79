"""Write the Naive Bayes weight table of a data directory, ours or fairseq-preprocess's."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nbmlm_fairseq.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="the data directory")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="one label for each item of DIR/train.bin")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: DIR/nb_weights.tsv")
    options.add_overwrite(parser)
    options.add_naive_bayes(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.weights import make_weights

    out = make_weights(args.directory, args.labels, args.out, options.naive_bayes_changes(args), args.overwrite)
    print(f"Wrote {out}")
