"""``nbmlm preprocess``: turns a user's files into a data directory of subwords, or into one of n-grams."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.class_names import ClassNames, check_can_be_named
from nbmlm_fairseq.corpus.lessons import FOR_WEIGHTS, FROM_NAMES, Teacher, teacher_uses
from nbmlm_fairseq.corpus.sources import Sources
from nbmlm_fairseq.datadir.build import build_directory
from nbmlm_fairseq.datadir.manifest import Manifest
from nbmlm_fairseq.datadir.selection import Selection
from nbmlm_fairseq.datadir.taught import given_lessons
from nbmlm_fairseq.datadir.tokenization import NgramTokenization, SubwordTokenization
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.predictions import read_predictions
from nbmlm_fairseq.weights.scores import SUBSAMPLING, NaiveBayes


@dataclass(frozen=True)
class TokenOptions:
    """The flags that say how texts become ids. One of ``tokenizer`` and ``ngrams`` is given."""

    tokenizer: str | None = None
    srcdict: Path | None = None
    workers: int | None = None
    ngrams: int | None = None
    min_count: int | None = None

    def __post_init__(self) -> None:
        if self.ngrams and self.srcdict:
            raise NbmlmError("--srcdict goes with --tokenizer, not with --ngrams. Leave it out.")
        if self.tokenizer and self.min_count:
            raise NbmlmError("--min-count goes with --ngrams, not with --tokenizer. Leave it out.")


def chosen_teacher(method: str | None, labels_file: Path | None, listed_uses: str | None, seed: int) -> Teacher | None:
    """Return the teacher that the flags ask for: a method to fit, a file of its labels, or none."""
    if method and labels_file:
        raise NbmlmError("--teacher and --teacher-labels both give labels to the unlabelled texts. Leave one out.")
    if labels_file:
        uses = teacher_uses(labels_file.name, listed_uses)
        return partial(given_lessons, labels_file.name, *read_predictions(labels_file), uses)
    if not teacher_uses(method, listed_uses):
        return None
    from nbmlm_fairseq.fit.run import fit_classifier  # these are slow to import
    from nbmlm_fairseq.fit.teach import teacher_of

    return teacher_of(fit_classifier, str(method), listed_uses, seed)


def teacher_with_names(
    names: ClassNames,
    sources: Sources,
    method: str | None,
    labels_file: Path | None,
    listed_uses: str | None,
    sentence_encoder: str | None,
) -> Teacher | None:
    """Return what labels the unlabelled texts under --classes: the guesses from the names, unless a file does."""
    check_can_be_named(sources.options.multi_label, has_teacher=bool(method))
    uses = teacher_uses(FROM_NAMES, listed_uses)
    if not sources.train and FOR_WEIGHTS not in uses:
        raise NbmlmError("Without --train, the weights can come only from the guesses. Leave out --teacher-for.")
    if labels_file or not sources.unlabeled:
        return chosen_teacher(None, labels_file, listed_uses, sources.seed)
    from nbmlm_fairseq.fit.guess import guesser_of  # this is slow to import

    return guesser_of(names, uses, sources.seed, sentence_encoder)


def preprocess(
    sources: Sources,
    tokens: TokenOptions,
    selection: Selection,
    naive_bayes_changes: Mapping[str, Any],
    destdir: Path,
    overwrite: bool = False,
    teacher: Teacher | None = None,
    names: ClassNames | None = None,
) -> Manifest:
    """Write ``destdir``, and return its manifest. ``naive_bayes_changes`` go over the defaults of either paper."""
    if not tokens.ngrams:
        subwords = partial(SubwordTokenization, str(tokens.tokenizer), tokens.srcdict, tokens.workers)
        naive_bayes = NaiveBayes(**naive_bayes_changes)
        return build_directory(sources, subwords, destdir, selection, naive_bayes, overwrite, teacher, names)

    if selection.shards > 1:
        raise NbmlmError("--shards goes with --tokenizer: document vectors train on all texts at once. Leave it out.")
    ngrams = partial(NgramTokenization, tokens.ngrams, tokens.min_count)
    selection = replace(selection, holdout=selection.holdout or 0)  # vectors are validated on the labelled dev split
    naive_bayes = replace(SUBSAMPLING, **naive_bayes_changes)
    return build_directory(sources, ngrams, destdir, selection, naive_bayes, overwrite, teacher, names)
