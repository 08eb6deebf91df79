"""The files that a command was given, and reading them as splits or as plain texts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from nbmlm_fairseq.corpus import slow_pipe
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import ColumnNames, Document, ReadOptions, ReadRequest, in_batches
from nbmlm_fairseq.corpus.formats.archives import Unpacker
from nbmlm_fairseq.corpus.reader import STANDARD_INPUT, locate, open_source, read
from nbmlm_fairseq.corpus.splits import SPLIT_NAMES, Split, SplitInput
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.progress import progress


@dataclass(frozen=True)
class Sources:
    """The DATA arguments of ``preprocess``, ``fit`` and ``compare``."""

    train: str | None  # with ``classes``, there may be none
    valid: str | None = None
    test: str | None = None
    unlabeled: tuple[str, ...] = ()
    adapt_on: tuple[str, ...] | None = None  # as the user gave it; ``adapted`` fills in the default
    seed: int = 1
    options: ReadOptions = field(default_factory=ReadOptions)
    cleaning: Cleaning = field(default_factory=Cleaning)
    test_has_labels: bool = True
    partly_labeled: bool | None = None  # None in a command that has no such flag
    more_train: tuple[str, ...] = ()  # the sources of --train after the first
    classes: str | None = None  # the file of their names

    def __post_init__(self) -> None:
        for path in self.paths:
            locate(path)
        if not (self.train or (self.classes and self.unlabeled)):
            raise NbmlmError(
                "There is nothing to learn from. Give labelled texts as --train, or the names of the classes as "
                "--classes and texts as --unlabeled."
            )
        for name in self.adapt_on or ():
            if name not in SPLIT_NAMES:
                raise NbmlmError(
                    f"--adapt-on has no split {name!r}. Join some of {', '.join(SPLIT_NAMES)} with commas."
                )
            is_in_train = name in ("train", "valid") or (name == "unlabeled" and self.partly_labeled)
            if not is_in_train and not getattr(self, name):
                raise NbmlmError(f"--adapt-on names {name}, but there is no --{name}. Give one, or leave it out.")
        if not self.test_has_labels and "test" not in self.adapted:
            raise NbmlmError(
                "Test texts without labels can only be adapted on. Give --test, and name test in --adapt-on."
            )

    @property
    def adapted(self) -> tuple[str, ...]:
        """The names of the splits that are trained on as plain texts."""
        if self.adapt_on:
            return self.adapt_on
        return ("train", "unlabeled") if self.unlabeled or self.partly_labeled else ("train",)

    @property
    def all_train(self) -> tuple[str, ...]:
        return (self.train, *self.more_train) if self.train else ()

    @property
    def paths(self) -> list[str]:
        return [path for _, path in self.by_split()] + ([self.classes] if self.classes else [])

    def by_split(self) -> list[tuple[Split, str]]:
        """Return every path with its split, in the order of reading."""
        given: list[tuple[Split, str | None]] = [(Split.TRAIN, path) for path in self.all_train]
        given += [(Split.VALID, self.valid), (Split.TEST, self.test)]
        given += [(Split.UNLABELED, path) for path in self.unlabeled]
        return [(split, path) for split, path in given if path]


class SourceReader:
    """Opens sources for ``load_splits``. It reads the later ones by the train split's columns, where they have them."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.train_columns = ColumnNames()  # known once the train split has been opened
        self._rows_without_labels: list[Document] = []  # of the train split, under --partly-labeled

    def inputs(self) -> Iterator[SplitInput]:
        """Yield each source with its split. Read its documents, if at all, before asking for the next source."""
        with Unpacker(self.sources.paths) as unpacker:
            train_name = " and ".join(self.sources.all_train) or "The train split"
            yield SplitInput(Split.TRAIN, train_name, self._train_documents(unpacker))
            for split, path in self.sources.by_split():
                if split in (Split.VALID, Split.TEST):
                    yield SplitInput(split, path, self._documents(split, path, unpacker))
            if self._rows_without_labels:
                yield SplitInput(Split.UNLABELED, f"The unlabelled part of {train_name}", self._rows_without_labels)
            for number, path in enumerate(self.sources.unlabeled, 1):
                is_one_of_several = len(self.sources.unlabeled) > 1 or self._rows_without_labels
                prefix = f"{number}:" if is_one_of_several else ""
                yield SplitInput(Split.UNLABELED, path, self._documents(Split.UNLABELED, path, unpacker, prefix))

    def _train_documents(self, unpacker: Unpacker) -> Iterator[Document]:
        for number, path in enumerate(self.sources.all_train, 1):
            yield from self._documents(
                Split.TRAIN, path, unpacker, f"train{number}:" if self.sources.more_train else ""
            )

    def _documents(self, split: Split, path: str, unpacker: Unpacker, prefix: str = "") -> Iterator[Document]:
        """Yield a source's documents. Their ids get the ``prefix``, as each of several sources may have the id 1."""

        def keep(row: Document) -> None:
            if row.gap and not row.gap.is_always_left_out:
                self._rows_without_labels.append(row._replace(id=prefix + row.id, gap=None))

        options = self.sources.options
        partly_labeled = self.sources.partly_labeled if split == Split.TRAIN else None
        request = ReadRequest(
            options=replace(options, skip_unlabeled=True) if partly_labeled else options,
            labelled=self.sources.test_has_labels if split == Split.TEST else split != Split.UNLABELED,
            lenient=split == Split.UNLABELED and bool(self.sources.train),
            train_columns=self.train_columns,
            needs_groups=split == Split.TRAIN and bool(options.group_column),
            partly_labeled=partly_labeled,
            on_skip=keep if partly_labeled else None,
            not_classes=self.sources.unlabeled,
        )
        opened = open_source(path, request, unpacker)
        stands_for_train = split == Split.UNLABELED and not self.sources.train
        if (split == Split.TRAIN or stands_for_train) and self.train_columns == ColumnNames():
            self.train_columns = opened.columns
        for document in opened.documents:
            yield document._replace(id=prefix + document.id) if prefix else document


def document_batches(
    source: str,
    options: ReadOptions,
    train_text_columns: Sequence[str],
    activity: str,
    keep_cells: bool = False,
    train_id_column: str | None = None,
) -> Iterator[list[Document]]:
    """Yield the documents of a source in batches, under a progress bar that names the ``activity``."""
    columns = ColumnNames(tuple(train_text_columns), id=train_id_column)
    if source == STANDARD_INPUT and slow_pipe.is_live():
        request = ReadRequest(options=options, train_columns=columns, keep_cells=keep_cells)
        yield from slow_pipe.batches_as_they_come(request)  # with no bar, which would come between the answers
        return
    with progress(activity, "documents") as bar:
        for batch in in_batches(read(source, options, train_columns=columns, keep_cells=keep_cells)):
            yield batch
            bar.update(len(batch))
