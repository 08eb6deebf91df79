"""Turns a file's bytes into text and lines. It deals with compression, byte-order marks and line ends.

chardet guesses the encoding, and every byte must then decode.
"""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import logging
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, check_expansion, quoted, too_long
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

Chunks = Callable[[], Iterable[bytes]]  # each call gives the bytes anew

FLAG_ADVICE = "name the encoding with --encoding"
_WIDE = ("utf-16", "utf-32")
_CANDIDATES = (
    *("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"),
    *(f"cp{number}" for number in range(1250, 1257)),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
_LEAST_CONFIDENCE = 0.1  # real files get 0.16 or more
_EVIDENCE_BYTES = 200_000
_LEAD_BYTES = 4000  # of the evidence, before the first byte that is not UTF-8
_ENCODING_OF_MARK = {  # UTF-32's mark begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_ASCII = bytes(range(128))
_WORD_BEYOND_ASCII = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f]\w{0,20}")
_WORDS_SHOWN = 3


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


def choose_encoding(chunks: Chunks, name: str, asked: str | None, advice: str = FLAG_ADVICE) -> str:
    """Return an encoding in which all of the bytes decode, or refuse them with the ``advice``.

    A byte-order mark comes first, then the encoding that the user ``asked`` for, then UTF-8, and then a guess.
    """
    start = next(iter(chunks()), b"")
    stated = _marked_encoding(start) or (_usual_name(asked) if asked else None)
    encoding = stated or "utf-8"
    if _looks_binary(start):
        encoding = stated or _detected(start) or "utf-8"
        if not encoding.startswith(_WIDE):
            raise NbmlmError(f"{name} is not a text file. Export it as CSV, or {advice}.")

    bad_line = _first_undecodable_line(chunks(), encoding)
    if bad_line is not None and not stated and (guess := _guess(chunks)):
        encoding = guess
        bad_line = _first_undecodable_line(chunks(), encoding)
    if bad_line is not None:
        raise NbmlmError(f"{name}, line {bad_line}: these bytes are not {encoding}. Mend the line, or {advice}.")
    return encoding


def is_misnamed_utf8(chunks: Chunks, encoding: str) -> bool:
    """Tell whether bytes that are to be read in another ``encoding`` are UTF-8, and not merely ASCII."""
    if encoding.startswith("utf-") or all(chunk.isascii() for chunk in chunks()):
        return False
    return _first_undecodable_line(chunks(), "utf-8") is None


def described(encoding: str, pieces: Iterable[str]) -> str:
    """Name an encoding for the user. Any but UTF-8 comes with words of the text, which show up a wrong guess."""
    if encoding.startswith("utf-8"):
        return encoding
    piece = next((piece for piece in pieces if not piece.isascii()), "")
    words = dict.fromkeys(match[0] for match in islice(_WORD_BEYOND_ASCII.finditer(piece), 10 * _WORDS_SHOWN))
    if not words:
        return encoding
    return f"{encoding} (if {', '.join(map(quoted, islice(words, _WORDS_SHOWN)))} look wrong, see --encoding)"


def _usual_name(encoding: str) -> str:
    """Return one spelling for all that Python takes, such as "utf-16-le" for "utf_16_le"."""
    try:
        "".encode(encoding)  # unlike codecs.lookup, this also refuses codecs that are not for text, such as base64
    except (LookupError, ValueError):
        raise NbmlmError(f"--encoding {encoding} is unknown. Try utf-8, windows-1252, utf-16 or latin-1.") from None
    return codecs.lookup(encoding).name.replace("cp125", "windows-125")


def _marked_encoding(start: bytes) -> str | None:
    for mark, encoding in _ENCODING_OF_MARK.items():
        if start.startswith(mark):
            return encoding
    return None


def _looks_binary(start: bytes) -> bool:
    """Tell a PDF, or a file with several NULs near its start. Scraped text has a single one now and then."""
    return start.startswith(b"%PDF") or start[:512].count(0) > 1


def _evidence(chunks: Iterable[bytes]) -> bytes:
    """Return the lines around the first byte that is not UTF-8. chardet looks only at the start of what it gets."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for chunk in chunks:
        try:
            decoder.decode(chunk)
        except UnicodeDecodeError as error:
            line_start = error.object.rfind(b"\n", 0, max(error.start - _LEAD_BYTES, 0)) + 1
            return error.object[line_start : error.start + _EVIDENCE_BYTES]
    return chunk[-_EVIDENCE_BYTES:]  # the last character looked like the start of one in UTF-8


def _detected(evidence: bytes) -> str | None:
    """Return chardet's answer, unless its confidence is next to nothing."""
    import chardet  # most files are UTF-8, and need not wait for it

    found = chardet.detect(evidence, max_bytes=len(evidence) + 1, include_encodings=_CANDIDATES, compat_names=False)
    if found["encoding"] is None or found["confidence"] < _LEAST_CONFIDENCE:
        return None
    return _usual_name(found["encoding"])


def _guess(chunks: Chunks) -> str | None:
    """Return the encoding of bytes that are not UTF-8, or None if they are to be refused.

    chardet's confidence is about the language. So it is high for English in UTF-8 with a damaged byte, and next to
    nothing for a few Western words in Windows-1252. Those two cases are told by counting bytes.
    """
    beyond_ascii = sum(map(_beyond_ascii, chunks()))
    undecodable = sum(len(chunk) - len(chunk.decode("utf-8", "ignore").encode()) for chunk in chunks())
    if undecodable <= beyond_ascii / 2:
        return None
    evidence = _evidence(chunks())
    has_few_accents = _beyond_ascii(evidence) < len(evidence) / 4 + 8  # the 8 lets a very short file have a few
    return _detected(evidence) or ("windows-1252" if has_few_accents else None)


def _beyond_ascii(content: bytes) -> int:
    return len(content.translate(None, delete=_ASCII))


def _first_undecodable_line(chunks: Iterable[bytes], encoding: str) -> int | None:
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
