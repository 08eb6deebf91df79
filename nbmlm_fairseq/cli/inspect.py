"""Show what uniform masking and other schemes would hide, and whether the difference matters."""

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
from nbmlm_fairseq.masking.schemes import OWN_SCHEMES, SCHEMES, all_options, own_temperatures

if TYPE_CHECKING:
    from nbmlm_fairseq.workflows.inspect import Inspection

log = logging.getLogger(__name__)

_METAVARS = {int: "N", float: "X", str: "TEXT", Path: "FILE"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="a data directory of subwords")
    add(
        "--masking",
        type=options.listed(str),
        default="nb",
        metavar="SCHEMES",
        help=f"some of {', '.join(SCHEMES)} and {OWN_SCHEMES}, joined by commas (default: %(default)s)",
    )
    add("--temperature", type=float, metavar="T", help=f"default: the scheme's own ({own_temperatures()})")
    for option in all_options():
        default = "" if option.default is None else f" (default: {option.default})"
        add(option.flag, type=option.type, metavar=_METAVARS.get(option.type), help=option.help + default)
    add("--mask-whole-words", action="store_true", help="draw whole words, each by its highest score")
    add("--seed", type=options.at_least(0), default=1, metavar="N", help="default: %(default)s")
    add("--plot", type=Path, metavar="FILE", help="draw the tokens masked most, as .png, .svg or .pdf")
    add("--json", action="store_true", help="print the report as JSON")
    options.add_overwrite(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.inspect import inspect, plot_inspection

    if args.plot:
        check_destination(args.plot, args.overwrite)
    scheme_options = {option.name: getattr(args, option.name) for option in all_options()}
    report = inspect(args.directory, args.masking, args.temperature, scheme_options, args.mask_whole_words, args.seed)
    if args.plot:
        plot_inspection(report, args.plot, args.overwrite)
    print(json.dumps(asdict(report), indent=2) if args.json else _as_text(report))
    if report.warning:
        log.warning("%s", report.warning)


def _as_text(report: Inspection) -> str:
    columns = []
    for scheme in report.schemes:
        columns.append([scheme.title, *(f"{share:6.2%}  {token}" for token, share in scheme.top_tokens)])
    lines = []
    for verdict in report.verdicts.values():
        lines += [*textwrap.wrap(verdict, 100, break_on_hyphens=False), ""]
    lines.append("Tokens masked most, as a share of all targets")
    for row in zip_longest(*columns, fillvalue=""):
        lines.append("  " + "".join(f"{cell:<28}  " for cell in row).rstrip())

    lines += ["", "A document, with its targets in brackets"]
    for scheme in report.schemes:
        lines += textwrap.wrap(f"{scheme.name}: {scheme.example}", 100, initial_indent="  ", subsequent_indent="    ")

    lines += ["", "Share of a document's targets that repeat in the next epoch"]
    lines += [f"  {scheme.repeat:4.0%}  {scheme.title}" for scheme in report.schemes]
    return "\n".join(lines)
