"""Reads standard input as it comes, so that a program which writes a line and waits gets its answer.

That takes a format in which each line stands alone: plain lines, or JSON Lines. Any other input, and any that ends
before it pauses, is read as a whole, like a file.
"""

from __future__ import annotations

import json
import logging
import os
import select
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from nbmlm_fairseq.corpus.documents import Document, Opened, ReadRequest, in_batches
from nbmlm_fairseq.corpus.formats.detection import PLAIN_LINES, read_file
from nbmlm_fairseq.corpus.formats.encoding import BYTE_ORDER_MARK
from nbmlm_fairseq.corpus.formats.records import read_records
from nbmlm_fairseq.corpus.limits import MOST_CHARACTERS, too_long
from nbmlm_fairseq.corpus.reader import STANDARD_INPUT, read
from nbmlm_fairseq.errors import NbmlmError, first_line

log = logging.getLogger(__name__)

_NAME = "standard input"
_PAUSE = 0.2  # seconds
_BYTES_AT_ONCE = 1 << 20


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
            opened = _opened_by_line(copy, request) if _copy_until_a_pause(chunks, target) else None
            if opened is None:
                shutil.copyfileobj(sys.stdin.buffer, target)
        if opened is None:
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
        log.info("%s: %s, answered as they come", _NAME, opened.description)
        with open(copy, "rb") as start:
            everything = chain(iter(partial(start.read, _BYTES_AT_ONCE), b""), chunks)
            lines = _whole_lines(everything, request.options.encoding or "utf-8")
            if opened.description.endswith(PLAIN_LINES):
                yield from ([Document(str(n), line, None, _place(n)) for n, line in batch] for batch in lines)
            else:
                yield from _json_batches(lines, replace(request, train_columns=opened.columns))


def _copy_until_a_pause(chunks: Iterator[bytes], target: IO[bytes]) -> bool:
    """Copy until the input pauses at the end of a line, or ends. Return whether it paused."""
    for chunk in chunks:
        target.write(chunk)
        has_more, _, _ = select.select([sys.stdin.fileno()], [], [], _PAUSE)
        if not has_more and chunk.endswith(b"\n"):
            target.flush()
            return True
    return False


def _opened_by_line(start: Path, request: ReadRequest) -> Opened | None:
    """Open the start of the input, if it is in a format whose lines can be read one by one."""
    try:
        opened = read_file(start, _NAME, request)
        with open(start, encoding=request.options.encoding or "utf-8-sig") as file:
            first = file.readline(MOST_CHARACTERS).strip()
    except (NbmlmError, UnicodeError):  # such as half of a compressed file; the whole may still be right
        return None
    is_json_lines = first.startswith("{") and first.endswith("}") and ", JSON, text from" in opened.description
    has_one_byte_line_ends = not opened.description.lower().startswith(("utf-16", "utf-32"))
    return opened if has_one_byte_line_ends and (is_json_lines or opened.description.endswith(PLAIN_LINES)) else None


def _whole_lines(chunks: Iterator[bytes], encoding: str) -> Iterator[list[tuple[int, str]]]:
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


def _json_batches(lines: Iterator[list[tuple[int, str]]], request: ReadRequest) -> Iterator[list[Document]]:
    count = 0
    for batch in lines:
        records = [(_place(number), _record(line, number)) for number, line in batch if line.strip()]
        documents = list(read_records(_NAME, partial(iter, records), "JSON", request).documents)
        if not request.options.id_column:
            documents = [one._replace(id=str(number)) for number, one in enumerate(documents, count + 1)]
        count += len(documents)
        if documents:
            yield documents


def _record(line: str, number: int) -> dict[str, object]:
    try:
        record = json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        raise NbmlmError(
            f"{_place(number)}: this is not JSON ({first_line(error)}). Write one object a line."
        ) from None
    if not (isinstance(record, dict) and record):
        raise NbmlmError(f"{_place(number)}: this is not a JSON object with a text. Write one object a line.")
    return record


def _place(line: int) -> str:
    return f"{_NAME}, line {line}"
