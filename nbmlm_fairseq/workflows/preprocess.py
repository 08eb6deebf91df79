"""``nbmlm preprocess``: turns a user's files into a data directory of subwords, or into one of n-grams."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.sources import Sources
from nbmlm_fairseq.datadir.build import build_directory
from nbmlm_fairseq.datadir.manifest import Manifest
from nbmlm_fairseq.datadir.selection import Selection
from nbmlm_fairseq.datadir.tokenization import NgramTokenization, SubwordTokenization
from nbmlm_fairseq.errors import NbmlmError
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


def preprocess(
    sources: Sources,
    tokens: TokenOptions,
    selection: Selection,
    naive_bayes_changes: Mapping[str, Any],
    destdir: Path,
    overwrite: bool = False,
) -> Manifest:
    """Write ``destdir``, and return its manifest. ``naive_bayes_changes`` go over the defaults of either paper."""
    if not tokens.ngrams:
        subwords = partial(SubwordTokenization, str(tokens.tokenizer), tokens.srcdict, tokens.workers)
        return build_directory(sources, subwords, destdir, selection, NaiveBayes(**naive_bayes_changes), overwrite)

    if selection.shards > 1:
        raise NbmlmError("--shards goes with --tokenizer: document vectors train on all texts at once. Leave it out.")
    ngrams = partial(NgramTokenization, tokens.ngrams, tokens.min_count)
    selection = replace(selection, holdout=selection.holdout or 0)  # vectors are validated on the labelled dev split
    return build_directory(sources, ngrams, destdir, selection, replace(SUBSAMPLING, **naive_bayes_changes), overwrite)
