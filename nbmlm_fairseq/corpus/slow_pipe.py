"""Reads standard input as it comes, so that a program which writes a line and waits gets its answer.

That takes a format in which each line stands alone: plain lines, or JSON Lines. Any other input, and any that ends
before it pauses, is read as a whole, like a file.
"""

from __future__ import annotations

import codecs
import logging
import os
import select
import shutil
import stat
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, Document, ReadRequest, in_batches, too_long
from nbmlm_fairseq.corpus.formats.detection import PLAIN_LINES, is_json_lines, read_file
from nbmlm_fairseq.corpus.formats.encoding import BYTE_ORDER_MARK
from nbmlm_fairseq.corpus.formats.json_files import inner_table, object_on_line
from nbmlm_fairseq.corpus.formats.nesting import Record
from nbmlm_fairseq.corpus.formats.records import open_records
from nbmlm_fairseq.corpus.formats.rows import head_of
from nbmlm_fairseq.corpus.reader import STANDARD_INPUT, read
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_NAME = "standard input"
_PAUSE = 0.2  # seconds
_BYTES_AT_ONCE = 1 << 20
_WIDE_ENCODINGS = ("utf-16", "utf-32")  # in which a line does not end with one byte
_JSON_GOES_ON = (",", ":", "[", "{")  # a line that ends so is a piece of a larger value

_Batches = Iterator[list[tuple[int, str]]]  # of lines, each after its number
_Reader = Callable[[_Batches], Iterator[list[Document]]]


def is_live() -> bool:
    """Return whether standard input is something that can pause, such as a pipe or a terminal."""
    try:
        return os.name == "posix" and not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    except (OSError, ValueError, AttributeError):  # a program has put an object of its own in its place
        return False


def batches_as_they_come(request: ReadRequest) -> Iterator[list[Document]]:
    """Yield the documents of standard input. A batch never waits for lines that have not been written yet."""
    chunks = iter(partial(os.read, sys.stdin.fileno(), _BYTES_AT_ONCE), b"")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "piped")
        with open(copy, "wb") as target:
            read_batches = _reader_of_lines(copy, request) if _copy_until_a_pause(chunks, target) else None
            if read_batches is None:
                shutil.copyfileobj(sys.stdin.buffer, target)
        if read_batches is None:
            documents = read(
                STANDARD_INPUT,
                request.options,
                labelled=False,
                train_columns=request.train_columns,
                keep_cells=request.keep_cells,
                piped=copy,
            )
            yield from in_batches(documents)
            return
        with open(copy, "rb") as start:
            everything = chain(iter(partial(start.read, _BYTES_AT_ONCE), b""), chunks)
            yield from read_batches(_whole_lines(everything, request.options.encoding or "utf-8"))


def _copy_until_a_pause(chunks: Iterator[bytes], target: IO[bytes]) -> bool:
    """Copy until the input pauses at the end of a line, or ends. Return whether it paused."""
    for chunk in chunks:
        target.write(chunk)
        has_more, _, _ = select.select([sys.stdin.fileno()], [], [], _PAUSE)
        if not has_more and chunk.endswith(b"\n"):
            target.flush()
            return True
    return False


def _reader_of_lines(start: Path, request: ReadRequest) -> _Reader | None:
    """Return the reader for the start of the input, if that is in a format whose lines can be read one by one."""
    encoding = request.options.encoding or "utf-8-sig"
    try:
        with open(start, encoding=encoding) as file:
            head = _filled(enumerate(head_of(iter(partial(file.readline, MOST_CHARACTERS), "")), 1))
    except (UnicodeError, LookupError):  # such as half of a compressed file; the whole may still be right
        return None
    if codecs.lookup(encoding).name.startswith(_WIDE_ENCODINGS):
        return None
    lines = [line for _, line in head]
    if is_json_lines(lines, request) and not lines[0].endswith(_JSON_GOES_ON):
        return _json_reader([record for _, record in _records(head)], request)
    try:
        description = read_file(start, _NAME, request).description
    except NbmlmError:
        return None
    if not description.endswith(PLAIN_LINES) or description.lower().startswith(_WIDE_ENCODINGS):
        return None
    log.info("%s: %s, answered as they come", _NAME, description)
    return partial(_plain_batches, request)


def _json_reader(head: list[Record], request: ReadRequest) -> _Reader | None:
    """Return a reader that takes every record by the same columns, or None if the first records do not settle those."""
    waiting: deque[tuple[str, Record]] = deque()
    try:
        if not any(head) or (len(head) == 1 and inner_table(_NAME, head[0], request)):
            return None
        opened = open_records(_NAME, head, iter(waiting.popleft, None), "JSON", request)
    except NbmlmError:
        return None

    def batches(lines: _Batches) -> Iterator[list[Document]]:
        for records in filter(None, map(_records, lines)):
            waiting.extend(records)
            yield list(islice(opened.documents, len(records)))

    log.info("%s: %s, answered as they come", _NAME, opened.description)
    return batches


def _whole_lines(chunks: Iterator[bytes], encoding: str) -> _Batches:
    """Yield the lines that each chunk completes, each after its number."""
    count = 0
    unfinished = b""
    for chunk in chain(chunks, [None]):
        if chunk is None:
            finished = [unfinished] if unfinished else []
        else:
            *finished, unfinished = (unfinished + chunk).split(b"\n")
        if len(unfinished) > MOST_CHARACTERS:
            raise too_long(_place(count + len(finished) + 1))
        if finished:
            yield [(number, _decoded(line, number, encoding)) for number, line in enumerate(finished, count + 1)]
            count += len(finished)


def _decoded(line: bytes, number: int, encoding: str) -> str:
    try:
        return line.decode(encoding).removeprefix(BYTE_ORDER_MARK).rstrip("\r")
    except UnicodeError:
        raise NbmlmError(f"{_place(number)}: these bytes are not {encoding}. Give their --encoding.") from None


def _plain_batches(request: ReadRequest, lines: _Batches) -> Iterator[list[Document]]:
    """Yield a document for each line. Stop if the first lines turn out to be JSON Lines that began with a bad one."""
    head: list[tuple[int, str]] = []
    for batch in lines:
        longer = head_of([*head, *_filled(batch)], size=lambda numbered: len(numbered[1]))
        if len(longer) > len(head) and is_json_lines([line for _, line in longer], request):
            _records(longer)  # this refuses the first bad line
        head = longer
        yield [Document(str(number), line, None, _place(number)) for number, line in batch]


def _filled(lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
    return [(number, line.strip()) for number, line in lines if line.strip()]


def _records(lines: Iterable[tuple[int, str]]) -> list[tuple[str, Record]]:
    return [(_place(number), object_on_line(line, _place(number))) for number, line in _filled(lines)]


def _place(line: int) -> str:
    return f"{_NAME}, line {line}"
