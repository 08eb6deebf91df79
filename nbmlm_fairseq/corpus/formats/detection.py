"""Tells a file's format from its name and its first lines, and hands the file to the reader of that format."""

from __future__ import annotations

import re
from pathlib import Path

from nbmlm_fairseq.corpus.documents import Opened, ReadRequest
from nbmlm_fairseq.corpus.formats.binary_tables import is_parquet, is_workbook, read_parquet, read_workbook
from nbmlm_fairseq.corpus.formats.delimited import read_delimited
from nbmlm_fairseq.corpus.formats.delimiters import has_tabbed_columns, is_table
from nbmlm_fairseq.corpus.formats.encoding import COMPRESSED_SUFFIXES, TextFile
from nbmlm_fairseq.corpus.formats.json_files import object_on_line, read_json
from nbmlm_fairseq.corpus.formats.lines import (
    has_more_columns,
    is_fasttext,
    is_separated,
    labels_beside,
    read_fasttext,
    read_lines,
    read_pair,
    read_parallel,
    read_separated,
)
from nbmlm_fairseq.corpus.formats.rows import head_of
from nbmlm_fairseq.errors import NbmlmError

PLAIN_LINES = "one document a line"  # the description of that format
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_DELIMITER_OF_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
# An array of objects, or an indented object, as far as the colon after its first key.
_JSON_START = re.compile(r'\s*(\[\s*\{\s*|\{\s+)"[^"\n]*"\s*:')
# A line that is meant as an object. One in Python's quotes counts too, so that it is refused and not taken for a text.
_OBJECT_START = re.compile(r"""\{\s*("|'[^']*'\s*:|\}\s*$)""")


def read_file(path: Path, name: str, request: ReadRequest) -> Opened:
    """Open a file of any format. ``name`` is what messages call it."""
    if is_parquet(path):
        return read_parquet(path, name, request)
    if is_workbook(path):
        return read_workbook(path, name, request)
    file = TextFile.open(path, name, request.options.encoding)
    opened = _read_text_file(file, request)
    return opened._replace(description=f"{file.described_encoding()}, {opened.description}")


def is_named_as_json(path: Path) -> bool:
    return _format_suffix(path) in _JSON_SUFFIXES


def is_json_lines(head: list[str], request: ReadRequest) -> bool:
    """Tell whether these lines, none of which is blank, are meant as JSON Lines, though some may be broken.

    They are if half of them begin like an object, or if any object has a field for the text.
    """
    objects = [line for line in head if _OBJECT_START.match(line)]
    text_keys = [f'"{name}":' for name in ("text", *request.options.text_columns, *request.train_columns.text)]
    has_a_text = any(key in line for line in objects for key in text_keys)
    return has_a_text or (bool(objects) and len(objects) >= len(head) / 2)


def _are_all_objects(head: list[str]) -> bool:
    try:
        for line in head:
            object_on_line(line, place="")
    except NbmlmError:
        return False
    return bool(head)


def _read_text_file(file: TextFile, request: ReadRequest) -> Opened:
    suffix = _format_suffix(file.path)
    if suffix == ".texts" and request.labelled:
        return read_pair(file, request.options)
    if suffix in _JSON_SUFFIXES or (suffix != ".texts" and _JSON_START.match(next(file.chunks()))):
        return read_json(file, request)

    head = [line.strip("\n ") for line in head_of(file.lines()) if line.strip()]
    usual_delimiter = _DELIMITER_OF_SUFFIX.get(suffix)
    if suffix == ".texts" and not _are_all_objects(head):
        return Opened(PLAIN_LINES, read_lines(file))
    has_a_header_above = usual_delimiter and head and not head[0].startswith("{")  # its cells may hold JSON
    if is_json_lines(head, request) and not has_a_header_above:
        return read_json(file, request)
    if suffix == ".arff":
        raise NbmlmError(f"{file.name} is in Weka's ARFF format, which is not read. Export it as CSV.")
    if request.options.separator and is_separated(head, request):
        return read_separated(file, request.options.separator, request)

    if _holds_fasttext_lines(head, request) and not (usual_delimiter and has_more_columns(head)):
        return Opened("fastText's lines", read_fasttext(file, head, request))
    if usual_delimiter:
        return read_delimited(file, usual_delimiter, request)
    if has_tabbed_columns(head) or is_table(head, request):
        return read_delimited(file, "\t", request)
    if not request.labelled:
        return Opened(PLAIN_LINES, read_lines(file))
    labels = labels_beside(file.path)
    if labels and not request.options.label_column:
        return read_parallel(file, labels, request.options)
    return read_delimited(file, "\t", request)  # plain lines have no labels, so it can only be a table


def _format_suffix(path: Path) -> str:
    """Return the suffix in lower case, passing over that of a compressor: ``.csv`` for ``a.CSV.gz``."""
    if path.suffix.lower() in COMPRESSED_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix.lower()


def _holds_fasttext_lines(head: list[str], request: ReadRequest) -> bool:
    """Tell fastText's lines from a table whose labels are spelled alike, which has a header or flags for columns."""
    options = request.options
    if options.text_columns or options.label_column or options.id_column or request.needs_groups:
        return False
    return is_fasttext(head) and not is_table(head[:1], request)
