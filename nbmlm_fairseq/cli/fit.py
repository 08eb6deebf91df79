"""Train a classifier on your files, and save it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.options import at_least
from nbmlm_fairseq.cli.tables import FIGURES, percent, table
from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.parts import PARTS

if TYPE_CHECKING:
    from nbmlm_fairseq.classifier.saved import Classifier

METHODS = "\n".join(
    [
        "methods of fit:",
        "  auto      the default: dv+bon+sentence; with few labels and --minutes or a GPU, also cloze",
        *(f"  {name:<9} {entry.summary}" for name, entry in sorted(PARTS.items())),
    ]
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.epilog = f"{METHODS}\n\nexample:\n  nbmlm fit --train reviews.csv --out model"
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="MODEL", help="the folder to write")
    add("--method", default="auto", help="one of the methods below, or several joined by + (default: %(default)s)")
    add(
        "--sentence-encoder",
        metavar="NAME_OR_PATH",
        help="for auto, sentence and --classes: a hub name or a folder (default: chosen by the language of the texts)",
    )
    add(
        "--encoder",
        metavar="NAME_OR_PATH",
        help="for nb-mlm and cloze: a hub name, a folder or a checkpoint (default: RoBERTa-base)",
    )
    add("--template", metavar="TEXT", help="for cloze, as in '{text} This is {blank}.' (default: chosen by the labels)")
    add(
        "--metric",
        choices=("auto", "accuracy", "macro-f1"),
        default="auto",
        help="what to tune for (default: accuracy, but no rare class is given up; with --multi-label, always macro-f1)",
    )
    add("--class-weights", choices=("auto", "none", "balanced"), default="auto", help="auto is balanced for macro-f1")
    add(
        "--minutes",
        type=float,
        metavar="N",
        help="a budget of time: training is cut to it, and auto spends it on larger models or on fine-tuning",
    )
    add("--epochs", type=at_least(1), default=0, metavar="N", help="for dv (default: 20 to 50, by the size)")
    add("--subsampling", choices=("nb", "none"), default="nb", help="of n-grams, for dv (default: %(default)s)")
    add(
        "--threads",
        type=at_least(1),
        default=0,
        metavar="N",
        help="to train with; with 1, a fit repeats exactly, unless a budget cuts it",
    )
    add("--keep-stages", action="store_true", help="keep MODEL.stages, with the data directory and the checkpoints")
    add("--partly-labeled", action="store_true", help="take the rows of --train that have no label as unlabelled texts")
    add("--report", type=Path, metavar="DIR", help="write a page on what the model gets wrong, and what to label next")
    add(
        "--corrections",
        nargs="+",
        action="extend",
        default=[],
        metavar="SRC",
        help="new labels, in tables with id and new_label such as a report's; a later table wins over an earlier",
    )
    add("--abstain", action="store_true", help="give no label to a text that belongs to no class, and add in_scope")
    add("--out-of-scope", metavar="SRC", help="examples of texts that belong to no class; it implies --abstain")
    add("--cache", metavar="DIR", help="keep what the encoder has read here, so that a later fit reads only new texts")
    options.add_overwrite(parser)
    options.add_data(parser, takes_classes=True)
    options.add_teacher(parser)


def run(args: Namespace) -> None:
    sources = options.sources(args)  # a missing file is refused before the slow imports
    from nbmlm_fairseq.parts.settings import FitSettings
    from nbmlm_fairseq.workflows.fit import fit_files

    args.abstain = args.abstain or bool(args.out_of_scope)
    args.classes = options.class_names(args)
    settings = FitSettings(**{field.name: getattr(args, field.name) for field in fields(FitSettings)})
    _print_scores(
        fit_files(
            sources,
            settings,
            args.out,
            args.overwrite,
            args.keep_stages,
            args.report,
            args.corrections,
            args.out_of_scope,
        )
    )
    print(f"Wrote {args.out}")
    if args.report:
        print(f"Wrote {args.report / 'report.html'}")


def _print_scores(classifier: Classifier) -> None:
    about = classifier.about
    whole_model = {}
    if "names" in about:
        print(_guesses(about["names"]))
    if teacher := about.get("teacher"):
        uses = " and ".join(teacher["for"])
        print(f"Teacher: {teacher['method']}, whose labels for {teacher['model_labelled']:,} texts served the {uses}")
    if guessed := about.get("guessed_by_large_models"):
        print(f"Larger models guessed at {guessed:,} unlabelled texts, and dv and sentence learned from those too")
    if "dev" in about:
        whole_model["dev"] = list(about["dev"].values())[-1]  # the rows before it are the baseline and the parts
        print(f"Tuned for {about['tuned_for']}")
        print(f"Dev: {about['tuned_on']}, {about['dev']['majority class']['n']:,} documents")
        print(_score_table(about["dev"]))
    else:
        print(
            "There is no dev score, as there are no true labels to spare. For a score, give some as --test or --valid"
        )
    if "test" in about:
        whole_model["test"] = about["test"]
        print(f"Test: {about['test']['n']:,} documents, whose texts were {Exposure.recorded_in(about)}")
        print(_score_table({"+".join(classifier.parts): about["test"]}))

    recalls = [("", *whole_model)]
    for index, name in enumerate(classifier.classes):
        recalls.append((name, *(percent(scores["recall"][index]) for scores in whole_model.values())))
    if whole_model:
        print("Recall by class")
        print(table(recalls))
    if "scope" in about:
        print(_scope(about["scope"]))


def _guesses(names: dict[str, Any]) -> str:
    counts = f"{names['true_labels']:,} true labels and {names['model_labelled']:,} model-labelled texts"
    lines = [f"Learned from the names, {counts}"]
    if guesses := names["guesses"]:
        shares = table([("", "share"), *((name, percent(own["share"])) for name, own in guesses.items())])
        words = ["typical words", *(", ".join(own["words"]) for own in guesses.values())]
        lines += [f"{left}  {right}".rstrip() for left, right in zip(shares.split("\n"), words, strict=True)]
    return "\n".join(lines)


def _scope(scope: dict[str, Any]) -> str:
    rows = [(f"of {scope['held_out']:,} held-out documents, keeps", percent(scope["kept"]))]
    if "test_kept" in scope:
        rows.append(("of the test documents, keeps", percent(scope["test_kept"])))
    if "strangers" in scope:
        rows.append((f"of {scope['strangers']:,} held-out strangers, turns away", percent(scope["turned_away"])))
    return f"Abstaining, which the scores above leave aside\n{table(rows)}"


def _score_table(by_name: dict[str, dict[str, Any]]) -> str:
    """Return a row for each score. One from fewer documents than the first says so."""
    most = next(iter(by_name.values()))["n"]
    figures = {key: heading for key, heading in FIGURES.items() if key in next(iter(by_name.values()))}
    rows = []
    for name, scores in by_name.items():
        title = name if scores["n"] == most else f"{name}, on {scores['n']:,} of them"
        rows.append((title, *(percent(scores[key]) for key in figures)))
    return table([("", *figures.values()), *rows])
