"""The one loader of labelled splits, which serves ``preprocess``, ``fit`` and ``TextClassifier``.

It cleans the texts, learns the classes from the train split, and holds the other splits to those classes. The caller
decides what becomes of the texts, so that a corpus need not fit in memory.
"""

from __future__ import annotations

import logging
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbmlm_fairseq.corpus.class_names import ClassNames, NamedClasses
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import Document, digest, in_batches, quoted
from nbmlm_fairseq.corpus.draws import NO_GROUP
from nbmlm_fairseq.corpus.labels import Classes, label_key
from nbmlm_fairseq.progress import progress

if TYPE_CHECKING:
    from scipy import sparse
log = logging.getLogger(__name__)

_IDS_SHOWN = 5


class Split(IntEnum):
    """A split is a small number in arrays, and prints as the name of its flag."""

    TRAIN = 0
    VALID = 1
    TEST = 2
    UNLABELED = 3

    def __str__(self) -> str:
        return self.name.lower()


SPLIT_NAMES = tuple(str(split) for split in Split)


def full_id(split: Split, id_: str) -> str:
    """Return the id by which a document is known among those of all splits."""
    return f"{split}:{id_}"


class SplitInput(NamedTuple):
    """Documents that belong to one split, and what messages call them."""

    split: Split
    name: str
    documents: Iterable[Document]


@dataclass(frozen=True, eq=False)
class Catalog:
    """What is remembered of the loaded documents. Each array has one entry a document, in the order of reading."""

    splits: np.ndarray
    is_labelled: np.ndarray
    marks: sparse.csr_matrix  # documents x classes
    digests: np.ndarray  # equal for exact copies of a text
    groups: np.ndarray  # a number for each value of --group-column, or NO_GROUP
    characters: np.ndarray
    classes: list[str]
    multi_label: bool

    def labels_of(self, split: Split) -> np.ndarray:
        """Return the labels of a split, in the form that ``labels.py`` describes."""
        marks = self.marks_of(split)
        return marks.toarray() if self.multi_label else marks.indices

    def marks_of(self, split: Split) -> sparse.csr_matrix:
        return self.marks[self.is_labelled & (self.splits == split)]

    def names_of(self, document: int) -> list[str]:
        """Return the names of a document's labels."""
        start, stop = self.marks.indptr[document : document + 2]
        return [self.classes[index] for index in self.marks.indices[start:stop]]


def load_splits(
    inputs: Iterable[SplitInput],
    cleaning: Cleaning,
    receive: Callable[[Split, list[Document]], None],
    multi_label: bool = False,
    class_names: ClassNames | None = None,
) -> Catalog:
    """Read the inputs in turn, and hand each batch of cleaned documents to ``receive``.

    The train split must come first. Its classes are settled as soon as it ends, so a wrong label column is refused
    before the long unlabelled sources are read. With ``class_names``, those are the classes, and it may be empty.
    """
    classes = NamedClasses(class_names) if class_names else Classes(multi_label)
    splits = array("b")
    is_labelled = array("b")
    labels = array("i")  # those of all documents, end to end
    label_ends = array("q", [0])
    digests = array("Q")
    groups = array("i")
    group_numbers: dict[str | None, int] = {None: NO_GROUP}
    characters = array("i")
    train_ids: list[str] = []
    for split, name, documents in inputs:
        with progress(f"Reading {split}", "documents") as bar:
            for batch in in_batches(documents):
                cleaned = [document._replace(text=cleaning(document.text)) for document in batch]
                for document in cleaned:
                    splits.append(split)
                    is_labelled.append(document.label is not None or document.labels is not None)
                    labels.extend(_provisional_labels(classes, split, document))
                    label_ends.append(len(labels))
                    digests.append(digest(document.text))
                    groups.append(
                        group_numbers.setdefault(document.group and label_key(document.group), len(group_numbers) - 1)
                    )
                    characters.append(len(document.text))
                if split == Split.TRAIN:
                    train_ids += [document.id for document in cleaned]
                receive(split, cleaned)
                bar.update(len(cleaned))
        if split == Split.TRAIN:
            names, final_index = classes.finish(name)
            _warn_of_contradictions(name, train_ids, np.array(digests), labels, label_ends)
            train_ids.clear()

    from scipy import sparse  # predicting imports this module, and does without SciPy

    shape = (len(splits), len(names))
    marks = sparse.csr_matrix((np.ones(len(labels), bool), final_index[np.array(labels)], label_ends), shape)
    marks.sort_indices()
    return Catalog(
        np.array(splits),
        np.array(is_labelled, bool),
        marks,
        np.array(digests),
        np.array(groups),
        np.array(characters),
        names,
        multi_label,
    )


def _warn_of_contradictions(
    name: str, ids: list[str], digests: np.ndarray, labels: array[int], ends: array[int]
) -> None:
    """Count the texts whose copies differ in their labels, and show the ids of the first few."""
    _, text_of_row, copies = np.unique(digests, return_inverse=True, return_counts=True)
    ids_by_labels: dict[int, dict[frozenset[int], str]] = defaultdict(dict)  # for each text that has copies
    for row in np.flatnonzero(copies[text_of_row] > 1).tolist():
        ids_by_labels[text_of_row[row]].setdefault(frozenset(labels[ends[row] : ends[row + 1]]), ids[row])
    if disputed := [" and ".join(map(quoted, own.values())) for own in ids_by_labels.values() if len(own) > 1]:
        counted = f"{name}: {len(disputed):,} texts come more than once, with different labels"
        log.warning("%s. All their rows are trained on. See the ids %s", counted, "; ".join(disputed[:_IDS_SHOWN]))


def _provisional_labels(classes: Classes | NamedClasses, split: Split, document: Document) -> list[int]:
    if split == Split.TRAIN:
        return [classes.add(label) for label in document.all_labels]
    return [classes.find(label, document.place) for label in document.all_labels]
