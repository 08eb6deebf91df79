"""Reads one sheet of an Excel workbook, which is held in memory."""

from __future__ import annotations

import logging
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.documents import ReadRequest, check_expansion, listed, quoted
from nbmlm_fairseq.corpus.formats.libraries import faults_of, library
from nbmlm_fairseq.corpus.formats.rows import Row, table_of_rows, title_rows, without_empty_tail
from nbmlm_fairseq.corpus.records import Table, as_cell

log = logging.getLogger(__name__)

_ROWS_SEARCHED = 1000
_MOST_LINES_OF_A_NOTE = 3


def is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return path.suffix.lower() in (".xlsx", ".xlsm")


def read_workbook(path: Path, name: str, request: ReadRequest) -> Table:
    """Open the first visible sheet that is more than a note."""
    openpyxl = library("openpyxl", "openpyxl defusedxml", name)
    with faults_of(name), open(path, "rb") as file:
        with zipfile.ZipFile(file) as archive:
            check_expansion(sum(member.file_size for member in archive.infolist()), path.stat().st_size, name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl warns of styles and extensions, which do not affect the cells
            saved, typed = (openpyxl.load_workbook(file, read_only=True, data_only=only) for only in (True, False))
            sheets = {one.title: _rows(openpyxl, one, typed[one.title]) for one in saved.worksheets}
            heads = {title: list(islice(rows, _ROWS_SEARCHED)) for title, rows in sheets.items()}
            titles = [title for title in sheets if any(heads[title])] or list(sheets)[:1]
            titles.sort(key=lambda one: (saved[one].sheet_state != "visible", _is_a_note(heads[one])))
            title, *others = titles
            rows = [*heads[title], *sheets[title]]
    if others:
        log.warning("%s: only one sheet is read, not %s. To read another, save it alone", name, listed(others))
    return _table_on_a_sheet(name, title, rows, request)


def _table_on_a_sheet(name: str, title: str, rows: list[Row], request: ReadRequest) -> Table:
    filled = [number for number, row in enumerate(rows) if row] or [0]
    start = filled[0] + (title_rows([row or [""] for row in rows[filled[0] :]], request) or 0)
    rows = rows[start : filled[-1] + 1]
    width = max(map(len, rows), default=0)
    # Empty columns on the left are kept, so that flags count as the sheet does, unless the table is one bare column.
    is_one_column = not request.options.text_columns and not any(any(row[: width - 1]) for row in rows)
    columns = slice(width - 1 if is_one_column else 0, width)
    placed = ((f"{name}, row {number}", (row + [""] * width)[columns]) for number, row in enumerate(rows, start + 1))
    skipped = f", {start} rows above the table skipped" if start else ""
    return table_of_rows(name, f"the sheet {quoted(title)}{skipped}", placed, request)


def _rows(openpyxl: Any, saved: Any, typed: Any) -> Iterator[Row]:
    """Yield each cell's saved value. The text "=) nice" may be saved as a formula with none, and is read as typed."""
    saved.reset_dimensions()  # some programs declare a wrong size, at which openpyxl would stop reading
    typed.reset_dimensions()
    for cells, formulas in zip(saved.iter_rows(), typed.iter_rows(values_only=True), strict=True):
        row = []
        for cell, formula in zip(cells, formulas, strict=True):
            has_value = cell.value is not None or cell.data_type == "str"  # the value may be the empty string
            text = openpyxl.utils.escape.unescape(as_cell(cell.value if has_value else formula))
            row.append(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))  # Excel halves an emoji
        yield without_empty_tail(row)


def _is_a_note(rows: list[Row]) -> bool:
    """Tell whether a sheet holds only a few lines, of one cell each."""
    cells_by_row = [sum(map(bool, row)) for row in rows]
    return max(cells_by_row, default=0) == 1 and sum(cells_by_row) <= _MOST_LINES_OF_A_NOTE
