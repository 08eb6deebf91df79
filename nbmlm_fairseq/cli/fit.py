"""Train a classifier on your files, and save it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.tables import percent, table

if TYPE_CHECKING:
    from nbmlm_fairseq.classifiers.saved import Classifier


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="MODEL", help="the folder to write")
    add("--method", default="dv+bon", help="bon, dv, nb-mlm, or several joined by + (default: %(default)s)")
    add(
        "--encoder",
        metavar="NAME_OR_PATH",
        help="for nb-mlm: a hub name, a folder or a checkpoint (default: RoBERTa-base)",
    )
    add(
        "--metric", choices=("accuracy", "macro-f1"), default="accuracy", help="what to tune for (default: %(default)s)"
    )
    add("--class-weights", choices=("auto", "none", "balanced"), default="auto", help="auto is balanced for macro-f1")
    add("--minutes", type=float, metavar="N", help="a budget, to which the schedules are cut")
    add(
        "--epochs",
        type=options.at_least(1),
        default=0,
        metavar="N",
        help="for dv (default: 50, fewer on large corpora)",
    )
    add("--subsampling", choices=("nb", "none"), default="nb", help="for dv (default: %(default)s)")
    add("--threads", type=options.at_least(1), default=0, metavar="N", help="for training; 1 repeats exactly")
    add("--keep-stages", action="store_true", help="keep MODEL.stages, with the data directory and the checkpoints")
    options.add_overwrite(parser)
    options.add_data(parser)


def run(args: Namespace) -> None:
    sources = options.sources(args)
    from nbmlm_fairseq.workflows.fit import FitSettings
    from nbmlm_fairseq.workflows.fit_files import fit_files

    settings = FitSettings(**{name: getattr(args, name) for name in FitSettings.__dataclass_fields__})
    print(_report(fit_files(sources, settings, args.out, args.overwrite, args.keep_stages)))
    print(f"Wrote {args.out}")


def _report(classifier: Classifier) -> str:
    about = classifier.about
    final = {"dev": list(about["dev"].values())[-1]} | ({"test": about["test"]} if "test" in about else {})

    def scores(rows: dict[str, dict[str, float]]) -> str:
        figures = [(name, percent(row["accuracy"]), percent(row["macro_f1"])) for name, row in rows.items()]
        return table([("", "accuracy", "macro-F1"), *figures])

    lines = [f"Dev: {about['tuned_on']}, {final['dev']['n']:,} documents", scores(about["dev"])]
    if "test" in final:
        seen = "trained on, without labels" if about["test_texts_seen"] else "never seen"
        lines += [f"Test: {final['test']['n']:,} documents, whose texts were {seen}"]
        lines += [scores({"+".join(classifier.parts): final["test"]})]
    recalls = [
        (name, *(percent(row["recall"][i]) for row in final.values())) for i, name in enumerate(classifier.classes)
    ]
    return "\n".join([*lines, "Recall by class", table([("", *final), *recalls])])
