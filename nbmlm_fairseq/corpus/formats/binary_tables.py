"""Reads Parquet files and Excel workbooks, with the libraries that come with the extra ``tables``.

Parquet is read a few rows at a time. Of a workbook one sheet is read, and it is held in memory.
"""

from __future__ import annotations

import importlib
import logging
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from nbmlm_fairseq.corpus.documents import Opened, ReadRequest, check_expansion, quoted
from nbmlm_fairseq.corpus.formats.headers import MOST_TITLE_ROWS, heads_a_table
from nbmlm_fairseq.corpus.formats.records import Records, as_cell, read_records
from nbmlm_fairseq.corpus.formats.rows import read_rows, row_size
from nbmlm_fairseq.errors import NbmlmError, first_line

log = logging.getLogger(__name__)

_SIGNATURE = b"PAR1\x15"  # with the first byte of a page's header, so that a text may begin with "PAR1"
_PANDAS_INDEX = "__index_level_"
_BATCH_ROWS = 64

_Cells = dict[int, dict[int, str]]  # the cells that are not empty, by row (from 1) and then by column (from 0)
_ROWS_SEARCHED_FOR_CONTENT = 1000
_ROWS_SEARCHED_FOR_A_TABLE = 50
_MOST_LINES_OF_A_NOTE = 3


@contextmanager
def reading_with(module: str, packages: str, name: str) -> Iterator[Any]:
    """Yield ``module``, and turn whatever it raises into one message about the file ``name``.

    ``packages`` are what pip must install if the module is missing.
    """
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise NbmlmError(f"Reading {name} needs a library. Run: pip install {packages}") from None
    try:
        yield library
    except (NbmlmError, MemoryError):
        raise
    except Exception as error:  # each layer of these formats (zip, XML, Thrift) has exceptions of its own
        raise NbmlmError(
            f"Cannot read {name}: {first_line(error)}. Check that it is whole, or export it as CSV."
        ) from None


def is_parquet(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE or path.suffix.lower() == ".parquet"


def read_parquet(path: Path, name: str, request: ReadRequest) -> Opened:
    return read_records(name, partial(_records, path, name), "Parquet", request)


def _records(path: Path, name: str) -> Records:
    with reading_with("pyarrow.parquet", "pyarrow", name) as parquet, parquet.ParquetFile(path) as file:
        stored_size = path.stat().st_size
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        check_expansion(sum(group.total_byte_size for group in groups), stored_size, name)

        columns = [column for column in file.schema_arrow.names if not column.startswith(_PANDAS_INDEX)]
        number = 0
        characters = 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            for record in batch.to_pylist():
                # A repeated value is stored once, so the sizes that the file declares may be far too small.
                characters += row_size(value for value in record.values() if isinstance(value, str))
                check_expansion(characters, stored_size, name)
                number += 1
                yield f"{name}, row {number}", record


def is_workbook(path: Path) -> bool:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False


def read_workbook(path: Path, name: str, request: ReadRequest) -> Opened:
    """Open the first visible sheet that is more than a note. A formula is read as its saved value."""
    with (
        reading_with("openpyxl", "openpyxl defusedxml", name) as openpyxl,
        open(path, "rb") as file,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # openpyxl warns of styles and extensions, which do not affect the cells
        with zipfile.ZipFile(file) as archive:
            check_expansion(sum(member.file_size for member in archive.infolist()), path.stat().st_size, name)
        sheets = _sheets_by_preference(openpyxl.load_workbook(file, read_only=True, data_only=True))
        if not sheets:
            return Opened("a workbook", iter(()))
        sheet, *other_sheets = sheets
        cells = _read_cells(openpyxl, file, sheet)
    if other_sheets:
        titles = ", ".join(quoted(other.title) for other in other_sheets)
        log.warning("%s: only one sheet is read, not %s. To read another, save it alone", name, titles)

    table = _SheetTable(cells, request)
    notes = [f"the sheet {quoted(sheet.title)}"]
    if table.first_row > 1:
        notes.append(f"{table.first_row - 1} rows above the table skipped")
    return read_rows(name, table.rows, notes, request, unit="row")


def _sheets_by_preference(workbook: Any) -> list[Any]:
    """Return the sheets that hold anything: visible ones before hidden ones, and within those, tables before notes."""
    sheets = []
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs declare a wrong size, at which openpyxl would stop reading
        first_rows = islice(sheet.iter_rows(values_only=True), _ROWS_SEARCHED_FOR_CONTENT)
        if any(map(any, first_rows)):
            sheets.append(sheet)
    return sorted(sheets, key=lambda sheet: (sheet.sheet_state != "visible", _is_a_note(sheet)))


def _is_a_note(sheet: Any) -> bool:
    """Tell whether a sheet holds only a few lines, of one cell each."""
    cells_by_row = []
    for row in islice(sheet.iter_rows(values_only=True), _ROWS_SEARCHED_FOR_A_TABLE):
        cells_by_row.append(sum(1 for value in row if as_cell(value)))
    return max(cells_by_row) == 1 and sum(cells_by_row) <= _MOST_LINES_OF_A_NOTE


def _read_cells(openpyxl: Any, file: IO[bytes], sheet: Any) -> _Cells:
    cells: _Cells = {}
    has_gaps = False
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells[number] = {column: _text(openpyxl, value) for column, value in enumerate(row) if as_cell(value)}
        if None in row:
            has_gaps = True
    if has_gaps:
        for number, column, formula in _formulas_without_values(openpyxl, file, sheet):
            cells[number][column] = _text(openpyxl, formula)
    return cells


def _formulas_without_values(openpyxl: Any, file: IO[bytes], sheet: Any) -> Iterator[tuple[int, int, str]]:
    """Yield the row, the column and the text of each formula that has no saved value.

    A script that writes the text "=) nice" makes such a formula. openpyxl gives either the values or the formulas of a
    workbook, so it is opened a second time.
    """
    as_typed = openpyxl.load_workbook(file, read_only=True)[sheet.title]
    as_typed.reset_dimensions()
    for number, (typed_row, saved_row) in enumerate(zip(as_typed.iter_rows(), sheet.iter_rows(), strict=True), 1):
        for column, (typed, saved) in enumerate(zip(typed_row, saved_row, strict=True)):
            is_formula = typed.data_type == "f"
            has_value = saved.value is not None or saved.data_type == "str"  # the value may be the empty string
            if is_formula and not has_value:
                yield number, column, typed.value


def _text(openpyxl: Any, value: Any) -> str:
    """Return a cell's text. Excel escapes control characters, and may escape each half of an emoji."""
    unescaped = openpyxl.utils.escape.unescape(as_cell(value))
    return unescaped.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # this joins the halves


class _SheetTable:
    """The rectangle of a sheet that holds its table."""

    def __init__(self, cells: _Cells, request: ReadRequest) -> None:
        self._cells = cells
        filled_rows = [number for number, row in cells.items() if any(map(str.strip, row.values()))]
        self.first_row = self._find_first_row(filled_rows, request)
        self._last_row = max(filled_rows, default=0)
        self._filled_rows = [number for number in filled_rows if number >= self.first_row]

        used_columns: set[int] = set()
        for number in self._filled_rows:
            used_columns.update(cells[number])
        # Empty columns on the left are kept, so that flags can count columns as the sheet shows them. A lone column
        # that no flag names is taken by itself, so that it is read as a table of nothing but text.
        is_lone_column = len(used_columns) == 1 and not request.options.text_columns
        first_column = min(used_columns) if is_lone_column else 0
        self._columns = range(first_column, max(used_columns, default=0) + 1)

    def _find_first_row(self, filled_rows: list[int], request: ReadRequest) -> int:
        """Return the number of the header's row. If none is found, return that of the first row with anything in it."""
        if request.options.header is not False:
            for number in filled_rows[:MOST_TITLE_ROWS]:
                *above, row = [list(self._cells[earlier].values()) for earlier in range(1, number + 1)]
                follows_empty_row = len(above) > 1 and not above[-1]
                if heads_a_table(row, above, follows_empty_row, request):
                    return number
        return min(filled_rows, default=1)

    def rows(self, *, keep_empty: bool) -> Iterator[tuple[int, list[str]]]:
        numbers = range(self.first_row, self._last_row + 1) if keep_empty else self._filled_rows
        for number in numbers:
            yield number, [self._cells[number].get(column, "") for column in self._columns]
