"""Write the document vectors of any texts."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nbmlm_fairseq.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a folder from `nbmlm fit`, or a checkpoint")
    parser.add_argument("source", metavar="SRC", help="the texts; - reads standard input")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz", help="gets the arrays ids and vectors")
    options.add_overwrite(parser)
    options.add_reading(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.embed import embed

    rows, dimensions = embed(args.model, args.source, options.read_options(args), args.out, args.overwrite)
    print(f"Wrote {args.out}: {rows:,} vectors of {dimensions} dimensions")
