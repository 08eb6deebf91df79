"""Checks what the estimators are given, once, and turns lists, arrays and pandas columns into plain lists."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.cleaning import whole_characters
from nbmlm_fairseq.corpus.labels import label_key, look_like_ids
from nbmlm_fairseq.errors import NbmlmError, check_whole_number

RandomState = int | np.random.RandomState | None


def as_texts(texts: Any, name: str) -> list[str]:
    """Return the texts as a list. ``name`` is what messages call them."""
    if isinstance(texts, str | bytes) or not hasattr(texts, "__iter__"):
        raise NbmlmError(f"{name} must be a list of texts, not a {type(texts).__name__}. For one text, pass [text].")
    if isinstance(texts, Mapping | Set):
        raise NbmlmError(f"{name} must be a list of texts, not a {type(texts).__name__}. Pass the texts, in order.")
    if getattr(texts, "ndim", 1) != 1:
        if texts.shape[1:] != (1,):
            raise NbmlmError(f"{name} has the shape {texts.shape}. Pass the one column that holds the texts.")
        texts = np.asarray(texts)[:, 0]
    listed = list(texts)
    for row, text in enumerate(listed):
        if not isinstance(text, str):
            raise NbmlmError(f"{name}, row {row}: {text!r:.40} is not a text. Fill in missing ones with ''.")
    return [whole_characters(text) for text in listed]


def as_labels(labels: Any, rows: int, name: str = "y") -> list[Any]:
    """Return one label for each of ``rows`` texts, as plain Python values."""
    values = np.asarray(labels, dtype=object)
    if values.shape not in ((rows,), (rows, 1)):
        raise NbmlmError(f"There are {rows:,} texts, but {name} has the shape {values.shape}. Give one label for each.")
    plain = [value.item() if isinstance(value, np.generic) else value for value in values.ravel()]
    for row, value in enumerate(plain):
        if not _is_a_label(value):
            raise NbmlmError(f"{name}, row {row}: no label, but {value!r:.40}. Keep texts without labels apart.")
    return plain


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


def _is_a_label(value: object) -> bool:
    if isinstance(value, float):
        return not np.isnan(value)
    return isinstance(value, str | int) and bool(str(value).strip())
