"""Checks what the estimators are given, once, and turns lists, arrays, tensors and columns into plain lists."""

from __future__ import annotations

import logging
from collections.abc import Iterator, KeysView, Mapping, Sequence, Set, ValuesView
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nbmlm_fairseq.corpus.cleaning import whole_characters
from nbmlm_fairseq.corpus.label_sets import split_cell
from nbmlm_fairseq.corpus.labels import label_key, look_like_ids
from nbmlm_fairseq.errors import NbmlmError, check_whole_number

log = logging.getLogger(__name__)

_NO_VALUE = ("", "None", "nan", "<NA>", "NaT")  # as Python and pandas spell an empty cell

RandomState = int | np.random.RandomState | None
_COLLECTIONS = (list, tuple, Set, np.ndarray)


def plain_column(values: Any) -> Any:
    """Turn a tensor, or a column of pyarrow or ``datasets``, into an array or a list. Anything else stays as it is."""
    library = type(values).__module__.partition(".")[0]  # none of them is imported here
    if library == "torch":
        return np.array(values.tolist())
    if column_names(values):
        return values
    if library == "pyarrow":
        return values.to_pylist()
    if library == "datasets":
        return [_plain(value) for value in values]
    return values


def column_names(table: Any) -> tuple[str, ...]:
    """Return the names of the columns of a DataFrame, a pyarrow Table or a Dataset, and otherwise nothing."""
    names = getattr(table, "column_names" if hasattr(type(table), "column_names") else "columns", ())
    return tuple(names) if all(isinstance(name, str) for name in names) else ()


def as_texts(texts: Any, name: str, columns: Sequence[str] = ()) -> list[str]:
    """Return the texts as a list. ``name`` is what messages call them.

    Of a table, the ``columns`` are joined, which are those that a model is trained on.
    """
    if sparse.issparse(texts):
        raise NbmlmError(f"{name} is a sparse matrix. Pass the texts themselves, with no vectorizer before this step.")
    if isinstance(texts, str | bytes) or not (hasattr(texts, "__iter__") or column_names(texts)):
        raise NbmlmError(f"{name} must be a list of texts, not a {type(texts).__name__}. For one text, pass [text].")
    if isinstance(texts, Mapping | Set) and not isinstance(texts, KeysView):
        raise NbmlmError(f"{name} must be a list of texts, not a {type(texts).__name__}. Pass the texts, in order.")
    names = column_names(texts)
    if columns and set(columns) <= set(names):
        rows = zip(*(plain_column(texts[column]) for column in columns), strict=True)
        texts = [_joined(cells) for cells in rows]
    elif len(names) == 1:
        texts = texts[names[0]]
    elif names or getattr(texts, "ndim", 1) != 1:
        if texts.shape[1:] != (1,):
            wanted = f"the columns {list(columns)}, or " if columns else ""
            raise NbmlmError(f"{name} has the shape {texts.shape}. Pass {wanted}the one column that holds the texts.")
        texts = np.asarray(texts)[:, 0]
    listed = list(plain_column(texts))
    for row, text in enumerate(listed):
        if not isinstance(text, str):
            raise NbmlmError(f"{name}, row {row}: {text!r:.40} is not a text. {_advice_on(text)}.")
    return [whole_characters(text) for text in listed]


def text_columns_of(table: Any, labels: Any) -> tuple[str, ...]:
    """Return the columns of a table to train on. Refuse one that holds no texts, or that gives the labels away."""
    names = column_names(table)
    if len(set(names)) < len(names):
        raise NbmlmError(f"X has two columns of one name, among {list(names)}. Pass each text column once.")
    labels = plain_column(labels)
    spelled_labels = [str(label) for label in labels] if hasattr(labels, "__len__") else None
    for name in names:
        cells = list(plain_column(table[name]))
        other = next((cell for cell in cells if not isinstance(cell, str) and str(cell) not in _NO_VALUE), None)
        if other is not None:
            raise NbmlmError(f"X has the column {name!r}, which holds {other!r:.40}. Pass only the columns of text.")
        if cells == spelled_labels:
            raise NbmlmError(f"X has the column {name!r}, which holds the labels. Pass only the columns of text.")
    return names


def _joined(cells: Sequence[Any]) -> str:
    """Join a row's texts as the reader does. pandas has NaN or NA where a file has an empty cell."""
    return "\n".join(str(cell) for cell in cells if is_filled(cell))


def _advice_on(value: object) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return "If those are its words, pass ' '.join(words)"
    if isinstance(value, bytes):
        return "Decode it first"
    if is_filled(value):
        return "Pass the texts first, and as strings"
    return "Fill in missing ones with ''"


def as_labels(labels: Any, rows: int, name: str = "y") -> list[Any]:
    """Return one label for each of ``rows`` texts, as plain Python values."""
    if labels is None:
        raise NbmlmError(f"{name} should be a 1d array or a list of labels, and is None. Give one for each text.")
    if isinstance(labels, Iterator | KeysView | ValuesView):
        labels = list(labels)
    values = np.asarray(plain_column(labels), dtype=object)
    if values.shape not in ((rows,), (rows, 1)):
        raise NbmlmError(f"There are {rows:,} texts, but {name} has the shape {values.shape}. Give one label for each.")
    plain = [_plain(value) for value in values.ravel()]
    for row, value in enumerate(plain):
        if not is_filled(value):
            raise NbmlmError(f"{name}, row {row}: no label, but {value!r:.40}. Keep texts without labels apart.")
    return plain


def as_groups(groups: Any, rows: int) -> list[str | None]:
    """Return the group of each of ``rows`` texts, or None for a text that is in no group."""
    if groups is None:
        return [None] * rows
    values = np.asarray(list(groups) if isinstance(groups, Iterator) else plain_column(groups), dtype=object)
    if values.shape not in ((rows,), (rows, 1)):
        raise NbmlmError(f"There are {rows:,} texts, but groups has the shape {values.shape}. Give one for each.")
    spellings = [str(value).strip() for value in values.ravel()]
    return [None if spelling in _NO_VALUE else spelling for spelling in spellings]


def as_weights(weights: Any, rows: int) -> np.ndarray:
    """Return a weight for each of ``rows`` texts. One number stands for all."""
    try:
        values = np.broadcast_to(np.asarray(plain_column(weights), float), rows)
    except (TypeError, ValueError):
        raise NbmlmError(f"There are {rows:,} texts, so sample_weight must be one number for each.") from None
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise NbmlmError("sample_weight must hold finite numbers of zero or more, and not all weights may be zero.")
    return values


def warn_of_minus_one(labels: list[Any]) -> None:
    """Point out the label by which scikit-learn's semi-supervised estimators mark a text that has none."""
    if -1 in labels:
        log.warning("y holds -1, which is learned as a class. If it means no label, pass those texts in unlabeled=")


def as_class_indices(labels: Any, rows: int, name: str = "y") -> np.ndarray:
    """Return the number of each text's class, for a use in which the classes need no names."""
    keys = [label_key(str(label)) for label in as_labels(labels, rows, name)]
    classes, indices = np.unique(keys, return_inverse=True)
    if len(classes) < 2:
        raise NbmlmError(f"{name} has one class only. Give two or more.")
    if look_like_ids(len(classes), rows):
        raise NbmlmError(f"{name} has {len(classes):,} classes in {rows:,} rows. Give the texts, then the labels.")
    return indices


def as_seed(random_state: RandomState) -> int:
    """Return a seed. As in scikit-learn, None draws one from NumPy's global generator, and a generator from itself."""
    if random_state is None:
        return int(np.random.randint(2**31 - 1))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    check_whole_number("random_state", random_state, 0)
    return int(random_state)


def is_filled(value: object) -> bool:
    if isinstance(value, float):
        return not np.isnan(value)
    return isinstance(value, str | int) and bool(str(value).strip())


class LabelSets(NamedTuple):
    rows: list[list[Any]]  # the labels of each text, as plain Python values
    columns: list[Any] | None = None  # the labels of a matrix's columns, if they came as one


def holds_label_sets(labels: Any) -> bool:
    """Tell whether some row is a set, or holds no label or several. A single column is one label a text."""
    labels = plain_column(labels)
    if getattr(labels, "ndim", 1) != 1:
        return labels.ndim == 2 and labels.shape[1] > 1
    if not hasattr(labels, "__len__"):
        return False
    return any(isinstance(row, Set) or (isinstance(row, _COLLECTIONS) and len(row) != 1) for row in map(_plain, labels))


def as_label_sets(labels: Any, texts: int, name: str = "y", unnamed_columns: list[Any] | None = None) -> LabelSets:
    """Return the labels of each of so many texts. ``name`` is what messages call them.

    The columns of a matrix without names stand for ``unnamed_columns``, or else for the labels 0, 1, 2 and so on.
    """
    labels = plain_column(labels)
    if isinstance(labels, str) or not hasattr(labels, "__iter__"):
        raise NbmlmError(f"{name} must have the labels of each text, and is a {type(labels).__name__}.")
    columns = getattr(labels, "columns", None)  # of a DataFrame
    is_a_table = getattr(labels, "ndim", 1) == 2 and labels.shape[1] > 1
    if sparse.issparse(labels):
        labels = labels.toarray()
    elif is_a_table or columns is not None:
        labels = np.asarray(labels)
    rows = [_as_list(_plain(row), f"{name}, row {number}") for number, row in enumerate(labels)]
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
    """Return Python's own value for one of NumPy or torch."""
    return value.tolist() if hasattr(value, "tolist") else value
