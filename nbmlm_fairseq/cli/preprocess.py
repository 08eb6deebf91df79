"""Turn your files into a data directory for fairseq."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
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
    add("--destdir", type=Path, required=True, metavar="DIR")
    add("--min-count", type=at_least(1), metavar="N", help="leave out rarer n-grams (default: 1 to 4, by corpus size)")
    add("--srcdict", type=Path, metavar="FILE", help="store the ids of this dict.txt, for your own fairseq model")
    add("--workers", type=at_least(1), metavar="N", help="tokenizer threads (default: all cores)")
    options.add_overwrite(parser)
    options.add_data(parser)
    options.add_selection(parser)
    options.add_naive_bayes(parser)


def run(args: Namespace) -> None:
    from nbmlm_fairseq.weights.scores import SUBSAMPLING, NaiveBayes
    from nbmlm_fairseq.workflows.features import Features, NgramFeatures, SubwordFeatures
    from nbmlm_fairseq.workflows.preprocess import preprocess

    if args.srcdict if args.ngrams else args.min_count:
        raise NbmlmError("--min-count goes with --ngrams, and --srcdict with --tokenizer. Leave the other out.")
    if args.ngrams and args.shards > 1:
        raise NbmlmError("--shards goes with --tokenizer: document vectors train on all texts at once. Leave it out.")
    features: Callable[[], Features] = partial(SubwordFeatures, args.tokenizer, args.srcdict, args.workers)
    defaults, selection = NaiveBayes(), options.selection(args)
    if args.ngrams:
        features, defaults = partial(NgramFeatures, args.ngrams, args.min_count), SUBSAMPLING
        selection = replace(selection, holdout=args.holdout or 0)
    naive_bayes = replace(defaults, **options.naive_bayes_changes(args))
    manifest = preprocess(options.sources(args), features, args.destdir, selection, naive_bayes, args.overwrite)
    print(f"Wrote {args.destdir}\n{_summary(manifest)}")


def _summary(manifest: Manifest) -> str:
    counts = manifest.counts
    documents, adapt = counts["documents"], counts["adapt"]

    def listed(parts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in parts.items() if count)

    left_out = {"not in --adapt-on": adapt["unused"], "too short": adapt["short"], "duplicates": adapt["duplicate"]}
    cut = counts["cut_classifier_documents"]
    lines = {
        "documents": f"{sum(documents.values()):,} ({listed(documents)}), {len(manifest.classes):,} classes",
        "adapt on": f"{adapt['train']:,} texts, {counts['tokens']:,} {manifest.features}",
        "shards": len(manifest.shards) > 1 and f"{len(manifest.shards):,}",
        "held out": listed({"texts": adapt["valid"]}),
        "left out": listed(left_out),
        "test texts": documents["test"] and ("adapted on, without labels" if manifest.test_texts_seen else "not seen"),
        "no tokens": listed({"documents": counts["empty_documents"]}),
        "unknown": listed({"tokens": counts["unknown_tokens"]}),
        "classify/": cut and f"{cut:,} documents cut to the window, by {counts['cut_classifier_tokens']:,} tokens",
        "in train too": listed({f"{split} texts": count for split, count in counts["also_in_train"].items()}),
    }
    return "\n".join(f"  {name:<13}{text}" for name, text in lines.items() if text)
