"""Which columns of a table hold the text, the label and the id."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from nbmlm_fairseq.corpus.documents import ColumnNames, Document, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.cells import is_category, is_number, is_wordy, words_in
from nbmlm_fairseq.corpus.formats.headers import LABEL_NAMES, TEXT_NAMES, Row, fold
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Columns:
    text: tuple[int, ...]
    label: int | None
    id: int | None
    description: str
    names: ColumnNames

    def document(self, row: Row, number: int, place: str) -> Document:
        text = "\n".join(row[column] for column in self.text if row[column])
        label = None if self.label is None else row[self.label]
        return Document(str(number) if self.id is None else row[self.id].strip(), text, label, place)


def choose_columns(name: str, header: Row | None, rows: Sequence[Row], options: ReadRequest, labelled: bool) -> Columns:
    """Flags come first, then the train split's names, the usual ones, and a guess, which the description owns up to."""
    table = _Table(name, header, list(zip(*rows, strict=True)))
    if options.lenient and not all(map(table.has, options.text_columns)):
        options = replace(options, text_columns=())
    flagged_id = options.id_column and (table.has(options.id_column) or not options.lenient)
    id_ = table.find(str(options.id_column), "--id-column") if flagged_id else None
    text = _named_text(table, options)
    label = _named_label(table, options, [id_, *text]) if labelled else None
    text = text or table.usual_text(taken=[id_, label])

    text_note = label_note = ""
    label_is_clear = label is not None or len(table.label_candidates(taken=[id_])) == 1
    if not text and not (options.labels_only and label_is_clear):
        text, text_note = table.guess_text(taken=[id_, label]), " (a guess; see --text-column)"
    if labelled and label is None:
        label, label_note = table.guess_label(taken=[id_, *text]), " (a guess; see --label-column)"
    if label in text:
        raise NbmlmError(f"{name}: {table.show(label)} cannot be both the text and the label. {table.listing()}")

    parts = [] if options.labels_only else ["text from " + " and ".join(map(table.show, text)) + text_note]
    parts += [f"labels from {table.show(label)}{label_note}"] if label is not None else []
    if id_ is not None:
        parts.append(f"ids from {table.show(id_)}")
    elif table.has("id"):
        parts.append("ids are row numbers (see --id-column)")
    names = ColumnNames(options.text_columns)
    if header:
        texts = tuple(header[column] for column in text)
        plain = all(cell.strip() and not cell.isdecimal() for cell in texts)
        names = ColumnNames(texts if plain else options.text_columns, None if label is None else header[label])
    return Columns(tuple(text), label, id_, ", ".join(parts), names)


def _named_text(table: _Table, options: ReadRequest) -> list[int]:
    trained = options.trained.text
    as_trained = all(table.has(name) and not name.isdecimal() for name in trained)
    if options.text_columns or as_trained:
        return [table.find(flag, "--text-column") for flag in options.text_columns or trained]
    if len(table.values) > 1 and not options.lenient and (len(trained) > 1 or fold(trained[0]) not in TEXT_NAMES):
        flags = " ".join(f"--text-column {quoted(column)}" for column in trained)
        log.warning("%s: the train split was read as by %s. If this file has those, name them", table.name, flags)
    return []


def _named_label(table: _Table, options: ReadRequest, taken: Sequence[int | None]) -> int | None:
    trained = options.trained.label if table.header and not (options.trained.label or "").isdecimal() else None
    if flag := options.label_column or (trained if trained and table.has(trained) else None):
        return table.find(flag, "--label-column")
    usual = table.usual(LABEL_NAMES, "--label-column", taken)
    if usual is None and trained:
        raise NbmlmError(
            f"{table.name} has no column {quoted(trained)}, which holds the train split's labels. Name its labels "
            "alike. If it has none, give it to `nbmlm predict`, or as --unlabeled."
        )
    return usual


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

    def _is_position(self, wanted: str) -> bool:
        return wanted.isdecimal() and 1 <= int(wanted) <= len(self.values)

    def has(self, wanted: str) -> bool:
        return self._is_position(wanted) or fold(wanted) in map(fold, self.header or ())

    def find(self, wanted: str, flag: str) -> int:
        header = list(enumerate(self.header or ()))
        found = [i for i, cell in header if cell == wanted] or [i for i, cell in header if fold(cell) == fold(wanted)]
        if len(found) > 1:
            raise NbmlmError(f"{self.name} has several columns named {quoted(wanted)}. Give {flag} a number.")
        if self._is_position(wanted):
            return int(wanted) - 1
        if not found:
            raise NbmlmError(f"{self.name} has no column {quoted(wanted)} for {flag}. {self.listing()}")
        return found[0]

    def usual(self, names: Sequence[str], flag: str, taken: Sequence[int | None]) -> int | None:
        folded = {i: fold(cell) for i, cell in enumerate(self.header or ()) if i not in taken}
        found = [i for i in folded if folded[i] == names[0]] or [i for i in folded if folded[i] in names]
        return self._only(found, flag) if found else None

    def usual_text(self, taken: Sequence[int | None]) -> list[int]:
        if (usual := self.usual(TEXT_NAMES, "--text-column", taken)) is None:
            return []
        named_otherwise = self.header and fold(self.header[usual]) != TEXT_NAMES[0]
        if named_otherwise and max(map(words_in, self.values[usual])) <= 1:  # such as file names under "document"
            self._only([usual, *self.wordy(taken)], "--text-column")
        return [usual]

    def wordy(self, taken: Sequence[int | None]) -> list[int]:
        columns = ((i, values) for i, values in enumerate(self.values) if i not in taken)
        return [i for i, values in columns if is_wordy(values) and not is_category(values)]

    def guess_text(self, taken: Sequence[int | None]) -> list[int]:
        if (wordy := self.wordy(taken)) and not self.header:
            return wordy  # a title and a body, as in AG News
        taken = [*taken, *(i for i, name in enumerate(self.header or ()) if fold(name) in ("id", *LABEL_NAMES))]
        free = [i for i in range(len(self.values)) if i not in taken and not all(map(is_number, self.values[i]))]
        longest = sorted(free, key=lambda i: -fmean(map(len, self.values[i])))[:1]
        return [self._only(wordy or longest, "--text-column")]

    def label_candidates(self, taken: Sequence[int | None]) -> list[int]:
        free = [i for i in range(len(self.values)) if i not in taken and any(self.values[i])]
        return [i for i in free if 1 < len(set(self.values[i])) < len(self.values[i])] or free

    def guess_label(self, taken: Sequence[int | None]) -> int:
        if not (candidates := self.label_candidates(taken)):
            raise NbmlmError(f"{self.name} has no column of labels. Add one, or pass the file as --unlabeled.")
        return self._only(candidates, "--label-column")

    def _only(self, candidates: Sequence[int], flag: str) -> int:
        if len(candidates) != 1:
            what = flag.removeprefix("--").removesuffix("-column")
            raise NbmlmError(f"{self.name}: cannot tell which column is the {what}. Pass {flag}. {self.listing()}")
        return candidates[0]
