"""Tells a file's format from its name and its first lines, and hands the file to the reader of that format."""

from __future__ import annotations

import re
from pathlib import Path

from nbmlm_fairseq.corpus.documents import Opened, ReadRequest
from nbmlm_fairseq.corpus.formats.delimited import read_delimited
from nbmlm_fairseq.corpus.formats.delimiters import is_table
from nbmlm_fairseq.corpus.formats.encoding import COMPRESSED_SUFFIXES, TextFile
from nbmlm_fairseq.corpus.formats.json_files import read_json
from nbmlm_fairseq.corpus.formats.lines import is_fasttext, read_fasttext, read_lines, read_pair
from nbmlm_fairseq.corpus.formats.parquet import is_parquet, read_parquet
from nbmlm_fairseq.corpus.formats.rows import head_of
from nbmlm_fairseq.corpus.formats.workbooks import is_workbook, read_workbook

PLAIN_LINES = "one document a line"  # the description of that format
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# An array of objects, or an indented object, as far as the colon after its first key.
_JSON_START = re.compile(r'\s*(\[\s*\{\s*|\{\s+)"[^"\n]*"\s*:')


def read_file(path: Path, name: str, request: ReadRequest) -> Opened:
    """Open a file of any format. ``name`` is what messages call it."""
    if is_parquet(path):
        return read_parquet(path, name, request)
    if is_workbook(path):
        return read_workbook(path, name, request)
    file = TextFile.open(path, name, request.options.encoding)
    opened = _read_text_file(file, request)
    encoding = file.encoding
    if encoding == "windows-1252" and not request.options.encoding:
        encoding += " (a guess; see --encoding)"
    return opened._replace(description=f"{encoding}, {opened.description}")


def _read_text_file(file: TextFile, request: ReadRequest) -> Opened:
    suffix = _format_suffix(file.path)
    if suffix == ".texts" and request.labelled:
        return read_pair(file, request.options)
    if suffix in _JSON_SUFFIXES or (suffix != ".texts" and _JSON_START.match(next(file.chunks()))):
        return read_json(file, request)

    head = [line.strip("\n ") for line in head_of(file.lines()) if line.strip()]
    if head and all(line.startswith('{"') for line in head):
        return read_json(file, request)
    if suffix == ".csv":
        return read_delimited(file, ",", request)
    if suffix in (".tsv", ".tab"):
        return read_delimited(file, "\t", request)
    if suffix != ".texts":
        if _holds_fasttext_lines(head, request):
            return Opened("fastText's lines", read_fasttext(file, request.labelled))
        has_tabs_throughout = bool(head) and all("\t" in line for line in head)
        # Plain lines have no labels, so a file that must have some can only be a table.
        if request.labelled or has_tabs_throughout or is_table(head, request):
            return read_delimited(file, "\t", request)
    return Opened(PLAIN_LINES, read_lines(file))


def _format_suffix(path: Path) -> str:
    """Return the suffix in lower case, passing over that of a compressor: ``.csv`` for ``a.CSV.gz``."""
    if path.suffix.lower() in COMPRESSED_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix.lower()


def _holds_fasttext_lines(head: list[str], request: ReadRequest) -> bool:
    """Tell fastText's lines from a table whose labels are spelled alike, which has a header or flags for columns."""
    options = request.options
    if options.text_columns or options.label_column or options.id_column:
        return False
    return is_fasttext(head) and not is_table(head[:1], request)
