"""The two forms in which ``TextClassifier`` takes several labels on a text: lists, or a matrix of zeros and ones."""

from __future__ import annotations

from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nbmlm_fairseq.api.inputs import is_filled
from nbmlm_fairseq.corpus.label_sets import split_cell
from nbmlm_fairseq.errors import NbmlmError

_COLLECTIONS = (list, tuple, Set, np.ndarray)


class LabelSets(NamedTuple):
    rows: list[list[Any]]  # the labels of each text, as plain Python values
    columns: list[Any] | None = None  # the labels of a matrix's columns, if they came as one


def holds_label_sets(labels: Any) -> bool:
    """Tell whether some row is a set, or holds no label or several. A single column is one label a text."""
    if getattr(labels, "ndim", 1) != 1:
        return labels.ndim == 2 and labels.shape[1] > 1
    if not hasattr(labels, "__len__"):
        return False
    return any(isinstance(row, Set) or (isinstance(row, _COLLECTIONS) and len(row) != 1) for row in labels)


def as_label_sets(labels: Any, texts: int, name: str = "y", unnamed_columns: list[Any] | None = None) -> LabelSets:
    """Return the labels of each of so many texts. ``name`` is what messages call them.

    The columns of a matrix without names stand for ``unnamed_columns``, or else for the labels 0, 1, 2 and so on.
    """
    if isinstance(labels, str) or not hasattr(labels, "__iter__"):
        raise NbmlmError(f"{name} must have the labels of each text, and is a {type(labels).__name__}.")
    columns = getattr(labels, "columns", None)  # of a DataFrame
    is_a_table = getattr(labels, "ndim", 1) == 2 and labels.shape[1] > 1
    if sparse.issparse(labels):
        labels = labels.toarray()
    elif is_a_table or columns is not None:
        labels = np.asarray(labels)
    rows = [_as_list(row, f"{name}, row {number}") for number, row in enumerate(labels)]
    if len(rows) != texts:
        raise NbmlmError(f"There are {texts:,} texts, but {name} has {len(rows):,} rows. Give one row for each.")
    if not _is_a_matrix(rows):
        if is_a_table:
            raise NbmlmError(f"{name} has several columns, so each must hold only zeros and ones.")
        return LabelSets(rows)
    if columns is None:
        columns = unnamed_columns or range(len(rows[0]))
    if len(columns) != len(rows[0]):
        raise NbmlmError(f"{name} has {len(rows[0]):,} columns. Give one for each of the {len(columns):,} labels.")
    columns = [_plain(column) for column in columns]
    return LabelSets([[column for column, mark in zip(columns, row, strict=True) if mark] for row in rows], columns)


def _as_list(row: Any, place: str) -> list[Any]:
    if isinstance(row, str):
        return split_cell(row, place)
    if isinstance(row, Set):
        row = sorted(row, key=str)
    labels = [_plain(label) for label in (row if isinstance(row, _COLLECTIONS) else [row])]
    for label in labels:
        if not is_filled(label):
            raise NbmlmError(f"{place}: {label!r:.40} is not a label. Where none applies, give an empty list.")
    return labels


def _is_a_matrix(rows: list[list[Any]]) -> bool:
    widths = {len(row) for row in rows}
    return len(widths) == 1 and widths.pop() > 1 and all(value in (0, 1) for row in rows for value in row)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
