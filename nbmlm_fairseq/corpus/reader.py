"""The one way in for users' files. It finds a source, checks its documents, and tells the user what it read."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import sys
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.corpus.documents import (
    MOST_CHARACTERS,
    ColumnNames,
    Document,
    Opened,
    ReadOptions,
    ReadRequest,
    digest,
    quoted,
    too_long,
)
from nbmlm_fairseq.corpus.formats.archives import Unpacker, is_archive
from nbmlm_fairseq.corpus.formats.detection import is_named_as_json, read_file
from nbmlm_fairseq.corpus.formats.folders import files_below, read_folder
from nbmlm_fairseq.corpus.formats.lines import labels_beside
from nbmlm_fairseq.corpus.label_sets import with_label_sets
from nbmlm_fairseq.corpus.labels import clean_label, show_counts
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
_MEGABYTE = 1 << 20
_DIGESTED_MEGABYTES = 1024


class MissingLabel(NamedTuple):
    advice: str  # where such a row is refused
    is_wanted: bool = False  # the caller takes the skipped rows as unlabelled texts


REFUSE_OR_SKIP = MissingLabel("Add one, or pass --skip-unlabeled to leave it out")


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
        if parent.is_file() and (is_archive(parent) or is_named_as_json(parent)):
            return parent

    missing = path if given.exists() else given  # a file of labels may be there without its texts
    has_extension = given.suffix.removeprefix(".").isalnum()
    looks_like_a_sentence = " " in str(source) and os.sep not in str(source) and not has_extension
    advice = "To give a text itself, pipe it to the source -" if looks_like_a_sentence else "Check the path"
    raise NbmlmError(f"{missing}: no such file or folder. {advice}.")


def read(
    source: str | Path,
    options: ReadOptions,
    *,
    labelled: bool,
    labels_only: bool = False,
    lenient: bool = False,
    train_columns: ColumnNames | None = None,
    not_classes: Collection[str | Path] = (),
    unpacker: Unpacker | None = None,
    keep_cells: bool = False,
    needs_groups: bool = False,
    piped: Path | None = None,
    missing_label: MissingLabel = REFUSE_OR_SKIP,
    on_skip: Callable[[Document], object] = lambda _: None,
    on_open: Callable[[ColumnNames], object] = lambda _: None,
) -> Iterator[Document]:
    """Yield the documents of a source in order. Each has its label, or its labels, only if ``labelled``.

    ``ReadRequest`` explains ``labels_only``, ``lenient``, ``train_columns``, ``keep_cells`` and ``needs_groups``.

    Args:
        not_classes: Subfolders that are not to be taken for classes.
        unpacker: A command with several sources gives one for all, as they may lead into the same archive.
        piped: A file with all that the source, which is a pipe, has given.
        missing_label: What to say of rows that have no label.
        on_skip: Is called with each row that ``--skip-unlabeled`` leaves out, and each that is marked as rejected.
        on_open: Is called with the columns that were chosen, before the first document.
    """
    request = ReadRequest(
        options=options,
        labelled=labelled,
        labels_only=labels_only,
        lenient=lenient,
        train_columns=train_columns or ColumnNames(),
        keep_cells=keep_cells,
        needs_groups=needs_groups,
    )
    tally = _Tally()
    id_digests = array("Q")
    with ExitStack() as temporary_folders:
        unpacker = unpacker or temporary_folders.enter_context(Unpacker([source]))
        open_source = _opener(source, request, not_classes, unpacker, temporary_folders, piped)
        opened = open_source()
        if needs_groups and not opened.has_groups:
            raise NbmlmError(
                f"{source} is not a table with a column for --group-column ({opened.description}). Give a table, "
                "such as CSV or JSON Lines, or leave the flag out."
            )
        log.info("%s: %s", source, opened.description)
        on_open(opened.columns)

        documents = opened.documents
        if labelled and options.multi_label:
            documents = with_label_sets(documents, str(source))
        for document in documents:
            if len(document.text) > MOST_CHARACTERS:
                raise too_long(document.place)
            bare = document._replace(label=None, labels=None)
            label = clean_label(document.label or "")
            has_empty_cell = labelled and not label and document.labels is None
            if document.is_rejected or (has_empty_cell and options.skip_unlabeled):
                tally.count_left_out(document)
                on_skip(bare)
                continue
            if not labelled:
                document = bare
            elif options.multi_label:
                document = bare._replace(labels=document.labels or ())
            elif label:
                document = bare._replace(label=label)
            else:
                raise NbmlmError(f"{document.place}: no label. {missing_label.advice}.")
            if options.id_column:
                id_digests.append(digest(document.id))
            tally.count(document, labels_only)
            yield document

        if tally.documents == 0:
            what = "labelled documents" if tally.skipped or tally.rejected else "documents"
            raise NbmlmError(f"{source} holds no {what}. Check that it is the right file.")
        if labelled and options.multi_label:
            tally.check_label_sets(source, opened.columns.marks)
        _refuse_repeated_ids(id_digests, open_source)
    tally.report(source, missing_label)


@dataclass
class _Tally:
    """Counts what was read from one source."""

    documents: int = 0
    empty: int = 0
    skipped: int = 0
    rejected: int = 0
    with_no_label: int = 0  # under --multi-label
    with_several_labels: int = 0
    labels: Counter[str] = field(default_factory=Counter)

    def count(self, document: Document, labels_only: bool) -> None:
        self.documents += 1
        if not labels_only and not document.text.strip():
            self.empty += 1
        self.labels.update(document.all_labels)
        if document.labels == ():
            self.with_no_label += 1
        if len(document.all_labels) > 1:
            self.with_several_labels += 1

    def check_label_sets(self, source: str | Path, mark_columns: Collection[str]) -> None:
        """Point out what suggests that the labels were not read as they were meant."""
        if not self.labels:
            raise NbmlmError(f"No document of {source} has a label. Check --label-column.")
        if unused := [quoted(name) for name in mark_columns if clean_label(name) not in self.labels]:
            log.warning(
                "%s: no document has the label %s. A model cannot give a label that its train split lacks",
                source,
                " or ".join(unused),
            )
        if not self.with_several_labels and not mark_columns:
            log.warning(
                "%s: no document has two labels. Cells are split at commas, semicolons and bars. If each label has a "
                "column, repeat --label-column",
                source,
            )

    def count_left_out(self, document: Document) -> None:
        if document.is_rejected:
            self.rejected += 1
        else:
            self.skipped += 1

    def report(self, source: str | Path, missing_label: MissingLabel) -> None:
        if self.skipped and not missing_label.is_wanted:
            log.warning("%s: left out %s rows that have no label", source, f"{self.skipped:,}")
        if self.rejected:
            log.warning(
                "%s: left out %s rows that are marked as rejected, skipped or cancelled", source, f"{self.rejected:,}"
            )
        summary = f"{self.documents:,} documents"
        if self.labels:
            summary += f" ({show_counts(self.labels)})"
        if self.with_no_label:
            summary += f", {self.with_no_label:,} to which no label applies"
        if self.empty:
            summary += f", {self.empty:,} of them empty"
        if missing_label.is_wanted:
            summary += f", and {self.skipped:,} more without a label"
        log.info("%s: %s", source, summary)


def source_digest(source: str | Path) -> str:
    """Return a string that changes when the source does.

    It covers a file's size and first gigabyte, or the names and sizes of a folder's files.
    """
    path = locate(source)
    hashed = hashlib.blake2b(digest_size=16)
    if path.is_dir():
        for file in files_below(path):
            hashed.update(os.fsencode(f"{os.path.relpath(file, path)} {os.path.getsize(file)}\n"))
        return hashed.hexdigest()
    if not path.is_file():
        raise NbmlmError(f"{source} can be read only once, and this command may be resumed. Save it to a file.")

    files = [path]
    if path.suffix == ".texts" and path.with_suffix(".labels").is_file():
        files.append(path.with_suffix(".labels"))
    if labels := labels_beside(path):
        files.append(labels)
    for one in files:
        with open(one, "rb") as content:
            megabytes = iter(partial(content.read, _MEGABYTE), b"")
            for megabyte in islice(megabytes, _DIGESTED_MEGABYTES):
                hashed.update(megabyte)
    inside = os.path.relpath(source, path) if is_archive(path) or path in Path(source).parents else ""
    return f"{hashed.hexdigest()} {path.stat().st_size} {inside}"


def _opener(
    source: str | Path,
    request: ReadRequest,
    not_classes: Collection[str | Path],
    unpacker: Unpacker,
    temporary_folders: ExitStack,
    piped: Path | None,
) -> Callable[[], Opened]:
    """Return a function that opens the source, as often as it is called.

    An archive is unpacked now. A pipe is copied now, into a folder that lasts as long as ``temporary_folders``.
    """
    given = Path(source)
    found = locate(source)
    name = "standard input" if str(source) == STANDARD_INPUT else str(source)
    path = piped or found
    if _is_pipe(path):  # its format and encoding are checked before it is read, which takes several passes
        path = Path(temporary_folders.enter_context(tempfile.TemporaryDirectory()), "piped")
        _copy_pipe(found, path)

    if path.is_file() and is_archive(path):
        path = unpacker.unpacked(path, given, name)
        not_classes = [path / other.name for other in map(Path, not_classes) if other.parent == given]
    elif found in given.parents:
        request = replace(request, inside=given.relative_to(found).parts)
    elif path == found:
        name = str(found)  # of a pair, messages name the file of texts

    if path.is_dir():
        return partial(read_folder, path, name, request, {Path(other).resolve() for other in not_classes})
    return partial(read_file, path, name, request)


def _is_pipe(path: Path) -> bool:
    return not path.is_dir() and (str(path) == STANDARD_INPUT or not path.is_file())


def _copy_pipe(pipe: Path, copy: Path) -> None:
    with open(copy, "wb") as target:
        if str(pipe) == STANDARD_INPUT:
            shutil.copyfileobj(sys.stdin.buffer, target)
        else:
            with open(pipe, "rb") as content:
                shutil.copyfileobj(content, target)


def _refuse_repeated_ids(id_digests: array[int], open_source: Callable[[], Opened]) -> None:
    """Refuse the first id that comes again. Only digests were kept, so finding its place takes a second reading."""
    values, counts = np.unique(id_digests, return_counts=True)
    repeated = set(values[counts > 1].tolist())
    if not repeated:
        return
    seen = set()
    for document in open_source().documents:
        id_digest = digest(document.id)
        if id_digest in seen:
            raise NbmlmError(f"{document.place}: the id {quoted(document.id)} is repeated. Choose another --id-column.")
        if id_digest in repeated:
            seen.add(id_digest)
