"""The files that a command was given, and reading them as splits or as plain texts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import ColumnNames, Document, ReadOptions, in_batches
from nbmlm_fairseq.corpus.formats.archives import Unpacker
from nbmlm_fairseq.corpus.reader import locate, read
from nbmlm_fairseq.corpus.splits import SPLIT_NAMES, Split, SplitInput
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.progress import progress


@dataclass(frozen=True)
class Sources:
    """The DATA arguments of ``preprocess``, ``fit`` and ``compare``."""

    train: str
    valid: str | None = None
    test: str | None = None
    unlabeled: tuple[str, ...] = ()
    adapt_on: tuple[str, ...] | None = None  # as the user gave it; ``adapted`` fills in the default
    seed: int = 1
    options: ReadOptions = field(default_factory=ReadOptions)
    cleaning: Cleaning = field(default_factory=Cleaning)
    test_has_labels: bool = True

    def __post_init__(self) -> None:
        for path in self.paths:
            locate(path)
        for name in self.adapt_on or ():
            if name not in SPLIT_NAMES:
                raise NbmlmError(
                    f"--adapt-on has no split {name!r}. Join some of {', '.join(SPLIT_NAMES)} with commas."
                )
            if name != "valid" and not getattr(self, name):  # a dev split can be drawn from --train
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
        return ("train", "unlabeled") if self.unlabeled else ("train",)

    @property
    def paths(self) -> list[str]:
        return [path for _, path in self.by_split()]

    def by_split(self) -> list[tuple[Split, str]]:
        """Return every path with its split, in the order of reading."""
        given = [(Split.TRAIN, self.train), (Split.VALID, self.valid), (Split.TEST, self.test)]
        given += [(Split.UNLABELED, path) for path in self.unlabeled]
        return [(split, path) for split, path in given if path]


class SourceReader:
    """Opens sources for ``load_splits``. It reads the later ones by the train split's columns, where they have them."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.train_columns = ColumnNames()  # known once the train split has been opened

    def inputs(self) -> Iterator[SplitInput]:
        """Yield each source with its split. Read its documents, if at all, before asking for the next source."""
        with Unpacker(self.sources.paths) as unpacker:
            for split, path in self.sources.by_split():
                if split != Split.UNLABELED:
                    yield SplitInput(split, path, self._documents(split, path, unpacker))
            for number, path in enumerate(self.sources.unlabeled, 1):
                documents = self._documents(Split.UNLABELED, path, unpacker)
                if len(self.sources.unlabeled) > 1:  # each of them may have a document with the id 1
                    documents = _with_id_prefix(documents, f"{number}:")
                yield SplitInput(Split.UNLABELED, path, documents)

    def _documents(self, split: Split, path: str, unpacker: Unpacker) -> Iterator[Document]:
        def remember(columns: ColumnNames) -> None:
            if split == Split.TRAIN:
                self.train_columns = columns

        yield from read(
            path,
            self.sources.options,
            labelled=self.sources.test_has_labels if split == Split.TEST else split != Split.UNLABELED,
            lenient=split == Split.UNLABELED,
            train_columns=self.train_columns,
            not_classes=self.sources.unlabeled,
            unpacker=unpacker,
            on_open=remember,
        )


def _with_id_prefix(documents: Iterator[Document], prefix: str) -> Iterator[Document]:
    for document in documents:
        yield document._replace(id=prefix + document.id)


def text_batches(
    source: str, options: ReadOptions, train_text_columns: Sequence[str], activity: str
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the ids and the texts of a source in batches, under a progress bar that names the ``activity``."""
    documents = read(source, options, labelled=False, train_columns=ColumnNames(tuple(train_text_columns)))
    with progress(activity, "documents") as bar:
        for batch in in_batches(documents):
            yield [document.id for document in batch], [document.text for document in batch]
            bar.update(len(batch))
