"""The CSV of predictions: ``id,label,p_<class>,...``."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.errors import NbmlmError

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_HARMLESS = re.compile(r"[-+]*[\d.]*")  # a number, or signs alone


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, so such a cell gets an apostrophe."""
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def _as_written(cell: str) -> str:
    return cell[1:] if cell and as_text(cell[1:]) == cell else cell


class PredictionWriter:
    def __init__(self, file: IO[str], classes: Sequence[str]) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._labels = [as_text(name) for name in classes]
        self._writer.writerow(["id", "label", *(f"p_{name}" for name in classes)])

    def write(self, ids: Sequence[str], probabilities: np.ndarray) -> None:
        for id_, best, row in zip(ids, probabilities.argmax(axis=1).tolist(), probabilities.tolist(), strict=True):
            self._writer.writerow([as_text(id_), self._labels[best], *(f"{p:.8g}" for p in row)])


def read_predictions(path: Path) -> tuple[list[str], list[str]]:
    """The ids and the labels. Other columns may be missing, so another tool's file serves too."""
    if not path.is_file():
        raise NbmlmError(f"{path}: no such file. Give a CSV from `nbmlm predict`.")
    lines = TextFile.open(path, str(path), None).lines
    delimiter = max(",;\t", key=lambda mark: {"id", "label"} <= set(_names(next(lines(), ""), mark)))
    header = _names(next(lines(), ""), delimiter)
    if not {"id", "label"} <= set(header):
        raise NbmlmError(f"{path}, line 1: the header must name id and label. Give a CSV from `nbmlm predict`.")
    reader = csv.reader(lines(), delimiter=delimiter, strict=True)
    ids, labels = [], []
    try:
        next(reader)
        for row in (row for row in reader if "".join(row).strip()):
            if len(row) != len(header) or not row[header.index("label")].strip():
                raise csv.Error
            ids.append(_as_written(row[header.index("id")].strip()))
            labels.append(_as_written(row[header.index("label")].strip()))
    except csv.Error:
        raise NbmlmError(f"{path}, line {reader.line_num}: the row is not whole. Run `nbmlm predict` again.") from None
    return ids, labels


def _names(line: str, delimiter: str) -> list[str]:
    return [name.strip('" \r\n').lower() for name in line.split(delimiter)]
