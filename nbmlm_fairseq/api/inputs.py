"""What the estimators take: lists, arrays or pandas columns. It is checked here, once."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.cleaning import whole_characters
from nbmlm_fairseq.corpus.labels import label_key, look_like_ids
from nbmlm_fairseq.errors import NbmlmError


def as_texts(texts: Any, name: str) -> list[str]:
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
    return list(map(whole_characters, listed))


def as_labels(labels: Any, rows: int, name: str = "y") -> list[Any]:
    """As plain Python values."""
    values = np.asarray(labels, dtype=object)
    if values.shape not in ((rows,), (rows, 1)):
        raise NbmlmError(f"There are {rows:,} texts, but {name} has the shape {values.shape}. Give one label for each.")
    plain = [value.item() if isinstance(value, np.generic) else value for value in values.ravel()]
    for row, value in enumerate(plain):
        if not isinstance(value, str | int | float) or value != value or not str(value).strip():
            raise NbmlmError(f"{name}, row {row}: no label, but {value!r:.40}. Keep texts without labels apart.")
    return plain


def as_class_indices(labels: Any, rows: int, name: str = "y") -> np.ndarray:
    keys = [label_key(str(label)) for label in as_labels(labels, rows, name)]
    classes, indices = np.unique(keys, return_inverse=True)
    if len(classes) < 2:
        raise NbmlmError(f"{name} has one class only. Give two or more.")
    if look_like_ids(len(classes), rows):
        raise NbmlmError(f"{name} has {len(classes):,} classes in {rows:,} rows. Give the texts, then the labels.")
    return indices
