"""What a classifier learns from, and how that is split for tuning."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import Document, digest
from nbmlm_fairseq.corpus.draws import draw_dev, draw_folds, strata_of
from nbmlm_fairseq.corpus.labels import balancing_weights, class_sizes, is_multi_label
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING, Lessons
from nbmlm_fairseq.corpus.splits import Catalog, Split, SplitInput, load_splits
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.words import WordIndexer

log = logging.getLogger(__name__)

FOLDS = 5
FEWER_FOLDS = 3
FEWER_FOLDS_FROM = 2000  # labelled documents; two thirds of so many are enough to tune on
CROSS_VALIDATE_BELOW = 10_000  # labelled documents; a fifth of fewer is too noisy to tune on
USUAL_ADAPT_ON = ("train", "unlabeled")


class Texts(NamedTuple):
    ids: Sequence[str]
    texts: Sequence[str]


class TestSplit(NamedTuple):
    """The test split. It is kept apart from ``Examples``, so that no part can reach its labels."""

    texts: list[str]
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Fold:
    """Row numbers of the labelled documents. A fold can be a dictionary key, for a part to keep what it made for it."""

    fit: np.ndarray  # to learn from
    held: np.ndarray  # held out, to be scored


@dataclass(frozen=True, eq=False)
class Examples:
    labelled: Texts  # any texts that a teacher labelled for training, the train split, and any given dev split
    labels: np.ndarray  # an index into ``classes`` for each labelled document, or a row that marks its labels
    classes: list[str]
    given_dev: int = 0  # how many of the last rows are the user's dev split
    unlabeled: Sequence[str] = ()
    test: Sequence[str] = ()  # the texts alone, and only if they are to be adapted on
    adapt_on: Sequence[str] = USUAL_ADAPT_ON
    unlabeled_ids: Sequence[str] = ()
    lessons: Lessons | None = None  # a teacher's labels for some of ``unlabeled``

    @property
    def taught(self) -> int:
        """How many of the first labelled rows have a teacher's label. Their texts are in ``unlabeled`` too."""
        return len(self.lessons.rows) if self.lessons and FOR_TRAINING in self.lessons.uses else 0

    def true_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return those of the labelled rows whose labels are the user's own."""
        return rows[rows >= self.taught]

    @property
    def texts_without_labels(self) -> list[str]:
        """The texts to adapt on, beside the labelled ones."""
        return [*self.unlabeled, *self.test] if "unlabeled" in self.adapt_on else list(self.test)

    @property
    def multi_label(self) -> bool:
        return is_multi_label(self.labels)

    @property
    def class_sizes(self) -> np.ndarray:
        return class_sizes(self.labels, len(self.classes))

    @cached_property
    def strata(self) -> np.ndarray:
        """The group of each labelled document, for a stratified draw. With one label a text, that is its class."""
        return strata_of(self.labels) if self.multi_label else self.labels

    def folds(self, seed: int, needs_dev_split: bool) -> list[Fold]:
        """Return one fold, which is a dev split, or several for cross-validation."""
        rows = np.arange(len(self.labels))
        if self.given_dev:
            return [Fold(rows[: -self.given_dev], rows[-self.given_dev :])]
        one_fold = needs_dev_split or len(rows) >= CROSS_VALIDATE_BELOW
        digests = np.array([digest(text) for text in self.labelled.texts], np.uint64)
        # Copies of a text are kept together. If that leaves nothing to hold out, every row counts as its own text.
        folds = self._draw(digests, seed, one_fold) or self._draw(rows, seed, one_fold)
        if not folds:
            cause = "The labels have too few documents" if self.multi_label else "No class has two documents"
            raise NbmlmError(f"{cause}, so nothing can be held out. Add documents.")
        return folds

    def _draw(self, digests: np.ndarray, seed: int, one_fold: bool) -> list[Fold]:
        count = FEWER_FOLDS if len(self.labels) >= FEWER_FOLDS_FROM and not one_fold else FOLDS
        fold_of_row = draw_folds(self.strata, digests, count, seed)
        held = [fold_of_row == number for number in range(count)]
        if one_fold:
            dev = draw_dev(self.strata, digests, seed)
            held = [dev if dev.any() else held[0]]  # a fifth of a tiny class rounds to nothing
        return [Fold(np.flatnonzero(~marks), np.flatnonzero(marks)) for marks in held if marks.any()]

    def held_ids(self, fold: Fold) -> list[str]:
        return [self.labelled.ids[row] for row in fold.held]

    def balanced_weights(self) -> np.ndarray:
        """Return a weight for each labelled document, such that every class weighs the same in all."""
        return balancing_weights(self.labels)[self.labels]

    @cached_property
    def everything(self) -> Fold:
        """The fold of the last fit, which learns from all labels and holds nothing out."""
        return Fold(np.arange(len(self.labels)), np.empty(0, np.int64))

    @cached_property
    def indexer(self) -> WordIndexer:
        """The numbering of words that ``words`` uses. Parts share it, so that the texts are split only once."""
        return WordIndexer()

    @cached_property
    def words(self) -> Ragged:
        """The word ids of the labelled texts, one row a document."""
        return self.indexer.encode(self.labelled.texts)


def id_in_source(id_: str) -> str:
    """Return a labelled document's id as its file has it. In ``Examples``, the name of its split comes first."""
    return id_.partition(":")[2]


def held_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Return, in rising order, the rows that some fold holds out."""
    return np.sort(np.concatenate([fold.held for fold in folds]))


def load_examples(
    inputs: Iterable[SplitInput],
    cleaning: Cleaning,
    adapt_on: Sequence[str] = USUAL_ADAPT_ON,
    multi_label: bool = False,
) -> tuple[Examples, TestSplit]:
    """Load the splits into memory, and warn of dev and test texts that will be seen in training."""
    texts: dict[Split, list[str]] = {split: [] for split in Split}
    ids: list[str] = []
    unlabeled_ids: list[str] = []

    def keep(split: Split, batch: list[Document]) -> None:
        texts[split].extend(document.text for document in batch)
        if split in (Split.TRAIN, Split.VALID):
            ids.extend(f"{split}:{document.id}" for document in batch)
        elif split == Split.UNLABELED:
            unlabeled_ids.extend(document.id for document in batch)

    catalog = load_splits(inputs, cleaning, keep, multi_label)
    for split in (Split.VALID, Split.TEST):
        _warn_of_overlap(catalog, split, Split.TRAIN)
        if str(split) not in adapt_on:
            _warn_of_overlap(catalog, split, Split.UNLABELED)
    new_rows = _unlabeled_rows_to_keep(catalog, adapt_on)
    examples = Examples(
        labelled=Texts(ids, texts[Split.TRAIN] + texts[Split.VALID]),
        labels=np.concatenate([catalog.labels_of(Split.TRAIN), catalog.labels_of(Split.VALID)]),
        classes=catalog.classes,
        given_dev=len(texts[Split.VALID]),
        unlabeled=[texts[Split.UNLABELED][row] for row in new_rows],
        unlabeled_ids=[unlabeled_ids[row] for row in new_rows],
        test=texts[Split.TEST] if "test" in adapt_on else [],
        adapt_on=adapt_on,
    )
    return examples, TestSplit(texts[Split.TEST], catalog.labels_of(Split.TEST))


def _unlabeled_rows_to_keep(catalog: Catalog, adapt_on: Sequence[str]) -> list[int]:
    """Leave out each unlabelled text that is trained on anyway, as a labelled one."""
    labelled_splits = [split for split in (Split.TRAIN, Split.VALID) if str(split) in adapt_on]
    unlabeled = catalog.digests[catalog.splits == Split.UNLABELED]
    is_labelled_too = np.isin(unlabeled, catalog.digests[np.isin(catalog.splits, labelled_splits)])
    if is_labelled_too.any():
        log.info("%s of the unlabelled texts have a label too, and are trained on once", f"{is_labelled_too.sum():,}")
    return np.flatnonzero(~is_labelled_too).tolist()


def _warn_of_overlap(catalog: Catalog, held: Split, seen: Split) -> None:
    if repeated := catalog.overlap(held, seen):
        log.warning("%s of the %s texts are in the %s split too, so they were seen", f"{repeated:,}", held, seen)
