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
    from nbmlm_fairseq.corpus.class_names import ClassNames
    from nbmlm_fairseq.corpus.sources import Sources
    from nbmlm_fairseq.datadir.selection import Selection


class _LastSource(Action):
    """Keeps the last of a repeated flag, so that a recipe's source can be overridden, and warns of the others."""

    def __call__(self, parser: ArgumentParser, args: Namespace, value: Any, flag: str | None = None) -> None:
        if getattr(args, self.dest) not in (None, value):
            earlier = getattr(args, self.dest)
            shown = " ".join(earlier) if isinstance(earlier, list) else earlier
            print(f"warning: only the last {flag} counts, so {shown} is not read", file=sys.stderr)
        setattr(args, self.dest, value)


def at_least(least: int) -> Callable[[str], int]:
    """Return the argparse type of a whole number."""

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


def probability(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"give a number from 0 to 1, such as 0.9, not {text!r}")


def listed(kind: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    """Return the argparse type of values with commas between them. A repeated value counts once."""

    def values(text: str) -> tuple[Any, ...]:
        parsed = [kind(value.strip()) for value in text.split(",")]
        return tuple(dict.fromkeys(parsed))

    return values


def separator(text: str) -> str:
    if not text:
        raise ArgumentTypeError("give what stands between the label and the text, such as @ or ' '")
    return text.replace(r"\t", "\t")


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the destination if it exists")


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading tables (a COLUMN is a name, a JSON path or a 1-based number)").add_argument
    add("--text-column", action="append", default=[], metavar="COLUMN", help="repeat it to join a title and a body")
    add(
        "--label-column",
        action="append",
        default=[],
        metavar="COLUMN",
        help="default: the one with a usual name, such as label; with --multi-label, repeat it for columns of 0 and 1",
    )
    add("--multi-label", action="store_true", help="a text may have several labels, as in a;b, or none")
    add("--id-column", metavar="COLUMN", help="default: the row number, or the path inside a folder")
    add("--group-column", metavar="COLUMN", help="rows with one value there, such as a customer, are never split apart")
    add("--encoding", metavar="NAME", help="default: UTF-8, else a guess")
    add("--header", choices=("yes", "no"), help="whether the first row holds names (default: a guess)")
    add("--quotes", choices=("double", "single", "none"), help="what encloses a field (default: a guess)")
    add("--separator", type=separator, metavar="TEXT", help="what stands between a label and its text on each line")
    add(
        "--skip-unlabeled",
        action="store_true",
        help="leave out, and count, rows that should have a label and have none",
    )
    add("--empty-means-none", action="store_true", help="with --multi-label: no label applies where a row has none")


def read_options(args: Namespace) -> ReadOptions:
    label_columns = tuple(dict.fromkeys(args.label_column))
    if len(label_columns) > 1 and not args.multi_label:
        print("warning: only the last --label-column counts. They add up only with --multi-label", file=sys.stderr)
    return ReadOptions(
        text_columns=tuple(args.text_column),
        label_column=args.label_column[-1] if args.label_column else None,
        id_column=args.id_column,
        encoding=args.encoding,
        header=None if args.header is None else args.header == "yes",
        skip_unlabeled=args.skip_unlabeled,
        quotes=args.quotes,
        separator=args.separator,
        multi_label=args.multi_label,
        mark_columns=label_columns if args.multi_label and len(label_columns) > 1 else (),
        group_column=args.group_column,
        empty_means_none=args.empty_means_none,
    )


def add_data(parser: ArgumentParser, takes_classes: bool = False) -> None:
    add = parser.add_argument_group("data").add_argument
    source = partial(add, action=_LastSource, metavar="SRC")
    source(
        "--train",
        nargs="+",
        required=not takes_classes,
        help="labelled texts: tables, class folders, or .texts and .labels",
    )
    if takes_classes:
        add(
            "--classes",
            metavar="FILE",
            help="one name a line, or a table with name and description; with it and --unlabeled, --train is optional",
        )
    source(
        "--valid", help="the dev split (default: a fifth of --train, at most 10,000; fit cross-validates small sets)"
    )
    source("--test", help="labelled texts on which the final model is scored")
    add("--unlabeled", nargs="+", action="extend", default=[], metavar="SRC", help="more texts; labels are ignored")
    add(
        "--adapt-on",
        metavar="SPLITS",
        help="which of train,valid,test,unlabeled are trained on as plain texts (default: train,unlabeled)",
    )
    add("--seed", type=at_least(0), default=1, metavar="N", help="default: %(default)s")
    add("--strip-html", action="store_true", help="turn tags into spaces, and decode entities")
    add("--unescape", action="store_true", help=r"read \n, \t and \" as the characters, as Yelp's CSV needs")
    add("--compose-accents", action="store_true", help="join letters and their accents (NFC), as subwords expect")
    add_reading(parser)


def sources(args: Namespace, test_has_labels: bool = True) -> Sources:
    from nbmlm_fairseq.corpus.sources import Sources

    adapt_on = None
    if args.adapt_on is not None:
        adapt_on = tuple(name.strip() for name in args.adapt_on.split(","))
    train, *more_train = dict.fromkeys(args.train or [None])
    return Sources(
        train=train,
        more_train=tuple(more_train),
        classes=getattr(args, "classes", None),
        valid=args.valid,
        test=args.test,
        unlabeled=tuple(args.unlabeled),
        adapt_on=adapt_on,
        seed=args.seed,
        options=read_options(args),
        cleaning=Cleaning(args.strip_html, args.unescape, args.compose_accents),
        test_has_labels=test_has_labels,
        partly_labeled=getattr(args, "partly_labeled", None),
    )


def class_names(args: Namespace) -> ClassNames | None:
    from nbmlm_fairseq.corpus.class_names import read_class_names

    return read_class_names(args.classes) if args.classes else None


def add_teacher(parser: ArgumentParser) -> Callable[..., Action]:
    """Add the teacher's flags, and return the function that adds more to their group."""
    add = parser.add_argument_group("a teacher, for few labels").add_argument
    add("--teacher", metavar="METHOD", help="a method of fit, such as auto or dv, which labels the unlabelled texts")
    add("--teacher-for", metavar="USES", help="what its labels serve: weights, training, or both (the default)")
    return add


def add_selection(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("texts to adapt on (labelled splits stay whole)").add_argument
    add("--dedupe", action="store_true", help="keep the first copy of each text")
    add("--min-chars", type=at_least(0), default=0, metavar="N", help="leave out shorter texts")
    add("--holdout", type=at_least(0), metavar="N", help="texts for valid.bin (default: 5%%, at most 1,000)")
    add("--shards", type=at_least(1), default=1, metavar="K", help="split them into K files, trained on in turn")


def selection(args: Namespace) -> Selection:
    from nbmlm_fairseq.datadir.selection import Selection

    return Selection(args.dedupe, args.min_chars, args.holdout, args.shards)


def add_naive_bayes(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("Naive Bayes scores").add_argument
    add(
        "--min-df",
        type=at_least(1),
        metavar="M",
        help="tokens in fewer documents score 0 (default: 50 for 20,000 documents, and less for fewer)",
    )
    add("--raw-counts", action="store_true", help="count every occurrence of a token, not one for each document")
    add(
        "--no-shrink",
        action="store_true",
        help="with three or more classes, score a token by the widest gap between any two, as the paper's code does",
    )


def naive_bayes_changes(args: Namespace) -> dict[str, Any]:
    """Return the fields of ``NaiveBayes`` that the flags change."""
    changes: dict[str, Any] = {}
    if args.min_df:
        changes["min_df"] = args.min_df
    if args.raw_counts:
        changes["binary"] = False
    if args.no_shrink:
        changes["shrink"] = False
    return changes
