"""Turns records with named fields into documents. JSON and Parquet files both come through here."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from nbmlm_fairseq.corpus.cleaning import whole_characters
from nbmlm_fairseq.corpus.documents import Document, Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.columns import Columns, choose_columns
from nbmlm_fairseq.corpus.formats.rows import head_of, row_size
from nbmlm_fairseq.errors import NbmlmError

Record = dict[str, Any]
Records = Iterator[tuple[str, Record]]  # each comes after its place, for messages


def read_records(name: str, records: Callable[[], Records], kind: str, request: ReadRequest) -> Opened:
    """Open records as a table whose columns are the keys of the first ones.

    Each call of ``records`` starts at the beginning. ``kind`` names the format for the user.
    """
    as_cells = (_as_cells(record) for _, record in records())
    head = head_of(as_cells, size=lambda cells: row_size(cells.values()))
    keys = list(dict.fromkeys(chain.from_iterable(head)))  # in the order of first appearance
    if not keys:
        return Opened(kind, iter(()))
    rows = []
    for cells in head:
        rows.append([cells.get(key, "") for key in keys])
    columns = choose_columns(name, keys, rows, request)
    documents = _documents(records(), keys, columns, request.keep_cells)
    return Opened(f"{kind}, {columns.description}", documents, columns.names)


def _documents(records: Records, keys: list[str], columns: Columns, keep_cells: bool) -> Iterator[Document]:
    used_columns = [column for column in (*columns.text, columns.label, columns.id) if column is not None]
    row = [""] * len(keys)  # only the cells that are used get filled in, so other fields may hold anything
    for number, (place, record) in enumerate(records, 1):
        for column in used_columns:
            value = record.get(keys[column])
            if isinstance(value, list | dict):
                raise NbmlmError(f"{place}: {quoted(keys[column])} holds several values. Give each document one.")
            row[column] = as_cell(value)
        cells = dict.fromkeys(keys, "") | _whole_cells(record) if keep_cells else None
        yield columns.document(row, number, place)._replace(cells=cells)


def _whole_cells(record: Record) -> dict[str, str]:
    """Spell every field as a cell, with a nested one as JSON."""
    cells = _as_cells(record)
    for key, value in record.items():
        if isinstance(value, list | dict):
            cells[key] = whole_characters(json.dumps(value, ensure_ascii=False, default=str))
    return cells


def _as_cells(record: Record) -> dict[str, str]:
    return {key: as_cell(value) for key, value in record.items()}


def as_cell(value: Any) -> str:
    """Spell a value as a CSV would hold it. A missing or nested value gives an empty cell."""
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, bool):
        return json.dumps(value)
    is_nan = value != value
    if value is None or is_nan or isinstance(value, list | dict):
        return ""
    return str(value)
