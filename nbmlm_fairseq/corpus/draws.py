"""Seeded draws of a dev split and of folds.

What is drawn is *families*, not documents. A family is a text with its near-copies, and with all documents of the same
group. Otherwise a model could be scored on what it has all but seen.
"""

from __future__ import annotations

import logging

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

log = logging.getLogger(__name__)

DEV_SHARE = 0.2
DEV_MOST = 10_000  # with the share, this gives the papers' 5,000 for IMDB and 10,000 for Yelp
NO_GROUP = -1
_NO_FOLD = -1


def families_of(originals: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return each document's family, given the row of its original and the number of its group."""
    if groups is None:
        return originals
    documents = len(originals)
    grouped = np.flatnonzero(groups != NO_GROUP)
    # In this graph the documents come first, and then a node for each group.
    edges = (np.append(np.arange(documents), grouped), np.append(originals, documents + groups[grouped]))
    nodes = documents + groups.max() + 1
    graph = sparse.coo_matrix((np.ones(len(edges[0]), bool), edges), (nodes, nodes))
    return connected_components(graph, directed=False)[1][:documents]


def tell_what_stays_together(originals: np.ndarray, groups: np.ndarray | None) -> None:
    if copies := len(originals) - len(np.unique(originals)):
        log.info("%s labelled texts are copies or near-copies of others, and are held out with them", f"{copies:,}")
    if groups is not None and (count := len(np.unique(groups[groups != NO_GROUP]))):
        log.info("Each of the %s groups is held out whole", f"{count:,}")


def dev_texts_in_train(originals: np.ndarray, train_size: int) -> np.ndarray:
    """Mark the texts of a given dev split that must not be scored. ``originals`` covers train, and then that split."""
    is_in_train = originals[train_size:] < train_size
    if is_in_train.any():
        counts = f"{is_in_train.sum():,} of the {len(is_in_train):,}"
        log.warning("%s dev texts are copies or near-copies of train texts, and are left out", counts)
    return is_in_train


class _Families:
    """Every array but ``of_document`` has one entry a family."""

    def __init__(self, labels: np.ndarray, families: np.ndarray) -> None:
        _, self._first_document, self.of_document = np.unique(families, return_index=True, return_inverse=True)
        self.sizes = np.bincount(self.of_document)
        self._members = sparse.csr_matrix((np.ones(len(labels), bool), (labels, self.of_document)))  # by class
        rarest_first = np.argsort(np.bincount(labels), kind="stable")
        least_rank = np.full(len(self), len(rarest_first))
        np.minimum.at(least_rank, self.of_document, np.argsort(rarest_first)[labels])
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


def strata_of(marks: np.ndarray | sparse.csr_matrix) -> np.ndarray:
    """Group documents that may have several labels, so that a draw can take the groups for classes.

    A document goes with its rarest label. The first document of each label is a group by itself, and so is never held
    out. That way every label is learned, whatever is drawn.
    """
    by_label = sparse.csc_matrix(marks)
    documents, labels = by_label.shape
    strata = np.full(documents, labels)  # for a document with no label
    for label in np.argsort(-np.diff(by_label.indptr), kind="stable"):  # a rarer label overwrites a commoner one
        strata[by_label[:, [label]].indices] = label
    first_documents = np.asarray(by_label.argmax(axis=0)).ravel()
    strata[first_documents] = labels + 1 + np.arange(labels)
    return np.unique(strata, return_inverse=True)[1]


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
