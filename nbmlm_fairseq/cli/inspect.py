"""Show what uniform masking and another scheme would hide, and how much of it repeats."""

from __future__ import annotations

import json
import logging
import textwrap
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.files import check_destination

if TYPE_CHECKING:
    from nbmlm_fairseq.workflows.inspect import Inspection

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR")
    add("--masking", default="nb", metavar="SCHEME", help="nb, frequency, pmi or uniform (default: nb)")
    add("--temperature", type=float, metavar="T", help="default: the scheme's own, 0.4 for nb")
    add("--pmi-min-df", type=options.at_least(1), metavar="M", help="default: 10")
    add("--nb-weights", type=Path, metavar="FILE", help="default: DIR/nb_weights.tsv")
    add("--mask-whole-words", action="store_true")
    add("--seed", type=options.at_least(0), default=1, metavar="N", help="default: %(default)s")
    add("--plot", type=Path, metavar="FILE", help="draw the tokens masked most, as .png, .svg or .pdf")
    add("--json", action="store_true", help="print the report as JSON")
    options.add_overwrite(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.inspect import inspect

    if args.plot:
        check_destination(args.plot, args.overwrite)
    settings = args.temperature, args.nb_weights, args.mask_whole_words, args.seed, args.pmi_min_df
    report = inspect(args.directory, args.masking, *settings)
    if args.plot:
        from nbmlm_fairseq.workflows.plots import most_masked, save_figure

        save_figure(most_masked({report.title(s): s.top_tokens for s in report.schemes}), args.plot, args.overwrite)
    print(json.dumps(asdict(report), indent=2) if args.json else _as_text(report))
    if report.warning:
        log.warning("%s", report.warning)


def _as_text(report: Inspection) -> str:
    columns = [
        [report.title(scheme), *(f"{share:6.2%}  {token}" for token, share in scheme.top_tokens)]
        for scheme in report.schemes
    ]
    lines = ["Tokens masked most, as a share of all targets"]
    lines += ["  " + "".join(f"{cell:<30}" for cell in row).rstrip() for row in zip_longest(*columns, fillvalue="")]
    lines += ["", "A document, with its targets in brackets"]
    for scheme in report.schemes:
        lines += textwrap.wrap(f"{scheme.name}: {scheme.example}", 100, initial_indent="  ", subsequent_indent="    ")
    lines += ["", "Share of a document's targets that repeat in the next epoch"]
    lines += [f"  {scheme.repeat:4.0%}  {report.title(scheme)}" for scheme in report.schemes]
    return "\n".join(lines)
