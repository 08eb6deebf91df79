"""Rows of cells to documents, for text tables and workbooks alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from nbmlm_fairseq.corpus.columns import choose_columns, has_header, names_a_column
from nbmlm_fairseq.corpus.documents import Document, ReadOptions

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
    name: str, rows: Rows, notes: list[str], options: ReadOptions, labelled: bool, unit: str = "line"
) -> tuple[str, Iterator[Document]]:
    head = head_of((row for _, row in rows(False)), row_size)
    header = head.pop(0) if head and has_header(head, options) else None
    if not head:
        return "a table", iter(())
    columns = choose_columns(name, header, head, options, labelled)
    guess = "no header" if header is None else "" if names_a_column(header, options) else "a header (see --header)"
    # Where there is nothing but text, an empty row is an empty text. Elsewhere it is a spreadsheet's spacing.
    only_text = len(columns.text) == len(head[0])
    numbered = enumerate(islice(rows(only_text), 0 if header is None else 1, None), 1)
    documents = (columns.document(row, number, f"{name}, {unit} {line}") for number, (line, row) in numbered)
    return ", ".join(filter(None, [*notes, guess, columns.description])), documents
