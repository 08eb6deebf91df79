"""Reads JSON: one object a line, an array of objects, or one object that holds a table or several splits.

The objects are streamed. The standard library parses each, and this module only finds where the next one starts. ijson
would not do: it gives no line numbers, refuses the ``NaN`` that Python writes, and respells the label ``1e3``.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from nbmlm_fairseq.corpus.cells import SPLIT_WORDS, fold, is_category, names_a_column
from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, MOST_NESTING, ReadRequest, listed, quoted, too_long
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.grouped import are_examples, ungrouped
from nbmlm_fairseq.corpus.formats.rows import table_of_rows
from nbmlm_fairseq.corpus.labels import SEVERAL_LABELS_ADVICE
from nbmlm_fairseq.corpus.records import Record, Records, Table, as_cell, objects_in, unwrapped, value_at
from nbmlm_fairseq.corpus.tools import find_export
from nbmlm_fairseq.errors import NbmlmError

# Numbers stay strings, so that the label 1.0 keeps its spelling. NaN and Infinity are missing values.
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None)
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_CHATBOTS_KEYS = ("intents", "rasa_nlu_data", "common_examples")  # beside them lie entities and the like
_LONGEST_TOKEN = 16  # an error this near the end of the buffer may be a word or an escape that is cut in two


def read_json(file: TextFile, request: ReadRequest) -> Table:
    """Open a JSON file. It is streamed, unless it is one object that holds the whole table."""
    records = stream_objects(file.chunks(), file.name)
    first = list(islice(records, 2))
    if request.inside and len(first) != 1:
        raise NbmlmError(f"{file.name}: that file is not one object with splits. Name the file alone.")
    if len(first) == 1 and (request.inside or holds_a_table(first[0][1], request)):
        return ungrouped(_inner_table(file.name, _part_of(first[0][1], file.name, request.inside), request), request)
    return ungrouped(Table.of(file.name, "JSON", chain(first, records)), request)


def _part_of(part: Any, name: str, keys: tuple[str, ...]) -> Any:
    """Return what a source such as ``data.json/train`` leads to."""
    for key in keys:
        if not isinstance(part, dict) or key not in part:
            advice = f"It has {listed(part)}" if isinstance(part, dict) else "Check the path"
            raise NbmlmError(f"{name}: the file has no {quoted(key)} there. {advice}.")
        part = part[key]
    return part


def holds_a_table(whole: Record, request: ReadRequest) -> bool:
    """Tell whether a file's only object holds the records, and is not itself one."""
    text_names = set(map(fold, request.text_names))
    paths = [*request.text_names, *(key for key in whole if fold(key) in text_names)]
    has_its_own_text = any(isinstance(whole.get(path, value_at(whole, path)), str) for path in paths)
    is_nested = any(map(objects_in, whole.values())) or all(isinstance(one, list | dict) for one in whole.values())
    return bool(whole) and is_nested and not has_its_own_text and not find_export([whole])


def _inner_table(name: str, part: Any, request: ReadRequest) -> Table:
    """Open an object that holds a table, or a list of records, bare texts, or rows such as ``["good", "pos"]``."""
    for wrapper in _CHATBOTS_KEYS:
        part = part.get(wrapper, part) if isinstance(part, dict) else part
    items = _items_of(name, part, request) if isinstance(part, dict) else part
    if isinstance(items, list) and all(isinstance(item, str | dict) for item in items):
        records = ({"text": item} if isinstance(item, str) else item for item in items)
        return Table.of(name, "JSON", ((f"{name}, record {number}", one) for number, one in enumerate(records, 1)))
    if not isinstance(items, list) or not _are_alike(items, list):
        raise NbmlmError(f"{name} is not a table. It should be a list of objects, or of lists that have one length.")
    rows = [(f"{name}, row {number}", list(map(unwrapped, row))) for number, row in enumerate(items, 1)]
    for place, row in rows:
        if any(isinstance(value, list) for value in row) and not request.options.multi_label:
            raise NbmlmError(f"{place}: a cell holds several values. {SEVERAL_LABELS_ADVICE}.")
    return table_of_rows(name, "JSON, a list a row", ((place, list(map(as_cell, row))) for place, row in rows), request)


def _items_of(name: str, whole: Record, request: ReadRequest) -> list[Any] | None:
    """Return the records that an object holds, in whichever of the usual layouts."""
    values = list(whole.values())
    names, rows = whole.get("columns"), whole.get("data")
    if isinstance(names, list) and isinstance(rows, list) and _are_alike([names, *rows], list):  # pandas' "split"
        return [dict(zip(map(as_cell, names), row, strict=True)) for row in rows]
    lists_of_records = [value for value in values if objects_in(value)]
    if len(lists_of_records) == 1:  # {"data": [{"text": "good"}, ...]}
        return list(lists_of_records[0])
    has_known_names = names_a_column(whole, request)
    if not has_known_names and (lists_of_records or SPLIT_WORDS.intersection(whole)):
        example = "train" if "train" in whole else next(iter(whole))
        raise NbmlmError(f"{name} holds the splits {listed(whole)}. Name one, such as {name}/{example}.")
    if not has_known_names and are_examples(values) and not any(map(is_category, values)):  # {"greet": ["hi", ...]}
        return [{"text": text, "label": label} for label, texts in whole.items() for text in texts]
    if _are_alike(values, list):  # {"text": ["good", ...], "label": [1, ...]}
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if not _are_alike(values, dict):
        return [whole]
    if names_a_column(values[0], request):  # {"r1": {"text": "good"}, ...}
        return [{"id": id_, **record} for id_, record in whole.items()]
    return [{key: column.get(row) for key, column in whole.items()} for row in values[0]]  # pandas' default


def _are_alike(values: list[Any], kind: type[list[Any] | Record]) -> bool:
    return bool(values) and all(isinstance(value, kind) and len(value) == len(values[0]) for value in values)


def stream_objects(chunks: Iterator[str], name: str, line: int = 1) -> Records:
    """Yield objects that follow each other, or the elements of one array, wherever the line breaks fall."""
    buffer = next(chunks)
    is_array = buffer.lstrip().startswith("[")
    buffer = buffer.replace("[", "", 1) if is_array else buffer
    position = 0
    while True:
        start = _BETWEEN_VALUES.match(buffer, position).end()  # type: ignore[union-attr]
        line += buffer.count("\n", position, start)
        place = f"{name}, line {line}"
        if is_array and buffer.startswith("]", start):
            break
        if parsed := _parse(buffer, start, place):
            value, position = parsed
            if not isinstance(value, (dict, str) if is_array else dict):
                raise _not_an_object(place)
            yield place, value if isinstance(value, dict) else {"text": value}
            line += buffer.count("\n", start, position)
        elif len(buffer) - start > MOST_CHARACTERS:
            raise NbmlmError(f'{too_long(place)} Write a whole table as an array, as to_json(orient="records") does.')
        elif chunk := next(chunks, ""):
            buffer, position = buffer[start:] + chunk, 0
        elif start < len(buffer):
            raise _not_an_object(place)
        else:
            break
    if is_array and _BETWEEN_VALUES.sub("", buffer[start:] + next(chunks, "")) != "]":
        raise NbmlmError(f"{place}: the file does not end with its array. Check that it is whole.")


def _parse(buffer: str, start: int, place: str) -> tuple[Any, int] | None:
    """Return the value that starts there and the position of its end, or None if the buffer ends too soon."""
    try:
        value, end = _DECODER.raw_decode(buffer, start)
        brackets = buffer.count("[", start, end) + buffer.count("{", start, end)  # counting rules out most values
        if brackets <= MOST_NESTING or _depth(value) <= MOST_NESTING:
            return value, end
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or error.pos > len(buffer) - _LONGEST_TOKEN:
            return None
        raise _not_an_object(place) from None
    except RecursionError:
        pass
    raise NbmlmError(f"{place}: nested more than {MOST_NESTING} deep. Flatten the record.")


def _depth(value: Any) -> int:
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _not_an_object(place: str) -> NbmlmError:
    example = '{"text": "...", "label": "..."}'
    return NbmlmError(
        f"{place}: not a JSON object. Write an array of objects, or one on each line: {example}. If the lines are "
        "plain texts, give them as a file named NAME.texts."
    )
