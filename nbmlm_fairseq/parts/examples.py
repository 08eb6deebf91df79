"""What a classifier learns from, and how that is split for tuning."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.corpus.class_names import ClassNames
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import Document
from nbmlm_fairseq.corpus.draws import (
    NO_GROUP,
    dev_texts_in_train,
    draw_dev,
    draw_folds,
    families_of,
    tell_what_stays_together,
    with_a_copy_in_train,
)
from nbmlm_fairseq.corpus.labels import balancing_weights, class_sizes
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING, Lessons
from nbmlm_fairseq.corpus.splits import Catalog, Split, SplitInput, full_id, load_splits
from nbmlm_fairseq.errors import NbmlmError, worded
from nbmlm_fairseq.evaluation.kinds import LabelKind, kind_of
from nbmlm_fairseq.tokens.copies import originals
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.words import WordIndexer

log = logging.getLogger(__name__)

FOLDS = 5
FEWER_FOLDS = 3
FEWER_FOLDS_FROM = 2000  # labelled documents; two thirds of so many are enough to tune on
CROSS_VALIDATE_BELOW = 10_000  # labelled documents; a fifth of fewer is too noisy to tune on
USUAL_ADAPT_ON = ("train", "unlabeled")


class TestSplit(NamedTuple):
    """The test split. It is kept apart from ``Examples``, so that no part can reach its labels."""

    texts: list[str]
    labels: np.ndarray
    ids: list[str]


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
    groups: np.ndarray | None = None  # of the labelled documents, as in ``Catalog``
    sample_weights: np.ndarray | None = None  # the user's own, for each labelled document, with a mean of 1
    strangers: Sequence[str] = ()  # texts that belong to no class
    dev_is_guessed: bool = False  # then it serves for tuning, but agreement with it is no score, and is never shown
    reading: object = None  # the ``Reading`` that has guessed labels, and so has the texts' features already

    def only(self, rows: np.ndarray, given_dev: int) -> Examples:
        """Return the examples with just those labelled rows, in that order. The last of them are the dev split."""
        ids, texts = self.labelled
        labelled = Texts([ids[row] for row in rows], [texts[row] for row in rows])
        groups = None if self.groups is None else self.groups[rows]
        weights = None if self.sample_weights is None else self.sample_weights[rows]
        return replace(
            self,
            labelled=labelled,
            labels=self.labels[rows],
            groups=groups,
            sample_weights=weights,
            given_dev=given_dev,
        )

    def with_strangers(self, texts: Iterable[str], name: str) -> Examples:
        """Return the examples with those texts that belong to no class. Messages call them ``name``."""
        strangers = [text for text in texts if text.strip()]
        if not strangers:
            raise NbmlmError(f"{name} has no text. Give some texts that belong to no class, or leave it out.")
        return replace(self, strangers=strangers)

    def with_first_rows(self, texts: Texts, labels: np.ndarray) -> Examples:
        """Return the examples with more labelled documents before the others. Any dev split must be drawn by now."""
        weights = self.sample_weights
        return replace(
            self,
            labelled=Texts([*texts.ids, *self.labelled.ids], [*texts.texts, *self.labelled.texts]),
            labels=np.append(labels, self.labels),
            groups=None,
            sample_weights=None if weights is None else np.append(np.ones(len(labels)), weights),
        )

    def with_guessed_dev(self, texts: Texts, labels: np.ndarray) -> Examples:
        """Return the examples, which have no dev split, with one whose labels are only guesses."""
        count = len(labels)
        rows = np.roll(np.arange(count + len(self.labels)), -count)
        return replace(self.with_first_rows(texts, labels).only(rows, given_dev=count), dev_is_guessed=True)

    @property
    def taught(self) -> int:
        """How many of the first labelled rows have a teacher's label. Their texts are in ``unlabeled`` too."""
        return len(self.lessons.rows) if self.lessons and FOR_TRAINING in self.lessons.uses else 0

    def true_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return those of the labelled rows whose labels are the user's own."""
        return rows[rows >= self.taught]

    def with_lessons(self, lessons: Lessons) -> Examples:
        """Return a student's examples. Texts whose labels are for training go before its labelled ones."""
        if FOR_TRAINING not in lessons.uses:
            return replace(self, lessons=lessons)
        taught = Texts([f"taught:{row}" for row in lessons.rows], [self.unlabeled[row] for row in lessons.rows])
        return replace(self.with_first_rows(taught, lessons.labels), lessons=lessons)

    def without_lessons(self) -> Examples:
        if not self.lessons:
            return self
        return replace(self.only(np.arange(self.taught, len(self.labels)), self.given_dev), lessons=None)

    @property
    def texts_without_labels(self) -> list[str]:
        """The texts to adapt on, beside the labelled ones."""
        return [*self.unlabeled, *self.test] if "unlabeled" in self.adapt_on else list(self.test)

    @cached_property
    def kind(self) -> LabelKind:
        return kind_of(self.labels)

    @property
    def class_sizes(self) -> np.ndarray:
        return class_sizes(self.labels, len(self.classes))

    def folds(self, seed: int, needs_dev_split: bool) -> list[Fold]:
        """Return one fold, which is a dev split, or several for cross-validation."""
        rows = np.arange(len(self.labels))
        if self.given_dev:
            return [Fold(rows[: -self.given_dev], rows[-self.given_dev :])]
        one_fold = needs_dev_split or len(rows) >= CROSS_VALIDATE_BELOW
        if folds := self._draw(self.originals, seed, one_fold):
            tell_what_stays_together(self.originals, self.groups)
            return folds
        if folds := self._draw(rows, seed, one_fold):  # a toy set, in which each class repeats one text
            return folds
        if self.groups is not None and self.groups.max() != NO_GROUP:
            raise NbmlmError(
                "No group can be held out, as each has all the documents of some class. Choose smaller groups, or "
                f"leave out {worded('--group-column', 'groups')}."
            )
        cause = "No class has two documents" if self.kind.exclusive else "The labels have too few documents"
        raise NbmlmError(f"{cause}, so nothing can be held out. Add documents.")

    def _draw(self, originals: np.ndarray, seed: int, one_fold: bool) -> list[Fold]:
        families = families_of(originals, self.groups)
        count = FEWER_FOLDS if len(self.labels) >= FEWER_FOLDS_FROM and not one_fold else FOLDS
        fold_of_row = draw_folds(self.labels, families, count, seed)
        held = [fold_of_row == number for number in range(count)]
        if one_fold:
            dev = draw_dev(self.labels, families, seed)
            held = [dev if dev.any() else held[0]]  # a fifth of a tiny class rounds to nothing
        scored = [np.flatnonzero(marks & ~with_a_copy_in_train(marks, originals)) for marks in held]
        return [Fold(np.flatnonzero(~marks), own) for marks, own in zip(held, scored, strict=True) if len(own)]

    def holds_out_copies(self, fold: Fold) -> bool:
        """Tell whether the fold's scores are those of texts that it has learned from, as only a toy set's are."""
        return not self.given_dev and bool(np.isin(self.originals[fold.held], self.originals[fold.fit]).all())

    def held_ids(self, fold: Fold) -> list[str]:
        return [self.labelled.ids[row] for row in fold.held]

    def given_weights(self) -> np.ndarray:
        """Return the weight that the user gave each labelled document, which is 1 unless they said otherwise."""
        return np.ones(len(self.labels)) if self.sample_weights is None else self.sample_weights

    def balanced_weights(self) -> np.ndarray:
        """Return a weight for each labelled document, such that every class weighs the same in all."""
        weights = self.given_weights()
        return weights * balancing_weights(self.labels, weights)[self.labels]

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

    @cached_property
    def originals(self) -> np.ndarray:
        """For each labelled document, the first row of which it is a near-copy, or else its own."""
        return originals(self.words, self.indexer.words)

    def copies_among(self, test_texts: Sequence[str], unlabeled: Sequence[str]) -> int:
        """Count the test texts that are near-copies of a labelled text, or of one of those unlabelled ones."""
        words = Ragged.concatenate([self.words, self.indexer.encode([*unlabeled, *test_texts])])
        trained_on = len(words) - len(test_texts)
        return int((originals(words, self.indexer.words)[trained_on:] < trained_on).sum())


def held_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Return, in rising order, the rows that some fold holds out."""
    return np.sort(np.concatenate([fold.held for fold in folds]))


def all_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Return the rows of all folds. One fold may lack a row, if that has a copy in another group."""
    return np.unique(np.concatenate([rows for fold in folds for rows in (fold.fit, fold.held)]))


def narrowed_folds(folds: Sequence[Fold], rows: np.ndarray) -> list[Fold]:
    """Return the folds with only those rows. One that would hold nothing out is dropped."""
    narrowed = [Fold(np.intersect1d(fold.fit, rows), np.intersect1d(fold.held, rows)) for fold in folds]
    return [fold for fold in narrowed if len(fold.held)]


def load_examples(
    inputs: Iterable[SplitInput],
    cleaning: Cleaning,
    adapt_on: Sequence[str] = USUAL_ADAPT_ON,
    multi_label: bool = False,
    train_weights: np.ndarray | None = None,
    class_names: ClassNames | None = None,
) -> tuple[Examples, TestSplit]:
    """Load the splits into memory. Dev texts that are in the train split too are left out."""
    texts: dict[Split, list[str]] = {split: [] for split in Split}
    ids: list[str] = []
    unlabeled_ids: list[str] = []
    test_ids: list[str] = []

    def keep(split: Split, batch: list[Document]) -> None:
        texts[split].extend(document.text for document in batch)
        if split in (Split.TRAIN, Split.VALID):
            ids.extend(full_id(split, document.id) for document in batch)
        elif split == Split.UNLABELED:
            unlabeled_ids.extend(document.id for document in batch)
        else:
            test_ids.extend(full_id(split, document.id) for document in batch)

    catalog = load_splits(inputs, cleaning, keep, multi_label, class_names)
    new_rows = _unlabeled_rows_to_keep(catalog, adapt_on)
    if train_weights is not None:  # those that corrections have added, and the dev documents, count once
        train_weights = np.append(train_weights / train_weights.mean(), np.ones(len(ids) - len(train_weights)))
    examples = Examples(
        labelled=Texts(ids, texts[Split.TRAIN] + texts[Split.VALID]),
        labels=np.concatenate([catalog.labels_of(Split.TRAIN), catalog.labels_of(Split.VALID)]),
        classes=catalog.classes,
        given_dev=len(texts[Split.VALID]),
        unlabeled=[texts[Split.UNLABELED][row] for row in new_rows],
        unlabeled_ids=[unlabeled_ids[row] for row in new_rows],
        test=texts[Split.TEST] if "test" in adapt_on else [],
        adapt_on=adapt_on,
        groups=catalog.groups[np.isin(catalog.splits, [Split.TRAIN, Split.VALID])],
        sample_weights=train_weights,
    )
    return _without_dev_texts_in_train(examples), TestSplit(texts[Split.TEST], catalog.labels_of(Split.TEST), test_ids)


def _without_dev_texts_in_train(examples: Examples) -> Examples:
    if not examples.given_dev:
        return examples
    is_dev = np.arange(len(examples.labels)) >= len(examples.labels) - examples.given_dev
    is_left_out = dev_texts_in_train(is_dev, examples.originals, examples.groups)
    if not is_left_out.any():
        return examples
    return examples.only(np.flatnonzero(~is_left_out), examples.given_dev - int(is_left_out.sum()))


def _unlabeled_rows_to_keep(catalog: Catalog, adapt_on: Sequence[str]) -> list[int]:
    """Leave out each unlabelled text that is trained on anyway, as a labelled one."""
    labelled_splits = [split for split in (Split.TRAIN, Split.VALID) if str(split) in adapt_on]
    unlabeled = catalog.digests[catalog.splits == Split.UNLABELED]
    is_labelled_too = np.isin(unlabeled, catalog.digests[np.isin(catalog.splits, labelled_splits)])
    if is_labelled_too.any():
        log.info("%s of the unlabelled texts have a label too, and are trained on once", f"{is_labelled_too.sum():,}")
    return np.flatnonzero(~is_labelled_too).tolist()
