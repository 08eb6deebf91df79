"""Reads ``--corrections``: new labels, by the ids in a report's tables. ``fit/correct.py`` applies them."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from nbmlm_fairseq.corpus.documents import ReadOptions, quoted
from nbmlm_fairseq.corpus.labels import clean_label
from nbmlm_fairseq.corpus.reader import read
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

NEW_LABEL = "new_label"
GUARDED_FORMULA = re.compile(r"^'(?='*[=+\-@])")


class Correction(NamedTuple):
    id: str
    label: str  # under --multi-label, a list of labels as a cell would spell it
    text: str  # what the document's text must be; empty if that is not to be checked
    place: str


def read_corrections(source: str | Path) -> list[Correction]:
    """Read a table. The flags for reading do not apply, as they describe the user's other files."""
    options = ReadOptions(header=True, id_column="id", label_column=NEW_LABEL)
    rows = read(source, options, labelled=False, labels_only=True, lenient=True, keep_cells=True)
    return corrections_in(((row.cells or {}, row.place) for row in rows), str(source))


def corrections_in(rows: Iterable[tuple[Mapping[str, str], str]], name: str) -> list[Correction]:
    """Return the rows that have a new label. Each row is its cells by their columns' names, and its place."""
    corrections = []
    ids: set[str] = set()
    for row, place in rows:
        cells = {column.strip().lower().replace(" ", "_"): cell for column, cell in row.items()}
        if "id" not in cells or not (NEW_LABEL in cells or ids):  # a later record of JSON may leave its label out
            raise NbmlmError(
                f"{name} must be a table with the columns id and {NEW_LABEL}, as a report's held_out.csv and "
                "to_label.csv are."
            )
        id_ = cells["id"].strip()
        if id_ in ids:
            raise NbmlmError(f"{place}: the id {quoted(id_)} is repeated. Keep one of its rows.")
        ids.add(id_)
        if label := clean_label(cells.get(NEW_LABEL, "")):
            corrections.append(Correction(id_, GUARDED_FORMULA.sub("", label), cells.get("text", ""), place))
    if not corrections:
        log.warning("%s corrects nothing, as its column %s is empty", name, NEW_LABEL)
    return corrections
