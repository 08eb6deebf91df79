"""Users' labels to class indices."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections import Counter

import numpy as np

from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.corpus.limits import check_classes
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)


def clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def label_key(label: str) -> str:
    """Labels with the same key are one class: ``Pos`` and ``pos``, ``1`` and ``1.0``."""
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFKC", label).casefold().split()))


def show_counts(counts: Counter[str], most: int = 12) -> str:
    shown = [f"{quoted(label)} {count:,}" for label, count in sorted(counts.most_common(most))]
    return ", ".join(shown + [f"and {len(counts) - most:,} more classes"] * (len(counts) > most))


def look_like_ids(classes: int, rows: int) -> bool:
    return rows >= 20 and classes > 0.9 * rows


def balancing_weights(indices: np.ndarray) -> np.ndarray:
    """By class: the weight of a document, such that every class weighs the same in all."""
    sizes = np.bincount(indices)
    return sizes.mean() / sizes


class Classes:
    """Learns the classes from training labels as they stream by, then fixes their order."""

    def __init__(self) -> None:
        self._index: dict[str, int] = {}
        self._spellings: list[Counter[str]] = []

    def add(self, label: str) -> int:
        """A provisional index for a training label."""
        index = self._index.setdefault(label_key(label), len(self._index))
        if index == len(self._spellings):
            self._spellings.append(Counter())
        self._spellings[index][label] += 1
        return index

    def find(self, label: str, place: str) -> int:
        """The provisional index of a dev or test label."""
        if (index := self._index.get(label_key(label))) is None:
            known = ", ".join(quoted(next(iter(spellings))) for spellings in self._spellings[:12])
            advice = "If it stands for no label, give the file to `nbmlm predict`" if label == "-1" else "Mend it"
            raise NbmlmError(
                f"{place}: the label {quoted(label)} is not among the training labels ({known}). {advice}."
            )
        return index

    def finish(self, source: str) -> tuple[list[str], np.ndarray]:
        """The sorted class names, and the final index of each provisional one."""
        names = [spellings.most_common(1)[0][0] for spellings in self._spellings]
        rows = sum(spellings.total() for spellings in self._spellings)
        if len(names) < 2:
            raise NbmlmError(
                f"{source} has one class only, {quoted(names[0])}. Two or more are needed; check --label-column."
            )
        if len(names) == rows or look_like_ids(len(names), rows):
            raise NbmlmError(
                f"{source} has {len(names):,} classes in {rows:,} rows, so those look like ids or texts, not labels. "
                "Check --label-column."
            )
        check_classes(len(names), source)
        for name, spellings in zip(names, self._spellings, strict=True):
            if len(spellings) > 1:
                log.warning("%s: %s are read as one class, %s", source, show_counts(spellings), quoted(name))
        bare: dict[str, str] = {}
        for name in names:
            if (twin := bare.setdefault(label_key(name).strip(".,;:'\""), name)) != name:
                log.warning("%s: %s and %s are two classes. Is one a slip?", source, quoted(twin), quoted(name))
        numeric = all(re.fullmatch(r"[-+]?\d+(\.\d+)?", name) for name in names)
        ordered = sorted(names, key=float) if numeric else sorted(names)
        position = {name: index for index, name in enumerate(ordered)}
        return ordered, np.array([position[name] for name in names], np.int32)
