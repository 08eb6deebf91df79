"""Records with named fields: JSON Lines and JSON arrays, and the rows of a Parquet file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from nbmlm_fairseq.corpus.cleaning import whole_characters
from nbmlm_fairseq.corpus.documents import Document, Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.columns import choose_columns
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.headers import fold, names_a_column
from nbmlm_fairseq.corpus.formats.rows import head_of, row_size
from nbmlm_fairseq.corpus.limits import MOST_CHARACTERS, MOST_NESTING, too_long
from nbmlm_fairseq.errors import NbmlmError

Records = Iterator[tuple[str, dict[str, Any]]]  # each with its place

# Numbers keep their spelling, so that the label 1.0 stays "1.0".
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None)
_SPACE = re.compile(r"\s*")
_ADVICE = 'Write an array of objects, or one on each line: {"text": "...", "label": "..."}'


def read_records(name: str, records: Callable[[], Records], kind: str, options: ReadRequest, labelled: bool) -> Opened:
    head = head_of(
        ({key: cell(v) for key, v in record.items()} for _, record in records()), lambda r: row_size(r.values())
    )
    keys = list(dict.fromkeys(key for record in head for key in record))
    if not keys:
        return Opened(kind, iter(()))
    columns = choose_columns(name, keys, [[record.get(key, "") for key in keys] for record in head], options, labelled)
    used = {column: keys[column] for column in (*columns.text, columns.label, columns.id) if column is not None}

    def documents() -> Iterator[Document]:
        row = [""] * len(keys)
        for number, (place, record) in enumerate(records(), 1):
            for column, key in used.items():
                if isinstance(value := record.get(key), list | dict):
                    raise NbmlmError(f"{place}: {quoted(key)} holds several values. Give each document one.")
                row[column] = cell(value)
            yield columns.document(row, number, place)

    return Opened(f"{kind}, {columns.description}", documents(), columns.names)


def cell(value: Any) -> str:
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or value != value or isinstance(value, list | dict):
        return ""
    return json.dumps(value) if isinstance(value, bool) else str(value)


def read_json(file: TextFile, options: ReadRequest, labelled: bool) -> Opened:
    first = list(islice(_objects(file), 2))
    if len(first) == 1 and (found := _unwrapped(first[0][1], options)):
        listed = [(f"{file.name}, record {number}", record) for number, record in enumerate(found[1], 1)]
        return read_records(file.name, lambda: iter(listed), f"JSON, {found[0]}", options, labelled)
    return read_records(file.name, lambda: _objects(file), "JSON", options, labelled)


def _unwrapped(whole: dict[str, Any], options: ReadRequest) -> tuple[str, list[dict[str, Any]]] | None:
    """How a lone object holds many records, and those: ``{"data": [...]}``, or columns, as pandas writes by default."""
    own = {"text", *map(fold, (*options.text_columns, *options.trained.text))}
    if any(isinstance(value, str) and fold(key) in own for key, value in whole.items()):
        return None  # it is a record itself
    names, rows = whole.get("columns"), whole.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(_is_list(row, len(names)) for row in rows):
        return "rows under 'data'", [dict(zip(map(cell, names), row, strict=True)) for row in rows]
    values = list(whole.values())
    tables = [
        key
        for key, value in whole.items()
        if value and isinstance(value, list) and all(isinstance(record, dict) for record in value)
    ]
    if len(tables) == 1:
        return f"the records under {quoted(tables[0])}", whole[tables[0]]
    if values and not tables and isinstance(values[0], list) and all(_is_list(v, len(values[0])) for v in values):
        return "a list a column", [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if names_a_column(list(values[0]), options):
            return "records under their ids", [{"id": key, **record} for key, record in whole.items()]
        return "an object a column", [{name: column[row] for name, column in whole.items()} for row in values[0]]
    return None


def _is_list(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length


def _objects(file: TextFile) -> Records:
    """Streams objects that follow each other, or the elements of one array, whatever the line breaks."""
    scanner = _Scanner(file)
    in_array = scanner.skip("[")
    while (mark := scanner.peek()) and not (in_array and mark == "]"):
        place, record = scanner.place, scanner.value()
        if in_array and isinstance(record, str):
            record = {"text": record}
        if not isinstance(record, dict):
            raise NbmlmError(f"{place}: not a JSON object. {_ADVICE}")
        yield place, record
        scanner.skip(",")
    if in_array and (not scanner.skip("]") or scanner.peek()):
        raise NbmlmError(f"{scanner.place}: the file does not end with its array. Check that it is whole.")


class _Scanner:
    def __init__(self, file: TextFile) -> None:
        self._name, self._blocks, self._text, self._at, self._line = file.name, file.blocks(), "", 0, 1

    @property
    def place(self) -> str:
        return f"{self._name}, line {self._line}"

    def peek(self) -> str:
        """The next character that is no space, or nothing at the end."""
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def skip(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                if self._text.count("[", self._at, end) + self._text.count("{", self._at, end) > MOST_NESTING:
                    _check_depth(value)
            except RecursionError:
                raise NbmlmError(f"{self.place}: nested more than {MOST_NESTING} deep. Flatten the record.") from None
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if cut_short and len(self._text) - self._at > MOST_CHARACTERS:
                    advice = 'For a whole table in one object, write an array, as to_json(orient="records") does.'
                    raise NbmlmError(f"{too_long(self.place)} {advice}") from None
                if not (cut_short and self._read()):
                    raise NbmlmError(f"{self.place}: not a JSON object. {_ADVICE}") from None
            else:
                self._move(end)
                return value

    def _move(self, to: int) -> None:
        self._line, self._at = self._line + self._text.count("\n", self._at, to), to

    def _read(self) -> bool:
        if block := next(self._blocks, ""):
            self._text, self._at = self._text[self._at :] + block, 0
        return bool(block)


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MOST_NESTING):
        inner = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        level = [item for item in inner if isinstance(item, list | dict)]
    if level:
        raise RecursionError
