"""Reads standard input as it comes, so that a program which writes a line and waits gets its answer.

That takes a format in which each line stands alone: plain lines, or JSON Lines. Any other input, and any that ends
before it pauses, is read as a whole, like a file.
"""

from __future__ import annotations

import logging
import os
import select
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import IO

from nbmlm_fairseq.corpus.columns import Columns
from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, Document, ReadRequest, in_batches, too_long
from nbmlm_fairseq.corpus.formats.archives import Unpacker
from nbmlm_fairseq.corpus.formats.detection import PLAIN_LINES, is_json_lines, read_file
from nbmlm_fairseq.corpus.formats.encoding import TextFile, decoded
from nbmlm_fairseq.corpus.formats.json_files import holds_a_table, stream_objects
from nbmlm_fairseq.corpus.reader import STANDARD_INPUT, open_source
from nbmlm_fairseq.corpus.records import Records, Table, head_of
from nbmlm_fairseq.corpus.tables import columns_of
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_NAME = "standard input"
_PAUSE = 0.2  # seconds
_BYTES_AT_ONCE = 1 << 20
_JSON_GOES_ON = (",", ":", "[", "{")  # a line that ends so is a piece of a larger value

_Lines = list[tuple[int, str]]  # each comes after its number


def is_live() -> bool:
    """Return whether standard input is something that can pause, such as a pipe or a terminal."""
    try:
        return os.name == "posix" and not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    except (OSError, ValueError, AttributeError):  # a program has put an object of its own in its place
        return False


def batches_as_they_come(request: ReadRequest) -> Iterator[list[Document]]:
    """Yield the documents of standard input. A batch never waits for lines that have not been written yet."""
    chunks = iter(partial(os.read, sys.stdin.fileno(), _BYTES_AT_ONCE), b"")
    with Unpacker([]) as unpacker, open(copy := unpacker.new_folder() / "piped", "w+b") as file:
        layout = _layout_of_lines(copy, request) if _copy_until_a_pause(chunks, file) else None
        if layout is None:
            shutil.copyfileobj(sys.stdin.buffer, file)
            file.flush()
            yield from in_batches(open_source(STANDARD_INPUT, request, unpacker, piped=copy).documents)
            return
        log.info("%s: %s, answered as they come", _NAME, layout if isinstance(layout, str) else layout.description)
        file.seek(0)
        batches = _whole_lines(chain(iter(partial(file.read, _BYTES_AT_ONCE), b""), chunks), request.options.encoding)
        yield from _plain_batches(batches, request) if isinstance(layout, str) else _json_batches(batches, layout)


def _copy_until_a_pause(chunks: Iterator[bytes], target: IO[bytes]) -> bool:
    """Copy until the input pauses at the end of a line, or ends. Return whether it paused."""
    for chunk in chunks:
        target.write(chunk)
        target.flush()
        has_more, _, _ = select.select([sys.stdin.fileno()], [], [], _PAUSE)
        if not has_more and chunk.endswith(b"\n"):
            return True
    return False


def _layout_of_lines(start: Path, request: ReadRequest) -> Columns | str | None:
    """Return the columns of JSON Lines, the description of plain lines, or None if the start is clearly neither."""
    try:
        file = TextFile.open(start, _NAME, request.options.encoding)
        head = [(number, line.strip()) for number, line in enumerate(head_of(file.lines()), 1) if line.strip()]
        if file.encoding.startswith(("utf-16", "utf-32")):  # in these, a line does not end with one byte
            return None
        if not is_json_lines([line for _, line in head], request) or head[0][1].endswith(_JSON_GOES_ON):
            description = read_file(start, _NAME, request).description
            return description if description.endswith(PLAIN_LINES) else None
    except NbmlmError:  # such as half of a compressed file; the whole may still be right
        return None
    table = Table.of(_NAME, "JSON", _records(head))
    try:
        is_settled = any(table.head) and not (len(table.head) == 1 and holds_a_table(table.head[0], request))
        return columns_of(table, request) if is_settled else None
    except NbmlmError:
        return None


def _whole_lines(chunks: Iterator[bytes], encoding: str | None) -> Iterator[_Lines]:
    """Yield the lines that each chunk completes."""
    number = 1
    unfinished = b""
    for chunk in chain(chunks, [b""]):
        unfinished += chunk
        end = unfinished.rfind(b"\n") + 1 if chunk else len(unfinished)
        if len(unfinished) - end > MOST_CHARACTERS:
            raise too_long(f"{_NAME}, line {number}")
        if end:
            lines = decoded(unfinished[:end], _NAME, encoding, number)[0].split("\n")
            yield list(enumerate(lines, number))
            number += len(lines)
            unfinished = unfinished[end:]


def _plain_batches(batches: Iterator[_Lines], request: ReadRequest) -> Iterator[list[Document]]:
    """Yield a document for each line. Stop if the first lines turn out to be JSON Lines that began with a bad one."""
    head: _Lines = []
    for batch in batches:
        longer = head_of([*head, *((number, line.strip()) for number, line in batch if line.strip())])
        if len(longer) > len(head) and is_json_lines([line for _, line in longer], request):
            list(_records(longer))  # this refuses the first bad line
        head = longer
        yield [Document(str(number), line, None, f"{_NAME}, line {number}") for number, line in batch]


def _json_batches(batches: Iterator[_Lines], columns: Columns) -> Iterator[list[Document]]:
    numbers = count(1)
    for batch in batches:
        if documents := [columns.document(record, next(numbers), place) for place, record in _records(batch)]:
            yield documents


def _records(lines: Iterable[tuple[int, str]]) -> Records:
    return chain.from_iterable(stream_objects(iter([line]), _NAME, number) for number, line in lines)
