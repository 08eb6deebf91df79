"""Turn your files into a data directory for fairseq."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from nbmlm_fairseq.cli import options
from nbmlm_fairseq.cli.options import at_least
from nbmlm_fairseq.errors import NbmlmError

if TYPE_CHECKING:
    from nbmlm_fairseq.datadir.manifest import Manifest


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--tokenizer", metavar="NAME_OR_PATH", help="for NB-MLM: a hub name, a folder, or a SentencePiece .model")
    add("--ngrams", type=at_least(1), metavar="N", help="for document vectors: the longest n-gram; the paper uses 3")
    add = parser.add_argument
    add("--destdir", type=Path, required=True, metavar="DIR", help="the data directory to write")
    add("--min-count", type=at_least(1), metavar="N", help="leave out rarer n-grams (default: 1 to 4, by corpus size)")
    add("--srcdict", type=Path, metavar="FILE", help="store the ids of this dict.txt, for your own fairseq model")
    add("--workers", type=at_least(1), metavar="N", help="tokenizer threads (default: all cores)")
    add("--unlabeled-test", action="store_true", help="--test has no labels, and is there only to be adapted on")
    options.add_overwrite(parser)
    options.add_data(parser, takes_classes=True)
    add = options.add_teacher(parser)
    add("--teacher-labels", type=Path, metavar="FILE", help="instead of --teacher: predictions for --unlabeled, as CSV")
    add("--sentence-encoder", metavar="NAME_OR_PATH", help="reads the names of --classes (default: by the language)")
    options.add_selection(parser)
    options.add_naive_bayes(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.preprocess import TokenOptions, chosen_teacher, preprocess, teacher_with_names

    tokens = TokenOptions(args.tokenizer, args.srcdict, args.workers, args.ngrams, args.min_count)
    sources = options.sources(args, test_has_labels=not args.unlabeled_test)
    naive_bayes_changes = options.naive_bayes_changes(args)
    names = options.class_names(args)
    teacher_flags = (args.teacher, args.teacher_labels, args.teacher_for)
    if names:
        teacher = teacher_with_names(names, sources, *teacher_flags, args.sentence_encoder)
    elif args.sentence_encoder:
        raise NbmlmError("--sentence-encoder reads the names of --classes. Give those, or leave it out.")
    else:
        teacher = chosen_teacher(*teacher_flags, args.seed)
    selection = options.selection(args)
    manifest = preprocess(sources, tokens, selection, naive_bayes_changes, args.destdir, args.overwrite, teacher, names)
    print(f"Wrote {args.destdir}")
    for name, text in _summary(manifest).items():
        if text:
            print(f"  {name:<13}{text}")


def _summary(manifest: Manifest) -> dict[str, str]:
    """Return the lines of the summary by their headings. One with nothing to say is empty."""
    counts = manifest.counts
    documents = counts["documents"]
    adapt = counts["adapt"]
    left_out = {"not in --adapt-on": adapt["unused"], "too short": adapt["short"], "duplicates": adapt["duplicate"]}
    lines = {
        "documents": f"{sum(documents.values()):,} ({_listed(documents)}), {len(manifest.classes):,} classes",
        "adapt on": f"{adapt['train']:,} texts, {counts['tokens']:,} {manifest.features}",
    }
    if len(manifest.shards) > 1:
        lines["shards"] = f"{len(manifest.shards):,}"
    if manifest.teacher_uses:
        lines["teacher"] = (
            f"{counts['taught']:,} texts are model-labelled, for the {' and '.join(manifest.teacher_uses)}"
        )
    lines["held out"] = _listed({"texts": adapt["valid"]})
    lines["left out"] = _listed(left_out)
    if manifest.exposure:
        lines["test texts"] = str(manifest.exposure)
    lines["no tokens"] = _listed({"documents": counts["empty_documents"]})
    lines["unknown"] = _listed({"tokens": counts["unknown_tokens"]})
    if cut := counts["cut_classifier_documents"]:
        lines["classify/"] = f"{cut:,} documents cut to the window, by {counts['cut_classifier_tokens']:,} tokens"
    lines["in train too"] = _listed({f"{split} texts": count for split, count in counts["also_in_train"].items()})
    return lines


def _listed(counts: dict[str, int]) -> str:
    """Spell the counts that are not zero, as in "256 train, 64 valid"."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
