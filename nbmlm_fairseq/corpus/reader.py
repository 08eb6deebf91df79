"""The one way in for users' files: tells the format, reads it, and says what it read."""

from __future__ import annotations

import logging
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

from nbmlm_fairseq.corpus.delimited import HEAD, read_delimited, starts_with_header
from nbmlm_fairseq.corpus.documents import Document, ReadOptions, digest, quoted
from nbmlm_fairseq.corpus.encoding import COMPRESSED_SUFFIXES, TextFile
from nbmlm_fairseq.corpus.folders import read_folder
from nbmlm_fairseq.corpus.jsonlines import read_json
from nbmlm_fairseq.corpus.labels import clean_label, show_counts
from nbmlm_fairseq.corpus.lines import read_lines, read_pair
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
Opened = tuple[str, Iterator[Document]]  # how the source is being read, and its documents


def locate(source: str | Path) -> Path:
    """The path of a source. A ``.texts``/``.labels`` pair goes by either file or by their stem."""
    path = Path(source)
    for candidate in (path.with_suffix(".texts") if path.suffix == ".labels" else path, Path(f"{path}.texts")):
        if candidate.exists() or str(source) == STANDARD_INPUT:
            return candidate
    missing = path.with_suffix(".texts") if path.exists() else path
    raise NbmlmError(f"{missing}: no such file or folder. Check the path.")


def read(
    source: str | Path, options: ReadOptions, *, labelled: bool, not_classes: Collection[str | Path] = ()
) -> Iterator[Document]:
    """Streams the documents of a source in order. Each has a label if ``labelled``, and none otherwise."""
    path = locate(source)
    with ExitStack() as stack:
        if path.is_dir():
            opener = partial(read_folder, path, options, labelled, {Path(p).resolve() for p in not_classes})
        else:
            name = "standard input" if str(source) == STANDARD_INPUT else str(path)
            opener = partial(_read_file, _rereadable(path, stack), name, options, labelled)
        how, documents = opener()
        log.info("%s: %s", source, how)

        labels: Counter[str] = Counter()
        ids = array("Q")
        total = empty = 0
        for document in documents:
            label = None
            if labelled:
                label = clean_label(document.label or "")
                if not label:
                    raise NbmlmError(f"{document.place}: no label. Add one, or move the text to an --unlabeled file.")
                labels[label] += 1
            if options.id_column:
                ids.append(digest(document.id))
            total += 1
            empty += not document.text.strip()
            yield document._replace(label=label)

        if not total:
            raise NbmlmError(f"{source} holds no documents. Check that it is the right file.")
        _refuse_repeated_ids(ids, opener)
    counts = f" ({show_counts(labels)})" if labelled else ""
    log.info("%s: %s documents%s%s", source, f"{total:,}", counts, f", {empty:,} of them empty" if empty else "")


def _rereadable(path: Path, stack: ExitStack) -> Path:
    """Formats and encodings are checked before they are read, so a pipe is first copied to disk."""
    standard_input = str(path) == STANDARD_INPUT
    if path.is_file() and not standard_input:
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "piped"
    with open(copy, "wb") as target, nullcontext(sys.stdin.buffer) if standard_input else open(path, "rb") as pipe:
        shutil.copyfileobj(pipe, target)
    return copy


def _read_file(path: Path, name: str, options: ReadOptions, labelled: bool) -> Opened:
    file = TextFile.open(path, name, options.encoding)
    how, documents = _read_text(file, options, labelled)
    return f"{file.encoding}, {how}", documents


def _read_text(file: TextFile, options: ReadOptions, labelled: bool) -> Opened:
    path = file.path
    suffix = (path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path).suffix.lower()
    if suffix == ".texts" and labelled:
        labels = path.with_name(".labels".join(path.name.rsplit(".texts", 1)))
        if not labels.is_file():
            raise NbmlmError(f"{labels}: no such file. It should hold one label for each line of {file.name}.")
        pair = read_pair(file, TextFile.open(labels, str(labels), options.encoding))
        return f"one document a line, labels from {labels.name}", pair

    head = [line.strip("\n ") for line in islice(file.lines(), HEAD) if line.strip()]
    if suffix in (".json", ".jsonl", ".ndjson") or (head and all(line.startswith('{"') for line in head)):
        return read_json(file, options, labelled)
    if suffix == ".csv":
        return read_delimited(file, ",", options, labelled)
    tabbed = suffix != ".texts" and bool(head) and all("\t" in line for line in head)
    if suffix in (".tsv", ".tab") or tabbed or labelled or (suffix != ".texts" and starts_with_header(head, options)):
        return read_delimited(file, "\t", options, labelled)
    return "one document a line", read_lines(file)


def _refuse_repeated_ids(ids: array[int], reopen: Callable[[], Opened]) -> None:
    _, first = np.unique(ids, return_index=True)
    if len(first) < len(ids):
        repeat = int(np.setdiff1d(np.arange(len(ids)), first)[0])
        document = next(islice(reopen()[1], repeat, None))
        raise NbmlmError(f"{document.place}: the id {quoted(document.id)} is repeated. Choose another --id-column.")
