"""The one way in for users' files. It finds a source, checks its documents, and tells the user what it read."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.documents import (
    MOST_CHARACTERS,
    Document,
    Gap,
    Opened,
    ReadOptions,
    ReadRequest,
    digest,
    listed,
    quoted,
    too_long,
)
from nbmlm_fairseq.corpus.formats.archives import Unpacker, is_archive
from nbmlm_fairseq.corpus.formats.detection import JSON_SUFFIXES, format_suffix, read_file
from nbmlm_fairseq.corpus.formats.folders import files_below, read_folder
from nbmlm_fairseq.corpus.formats.lines import labels_beside
from nbmlm_fairseq.corpus.label_sets import with_label_sets
from nbmlm_fairseq.corpus.labels import SEVERAL_LABELS_ADVICE, clean_label, show_counts
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
_MEGABYTE = 1 << 20
_DIGESTED_MEGABYTES = 1024


def locate(source: str | Path) -> Path:
    """Return the file or folder that a source names, or refuse a source that does not exist.

    A ``.texts``/``.labels`` pair goes by either file or by their common stem, and the ``.texts`` file is returned.
    For a path that leads on into an archive or a JSON file, that file is returned.
    """
    given = Path(source)
    if str(source) == STANDARD_INPUT:
        return given
    path = given.with_suffix(".texts") if given.suffix == ".labels" else given
    for candidate in (path, Path(f"{given}.texts")):
        if candidate.exists():
            return candidate
    for parent in given.parents:
        if parent.is_file() and (is_archive(parent) or format_suffix(parent) in JSON_SUFFIXES):
            return parent

    missing = path if given.exists() else given  # a file of labels may be there without its texts
    has_extension = given.suffix.removeprefix(".").isalnum()
    looks_like_a_sentence = " " in str(source) and os.sep not in str(source) and not has_extension
    advice = "To give a text itself, pipe it to the source -" if looks_like_a_sentence else "Check the path"
    raise NbmlmError(f"{missing}: no such file or folder. {advice}.")


def read(source: str | Path, options: ReadOptions, **wants: Any) -> Iterator[Document]:
    """Yield the documents of a source in order. ``wants`` are the fields of ``ReadRequest``, such as ``labelled``."""
    with Unpacker([source]) as unpacker:
        yield from open_source(source, ReadRequest(options=options, **wants), unpacker).documents


def open_source(source: str | Path, request: ReadRequest, unpacker: Unpacker, piped: Path | None = None) -> Opened:
    """Open a source, whose documents last as long as the ``unpacker``. ``piped`` holds all that a pipe has given."""
    open_again = _opener(source, request, unpacker, piped)
    opened = open_again()
    if request.needs_groups and not opened.has_groups:
        raise NbmlmError(
            f"{source} is not a table with a column for --group-column ({opened.description}). Give a table, such as "
            "CSV or JSON Lines, or leave the flag out."
        )
    log.info("%s: %s", source, opened.description)
    return opened._replace(documents=_checked(opened, str(source), request, open_again))


def _checked(opened: Opened, source: str, request: ReadRequest, open_again: Callable[[], Opened]) -> Iterator[Document]:
    """Yield the documents that are not left out. Each has its label, or its labels, only if those are wanted."""
    has_label_sets = request.labelled and request.options.multi_label
    tally = _Tally(source, request)
    id_digests = array("Q")
    for document in with_label_sets(opened.documents, source) if has_label_sets else opened.documents:
        if len(document.text) > MOST_CHARACTERS:
            raise too_long(document.place)
        document = _with_label(document, request) if request.labelled else document._replace(label=None, labels=None)
        tally.count(document)
        if document.gap is None:
            if request.options.id_column:
                id_digests.append(digest(document.id))
            yield document
        elif request.on_skip:
            request.on_skip(document)
    tally.check(opened.columns.marks if has_label_sets else None)
    _refuse_repeated_ids(id_digests, open_again)
    tally.report()


def _with_label(document: Document, request: ReadRequest) -> Document:
    """Return the document with a clean label, or with the gap for which it is left out. Or refuse it."""
    options = request.options
    if document.labels is not None and not options.multi_label:
        if (count := len(set(document.labels))) > 1:
            raise NbmlmError(f"{document.place}: {count} labels. {SEVERAL_LABELS_ADVICE}.")
        document = document._replace(label="".join(document.labels[:1]), labels=None)
    label = clean_label(document.label or "")
    if document.gap is None:
        if label or document.labels is not None:
            return document._replace(label=label or None)
        if options.multi_label and (options.empty_means_none or not options.skip_unlabeled):
            return document._replace(label=None, labels=())
    gap = document.gap or Gap.EMPTY
    if gap.is_always_left_out or options.skip_unlabeled:
        return document._replace(label=None, labels=None, gap=gap)
    advice = "Add one, or pass --skip-unlabeled to leave it out"
    if request.partly_labeled is not None:
        advice = (
            "Pass --partly-labeled to learn from such rows as unlabelled texts, or --skip-unlabeled to leave them out"
        )
    if gap is Gap.UNCLEAR:
        advice += ". If no label applies to them, pass --empty-means-none"
    raise NbmlmError(f"{document.place}: {gap.value}. {advice}.")


class _Tally:
    """Counts what was read from one source."""

    def __init__(self, source: str, request: ReadRequest) -> None:
        self._source = source
        self._request = request
        self._gaps: Counter[Gap] = Counter()
        self._labels: Counter[str] = Counter()
        self._by_number_of_labels: Counter[int] = Counter()
        self._empty = 0

    def count(self, document: Document) -> None:
        if document.gap:
            self._gaps[document.gap if document.gap.is_always_left_out else Gap.EMPTY] += 1
            return
        self._labels.update(document.all_labels)
        self._by_number_of_labels[len(document.all_labels)] += 1
        if not self._request.labels_only and not document.text.strip():
            self._empty += 1

    def check(self, mark_columns: Collection[str] | None) -> None:
        """Refuse an empty source. Under --multi-label, point out signs that the labels were not read as meant."""
        is_all_unlabeled = self._request.partly_labeled and self._gaps[Gap.EMPTY]  # that suffices with --classes
        if not (self._by_number_of_labels or is_all_unlabeled):
            what = "labelled documents" if self._gaps else "documents"
            raise NbmlmError(f"{self._source} holds no {what}. Check that it is the right file.")
        if mark_columns is None:
            return
        if not self._labels:
            raise NbmlmError(f"No document of {self._source} has a label. Check --label-column.")
        if unused := [name for name in mark_columns if clean_label(name) not in self._labels]:
            why = "A model cannot give a label that its train split lacks"
            log.warning("%s: no document has the label %s. %s", self._source, listed(unused), why)
        if max(self._by_number_of_labels) < 2 and not mark_columns:
            advice = "Cells are split at commas, semicolons and bars. If each label has a column, repeat --label-column"
            log.warning("%s: no document has two labels. %s", self._source, advice)

    def report(self) -> None:
        summary = f"{self._by_number_of_labels.total():,} documents"
        if self._labels:
            summary += f" ({show_counts(self._labels)})"
        if self._labels and self._by_number_of_labels[0]:
            summary += f", {self._by_number_of_labels[0]:,} to which no label applies"
        if self._empty:
            summary += f", {self._empty:,} of them empty"
        if self._request.partly_labeled:
            summary += f", and {self._gaps.pop(Gap.EMPTY, 0):,} more without a label"
        for gap, count in self._gaps.items():
            what = "rows that have no label" if gap is Gap.EMPTY else gap.value
            log.warning("%s: left out %s %s", self._source, f"{count:,}", what)
        log.info("%s: %s", self._source, summary)


def source_digest(source: str | Path) -> str:
    """Return a string that changes with a file's size or first gigabyte, or the names and sizes of a folder's files."""
    path = locate(source)
    hashed = hashlib.blake2b(digest_size=16)
    if path.is_dir():
        for file in files_below(path):
            hashed.update(os.fsencode(f"{os.path.relpath(file, path)} {os.path.getsize(file)}\n"))
        return hashed.hexdigest()
    if not path.is_file():
        raise NbmlmError(f"{source} can be read only once, and this command may be resumed. Save it to a file.")
    for one in filter(None, [path, labels_beside(path)]):
        with open(one, "rb") as content:
            for megabyte in islice(iter(partial(content.read, _MEGABYTE), b""), _DIGESTED_MEGABYTES):
                hashed.update(megabyte)
    inside = os.path.relpath(source, path) if is_archive(path) or path in Path(source).parents else ""
    return f"{hashed.hexdigest()} {path.stat().st_size} {inside}"


def _opener(source: str | Path, request: ReadRequest, unpacker: Unpacker, piped: Path | None) -> Callable[[], Opened]:
    """Return a function that opens the source, as often as it is called. An archive or a pipe is copied out now."""
    given = Path(source)
    found = locate(source)
    name = "standard input" if str(source) == STANDARD_INPUT else str(source)
    path = piped or found
    is_pipe = not path.is_dir() and (str(path) == STANDARD_INPUT or not path.is_file())
    if is_pipe:  # its format and encoding are checked before it is read, which takes several passes
        path = unpacker.new_folder() / "piped"
        pipe = nullcontext(sys.stdin.buffer) if str(found) == STANDARD_INPUT else open(found, "rb")  # noqa: SIM115
        with pipe as content, open(path, "wb") as copy:
            shutil.copyfileobj(content, copy)

    not_classes = [Path(other) for other in request.not_classes]
    if path.is_file() and is_archive(path):
        path = unpacker.unpacked(path, given, name)
        not_classes = [path / other.name for other in not_classes if other.parent == given]
    elif found in given.parents:
        request = replace(request, inside=given.relative_to(found).parts)
    elif path == found:
        name = str(found)  # of a pair, messages name the file of texts

    if path.is_dir():
        return partial(read_folder, path, name, request, {other.resolve() for other in not_classes})
    return partial(read_file, path, name, request)


def _refuse_repeated_ids(id_digests: array[int], open_again: Callable[[], Opened]) -> None:
    """Refuse the first id that comes again. Only digests were kept, so finding its place takes a second reading."""
    values, counts = np.unique(id_digests, return_counts=True)
    repeated = set(values[counts > 1].tolist())
    seen = set()
    for document in open_again().documents if repeated else ():
        if document.id in seen:
            raise NbmlmError(f"{document.place}: the id {quoted(document.id)} is repeated. Choose another --id-column.")
        if digest(document.id) in repeated:
            seen.add(document.id)
