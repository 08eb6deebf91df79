"""Turns records with named fields into documents. JSON and Parquet files both come through here."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from nbmlm_fairseq.corpus.cleaning import whole_characters
from nbmlm_fairseq.corpus.documents import ColumnNames, Document, Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.columns import Columns, choose_columns
from nbmlm_fairseq.corpus.formats.exports import Export, find_export
from nbmlm_fairseq.corpus.formats.headers import LABEL_NAMES, TEXT_NAMES, fold
from nbmlm_fairseq.corpus.formats.nesting import Record, found_at, nested_paths, value_at
from nbmlm_fairseq.corpus.formats.rows import head_of
from nbmlm_fairseq.corpus.labels import SEVERAL_LABELS_ADVICE
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

Records = Iterator[tuple[str, Record]]  # each comes after its place, for messages


def read_records(name: str, records: Callable[[], Records], kind: str, request: ReadRequest) -> Opened:
    """Open records as a table. Each call of ``records`` starts at the beginning. ``kind`` names the format."""
    head = head_of((record for _, record in records()), size=lambda record: len(str(record)))
    return open_records(name, head, records(), kind, request)


def open_records(name: str, head: list[Record], records: Records, kind: str, request: ReadRequest) -> Opened:
    """Open ``records``, of which ``head`` are the first. Each document takes one, and none is read ahead.

    The columns are the keys of the head, any paths that are asked for, and the train split's text columns.
    """
    keys = list(dict.fromkeys(chain.from_iterable(head)))  # in the order of first appearance
    if not keys:
        return Opened(kind, iter(()))
    train_text = _train_text_columns(request)
    late = _late_columns(train_text, head, keys)
    if _only_some_are_late(train_text, late, keys):
        log.warning("%s: the first records have no %s. It is read where a record has it", name, quoted(late[0]))
        keys += late
        late = []
    export = find_export(head)
    if export:
        request = replace(request, train_columns=_columns_of_export(export, head, keys, request))
    if export and export.text_field and not (request.options.text_columns or request.labels_only):
        _refuse_a_guess_at_the_text(name, export, head, keys, request)
    paths = [path for path in request.wanted_columns if path not in keys and _has_values(head, path)]
    spell = as_list_cell if request.options.multi_label else as_cell
    rows = []
    for record in head:
        rows.append([spell(record.get(key)) for key in keys] + [spell(value_at(record, path)) for path in paths])
    columns = choose_columns(name, keys + paths, rows, request, nested_paths(head))
    documents = _documents(records, keys, paths, columns, _TrainText(train_text, late), export, request)
    origin = f", as {export.tool} exports them" if export else ""
    return Opened(f"{kind}, {columns.description}{origin}", documents, columns.names, columns.group is not None)


class _TrainText(NamedTuple):
    """The train split's text columns, where the first records lack some and the text is taken from another."""

    columns: tuple[str, ...]
    late: list[str]  # those that the first records lack

    def of(self, record: Record, place: str) -> str | None:
        """Return the record's text by these columns, if it has one of the late ones."""
        if not any(_has_values([record], name) for name in self.late):
            return None
        cells = [_cell(record, name, None, place, is_label=False) for name in self.columns]
        return "\n".join(filter(None, cells))


def _train_text_columns(request: ReadRequest) -> tuple[str, ...]:
    """Return the train split's text columns, or those of them that the flags name. If they name another, none."""
    flagged = request.options.text_columns
    if not flagged:
        return request.train_columns.text
    return flagged if set(flagged) <= set(request.train_columns.text) else ()


def _late_columns(names: tuple[str, ...], head: list[Record], keys: list[str]) -> list[str]:
    """Return those of the named columns that the first records lack."""
    folded_keys = {fold(key) for key in keys}
    return [name for name in names if not (name.isdecimal() or fold(name) in folded_keys or _has_values(head, name))]


def _only_some_are_late(names: tuple[str, ...], late: list[str], keys: list[str]) -> bool:
    """Tell whether the first records have some of the named columns, and no usual one in place of the others."""
    other_keys = {fold(key) for key in keys} - {fold(name) for name in names}
    return 0 < len(late) < len(names) and other_keys.isdisjoint(TEXT_NAMES)


def _has_values(head: list[Record], path: str) -> bool:
    return any(value_at(record, path) is not None for record in head)


def _columns_of_export(export: Export, head: list[Record], keys: list[str], request: ReadRequest) -> ColumnNames:
    """Return the columns to read where no flag names any. The train split's come first, and then the usual names."""
    text, label, _, id_ = request.train_columns
    folded_keys = {fold(key) for key in keys}
    has_train_text = any(_has_values(head, name) for name in text)
    if export.text_field and not has_train_text and folded_keys.isdisjoint(TEXT_NAMES):
        text = _text_inside(export.text_field, head) or text
    has_train_label = label is not None and _has_values(head, label)
    if export.label_field in keys and not has_train_label and folded_keys.isdisjoint(LABEL_NAMES):
        label = export.label_field
    return ColumnNames(text, label, id=id_)


def _refuse_a_guess_at_the_text(
    name: str, export: Export, head: list[Record], keys: list[str], request: ReadRequest
) -> None:
    """Refuse an export whose text was not found, as a guess would fall on the tool's own fields."""
    text = request.train_columns.text
    is_found = any(_has_values(head, path) for path in text)
    if not is_found and {fold(key) for key in keys}.isdisjoint(TEXT_NAMES):
        paths = nested_paths({str(export.text_field): record.get(str(export.text_field))} for record in head)
        listed = ", ".join(map(quoted, paths))
        raise NbmlmError(f"{name}: cannot tell which field is the text. Pass --text-column, with one of {listed}.")


def _text_inside(field: str, head: list[Record]) -> tuple[str, ...]:
    """Return the path of the text in the object under ``field``: its one usual name, or else its only key."""
    objects = [record[field] for record in head if isinstance(record.get(field), dict)]
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    usual = [key for key in keys if fold(key) in TEXT_NAMES]
    candidates = ["text"] if "text" in keys else usual or keys
    return (f"{field}.{candidates[0]}",) if len(candidates) == 1 else ()


def _documents(
    records: Records,
    keys: list[str],
    paths: list[str],
    columns: Columns,
    train_text: _TrainText,
    export: Export | None,
    request: ReadRequest,
) -> Iterator[Document]:
    names = keys + paths
    label_name = None if columns.label is None else names[columns.label]
    chosen = (*columns.text, columns.label, *columns.marks, columns.id, columns.group)
    used_columns = [column for column in chosen if column is not None]
    row = [""] * len(names)  # only the cells that are used get filled in, so other fields may hold anything
    for number, (place, record) in enumerate(records, 1):
        is_rejected = bool(export and label_name and export.is_left_out(record, label_name))
        answer = None
        for column in used_columns:
            name = names[column]
            if column != columns.label:
                row[column] = _cell(record, name, export, place, is_label=False)
            elif is_rejected:
                row[column] = ""
            elif not request.options.multi_label:
                row[column] = _cell(record, name, export, place, is_label=True)
            elif export and name == export.label_field:
                answer = _only_answer(export.answers(record.get(name)), place, request)
            else:
                row[column] = _cell_of_labels(record, name, place)
        cells = dict.fromkeys(keys, "") | _whole_cells(record) if request.keep_cells else None
        document = columns.document(row, number, place)._replace(cells=cells, is_rejected=is_rejected)
        if (text := train_text.of(record, place)) is not None:
            document = document._replace(text=text)
        yield document if answer is None else document._replace(labels=answer)


def _cell(record: Record, name: str, export: Export | None, place: str, is_label: bool) -> str:
    """Return the one value of a column, or refuse several."""
    if export and name == export.label_field:
        record = {name: export.labels(record.get(name))}
    value = value_at(record, name)
    if isinstance(value, list):
        advice = SEVERAL_LABELS_ADVICE if is_label else "Give each document one"
        raise NbmlmError(f"{place}: {quoted(name)} holds several values. {advice}.")
    if isinstance(value, dict):
        example = next(iter(nested_paths([{name: value}])), name)
        raise NbmlmError(f"{place}: {quoted(name)} holds an object. Name a field of it, such as {quoted(example, 80)}.")
    return as_cell(value)


def _only_answer(answers: list[list[Any]], place: str, request: ReadRequest) -> tuple[str, ...] | None:
    """Return the labels on which a record's annotators agree, or None if nobody has annotated it."""
    if not answers:
        if request.options.skip_unlabeled:
            return None
        raise NbmlmError(f"{place}: it has not been annotated. Pass --skip-unlabeled to leave such rows out.")
    first, *others = [tuple(filter(None, map(as_cell, answer))) for answer in answers]
    if any(set(other) != set(first) for other in others):
        raise NbmlmError(f"{place}: it has several answers that differ. Keep one of them.")
    return first


def _cell_of_labels(record: Record, name: str, place: str) -> str:
    """Return the labels of a record as one cell, in which a list is spelled as JSON."""
    value = found_at(record, name)
    outer_name = name.rpartition(".")[0]
    if value is None and outer_name and as_cell(value_at(record, outer_name)):  # its label would be lost
        raise NbmlmError(f"{place}: {quoted(outer_name)} has no fields here. Pass that as --label-column.")
    if isinstance(value, dict) and value.keys() == {"choices"}:  # as Label Studio's short export has several
        value = value["choices"]
    if not isinstance(value, list):
        return _cell(record, name, None, place, is_label=True)
    if not is_flat_list(value):
        raise NbmlmError(f"{place}: {quoted(name)} is not a plain list of labels. Check --label-column.")
    return as_list_cell(value)


def is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, list | dict) for item in value)


def as_list_cell(value: Any) -> str:
    """Like ``as_cell``, but spell a plain list as JSON, which keeps a comma inside a label."""
    if is_flat_list(value):
        return json.dumps([as_cell(item) for item in value], ensure_ascii=False)
    return as_cell(value)


def _whole_cells(record: Record) -> dict[str, str]:
    """Spell every field as a cell, with a nested one as JSON."""
    cells = _as_cells(record)
    for key, value in record.items():
        if isinstance(value, list | dict):
            cells[key] = whole_characters(json.dumps(value, ensure_ascii=False, default=str))
    return cells


def _as_cells(record: Record) -> dict[str, str]:
    return {key: as_cell(value) for key, value in record.items()}


def as_cell(value: Any) -> str:
    """Spell a value as a CSV would hold it. A missing or nested value gives an empty cell."""
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, bool):
        return json.dumps(value)
    is_nan = value != value
    if value is None or is_nan or isinstance(value, list | dict):
        return ""
    return str(value)
