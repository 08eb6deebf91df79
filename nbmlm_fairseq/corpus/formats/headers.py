"""Whether a row holds the names of the columns, and whether the rows above it are a title."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from nbmlm_fairseq.corpus.documents import ReadRequest
from nbmlm_fairseq.corpus.formats.cells import is_category, is_number, is_wordy, words_in

Row = Sequence[str]

# The first name of each kind settles the matter; among the others, only one may be present.
TEXT_NAMES = ("text", "reviewtext", "review", "sentence", "body", "content", "comment", "document", "tweet", "message")
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "polarity", "target")
MOST_TITLE_ROWS = 10
_MANY = 20  # rows, among which one that is unlike all the others stands out


def fold(name: str) -> str:
    return re.sub(r"[\s_\ufeff-]+", "", unicodedata.normalize("NFC", name)).casefold()


def names_a_column(row: Row, options: ReadRequest) -> bool:
    """Whether a cell is a usual column name, or one that a flag asks for, or one of the train split's."""
    flags = (
        *options.text_columns,
        options.label_column,
        options.id_column,
        *options.trained.text,
        options.trained.label,
    )
    names = {*TEXT_NAMES, *LABEL_NAMES, *(fold(flag) for flag in flags if flag and not flag.isdecimal())}
    return any(len(cell) < 500 and fold(cell) in names for cell in row)


def repeats(row: Row, header: Row) -> bool:
    """As where two files were joined. In one column it could be a text."""
    return len(header) > 1 and all(
        len(a) <= len(b) + 3 and fold(a) == fold(b) for a, b in zip(row, header, strict=True)
    )


def are_names(row: Row, options: ReadRequest) -> bool:
    return all(len(name.split()) <= 4 or names_a_column([name], options) for name in row)


def heads_a_table(row: Row, above: Sequence[Row], gap: bool, options: ReadRequest) -> bool:
    """Whether ``row`` is a header, with at most a title above it. ``gap`` says that an empty row lies between them.

    The rows hold no empty cells at their ends.
    """
    if not names_a_column(row, options):
        plain = are_names(row, options) and all(name and not is_number(name) for name in row)
        return gap and plain and len(row) > 1 == max(map(len, above))
    # A title with a comma is as wide as a header of two columns.
    unmistakable = sum(map(bool, above)) == 1 and all(set(map(fold, row)) & set(n) for n in (TEXT_NAMES, LABEL_NAMES))
    return unmistakable or all(len(title) < len(row) for title in above)


def has_header(rows: Sequence[Row], options: ReadRequest) -> bool:
    """Whether the first row holds names, judged by how it differs from the rows below."""
    if options.header is not None:
        return options.header
    first, known = rows[0], names_a_column(rows[0], options)
    below = list(zip(*(row for row in rows[1:] if not (known and repeats(row, first))), strict=True))
    if not below:
        return known
    columns, many = list(zip(first, below, strict=True)), len(below[0]) >= _MANY
    numbered = [cell for cell in first if cell]
    if numbered == list(map(str, range(len(numbered)))) and any(cell and is_wordy(values) for cell, values in columns):
        return True  # as pandas names columns
    if len(first) == 1:
        return known or (many and first[0].isidentifier() and min(map(words_in, below[0])) > 1)
    categories = [(cell, values) for cell, values in columns if is_category(values)]
    if any(cell.strip() and cell in values for cell, values in categories):
        return False  # it has a label like any other row
    asks = any(cell.rstrip().endswith("?") and words_in(cell) > 2 for cell, _ in categories)
    if known or (asks and not any(map(is_number, first))):  # a form's columns are its questions
        return True
    if not all(len(cell.split()) <= 3 and len(cell) <= 30 and not is_number(cell) for cell in first if cell):
        return False
    return (
        bool(categories)
        or any(all(map(is_number, values)) for values in below)
        or any(is_wordy(values) and words_in(cell) == 1 for cell, values in columns)
    )
