"""CSV and TSV, as spreadsheets and scripts really write them."""

from __future__ import annotations

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from nbmlm_fairseq.corpus.documents import Opened, ReadRequest
from nbmlm_fairseq.corpus.formats.dialects import (
    DELIMITERS,
    PLAIN,
    QUOTINGS,
    SINGLE,
    STANDARD,
    choose_delimiter,
    has_row_names,
    restored,
    shielded,
    without_empty_tail,
)
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.rows import head_of, read_rows
from nbmlm_fairseq.corpus.limits import too_long
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)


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
        lines = map(shielded, islice(self.file.lines(), self.skip, None))
        reader = csv.reader(lines, delimiter=self.delimiter, strict=True, **QUOTINGS[self.quoting])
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
                        width, used = len(row), len(without_empty_tail(row))
                    if len(row) < used or any(row[width:]):
                        raise csv.Error(f"{len(row)} fields, where the first row has {width}")
                    yield line, [*map(restored, row), *[""] * width][:width]
                line = self.skip + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(f"{self.file.name}, line {line}") from None
            cause = str(error) if "fields" in str(error) else "a quote is not closed where its field ends"
            raise NbmlmError(
                f"{self.file.name}, line {line}: {cause}. Put a text that holds the separator or a quote "
                "between double quotes, and double the quotes inside it."
            ) from None


def read_delimited(file: TextFile, usual_delimiter: str, options: ReadRequest, labelled: bool) -> Opened:
    layout = _choose_layout(file, usual_delimiter, options, labelled)
    notes = [
        f"{DELIMITERS[layout.delimiter]}-separated" if layout.delimiter in DELIMITERS else "one column",
        layout.quoting,
        "a first column of row names" * layout.row_names,
        f"{layout.skip} lines above the table skipped" if layout.skip else "",
    ]
    return read_rows(file.name, layout.rows, notes, options, labelled)


def _choose_layout(file: TextFile, usual_delimiter: str, options: ReadRequest, labelled: bool) -> _Layout:
    """The first reading under which the whole file is a rectangle. Failing all, the standard one's error."""
    head = list(map(shielded, head_of(file.lines())))
    delimiter, skip = choose_delimiter(head, usual_delimiter, options, labelled)
    layout_of = partial(_Layout, file, delimiter, skip=skip, row_names=has_row_names(head[skip:], delimiter))
    quotings = [quoting for quoting in QUOTINGS if quoting != SINGLE]
    edge = re.escape(delimiter)
    singles, doubles = (sum(bool(re.search(rf"(^|{edge}){q}.*{q}({edge}|$)", line)) for line in head) for q in "'\"")
    quotings.insert(0 if singles > max(doubles, len(head) / 2) else len(quotings), SINGLE)
    if options.quotes:
        return layout_of({"double": STANDARD, "single": SINGLE, "none": PLAIN}[options.quotes])

    errors, chosen = {}, None
    for quoting in quotings:
        layout = layout_of(quoting)
        if quoting == PLAIN and doubles > len(head) / 2 and delimiter != "\t":
            continue  # a quoted file with a fault is not a file without quotes
        try:
            count = _count(layout.rows())
        except NbmlmError as error:
            errors[quoting] = error
        else:
            chosen = layout
            break
    if chosen is None:
        raise errors[STANDARD]
    # Two stray quotes can pass for one field of many lines. If each line is a whole row, they were stray.
    plain = layout_of(PLAIN)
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


def _count(rows: Iterable[tuple[int, list[str]]]) -> int:
    """Rows of empty quotes do not count, under any reading."""
    return sum(any(cell.strip('" ') for cell in row) for _, row in rows)
