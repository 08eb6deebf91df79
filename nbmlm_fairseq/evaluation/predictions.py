"""Writes and reads the CSV of predictions, whose header is ``id,label,p_<class>,...``."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.labels import spelled_labels
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.kinds import LabelKind, OneLabel

# Apostrophes may come first, so that a cell which has one of its own can be told from one that was given one.
_FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
_NUMBER_OR_SIGNS = re.compile(r"[-+]*[\d.]*")
_LONE_CARRIAGE_RETURN = re.compile(r"\r(?!\n)")
_CONFIDENCE = "confidence"
_IN_SCOPE = "in_scope"
_DELIMITERS = (",", ";", "\t")  # a spreadsheet may have saved the file again


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would otherwise run as a formula."""
    if _FORMULA_START.match(cell) and not _NUMBER_OR_SIGNS.fullmatch(cell):
        return f"'{cell}"
    return cell


def as_cells(texts: Iterable[str]) -> list[str]:
    """Make users' texts safe to write in a row. A lone carriage return could break it, and becomes a line feed."""
    return [_LONE_CARRIAGE_RETURN.sub("\n", as_text(text)) for text in texts]


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write a CSV of users' texts, for a spreadsheet."""
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(map(as_cells, rows))


def _without_apostrophe(cell: str) -> str:
    """Undo ``as_text``."""
    bare = cell.removeprefix("'")
    return bare if as_text(bare) == cell else cell


class PredictionWriter:
    """Writes the header at once, and then the rows, batch by batch.

    Args:
        kept_columns: The names of the source's columns, which come first.
        min_confidence: With this, there is a column ``confidence``, and a row below it gets no label.
        explains: Whether there is a column ``because``.
        kind: What chooses the ``label``. By default a text has one.
        scope_threshold: With this, there is a column ``in_scope``, and a row below it gets no label.
    """

    def __init__(
        self,
        file: IO[str],
        classes: Sequence[str],
        kept_columns: Sequence[str] = (),
        min_confidence: float | None = None,
        explains: bool = False,
        kind: LabelKind | None = None,
        scope_threshold: float | None = None,
    ) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._classes = classes
        self._kind = kind or OneLabel(len(classes))
        self._min_confidence = min_confidence
        self._scope_threshold = scope_threshold
        own = ["id", "label", *(f"p_{name}" for name in classes)]
        if min_confidence is not None:
            own.append(_CONFIDENCE)
        if scope_threshold is not None:
            own.append(_IN_SCOPE)
        if explains:
            own.append("because")
        self._writer.writerow([*map(as_text, _apart_from(kept_columns, own)), *own])

    def write(
        self,
        ids: Sequence[str],
        probabilities: np.ndarray,
        kept_cells: Sequence[Sequence[str]] | None = None,
        explanations: Sequence[Sequence[tuple[str, float]]] | None = None,
        in_scope: np.ndarray | None = None,
    ) -> None:
        """Write a row for each id. ``probabilities`` has a row a document and a column a class."""
        labels = spelled_labels(self._kind.chosen(probabilities), self._classes)
        for number, (id_, label, row) in enumerate(zip(ids, labels, probabilities.tolist(), strict=True)):
            is_open = self._min_confidence is not None and max(row) < self._min_confidence
            is_strange = in_scope is not None and in_scope[number] < self._scope_threshold
            cells = as_cells(kept_cells[number]) if kept_cells else []
            cells += [as_text(id_), "" if is_open or is_strange else as_text(label), *(f"{p:.8g}" for p in row)]
            if self._min_confidence is not None:
                cells.append(f"{max(row):.8g}")
            if in_scope is not None:
                cells.append(f"{in_scope[number]:.8g}")
            if explanations is not None:
                cells.append(as_text("; ".join(f"{word} {effect:+.2f}" for word, effect in explanations[number])))
            self._writer.writerow(cells)


def _apart_from(kept_columns: Sequence[str], own: Sequence[str]) -> list[str]:
    """Put ``source_`` before each of the source's names that could be taken for one of ours."""
    ours = {_folded(name) for name in own}
    taken = ours | {_folded(name) for name in kept_columns}
    names = []
    for name in kept_columns:
        if _folded(name) in ours:
            while _folded(name) in taken:
                name = f"source_{name}"
            taken.add(_folded(name))
        names.append(name)
    return names


def _folded(name: str) -> str:
    return name.strip('" ').lower()


def read_predictions(path: Path, multi_label: bool = False) -> tuple[list[str], list[str]]:
    """Return the ids and the labels. No other column is needed, so another tool's file serves too.

    With ``multi_label``, an empty cell means that no label applies. Otherwise it is allowed only in a file that has a
    column ``confidence`` or ``in_scope``, where it means that the document was left open.
    """
    if not path.is_file():
        raise NbmlmError(f"{path}: no such file. Give a CSV from `nbmlm predict`.")
    rows = _open_table(TextFile.without_flag(path))
    may_be_empty = multi_label or not {_CONFIDENCE, _IN_SCOPE}.isdisjoint(rows.fieldnames or ())
    ids = []
    labels = []
    try:
        for row in rows:
            if _is_blank(row):
                continue
            # DictReader puts surplus cells under the key None, and gives None for missing ones.
            has_wrong_width = None in row or None in row.values()
            if has_wrong_width:
                raise csv.Error
            if not (row["label"].strip() or may_be_empty):
                raise NbmlmError(
                    f"{path}, line {rows.reader.line_num}: the row is not whole, as it has no label. Run `nbmlm "
                    "predict` again, or pass --multi-label if a text may have none."
                )
            ids.append(_without_apostrophe(row["id"].strip()))
            labels.append(_without_apostrophe(row["label"].strip()))
    except csv.Error:
        line = rows.reader.line_num
        raise NbmlmError(f"{path}, line {line}: the row is not whole. Run `nbmlm predict` again.") from None
    return ids, labels


def _open_table(file: TextFile) -> csv.DictReader[str]:
    """Return the rows, split at the delimiter under which the header names id and label, in any case."""
    for delimiter in _DELIMITERS:
        rows = csv.DictReader(file.lines(), delimiter=delimiter, strict=True)
        try:
            names = [_folded(name) for name in rows.fieldnames or ()]
        except csv.Error:  # a quoted header does not parse under the wrong delimiter
            continue
        if "id" in names and "label" in names:
            rows.fieldnames = _numbered_repeats(names)
            return rows
    raise NbmlmError(f"{file.name}, line 1: the header must name id and label. Give a CSV from `nbmlm predict`.")


def _numbered_repeats(names: list[str]) -> list[str]:
    """Rename each column whose name came before, so that the first of that name is read. DictReader reads the last."""
    return [f"{name} {column}" if name in names[:column] else name for column, name in enumerate(names)]


def _is_blank(row: dict[Any, Any]) -> bool:
    cells = [cell for name, cell in row.items() if name is not None]
    surplus_cells = row.get(None, [])
    return not any(cell and cell.strip() for cell in (*cells, *surplus_cells))
