"""What the reader takes and what it gives, and the limits on that."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from typing import NamedTuple

from nbmlm_fairseq.errors import NbmlmError, worded

_BATCH_CHARACTERS = 1 << 20
_DOCUMENT_OVERHEAD = 100  # counted as characters, so that a batch of empty texts ends too

# No real data set reaches these limits. A file beyond them is refused before it can fill the memory or the disk.
MOST_CHARACTERS = 20_000_000  # in a document, a line or a JSON value
MOST_NESTING = 100  # levels in a JSON value
MOST_CLASSES = 5000
MOST_EXPANSION = 200  # times the stored size; compression shrinks real text only 3 to 10 times
FREE_EXPANSION = 1 << 28  # bytes to which any file may expand, however small it is


class Gap(Enum):
    """Why a row has no label, as messages say it."""

    EMPTY = "no label"
    UNANNOTATED = "no label, as it has not been annotated"
    UNCLEAR = "no label. This export does not tell whether nobody has annotated the row, or no label applies to it"
    SET_ASIDE = "rows that are marked as rejected, skipped or cancelled"
    TIED = "texts whose annotators are tied"

    @property
    def is_always_left_out(self) -> bool:
        return self in (Gap.SET_ASIDE, Gap.TIED)


class Document(NamedTuple):
    id: str
    text: str
    label: str | None
    place: str  # the file and the line, for messages
    cells: dict[str, str] | None = None  # a table's whole row by its columns' names, if the command asks for it
    gap: Gap | None = None
    labels: tuple[str, ...] | None = None  # in place of ``label``; the reader leaves them only under --multi-label
    group: str | None = None  # its cell in --group-column, unless that is empty

    @property
    def all_labels(self) -> tuple[str, ...]:
        """Its one label, or its several, or none."""
        return (self.labels or ()) if self.label is None else (self.label,)


class ColumnNames(NamedTuple):
    """The names of the columns from which a table's texts and labels were taken."""

    text: tuple[str, ...] = ()
    label: str | None = None
    marks: tuple[str, ...] = ()  # the columns of zeros and ones, by the labels that they stand for
    id: str | None = None


_NO_NAMES = ColumnNames()


class Opened(NamedTuple):
    """What the reader of a format returns."""

    description: str  # tells the user how the source is being read
    documents: Iterator[Document]
    columns: ColumnNames = _NO_NAMES
    has_groups: bool = False  # it is a table that has the --group-column


@dataclass(frozen=True)
class ReadOptions:
    """The flags of every command that reads a source. A column is a name or a 1-based number."""

    text_columns: tuple[str, ...] = ()
    label_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_unlabeled: bool = False
    quotes: str | None = None
    separator: str | None = None
    multi_label: bool = False
    mark_columns: tuple[str, ...] = ()  # under --multi-label, a repeated --label-column: each has zeros and ones
    group_column: str | None = None
    empty_means_none: bool = False


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    """What the reader of a format is given: the user's flags, and what the command wants of this one source."""

    options: ReadOptions
    labelled: bool = False  # the command wants labels
    labels_only: bool = False  # it wants no texts, so a table may lack a text column
    lenient: bool = False  # a table may lack the columns that the flags name
    train_columns: ColumnNames = _NO_NAMES  # those of the train split, which are used if this table has them too
    keep_cells: bool = False  # it wants each document's whole row
    needs_groups: bool = False  # it must have the --group-column, which other sources may lack
    partly_labeled: bool | None = None  # it takes rows without a label as unlabelled texts; None if it never could
    on_skip: Callable[[Document], object] | None = None  # is called with each row that is left out
    not_classes: Sequence[str] = ()  # other sources, which may be subfolders of this one
    inside: tuple[str, ...] = ()  # the keys by which the source leads on into a JSON file

    @property
    def text_names(self) -> tuple[str, ...]:
        """The names by which a column is known to hold the text."""
        return ("text", *self.options.text_columns, *self.train_columns.text)

    @property
    def wanted_columns(self) -> list[str]:
        """The columns that the flags name, and those of the train split."""
        options, train = self.options, self.train_columns
        flagged = (*options.text_columns, options.label_column, *options.mark_columns, options.id_column)
        return [
            name for name in dict.fromkeys((*flagged, *train.text, train.label, train.id, options.group_column)) if name
        ]


def digest(text: str) -> int:
    """Return 64 bits that stand for a text in a search for copies, however its accents are composed."""
    text = unicodedata.normalize("NFC", text)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def quoted(text: str, most: int = 40) -> str:
    """Quote a user's value for a message, cut short and with its control characters escaped."""
    return repr(text if len(text) <= most else text[:most] + "...")


def listed(names: Iterable[str], most: int = 30) -> str:
    """Quote the first few names for a message."""
    return ", ".join(quoted(name, 80) for name in islice(names, most))


def in_batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    """Yield the documents in order, in batches of about a million characters."""
    batch: list[Document] = []
    size = 0
    for document in documents:
        batch.append(document)
        size += len(document.text) + _DOCUMENT_OVERHEAD
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def too_long(place: str) -> NbmlmError:
    """Return the error for a document, a line or a JSON value that is over the limit."""
    return NbmlmError(
        f"{place}: more than {MOST_CHARACTERS:,} characters in one piece. Look for a quote or a bracket that is not "
        "closed, or for missing line breaks; or split the text."
    )


def check_classes(count: int, source: str) -> None:
    if count > MOST_CLASSES:
        advice = worded("Check --label-column", "Check that it holds the labels")
        raise NbmlmError(f"{source} has {count:,} classes, and the limit is {MOST_CLASSES:,}. {advice}.")


def check_expansion(size: int, stored: int, name: str) -> None:
    """Refuse a file of ``stored`` bytes if ``size``, what it has expanded to so far, is out of proportion."""
    if size > max(FREE_EXPANSION, MOST_EXPANSION * stored):
        raise NbmlmError(
            f"{name} expands to more than {MOST_EXPANSION} times its size. If you trust it, unpack it yourself or "
            "export it as CSV."
        )
