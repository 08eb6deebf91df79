"""Chooses the columns of a table that hold the text, the label, the id and the group, and reads a record by them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nbmlm_fairseq.corpus.cells import LABEL_NAMES, TEXT_NAMES, fold, is_number, is_running_text, is_wordy, words_in
from nbmlm_fairseq.corpus.documents import ColumnNames, Document, Gap, ReadRequest, listed, quoted
from nbmlm_fairseq.corpus.labels import SEVERAL_LABELS_ADVICE, label_key
from nbmlm_fairseq.corpus.records import Record, Table, as_cell, found_at, paths_below, value_at
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_MARKS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


class NoLabelsError(NbmlmError):
    """A table has no column that could hold the labels."""


@dataclass(frozen=True)
class Columns:
    """The columns that were chosen, each as a key of the records or a path into them."""

    table: Table
    request: ReadRequest
    text: list[str]
    late: list[str]  # the train split's text columns that the first records lack, and that later ones may have
    label: str | None
    marks: dict[str, str]  # the columns of zeros and ones, each with the label that it stands for
    id: str | None
    group: str | None
    description: str  # tells the user of the choice
    names: ColumnNames

    def document(self, record: Record, number: int, place: str) -> Document:
        """Make a document of a record. Without an id column, its ``number`` is its id."""
        has_late = any(found_at(record, path) is not None for path in self.late)
        texts = [_cell(record, path, place) for path in (self.request.train_columns.text if has_late else self.text)]
        cells = None
        if self.request.keep_cells:
            cells = dict.fromkeys(self.table.keys, "") | {key: as_cell(value) for key, value in record.items()}
        return Document(
            id=_cell(record, self.id, place).strip() if self.id else str(number),
            text="\n".join(filter(None, texts)),
            label=self._label_cell(record, self.label, place) if self.label else None,
            place=place,
            cells=cells,
            gap=Gap.UNANNOTATED if self.label and value_at(record, self.label) is Gap.UNANNOTATED else None,
            labels=self._marked_labels(record, place) if self.marks else None,
            group=(_cell(record, self.group, place).strip() or None) if self.group else None,
        )

    def _label_cell(self, record: Record, path: str, place: str) -> str:
        """Return the label, or under --multi-label all of them as one cell."""
        if not self.request.options.multi_label:
            return _cell(record, path, place, SEVERAL_LABELS_ADVICE)
        value = found_at(record, path)
        outer = path.rpartition(".")[0]
        if value is None and outer and isinstance(value_at(record, outer), str):  # its label would be lost
            raise NbmlmError(f"{place}: {quoted(outer)} has no fields here. Pass that as --label-column.")
        return as_cell(value)

    def _marked_labels(self, record: Record, place: str) -> tuple[str, ...] | None:
        """Return the labels whose columns hold a one, or None if all their cells are empty."""
        cells = {label: label_key(_cell(record, path, place)) for path, label in self.marks.items()}
        for label, cell in cells.items():
            if cell not in _MARKS:
                raise NbmlmError(
                    f"{place}: the column {quoted(label)} holds {quoted(cell)}. Where --label-column is repeated, "
                    "each of those columns must hold 0 or 1."
                )
        return tuple(label for label, cell in cells.items() if _MARKS[cell]) if any(cells.values()) else None


def _cell(record: Record, path: str, place: str, advice: str = "Give each document one") -> str:
    """Return the one value of a column, or refuse several."""
    value = value_at(record, path)
    if isinstance(value, list):
        raise NbmlmError(f"{place}: {quoted(path)} holds several values. {advice}.")
    if isinstance(value, dict):
        example = next(paths_below(path, value), path)
        raise NbmlmError(f"{place}: {quoted(path)} holds an object. Name a field of it, such as {quoted(example, 80)}.")
    return as_cell(value)


class ColumnChooser:
    """Gives each role a column: the one that a flag names, or else the train split's, a usual name, or a guess.

    A column is ``wanted`` as in a flag: by name, by path, or by 1-based number. Of a labelling tool's export, only the
    ``text_fields`` are considered for the text.
    """

    def __init__(self, table: Table, request: ReadRequest, text_fields: Sequence[str] | None = None) -> None:
        self._table = table
        self._request = request
        self._text_fields = text_fields
        self._names = dict(zip(table.keys, table.header or (), strict=False))  # none without a header
        self._taken: list[str | None] = []  # the columns that have a role already

    def choose(self) -> Columns:
        request, options = self._request, self._request.options
        id_, group = self._id(), self._group()
        named_text, late = self._named_text()
        marks = [self._find(wanted, "--label-column") for wanted in options.mark_columns if request.labelled]
        self._taken += [id_, group, *named_text, *marks]
        needs_label = request.labelled and not marks
        label = self._named_label() if needs_label else None
        self._taken.append(label)

        text = named_text or self._usual_text()
        # Even where only labels are wanted, finding the text can help, as it rules that column out.
        label_is_clear = not needs_label or label is not None or len(self._label_candidates()) == 1
        text_note = label_note = ""
        if not text and not (request.labels_only and label_is_clear):
            text, text_note = self._guess_text(), " (a guess; see --text-column)"
        self._taken += text
        if needs_label and label is None:
            label, label_note = self._guess_label(), " (a guess; see --label-column)"
        self._taken.append(label)
        if label and label in text:
            raise NbmlmError(f"{self._table.name}: {self._show(label)} cannot be both the text and the label.")
        if (text_note or label_note) and self._nested and self._text_fields is None:
            log.warning("%s: a column was guessed, passing over nested fields. %s", self._table.name, self._nested)

        notes = [] if request.labels_only else [f"text from {' and '.join(map(self._show, text))}{text_note}"]
        if label:
            notes.append(f"labels from {self._show(label)}{label_note}")
        if marks:
            notes.append(f"a label from each of {len(marks):,} columns")
        if id_ or self._has("id"):
            notes.append(f"ids from {self._show(id_)}" if id_ else "ids are row numbers (see --id-column)")
        if group:
            notes.append(f"groups from {self._show(group)}")
        if not (named_text or request.labels_only) and (unused := self._wordy()):
            notes.append(f"the text in {self._show(unused[0])} is left out (repeat --text-column to join it)")

        labels = {key: self._label_of_marks(key) for key in marks}
        text_names = [name for name in map(self._name, text) if name]
        remembered = tuple(text_names) if len(text_names) == len(text) else options.text_columns
        names = ColumnNames(remembered, self._name(label), tuple(labels.values()), self._name(id_))
        return Columns(self._table, request, text, late, label, labels, id_, group, ", ".join(notes), names)

    def _id(self) -> str | None:
        flagged = self._request.options.id_column
        wanted = flagged or self._request.train_columns.id
        is_required = flagged and not self._request.lenient
        return self._find(wanted, "--id-column") if wanted and (is_required or self._has(wanted)) else None

    def _group(self) -> str | None:
        """Only the train split must have groups. Another table may hold something else under the same number."""
        wanted = self._request.options.group_column
        if not wanted or not (self._request.needs_groups or self._has(wanted)):
            return None
        key = self._find(wanted, "--group-column")
        if self._request.needs_groups or not wanted.isdecimal():
            return key
        text_and_label_fill_it = len(self._table.keys) <= (2 if self._request.labelled else 1)
        is_text_or_label = key in self._named(*TEXT_NAMES, *LABEL_NAMES) or is_wordy(self._values(key))
        return None if text_and_label_fill_it or is_text_or_label else key

    def _named_text(self) -> tuple[list[str], list[str]]:
        """Return the text columns that the flags or the train split name, and those that may still come."""
        request = self._request
        flagged, train = request.options.text_columns, request.train_columns.text
        if flagged and flagged != train and (not request.lenient or all(map(self._has, flagged))):
            return [self._find(wanted, "--text-column") for wanted in flagged], []
        present = [name for name in train if self._has(name) and (name in flagged or not name.isdecimal())]
        found = [self._find(name, "--text-column") for name in present]
        missing = [name for name in train if name not in present]
        has_other_text = any(key not in found for key in self._named(*TEXT_NAMES))
        if not missing or (found and not has_other_text and not self._table.has_spacing):  # JSON omits empty fields
            return found, missing
        if flagged and not request.lenient:
            return [self._find(wanted, "--text-column") for wanted in flagged], []
        train_was_unusual = len(train) > 1 or fold(train[0].rpartition(".")[2]) not in TEXT_NAMES
        if train_was_unusual and len(self._table.keys) > 1 and not request.lenient:
            flags = " ".join(f"--text-column {quoted(name)}" for name in train)
            log.warning("%s: the train split was read with %s. If it has those, name them", self._table.name, flags)
        return [], missing

    def _named_label(self) -> str | None:
        train_name = self._request.train_columns.label
        if flagged := self._request.options.label_column:
            return self._find(flagged, "--label-column")
        if not self._names or not train_name or train_name.isdecimal():
            return self._with_usual_name("label", LABEL_NAMES, self._table.keys)
        if self._has(train_name):
            return self._find(train_name, "--label-column")
        if usual := self._with_usual_name("label", LABEL_NAMES, self._table.keys):
            return usual
        raise NbmlmError(  # a guess could take any other column for the labels, and give a meaningless score
            f"{self._table.name} has no column {quoted(train_name)}, which holds the train split's labels. Name its "
            "labels alike. If it has none, give it to `nbmlm predict`, or as --unlabeled."
        )

    def _with_usual_name(self, role: str, usual_names: Sequence[str], keys: Sequence[str]) -> str | None:
        """Return the column that is named as its role, "text" or "label", or else the one with another usual name."""
        last_steps = {key: fold(self._names.get(key, key.rpartition(".")[2])) for key in keys}
        for names in ([role], usual_names):
            if candidates := [key for key in keys if last_steps[key] in names and key not in self._taken]:
                return self._only(candidates, role)
        return None

    def _usual_text(self) -> list[str]:
        key = self._with_usual_name("text", TEXT_NAMES, self._free_for_text())
        if key and key not in self._named("text") and max(map(words_in, self._values(key))) <= 1:
            self._only([key, *self._wordy()], "text")  # it may hold file names, under "document"
        return [key] if key else []

    def _guess_text(self) -> list[str]:
        """Return the column of running text, or else the one with the longest values."""
        wordy = self._wordy()
        if wordy and not self._names:
            return wordy  # several are a title and a body, as in AG News
        if wordy or self._text_fields is not None:
            return [self._only(wordy or self._free_for_text(), "text")]
        free = [key for key in self._free_for_text() if key not in self._named("id", *LABEL_NAMES)]
        lengths = {key: len("".join(self._values(key))) for key in free if not all(map(is_number, self._values(key)))}
        longest_first = sorted(lengths, key=lengths.__getitem__, reverse=True)
        return [self._only([key for key in longest_first[:1] if lengths[key] or not self._nested], "text")]

    def _guess_label(self) -> str:
        candidates = self._label_candidates()
        if not candidates:
            advice = f"See --text-column and --label-column. {self._listing()}"
            raise NoLabelsError(f"{self._table.name} has no column of labels. {advice if self._names else ''}".strip())
        advice = ", and repeat it if each label has a column of zeros and ones"
        return self._only(candidates, "label", advice if self._request.options.multi_label else "")

    def _label_candidates(self) -> list[str]:
        """Return the columns whose values both vary and repeat. If there is none, return all that are not empty."""
        filled = [key for key in self._table.keys if key not in self._taken and any(self._values(key))]
        return [key for key in filled if 1 < len(set(self._values(key))) < len(self._table.head)] or filled

    def _free_for_text(self) -> list[str]:
        keys = self._table.keys if self._text_fields is None else self._text_fields
        return [key for key in keys if key not in self._taken]

    def _wordy(self) -> list[str]:
        return [key for key in self._free_for_text() if is_running_text(self._values(key))]

    def _values(self, key: str) -> list[str]:
        """Return a column's first cells. A nested value counts as an empty one, unless it may be a list of labels."""
        nested = dict if self._request.options.multi_label else dict | list
        values = [value_at(record, key) for record in self._table.head]
        return ["" if isinstance(value, nested) else as_cell(value) for value in values]

    def _named(self, *folded_names: str) -> list[str]:
        return [key for key, name in self._names.items() if fold(name) in folded_names]

    def _matches(self, wanted: str) -> list[str]:
        """A number beats a name, an exact name beats a similar one, and any name beats a path."""
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self._table.keys):
            return [self._table.keys[int(wanted) - 1]]
        named = [key for key, name in self._names.items() if name == wanted] or self._named(fold(wanted))
        is_a_path = "." in wanted and any(value_at(record, wanted) is not None for record in self._table.head)
        return named or ([wanted] if is_a_path else [])

    def _has(self, wanted: str) -> bool:
        return bool(self._matches(wanted))

    def _find(self, wanted: str, flag: str) -> str:
        found = self._matches(wanted)
        if len(found) > 1:
            raise NbmlmError(f"{self._table.name} has several columns named {quoted(wanted)}. Give {flag} a number.")
        if not found:
            raise NbmlmError(f"{self._table.name} has no column {quoted(wanted)} for {flag}. {self._listing()}")
        return found[0]

    def _only(self, candidates: Sequence[str], role: str, more_advice: str = "") -> str:
        if len(candidates) != 1:
            advice = f"Pass --{role}-column{more_advice}. {self._listing()}"
            raise NbmlmError(f"{self._table.name}: cannot tell which column is the {role}. {advice}")
        return candidates[0]

    def _label_of_marks(self, key: str) -> str:
        """Return the name of a column of zeros and ones, or else its number."""
        name = self._names.get(key, key).strip() if self._names else ""
        return name or str(self._table.keys.index(key) + 1)

    def _name(self, key: str | None) -> str | None:
        """Return the name by which a later table may have this column, if it has a real one."""
        name = self._names.get(key, key) if key and self._names else ""
        return name if name.strip() and not name.isdecimal() else None

    def _show(self, key: str) -> str:
        return f"column {quoted(self._names.get(key, key)) if self._names else self._table.keys.index(key) + 1}"

    def _listing(self) -> str:
        if self._names:
            return f"Its columns are {listed(self._names.values())}. {self._nested}".strip()
        return f"It has no header, so give a number from 1 to {len(self._table.keys)}."

    @cached_property
    def _nested(self) -> str:
        """A sentence that lists the paths inside the fields, if there are any."""
        fields = [field for record in self._table.head for field in record.items()]
        paths = [path for key, value in fields for path in paths_below(key, value) if path != key]
        return f"--text-column and --label-column can also name {listed(dict.fromkeys(paths))}." if paths else ""
