"""Convert a RoBERTa-family model to a fairseq checkpoint, or a checkpoint or a fitted model to Transformers."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nbmlm_fairseq.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        help="a hub name, a Transformers folder, a checkpoint, or a model from `fit --method nb-mlm`",
    )
    add("dest", type=Path, metavar="DEST", help="a checkpoint if it ends in .pt, else a Transformers folder")
    add("--data", type=Path, metavar="DIR", help="the data directory of a checkpoint from stock fairseq")
    add("--tokenizer", metavar="NAME_OR_PATH", help="the tokenizer behind a fairseq-preprocess directory")
    options.add_overwrite(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.convert import convert

    convert(args.source, args.dest, args.data, args.tokenizer, args.overwrite)
    print(f"Wrote {args.dest}")
