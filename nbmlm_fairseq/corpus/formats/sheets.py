"""Parquet files and Excel workbooks. Their libraries are the extra ``tables``."""

from __future__ import annotations

import importlib
import logging
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.documents import Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.headers import MOST_TITLE_ROWS, heads_a_table
from nbmlm_fairseq.corpus.formats.records import Records, cell, read_records
from nbmlm_fairseq.corpus.formats.rows import read_rows, row_size
from nbmlm_fairseq.corpus.limits import check_expansion
from nbmlm_fairseq.errors import NbmlmError, first_line

log = logging.getLogger(__name__)

_NOTE_LINES = 4


def is_parquet(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(5) == b"PAR1\x15" or path.suffix.lower() == ".parquet"


def is_workbook(path: Path) -> bool:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False


@contextmanager
def _library(module: str, name: str) -> Iterator[Any]:
    try:
        library = importlib.import_module(module)
    except ImportError:
        packages = "pyarrow" if "arrow" in module else "openpyxl defusedxml"
        raise NbmlmError(f"Reading {name} needs a library. Run: pip install {packages}") from None
    try:
        yield library
    except (NbmlmError, MemoryError):
        raise
    except Exception as error:  # each layer of those formats has its own
        raise NbmlmError(
            f"Cannot read {name}: {first_line(error)}. Check that it is whole, or export it as CSV."
        ) from None


def read_parquet(path: Path, name: str, options: ReadRequest, labelled: bool) -> Opened:
    def records() -> Records:
        with _library("pyarrow.parquet", name) as parquet, parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_expansion(sum(group.total_byte_size for group in groups), stored := path.stat().st_size, name)
            columns = [column for column in file.schema_arrow.names if not column.startswith("__index_level_")]
            number = size = 0
            for batch in file.iter_batches(64, columns=columns, use_threads=False):
                for record in batch.to_pylist():
                    size += row_size(value for value in record.values() if isinstance(value, str))
                    check_expansion(size, stored, name)  # a repeated value is stored once
                    yield f"{name}, row {(number := number + 1)}", record

    return read_records(name, records, "Parquet", options, labelled)


def _text(openpyxl: Any, value: Any) -> str:
    """Excel escapes control characters, and may escape each half of an emoji."""
    return openpyxl.utils.escape.unescape(cell(value)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _is_a_note(sheet: Any) -> bool:
    """A few lines in one column."""
    sizes = [sum(bool(cell(value)) for value in row) for row in islice(sheet.iter_rows(values_only=True), 50)]
    return max(sizes) == 1 and sum(sizes) < _NOTE_LINES


def read_workbook(path: Path, name: str, options: ReadRequest, labelled: bool) -> Opened:
    """The first visible sheet that is more than a note. A formula reads as its saved value."""
    with _library("openpyxl", name) as openpyxl, open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of styles and extensions, which say nothing of the cells
        with zipfile.ZipFile(file) as archive:
            check_expansion(sum(member.file_size for member in archive.infolist()), path.stat().st_size, name)
        filled = [
            sheet
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            if sheet.reset_dimensions() or any(any(row) for row in islice(sheet.iter_rows(values_only=True), 1000))
        ]
        filled.sort(key=lambda sheet: (sheet.sheet_state != "visible", _is_a_note(sheet)))
        if not filled:
            return Opened("a workbook", iter(()))
        table, empty = {}, False
        for number, row in enumerate(filled[0].iter_rows(values_only=True), 1):
            table[number] = {column: _text(openpyxl, value) for column, value in enumerate(row) if cell(value)}
            empty |= None in row
        if empty:  # a script that writes "=) nice" makes a formula with no saved value, which is that text
            sheet = openpyxl.load_workbook(file, read_only=True)[filled[0].title]
            sheet.reset_dimensions()
            for number, (row, saved) in enumerate(zip(sheet.iter_rows(), filled[0].iter_rows(), strict=True), 1):
                for column, (typed, value) in enumerate(zip(row, saved, strict=True)):
                    if typed.data_type == "f" and value.value is None and value.data_type != "str":
                        table[number][column] = _text(openpyxl, typed.value)
    if filled[1:]:
        others = ", ".join(quoted(sheet.title) for sheet in filled[1:])
        log.warning("%s: only one sheet is read, not %s. To read another, save it alone", name, others)

    numbers = [number for number, row in table.items() if any(map(str.strip, row.values()))]
    top = [list(table[n].values()) for n in range(1, max(numbers[:MOST_TITLE_ROWS], default=0) + 1)]
    named = (
        n
        for n in numbers[:MOST_TITLE_ROWS]
        if heads_a_table(top[n - 1], top[: n - 1], n > 2 and not top[n - 2], options)
    )
    first = (options.header is not False and next(named, 0)) or min(numbers, default=1)
    used = {column for number in numbers if number >= first for column in table[number]}
    # Empty columns on the left count only where a flag may name a column by its number.
    span = range(min(used) if len(used) == 1 and not options.text_columns else 0, 1 + max(used, default=0))

    def rows(keep_empty: bool) -> Iterator[tuple[int, list[str]]]:
        wanted = range(first, max(numbers, default=0) + 1) if keep_empty else [n for n in numbers if n >= first]
        return ((number, [table[number].get(column, "") for column in span]) for number in wanted)

    notes = [f"the sheet {quoted(filled[0].title)}", f"{first - 1} rows above the table skipped" * (first > 1)]
    return read_rows(name, rows, notes, options, labelled, "row")
