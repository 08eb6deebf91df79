"""What a reader takes and gives."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_BATCH_CHARACTERS = 1 << 20


class Document(NamedTuple):
    id: str
    text: str
    label: str | None
    place: str  # file and line, for messages


class ColumnNames(NamedTuple):
    """Those that a table was read by."""

    text: tuple[str, ...] = ()
    label: str | None = None


class Opened(NamedTuple):
    how: str  # the source is being read, in words
    documents: Iterator[Document]
    columns: ColumnNames = ColumnNames()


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


@dataclass(frozen=True)
class ReadRequest(ReadOptions):
    """The user's flags, and what the command wants of this source."""

    trained: ColumnNames = ColumnNames()  # noqa: RUF009  # the train split's: used where the header has them
    labels_only: bool = False  # a table may lack a text column
    lenient: bool = False  # a table may lack the columns that the flags name


def digest(text: str) -> int:
    """64 bits that stand for a text when looking for repeats, however its accents are composed."""
    text = unicodedata.normalize("NFC", text)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def quoted(text: str, most: int = 40) -> str:
    """A user's value, short and harmless on a terminal."""
    return repr(text if len(text) <= most else text[:most] + "...")


def in_batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    batch, size = [], 0
    for document in documents:
        batch.append(document)
        size += len(document.text) + 100
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
