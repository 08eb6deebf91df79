"""Reads CSV and TSV as spreadsheets and scripts really write them. The csv module parses, under each likely dialect.

A sniffer would not do to choose one, as it sees only a sample, and one stray quote further down can swallow many rows.
"""

from __future__ import annotations

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from nbmlm_fairseq.corpus.cells import TEXT_NAMES, are_phrases, fold, is_wordy, names_a_column
from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, ReadRequest, quoted, too_long
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.rows import Row, Rows, table_of_rows, title_rows, without_empty_tail
from nbmlm_fairseq.corpus.records import Table, head_of
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_ONE_COLUMN = "\x1f"  # the csv module needs a delimiter even then, so it gets one that texts do not hold
_DELIMITERS = {"\t": "tab-separated", ";": "semicolon-separated", ",": "comma-separated", "|": "bar-separated"}
_QUOTINGS: dict[str, tuple[str, dict[str, Any]]] = {  # a note for the user, and the csv module's options
    "double": ("", {}),
    "spaced": (", spaces after separators", {"skipinitialspace": True}),
    "escaped": (", backslash escapes", {"escapechar": "\\"}),
    "none": (", quotes are plain text", {"quoting": csv.QUOTE_NONE}),
    "single": (", single quotes", {"quotechar": "'"}),
}
_EXCEL_DECLARATION = re.compile(r'"?sep=(?P<delimiter>[\t;,|])"?\s*')
_LEAST_REGULARITY = 0.8
_LONGEST_LABEL = 30
_FEWEST_LINES_A_LABEL = 4  # on average

csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))


class RaggedRowError(NbmlmError):
    """A row has more or fewer fields than the first."""


@dataclass(frozen=True)
class _Dialect:
    """How one text table is written."""

    file: TextFile
    delimiter: str
    title_lines: int
    has_row_names: bool  # R writes a first column for which its header has no name
    quoting: str = "double"

    def rows(self) -> Rows:
        """Yield rows of one width. A blank line is a row only between two rows of a table of one column."""
        width = 0  # until the first row is found
        needed = 0  # a row may lack the cells that are empty at the end of the first
        blank_lines: list[str] = []  # they are held back, because those at the end of the file are no rows
        for place, row in self._parsed():
            if width == 1 and not row:
                blank_lines.append(place)
            if not any(map(str.strip, row)) and (width == 0 or len(row) < needed):
                continue
            yield from ((blank_line, [""]) for blank_line in blank_lines)
            blank_lines.clear()
            if width == 0:
                row = ["", *row] if self.has_row_names else row
                width, needed = len(row), len(without_empty_tail(row))
            if len(row) < needed or any(map(str.strip, row[width:])):
                cause = f"{len(row)} fields in {quoted(self.delimiter.join(row))}, where the first row has {width}"
                raise RaggedRowError(_broken_row(place, cause))
            yield place, [*map(_restored, row[:width]), *[""] * (width - len(row))]

    def _parsed(self) -> Iterator[tuple[str, Row]]:
        lines = map(_shielded, islice(self.file.lines(), self.title_lines, None))
        reader = csv.reader(lines, delimiter=self.delimiter, strict=True, **_QUOTINGS[self.quoting][1])
        place = f"{self.file.name}, line {self.title_lines + 1}"
        try:
            for row in reader:
                yield place, row
                place = f"{self.file.name}, line {self.title_lines + reader.line_num + 1}"
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(place) from None
            raise NbmlmError(_broken_row(place, "a quote is not closed where its field ends")) from None

    def count_rows(self) -> int | None:
        """Return None if a row is broken. A row of bare quotes is not counted, so that all dialects count alike."""
        try:
            return sum(any(cell.strip('" ') for cell in row) for _, row in self.rows())
        except NbmlmError:
            return None


def _broken_row(place: str, cause: str) -> str:
    advice = "Put a text that holds the separator or a quote between double quotes, and double the quotes inside it"
    return f"{place}: {cause}. {advice}."


def _shielded(line: str) -> str:
    """Hide a NUL or a stray line end from the csv module, as a lone surrogate, which no decoded text holds."""
    return line[:-1].replace("\n", "\udc0a").replace("\r", "\udc0d").replace("\0", "\udc00") + line[-1:]


def _restored(cell: str) -> str:
    return cell if cell.isascii() else cell.replace("\udc0a", "\n").replace("\udc0d", "\r").replace("\udc00", "\0")


def read_delimited(file: TextFile, usual_delimiter: str, request: ReadRequest) -> Table:
    """Open a text table. ``usual_delimiter`` is the one that the file's name suggests."""
    head = [_shielded(line) for line in head_of(file.lines())]
    delimiter, title_lines = _choose_delimiter(head, usual_delimiter, request)
    dialect = _Dialect(file, delimiter, title_lines, _has_row_names(head[title_lines:], delimiter))
    dialect = replace(dialect, quoting=request.options.quotes or _choose_quoting(dialect, head))
    description = _DELIMITERS.get(delimiter, "one column") + _QUOTINGS[dialect.quoting][0]
    if title_lines:
        description += f", {title_lines} lines above the table skipped"
    return table_of_rows(file.name, description, dialect.rows(), request)


def _split(head: list[str], delimiter: str, quoting: str = "double") -> list[Row]:
    return list(csv.reader(head, delimiter=delimiter, **_QUOTINGS[quoting][1]))


def _choose_delimiter(head: list[str], usual: str, request: ReadRequest) -> tuple[str, int]:
    """Return the delimiter, and the number of lines above the table. The ``usual`` delimiter wins a tie."""
    if declaration := _EXCEL_DECLARATION.fullmatch(head[0]):
        return declaration["delimiter"], 1
    delimiters = list(dict.fromkeys([usual, *_DELIMITERS]))
    titles = {one: 0 if _has_row_names(head, one) else title_rows(_split(head, one), request) for one in delimiters}
    if 0 not in titles.values() and names_a_column([head[0].strip('"\n')], request):
        return _ONE_COLUMN, 0
    if headed := [(delimiter, title) for delimiter, title in titles.items() if title is not None]:
        delimiter, title = min(headed, key=lambda found: found[1])
        return delimiter, title + sum(cell.count("\n") for row in _split(head, delimiter)[:title] for cell in row)
    best = max(delimiters, key=lambda delimiter: _regularity(head, delimiter))
    needs_columns = request.labelled or request.options.text_columns or request.options.id_column
    may_be_prose = not needs_columns and _is_prose(head, best)
    return _ONE_COLUMN if may_be_prose or _regularity(head, best) < _LEAST_REGULARITY else best, 0


def _choose_quoting(dialect: _Dialect, head: list[str]) -> str:
    """Return the likeliest quoting under which all rows have one width. If none is, double quotes show the fault."""
    single, double = (_lines_with_a_quoted_field(head, dialect.delimiter, quote) for quote in "'\"")
    quotings = list(_QUOTINGS)
    if dialect.delimiter != "\t" and double > len(head) / 2:
        quotings.remove("none")  # a quoted CSV with a fault in it must be refused
    if single > max(double, len(head) / 2):
        quotings.insert(0, "single")
    counts = ((quoting, replace(dialect, quoting=quoting).count_rows()) for quoting in quotings)
    quoting, rows = next(((quoting, rows) for quoting, rows in counts if rows is not None), ("double", None))
    if rows is None or quoting == "none" or dialect.delimiter == _ONE_COLUMN:
        return quoting

    # Two stray quotes can pass for one field of many lines. They count as stray only in TSV, which is seldom quoted.
    unquoted_rows = replace(dialect, quoting="none").count_rows() or 0
    if unquoted_rows <= rows:
        return quoting
    are_stray = dialect.delimiter == "\t"
    counted = f"{dialect.file.name} has {rows:,} rows if quotes join lines, and {unquoted_rows:,} if they are stray"
    log.warning("%s. It is read the %s way; --quotes settles it", counted, "second" if are_stray else "first")
    return "none" if are_stray else quoting


def _lines_with_a_quoted_field(head: list[str], delimiter: str, quote: str) -> int:
    boundary = re.escape(delimiter)
    return sum(1 for line in head if re.search(rf"(^|{boundary}){quote}.*{quote}({boundary}|$)", line))


def is_table(head: list[str], request: ReadRequest) -> bool:
    """Tell whether a file that is not named as a table is one, judging by its header, its labels or the flags."""
    options = request.options
    if options.header or head[0].strip('"') in request.text_names:
        return True
    head = [_shielded(line) for line in head]
    flagged = () if request.lenient else (*options.text_columns, options.id_column or "")
    for delimiter in _DELIMITERS:
        regularity = _regularity(head, delimiter)
        first_fields, last_fields = _outer_fields(head, delimiter)
        is_spaced = f"{delimiter} " in head[0]  # "Hello, message" is a sentence, unless there are columns below it
        has_columns = len(head) > 1 and regularity >= _LEAST_REGULARITY
        names_no_texts = fold(last_fields[0]) in TEXT_NAMES and not is_wordy(last_fields)  # "Good product, review"
        is_a_sentence = is_spaced and (not has_columns or (names_no_texts and are_phrases(first_fields)))
        if title_rows(_split(head[:1], delimiter), request) == 0 and not is_a_sentence:
            return True
        if is_spaced:  # "so dull, neg" has a label, but "Hi, Ann" and "Rates fall | Reuters" have none
            has_labels = delimiter in ",;" and _look_like_labels(last_fields)
        else:
            has_labels = _look_like_labels(first_fields) or _look_like_labels(last_fields)
        if regularity == 1 and (has_labels or any(map(str.isdecimal, flagged))):
            return True
    return False


def has_tabbed_columns(head: list[str]) -> bool:
    """Tell whether every line has tabs, and they set apart something other than phrases, such as ids or labels."""
    columns = zip(*(line.split("\t") for line in head), strict=False)
    return all("\t" in line for line in head) and not all(map(are_phrases, columns))


def _has_row_names(head: list[str], delimiter: str) -> bool:
    """Tell whether R wrote the table with row names: quoted numbers, in a first column that the header lacks."""
    if len(head) < 2 or not (head[0].startswith('"') and re.match(rf'"\d+"{re.escape(delimiter)}', head[1])):
        return False
    header, *rows = _split(head, delimiter, "escaped")
    return bool(rows) and len(without_empty_tail(rows[0])) == len(header) + 1


def _outer_fields(head: list[str], delimiter: str) -> tuple[list[str], list[str]]:
    """Return what stands before each line's first delimiter, and what stands after each line's last."""
    rows = [line.split(delimiter) for line in head if line.strip()]
    return [row[0].strip() for row in rows], [row[-1].strip() for row in rows]


def _is_prose(head: list[str], delimiter: str) -> bool:
    """Tell whether the delimiter only parts clauses: a space always follows it, and phrases stand on both sides."""
    is_punctuation = delimiter in ",;" and not re.search(rf'"|{delimiter}(?! )', "".join(head))
    return is_punctuation and all(map(are_phrases, _outer_fields(head, delimiter)))


def _look_like_labels(fields: list[str]) -> bool:
    return 1 < len(set(fields)) <= len(fields) / _FEWEST_LINES_A_LABEL and max(map(len, fields)) <= _LONGEST_LABEL


def _regularity(head: list[str], delimiter: str) -> float:
    """Return the share of the rows that have the commonest width, or 0 if that is one. The better quoting counts."""
    shares = [0.0]
    for quoting in ("double", "none" if delimiter == "\t" else "single"):
        widths = Counter(len(row) for row in _split(head, delimiter, quoting) if any(row))
        shares += [count / widths.total() for width, count in widths.most_common(1) if width > 1]
    return max(shares)
