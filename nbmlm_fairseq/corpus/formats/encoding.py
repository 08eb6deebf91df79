"""Turns a file's bytes into text and lines. chardet names the encoding, and every byte must then decode."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import logging
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from nbmlm_fairseq.corpus.documents import MOST_CHARACTERS, check_expansion, listed, too_long
from nbmlm_fairseq.corpus.formats.libraries import faults_of
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_OPENER_OF_SIGNATURE: dict[bytes, Callable[..., Any]] = {  # a signature is a pattern of the first bytes
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_BYTE_ORDER_MARK = "\ufeff"
_CHUNK_SIZE = 1 << 20
_LINES_OF_EVIDENCE = 2000
_WORD_BEYOND_ASCII = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f]\w{0,20}")
_RARE = ["iso8859-4", "iso8859-15"]  # these would often win over Windows-1252, where English has a few accents
# One "naïve" fits many code pages about as well, and then the commonest should win.
_HEAD_STARTS: dict[str | None, float] = {"cp1252": 0.02}
# Read in these, "à" and "è" are words too. But their texts have longer words as well.
_OTHER_ALPHABETS = ["cp1251", "cp1253", "cp1255", "cp1256", "koi8-r", "koi8-u", *(f"iso8859-{n}" for n in "5678")]
_ADVICE = "name the encoding with --encoding"

Chunks = Callable[[], Iterable[bytes]]  # each call gives the bytes anew


@dataclass(frozen=True)
class TextFile:
    """A file, perhaps compressed, whose every byte is known to decode."""

    path: Path
    name: str  # as the user spelled it
    encoding: str

    @classmethod
    def open(cls, path: Path, name: str, encoding: str | None, advice: str = _ADVICE) -> TextFile:
        """Check the whole file against the flag's ``encoding``, or find its encoding if that is None."""
        chunks = partial(_byte_chunks, path, name)
        chosen = choose_encoding(chunks, name, encoding, advice)
        if encoding:
            warn_if_utf8(chunks(), name, chosen)
        return cls(path, name, chosen)

    @classmethod
    def without_flag(cls, path: Path) -> TextFile:
        """Open a file to which no ``--encoding`` applies."""
        return cls.open(path, str(path), None, advice="save the file as UTF-8")

    def chunks(self) -> Iterator[str]:
        """Yield the text in pieces, with its line ends as they are. Even an empty file has a first piece."""
        with open_bytes(self.path, self.name) as raw, io.TextIOWrapper(raw, self.encoding, newline="") as text:
            yield text.read(_CHUNK_SIZE).removeprefix(_BYTE_ORDER_MARK)
            yield from iter(partial(text.read, _CHUNK_SIZE), "")

    def lines(self) -> Iterator[str]:
        """Yield the lines, each with a line feed for its end. U+0085, U+2028 and a stray carriage return end none."""
        start = next(self.chunks())
        is_from_an_old_mac = start.count("\r") > 2 * start.count("\n")
        line_end = "\r" if is_from_an_old_mac else "\n"
        with open_bytes(self.path, self.name) as raw, io.TextIOWrapper(raw, self.encoding, newline=line_end) as text:
            read_line = partial(text.readline, MOST_CHARACTERS + 1)  # with a limit, an endless line cannot fill memory
            for number, line in enumerate(iter(read_line, ""), 1):
                if len(line) > MOST_CHARACTERS:
                    raise too_long(f"{self.name}, line {number}")
                if line.endswith(line_end):
                    line = line.rstrip("\r\n") + "\n"
                yield line.removeprefix(_BYTE_ORDER_MARK) if number == 1 else line


def decoded(content: bytes, name: str, asked: str | None, line: int = 1) -> tuple[str, str]:
    """Return the text of some bytes that begin on that ``line``, less its last line end. Also return its encoding."""
    encoding = choose_encoding(lambda: [content], name, asked, line=line)
    return content.decode(encoding).removeprefix(_BYTE_ORDER_MARK).replace("\r\n", "\n").removesuffix("\n"), encoding


def _byte_chunks(path: Path, name: str) -> Iterator[bytes]:
    """Yield a file's decompressed bytes in pieces of whole lines, up to the limit on expansion."""
    with open_bytes(path, name) as raw:
        for chunk in iter(partial(raw.read, _CHUNK_SIZE), b""):
            check_expansion(raw.tell(), path.stat().st_size, name)
            yield chunk + raw.readline(_CHUNK_SIZE)


@contextmanager
def open_bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    """Open a file, and undo the compression that its content shows, whatever its name."""
    with faults_of(name, "and readable"):
        with open(path, "rb") as file:
            start = file.read(10)
        opener = next((one for signature, one in _OPENER_OF_SIGNATURE.items() if re.match(signature, start)), open)
        with opener(path, "rb") as file:
            yield file


def choose_encoding(chunks: Chunks, name: str, asked: str | None, advice: str = _ADVICE, line: int = 1) -> str:
    """Return an encoding in which all of the bytes decode, or refuse them with the ``advice``."""
    start = next(iter(chunks()), b"")
    has_nuls = start[:512].count(0) > 1  # as UTF-16 and binary files do; scraped text has a single one now and then
    encoding = asked or _detected([start] if has_nuls else _lines_beyond_ascii(chunks()), has_nuls)
    encoding = encoding and _usual_name(encoding)
    if not encoding or start.startswith(b"%PDF") or (has_nuls and not encoding.startswith(("utf-16", "utf-32"))):
        raise NbmlmError(f"{name} is not a text file. Export it as CSV, or {advice}.")
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for chunk in chunks():
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        line += error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
        raise NbmlmError(f"{name}, line {line}: these bytes are not {encoding}. Mend the line, or {advice}.") from None
    return encoding


def _detected(lines: list[bytes], has_nuls: bool) -> str | None:
    if not has_nuls and _are_utf8(lines):
        return "utf-8"
    import chardet  # most files are UTF-8, and need not wait for it

    evidence = b"\n".join(lines)
    has_only_lone_letters = not has_nuls and not re.search(rb"[\x80-\xff]{2}", evidence)
    guesses = chardet.detect_all(
        evidence,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        exclude_encodings=_RARE + _OTHER_ALPHABETS if has_only_lone_letters else _RARE,
        prefer_superset=True,
        compat_names=False,
    )
    head_starts = _HEAD_STARTS if has_only_lone_letters else {}
    return max(guesses, key=lambda guess: guess["confidence"] + head_starts.get(guess["encoding"], 0))["encoding"]


def _lines_beyond_ascii(chunks: Iterable[bytes]) -> list[bytes]:
    """Return the first lines that say anything of the encoding. Among many English ones, a few would be outweighed."""
    lines = (line for chunk in chunks if not chunk.isascii() for line in chunk.splitlines() if not line.isascii())
    return list(islice(lines, _LINES_OF_EVIDENCE))


def _are_utf8(lines: list[bytes]) -> bool:
    """Most of them decide, so that a damaged line is refused and does not make the others seem a code page."""
    return sum(line.decode(errors="ignore").encode() == line for line in lines) >= len(lines) / 2


def warn_if_utf8(chunks: Iterable[bytes], name: str, asked: str) -> None:
    lines = [] if asked.startswith("utf-") else _lines_beyond_ascii(chunks)
    if lines and _are_utf8(lines):
        log.warning("%s looks like UTF-8, and --encoding %s will garble it. Try without that flag", name, asked)


def described(encoding: str, pieces: Iterable[str]) -> str:
    """Name an encoding for the user. A code page comes with words of the text, which show up a wrong guess."""
    piece = "" if encoding.startswith("utf-") else next((piece for piece in pieces if not piece.isascii()), "")
    words = dict.fromkeys(_WORD_BEYOND_ASCII.findall(piece))
    return f"{encoding} (if {listed(words, 3)} look wrong, see --encoding)" if words else encoding


def _usual_name(encoding: str) -> str:
    """Return one spelling for all that Python takes, such as "utf-16-le" for "utf_16_le"."""
    try:
        "".encode(encoding)  # unlike codecs.lookup, this also refuses codecs that are not for text, such as base64
    except (LookupError, ValueError):
        raise NbmlmError(f"--encoding {encoding} is unknown. Try utf-8, windows-1252, utf-16 or latin-1.") from None
    return codecs.lookup(encoding).name.replace("cp125", "windows-125")
