"""The one way in for users' files: tells the format, reads it, and says what it read."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import shutil
import sys
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from nbmlm_fairseq.corpus.documents import ColumnNames, Document, Opened, ReadOptions, ReadRequest, digest, quoted
from nbmlm_fairseq.corpus.formats.archives import is_archive, unpack
from nbmlm_fairseq.corpus.formats.delimited import read_delimited
from nbmlm_fairseq.corpus.formats.dialects import is_table
from nbmlm_fairseq.corpus.formats.encoding import COMPRESSED_SUFFIXES, TextFile
from nbmlm_fairseq.corpus.formats.folders import files_below, read_folder
from nbmlm_fairseq.corpus.formats.lines import is_fasttext, read_fasttext, read_lines, read_pair
from nbmlm_fairseq.corpus.formats.records import read_json
from nbmlm_fairseq.corpus.formats.rows import head_of
from nbmlm_fairseq.corpus.formats.sheets import is_parquet, is_workbook, read_parquet, read_workbook
from nbmlm_fairseq.corpus.labels import clean_label, show_counts
from nbmlm_fairseq.corpus.limits import MOST_CHARACTERS, too_long
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
_JSON_START = re.compile(r'\s*(\[\s*\{\s*|\{\s+)"[^"\n]*"\s*:')  # of an array, or of an indented object


def locate(source: str | Path) -> Path:
    """The path of a source. A ``.texts``/``.labels`` pair goes by either file or by their stem.

    For a path that leads on into an archive, this is the archive's.
    """
    path = Path(source)
    for candidate in (path.with_suffix(".texts") if path.suffix == ".labels" else path, Path(f"{path}.texts")):
        if candidate.exists() or str(source) == STANDARD_INPUT:
            return candidate
    if archive := next((parent for parent in path.parents if parent.is_file() and is_archive(parent)), None):
        return archive
    missing = path.with_suffix(".texts") if path.exists() else path
    is_text = " " in str(source) and os.sep not in str(source) and not path.suffix[1:].isalnum()
    advice = "To give a text itself, pipe it to the source -" if is_text else "Check the path"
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
    on_skip: Callable[[str], object] = lambda _: None,
    on_open: Callable[[ColumnNames], object] = lambda _: None,
) -> Iterator[Document]:
    """Streams the documents of a source in order. Each has a label if ``labelled``, and none otherwise."""
    options = ReadRequest(
        **vars(options), trained=train_columns or ColumnNames(), labels_only=labels_only, lenient=lenient
    )
    with ExitStack() as stack:
        opener = _opener(source, options, labelled, not_classes, stack)
        how, documents, columns = opener()
        log.info("%s: %s", source, how)
        on_open(columns)

        labels: Counter[str] = Counter()
        ids = array("Q")
        total = empty = skipped = 0
        for document in documents:
            label = None
            if len(document.text) > MOST_CHARACTERS:
                raise too_long(document.place)
            if labelled:
                label = clean_label(document.label or "")
                if not label and options.skip_unlabeled:
                    skipped += 1
                    on_skip(document.id)
                    continue
                if not label:
                    raise NbmlmError(f"{document.place}: no label. Add one, or pass --skip-unlabeled to leave it out.")
                labels[label] += 1
            if options.id_column:
                ids.append(digest(document.id))
            total += 1
            empty += not (labels_only or document.text.strip())
            yield document._replace(label=label)

        if not total:
            raise NbmlmError(f"{source} holds no documents. Check that it is the right file.")
        _refuse_repeated_ids(ids, opener)
    if skipped:
        log.warning("%s: left out %s rows that have no label", source, f"{skipped:,}")
    counts = f" ({show_counts(labels)})" if labelled else ""
    log.info("%s: %s documents%s%s", source, f"{total:,}", counts, f", {empty:,} of them empty" if empty else "")


def source_digest(source: str | Path) -> str:
    """Tells whether a source has changed: by a file's first gigabyte and size, or by a folder's names and sizes."""
    path, hashed = locate(source), hashlib.blake2b(digest_size=16)
    if path.is_dir():
        for file in files_below(path):
            hashed.update(os.fsencode(f"{os.path.relpath(file, path)} {os.path.getsize(file)}\n"))
        return hashed.hexdigest()
    if not path.is_file():
        raise NbmlmError(f"{source} can be read only once, and this command may be resumed. Save it to a file.")
    labels = path.with_suffix(".labels")
    for one in [path, *[labels] * (path.suffix == ".texts" and labels.is_file())]:
        with open(one, "rb") as content:
            for block in islice(iter(partial(content.read, 1 << 20), b""), 1024):
                hashed.update(block)
    return f"{hashed.hexdigest()} {path.stat().st_size} {os.path.relpath(source, path) if is_archive(path) else ''}"


def _opener(
    source: str | Path, options: ReadRequest, labelled: bool, not_classes: Collection[str | Path], stack: ExitStack
) -> Callable[[], Opened]:
    found, name = locate(source), "standard input" if str(source) == STANDARD_INPUT else str(source)
    path = found if found.is_dir() else _rereadable(found, stack)
    if path.is_file() and is_archive(path):
        inside = Path(source).relative_to(found) if found in Path(source).parents else Path()
        path = unpack(path, inside, Path(stack.enter_context(tempfile.TemporaryDirectory())), name)
        not_classes = [path / Path(other).name for other in not_classes if Path(other).parent == Path(source)]
    elif path == found:
        name = str(found)
    if path.is_dir():
        return partial(read_folder, path, name, options, labelled, {Path(other).resolve() for other in not_classes})
    return partial(_read_file, path, name, options, labelled)


def _rereadable(path: Path, stack: ExitStack) -> Path:
    """Formats and encodings are checked before they are read, so a pipe is first copied to disk."""
    standard_input = str(path) == STANDARD_INPUT
    if path.is_file() and not standard_input:
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "piped"
    with open(copy, "wb") as target, nullcontext(sys.stdin.buffer) if standard_input else open(path, "rb") as pipe:
        shutil.copyfileobj(pipe, target)
    return copy


def _read_file(path: Path, name: str, options: ReadRequest, labelled: bool) -> Opened:
    if is_parquet(path):
        return read_parquet(path, name, options, labelled)
    if is_workbook(path):
        return read_workbook(path, name, options, labelled)
    file = TextFile.open(path, name, options.encoding)
    opened = _read_text(file, options, labelled)
    guess = " (a guess; see --encoding)" if file.encoding == "windows-1252" and not options.encoding else ""
    return opened._replace(how=f"{file.encoding}{guess}, {opened.how}")


def _read_text(file: TextFile, options: ReadRequest, labelled: bool) -> Opened:
    path = file.path
    suffix = (path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path).suffix.lower()
    if suffix == ".texts" and labelled:
        labels = path.with_name(".labels".join(path.name.rsplit(".texts", 1)))
        if not labels.is_file():
            raise NbmlmError(f"{labels}: no such file. It should hold one label for each line of {file.name}.")
        pair = read_pair(file, TextFile.open(labels, str(labels), options.encoding), options.skip_unlabeled)
        return Opened(f"one document a line, labels from {labels.name}", pair)

    if suffix in (".json", ".jsonl", ".ndjson") or (suffix != ".texts" and _JSON_START.match(next(file.blocks()))):
        return read_json(file, options, labelled)
    head = [line.strip("\n ") for line in head_of(file.lines()) if line.strip()]
    if head and all(line.startswith('{"') for line in head):
        return read_json(file, options, labelled)
    as_table = suffix in (".csv", ".tsv", ".tab") or options.text_columns or options.label_column or options.id_column
    if not as_table and suffix != ".texts" and is_fasttext(head) and not is_table(head[:1], options):
        return Opened("fastText's lines", read_fasttext(file, labelled))
    if suffix == ".csv":
        return read_delimited(file, ",", options, labelled)
    tabbed = suffix != ".texts" and bool(head) and all("\t" in line for line in head)
    if suffix in (".tsv", ".tab") or tabbed or labelled or (suffix != ".texts" and is_table(head, options)):
        return read_delimited(file, "\t", options, labelled)
    return Opened("one document a line", read_lines(file))


def _refuse_repeated_ids(ids: array[int], reopen: Callable[[], Opened]) -> None:
    values, counts = np.unique(ids, return_counts=True)
    repeated, seen = set(values[counts > 1].tolist()), set()
    for document in reopen().documents if repeated else ():
        if (value := digest(document.id)) in seen:
            raise NbmlmError(f"{document.place}: the id {quoted(document.id)} is repeated. Choose another --id-column.")
        seen |= {value} & repeated
