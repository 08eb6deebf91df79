"""What a classifier learns from, and how it is split for tuning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.corpus.documents import digest
from nbmlm_fairseq.corpus.labels import balancing_weights
from nbmlm_fairseq.corpus.splits import draw_dev, draw_folds
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.words import WordIndexer

FOLDS = 5
CROSS_VALIDATE_BELOW = 10_000  # labelled documents; a fifth of fewer is too noisy to tune on


class Texts(NamedTuple):
    ids: Sequence[str]
    texts: Sequence[str]


@dataclass(frozen=True, eq=False)
class Fold:
    """Rows of the labelled documents. Parts keep what they made for a fold under the fold itself."""

    fit: np.ndarray
    held: np.ndarray


@dataclass(frozen=True, eq=False)
class Examples:
    labelled: Texts  # the train split, then the user's dev split if there is one
    labels: np.ndarray
    classes: list[str]
    given_dev: int = 0  # how many of the last rows are the user's dev split
    unlabeled: Sequence[str] = ()
    test: Sequence[str] = ()  # the texts alone, and only if they are to be adapted on
    adapt_on: Sequence[str] = ("train", "unlabeled")

    @property
    def extra(self) -> list[str]:
        return [*self.unlabeled, *self.test]

    def folds(self, seed: int, needs_dev: bool) -> list[Fold]:
        """One fold is a dev split. Several are cross-validation."""
        rows = np.arange(len(self.labels))
        if self.given_dev:
            return [Fold(rows[: -self.given_dev], rows[-self.given_dev :])]
        # Copies of a text are kept together, unless that leaves nothing to hold out.
        for digests in (np.array(list(map(digest, self.labelled.texts)), np.uint64), rows):
            fold = draw_folds(self.labels, digests, FOLDS, seed)
            held = [fold == number for number in range(FOLDS)]
            if needs_dev or len(rows) >= CROSS_VALIDATE_BELOW:
                dev = draw_dev(self.labels, digests, seed)
                held = [dev if dev.any() else held[0]]
            if folds := [Fold(rows[~marks], rows[marks]) for marks in held if marks.any()]:
                return folds
        raise NbmlmError("No class has two documents, so nothing can be held out. Add documents.")

    def held_ids(self, fold: Fold) -> list[str]:
        return [self.labelled.ids[row] for row in fold.held]

    def balanced_weights(self) -> np.ndarray:
        """By row."""
        return balancing_weights(self.labels)[self.labels]

    @cached_property
    def everything(self) -> Fold:
        """For the last fit."""
        return Fold(np.arange(len(self.labels)), np.empty(0, np.int64))

    @cached_property
    def indexer(self) -> WordIndexer:
        return WordIndexer()

    @cached_property
    def words(self) -> Ragged:
        """Of the labelled texts."""
        return self.indexer.encode(self.labelled.texts)
