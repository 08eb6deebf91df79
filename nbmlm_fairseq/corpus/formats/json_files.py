"""Reads JSON: one object a line, an array of objects, or one object that holds a table or several splits.

The objects are streamed, so that memory holds one at a time.

The standard library parses each value, and this module only finds where the next one starts. A streaming parser such as
ijson would not do. It gives no line number, either for a value or for an error, and it has no limit on a value's size.
It refuses the ``NaN`` that Python writes for a missing value, and a raw tab or line break inside a string. It also
respells numbers, so that the label ``1e3`` would become ``1E+3``.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, MOST_NESTING, Opened, ReadRequest, quoted, too_long
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.exports import find_export
from nbmlm_fairseq.corpus.formats.headers import fold, names_a_column
from nbmlm_fairseq.corpus.formats.nesting import Record, unwrapped, value_at
from nbmlm_fairseq.corpus.formats.records import Records, as_cell, as_list_cell, is_flat_list, read_records
from nbmlm_fairseq.corpus.formats.rows import read_rows
from nbmlm_fairseq.corpus.labels import SEVERAL_LABELS_ADVICE
from nbmlm_fairseq.errors import NbmlmError

_MOST_LISTED = 30  # keys in one message

# Numbers stay strings, so that the label 1.0 keeps its spelling. NaN and Infinity are missing values.
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None)
_NOT_SPACE = re.compile(r"\S")
_LONGEST_TOKEN = 16  # an error this near the end of the buffer may be a word or an escape that is cut in two


class _InnerTable(NamedTuple):
    """The records that a file's only object holds."""

    description: str  # tells the user where they were found
    records: list[Record]


def read_json(file: TextFile, request: ReadRequest) -> Opened:
    """Open a JSON file. It is streamed, unless it is one object that holds the whole table."""
    first_objects = [record for _, record in islice(stream_objects(file), 2)]
    if request.inside:
        if len(first_objects) != 1:
            raise NbmlmError(f"{file.name}: that file is not one object with splits. Name the file alone.")
        return _read_part(file.name, _part_of(first_objects[0], file.name, request.inside), request)
    table = inner_table(file.name, first_objects[0], request) if len(first_objects) == 1 else None
    if table is None:
        return read_records(file.name, lambda: stream_objects(file), "JSON", request)
    return _read_table(file.name, table, request)


def _read_table(name: str, table: _InnerTable, request: ReadRequest) -> Opened:
    def records() -> Records:
        for number, record in enumerate(table.records, 1):
            yield f"{name}, record {number}", record

    return read_records(name, records, f"JSON, {table.description}", request)


def _part_of(whole: Record, name: str, keys: tuple[str, ...]) -> Any:
    """Return what a source such as ``data.json/train`` leads to."""
    part: Any = whole
    for key in keys:
        known = list(part) if isinstance(part, dict) else []
        if key not in known:
            advice = f"It has {_listed(known)}" if known else "Check the path"
            raise NbmlmError(f"{name}: the file has no {quoted(key)} there. {advice}.")
        part = part[key]
    return part


def _read_part(name: str, part: Any, request: ReadRequest) -> Opened:
    """Open one split of a file. It holds records, bare texts, rows such as ``["good", "pos"]``, or a table."""
    if isinstance(part, dict) and (table := inner_table(name, part, request)):
        return _read_table(name, table, request)
    if isinstance(part, list):
        records = [{"text": item} if isinstance(item, str) else item for item in part]
        if all(isinstance(record, dict) for record in records):
            return _read_table(name, _InnerTable("records", records), request)
        if isinstance(part[0], list) and _are_lists(part, len(part[0])):
            return read_rows(
                name,
                partial(_rows, name, part, request.options.multi_label),
                ["JSON, a list a row"],
                request,
                unit="row",
            )
    raise NbmlmError(f"{name} is not a table. It should be a list of objects, or of lists that have one length.")


def _rows(name: str, rows: list[list[Any]], multi_label: bool, *, keep_empty: bool) -> Iterator[tuple[int, list[str]]]:
    for number, row in enumerate(rows, 1):
        values = [as_list_cell(value) if multi_label and is_flat_list(value) else unwrapped(value) for value in row]
        if any(isinstance(value, list | dict) for value in values):
            raise NbmlmError(f"{name}, row {number}: a cell holds several values. {SEVERAL_LABELS_ADVICE}.")
        cells = [as_cell(value) for value in values]
        if keep_empty or any(cells):
            yield number, cells


def inner_table(name: str, whole: Record, request: ReadRequest) -> _InnerTable | None:
    """Find the table inside a file's only object. Return None if that object is a single record."""
    wanted = ("text", *request.options.text_columns, *request.train_columns.text)
    text_names = {fold(column) for column in wanted}
    has_its_own_text = any(isinstance(value, str) and fold(key) in text_names for key, value in whole.items())
    has_a_nested_text = any(isinstance(value_at(whole, path), str) for path in wanted if "." in path)
    export = find_export([whole])
    if has_its_own_text or has_a_nested_text or not whole or (export and export.text_field):
        return None
    table = _from_columns_and_data(whole)
    if table is None:
        _refuse_splits(name, whole, request)
    return table or _from_lists(whole) or _from_objects(whole, request)


def _refuse_splits(name: str, whole: Record, request: ReadRequest) -> None:
    """Refuse an object that holds several tables, and say how to name one."""
    splits = [key for key, value in whole.items() if _is_a_table(value)]
    has_one_list_of_records = sum(map(_is_list_of_records, whole.values())) == 1
    if len(splits) > 1 and not has_one_list_of_records and not names_a_column(list(whole), request):
        example = "train" if "train" in splits else splits[0]
        raise NbmlmError(f"{name} holds the splits {_listed(splits)}. Name one, such as {name}/{example}.")


def _is_a_table(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(isinstance(column, list) for column in value.values())
    return isinstance(value, list) and bool(value) and all(isinstance(row, list | dict) for row in value)


def _listed(keys: list[str]) -> str:
    return ", ".join(map(quoted, keys[:_MOST_LISTED]))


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


def stream_objects(file: TextFile) -> Records:
    """Yield objects that follow each other, or the elements of one array, wherever the line breaks fall."""
    scanner = _Scanner(file)
    in_array = scanner.skip("[")
    ends = ("", "]") if in_array else ("",)
    while scanner.peek() not in ends:
        place = scanner.place
        value = scanner.read_value()
        if in_array and isinstance(value, str):
            value = {"text": value}
        if not isinstance(value, dict):
            raise _not_an_object(place)
        yield place, value
        scanner.skip(",")

    if in_array:
        is_closed = scanner.skip("]")
        if not is_closed or scanner.peek():
            raise NbmlmError(f"{scanner.place}: the file does not end with its array. Check that it is whole.")


def object_on_line(line: str, place: str) -> Record:
    """Parse one line of JSON Lines, just as it would be read from a file."""
    try:
        value = _DECODER.decode(line)
    except RecursionError:
        raise _too_deep(place) from None
    except json.JSONDecodeError:
        raise _not_an_object(place) from None
    if not isinstance(value, dict):
        raise _not_an_object(place)
    if _is_too_deep(value):
        raise _too_deep(place)
    return value


class _Scanner:
    """A position in a file, with a buffer of the text from there on."""

    def __init__(self, file: TextFile) -> None:
        self._name = file.name
        self._chunks = file.chunks()
        self._buffer = ""
        self._position = 0  # in the buffer
        self._line = 1

    @property
    def place(self) -> str:
        return f"{self._name}, line {self._line}"

    def peek(self) -> str:
        """Move past any white space, and return the next character. At the end of the file, return ""."""
        while True:
            found = _NOT_SPACE.search(self._buffer, self._position)
            if found:
                self._move_to(found.start())
                return found.group()
            self._move_to(len(self._buffer))
            if not self._read_more():
                return ""

    def skip(self, character: str) -> bool:
        """Move past the character if it comes next, and tell whether it did."""
        if self.peek() != character:
            return False
        self._position += 1
        return True

    def read_value(self) -> Any:
        """Parse the value that starts here, and move past it."""
        value, end = self._parse()
        brackets = self._buffer.count("[", self._position, end) + self._buffer.count("{", self._position, end)
        if brackets > MOST_NESTING and _is_too_deep(value):  # counting is cheap, and rules out most values
            raise _too_deep(self.place)
        self._move_to(end)
        return value

    def _parse(self) -> tuple[Any, int]:
        """Return the value that starts here and the position of its end, reading on until the buffer holds it."""
        while True:
            try:
                return _DECODER.raw_decode(self._buffer, self._position)
            except RecursionError:
                raise _too_deep(self.place) from None
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - _LONGEST_TOKEN
            if not may_go_on:
                raise _not_an_object(self.place)
            if len(self._buffer) - self._position > MOST_CHARACTERS:
                advice = 'For a whole table in one object, write an array, as to_json(orient="records") does.'
                raise NbmlmError(f"{too_long(self.place)} {advice}")
            if not self._read_more():
                raise _not_an_object(self.place)

    def _move_to(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Drop what has been passed, and add the file's next chunk. Tell whether there was one."""
        chunk = next(self._chunks, "")
        if not chunk:
            return False
        self._buffer = self._buffer[self._position :] + chunk
        self._position = 0
        return True


def _is_too_deep(value: Any) -> bool:
    """Tell whether lists and objects lie inside each other more than ``MOST_NESTING`` deep."""
    level = [value]
    for _ in range(MOST_NESTING):
        children = chain.from_iterable(parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for child in children if isinstance(child, list | dict)]
    return bool(level)


def _too_deep(place: str) -> NbmlmError:
    return NbmlmError(f"{place}: nested more than {MOST_NESTING} deep. Flatten the record.")


def _not_an_object(place: str) -> NbmlmError:
    example = '{"text": "...", "label": "..."}'
    return NbmlmError(
        f"{place}: not a JSON object. Write an array of objects, or one on each line: {example}. If the lines are "
        "plain texts, give them as a file named NAME.texts."
    )
