"""A dialect says how a text table is written. This module splits a file into rows under a given one."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, too_long
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.errors import NbmlmError

DELIMITER_NAMES = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar"}
NO_DELIMITER = "\x1f"  # the csv module needs one even for a table of one column, so it gets one that texts do not hold

csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))


class RaggedRowError(NbmlmError):
    """A row has more or fewer fields than the first."""


class Quoting(NamedTuple):
    """A way to write a field that holds the delimiter or a quote."""

    note: str  # for the user; the standard way needs none
    csv_options: dict[str, Any]


DOUBLE_QUOTES = Quoting("", {})
SPACED_QUOTES = Quoting("spaces after separators", {"skipinitialspace": True})
BACKSLASH_ESCAPES = Quoting("backslash escapes", {"escapechar": "\\"})
NO_QUOTES = Quoting("quotes are plain text", {"quoting": csv.QUOTE_NONE})
SINGLE_QUOTES = Quoting("single quotes", {"quotechar": "'"})


@dataclass(frozen=True)
class Dialect:
    """How one text table is written."""

    delimiter: str
    quoting: Quoting
    title_lines: int  # the lines above the table
    has_row_names: bool  # R writes a first column for which its header has no name

    def notes(self) -> list[str]:
        """Describe the dialect for the user."""
        notes = ["one column" if self.delimiter == NO_DELIMITER else f"{DELIMITER_NAMES[self.delimiter]}-separated"]
        if self.quoting.note:
            notes.append(self.quoting.note)
        if self.has_row_names:
            notes.append("a first column of row names")
        if self.title_lines:
            notes.append(f"{self.title_lines} lines above the table skipped")
        return notes

    def rows(self, file: TextFile, keep_empty: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with the line on which it starts. All rows get the width of the first.

        Rows with nothing in them are left out, unless ``keep_empty``. Then a full row of empty cells counts, and so
        does a blank line between two rows of a table of one column.
        """
        width = 0  # until the first row is found
        needed = 0  # a row may lack the cells that are empty at the end of the first
        blank_lines: list[int] = []  # they are held back, because those at the end of the file are no rows
        for line, row in self._parsed(file):
            if keep_empty and width == 1 and not row:
                blank_lines.append(line)
                continue
            is_kept_anyway = keep_empty and width > 0 and len(row) >= needed
            if not (is_kept_anyway or any(map(str.strip, row))):
                continue

            for blank_line in blank_lines:
                yield blank_line, [""]
            blank_lines.clear()
            if width == 0:
                if self.has_row_names:
                    row.insert(0, "")
                width = len(row)
                needed = len(without_empty_tail(row))
            if len(row) < needed or any(row[width:]):
                raise RaggedRowError(_broken_row(file, line, f"{len(row)} fields, where the first row has {width}"))
            padding = [""] * (width - len(row))
            yield line, [*map(_restored, row[:width]), *padding]

    def _parsed(self, file: TextFile) -> Iterator[tuple[int, list[str]]]:
        """Yield the rows as the csv module gives them, each with the line on which it starts."""
        lines = map(shielded, islice(file.lines(), self.title_lines, None))
        reader = csv.reader(lines, delimiter=self.delimiter, strict=True, **self.quoting.csv_options)
        line = self.title_lines + 1
        try:
            for row in reader:
                yield line, row
                line = self.title_lines + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(f"{file.name}, line {line}") from None
            raise NbmlmError(_broken_row(file, line, "a quote is not closed where its field ends")) from None


def _broken_row(file: TextFile, line: int, cause: str) -> str:
    return (
        f"{file.name}, line {line}: {cause}. Put a text that holds the separator or a quote between double quotes, "
        "and double the quotes inside it."
    )


def shielded(line: str) -> str:
    """Hide from the csv module the characters that it mishandles, until ``_restored`` puts them back.

    It would end a row at a stray line feed or carriage return inside the line, and before Python 3.11 it refuses a NUL.
    Their stand-ins are lone surrogates, which no decoded text holds.
    """
    line = line[:-1].replace("\n", "\udc0a") + line[-1:]
    return line.replace("\r", "\udc0d").replace("\0", "\udc00")


def _restored(cell: str) -> str:
    return cell.replace("\udc0a", "\n").replace("\udc0d", "\r").replace("\udc00", "\0")


def without_empty_tail(row: list[str]) -> list[str]:
    """Return the row without the blank cells at its end."""
    end = len(row)
    while end > 0 and not row[end - 1].strip():
        end -= 1
    return row[:end]
