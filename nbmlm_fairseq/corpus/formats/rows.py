"""Makes a table of rows of cells, and guesses which row is its header. Text tables and workbooks both come here."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from nbmlm_fairseq.corpus.cells import (
    LABEL_NAMES,
    TEXT_NAMES,
    fold,
    is_category,
    is_number,
    is_timestamp,
    is_wordy,
    names_a_column,
    words_in,
)
from nbmlm_fairseq.corpus.documents import ReadRequest, quoted
from nbmlm_fairseq.corpus.records import Records, Table, head_of
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

Row = list[str]
Rows = Iterator[tuple[str, Row]]  # each comes after its place, for messages

MOST_TITLE_ROWS = 10
_MANY_ROWS = 20  # enough for one row that is unlike all the others to stand out
_MOST_WORDS_OF_A_NAME = 4


def table_of_rows(name: str, description: str, rows: Rows, request: ReadRequest) -> Table:
    """Make a table of rows that have one width. The first of them is not empty."""
    first = head_of(rows)
    head = [row for _, row in first if any(map(str.strip, row))]
    header = head[0] if head and _has_header(name, head, request) else None
    if header:
        first, head = first[1:], [row for row in head[1:] if not _repeats(row, header)]
    if request.options.header is None and not (header and names_a_column(header, request)):
        description += ", a header (see --header)" if header else ", no header (see --header)"
        if header and len(header) == 1:
            log.warning("%s: %s is taken for a header. If it is a text, pass --header no", name, quoted(header[0]))
    keys = _distinct_names(header or [""] * len(head[0])) if head else []

    def records() -> Records:
        for place, row in chain(first, rows):
            if header and _repeats(row, header):
                log.warning("%s repeats the header, and is left out", place)
            else:
                yield place, dict(zip(keys, row, strict=True))

    head_records = [dict(zip(keys, row, strict=True)) for row in head]
    return Table(name, description, header, keys, head_records, records(), has_spacing=True)


def _distinct_names(header: Row) -> list[str]:
    """Name a column by its number where it has no name, and add that number where its name has come before."""
    names: list[str] = []
    for number, given in enumerate(header, 1):
        name = given or f"column_{number}"
        while name in names:
            name += f"_{number}"
        names.append(name)
    return names


def _repeats(row: Row, header: Row) -> bool:
    """Tell whether a row is the header again, as where two files were joined. A single cell could be a text."""
    pairs = zip(row, header, strict=True)
    return len(header) > 1 and all(len(cell) < 2 * len(name) + 2 and fold(cell) == fold(name) for cell, name in pairs)


def without_empty_tail(row: Iterable[str]) -> Row:
    cells = list(row)
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def title_rows(rows: Sequence[Row], request: ReadRequest) -> int | None:
    """Return the number of rows above a header of several columns, or None if no row is clearly such a header."""
    if request.options.header is False:
        return None
    filled = [[cell.strip("' ") for cell in row if cell.strip()] for row in rows[:MOST_TITLE_ROWS]]
    for number, row in enumerate(filled):
        could_be_names = all(words_in(cell) <= _MOST_WORDS_OF_A_NAME or cell.endswith("?") for cell in row)
        if len(row) < 2 or not could_be_names:
            continue
        widths = [len(title) for title in filled[:number] if title]
        if names_a_column(row, request):
            # A title with a comma is as wide as a header of two columns, so then the header must be unmistakable.
            names = set(map(fold, row))
            is_unmistakable = not names.isdisjoint(TEXT_NAMES) and not names.isdisjoint(LABEL_NAMES)
            if all(width < len(row) for width in widths) or (is_unmistakable and len(widths) == 1):
                return number
        # Unknown names must be set apart by a spreadsheet's empty row. A blank line proves less: prose has those too.
        elif set(widths) == {1} and rows[number - 1] and not filled[number - 1] and not any(map(is_number, row)):
            return number
    return None


def _has_header(name: str, rows: list[Row], request: ReadRequest) -> bool:
    """Tell whether the first row holds names, judging by how it differs from the rows below it."""
    if request.options.header is not None:
        return request.options.header
    top = rows[0]
    has_known_name = names_a_column(top, request)
    below = [row for row in rows[1:] if not (has_known_name and _repeats(row, top))]
    columns = list(zip(top, zip(*below, strict=True), strict=False))  # each is its first cell, and the values below
    categories = [(cell, values) for cell, values in columns if is_category(values)]
    if not below or (has_known_name and len(top) == 1):
        return has_known_name
    is_numbered_by_pandas = all(cell == str(number) for number, cell in enumerate(filter(None, top)))
    if is_numbered_by_pandas and any(cell and is_wordy(values) for cell, values in columns):
        return True
    if len(top) == 1:
        return len(below) >= _MANY_ROWS and top[0].isidentifier() and all(words_in(cell) > 1 for (cell,) in below)
    if any(cell.strip() and cell in values for cell, values in categories):
        return False  # the first row has a label like any other row
    is_a_form = any(cell.rstrip().endswith("?") and words_in(cell) > 2 for cell, _ in categories)
    if has_known_name or (is_a_form and not any(map(is_number, top))):
        return True
    if any(len(cell.split()) > 3 or len(cell) > 30 or is_number(cell) for cell in top):
        return False
    if any(_is_unlike(cell, values) for cell, values in columns):
        return True
    has_text = any(is_wordy(values) for _, values in columns)
    if categories and has_text and all(_style(cell) in map(_style, values) for cell, values in columns):
        raise NbmlmError(
            f"{name}: cannot tell whether the first row, {quoted(', '.join(top))}, is a document or holds the names "
            "of the columns. Pass --header no if it is a document, or else --header yes."
        )
    return bool(categories)


def _is_unlike(cell: str, values: Sequence[str]) -> bool:
    """Tell whether a short name stands above numbers or times, or a single word above running text."""
    return all(is_number(value) or is_timestamp(value) for value in values) or (
        words_in(cell) == 1 and is_wordy(values)
    )


def _style(cell: str) -> tuple[bool, ...]:
    return cell.islower(), cell.isupper(), cell.istitle(), words_in(cell) > 1, "_" in cell, any(map(str.isdigit, cell))
