"""Guesses whether a file is a table, what separates its fields, and on which line it starts.

All guesses are made from the first lines of the file, which are called its ``head``.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from itertools import islice

from nbmlm_fairseq.corpus.documents import ReadRequest
from nbmlm_fairseq.corpus.formats.dialects import (
    DELIMITER_NAMES,
    DOUBLE_QUOTES,
    NO_DELIMITER,
    NO_QUOTES,
    SINGLE_QUOTES,
    shielded,
    without_empty_tail,
)
from nbmlm_fairseq.corpus.formats.headers import (
    MOST_TITLE_ROWS,
    TEXT_NAMES,
    are_names,
    fold,
    heads_a_table,
    is_phrase,
    is_wordy,
    names_a_column,
)

_EXCEL_DECLARATION = re.compile(r'"?sep=(?P<delimiter>[\t;,|])"?\s*')
_CLAUSE_MARKS = (",", ";")  # the delimiters that ordinary sentences hold too
_LEAST_REGULARITY = 0.8
_LONGEST_LABEL = 30
_FEWEST_LINES_A_LABEL = 4  # on average


def choose_delimiter(head: list[str], usual: str, request: ReadRequest) -> tuple[str, int]:
    """Return the delimiter, and the number of lines above the table. The ``usual`` delimiter wins a tie."""
    declaration = _EXCEL_DECLARATION.fullmatch(head[0]) if head else None
    if declaration:
        return declaration["delimiter"], 1

    delimiters = [usual, *(delimiter for delimiter in DELIMITER_NAMES if delimiter != usual)]
    if head and request.options.header is not False:
        found = _find_header(head, delimiters, request)
        if found:
            return found

    best = max(delimiters, key=lambda delimiter: _regularity(head, delimiter))
    needs_columns = request.labelled or request.options.text_columns or request.options.id_column
    may_be_prose = not needs_columns and _is_prose(head, best)
    if may_be_prose or _regularity(head, best) < _LEAST_REGULARITY:
        return NO_DELIMITER, 0
    return best, 0


def _find_header(head: list[str], delimiters: list[str], request: ReadRequest) -> tuple[str, int] | None:
    """Return the delimiter of the first line that is a header, and the number of lines above it."""
    for delimiter in delimiters:
        if _ends_with_header(head[:1], delimiter, request) or has_row_names(head, delimiter):
            return delimiter, 0
    whole_first_line = head[0].strip().strip('"')
    if names_a_column([whole_first_line], request):
        return NO_DELIMITER, 0
    for title_lines in range(1, min(len(head), MOST_TITLE_ROWS)):
        for delimiter in delimiters:
            if _ends_with_header(head[: title_lines + 1], delimiter, request):
                return delimiter, title_lines
    return None


def is_table(head: list[str], request: ReadRequest) -> bool:
    """Tell whether a file that is not named as a table is one, judging by its header, its labels or the flags."""
    if not head:
        return False
    head = [shielded(line) for line in head]
    options = request.options
    text_names = ("text", *options.text_columns, *request.train_columns.text)
    if options.header or head[0].strip('"') in text_names:
        return True

    flagged_columns = (*options.text_columns, options.id_column or "")
    flags_number_a_column = not request.lenient and any(column.isdecimal() for column in flagged_columns)
    for delimiter in DELIMITER_NAMES:
        regularity = _regularity(head, delimiter)
        is_spaced = f"{delimiter} " in head[0]
        # "Hello, message" is a sentence, unless the lines below it have columns too.
        has_regular_rows = len(head) > 1 and regularity >= _LEAST_REGULARITY
        may_have_header = options.header is not False and (has_regular_rows or not is_spaced)
        if is_spaced and _only_ends_like_a_header(head, delimiter, request):
            may_have_header = False
        if may_have_header and _ends_with_header(head[:1], delimiter, request):
            return True
        if regularity == 1 and (flags_number_a_column or _has_labels(head, delimiter, is_spaced)):
            return True
    return False


def has_tabbed_columns(head: list[str]) -> bool:
    """Tell whether every line has tabs, and they set apart something other than phrases, such as ids or labels."""
    if not head or not all("\t" in line for line in head):
        return False
    columns = zip(*(line.split("\t") for line in head), strict=False)
    return any(sum(map(is_phrase, column)) <= len(head) / 2 for column in columns)


def _only_ends_like_a_header(head: list[str], delimiter: str, request: ReadRequest) -> bool:
    """Tell a first line such as "Good product, review", which has no texts below the name of a text column."""
    (first, *first_fields), (last, *last_fields) = _outer_fields(head, delimiter)
    if not last_fields or fold(last) not in TEXT_NAMES or names_a_column([first], request):
        return False
    return _are_mostly_phrases([first]) and _are_mostly_phrases(first_fields) and not is_wordy(last_fields)


def has_row_names(head: list[str], delimiter: str) -> bool:
    """Tell whether R wrote the table with row names: quoted numbers, in a first column that the header lacks."""
    if len(head) < 2:
        return False
    quoted_number = rf'"\d+"{re.escape(delimiter)}'
    if not (head[0].startswith('"') and re.match(quoted_number, head[1])):
        return False
    rows = list(islice(csv.reader(head, delimiter=delimiter, escapechar="\\"), 2))
    if len(rows) < 2:  # a quote is left open
        return False
    header, first_row = rows
    return len(without_empty_tail(first_row)) == len(header) + 1


def _ends_with_header(lines: list[str], delimiter: str, request: ReadRequest) -> bool:
    """Tell whether the last of the lines is a header of several columns, and any others are a title."""
    *lines_above, last_line = lines
    if any(line.count('"') % 2 == 1 for line in lines_above):
        return False  # a quote is open, so the last line may lie inside a text
    rows_above = [_cells(line, delimiter) for line in lines_above]
    row = [cell.strip("' ") for cell in _cells(last_line, delimiter)]
    # A spreadsheet writes an empty row as delimiters alone. A blank line proves less, as prose has those too.
    follows_empty_row = len(rows_above) > 1 and not rows_above[-1] and delimiter in lines_above[-1]
    return len(row) > 1 and are_names(row, request) and heads_a_table(row, rows_above, follows_empty_row, request)


def _cells(line: str, delimiter: str) -> list[str]:
    return without_empty_tail(next(csv.reader([line], delimiter=delimiter), []))


def _outer_fields(head: list[str], delimiter: str) -> tuple[list[str], list[str]]:
    """Return what stands before each line's first delimiter, and what stands after each line's last."""
    rows = [line.split(delimiter) for line in head if line.strip()]
    return [row[0].strip() for row in rows], [row[-1].strip() for row in rows]


def _is_prose(head: list[str], delimiter: str) -> bool:
    """Tell whether the delimiter only separates clauses: a space always follows it, and phrases stand on both sides."""
    if delimiter not in _CLAUSE_MARKS:
        return False
    if any('"' in line or re.search(rf"{delimiter}(?! )", line) for line in head):
        return False
    first_fields, last_fields = _outer_fields(head, delimiter)
    return _are_mostly_phrases(first_fields) and _are_mostly_phrases(last_fields)


def _are_mostly_phrases(fields: list[str]) -> bool:
    return sum(" " in field for field in fields) > len(fields) / 2


def _has_labels(head: list[str], delimiter: str, is_spaced: bool) -> bool:
    """Tell whether the lines begin or end with a label. ``is_spaced`` says that a space follows the delimiter."""
    first_fields, last_fields = _outer_fields(head, delimiter)
    if is_spaced:  # "so dull, neg" has a label, but "Hi, Ann" and "Rates fall | Reuters" have none
        return delimiter in _CLAUSE_MARKS and _look_like_labels(last_fields)
    return _look_like_labels(first_fields) or _look_like_labels(last_fields)


def _look_like_labels(fields: list[str]) -> bool:
    distinct = len(set(fields))
    are_few = distinct <= len(fields) / _FEWEST_LINES_A_LABEL
    return distinct > 1 and are_few and max(map(len, fields)) <= _LONGEST_LABEL


def _regularity(head: list[str], delimiter: str) -> float:
    """Return the share of the rows that have the commonest width, or 0 if that width is one column.

    The quoting is not known yet, so the better of the two likeliest counts.
    """
    quotings = (DOUBLE_QUOTES, NO_QUOTES) if delimiter == "\t" else (DOUBLE_QUOTES, SINGLE_QUOTES)
    best = 0.0
    for quoting in quotings:
        rows = csv.reader(head, delimiter=delimiter, **quoting.csv_options)
        rows_by_width = Counter(len(row) for row in rows if any(row))
        for commonest_width, count in rows_by_width.most_common(1):
            if commonest_width > 1:
                best = max(best, count / rows_by_width.total())
    return best
