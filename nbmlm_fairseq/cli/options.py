"""Flags that several commands share."""

from __future__ import annotations

import sys
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import ReadOptions

if TYPE_CHECKING:
    from nbmlm_fairseq.workflows.selection import Selection
    from nbmlm_fairseq.workflows.staging import Sources


class _Last(Action):
    """Of a flag that is given twice the last counts, which lets a recipe's be overridden. But no source goes unsaid."""

    def __call__(self, parser: ArgumentParser, args: Namespace, value: Any, flag: str | None = None) -> None:
        if getattr(args, self.dest) not in (None, value):
            print(f"warning: {flag} takes one source, so {getattr(args, self.dest)} is not read", file=sys.stderr)
        setattr(args, self.dest, value)


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"give a whole number of {least} or more, not {text!r}")
        return int(text)

    return whole_number


def positive(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"give a number above zero, not {text!r}")


def listed(kind: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    """Values with commas between them."""
    return lambda text: tuple(dict.fromkeys(kind(part.strip()) for part in text.split(",")))


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the destination if it exists")


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading tables (a COLUMN is a name or a 1-based number)").add_argument
    add("--text-column", action="append", default=[], metavar="COLUMN", help="repeat it to join a title and a body")
    add("--label-column", metavar="COLUMN")
    add("--id-column", metavar="COLUMN", help="default: the row number, or the path inside a folder")
    add("--encoding", metavar="NAME", help="default: UTF-8, else Windows-1252")
    add("--header", choices=("yes", "no"), help="whether the first row holds names (default: a guess)")
    add("--quotes", choices=("double", "single", "none"), help="what encloses a field (default: a guess)")
    add(
        "--skip-unlabeled",
        action="store_true",
        help="leave out, and count, rows that should have a label and have none",
    )


def read_options(args: Namespace) -> ReadOptions:
    header = None if args.header is None else args.header == "yes"
    columns = tuple(args.text_column), args.label_column, args.id_column
    return ReadOptions(*columns, args.encoding, header, skip_unlabeled=args.skip_unlabeled, quotes=args.quotes)


def add_data(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument
    source = partial(add, action=_Last, metavar="SRC")
    source("--train", required=True, help="labelled texts: a table, class folders, or .texts and .labels")
    source("--valid", help="default: a fifth of --train, at most 10,000; fit cross-validates small sets")
    source("--test")
    add("--unlabeled", nargs="+", action="extend", default=[], metavar="SRC", help="more texts; labels are ignored")
    add("--adapt-on", metavar="SPLITS", help="some of train,valid,test,unlabeled (default: train,unlabeled)")
    add("--seed", type=at_least(0), default=1, metavar="N", help="default: %(default)s")
    add("--strip-html", action="store_true", help="turn tags into spaces, and decode entities")
    add("--unescape", action="store_true", help=r"read \n, \t and \" as the characters, as Yelp's CSV needs")
    add("--compose-accents", action="store_true", help="join letters and their accents (NFC), as subwords expect")
    add_reading(parser)


def sources(args: Namespace) -> Sources:
    from nbmlm_fairseq.workflows.staging import Sources

    adapt_on = None if args.adapt_on is None else tuple(name.strip() for name in args.adapt_on.split(","))
    cleaning = Cleaning(args.strip_html, args.unescape, args.compose_accents)
    unlabeled = tuple(args.unlabeled)
    return Sources(args.train, args.valid, args.test, unlabeled, adapt_on, args.seed, read_options(args), cleaning)


def add_selection(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("texts to adapt on (labelled splits stay whole)").add_argument
    add("--dedupe", action="store_true", help="keep the first copy of each text")
    add("--min-chars", type=at_least(0), default=0, metavar="N", help="leave out shorter texts")
    add("--holdout", type=at_least(0), metavar="N", help="texts for valid.bin (default: 5%%, at most 1,000)")
    add("--shards", type=at_least(1), default=1, metavar="K", help="deal them into that many, trained on in turn")


def selection(args: Namespace) -> Selection:
    from nbmlm_fairseq.workflows.selection import Selection

    return Selection(args.dedupe, args.min_chars, args.holdout, args.shards)


def add_naive_bayes(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("Naive Bayes scores").add_argument
    add("--min-df", type=at_least(1), metavar="M", help="tokens in fewer documents score 0 (default: 50 at 20,000)")
    add("--raw-counts", action="store_true", help="count every occurrence, not one a document")
    add("--no-shrink", action="store_true", help="beyond two classes, take the widest raw gap, as the authors do")


def naive_bayes_changes(args: Namespace) -> dict[str, Any]:
    """The fields of ``NaiveBayes`` that flags set."""
    given = {
        "min_df": (args.min_df, args.min_df),
        "binary": (args.raw_counts, False),
        "shrink": (args.no_shrink, False),
    }
    return {name: value for name, (flag, value) in given.items() if flag}
