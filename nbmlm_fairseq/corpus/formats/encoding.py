"""Turns bytes into text. It deals with compression, byte-order marks, and the guess between UTF-8 and Windows-1252."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from nbmlm_fairseq.corpus.limits import MOST_CHARACTERS, check_expansion, too_long
from nbmlm_fairseq.errors import NbmlmError, first_line

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
BYTE_ORDER_MARK = "\ufeff"
_CHUNK_SIZE = 1 << 20
_SIGNATURE_SIZE = 10
_OPENER_OF_SIGNATURE: dict[bytes, Callable[..., Any]] = {  # a signature is a pattern of the first bytes
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_ENCODING_OF_MARK = {  # UTF-32's mark begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a byte that does not decode
_ASCII = bytes(range(128))


@dataclass(frozen=True)
class TextFile:
    """A file, perhaps compressed, whose every byte is known to decode."""

    path: Path
    name: str  # as the user spelled it
    encoding: str

    @classmethod
    def open(cls, path: Path, name: str, encoding: str | None) -> TextFile:
        """Check the whole file against ``encoding``, or find its encoding if that is None."""
        return cls(path, name, choose_encoding(partial(_byte_chunks, path, name), name, encoding))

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


def choose_encoding(chunks: Callable[[], Iterable[bytes]], name: str, asked: str | None) -> str:
    """Return an encoding in which all of the bytes decode, or refuse them. Each call of ``chunks`` gives them anew.

    A byte-order mark comes first, then the encoding that the user ``asked`` for, and then the likeliest.
    """
    start = next(iter(chunks()), b"")
    stated = _marked_encoding(start) or asked
    encoding = stated or _unmarked_utf16(start) or "utf-8"
    has_nuls_by_design = encoding.lower().startswith(("utf-16", "utf-32"))
    if _looks_binary(start) and not has_nuls_by_design:
        raise NbmlmError(f"{name} is not a text file. Export it as CSV, or check its name and --encoding.")

    bad_line = _first_undecodable_line(chunks(), encoding)
    if bad_line is None:
        return encoding
    tried = encoding
    if not stated and encoding == "utf-8" and _looks_western(chunks()):
        bad_line = _first_undecodable_line(chunks(), "windows-1252")
        if bad_line is None:
            return "windows-1252"
        tried = "UTF-8 or Windows-1252"
    raise NbmlmError(
        f"{name}, line {bad_line}: these bytes are not {tried}. Mend the line, or name the encoding with --encoding."
    )


def _marked_encoding(start: bytes) -> str | None:
    for mark, encoding in _ENCODING_OF_MARK.items():
        if start.startswith(mark):
            return encoding
    return None


def _looks_binary(start: bytes) -> bool:
    """Tell a PDF, or a file with several NULs near its start. Scraped text has a single one now and then."""
    return start.startswith(b"%PDF") or start[:512].count(0) > 1


def _unmarked_utf16(start: bytes) -> str | None:
    """Recognise UTF-16 that has no byte-order mark. In Latin script, every second byte of it is zero."""
    sample = start[:400]
    even_zeros = sample[0::2].count(0)
    odd_zeros = sample[1::2].count(0)
    fewer, more = sorted((even_zeros, odd_zeros))
    if more > len(sample) / 4 and fewer < more / 10:
        return "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"
    return None


def _first_undecodable_line(chunks: Iterable[bytes], encoding: str) -> int | None:
    try:
        "".encode(encoding)  # unlike codecs.lookup, this also refuses codecs that are not for text, such as base64
    except LookupError:
        raise NbmlmError(f"--encoding {encoding} is unknown. Try utf-8, windows-1252, utf-16 or latin-1.") from None
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for chunk in chunks:
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None


def _looks_western(chunks: Iterable[bytes]) -> bool:
    """Tell whether bytes that are not UTF-8 may be Windows-1252.

    That encoding takes nearly any bytes, so it would silently garble damaged UTF-8, in which most bytes beyond ASCII do
    decode, and Cyrillic or Asian code pages, in which most bytes are beyond ASCII.
    """
    total = 0
    beyond_ascii = 0
    undecodable = 0
    for chunk in chunks:
        total += len(chunk)
        beyond_ascii += len(chunk.translate(None, delete=_ASCII))
        undecodable += len(_ESCAPED_BYTE.findall(chunk.decode("utf-8", "surrogateescape")))
    is_damaged_utf8 = undecodable <= beyond_ascii / 2
    is_another_script = beyond_ascii >= total / 4 + 8  # the 8 lets a very short file have a few accents
    return not is_damaged_utf8 and not is_another_script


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
