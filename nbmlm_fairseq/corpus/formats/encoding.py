"""Bytes to text: compression, byte-order marks, and the guess between UTF-8 and Windows-1252."""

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
_BLOCK = 1 << 20
_OPENERS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_MARKS = {  # UTF-32's mark begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_ASCII = bytes(range(128))


@dataclass(frozen=True)
class TextFile:
    """A possibly compressed file whose every byte is known to decode."""

    path: Path
    name: str  # as the user spelled it
    encoding: str

    @classmethod
    def open(cls, path: Path, name: str, encoding: str | None) -> TextFile:
        return cls(path, name, choose_encoding(partial(_blocks, path, name), name, encoding))

    def blocks(self) -> Iterator[str]:
        with _open_bytes(self.path, self.name) as raw, io.TextIOWrapper(raw, self.encoding, newline="") as text:
            yield text.read(_BLOCK).removeprefix("\ufeff")
            yield from iter(partial(text.read, _BLOCK), "")

    def lines(self) -> Iterator[str]:
        """Lines with their ends. U+0085, U+2028 and a stray carriage return end none."""
        head = next(self.blocks())
        end = "\r" if head.count("\r") > 2 * head.count("\n") else "\n"  # old Mac files
        with _open_bytes(self.path, self.name) as raw, io.TextIOWrapper(raw, self.encoding, newline=end) as text:
            for number, line in enumerate(iter(partial(text.readline, MOST_CHARACTERS + 1), ""), 1):
                if len(line) > MOST_CHARACTERS:
                    raise too_long(f"{self.name}, line {number}")
                if line.endswith(end):
                    line = line.rstrip("\r\n") + "\n"
                yield line if number > 1 else line.removeprefix("\ufeff")


def choose_encoding(blocks: Callable[[], Iterable[bytes]], name: str, asked: str | None) -> str:
    """The asked, marked or likeliest encoding, checked against all of the bytes."""
    head = next(iter(blocks()), b"")
    marked = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)
    encoding = marked or asked or _unmarked_utf16(head) or "utf-8"
    binary = head.count(0, 0, 512) > 1 or head.startswith(b"%PDF")  # scraped text has a stray NUL now and then
    if binary and not encoding.lower().startswith(("utf-16", "utf-32")):
        raise NbmlmError(f"{name} is not a text file. Export it as CSV, or check its name and --encoding.")
    line = _first_undecodable_line(blocks(), encoding)
    if line is None:
        return encoding
    if not (asked or marked) and encoding == "utf-8" and _looks_western(blocks()):
        line, encoding = _first_undecodable_line(blocks(), "windows-1252"), "UTF-8 or Windows-1252"
        if line is None:
            return "windows-1252"
    raise NbmlmError(
        f"{name}, line {line}: these bytes are not {encoding}. Mend the line, or name the encoding with --encoding."
    )


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[0:400:2].count(0), head[1:400:2].count(0)
    if max(even, odd) > len(head[:400]) / 4 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _first_undecodable_line(blocks: Iterable[bytes], encoding: str) -> int | None:
    try:
        "".encode(encoding)
    except LookupError:
        raise NbmlmError(f"--encoding {encoding} is unknown. Try utf-8, windows-1252, utf-16 or latin-1.") from None
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for block in blocks:
            line += decoder.decode(block).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        return line + (error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0)
    return None


def _looks_western(blocks: Iterable[bytes]) -> bool:
    """False for damaged UTF-8, and for Cyrillic or Asian code pages, which Windows-1252 would garble."""
    total = high = bad = 0
    for block in blocks:
        total += len(block)
        high += len(block.translate(None, _ASCII))
        bad += len(_BAD_BYTE.findall(block.decode("utf-8", "surrogateescape")))
    return bad > high - bad and high < 8 + total / 4


def _blocks(path: Path, name: str) -> Iterator[bytes]:
    with _open_bytes(path, name) as raw:
        stored = path.stat().st_size
        for number, block in enumerate(iter(partial(raw.read, _BLOCK), b"")):
            check_expansion(number * _BLOCK, stored, name)
            yield block


@contextmanager
def _open_bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb") as file:
            magic = file.read(10)
        opener = next((opener for pattern, opener in _OPENERS.items() if re.match(pattern, magic)), open)
        with opener(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise NbmlmError(f"Cannot read {name}: {first_line(error)}. Check that it is whole and readable.") from None
