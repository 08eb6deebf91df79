"""Seeded draws of a dev split and of folds.

What is drawn is *families*, not documents. A family is one of the user's groups, or else a text with its near-copies.
Otherwise a model could be scored on what it has all but seen. Labels may be of either form.
"""

from __future__ import annotations

import logging

import numpy as np

from nbmlm_fairseq.corpus.labels import is_multi_label

log = logging.getLogger(__name__)

DEV_SHARE = 0.2
DEV_MOST = 10_000  # with the share, this gives the papers' 5,000 for IMDB and 10,000 for Yelp
NO_GROUP = -1
_NO_FOLD = -1


def families_of(originals: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return each document's family, given the row of its original and the number of its group."""
    if groups is None:
        return originals
    # A copy does not join two groups, or one "Thanks!" would join them all. It is left unscored instead.
    groups = np.where(groups == NO_GROUP, groups[originals], groups)
    return np.where(groups == NO_GROUP, originals, len(originals) + groups)


def with_a_copy_in_train(is_held: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Mark the held-out documents that must not be scored, as a near-copy of theirs is not held out."""
    return is_held & np.isin(originals, originals[~is_held])


def tell_what_stays_together(originals: np.ndarray, groups: np.ndarray | None) -> None:
    if copies := len(originals) - len(np.unique(originals)):
        log.info("%s labelled texts are copies or near-copies of others, and are held out with them", f"{copies:,}")
    if groups is not None and (count := len(np.unique(groups[groups != NO_GROUP]))):
        log.info("Each of the %s groups is held out whole", f"{count:,}")


def dev_texts_in_train(is_dev: np.ndarray, originals: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Mark the documents of a dev split that have a near-copy or their group in train, and say how many they are."""
    is_in_train = with_a_copy_in_train(is_dev, originals)
    what = "are copies or near-copies of train texts"
    if groups is not None and (is_of_its_group := with_a_copy_in_train(is_dev, groups) & (groups != NO_GROUP)).any():
        is_in_train |= is_of_its_group
        what = "have their group or a near-copy in the train split"
    if is_in_train.any():
        log.warning("%s of the %s dev texts %s, and are left out", f"{is_in_train.sum():,}", f"{is_dev.sum():,}", what)
    return is_in_train


class _Families:
    """Every array but ``of_document`` has one entry a family."""

    def __init__(self, labels: np.ndarray, families: np.ndarray) -> None:
        from scipy import sparse  # predicting imports this module, and does without SciPy

        _, self._first_document, self.of_document = np.unique(families, return_index=True, return_inverse=True)
        self.sizes = np.bincount(self.of_document)
        if is_multi_label(labels):  # having no label counts as one more class
            documents, labels = np.nonzero(np.column_stack([labels, ~labels.any(axis=1)]))
        else:
            documents = np.arange(len(labels))
        self._members = sparse.csr_matrix((np.ones(len(labels), bool), (labels, self.of_document[documents])))
        rarest_first = np.argsort(np.bincount(labels), kind="stable")
        least_rank = np.full(len(self), len(rarest_first))
        np.minimum.at(least_rank, self.of_document[documents], np.argsort(rarest_first)[labels])
        self.labels = rarest_first[least_rank]  # a family with several classes is drawn as the rarest of them

    def __len__(self) -> int:
        return len(self._first_document)

    def shuffled_by_class(self, marked: np.ndarray, seed: int) -> np.ndarray:
        """Return the numbers of the marked families, class after class, and in random order within each class."""
        in_reading_order = self.of_document[np.sort(self._first_document[marked])]
        shuffled = np.random.default_rng(seed).permutation(in_reading_order)
        return shuffled[np.argsort(self.labels[shuffled], kind="stable")]

    def alone_with_a_class(self) -> np.ndarray:
        """Mark the families that hold all the documents of some class."""
        return self._members[np.diff(self._members.indptr) == 1].getnnz(axis=0) > 0

    def keep_every_class_in_train(self, folds: np.ndarray) -> None:
        """Where one fold has all of a class, take the smallest family with that class out of the fold."""
        for of_class in np.split(self._members.indices, self._members.indptr[1:-1]):
            if len(of_class) and np.ptp(folds[of_class]) == 0:
                folds[of_class[self.sizes[of_class].argmin()]] = _NO_FOLD


def draw_dev(labels: np.ndarray, family_of_document: np.ndarray, seed: int) -> np.ndarray:
    """Mark a stratified dev split. A family stays on one side, and every class stays in the train split."""
    families = _Families(labels, family_of_document)
    share = min(DEV_SHARE, DEV_MOST / len(labels))
    room = np.round(share * np.bincount(families.labels, families.sizes))  # by class
    folds = np.full(len(families), _NO_FOLD)
    for family in families.shuffled_by_class(~families.alone_with_a_class(), seed):
        label, size = families.labels[family], families.sizes[family]
        comes_nearer_to_its_share = size < 2 * room[label]
        if comes_nearer_to_its_share:
            folds[family] = 0
            room[label] -= size
    families.keep_every_class_in_train(folds)
    return folds[families.of_document] == 0


def first_of_each(digests: np.ndarray) -> np.ndarray:
    """Mark the first document of each distinct text."""
    _, first_documents = np.unique(digests, return_index=True)
    is_first = np.zeros(len(digests), bool)
    is_first[first_documents] = True
    return is_first


def draw_folds(labels: np.ndarray, family_of_document: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return each document's stratified fold. A family shares one.

    The only family of a class gets -1. It is in no fold, because no model could learn the class while it is held out.
    """
    families = _Families(labels, family_of_document)
    shuffled = families.shuffled_by_class(~families.alone_with_a_class(), seed)
    dealt = shuffled[np.lexsort([-families.sizes[shuffled], families.labels[shuffled]])]  # so that folds come out even
    folds = np.full(len(families), _NO_FOLD)
    folds[dealt] = np.arange(len(dealt)) % count
    families.keep_every_class_in_train(folds)
    return folds[families.of_document]
