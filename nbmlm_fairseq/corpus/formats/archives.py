"""zip and tar files, unpacked into a temporary folder. Only plain files are written, and only inside it."""

from __future__ import annotations

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.corpus.formats.folders import visible
from nbmlm_fairseq.corpus.formats.sheets import is_workbook
from nbmlm_fairseq.corpus.limits import check_expansion
from nbmlm_fairseq.errors import NbmlmError, first_line
from nbmlm_fairseq.progress import progress

_TAR = re.compile(r".*\.(tar(\.\w+)?|tgz|tbz2?|txz)", re.IGNORECASE)
_FAULTS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)
_A_FILE = 512  # bytes that each counts for at least, so that a million empty ones are an expansion too


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a link or a device


def is_archive(path: Path) -> bool:
    return bool(_TAR.fullmatch(path.name)) or (_is_zip(path) and not is_workbook(path))


def _is_zip(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def unpack(archive: Path, inside: Path, folder: Path, name: str) -> Path:
    """Returns the folder or file ``inside``, whose path may leave out a folder that holds everything."""
    size, stored, wanted = 0, archive.stat().st_size, [inside]
    if inside.suffix in (".texts", ".labels"):  # a pair needs both
        wanted = [inside := inside.with_suffix(".texts"), inside.with_suffix(".labels")]
    try:
        with progress(f"Unpacking {archive.name}", "files") as bar:
            for member in _members(archive):
                parts = PurePosixPath(member.name.replace("\\", "/")).parts
                if not parts or parts[0].startswith("/") or ".." in parts or member.open is None:
                    raise NbmlmError(
                        f"{name}: {quoted(member.name)} is a link, or leads out of the archive. Pack plain files."
                    )
                check_expansion(size := size + max(member.size, _A_FILE), stored, name)
                if not any(parts[skip : skip + len(path.parts)] == path.parts for skip in (0, 1) for path in wanted):
                    continue
                (target := folder.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
                if target.exists():
                    raise NbmlmError(f"{name} holds {quoted(member.name)} twice. Pack it again.")
                with member.open() as source, open(target, "xb") as copy:  # type: ignore[union-attr]
                    shutil.copyfileobj(source, copy)
                bar.update()
    except NbmlmError:
        raise
    except _FAULTS as error:
        raise NbmlmError(
            f"Cannot unpack {name}: {first_line(error)}. Check that it is whole, and that TMPDIR has room."
        ) from None
    found = [root / inside for root in (folder, *visible(folder)) if (root / inside).exists()]
    if not found:
        raise NbmlmError(f"{archive} holds no {inside}. Check the path.")
    path = found[0]
    while path.is_dir() and len(only := visible(path)) == 1 and not inside.parts:
        path = only[0]
    return path


def _members(archive: Path) -> Iterator[_Member]:
    if _is_zip(archive):
        with zipfile.ZipFile(archive) as zipped:
            if {"[Content_Types].xml", "mimetype"} & set(zipped.namelist()):
                raise NbmlmError(f"{archive} is an office document, not a table. Export it as CSV, xlsx or plain text.")
            for info in zipped.infolist():
                if not info.filename.endswith(("/", "\\")):
                    is_link = info.external_attr >> 28 == 0o12
                    yield _Member(_zip_name(info), info.file_size, None if is_link else partial(zipped.open, info))
        return
    with tarfile.open(archive) as tar:
        for entry in tar:
            if not entry.isdir():
                yield _Member(entry.name, entry.size, partial(tar.extractfile, entry) if entry.isfile() else None)
        # tarfile takes a cut for the end. A whole archive has blocks of zeros there.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut short")
        tar.fileobj.read(1 << 24)  # to the end, where the compressor checks its sum


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so."""
    try:
        return info.filename if info.flag_bits & 0x800 else info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename
