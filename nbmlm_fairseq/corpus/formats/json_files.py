"""Reads JSON: one object a line, an array of objects, or one object that holds a whole table."""

from __future__ import annotations

from itertools import islice
from typing import Any, NamedTuple

from nbmlm_fairseq.corpus.documents import Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.headers import fold, names_a_column
from nbmlm_fairseq.corpus.formats.json_stream import stream_objects
from nbmlm_fairseq.corpus.formats.records import Record, Records, as_cell, read_records


class _InnerTable(NamedTuple):
    """The records that a file's only object holds."""

    description: str  # tells the user where they were found
    records: list[Record]


def read_json(file: TextFile, request: ReadRequest) -> Opened:
    """Open a JSON file. It is streamed, unless it is one object that holds the whole table."""
    first_objects = [record for _, record in islice(stream_objects(file), 2)]
    table = _inner_table(first_objects[0], request) if len(first_objects) == 1 else None
    if table is None:
        return read_records(file.name, lambda: stream_objects(file), "JSON", request)

    def records() -> Records:
        for number, record in enumerate(table.records, 1):
            yield f"{file.name}, record {number}", record

    return read_records(file.name, records, f"JSON, {table.description}", request)


def _inner_table(whole: Record, request: ReadRequest) -> _InnerTable | None:
    """Find the table inside a file's only object. Return None if that object is a single record."""
    text_names = {fold(name) for name in ("text", *request.options.text_columns, *request.train_columns.text)}
    has_its_own_text = any(isinstance(value, str) and fold(key) in text_names for key, value in whole.items())
    if has_its_own_text or not whole:
        return None
    return _from_columns_and_data(whole) or _from_lists(whole) or _from_objects(whole, request)


def _from_columns_and_data(whole: Record) -> _InnerTable | None:
    """Take ``{"columns": ["text", "label"], "data": [["good", 1], ...]}``, which is pandas' orient "split"."""
    names = whole.get("columns")
    rows = whole.get("data")
    if not isinstance(names, list) or not isinstance(rows, list) or not _are_lists(rows, len(names)):
        return None
    keys = [as_cell(name) for name in names]
    return _InnerTable("rows under 'data'", [dict(zip(keys, row, strict=True)) for row in rows])


def _from_lists(whole: Record) -> _InnerTable | None:
    """Take ``{"data": [{"text": "good"}, ...]}`` under any one key, or columns, as in ``{"text": ["good", ...]}``."""
    keys_of_records = [key for key, value in whole.items() if _is_list_of_records(value)]
    if len(keys_of_records) > 1:
        return None
    if keys_of_records:
        (key,) = keys_of_records
        return _InnerTable(f"the records under {quoted(key)}", whole[key])

    columns = list(whole.values())
    if not isinstance(columns[0], list) or not _are_lists(columns, len(columns[0])):
        return None
    rows = zip(*columns, strict=True)
    return _InnerTable("a list a column", [dict(zip(whole.keys(), row, strict=True)) for row in rows])


def _from_objects(whole: Record, request: ReadRequest) -> _InnerTable | None:
    """Take ``{"r1": {"text": "good"}, ...}``, or ``{"text": {"0": "good", ...}, ...}``, which is pandas' default."""
    values = list(whole.values())
    if not all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        return None
    inner_keys = list(values[0])
    if names_a_column(inner_keys, request):
        return _InnerTable("records under their ids", [{"id": id_, **record} for id_, record in whole.items()])
    records = []
    for row in inner_keys:
        records.append({name: column[row] for name, column in whole.items()})
    return _InnerTable("an object a column", records)


def _are_lists(values: list[Any], length: int) -> bool:
    return all(isinstance(value, list) and len(value) == length for value in values)


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(isinstance(item, dict) for item in value)
