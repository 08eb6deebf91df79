"""What the reader takes and what it gives."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

_BATCH_CHARACTERS = 1 << 20
_DOCUMENT_OVERHEAD = 100  # counted as characters, so that a batch of empty texts ends too


class Document(NamedTuple):
    id: str
    text: str
    label: str | None
    place: str  # the file and the line, for messages
    cells: dict[str, str] | None = None  # a table's whole row by its columns' names, if the command asks for it
    is_rejected: bool = False  # a labelling tool marks it as rejected, skipped or cancelled
    labels: tuple[str, ...] | None = None  # under --multi-label, these take the place of ``label``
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


class Opened(NamedTuple):
    """What the reader of a format returns."""

    description: str  # tells the user how the source is being read
    documents: Iterator[Document]
    columns: ColumnNames = ColumnNames()
    has_groups: bool = False  # it is a table that has the --group-column


@dataclass(frozen=True)
class ReadOptions:
    """The flags of every command that reads a source. A column is a name or a 1-based number.

    The fields go into the fingerprints of unfinished work, in this order.
    """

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

    def for_fingerprint(self) -> dict[str, Any]:
        """Return the fields. One that an earlier release lacks is there only if it is set, so that old work resumes."""
        fields = asdict(self)
        for name in ("separator", "multi_label", "mark_columns", "group_column"):
            if not fields[name]:
                del fields[name]
        return fields


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    """What the reader of a format is given: the user's flags, and what the command wants of this one source."""

    options: ReadOptions
    labelled: bool  # the command wants labels
    labels_only: bool  # it wants no texts, so a table may lack a text column
    lenient: bool  # a table may lack the columns that the flags name
    train_columns: ColumnNames  # those of the train split, which are used if this table has them too
    keep_cells: bool = False  # it wants each document's whole row
    needs_groups: bool = False  # it must have the --group-column, which other sources may lack
    inside: tuple[str, ...] = ()  # the keys by which the source leads on into a JSON file

    @property
    def wanted_columns(self) -> list[str]:
        """The columns that the flags name, and those of the train split."""
        options, train = self.options, self.train_columns
        flagged = (*options.text_columns, options.label_column, *options.mark_columns, options.id_column)
        return [name for name in dict.fromkeys((*flagged, *train.text, train.label, options.group_column)) if name]


def digest(text: str) -> int:
    """Return 64 bits that stand for a text in a search for copies, however its accents are composed."""
    text = unicodedata.normalize("NFC", text)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def quoted(text: str, most: int = 40) -> str:
    """Quote a user's value for a message, cut short and with its control characters escaped."""
    return repr(text if len(text) <= most else text[:most] + "...")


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
