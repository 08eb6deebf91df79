"""Turns a file's bytes into text and lines. It deals with compression, byte-order marks and line ends."""

from __future__ import annotations

import bz2
import gzip
import io
import logging
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from nbmlm_fairseq.corpus.formats.charsets import choose_encoding, described, is_misnamed_utf8
from nbmlm_fairseq.corpus.limits import MOST_CHARACTERS, check_expansion, too_long
from nbmlm_fairseq.errors import NbmlmError, first_line

log = logging.getLogger(__name__)

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
BYTE_ORDER_MARK = "\ufeff"
_CHUNK_SIZE = 1 << 20
_SIGNATURE_SIZE = 10
_OPENER_OF_SIGNATURE: dict[bytes, Callable[..., Any]] = {  # a signature is a pattern of the first bytes
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}


@dataclass(frozen=True)
class TextFile:
    """A file, perhaps compressed, whose every byte is known to decode."""

    path: Path
    name: str  # as the user spelled it
    encoding: str

    @classmethod
    def open(cls, path: Path, name: str, encoding: str | None) -> TextFile:
        """Check the whole file against the flag's ``encoding``, or find its encoding if that is None."""
        chunks = partial(_byte_chunks, path, name)
        chosen = choose_encoding(chunks, name, encoding)
        if encoding and is_misnamed_utf8(chunks, chosen):
            warn_of_utf8(name, encoding)
        return cls(path, name, chosen)

    @classmethod
    def without_flag(cls, path: Path) -> TextFile:
        """Open a file to which no ``--encoding`` applies."""
        chunks = partial(_byte_chunks, path, str(path))
        return cls(path, str(path), choose_encoding(chunks, str(path), None, advice="save the file as UTF-8"))

    def described_encoding(self) -> str:
        return described(self.encoding, self.chunks())

    def chunks(self) -> Iterator[str]:
        """Yield the text in pieces, with its line ends as they are. Even an empty file has a first piece."""
        with _open_bytes(self.path, self.name) as raw, io.TextIOWrapper(raw, self.encoding, newline="") as text:
            yield text.read(_CHUNK_SIZE).removeprefix(BYTE_ORDER_MARK)
            yield from iter(partial(text.read, _CHUNK_SIZE), "")

    def lines(self) -> Iterator[str]:
        """Yield the lines, with a line feed for whichever line end they have.

        U+0085, U+2028 and a stray carriage return do not end a line.
        """
        start = next(self.chunks())
        is_from_an_old_mac = start.count("\r") > 2 * start.count("\n")
        line_end = "\r" if is_from_an_old_mac else "\n"
        with _open_bytes(self.path, self.name) as raw, io.TextIOWrapper(raw, self.encoding, newline=line_end) as text:
            read_line = partial(text.readline, MOST_CHARACTERS + 1)  # with a limit, an endless line cannot fill memory
            for number, line in enumerate(iter(read_line, ""), 1):
                if len(line) > MOST_CHARACTERS:
                    raise too_long(f"{self.name}, line {number}")
                if line.endswith(line_end):
                    line = line.rstrip("\r\n") + "\n"
                yield line.removeprefix(BYTE_ORDER_MARK) if number == 1 else line


def warn_of_utf8(name: str, asked: str) -> None:
    log.warning("%s looks like UTF-8, and --encoding %s will garble it. Try without that flag", name, asked)


def _byte_chunks(path: Path, name: str) -> Iterator[bytes]:
    """Yield a file's decompressed bytes in pieces, up to the limit on expansion."""
    with _open_bytes(path, name) as raw:
        stored_size = path.stat().st_size
        for number, chunk in enumerate(iter(partial(raw.read, _CHUNK_SIZE), b"")):
            check_expansion(number * _CHUNK_SIZE, stored_size, name)
            yield chunk


@contextmanager
def _open_bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with _opener_for(path)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise NbmlmError(f"Cannot read {name}: {first_line(error)}. Check that it is whole and readable.") from None


def _opener_for(path: Path) -> Callable[..., Any]:
    """Return the ``open`` that undoes the file's compression, which is told from its content and not from its name."""
    with open(path, "rb") as file:
        start = file.read(_SIGNATURE_SIZE)
    for signature, opener in _OPENER_OF_SIGNATURE.items():
        if re.match(signature, start):
            return opener
    return open
