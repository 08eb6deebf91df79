"""Chooses the columns of a table that hold the text, the label, the id and the group, counting them from 0."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from nbmlm_fairseq.corpus.documents import ColumnNames, Document, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.headers import (
    LABEL_NAMES,
    TEXT_NAMES,
    Row,
    fold,
    is_category,
    is_number,
    is_wordy,
    words_in,
)
from nbmlm_fairseq.corpus.labels import label_key
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_Taken = Sequence[int | None]  # the columns that have a role already; None stands for a role without a column
_MOST_LISTED = 30  # columns in one message
_MARKS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


class NoLabelsError(NbmlmError):
    """A table has no column that could hold the labels."""


@dataclass(frozen=True)
class Columns:
    """The columns that were chosen."""

    text: tuple[int, ...]
    label: int | None
    id: int | None
    group: int | None
    description: str  # tells the user of the choice
    names: ColumnNames
    marks: dict[int, str]  # the columns of zeros and ones, each with the label that it stands for

    def document(self, row: Row, number: int, place: str) -> Document:
        """Make a document of a row. Without an id column, the row's ``number`` is its id."""
        id_ = str(number) if self.id is None else row[self.id].strip()
        text = "\n".join(row[column] for column in self.text if row[column])
        label = None if self.label is None else row[self.label]
        group = "" if self.group is None else row[self.group].strip()
        return Document(id_, text, label, place, labels=self._marked_labels(row, place), group=group or None)

    def _marked_labels(self, row: Row, place: str) -> tuple[str, ...] | None:
        """Return the labels whose columns hold a one, or None if all their cells are empty."""
        if not any(row[column].strip() for column in self.marks):
            return None
        for column, label in self.marks.items():
            if label_key(row[column]) not in _MARKS:
                raise NbmlmError(
                    f"{place}: the column {quoted(label)} holds {quoted(row[column])}. Where --label-column is "
                    "repeated, each of those columns must hold 0 or 1."
                )
        return tuple(label for column, label in self.marks.items() if _MARKS[label_key(row[column])])


def choose_columns(
    name: str, header: Row | None, rows: Sequence[Row], request: ReadRequest, nested: Sequence[str] = ()
) -> Columns:
    """Choose the columns of a table from its header and its first rows.

    A flag comes first, then the name that the train split had, then a usual name. Failing those, the column is guessed
    from its values, and the description says so. ``nested`` are the paths inside its fields, which are never guessed.
    """
    table = _TableHead(name, header, list(zip(*rows, strict=True)), nested)
    text_flags = request.options.text_columns
    if request.lenient and not all(map(table.has, text_flags)):
        text_flags = ()

    id_ = _flagged_id(table, request)
    group = _flagged_group(table, request)
    text = _named_text(table, text_flags, request)
    marks = _marked_columns(table, request)
    needs_label = request.labelled and not marks
    label = _named_label(table, request, taken=[id_, group, *text]) if needs_label else None
    text_was_named = bool(text)
    if not text:
        text = _usual_text(table, taken=[id_, group, label, *marks])

    # Even where only labels are wanted, finding the text column can help, as it rules that column out.
    label_is_clear = label is not None or bool(marks) or len(_label_candidates(table, taken=[id_, group])) == 1
    text_is_needed = not (request.labels_only and label_is_clear)
    text_note = ""
    if not text and text_is_needed:
        text = _guess_text(table, taken=[id_, group, label, *marks])
        text_note = " (a guess; see --text-column)"
    label_note = ""
    if needs_label and label is None:
        label = _guess_label(table, request, taken=[id_, group, *text])
        label_note = " (a guess; see --label-column)"
    if label is not None and label in text:
        raise NbmlmError(f"{name}: {table.show(label)} cannot be both the text and the label. {table.listing()}")
    if nested and (text_note or label_note):
        log.warning("%s: a column was guessed, passing over nested fields. %s", name, table.nested_listing())

    notes = []
    if not request.labels_only:
        notes.append(f"text from {' and '.join(map(table.show, text))}{text_note}")
    if label is not None:
        notes.append(f"labels from {table.show(label)}{label_note}")
    if marks:
        notes.append(f"a label from each of {len(marks):,} columns")
    if id_ is not None:
        notes.append(f"ids from {table.show(id_)}")
    elif table.has("id"):
        notes.append("ids are row numbers (see --id-column)")
    if group is not None:
        notes.append(f"groups from {table.show(group)}")
    if not text_was_named and not request.labels_only:
        for column in _wordy_columns(table, taken=[id_, group, label, *text])[:_MOST_LISTED]:
            notes.append(f"the text in {table.show(column)} is left out (repeat --text-column to join it)")
    names = _names_to_remember(header, text, label, text_flags)._replace(marks=tuple(marks.values()))
    if header and id_ is not None and header[id_].strip() and not header[id_].isdecimal():
        names = names._replace(id=header[id_])
    return Columns(tuple(text), label, id_, group, ", ".join(notes), names, marks)


def _names_to_remember(
    header: Row | None, text: list[int], label: int | None, text_flags: tuple[str, ...]
) -> ColumnNames:
    """Return the names by which later tables are to be read. Where the header has no real ones, the flags serve."""
    if not header:
        return ColumnNames(text_flags)
    text_names = tuple(header[column] for column in text)
    if any(not name.strip() or name.isdecimal() for name in text_names):
        text_names = text_flags
    return ColumnNames(text_names, None if label is None else header[label])


@dataclass(frozen=True)
class _TableHead:
    """The header and the first rows of a table. A column is ``wanted`` as in a flag: by name, or by 1-based number."""

    name: str
    header: Row | None
    values: list[tuple[str, ...]]  # one tuple a column
    nested: Sequence[str]

    def show(self, column: int) -> str:
        """Name a column for a message."""
        return f"column {quoted(self.header[column])}" if self.header else f"column {column + 1}"

    def listing(self) -> str:
        """Return a sentence that tells the user which columns there are to choose from."""
        if self.header:
            names = ", ".join(map(quoted, self.header[:_MOST_LISTED]))
            return f"Its columns are {names}. {self.nested_listing()}".strip()
        return f"It has no header, so give a number from 1 to {len(self.values)}."

    def nested_listing(self) -> str:
        if not self.nested:
            return ""
        paths = ", ".join(quoted(path, 80) for path in self.nested)
        return f"--text-column and --label-column can also name {paths}."

    def free(self, taken: _Taken) -> list[int]:
        return [column for column in range(len(self.values)) if column not in taken]

    def named(self, *folded_names: str) -> list[int]:
        """Return the columns that have one of these names, whatever their case and spacing."""
        return [column for column, name in enumerate(self.header or ()) if fold(name) in folded_names]

    def has(self, wanted: str) -> bool:
        return self._is_column_number(wanted) or bool(self.named(fold(wanted)))

    def find(self, wanted: str, flag: str) -> int:
        """Return the wanted column, or refuse. A number beats a name, and an exact name beats a similar one."""
        exact = [column for column, name in enumerate(self.header or ()) if name == wanted]
        found = exact or self.named(fold(wanted))
        if len(found) > 1:
            raise NbmlmError(f"{self.name} has several columns named {quoted(wanted)}. Give {flag} a number.")
        if self._is_column_number(wanted):
            return int(wanted) - 1
        if not found:
            raise NbmlmError(f"{self.name} has no column {quoted(wanted)} for {flag}. {self.listing()}")
        return found[0]

    def only(self, candidates: Sequence[int], role: str) -> int:
        """Return the one candidate for the role "text" or "label". Refuse if there are several, or none."""
        if len(candidates) != 1:
            raise NbmlmError(
                f"{self.name}: cannot tell which column is the {role}. Pass --{role}-column. {self.listing()}"
            )
        return candidates[0]

    def _is_column_number(self, wanted: str) -> bool:
        return wanted.isdecimal() and 1 <= int(wanted) <= len(self.values)


def _flagged_id(table: _TableHead, request: ReadRequest) -> int | None:
    wanted = request.options.id_column
    if wanted and not request.lenient:
        return table.find(wanted, "--id-column")
    wanted = wanted or request.train_columns.id
    return table.find(wanted, "--id-column") if wanted and table.has(wanted) else None


def _flagged_group(table: _TableHead, request: ReadRequest) -> int | None:
    """Return the column of groups. A table that need not have one may hold something else under the same number."""
    wanted = request.options.group_column
    if not wanted or not (request.needs_groups or table.has(wanted)):
        return None
    column = table.find(wanted, "--group-column")
    if request.needs_groups or not wanted.isdecimal():
        return column
    text_and_label_fill_it = len(table.values) <= (2 if request.labelled else 1)
    is_text_or_label = column in table.named(*TEXT_NAMES, *LABEL_NAMES) or is_wordy(table.values[column])
    return None if text_and_label_fill_it or is_text_or_label else column


def _named_text(table: _TableHead, text_flags: tuple[str, ...], request: ReadRequest) -> list[int]:
    """Return the text columns that the flags name, or else those of the train split if this table has them all."""
    if text_flags:
        return [table.find(wanted, "--text-column") for wanted in text_flags]
    train_names = request.train_columns.text
    if all(table.has(name) and not name.isdecimal() for name in train_names):
        return [table.find(name, "--text-column") for name in train_names]

    train_was_unusual = len(train_names) > 1 or fold(train_names[0]) not in TEXT_NAMES
    if train_was_unusual and len(table.values) > 1 and not request.lenient:
        flags = " ".join(f"--text-column {quoted(name)}" for name in train_names)
        log.warning(
            "%s: the train split was read with %s. If this file has those columns, name them", table.name, flags
        )
    return []


def _marked_columns(table: _TableHead, request: ReadRequest) -> dict[int, str]:
    """Return the columns of zeros and ones. Each one's label is its name, or without a header its number."""
    if not request.labelled:
        return {}
    columns = [table.find(wanted, "--label-column") for wanted in request.options.mark_columns]
    names = table.header or [""] * len(table.values)
    return {column: names[column].strip() or str(column + 1) for column in columns}


def _named_label(table: _TableHead, request: ReadRequest, taken: _Taken) -> int | None:
    """Return the label column that the flag names, or else that of the train split, or else one with a usual name."""
    if request.options.label_column:
        return table.find(request.options.label_column, "--label-column")
    train_name = request.train_columns.label
    if not table.header or not train_name or train_name.isdecimal():
        return _with_usual_name(table, "label", taken)
    if table.has(train_name):
        return table.find(train_name, "--label-column")
    usual = _with_usual_name(table, "label", taken)
    if usual is None:  # a guess could take any other column for the labels, and give a meaningless score
        raise NbmlmError(
            f"{table.name} has no column {quoted(train_name)}, which holds the train split's labels. Name its labels "
            "alike. If it has none, give it to `nbmlm predict`, or as --unlabeled."
        )
    return usual


def _with_usual_name(table: _TableHead, role: str, taken: _Taken) -> int | None:
    """Return the column that is named as its role, "text" or "label", or else the one with another usual name."""
    usual_names = TEXT_NAMES if role == "text" else LABEL_NAMES
    for columns in (table.named(role), table.named(*usual_names)):
        candidates = [column for column in columns if column not in taken]
        if candidates:
            return table.only(candidates, role)
    return None


def _usual_text(table: _TableHead, taken: _Taken) -> list[int]:
    """Return the text column if it has a usual name, and otherwise nothing."""
    column = _with_usual_name(table, "text", taken)
    if column is None:
        return []
    holds_single_words = max(map(words_in, table.values[column])) <= 1
    if holds_single_words and column not in table.named("text"):
        # It may hold file names under "document", so it is refused if another column holds running text.
        return [table.only([column, *_wordy_columns(table, taken)], "text")]
    return [column]


def _wordy_columns(table: _TableHead, taken: _Taken) -> list[int]:
    return [
        column
        for column in table.free(taken)
        if is_wordy(table.values[column]) and not is_category(table.values[column])
    ]


def _guess_text(table: _TableHead, taken: _Taken) -> list[int]:
    """Return the column of running text, or else the one with the longest values."""
    wordy = _wordy_columns(table, taken)
    if wordy and not table.header:
        return wordy  # several are a title and a body, as in AG News
    if wordy:
        return [table.only(wordy, "text")]
    free = table.free([*taken, *table.named("id", *LABEL_NAMES)])
    candidates = [column for column in free if not all(map(is_number, table.values[column]))]
    candidates.sort(key=lambda column: fmean(map(len, table.values[column])), reverse=True)
    if table.nested:  # a field of those is likelier to be the text than a column that is empty
        candidates = [column for column in candidates if any(table.values[column])]
    return [table.only(candidates[:1], "text")]


def _label_candidates(table: _TableHead, taken: _Taken) -> list[int]:
    """Return the columns whose values both vary and repeat. If there is none, return all that are not empty."""
    filled = [column for column in table.free(taken) if any(table.values[column])]
    return [column for column in filled if _vary_and_repeat(table.values[column])] or filled


def _vary_and_repeat(values: Sequence[str]) -> bool:
    distinct = len(set(values))
    return distinct > 1 and distinct < len(values)


def _guess_label(table: _TableHead, request: ReadRequest, taken: _Taken) -> int:
    candidates = _label_candidates(table, taken)
    if not candidates:
        raise NoLabelsError(f"{table.name} has no column of labels. {table.nested_listing()}".strip())
    if request.options.multi_label and len(candidates) > 1:
        raise NbmlmError(
            f"{table.name}: cannot tell where the labels are. Pass --label-column, and repeat it if each label has a "
            f"column of zeros and ones. {table.listing()}"
        )
    return table.only(candidates, "label")
