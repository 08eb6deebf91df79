"""Tells a file's format from its name and its first lines, and hands the file to the reader of that format."""

from __future__ import annotations

import re
from pathlib import Path

from nbmlm_fairseq.corpus.columns import NoLabelsError
from nbmlm_fairseq.corpus.documents import Opened, ReadRequest, quoted
from nbmlm_fairseq.corpus.formats import lines
from nbmlm_fairseq.corpus.formats.delimited import RaggedRowError, has_tabbed_columns, is_table, read_delimited
from nbmlm_fairseq.corpus.formats.encoding import TextFile, described
from nbmlm_fairseq.corpus.formats.grouped import read_rasa
from nbmlm_fairseq.corpus.formats.json_files import read_json
from nbmlm_fairseq.corpus.formats.parquet import is_parquet, parquet_records
from nbmlm_fairseq.corpus.formats.workbooks import is_workbook, read_workbook
from nbmlm_fairseq.corpus.records import Table, head_of
from nbmlm_fairseq.corpus.tables import open_table
from nbmlm_fairseq.errors import NbmlmError

PLAIN_LINES = "one document a line"  # the description of that format
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_DELIMITER_OF_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
# An array of objects, or an indented object, as far as the colon after its first key.
_JSON_START = re.compile(r'\s*(\[\s*\{\s*|\{\s+)"[^"\n]*"\s*:')
# A line that is meant as an object. One in Python's quotes counts too, so that it is refused and not taken for a text.
_OBJECT_START = re.compile(r"""\{\s*("|'[^']*'\s*:|\}\s*$)""")
_WHOLE_OBJECT = re.compile(r'\{\s*"[^"]*"\s*:.*\}')


def read_file(path: Path, name: str, request: ReadRequest) -> Opened:
    """Open a file of any format. ``name`` is what messages call it."""
    if is_parquet(path):
        return open_table(Table.of(name, "Parquet", parquet_records(path, name, request)), request)
    if is_workbook(path):
        return open_table(read_workbook(path, name, request), request)
    file = TextFile.open(path, name, request.options.encoding)
    opened = _read_text_file(file, request)
    return opened._replace(description=f"{described(file.encoding, file.chunks())}, {opened.description}")


def format_suffix(path: Path) -> str:
    """Return the suffix in lower case, passing over that of a compressor: ``.csv`` for ``a.CSV.gz``."""
    return Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix


def is_json_lines(head: list[str], request: ReadRequest) -> bool:
    """Tell whether half of these lines begin like an object, or any object has a text. Others may be broken."""
    objects = [line for line in head if _OBJECT_START.match(line)]
    has_a_text = any(f'"{name}":' in line for line in objects for name in request.text_names)
    return has_a_text or (bool(objects) and len(objects) >= len(head) / 2)


def _read_text_file(file: TextFile, request: ReadRequest) -> Opened:
    suffix = format_suffix(file.path)
    options = request.options
    if suffix == ".texts" and request.labelled:
        return lines.read_parallel(file, options)
    if suffix in JSON_SUFFIXES or (suffix != ".texts" and _JSON_START.match(next(file.chunks()))):
        return open_table(read_json(file, request), request)
    if suffix in (".yml", ".yaml"):
        return open_table(read_rasa(file), request)
    if suffix == ".arff":
        raise NbmlmError(f"{file.name} is in Weka's ARFF format, which is not read. Export it as CSV.")

    head = [line.strip("\n ") for line in head_of(file.lines()) if line.strip()]
    delimiter = _DELIMITER_OF_SUFFIX.get(suffix)
    if not head and (delimiter or request.labelled):
        return Opened("no lines", iter(()))
    if not head or (suffix == ".texts" and not all(map(_WHOLE_OBJECT.fullmatch, head))):
        return Opened(PLAIN_LINES, lines.read_lines(file))
    has_a_header_above = delimiter and not head[0].startswith("{")  # its cells may hold JSON
    if is_json_lines(head, request) and not has_a_header_above:
        return open_table(read_json(file, request), request)
    if options.separator and lines.is_separated(head, options.separator, request):
        return lines.read_separated(file, options.separator, request)
    # A table whose labels are spelled like fastText's has a header, flags for its columns, or more than two of them.
    names_columns = options.text_columns or options.label_column or options.id_column or request.needs_groups
    is_fasttext = lines.is_fasttext(head) and not names_columns and not is_table(head[:1], request)
    if is_fasttext and not (delimiter and lines.has_more_columns(head)):
        return Opened("fastText's lines", lines.read_fasttext(file, head))

    has_columns = delimiter or has_tabbed_columns(head) or is_table(head, request)
    labels = None if options.label_column or is_table(head[:1], request) else lines.labels_beside(file.path)
    if labels and (not has_columns or lines.has_a_label_for_each_line(file, labels)):
        return lines.read_parallel(file, options) if request.labelled else Opened(PLAIN_LINES, lines.read_lines(file))
    if not (has_columns or request.labelled):
        return Opened(PLAIN_LINES, lines.read_lines(file))
    try:
        return open_table(read_delimited(file, delimiter or "\t", request), request)
    except (NoLabelsError, RaggedRowError) as error:
        raise NbmlmError(
            f"{error} Its first line is {quoted(head[0].strip(), 80)}. If each line is a label and a text, name what "
            "stands between them with --separator."
        ) from None
