"""A table is a run of records, whatever its format. A path such as ``data.text`` finds a value inside one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

from nbmlm_fairseq.corpus.cleaning import whole_characters
from nbmlm_fairseq.corpus.documents import Gap

Record = dict[str, Any]  # a value is Gap.UNANNOTATED where the format has a mark for that
Records = Iterator[tuple[str, Record]]  # each comes after its place, for messages
Item = TypeVar("Item")

_MOST_HEAD_ITEMS = 500
_FEWEST_HEAD_ITEMS = 4  # however long they are
_MOST_HEAD_CHARACTERS = 1 << 23


@dataclass(frozen=True)
class Table:
    """What the reader of a table's format returns."""

    name: str
    description: str  # tells the user of its format
    header: list[str] | None  # as the file spells it
    keys: list[str]  # those of the records, one for each column
    head: list[Record]  # the first records, from which guesses are made
    records: Records
    has_spacing: bool = False  # as in a spreadsheet, an empty row may be no document

    @classmethod
    def of(cls, name: str, description: str, records: Records) -> Table:
        """Make a table of records that name their own fields."""
        first = head_of(records)
        head = [record for _, record in first]
        return cls(name, description, keys_of(head), keys_of(head), head, chain(first, records))


def head_of(items: Iterable[Item]) -> list[Item]:
    """Take the first lines, rows or records."""
    head = []
    characters = 0
    for item in islice(items, _MOST_HEAD_ITEMS):
        head.append(item)
        characters += len(str(item))
        if characters > _MOST_HEAD_CHARACTERS and len(head) >= _FEWEST_HEAD_ITEMS:
            break
    return head


def keys_of(records: Iterable[Record]) -> list[str]:
    """Return the keys in the order of first appearance."""
    return list(dict.fromkeys(chain.from_iterable(records)))


def objects_in(value: Any) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def found_at(record: Record, path: str) -> Any:
    """Return the value at a path, or None if there is none. A number picks an item of a list, from 0."""
    if path in record:  # a key may hold dots itself
        return record[path]
    value: Any = record
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
            continue
        value = unwrapped(value)
        if isinstance(value, list):
            return value  # the path is ambiguous here, and the caller refuses several values
        value = value.get(step) if isinstance(value, dict) else None
    return value


def value_at(record: Record, path: str) -> Any:
    return unwrapped(found_at(record, path))


def unwrapped(value: Any) -> Any:
    """Return the item of a list of one, None for an empty list, and anything else as it is."""
    while isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    return value


def paths_below(path: str, value: Any) -> Iterator[str]:
    """Yield the path of each value inside an object, given the object's own path."""
    value = unwrapped(value)
    if not isinstance(value, dict):
        yield path
        return
    for key, inner in value.items():
        yield from paths_below(f"{path}.{key}", inner)


def as_cell(value: Any) -> str:
    """Spell a value as a CSV would hold it. A missing one gives an empty cell, and a nested one JSON."""
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, bool | list | dict):
        return whole_characters(json.dumps(value, ensure_ascii=False, default=as_cell))
    is_nan = value != value
    return "" if value is None or value is Gap.UNANNOTATED or is_nan else str(value)
