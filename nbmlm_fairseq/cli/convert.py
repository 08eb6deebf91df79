"""Export a fitted model to ONNX or Transformers, or convert between fairseq's checkpoints and Transformers."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nbmlm_fairseq.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        help="a hub name, a Transformers folder, a checkpoint, or a model from `fit`",
    )
    add("dest", type=Path, metavar="DEST", help="a checkpoint if it ends in .pt, else a folder")
    add("--onnx", action="store_true", help="write a classifier as model.onnx, tokenizer.json and config.json")
    add("--only", metavar="PART", help="export one encoder of a model with several parts: sentence or nb-mlm")
    add("--data", type=Path, metavar="DIR", help="the data directory of a checkpoint from stock fairseq")
    add("--tokenizer", metavar="NAME_OR_PATH", help="the tokenizer behind a fairseq-preprocess directory")
    options.add_overwrite(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.convert import convert

    convert(args.source, args.dest, args.data, args.tokenizer, args.overwrite, args.onnx, args.only)
    print(f"Wrote {args.dest}")
