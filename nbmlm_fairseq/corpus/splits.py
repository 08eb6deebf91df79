"""The one loader of labelled splits, which serves ``preprocess``, ``fit`` and ``TextClassifier``.

It cleans the texts, learns the classes from the train split, and holds the other splits to those classes. The caller
decides what becomes of the texts, so that a corpus need not fit in memory.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import Document, digest, in_batches
from nbmlm_fairseq.corpus.labels import Classes
from nbmlm_fairseq.progress import progress

NO_LABEL = -1


class Split(IntEnum):
    """A split is a small number in arrays, and prints as the name of its flag."""

    TRAIN = 0
    VALID = 1
    TEST = 2
    UNLABELED = 3

    def __str__(self) -> str:
        return self.name.lower()


SPLIT_NAMES = tuple(str(split) for split in Split)


class SplitInput(NamedTuple):
    """Documents that belong to one split, and what messages call them."""

    split: Split
    name: str
    documents: Iterable[Document]


@dataclass(frozen=True, eq=False)
class Catalog:
    """What is remembered of the loaded documents. Each array has one entry a document, in the order of reading."""

    splits: np.ndarray
    labels: np.ndarray  # an index into ``classes``, or NO_LABEL
    digests: np.ndarray  # equal for copies of a text
    characters: np.ndarray
    classes: list[str]

    def labels_of(self, split: Split) -> np.ndarray:
        return self.labels[self.splits == split]

    def overlap(self, split: Split, other: Split) -> int:
        """Count the documents of ``split`` whose text is in ``other`` too."""
        return int(np.isin(self.digests[self.splits == split], self.digests[self.splits == other]).sum())


def load_splits(
    inputs: Iterable[SplitInput], cleaning: Cleaning, receive: Callable[[Split, list[Document]], None]
) -> Catalog:
    """Read the inputs in turn, and hand each batch of cleaned documents to ``receive``.

    The train split must come first. Its classes are settled as soon as it ends, so a wrong label column is refused
    before the long unlabelled sources are read.
    """
    classes = Classes()
    splits = array("b")
    labels = array("i")
    digests = array("Q")
    characters = array("i")
    for split, name, documents in inputs:
        with progress(f"Reading {split}", "documents") as bar:
            for batch in in_batches(documents):
                cleaned = [document._replace(text=cleaning(document.text)) for document in batch]
                for document in cleaned:
                    splits.append(split)
                    labels.append(_provisional_label(classes, split, document))
                    digests.append(digest(document.text))
                    characters.append(len(document.text))
                receive(split, cleaned)
                bar.update(len(cleaned))
        if split == Split.TRAIN:
            names, final_index = classes.finish(name)

    provisional = np.array(labels)
    final_labels = np.where(provisional == NO_LABEL, NO_LABEL, final_index[provisional])
    return Catalog(np.array(splits), final_labels, np.array(digests), np.array(characters), names)


def _provisional_label(classes: Classes, split: Split, document: Document) -> int:
    if document.label is None:
        return NO_LABEL
    if split == Split.TRAIN:
        return classes.add(document.label)
    return classes.find(document.label, document.place)
