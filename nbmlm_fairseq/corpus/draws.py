"""Seeded draws of a dev split and of folds.

What is drawn is distinct texts, not documents. Otherwise a model could be scored on a copy of a text that it was
trained on.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

DEV_SHARE = 0.2
DEV_MOST = 10_000  # with the share, this gives the papers' 5,000 for IMDB and 10,000 for Yelp
_NO_FOLD = -1


class _DistinctTexts:
    """Groups the copies of each text. Every array but ``of_document`` has one entry a distinct text."""

    def __init__(self, labels: np.ndarray, digests: np.ndarray) -> None:
        _, self.first_document, self.of_document = np.unique(digests, return_index=True, return_inverse=True)
        self.labels = labels[self.first_document]
        self.copies = np.bincount(self.of_document)
        self.disputed = self.any_copy(labels != self.labels[self.of_document])  # its copies disagree on the label

    def __len__(self) -> int:
        return len(self.first_document)

    def any_copy(self, marked_documents: np.ndarray) -> np.ndarray:
        """Mark the texts that have a copy among the marked documents."""
        return np.bincount(self.of_document, weights=marked_documents) > 0

    def shuffled_by_class(self, marked_texts: np.ndarray, seed: int) -> np.ndarray:
        """Return the numbers of the marked texts, class after class, and in random order within each class."""
        in_reading_order = self.of_document[np.sort(self.first_document[marked_texts])]
        shuffled = np.random.default_rng(seed).permutation(in_reading_order)
        return shuffled[np.argsort(self.labels[shuffled], kind="stable")]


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


def draw_dev(labels: np.ndarray, digests: np.ndarray, seed: int) -> np.ndarray:
    """Mark a stratified dev split. Copies of a text stay on one side, and every class stays in the train split."""
    texts = _DistinctTexts(labels, digests)
    class_sizes = np.bincount(labels)
    candidates = texts.shuffled_by_class(~texts.disputed, seed)
    class_ends = np.cumsum(np.bincount(texts.labels[candidates], minlength=len(class_sizes)))
    candidates_by_class = np.split(candidates, class_ends[:-1])

    share = min(DEV_SHARE, DEV_MOST / len(labels))
    in_dev = np.zeros(len(texts), bool)
    for class_size, class_candidates in zip(class_sizes, candidates_by_class, strict=True):
        room = round(share * class_size)
        for text in class_candidates:
            if room == 0:
                break
            if texts.copies[text] <= room:
                in_dev[text] = True
                room -= texts.copies[text]
    return in_dev[texts.of_document]


def first_of_each(digests: np.ndarray) -> np.ndarray:
    """Mark the first document of each distinct text."""
    _, first_documents = np.unique(digests, return_index=True)
    is_first = np.zeros(len(digests), bool)
    is_first[first_documents] = True
    return is_first


def draw_folds(labels: np.ndarray, digests: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Return each document's stratified fold. Copies of a text share one.

    The only text of a class gets -1. It is in no fold, because no model could learn the class while it is held out.
    """
    texts = _DistinctTexts(labels, digests)
    texts_by_class = np.bincount(texts.labels[~texts.disputed], minlength=labels.max() + 1)
    is_scarce_class = texts_by_class < 2
    never_held_out = texts.any_copy(is_scarce_class[labels])
    dealt = texts.shuffled_by_class(~never_held_out, seed)
    fold_of_text = np.full(len(texts), _NO_FOLD)
    fold_of_text[dealt] = np.arange(len(dealt)) % folds
    return fold_of_text[texts.of_document]
