"""Reads folders. A folder holds one subfolder a class, one file a class, or one file a document."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from nbmlm_fairseq.corpus.cells import SPLIT_WORDS
from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, Document, Opened, ReadRequest, listed, too_long
from nbmlm_fairseq.corpus.formats.delimited import read_delimited
from nbmlm_fairseq.corpus.formats.detection import JSON_SUFFIXES
from nbmlm_fairseq.corpus.formats.encoding import TextFile, decoded, described, warn_if_utf8
from nbmlm_fairseq.corpus.formats.json_files import read_json
from nbmlm_fairseq.corpus.formats.lines import labels_beside, read_lines
from nbmlm_fairseq.corpus.records import Table
from nbmlm_fairseq.corpus.tables import open_table
from nbmlm_fairseq.corpus.tools.doccano import Doccano
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_CLUTTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini|Icon\r", re.IGNORECASE)
_NOTICE = re.compile(r"(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)
_TABLE = re.compile(r".*\.(csv|tsv|jsonl|ndjson|parquet|xlsx)(\.(gz|bz2|xz))?", re.IGNORECASE)
_NOT_A_CLASS = re.compile(r"\.(txt|md|html|csv|tsv|jsonl?|texts|labels|gz|\d+)|", re.IGNORECASE)  # as a suffix
_UNLABELLED_FOLDER = "unsup"  # as in IMDB
_MOST_CLASS_FILES = 100
_MOST_BYTES = 4 * MOST_CHARACTERS  # a character takes four bytes at most


def read_folder(root: Path, name: str, request: ReadRequest, not_classes: Collection[Path]) -> Opened:
    """Open a folder. ``name`` is what the user calls ``root``, which may be a copy unpacked from an archive."""
    encoding = request.options.encoding
    entries = visible(root)
    folders = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if not entry.is_dir()]
    if not folders:
        if files and (table := _files_of_annotators(files, name, request)):
            return open_table(table, request)
        differ_in_suffix_only = len(files) > 1 and len({file.stem for file in files}) == 1
        if differ_in_suffix_only and not any(_NOT_A_CLASS.fullmatch(file.suffix) for file in files):
            return _read_class_files({file: file.suffix.removeprefix(".") for file in files}, name, encoding)
        if request.labelled and 1 < len(files) <= _MOST_CLASS_FILES and all(map(_is_named_for_a_class, files)):
            return _read_class_files({file: file.stem for file in files}, name, encoding)
        tables = [os.path.join(name, file.name) for file in files if _TABLE.fullmatch(file.name)]
        if len(tables) > len(files) / 2:
            raise NbmlmError(f"{name} holds tables, not texts. Name one, such as {tables[-1]}.")
    elif files:
        log.warning("%s: skipped %d files outside the subfolders, such as %s", name, len(files), files[0].name)
    if not request.labelled:
        return Opened("one document a file", _read_files(root, name, folders or [root], encoding))

    classes = [one for one in folders if one.name != _UNLABELLED_FOLDER and one.resolve() not in not_classes]
    if not classes:
        raise NbmlmError(
            f"{name} has no subfolders, so no labels. Make a subfolder or a file such as positive.txt for each class, "
            "or name a labelled file inside the folder."
        )
    if len(classes) > 1 and all(folder.name.lower() in SPLIT_WORDS for folder in classes):
        raise NbmlmError(f"{name} holds splits, not classes. Name one, such as {os.path.join(name, classes[-1].name)}.")
    notes = "".join(f", {folder.name}/ is not a class" for folder in folders if folder not in classes)
    return Opened(f"one subfolder a class, one document a file{notes}", _read_files(root, name, classes, encoding))


def _files_of_annotators(files: list[Path], name: str, request: ReadRequest) -> Table | None:
    """Join the files of doccano's export, which has one for each annotator. Return None if these are others."""
    tables = {}
    for file in files:
        if file.suffix not in (".csv", *JSON_SUFFIXES) or _is_named_for_a_split(file) or not file.is_file():
            return None
        with suppress(NbmlmError):  # then it is no table, and may still be a document
            text = TextFile.open(file, os.path.join(name, file.name), request.options.encoding)
            is_csv = file.suffix == ".csv" and any(map(str.strip, text.lines()))  # an idle annotator's is empty
            tables[file] = read_delimited(text, ",", request) if is_csv else read_json(text, request)
        if file not in tables or not all(map(Doccano.wrote, tables[file].head)):
            return None
    records = ((place, one | {"annotator": file.stem}) for file in tables for place, one in tables[file].records)
    return Table.of(name, f"the files of the annotators {listed(file.stem for file in files)}", records)


def _is_named_for_a_split(file: Path) -> bool:
    return not SPLIT_WORDS.isdisjoint(re.split(r"[\s._-]+", file.stem.lower()))


def _is_named_for_a_class(file: Path) -> bool:
    """Tell whether a file is like ``positive.txt``: no single document, no split, and with no labels of its own."""
    is_a_part = any(map(str.isdigit, file.stem)) or _is_named_for_a_split(file)
    is_of_a_pair = labels_beside(file) or file.stem.lower() in ("label", "labels")
    if file.suffix.lower() != ".txt" or is_a_part or is_of_a_pair or not file.is_file():
        return False
    with open(file, "rb") as content:
        start = content.read(_MOST_BYTES)
    return len(start.strip().splitlines()) > 1 and b"__label__" not in start


def _read_class_files(labels: dict[Path, str], name: str, encoding: str | None) -> Opened:
    files = [TextFile.open(path, os.path.join(name, path.name), encoding) for path in labels]
    encodings = {file.encoding: described(file.encoding, file.chunks()) for file in files}
    documents = chain.from_iterable(read_lines(file, labels[file.path], f"{file.path.name}:") for file in files)
    return Opened(f"{' and '.join(encodings.values())}, one file a class, one document a line", documents)


def _read_files(root: Path, name: str, folders: list[Path], asked: str | None) -> Iterator[Document]:
    """Yield a document for each file below ``folders``. Its path from ``root`` gives its id and its label."""
    encodings: Counter[str] = Counter()
    descriptions: dict[str, str] = {}  # of each encoding, from its first file that is not ASCII
    last_table = None
    for path in chain.from_iterable(map(files_below, folders)):
        relative = os.fsencode(path.removeprefix(os.path.join(root, "")))
        id_ = relative.decode(errors="backslashreplace").replace(os.sep, "/")  # spelled alike on every system
        place = os.path.join(name, id_)
        if not os.path.isfile(path):
            raise NbmlmError(f"{place} is not a plain file. Move it out of the folder.")
        if os.path.getsize(path) > _MOST_BYTES:
            raise too_long(place)
        content = Path(path).read_bytes()
        text, encoding = decoded(content, place, asked)
        encodings[encoding] += 1
        if not text.isascii() and encoding not in descriptions:
            descriptions[encoding] = described(encoding, [text])
            warn_if_utf8([content], place, encoding)
        if _TABLE.fullmatch(path):
            last_table = place
        yield Document(id_, text, id_.partition("/")[0], place)

    for encoding, count in encodings.items():
        log.info("%s: %s files in %s", name, f"{count:,}", descriptions.get(encoding, encoding))
    if last_table:
        log.warning("%s is read as one document. To read its rows, name that file", last_table)


def visible(folder: Path) -> list[Path]:
    """Return a folder's files and subfolders by name, less hidden files, READMEs and the like."""
    return [Path(entry.path) for entry in _visible_entries(folder)]


def files_below(folder: Path | str) -> Iterator[str]:
    """Yield the visible files at any depth, by name. They are strings, which cost less than Paths."""
    for entry in _visible_entries(folder):
        yield from files_below(entry.path) if entry.is_dir() else [entry.path]


def _visible_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if entry.is_dir() or not _NOTICE.fullmatch(entry.name)]
    return sorted((entry for entry in kept if not _CLUTTER.fullmatch(entry.name)), key=lambda entry: entry.name)
