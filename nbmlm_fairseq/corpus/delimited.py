"""CSV and TSV, as spreadsheets and scripts really write them."""

from __future__ import annotations

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from nbmlm_fairseq.corpus.documents import Opened, ReadOptions
from nbmlm_fairseq.corpus.encoding import TextFile
from nbmlm_fairseq.corpus.headers import MOST_TITLE_ROWS, heads_a_table, known_names
from nbmlm_fairseq.corpus.limits import MOST_CHARACTERS, too_long
from nbmlm_fairseq.corpus.rows import head_of, read_rows
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar"}
_NO_DELIMITER = "\x1f"  # for a table of one column
_STANDARD, _PLAIN, _SINGLE = "", "quotes are plain text", "single quotes"
_QUOTINGS: dict[str, dict[str, Any]] = {
    _STANDARD: {},
    "spaces after separators": {"skipinitialspace": True},
    "backslash escapes": {"escapechar": "\\"},
    _PLAIN: {"quoting": csv.QUOTE_NONE},
    _SINGLE: {"quotechar": "'"},
}

csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))


def _shielded(line: str) -> str:
    """The csv module ends a row at a stray line end of the other kind, and before Python 3.11 it refuses a NUL."""
    line = line[:-1].replace("\n", "\udc0a") + line[-1:]  # no decoded text holds a lone surrogate
    return line.replace("\r", "\udc0d").replace("\0", "\udc00")


def _restored(cell: str) -> str:
    return cell.replace("\udc0a", "\n").replace("\udc0d", "\r").replace("\udc00", "\0")


@dataclass(frozen=True)
class _Layout:
    file: TextFile
    delimiter: str
    quoting: str
    skip: int  # lines above the table
    row_names: bool = False  # R writes a first column for which its header has no name

    def rows(self, keep_empty: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row, with the line on which it starts. All have the first one's width.

        With ``keep_empty``, empty cells are a row, and so is a blank line between the rows of one column.
        """
        lines = map(_shielded, islice(self.file.lines(), self.skip, None))
        reader = csv.reader(lines, delimiter=self.delimiter, strict=True, **_QUOTINGS[self.quoting])
        line, width, used = self.skip + 1, 0, 0
        blank_lines: list[int] = []
        try:
            for row in reader:
                if keep_empty and width == 1 and not row:
                    blank_lines.append(line)
                elif any(cell.strip() for cell in row) or (keep_empty and width and len(row) >= used):
                    yield from ((number, [""]) for number in blank_lines)
                    blank_lines.clear()
                    if not width:
                        row = [""] * self.row_names + row
                        width, used = len(row), len(_without_empty_tail(row))
                    if len(row) < used or any(row[width:]):
                        raise csv.Error(f"{len(row)} fields, where the first row has {width}")
                    yield line, [*map(_restored, row), *[""] * width][:width]
                line = self.skip + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(f"{self.file.name}, line {line}") from None
            cause = str(error) if "fields" in str(error) else "a quote is not closed where its field ends"
            raise NbmlmError(
                f"{self.file.name}, line {line}: {cause}. Put a text that holds the separator or a quote "
                "between double quotes, and double the quotes inside it."
            ) from None


def read_delimited(file: TextFile, usual_delimiter: str, options: ReadOptions, labelled: bool) -> Opened:
    layout = _choose_layout(file, usual_delimiter, options, labelled)
    notes = [
        f"{DELIMITERS[layout.delimiter]}-separated" if layout.delimiter in DELIMITERS else "one column",
        layout.quoting,
        f"{layout.skip} lines above the table skipped" if layout.skip else "",
    ]
    return read_rows(file.name, layout.rows, notes, options, labelled)


def _choose_layout(file: TextFile, usual_delimiter: str, options: ReadOptions, labelled: bool) -> _Layout:
    """The first reading under which the whole file is a rectangle. Failing all, the standard one's error."""
    head = list(map(_shielded, head_of(file.lines())))
    delimiter, skip = _choose_delimiter(head, usual_delimiter, options, labelled)
    layout_of = partial(_Layout, file, delimiter, skip=skip, row_names=_has_row_names(head[skip:], delimiter))
    quotings = [quoting for quoting in _QUOTINGS if quoting != _SINGLE]
    edge = re.escape(delimiter)
    singles, doubles = (sum(bool(re.search(rf"(^|{edge}){q}.*{q}({edge}|$)", line)) for line in head) for q in "'\"")
    quotings.insert(0 if singles > max(doubles, len(head) / 2) else len(quotings), _SINGLE)
    if options.quotes:
        return layout_of({"double": _STANDARD, "single": _SINGLE, "none": _PLAIN}[options.quotes])

    errors, chosen = {}, None
    for quoting in quotings:
        layout = layout_of(quoting)
        if quoting == _PLAIN and doubles > len(head) / 2 and delimiter != "\t":
            continue  # a quoted file with a fault is not a file without quotes
        try:
            count = _count(layout.rows())
        except NbmlmError as error:
            errors[quoting] = error
        else:
            chosen = layout
            break
    if chosen is None:
        raise errors[_STANDARD]
    # Two stray quotes can pass for one field of many lines. If each line is a whole row, they were stray.
    plain = layout_of(_PLAIN)
    try:
        lines = _count(plain.rows()) if delimiter in DELIMITERS and chosen != plain else count
    except NbmlmError:
        return chosen
    if lines > count:
        log.warning(
            "%s has %s rows if quotes join lines, and %s if they are stray. It is read the %s way; --quotes settles it",
            *(file.name, f"{count:,}", f"{lines:,}", "second" if delimiter == "\t" else "first"),
        )
    return plain if lines > count and delimiter == "\t" else chosen


def _choose_delimiter(head: list[str], usual: str, options: ReadOptions, labelled: bool) -> tuple[str, int]:
    """The delimiter, and the number of lines above the table."""
    if head and (declared := re.fullmatch(r'"?sep=([\t;,|])"?\s*', head[0])):
        return declared[1], 1
    order = sorted(DELIMITERS, key=lambda delimiter: delimiter != usual)
    for skip, line in enumerate(head[:MOST_TITLE_ROWS] if options.header is not False else []):
        for delimiter in order:
            if _is_header(head[: skip + 1], delimiter, options):
                return delimiter, skip
        if skip == 0 and known_names([line.strip().strip('"')], options):
            return _NO_DELIMITER, 0
    best = max(order, key=lambda delimiter: _regularity(head, delimiter))
    as_in_prose = best in ",;" and not any('"' in line or re.search(rf"{best}(?! )", line) for line in head)
    if as_in_prose and not (labelled or options.text_columns or options.id_column or _has_labels(head, best)):
        return _NO_DELIMITER, 0
    return (best if _regularity(head, best) >= 0.8 else _NO_DELIMITER), 0


def is_table(head: list[str], options: ReadOptions) -> bool:
    """Whether a file that is not named as a table is one: by its header, its labels, or the flags."""
    if not (head := list(map(_shielded, head))):
        return False
    if options.header or head[0].strip('"') in ("text", *options.text_columns, *options.trained.text):
        return True
    numbered = not options.lenient and any(map(str.isdecimal, (*options.text_columns, options.id_column or "")))
    for delimiter in DELIMITERS:
        greeting = f"{delimiter} " in head[0] and known_names(head[0].split(delimiter), options) < 2  # "Hi, message"
        if options.header is not False and not greeting and _is_header(head[:1], delimiter, options):
            return True
        if _regularity(head, delimiter) == 1 and (numbered or _has_labels(head, delimiter)):
            return True
    return False


def _is_header(lines: list[str], delimiter: str, options: ReadOptions) -> bool:
    """Whether the last of the lines is."""
    *above, row = (_without_empty_tail(next(csv.reader([line], delimiter=delimiter), [])) for line in lines)
    return len(row) > 1 and heads_a_table([cell.strip("' ") for cell in row], above, options)


def _has_labels(head: list[str], delimiter: str) -> bool:
    """Whether the lines begin or end with one of a few short values."""
    rows = [line.strip().split(delimiter) for line in head if line.strip()]
    edges = ({row[edge].strip() for row in rows} for edge in (0, -1))
    return any(1 < len(values) <= len(rows) / 4 and max(map(len, values)) <= 30 for values in edges)


def _has_row_names(head: list[str], delimiter: str) -> bool:
    if len(head) < 2 or not (head[0].startswith('"') and re.match(rf'"\d+"{re.escape(delimiter)}', head[1])):
        return False
    widths = [len(row) for row in islice(csv.reader(head, delimiter=delimiter, escapechar="\\"), 2)]
    return widths[-1] == widths[0] + 1


def _regularity(head: list[str], delimiter: str) -> float:
    """The share of rows that have the commonest width, if that is two or more."""
    best = 0.0
    for quoting in (_STANDARD, _PLAIN) if delimiter == "\t" else (_STANDARD, _SINGLE):
        widths = Counter(len(row) for row in csv.reader(head, delimiter=delimiter, **_QUOTINGS[quoting]) if any(row))
        if widths and (commonest := widths.most_common(1)[0])[0] > 1:
            best = max(best, commonest[1] / widths.total())
    return best


def _without_empty_tail(row: list[str]) -> list[str]:
    return row[: max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)]


def _count(rows: Iterable[tuple[int, list[str]]]) -> int:
    """Rows of empty quotes do not count, under any reading."""
    return sum(any(cell.strip('" ') for cell in row) for _, row in rows)
