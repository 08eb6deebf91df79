"""Folders: one subfolder a class, a file a document, or a file a class."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

from nbmlm_fairseq.corpus.documents import Document, Opened, ReadRequest
from nbmlm_fairseq.corpus.formats.encoding import TextFile, choose_encoding
from nbmlm_fairseq.corpus.formats.lines import read_lines
from nbmlm_fairseq.corpus.limits import MOST_CHARACTERS, too_long
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_CLUTTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini|Icon\r", re.IGNORECASE)
_NOTICE = re.compile(r"(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)  # as a file; a folder of that name is a class
_TABLE = re.compile(r".*\.(csv|tsv|jsonl|ndjson|parquet|xlsx)(\.(gz|bz2|xz))?", re.IGNORECASE)
_SPLITS = {"train", "training", "test", "testing", "dev", "val", "valid", "validation"}
_FORMATS = {"", ".txt", ".md", ".html", ".csv", ".tsv", ".json", ".jsonl", ".texts", ".labels", ".gz"}


def read_folder(root: Path, name: str, options: ReadRequest, labelled: bool, not_classes: Collection[Path]) -> Opened:
    """``name`` is what the user calls ``root``, which may be an unpacked copy."""
    entries = visible(root)
    folders = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if not entry.is_dir()]
    if not folders and _one_file_a_class(files):
        opened = [TextFile.open(file, os.path.join(name, file.name), options.encoding) for file in files]
        encodings = " and ".join(sorted({file.encoding for file in opened}))
        documents = (read_lines(file, file.path.suffix[1:], f"{file.path.name}:") for file in opened)
        return Opened(f"{encodings}, one file a class, one document a line", chain.from_iterable(documents))
    if not folders and 2 * len(tables := [file for file in files if _TABLE.fullmatch(file.name)]) > len(files):
        raise NbmlmError(f"{name} holds tables, not texts. Name one, such as {os.path.join(name, tables[-1].name)}.")
    if not labelled:
        return Opened(
            "one document a file", _read_files(root, name, folders or [root], options, files if folders else [])
        )

    classes = [folder for folder in folders if folder.name != "unsup" and folder.resolve() not in not_classes]
    if not classes:
        raise NbmlmError(f"{name} has no subfolders, so no labels. Make one a class, or name a file inside it.")
    if len(classes) > 1 and all(folder.name.lower() in _SPLITS for folder in classes):
        raise NbmlmError(f"{name} holds splits, not classes. Name one, such as {os.path.join(name, classes[-1].name)}.")
    notes = ["one subfolder a class, one document a file"]
    notes += [f"{folder.name}/ is not a class" for folder in folders if folder not in classes]
    return Opened(", ".join(notes), _read_files(root, name, classes, options, files))


def visible(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder)]


def _one_file_a_class(files: list[Path]) -> bool:
    """As in ``rt-polarity.pos`` and ``rt-polarity.neg``."""
    suffixes = {file.suffix.lower() for file in files}
    named = not suffixes & _FORMATS and not any(suffix[1:].isdigit() for suffix in suffixes)
    return len(files) > 1 and len({file.stem for file in files}) == 1 and named


def _read_files(
    root: Path, name: str, folders: list[Path], options: ReadRequest, loose: list[Path]
) -> Iterator[Document]:
    encodings: Counter[str] = Counter()
    table = None
    for folder in folders:
        for path in files_below(folder):
            id_ = os.fsencode(os.path.relpath(path, root)).decode(errors="backslashreplace").replace(os.sep, "/")
            place = os.path.join(name, id_)
            if not os.path.isfile(path):
                raise NbmlmError(f"{place} is not a plain file. Move it out of the folder.")
            if os.path.getsize(path) > 4 * MOST_CHARACTERS:
                raise too_long(place)
            with open(path, "rb") as file:
                blocks = [file.read()]
            encoding = choose_encoding(blocks.copy, place, options.encoding)
            encodings[encoding] += 1
            table = place if _TABLE.fullmatch(path) else table
            text = blocks[0].decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n")
            yield Document(id_, text, id_.partition("/")[0], place)
    if encodings:
        log.info("%s: %s", name, ", ".join(f"{count:,} files in {kind}" for kind, count in encodings.items()))
    if table:
        log.warning("%s is read as one document. To read its rows, name that file", table)
    if loose:
        log.warning("%s: skipped %d files outside the subfolders, such as %s", name, len(loose), loose[0].name)


def files_below(folder: Path | str) -> Iterator[str]:
    for entry in _entries(folder):
        if entry.is_dir():
            yield from files_below(entry.path)
        else:
            yield entry.path


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = (entry for entry in entries if not _CLUTTER.fullmatch(entry.name))
        return sorted((e for e in shown if not _NOTICE.fullmatch(e.name) or e.is_dir()), key=lambda e: e.name)
