"""JSON Lines: one object a line."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from nbmlm_fairseq.corpus.cleaning import whole_characters
from nbmlm_fairseq.corpus.columns import choose_columns
from nbmlm_fairseq.corpus.delimited import HEAD
from nbmlm_fairseq.corpus.documents import Document, ReadOptions, quoted
from nbmlm_fairseq.corpus.encoding import TextFile
from nbmlm_fairseq.errors import NbmlmError


def read_json(file: TextFile, options: ReadOptions, labelled: bool) -> tuple[str, Iterator[Document]]:
    head = [record for _, record in islice(_records(file), HEAD)]
    keys = list(dict.fromkeys(key for record in head for key in record))
    if not keys:
        return "JSON", iter(())
    columns = choose_columns(file.name, keys, [[_cell(r.get(key)) for key in keys] for r in head], options, labelled)
    used = {column: keys[column] for column in (*columns.text, columns.label, columns.id) if column is not None}

    def documents() -> Iterator[Document]:
        row = [""] * len(keys)
        for number, (place, record) in enumerate(_records(file), 1):
            for column, key in used.items():
                if isinstance(value := record.get(key), list | dict):
                    raise NbmlmError(f"{place}: {quoted(key)} holds several values. Give each document one.")
                row[column] = _cell(value)
            yield columns.document(row, number, place)

    return f"JSON, {columns.description}", documents()


def _records(file: TextFile) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            continue
        place = f"{file.name}, line {number}"
        try:
            # Numbers keep their spelling, so that the label 1.0 stays "1.0".
            record = json.loads(line, strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise NbmlmError(f'{place}: not a JSON object. Write one on each line: {{"text": "...", "label": "..."}}')
        yield place, record


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return whole_characters(value)
    return json.dumps(value) if isinstance(value, bool) else ""
