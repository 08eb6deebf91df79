"""Turns rows of cells into documents. Text tables and workbooks both come through here."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Protocol, TypeVar

from nbmlm_fairseq.corpus.documents import Document, Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.columns import choose_columns
from nbmlm_fairseq.corpus.formats.headers import has_header, may_be_a_document, names_a_column, repeats
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

Item = TypeVar("Item")
_MOST_HEAD_ITEMS = 500
_FEWEST_HEAD_ITEMS = 4  # however long they are
_MOST_HEAD_CHARACTERS = 1 << 23


class Rows(Protocol):
    """Each call gives a table's rows from the start. They all have one width, and each comes after its number."""

    def __call__(self, *, keep_empty: bool) -> Iterator[tuple[int, list[str]]]: ...


def head_of(items: Iterable[Item], size: Callable[[Any], int] = len) -> list[Item]:
    """Return the first lines or rows, from which guesses are made. ``size`` counts the characters of one."""
    head = []
    characters = 0
    for item in islice(items, _MOST_HEAD_ITEMS):
        head.append(item)
        characters += size(item)
        if characters > _MOST_HEAD_CHARACTERS and len(head) >= _FEWEST_HEAD_ITEMS:
            break
    return head


def row_size(cells: Iterable[str]) -> int:
    """Count the characters of a row."""
    return sum(map(len, cells))


def read_rows(name: str, rows: Rows, notes: list[str], request: ReadRequest, unit: str = "line") -> Opened:
    """Open a table. ``notes`` tell the user of its format, and ``unit`` is what the numbers of its rows count."""
    head = head_of((row for _, row in rows(keep_empty=False)), row_size)
    header = None
    if head and has_header(head, request):
        header = head[0]
        head = [row for row in head[1:] if not repeats(row, header)]
        if may_be_a_document(header, head, request):
            raise NbmlmError(
                f"{name}: cannot tell whether the first row, {quoted(', '.join(header))}, is a document or holds the "
                "names of the columns. Pass --header no if it is a document, or else --header yes."
            )
    if not head:
        return Opened("a header alone (see --header)" if header else "a table", iter(()))

    columns = choose_columns(name, header, head, request)
    header_notes = _own_up_to_header_guess(name, header, request)
    # Where there is nothing but text, an empty row is an empty text. Elsewhere it is a spreadsheet's spacing.
    holds_only_text = len(columns.text) == len(head[0])
    names = _distinct_names(header or [""] * len(head[0]))

    def documents() -> Iterator[Document]:
        numbered_rows = rows(keep_empty=holds_only_text)
        if header:
            next(numbered_rows)
        count = 0
        for line, row in numbered_rows:
            if header and repeats(row, header):
                log.warning("%s, %s %d repeats the header, and is left out", name, unit, line)
                continue
            count += 1
            cells = dict(zip(names, row, strict=True)) if request.keep_cells else None
            yield columns.document(row, count, f"{name}, {unit} {line}")._replace(cells=cells)

    description = ", ".join(note for note in (*notes, *header_notes, columns.description) if note)
    return Opened(description, documents(), columns.names, columns.group is not None)


def _distinct_names(header: list[str]) -> list[str]:
    """Name a column by its number where it has no name, and add that number where its name has come before."""
    names: list[str] = []
    for number, given in enumerate(header, 1):
        name = given or f"column_{number}"
        while name in names:
            name += f"_{number}"
        names.append(name)
    return names


def _own_up_to_header_guess(name: str, header: list[str] | None, request: ReadRequest) -> list[str]:
    """Return a note for the user, unless the flag or a known name settled whether there is a header."""
    if request.options.header is not None:
        return []
    if header is None:
        return ["no header (see --header)"]
    if names_a_column(header, request):
        return []
    if len(header) == 1:
        log.warning("%s: %s is taken for a header. If it is a text, pass --header no", name, quoted(header[0]))
    return ["a header (see --header)"]
