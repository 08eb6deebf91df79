"""Turns a table of any format into documents: by its columns, or as the labelling tool that wrote it means them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from nbmlm_fairseq.corpus.columns import ColumnChooser, Columns
from nbmlm_fairseq.corpus.documents import Document, Gap, Opened, ReadRequest
from nbmlm_fairseq.corpus.records import Record, Table
from nbmlm_fairseq.corpus.tools import Export, find_export

_Row = tuple[Record, int, str]  # with its number and its place


def columns_of(table: Table, request: ReadRequest, questions: Sequence[str] = ()) -> Columns:
    export = find_export(table.head)
    text_fields = [field for field in export.text_fields() if field not in questions] if export else None
    return ColumnChooser(table, request, text_fields).choose()


def open_table(table: Table, request: ReadRequest) -> Opened:
    if not any(table.head):
        return Opened(table.description, iter(()))
    export = find_export(table.head)
    if export and request.labelled:
        return _open_annotations(table, type(export), request)
    columns = columns_of(table, request)
    documents = (columns.document(*row) for row in _first_of_each_task(_numbered(table, columns), export))
    return Opened(f"{table.description}, {columns.description}", documents, columns.names, bool(columns.group))


def _numbered(table: Table, columns: Columns | None = None) -> Iterator[_Row]:
    """Where there is nothing but text, an empty row is an empty text. Elsewhere it is a spreadsheet's spacing."""
    records = table.records
    if table.has_spacing and not (columns and len(columns.text) == len(table.keys)):
        records = ((place, record) for place, record in records if any(map(str.strip, record.values())))
    for number, (place, record) in enumerate(records, 1):
        yield record, number, place


def _first_of_each_task(rows: Iterator[_Row], export: Export | None) -> Iterator[_Row]:
    seen = set()
    for row in rows:
        task = export.task(row[0]) if export else None
        if task is None or task not in seen:
            seen.add(task)
            yield row


def _open_annotations(table: Table, tool: type[Export], request: ReadRequest) -> Opened:
    """Make a document of each task, with the id of its first row. All rows are held, as a task's may lie apart."""
    rows = list(_numbered(table))
    export = tool([record for record, _, _ in rows])
    questions = export.choose_questions(table.name, request)
    columns = columns_of(table, replace(request, labelled=not questions), questions)
    tasks: dict[Hashable, list[_Row]] = {}
    for row in rows:
        tasks.setdefault(export.task(row[0]) or row[1], []).append(row)

    def documents() -> Iterator[Document]:
        for own_rows in tasks.values():
            document = columns.document(*own_rows[0])
            records = [record for record, _, _ in own_rows if not export.is_set_aside(record, questions)]
            if not records:
                yield document._replace(gap=Gap.SET_ASIDE)
            elif questions:
                verdict = export.verdict(records, questions, request.options)
                yield document._replace(gap=verdict) if isinstance(verdict, Gap) else document._replace(labels=verdict)
            else:  # a flag names a column that came in with the tasks
                yield document

    notes = [f"{table.description} from {export.tool}", columns.description, *export.notes(questions)]
    if len(tasks) < len(rows):
        notes.append(f"{len(rows):,} rows for {len(tasks):,} texts")
    names = columns.names._replace(label=questions[0]) if len(questions) == 1 else columns.names
    return Opened(", ".join(filter(None, notes)), documents(), names, bool(columns.group))
