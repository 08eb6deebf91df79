"""Reads folders. A folder holds one subfolder a class, one file a class, or one file a document."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, Document, Opened, ReadRequest, too_long
from nbmlm_fairseq.corpus.formats.encoding import (
    BYTE_ORDER_MARK,
    TextFile,
    choose_encoding,
    described,
    is_misnamed_utf8,
    warn_of_utf8,
)
from nbmlm_fairseq.corpus.formats.lines import labels_beside, read_lines
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_CLUTTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini|Icon\r", re.IGNORECASE)
_NOTICE = re.compile(r"(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)
_TABLE = re.compile(r".*\.(csv|tsv|jsonl|ndjson|parquet|xlsx)(\.(gz|bz2|xz))?", re.IGNORECASE)
_SPLIT_FOLDERS = {"train", "training", "test", "testing", "dev", "val", "valid", "validation"}
_FORMAT_SUFFIXES = {"", ".txt", ".md", ".html", ".csv", ".tsv", ".json", ".jsonl", ".texts", ".labels", ".gz"}
_UNLABELLED_FOLDER = "unsup"  # as in IMDB
_MOST_CLASS_FILES = 100
_BYTES_OF_TWO_LINES = 1 << 20
_MOST_BYTES = 4 * MOST_CHARACTERS  # a character takes four bytes at most


def read_folder(root: Path, name: str, request: ReadRequest, not_classes: Collection[Path]) -> Opened:
    """Open a folder. ``name`` is what the user calls ``root``, which may be a copy unpacked from an archive."""
    encoding = request.options.encoding
    entries = visible(root)
    subfolders = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if not entry.is_dir()]
    if not subfolders:
        if _are_class_files(files):
            return _read_class_files({file: file.suffix.removeprefix(".") for file in files}, name, encoding)
        if request.labelled and _are_named_for_classes(files):
            return _read_class_files({file: file.stem for file in files}, name, encoding)
        _refuse_tables(files, name)

    if not request.labelled:
        if subfolders:
            return Opened("one document a file", _read_files(root, name, subfolders, encoding, skipped=files))
        return Opened("one document a file", _read_files(root, name, [root], encoding, skipped=[]))

    classes = _class_folders(subfolders, name, not_classes)
    notes = ["one subfolder a class, one document a file"]
    notes += [f"{folder.name}/ is not a class" for folder in subfolders if folder not in classes]
    return Opened(", ".join(notes), _read_files(root, name, classes, encoding, skipped=files))


def _are_class_files(files: list[Path]) -> bool:
    """Tell whether the files differ only in suffixes that name classes, as ``reviews.pos`` and ``reviews.neg`` do."""
    if len(files) < 2 or len({file.stem for file in files}) > 1:
        return False
    suffixes = [file.suffix.lower() for file in files]
    return not any(suffix in _FORMAT_SUFFIXES or suffix.removeprefix(".").isdigit() for suffix in suffixes)


def _are_named_for_classes(files: list[Path]) -> bool:
    """Tell whether the files are like ``positive.txt`` and ``negative.txt``, and not documents or splits."""
    if not 2 <= len(files) <= _MOST_CLASS_FILES:
        return False
    for file in files:
        words = set(re.split(r"[\s._-]+", file.stem.lower()))
        is_numbered = any(map(str.isdigit, file.stem))
        if file.suffix.lower() != ".txt" or is_numbered or words & _SPLIT_FOLDERS or labels_beside(file):
            return False
    return all(map(_has_several_lines, files))


def _has_several_lines(file: Path) -> bool:
    if not file.is_file():
        return False
    with open(file, "rb") as content:
        return len(content.read(_BYTES_OF_TWO_LINES).strip().splitlines()) > 1


def _read_class_files(labels: dict[Path, str], name: str, encoding: str | None) -> Opened:
    files = [TextFile.open(path, os.path.join(name, path.name), encoding) for path in labels]
    one_for_each_encoding = {file.encoding: file for file in files}
    encodings = " and ".join(sorted(file.described_encoding() for file in one_for_each_encoding.values()))
    documents = chain.from_iterable(
        read_lines(file, label=labels[file.path], id_prefix=f"{file.path.name}:") for file in files
    )
    return Opened(f"{encodings}, one file a class, one document a line", documents)


def _refuse_tables(files: list[Path], name: str) -> None:
    """Refuse a folder that holds mostly tables, each of which would be read as one long document."""
    tables = [file for file in files if _TABLE.fullmatch(file.name)]
    if len(tables) > len(files) / 2:
        raise NbmlmError(f"{name} holds tables, not texts. Name one, such as {os.path.join(name, tables[-1].name)}.")


def _class_folders(subfolders: list[Path], name: str, not_classes: Collection[Path]) -> list[Path]:
    classes = [
        folder for folder in subfolders if folder.name != _UNLABELLED_FOLDER and folder.resolve() not in not_classes
    ]
    if not classes:
        raise NbmlmError(
            f"{name} has no subfolders, so no labels. Make a subfolder or a file such as positive.txt for each class, "
            "or name a labelled file inside the folder."
        )
    if len(classes) > 1 and all(folder.name.lower() in _SPLIT_FOLDERS for folder in classes):
        raise NbmlmError(f"{name} holds splits, not classes. Name one, such as {os.path.join(name, classes[-1].name)}.")
    return classes


def _read_files(
    root: Path, name: str, folders: list[Path], asked_encoding: str | None, skipped: list[Path]
) -> Iterator[Document]:
    """Yield a document for each file below ``folders``. Its id is its path from ``root``, and its label its top folder.

    At the end, the user is told of the files that were ``skipped``.
    """
    encodings: Counter[str] = Counter()
    descriptions: dict[str, str] = {}  # of each encoding, from its first file that is not ASCII
    misnamed = None
    last_table = None
    for path in chain.from_iterable(map(files_below, folders)):
        id_ = _id_of(path, root)
        place = os.path.join(name, id_)
        text, encoding = _read_whole(path, place, asked_encoding)
        encodings[encoding] += 1
        if not text.isascii() and encoding not in descriptions:
            descriptions[encoding] = described(encoding, [text])
        if asked_encoding and not misnamed and _is_misnamed_utf8(path, encoding):
            misnamed = place
        if _TABLE.fullmatch(path):
            last_table = place
        top_folder, _, _ = id_.partition("/")
        yield Document(id_, text, top_folder, place)

    if encodings:
        counts = [f"{count:,} files in {descriptions.get(one, one)}" for one, count in encodings.items()]
        log.info("%s: %s", name, ", ".join(counts))
    if misnamed and asked_encoding:
        warn_of_utf8(misnamed, asked_encoding)
    if last_table:
        log.warning("%s is read as one document. To read its rows, name that file", last_table)
    if skipped:
        log.warning("%s: skipped %d files outside the subfolders, such as %s", name, len(skipped), skipped[0].name)


def _is_misnamed_utf8(path: str, encoding: str) -> bool:
    return is_misnamed_utf8(lambda: [Path(path).read_bytes()], encoding)


def _id_of(path: str, root: Path) -> str:
    """Return a file's path from ``root``, spelled alike on every system. Bytes that are not UTF-8 are escaped."""
    relative = os.fsencode(path.removeprefix(os.path.join(root, "")))
    return relative.decode(errors="backslashreplace").replace(os.sep, "/")


def _read_whole(path: str, place: str, asked_encoding: str | None) -> tuple[str, str]:
    """Return the text of a file, and its encoding."""
    if not os.path.isfile(path):
        raise NbmlmError(f"{place} is not a plain file. Move it out of the folder.")
    if os.path.getsize(path) > _MOST_BYTES:
        raise too_long(place)
    with open(path, "rb") as file:
        content = file.read()
    encoding = choose_encoding(lambda: [content], place, asked_encoding)
    text = content.decode(encoding).removeprefix(BYTE_ORDER_MARK)
    return text.replace("\r\n", "\n").removesuffix("\n"), encoding


def visible(folder: Path) -> list[Path]:
    """Return a folder's files and subfolders by name, less hidden files, READMEs and the like."""
    return [Path(entry.path) for entry in _visible_entries(folder)]


def files_below(folder: Path | str) -> Iterator[str]:
    """Yield the visible files at any depth, by name. They are strings, which cost less than Paths."""
    for entry in _visible_entries(folder):
        if entry.is_dir():
            yield from files_below(entry.path)
        else:
            yield entry.path


def _visible_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(filter(_is_visible, entries), key=lambda entry: entry.name)


def _is_visible(entry: os.DirEntry[str]) -> bool:
    if _NOTICE.fullmatch(entry.name):
        return entry.is_dir()  # a class may be called "license"
    return not _CLUTTER.fullmatch(entry.name)
