"""Which columns of a table hold the text, the label and the id, and whether it has a header."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from nbmlm_fairseq.corpus.documents import Document, ReadOptions, quoted
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

Row = Sequence[str]

# The first name of each kind settles the matter; among the others, only one may be present.
TEXT_NAMES = ("text", "reviewtext", "review", "sentence", "body", "content", "comment", "document", "tweet", "message")
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "polarity", "target")


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name)).casefold()


@dataclass(frozen=True)
class Columns:
    text: tuple[int, ...]
    label: int | None
    id: int | None
    description: str

    def document(self, row: Row, number: int, place: str) -> Document:
        text = "\n".join(row[column] for column in self.text if row[column])
        label = None if self.label is None else row[self.label]
        return Document(str(number) if self.id is None else row[self.id].strip(), text, label, place)


def names_a_column(row: Row, options: ReadOptions) -> bool:
    """Whether a cell is a usual column name, or one that a flag asks for."""
    flags = (*options.text_columns, *options.trained_columns, options.label_column, options.id_column)
    names = {*TEXT_NAMES, *LABEL_NAMES, *(fold(flag) for flag in flags if flag and not flag.isdecimal())}
    return any(fold(cell) in names for cell in row)


def has_header(rows: Sequence[Row], options: ReadOptions) -> bool:
    """Whether the first row holds names, judged by how it differs from the rows below."""
    if options.header is not None:
        return options.header
    first, below = rows[0], list(zip(*rows[1:], strict=True))
    if not below or len(first) == 1:
        return names_a_column(first, options)
    categories = [(cell, values) for cell, values in zip(first, below, strict=True) if _is_category(values)]
    if any(cell.strip() and cell in values for cell, values in categories):
        return False  # it has a label like any other row
    if names_a_column(first, options):
        return True
    if not all(len(cell.split()) <= 3 and len(cell) <= 30 and not _is_number(cell) for cell in first if cell):
        return False
    return (
        bool(categories)
        or any(all(map(_is_number, values)) for values in below)
        or any(_is_wordy(values) and len(cell.split()) == 1 for cell, values in zip(first, below, strict=True))
    )


def choose_columns(name: str, header: Row | None, rows: Sequence[Row], options: ReadOptions, labelled: bool) -> Columns:
    """Flags come first, then the usual names, then a guess from ``rows``, which the description owns up to."""
    table = _Table(name, header, list(zip(*rows, strict=True)))
    id_ = table.find(options.id_column, "--id-column") if options.id_column else None
    as_trained = header and set(map(fold, options.trained_columns)) <= set(map(fold, header))
    text = [
        table.find(flag, "--text-column") for flag in options.text_columns or options.trained_columns * bool(as_trained)
    ]
    if options.trained_columns and not text and len(table.values) > 1:
        flags = " ".join(f"--text-column {quoted(column)}" for column in options.trained_columns)
        log.warning("%s: the model was fitted with %s. If this file has those columns, pass that too", name, flags)
    label = None
    if labelled and options.label_column:
        label = table.find(options.label_column, "--label-column")
    elif labelled:
        label = table.usual(LABEL_NAMES, "--label-column", taken=[id_, *text])
    if not text and (usual := table.usual(TEXT_NAMES, "--text-column", taken=[id_, label])) is not None:
        text = [usual]

    text_note = label_note = ""
    if not text and options.labels_only:
        text = table.wordy(taken=[id_, label])  # only so that they are not taken for the label
    elif not text:
        text, text_note = table.guess_text(taken=[id_, label]), " (a guess; see --text-column)"
    if labelled and label is None:
        label, label_note = table.guess_label(taken=[id_, *text]), " (a guess; see --label-column)"
    if label in text:
        raise NbmlmError(f"{name}: {table.show(label)} cannot be both the text and the label. {table.listing()}")

    parts = [] if options.labels_only else ["text from " + " and ".join(map(table.show, text)) + text_note]
    parts += [f"labels from {table.show(label)}{label_note}"] if label is not None else []
    parts += [f"ids from {table.show(id_)}"] if id_ is not None else []
    return Columns(tuple(text), label, id_, ", ".join(parts))


@dataclass(frozen=True)
class _Table:
    name: str
    header: Row | None
    values: list[tuple[str, ...]]

    def show(self, column: int | None) -> str:
        assert column is not None
        return f"column {quoted(self.header[column])}" if self.header else f"column {column + 1}"

    def listing(self) -> str:
        if self.header:
            return f"Its columns are {', '.join(map(quoted, self.header[:30]))}."
        return f"It has no header, so give a number from 1 to {len(self.values)}."

    def find(self, wanted: str, flag: str) -> int:
        header = list(enumerate(self.header or ()))
        found = [i for i, cell in header if cell == wanted] or [i for i, cell in header if fold(cell) == fold(wanted)]
        if len(found) > 1:
            raise NbmlmError(f"{self.name} has several columns named {quoted(wanted)}. Give {flag} a number.")
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.values):
            return int(wanted) - 1
        if not found:
            raise NbmlmError(f"{self.name} has no column {quoted(wanted)} for {flag}. {self.listing()}")
        return found[0]

    def usual(self, names: Sequence[str], flag: str, taken: Sequence[int | None]) -> int | None:
        folded = {i: fold(cell) for i, cell in enumerate(self.header or ()) if i not in taken}
        found = [i for i in folded if folded[i] == names[0]] or [i for i in folded if folded[i] in names]
        return self._only(found, flag) if found else None

    def wordy(self, taken: Sequence[int | None]) -> list[int]:
        columns = ((i, values) for i, values in enumerate(self.values) if i not in taken)
        return [i for i, values in columns if _is_wordy(values) and not _is_category(values)]

    def guess_text(self, taken: Sequence[int | None]) -> list[int]:
        if (wordy := self.wordy(taken)) and not self.header:
            return wordy  # a title and a body, as in AG News
        taken = [*taken, *(i for i, name in enumerate(self.header or ()) if fold(name) in ("id", *LABEL_NAMES))]
        free = [i for i in range(len(self.values)) if i not in taken and not all(map(_is_number, self.values[i]))]
        longest = sorted(free, key=lambda i: -fmean(map(len, self.values[i])))[:1]
        return [self._only(wordy or longest, "--text-column")]

    def guess_label(self, taken: Sequence[int | None]) -> int:
        free = [i for i in range(len(self.values)) if i not in taken and any(self.values[i])]
        if not free:
            raise NbmlmError(f"{self.name} has no column of labels. Add one, or pass the file as --unlabeled.")
        repeating = [i for i in free if 1 < len(set(self.values[i])) < len(self.values[i])]
        return self._only(repeating or free, "--label-column")

    def _only(self, candidates: Sequence[int], flag: str) -> int:
        if len(candidates) != 1:
            what = flag.removeprefix("--").removesuffix("-column")
            raise NbmlmError(f"{self.name}: cannot tell which column is the {what}. Pass {flag}. {self.listing()}")
        return candidates[0]


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[-+]?[\d.,]+\s*", cell) is not None


def _is_category(values: Sequence[str]) -> bool:
    return any(values) and len(set(values)) <= len(values) / 2 and max(map(len, values)) <= 60


def _is_wordy(values: Sequence[str]) -> bool:
    return fmean(len(value.split()) for value in values) >= 3
