"""One pass over a user's sources: ids go to disk, and a few bytes a document stay in memory."""

from __future__ import annotations

import json
import logging
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import ColumnNames, Document, ReadOptions, digest, in_batches
from nbmlm_fairseq.corpus.labels import Classes
from nbmlm_fairseq.corpus.reader import locate, read
from nbmlm_fairseq.corpus.splits import draw_dev
from nbmlm_fairseq.datadir.binarized import ItemWriter, read_items
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.ragged import Ragged

log = logging.getLogger(__name__)

SPLITS = ("train", "valid", "test", "unlabeled")
TRAIN, VALID, TEST, UNLABELED = range(4)


@dataclass(frozen=True)
class Sources:
    """The DATA arguments of the commands."""

    train: str
    valid: str | None = None
    test: str | None = None
    unlabeled: tuple[str, ...] = ()
    adapt_on: tuple[str, ...] | None = None  # None is train, and unlabeled if there is any
    seed: int = 1
    options: ReadOptions = field(default_factory=ReadOptions)
    cleaning: Cleaning = field(default_factory=Cleaning)

    def __post_init__(self) -> None:
        for _, source in self.by_split():
            locate(source)
        for name in self.adapt_on or ():
            if name not in SPLITS:
                raise NbmlmError(f"--adapt-on has no split {name!r}. Join some of {', '.join(SPLITS)} with commas.")
            if name != "valid" and not getattr(self, name):
                raise NbmlmError(f"--adapt-on names {name}, but there is no --{name}. Give one, or leave it out.")

    @property
    def adapted(self) -> tuple[str, ...]:
        return self.adapt_on or (("train", "unlabeled") if self.unlabeled else ("train",))

    def by_split(self) -> list[tuple[int, str]]:
        labelled = [(split, source) for split, source in enumerate((self.train, self.valid, self.test)) if source]
        return labelled + [(UNLABELED, source) for source in self.unlabeled]


class SourceReader:
    """Reads sources in turn, the train split first, and the others by its columns where they have them."""

    def __init__(self, sources: Sources) -> None:
        self.sources, self.columns = sources, ColumnNames()

    def __call__(self, split: int, source: str) -> Iterator[Document]:
        def remember(columns: ColumnNames) -> None:
            self.columns = columns if split == TRAIN else self.columns

        options = replace(self.sources.options, trained=self.columns, lenient=split == UNLABELED)
        return read(source, options, labelled=split != UNLABELED, not_classes=self.sources.unlabeled, on_open=remember)


@dataclass(frozen=True, eq=False)
class Staged:
    """Every document of every source, in the order read. Each array has one entry a document."""

    items: Ragged
    splits: np.ndarray
    labels: np.ndarray  # -1 for none
    digests: np.ndarray
    characters: np.ndarray
    classes: list[str]
    _ids: Path

    def ids(self) -> Iterator[str]:
        with open(self._ids, encoding="utf-8") as file:
            yield from map(json.loads, file)


def stage(sources: Sources, encode: Callable[[list[str]], Ragged], folder: Path) -> Staged:
    classes, reader = Classes(), SourceReader(sources)
    splits, labels, digests, characters = array("b"), array("i"), array("Q"), array("i")
    with ItemWriter(folder / "items") as items, open(folder / "ids", "w", encoding="utf-8") as ids:
        for number, (split, source) in enumerate(sources.by_split()):
            several = split == UNLABELED and len(sources.unlabeled) > 1  # each has a row 1
            prefix = f"{number - len(sources.by_split()) + len(sources.unlabeled) + 1}:" if several else ""
            with progress(f"Tokenizing {SPLITS[split]}", "documents") as bar:
                for batch in in_batches(reader(split, source)):
                    texts = [sources.cleaning(document.text) for document in batch]
                    for document, text in zip(batch, texts, strict=True):
                        ids.write(json.dumps(prefix + document.id) + "\n")
                        splits.append(split)
                        labels.append(class_index(classes, split, document))
                        digests.append(digest(text))
                        characters.append(len(text))
                    items.add(encode(texts))
                    bar.update(len(batch))
            if split == TRAIN:  # read first, so that a wrong column is refused before the long part
                names, final_index = classes.finish(source)

    staged = Staged(
        read_items(folder / "items"),
        np.array(splits),
        np.append(final_index, -1)[labels],
        np.array(digests),
        np.array(characters),
        names,
        folder / "ids",
    )
    if not sources.valid:
        train = np.flatnonzero(staged.splits == TRAIN)
        dev = train[draw_dev(staged.labels[train], staged.digests[train], sources.seed)]
        staged.splits[dev] = VALID
        log.info("Drew a stratified dev split of %s documents, with seed %d", f"{len(dev):,}", sources.seed)
    return staged


def class_index(classes: Classes, split: int, document: Document) -> int:
    if document.label is None:
        return -1
    return classes.add(document.label) if split == TRAIN else classes.find(document.label, document.place)
