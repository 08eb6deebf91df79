"""Rows of cells to documents, for text tables and workbooks alike."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from nbmlm_fairseq.corpus.documents import Document, Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.columns import choose_columns
from nbmlm_fairseq.corpus.formats.headers import has_header, names_a_column, repeats

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Rows = Callable[[bool], Iterator[tuple[int, list[str]]]]  # numbered, of one width; the argument keeps the empty ones
_HEAD, _HEAD_CHARACTERS = 500, 1 << 23


def head_of(items: Iterable[Item], size: Callable[[Any], int] = len) -> list[Item]:
    """The first lines or rows, from which guesses are made."""
    head, total = [], 0
    for item in islice(items, _HEAD):
        head.append(item)
        total += size(item)
        if total > _HEAD_CHARACTERS and len(head) > 3:
            break
    return head


def row_size(cells: Iterable[str]) -> int:
    return sum(map(len, cells))


def read_rows(
    name: str, rows: Rows, notes: list[str], options: ReadRequest, labelled: bool, unit: str = "line"
) -> Opened:
    head = head_of((row for _, row in rows(False)), row_size)
    header = head.pop(0) if head and has_header(head, options) else None
    head = [row for row in head if not (header and repeats(row, header))]
    if not head:
        return Opened("a header alone (see --header)" if header else "a table", iter(()))
    columns = choose_columns(name, header, head, options, labelled)
    guessed = options.header is None and not (header and names_a_column(header, options))
    if guessed and header and len(header) == 1:
        log.warning("%s: %s is taken for a header. If it is a text, pass --header no", name, quoted(header[0]))
    guess = ("a header" if header else "no header") + " (see --header)" if guessed else ""
    # Where there is nothing but text, an empty row is an empty text. Elsewhere it is a spreadsheet's spacing.
    only_text = len(columns.text) == len(head[0])

    def documents() -> Iterator[Document]:
        number = 0
        for line, row in islice(rows(only_text), 0 if header is None else 1, None):
            if header and repeats(row, header):
                log.warning("%s, %s %d repeats the header, and is left out", name, unit, line)
            else:
                yield columns.document(row, number := number + 1, f"{name}, {unit} {line}")

    return Opened(", ".join(filter(None, [*notes, guess, columns.description])), documents(), columns.names)
