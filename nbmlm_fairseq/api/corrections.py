"""The forms in which ``TextClassifier.fit`` takes corrections."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from nbmlm_fairseq.api.inputs import column_names, is_filled, plain_column
from nbmlm_fairseq.corpus.corrections import NEW_LABEL, Correction, corrections_in, read_corrections
from nbmlm_fairseq.errors import NbmlmError

_NAME = "corrections"


def as_corrections(given: Any) -> list[Correction]:
    """Return the corrections of a file, a table, or a dictionary from ids to labels, or of a list of those."""
    if given is None:
        return []
    if isinstance(given, str | os.PathLike):
        return read_corrections(os.fspath(given))
    if isinstance(given, list | tuple):
        return [correction for one in given for correction in as_corrections(one)]
    if isinstance(given, Mapping) and "id" in given:  # one record of a table
        rows = [dict(given)]
    elif isinstance(given, Mapping):
        rows = [{"id": id_, NEW_LABEL: label} for id_, label in given.items()]
    elif names := column_names(given):
        columns = [plain_column(given[name]) for name in names]
        rows = [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]
    else:
        raise NbmlmError(
            f"{_NAME} cannot be a {type(given).__name__}. Pass a report's CSV file, a DataFrame with the columns id "
            f"and {NEW_LABEL}, or a dictionary such as {{'train:3': 'refund'}}."
        )
    spelled = [{name: _as_cell(value) for name, value in row.items()} for row in rows]
    return corrections_in(((row, f"{_NAME}, row {number}") for number, row in enumerate(spelled)), _NAME)


def files_among(given: Any) -> list[str]:
    if isinstance(given, list | tuple):
        return [path for one in given for path in files_among(one)]
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else []


def _as_cell(value: Any) -> str:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | Set):
        return json.dumps(sorted(map(_as_cell, value)))
    if isinstance(value, float) and value.is_integer():  # pandas makes floats of a column of numbers that has gaps
        value = int(value)
    return str(value) if is_filled(value) else ""
