"""Reads CSV and TSV as spreadsheets and scripts really write them, trying one way of quoting after another."""

from __future__ import annotations

import logging
import re
from dataclasses import replace
from functools import partial

from nbmlm_fairseq.corpus.documents import Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.columns import NoLabelsError
from nbmlm_fairseq.corpus.formats.delimiters import choose_delimiter, has_row_names
from nbmlm_fairseq.corpus.formats.dialects import (
    BACKSLASH_ESCAPES,
    DOUBLE_QUOTES,
    NO_DELIMITER,
    NO_QUOTES,
    SINGLE_QUOTES,
    SPACED_QUOTES,
    Dialect,
    Quoting,
    RaggedRowError,
    shielded,
)
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.rows import head_of, read_rows
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_QUOTING_OF_FLAG = {"double": DOUBLE_QUOTES, "single": SINGLE_QUOTES, "none": NO_QUOTES}


def read_delimited(file: TextFile, usual_delimiter: str, request: ReadRequest) -> Opened:
    """Open a text table. ``usual_delimiter`` is the one that the file's name suggests."""
    try:
        dialect = _choose_dialect(file, usual_delimiter, request)
        return read_rows(file.name, partial(dialect.rows, file), dialect.notes(), request)
    except (NoLabelsError, RaggedRowError) as error:
        first_line = next(line.strip() for line in file.lines() if line.strip())
        raise NbmlmError(
            f"{error} Its first line is {quoted(first_line, 80)}. If each line is a label and a text, name what stands "
            "between them with --separator."
        ) from None


def _choose_dialect(file: TextFile, usual_delimiter: str, request: ReadRequest) -> Dialect:
    """Return the likeliest dialect under which every row of the file has the same width.

    If there is none, the error is that of double quotes, since those are what the message asks for.
    """
    head = [shielded(line) for line in head_of(file.lines())]
    delimiter, title_lines = choose_delimiter(head, usual_delimiter, request)
    standard = Dialect(delimiter, DOUBLE_QUOTES, title_lines, has_row_names(head[title_lines:], delimiter))
    if request.options.quotes:
        return replace(standard, quoting=_QUOTING_OF_FLAG[request.options.quotes])

    for quoting in _quotings_to_try(head, delimiter):
        dialect = replace(standard, quoting=quoting)
        try:
            rows = _count_rows(file, dialect)
        except NbmlmError as error:
            if dialect == standard:
                standard_error = error
        else:
            return _settle_stray_quotes(file, dialect, rows)
    raise standard_error


def _quotings_to_try(head: list[str], delimiter: str) -> list[Quoting]:
    """Return the ways of quoting that the file may have, the likeliest first."""
    single_quoted = _lines_with_a_quoted_field(head, delimiter, "'")
    double_quoted = _lines_with_a_quoted_field(head, delimiter, '"')
    half_of_the_lines = len(head) / 2

    quotings = [DOUBLE_QUOTES, SPACED_QUOTES, BACKSLASH_ESCAPES]
    # A quoted CSV with a fault in it must be refused, and not read as if it had no quoting.
    if delimiter == "\t" or double_quoted <= half_of_the_lines:
        quotings.append(NO_QUOTES)
    if single_quoted > max(double_quoted, half_of_the_lines):
        return [SINGLE_QUOTES, *quotings]
    return [*quotings, SINGLE_QUOTES]


def _lines_with_a_quoted_field(head: list[str], delimiter: str, quote: str) -> int:
    boundary = re.escape(delimiter)
    quoted_field = re.compile(rf"(^|{boundary}){quote}.*{quote}({boundary}|$)")
    return sum(1 for line in head if quoted_field.search(line))


def _settle_stray_quotes(file: TextFile, dialect: Dialect, rows: int) -> Dialect:
    """Return the dialect to read by, given that the file has ``rows`` rows under ``dialect``.

    Two stray quotes can pass for one field of many lines. If each of those lines is a whole row too, the file is
    ambiguous, and the user is warned. The quotes are then taken as stray only in TSV, which is seldom quoted.
    """
    if dialect.delimiter == NO_DELIMITER or dialect.quoting == NO_QUOTES:
        return dialect
    unquoted = replace(dialect, quoting=NO_QUOTES)
    try:
        unquoted_rows = _count_rows(file, unquoted)
    except NbmlmError:
        return dialect
    if unquoted_rows <= rows:
        return dialect

    are_stray = dialect.delimiter == "\t"
    log.warning(
        "%s has %s rows if quotes join lines, and %s if they are stray. It is read the %s way; --quotes settles it",
        file.name,
        f"{rows:,}",
        f"{unquoted_rows:,}",
        "second" if are_stray else "first",
    )
    return unquoted if are_stray else dialect


def _count_rows(file: TextFile, dialect: Dialect) -> int:
    """Count the rows, or refuse a broken one. A row of bare quotes is left out, so that all dialects count alike."""
    count = 0
    for _, row in dialect.rows(file):
        if any(cell.strip('" ') for cell in row):
            count += 1
    return count
