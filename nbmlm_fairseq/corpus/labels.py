"""Turns users' labels into class indices.

The labels of some documents are a vector of class indices. Where a text may have several, they are a boolean matrix
instead, with a row for each document and a column for each label.
"""

from __future__ import annotations

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nbmlm_fairseq.corpus.documents import check_classes, quoted
from nbmlm_fairseq.errors import NbmlmError, worded

log = logging.getLogger(__name__)

JOINER = "|"  # between a document's labels, in the files that we write
SEVERAL_LABELS_ADVICE = "Give each document one, or pass --multi-label"
_MOST_SHOWN = 12  # classes in one message
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_SCORE = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.IGNORECASE)
_MOST_GRADES = 5  # so many fractions may still be meant as classes
_BRACKETED_LIST = re.compile(r"[\[({][^,]*,.*[\])}]")
_STOP_AFTER_A_WORD = re.compile(r"(?<=\w)\.$")
_WHOLE_NUMBER_WITH_DECIMALS = re.compile(r"^([-+]?\d+)[.,]0+$")


def clean_label(label: str) -> str:
    """Strip a label and compose its accents. This is the spelling that is stored and shown."""
    return unicodedata.normalize("NFC", label.strip())


def label_key(label: str) -> str:
    """Return a key that the spellings of one class share, such as ``Pos.`` and ``pos``, or ``1`` and ``1.0``."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    single_spaced = " ".join(folded.split())
    return _WHOLE_NUMBER_WITH_DECIMALS.sub(r"\1", _STOP_AFTER_A_WORD.sub("", single_spaced))


def show_counts(counts: Counter[str], most: int = _MOST_SHOWN) -> str:
    """Spell the commonest labels with their counts, as in "'neg' 160, 'pos' 160"."""
    shown = [f"{quoted(label)} {count:,}" for label, count in sorted(counts.most_common(most))]
    if len(counts) > most:
        shown.append(f"and {len(counts) - most:,} more classes")
    return ", ".join(shown)


def look_like_ids(classes: int, rows: int) -> bool:
    """Tell whether nearly every row has a class of its own. Fewer than 20 rows are too few to tell."""
    return rows >= 20 and classes > 0.9 * rows


def is_multi_label(labels: np.ndarray) -> bool:
    return labels.ndim == 2


def class_sizes(labels: np.ndarray, classes: int) -> np.ndarray:
    """Count the documents of each class or label."""
    return labels.sum(axis=0) if is_multi_label(labels) else np.bincount(labels, minlength=classes)


def marked_names(marks: np.ndarray, names: Sequence[str]) -> list[str]:
    """Return the names of the labels that one document's row marks."""
    return [names[index] for index in np.flatnonzero(marks).tolist()]


def spelled_labels(labels: np.ndarray, names: Sequence[str]) -> list[str]:
    """Return a cell for each document, given labels of either form."""
    if is_multi_label(labels):
        return [JOINER.join(marked_names(marks, names)) for marks in labels]
    return [names[index] for index in labels.tolist()]


def balancing_weights(indices: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return, for each class, the weight of one of its documents that makes all classes weigh the same."""
    sizes = np.bincount(indices, weights)
    return sizes.mean() / sizes


def warn_of_lists(names: list[str], source: str) -> bool:
    """Point out labels that look like lists of labels, and return whether there are any."""
    known = set(names)
    lists = [name for name in names if _is_a_list(name, known)]
    if lists:
        log.warning(
            "%s: cells such as %s look like lists of labels. Each combination becomes a class of its own, %s in all. "
            "To take each label apart, pass %s",
            source,
            quoted(lists[0]),
            f"{len(names):,}",
            worded("--multi-label", "multi_label=True"),
        )
    return bool(lists)


def _warn_of_scores(names: list[str], source: str) -> None:
    fractions = [name for name in names if _SCORE.fullmatch(name) and re.search("[.,]", label_key(name))]
    if fractions and len(names) > _MOST_GRADES and all(map(_SCORE.fullmatch, names)):
        log.warning(
            "%s: labels such as %s look like scores. Each of the %s values becomes a class, and their order is not "
            "used. Consider rounding them to a few grades",
            source,
            quoted(fractions[0]),
            f"{len(names):,}",
        )


def _is_a_list(name: str, known: set[str]) -> bool:
    """Tell a label such as "(1, 0, 1)", or one such as "4,27" of which a piece is a class by itself."""
    pieces = [piece.strip() for piece in re.split("[,;|#]", name) if piece.strip()]
    return _BRACKETED_LIST.fullmatch(name) is not None or (len(pieces) > 1 and not known.isdisjoint(pieces))


class Classes:
    """Learns the classes from the training labels as they stream by, and then fixes their order.

    Until ``finish``, a class has a provisional index: its place in the order of first appearance.
    """

    def __init__(self, multi_label: bool = False) -> None:
        self._multi_label = multi_label
        self._index_of_key: dict[str, int] = {}
        self._spellings: list[Counter[str]] = []  # by provisional index

    def add(self, label: str) -> int:
        """Count a training label, and return its provisional index."""
        key = label_key(label)
        if key not in self._index_of_key:
            self._index_of_key[key] = len(self._spellings)
            self._spellings.append(Counter())
        index = self._index_of_key[key]
        self._spellings[index][label] += 1
        return index

    def find(self, label: str, place: str) -> int:
        """Return the provisional index of a dev or test label. Refuse one that the train split lacks."""
        index = self._index_of_key.get(label_key(label))
        if index is None:
            first_spellings = [next(iter(spellings)) for spellings in self._spellings[:_MOST_SHOWN]]
            known = ", ".join(map(quoted, first_spellings))
            advice = "Mend it"
            if label == "-1":
                way_out = worded("give the file to `nbmlm predict`", "pass the text in unlabeled=")
                advice = f"If it stands for no label, {way_out}"
            raise NbmlmError(
                f"{place}: the label {quoted(label)} is not among the training labels ({known}). {advice}."
            )
        return index

    def finish(self, source: str) -> tuple[list[str], np.ndarray]:
        """Return the sorted class names, and the final index of each provisional one.

        A class is named by its commonest spelling. If all names are numbers, they are sorted by value.
        """
        names = [max(spellings, key=spellings.__getitem__) for spellings in self._spellings]
        self._refuse_implausible(names, source)
        self._warn_of_spellings(names, source)
        if self._multi_label or not warn_of_lists(names, source):
            _warn_of_scores(names, source)
        all_numbers = all(_NUMBER.fullmatch(name) for name in names)
        ordered = sorted(names, key=float) if all_numbers else sorted(names)
        final_index = {name: index for index, name in enumerate(ordered)}
        return ordered, np.array([final_index[name] for name in names], np.int32)

    def _refuse_implausible(self, names: list[str], source: str) -> None:
        check = worded("check --label-column", "check that it holds the labels")
        if not names:
            raise NbmlmError(f"No document of {source} has a label. {check.capitalize()}.")
        if len(names) < 2:
            raise NbmlmError(f"{source} has one class only, {quoted(names[0])}. Two or more are needed; {check}.")
        rows = sum(spellings.total() for spellings in self._spellings)
        among = f"among {rows:,} labels in all" if self._multi_label else f"in {rows:,} rows"
        if look_like_ids(len(names), rows):
            raise NbmlmError(
                f"{source} has {len(names):,} classes {among}, so those look like ids or texts, or continuous scores, "
                f"not labels. {check.capitalize()}."
            )
        if len(names) == rows:
            raise NbmlmError(
                f"{source} has {len(names):,} classes {among}, which is too few to learn from. Add more "
                f"documents of each class, or {check}."
            )
        check_classes(len(names), source)

    def _warn_of_spellings(self, names: list[str], source: str) -> None:
        """Point out spellings that were merged, and classes that differ only in the punctuation at their ends."""
        for name, spellings in zip(names, self._spellings, strict=True):
            if len(spellings) > 1:
                log.warning("%s: %s are read as one class, %s", source, show_counts(spellings), quoted(name))
        first_names: dict[str, str] = {}
        for name in names:
            without_punctuation = label_key(name).strip(".,;:'\"")
            first_name = first_names.setdefault(without_punctuation, name)
            if first_name != name:
                log.warning("%s: %s and %s are two classes. Is one a slip?", source, quoted(first_name), quoted(name))
