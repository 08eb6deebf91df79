"""Finds values inside nested records by their paths, such as ``data.text`` or ``answers.0.label``."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

Record = dict[str, Any]

_MOST_PATHS = 30  # of one record, for messages
_DEEPEST_PATH = 6


def value_at(record: Record, path: str) -> Any:
    """Return the value at a path, or None if there is none. A key that holds dots itself comes first.

    A number picks an item of a list, from 0. A list of one item stands for that item, and an empty one for nothing.
    """
    return unwrapped(found_at(record, path))


def found_at(record: Record, path: str) -> Any:
    """Like ``value_at``, but a list at the end of the path stays a list, however short it is."""
    if path in record:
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


def unwrapped(value: Any) -> Any:
    """Return the item of a list of one, None for an empty list, and anything else as it is."""
    while isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    return value


def nested_paths(records: Iterable[Record]) -> list[str]:
    """Return the paths of the values that lie inside the records' fields, in the order of first appearance."""
    paths: dict[str, None] = {}
    for record in records:
        for key, value in record.items():
            if value and isinstance(value, list | dict):
                paths.update(dict.fromkeys(islice(_paths_below(key, value, 1), _MOST_PATHS)))
        if len(paths) >= _MOST_PATHS:
            break
    return list(paths)[:_MOST_PATHS]


def _paths_below(path: str, value: Any, depth: int) -> Iterator[str]:
    value = unwrapped(value)
    if not isinstance(value, dict) or depth == _DEEPEST_PATH:
        yield path
        return
    for key, inner in value.items():
        yield from _paths_below(f"{path}.{key}", inner, depth + 1)
