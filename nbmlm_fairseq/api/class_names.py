"""The forms in which ``TextClassifier`` takes the names of its classes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nbmlm_fairseq.api.inputs import column_names, is_filled, plain_column
from nbmlm_fairseq.corpus.class_names import ClassNames, class_names, entry_of, read_class_names
from nbmlm_fairseq.errors import NbmlmError

_NAME = "classes"


def as_class_names(given: Any) -> ClassNames | None:
    """Return the names in a file, a table, a list, or a dictionary from names to descriptions."""
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        return read_class_names(os.fspath(given))
    if columns := column_names(given):
        cells = zip(*(plain_column(given[column]) for column in columns), strict=True)
        rows = [dict(zip(columns, row, strict=True)) for row in cells]
    elif isinstance(given, Mapping):
        rows = [{"name": name, "description": description} for name, description in given.items()]
    elif isinstance(given, Iterable):
        rows = [{"name": name} for name in given]
    else:
        raise NbmlmError(f"{_NAME} cannot be {given!r:.40}. Pass a list of names, or a dictionary of descriptions.")
    entries = []
    for number, row in enumerate(rows):
        place = f"{_NAME}, row {number}"
        entries.append(entry_of({column: _as_cell(value, place) for column, value in row.items()}, place))
    return class_names(entries, _NAME)


def names_as_given(given: Any) -> list[Any]:
    """Return the keys of a dictionary, which may be numbers that only their descriptions give a meaning to."""
    if not isinstance(given, Mapping):
        return []
    return [name.item() if isinstance(name, np.generic) else name for name in given]


def _as_cell(value: Any, place: str) -> str:
    if isinstance(value, list | tuple | Mapping):
        raise NbmlmError(
            f"{place}: {value!r:.40} is not a text. Pass a list of names, or a dictionary of descriptions."
        )
    return str(value) if is_filled(value) else ""
