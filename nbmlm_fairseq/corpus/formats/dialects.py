"""Whether some lines are a table, what separates its fields, and on which line it starts."""

from __future__ import annotations

import csv
import re
from collections import Counter
from itertools import islice
from typing import Any

from nbmlm_fairseq.corpus.documents import ReadRequest
from nbmlm_fairseq.corpus.formats.headers import MOST_TITLE_ROWS, are_names, heads_a_table, names_a_column
from nbmlm_fairseq.corpus.limits import MOST_CHARACTERS

DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar"}
_NO_DELIMITER = "\x1f"  # for a table of one column
STANDARD, PLAIN, SINGLE = "", "quotes are plain text", "single quotes"
QUOTINGS: dict[str, dict[str, Any]] = {
    STANDARD: {},
    "spaces after separators": {"skipinitialspace": True},
    "backslash escapes": {"escapechar": "\\"},
    PLAIN: {"quoting": csv.QUOTE_NONE},
    SINGLE: {"quotechar": "'"},
}

csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))


def shielded(line: str) -> str:
    """The csv module ends a row at a stray line end of the other kind, and before Python 3.11 it refuses a NUL."""
    line = line[:-1].replace("\n", "\udc0a") + line[-1:]  # no decoded text holds a lone surrogate
    return line.replace("\r", "\udc0d").replace("\0", "\udc00")


def restored(cell: str) -> str:
    return cell.replace("\udc0a", "\n").replace("\udc0d", "\r").replace("\udc00", "\0")


def choose_delimiter(head: list[str], usual: str, options: ReadRequest, labelled: bool) -> tuple[str, int]:
    """The delimiter, and the number of lines above the table."""
    if head and (declared := re.fullmatch(r'"?sep=([\t;,|])"?\s*', head[0])):
        return declared[1], 1
    order = sorted(DELIMITERS, key=lambda delimiter: delimiter != usual)
    for skip, line in enumerate(head[:MOST_TITLE_ROWS] if options.header is not False else []):
        for delimiter in order:
            if _is_header(head[: skip + 1], delimiter, options) or (skip == 0 and has_row_names(head, delimiter)):
                return delimiter, skip
        if skip == 0 and names_a_column([line.strip().strip('"')], options):
            return _NO_DELIMITER, 0
    best = max(order, key=lambda delimiter: _regularity(head, delimiter))
    if not (labelled or options.text_columns or options.id_column) and _is_prose(head, best):
        return _NO_DELIMITER, 0
    return (best if _regularity(head, best) >= 0.8 else _NO_DELIMITER), 0


def is_table(head: list[str], options: ReadRequest) -> bool:
    """Whether a file that is not named as a table is one: by its header, its labels, or the flags."""
    if not (head := list(map(shielded, head))):
        return False
    if options.header or head[0].strip('"') in ("text", *options.text_columns, *options.trained.text):
        return True
    numbered = not options.lenient and any(map(str.isdecimal, (*options.text_columns, options.id_column or "")))
    for delimiter in DELIMITERS:
        regularity, spaced = _regularity(head, delimiter), f"{delimiter} " in head[0]
        may_be_header = options.header is not False and (not spaced or (len(head) > 1 and regularity >= 0.8))
        if may_be_header and _is_header(head[:1], delimiter, options):
            return True
        if regularity == 1 and (numbered or _has_labels(head, delimiter, spaced)):
            return True
    return False


def _is_header(lines: list[str], delimiter: str, options: ReadRequest) -> bool:
    """Whether the last of the lines is."""
    if any(line.count('"') % 2 for line in lines[:-1]):
        return False  # it may lie inside a text
    *above, row = (without_empty_tail(next(csv.reader([line], delimiter=delimiter), [])) for line in lines)
    row, gap = [cell.strip("' ") for cell in row], len(above) > 1 and not above[-1] and delimiter in lines[-2]
    return len(row) > 1 and are_names(row, options) and heads_a_table(row, above, gap, options)


def _edges(head: list[str], delimiter: str) -> tuple[list[str], list[str]]:
    """What stands before each line's first delimiter, and after its last."""
    rows = [line.split(delimiter) for line in head if line.strip()]
    return [row[0].strip() for row in rows], [row[-1].strip() for row in rows]


def _is_prose(head: list[str], delimiter: str) -> bool:
    """Whether the delimiter merely parts the clauses of sentences."""
    if delimiter not in ",;" or any('"' in line or re.search(rf"{delimiter}(?! )", line) for line in head):
        return False
    return all(2 * sum(" " in clause for clause in edge) > len(edge) for edge in _edges(head, delimiter))


def _has_labels(head: list[str], delimiter: str, spaced: bool) -> bool:
    """Whether the lines begin or end with one of a few short values. "Hi, Ann" and "Rates fall | Reuters" do not."""
    first, last = _edges(head, delimiter)
    edges = [first, last] if not spaced else [last] * (delimiter in ",;")
    return any(1 < len(set(edge)) <= len(edge) / 4 and max(map(len, edge)) <= 30 for edge in edges)


def has_row_names(head: list[str], delimiter: str) -> bool:
    if len(head) < 2 or not (head[0].startswith('"') and re.match(rf'"\d+"{re.escape(delimiter)}', head[1])):
        return False
    rows = list(islice(csv.reader(head, delimiter=delimiter, escapechar="\\"), 2))
    return len(without_empty_tail(rows[-1])) == len(rows[0]) + 1


def _regularity(head: list[str], delimiter: str) -> float:
    """The share of rows that have the commonest width, if that is two or more."""
    best = 0.0
    for quoting in (STANDARD, PLAIN) if delimiter == "\t" else (STANDARD, SINGLE):
        widths = Counter(len(row) for row in csv.reader(head, delimiter=delimiter, **QUOTINGS[quoting]) if any(row))
        if widths and (commonest := widths.most_common(1)[0])[0] > 1:
            best = max(best, commonest[1] / widths.total())
    return best


def without_empty_tail(row: list[str]) -> list[str]:
    return row[: max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)]
