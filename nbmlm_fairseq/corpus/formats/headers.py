"""Guesses whether a row holds the names of the columns or is a title, by what the values of each column look like."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from nbmlm_fairseq.corpus.documents import ReadRequest

_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")
_TIME = re.compile(r"\d:\d\d")
_UNSPACED_LETTER = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, kana and Han
_UNSPACED_LETTERS_A_WORD = 4
_COUNTED_CHARACTERS = 500  # the start of a cell is enough to tell a text from a name
_LONGEST_CATEGORY = 60
_LONGEST_TIMESTAMP = 40
_FEWEST_WORDS_OF_TEXT = 3  # on average

Row = Sequence[str]

# The usual names of columns, as ``fold`` spells them.
TEXT_NAMES = ("text", "reviewtext", "review", "sentence", "body", "content", "comment", "document", "tweet", "message")
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "polarity", "target")
MOST_TITLE_ROWS = 10
_MANY_ROWS = 20  # enough for one row that is unlike all the others to stand out
_TOO_LONG_FOR_A_NAME = 500  # characters; such a cell is not worth folding
_MOST_WORDS_OF_A_NAME = 4
_MOST_STRAY_CHARACTERS = 3  # in a repeated name, such as the byte-order mark of a second file


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_category(values: Sequence[str]) -> bool:
    """Tell whether the values are short, and come twice or more on average."""
    repeat = len(set(values)) <= len(values) / 2
    return any(values) and repeat and max(map(len, values)) <= _LONGEST_CATEGORY


def words_in(cell: str) -> int:
    """Estimate the number of words at the start of a cell, also in scripts that put no spaces between them."""
    start = cell[:_COUNTED_CHARACTERS]
    return len(start.split()) + len(_UNSPACED_LETTER.findall(start)) // _UNSPACED_LETTERS_A_WORD


def is_wordy(values: Sequence[str]) -> bool:
    """Tell whether the values are running text. A timestamp such as "Mon Apr 06 22:19:45" has words, but is not."""
    if all(_is_timestamp(value) for value in values if value):
        return False
    return fmean(map(words_in, values)) >= _FEWEST_WORDS_OF_TEXT


def is_phrase(cell: str) -> bool:
    """Tell whether a cell has several words, and is no timestamp."""
    return words_in(cell) > 1 and not _is_timestamp(cell)


def _is_timestamp(cell: str) -> bool:
    return len(cell) <= _LONGEST_TIMESTAMP and _TIME.search(cell) is not None


class _Column(NamedTuple):
    """The cell of the first row, which may be a name, and the values below it."""

    top: str
    below: tuple[str, ...]


def fold(name: str) -> str:
    """Spell a column's name without case, spaces, dashes and underscores: "Review_Text" becomes "reviewtext"."""
    return re.sub(r"[\s_\ufeff-]+", "", unicodedata.normalize("NFC", name)).casefold()


def names_a_column(row: Row, request: ReadRequest) -> bool:
    """Tell whether any cell is a known name: a usual one, one that a flag asks for, or one of the train split's."""
    known = {fold(name) for name in request.wanted_columns if not name.isdecimal()}
    known.update(TEXT_NAMES, LABEL_NAMES)
    return any(len(cell) < _TOO_LONG_FOR_A_NAME and fold(cell) in known for cell in row)


def repeats(row: Row, header: Row) -> bool:
    """Tell whether a row is the header again, as where two files were joined."""
    if len(header) < 2:
        return False  # a single cell could just as well be a text
    return all(
        len(cell) <= len(name) + _MOST_STRAY_CHARACTERS and fold(cell) == fold(name)
        for cell, name in zip(row, header, strict=True)
    )


def are_names(row: Row, request: ReadRequest) -> bool:
    """Tell whether every cell could be a column's name, being short or known."""
    return all(len(cell.split()) <= _MOST_WORDS_OF_A_NAME or names_a_column([cell], request) for cell in row)


def heads_a_table(row: Row, above: Sequence[Row], follows_empty_row: bool, request: ReadRequest) -> bool:
    """Tell whether ``row`` is a header, with nothing but a title ``above`` it. No row has empty cells at its end."""
    if names_a_column(row, request):
        if all(len(title) < len(row) for title in above):
            return True
        # A title with a comma is as wide as a header of two columns, so then the header must be unmistakable.
        names = {fold(cell) for cell in row}
        names_text_and_label = not names.isdisjoint(TEXT_NAMES) and not names.isdisjoint(LABEL_NAMES)
        title_rows = [title for title in above if title]
        return names_text_and_label and len(title_rows) == 1

    # Unknown names are a header only if an empty row sets them apart from a title of single cells.
    if not follows_empty_row or len(row) < 2:
        return False
    title_is_one_cell_wide = max(map(len, above)) == 1
    all_are_words = all(cell and not is_number(cell) for cell in row)
    return title_is_one_cell_wide and all_are_words and are_names(row, request)


def has_header(rows: Sequence[Row], request: ReadRequest) -> bool:
    """Tell whether the first row holds names, judging by how it differs from the rows below it."""
    if request.options.header is not None:
        return request.options.header
    first_row, *rows_below = rows
    has_known_name = names_a_column(first_row, request)
    if has_known_name:
        rows_below = [row for row in rows_below if not repeats(row, first_row)]
    if not rows_below:
        return has_known_name

    columns = [_Column(cells[0], cells[1:]) for cells in zip(first_row, *rows_below, strict=True)]
    if _is_numbered_by_pandas(columns):
        return True
    if len(columns) == 1:
        return has_known_name or _is_one_word_above_many_texts(columns[0])

    categories = [column for column in columns if is_category(column.below)]
    if any(column.top.strip() and column.top in column.below for column in categories):
        return False  # the first row has a label like any other row
    if has_known_name:
        return True
    asks_a_question = any(_is_question(column.top) for column in categories)
    if asks_a_question and not any(map(is_number, first_row)):
        return True  # the columns of a form are named by its questions
    if not all(_is_short_name(cell) for cell in first_row if cell):
        return False
    return bool(categories) or any(map(_is_unlike_its_values, columns))


def may_be_a_document(first_row: Row, rows_below: Sequence[Row], request: ReadRequest) -> bool:
    """Tell whether a row that was guessed to be a header is written just like the rows below, as "Loved it,great"."""
    if request.options.header is not None or names_a_column(first_row, request) or not rows_below:
        return False
    columns = [_Column(cells[0], cells[1:]) for cells in zip(first_row, *rows_below, strict=True)]
    has_text = any(is_wordy(column.below) for column in columns)
    return has_text and all(map(_is_written_like_its_values, columns))


def _is_written_like_its_values(column: _Column) -> bool:
    if not column.top or "_" in column.top or _is_question(column.top) or _is_unlike_its_values(column):
        return False
    return any(_style(cell) == _style(column.top) for cell in column.below)


def _style(cell: str) -> tuple[bool, ...]:
    return cell.islower(), cell.isupper(), cell.istitle(), words_in(cell) > 1, any(map(str.isdigit, cell))


def _is_numbered_by_pandas(columns: list[_Column]) -> bool:
    """Tell whether the first row counts 0, 1, 2 and so on, with one of those numbers above a column of texts."""
    named = [column for column in columns if column.top]  # the index has no name
    counts_from_zero = all(column.top == str(number) for number, column in enumerate(named))
    return counts_from_zero and any(is_wordy(column.below) for column in named)


def _is_one_word_above_many_texts(column: _Column) -> bool:
    if len(column.below) < _MANY_ROWS:
        return False
    return column.top.isidentifier() and all(words_in(cell) > 1 for cell in column.below)


def _is_question(cell: str) -> bool:
    return cell.rstrip().endswith("?") and words_in(cell) > 2


def _is_short_name(cell: str) -> bool:
    return len(cell.split()) <= 3 and len(cell) <= 30 and not is_number(cell)


def _is_unlike_its_values(column: _Column) -> bool:
    """Tell whether a short name stands above numbers, or a single word above running text."""
    return all(map(is_number, column.below)) or (words_in(column.top) == 1 and is_wordy(column.below))
