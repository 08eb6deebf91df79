"""Unpacks zip and tar files into a temporary folder. Only plain files are written, and only inside that folder."""

from __future__ import annotations

import lzma
import re
import stat
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nbmlm_fairseq.corpus.documents import check_expansion, quoted
from nbmlm_fairseq.corpus.formats.binary_tables import is_workbook
from nbmlm_fairseq.corpus.formats.folders import visible
from nbmlm_fairseq.corpus.formats.lines import names_of_labels
from nbmlm_fairseq.errors import NbmlmError, first_line
from nbmlm_fairseq.progress import progress

if sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12 has Python 3.11.2, whose tarfile has no data filter
    from backports import tarfile  # type: ignore[no-redef, unused-ignore]

_TAR_NAME = re.compile(r".*\.(tar(\.\w+)?|tgz|tbz2?|txz)", re.IGNORECASE)
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")  # the second is that of an empty archive
_ZIP_UTF8_FLAG = 0x800
_OFFICE_FILES = {"[Content_Types].xml", "mimetype"}  # Microsoft's and OpenDocument's formats are zip files with these
_LEAST_FILE_SIZE = 512  # every file counts as this many bytes, so that a million empty ones are an expansion too
_MOST_TAR_PADDING = 1 << 24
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


class _Member(NamedTuple):
    """An entry of a zip or tar file, other than a folder."""

    name: str
    size: int
    is_plain_file: bool  # and not a link or a device
    extract: Callable[[str, Path], object]  # takes the path that it is to have, and the folder to write it in


def is_archive(path: Path) -> bool:
    """Tell whether a file is a zip or tar archive. A workbook is a zip file, but does not count."""
    if _TAR_NAME.fullmatch(path.name):
        return True
    if _is_zip(path):
        return not is_workbook(path)
    return _starts_as_a_tar(path)


def _is_zip(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(4) in _ZIP_STARTS


def _starts_as_a_tar(path: Path) -> bool:
    """Recognise a tar file that has lost its suffix, as downloads may."""
    try:
        with tarfile.open(path) as tar:
            return tar.next() is not None
    except _FAULTS:
        return False


class Unpacker(ExitStack):
    """Unpacks each archive once, however many of a command's ``sources`` lead into it. It deletes the files on exit."""

    def __init__(self, sources: Iterable[str | Path]) -> None:
        super().__init__()
        self._sources = [Path(source) for source in sources]
        self._folders: dict[Path, Path] = {}

    def unpacked(self, archive: Path, source: Path, name: str) -> Path:
        """Return where the file or folder that a source names now lies. ``name`` is what messages call the source.

        The source may leave out a top folder: ``imdb.tgz/train`` finds ``aclImdb/train``. If it is the archive itself,
        it stands for the one file or folder that the archive holds, or else for the whole.
        """
        if archive not in self._folders:
            self._folders[archive] = self._unpack(archive, source, name)
        folder = self._folders[archive]
        inside = _places_inside(archive, source)[0]
        if not inside.parts:
            return _below_wrappers(folder)
        for top in (folder, *visible(folder)):
            if (top / inside).exists():
                return top / inside
        raise NbmlmError(f"{archive} holds no {inside}. Check the path.")

    def _unpack(self, archive: Path, source: Path, name: str) -> Path:
        sources = [source, *(other for other in self._sources if other.is_relative_to(archive))]
        wanted = [place for one in sources for place in _places_inside(archive, one)]
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        try:
            _extract_wanted(archive, wanted, folder, name)
        except NbmlmError:  # which is a ValueError, and so among the faults
            raise
        except _FAULTS as error:
            raise NbmlmError(
                f"Cannot unpack {name}: {first_line(error)}. Check that it is whole, and that TMPDIR has room."
            ) from None
        return folder


def _places_inside(archive: Path, source: Path) -> list[Path]:
    """Return what a source needs of an archive. That is one path, or the texts and the labels of a pair."""
    inside = source.relative_to(archive) if archive in source.parents else Path()
    if inside.suffix in (".texts", ".labels"):
        return [inside.with_suffix(".texts"), inside.with_suffix(".labels")]
    return [inside, *map(inside.with_name, names_of_labels(inside.name))]


def _extract_wanted(archive: Path, wanted: list[Path], folder: Path, name: str) -> None:
    members = _zip_members(archive) if _is_zip(archive) else _tar_members(archive)
    stored_size = archive.stat().st_size
    unpacked_size = 0
    with progress(f"Unpacking {archive.name}", "files") as bar:
        for member in members:
            unpacked_size += max(member.size, _LEAST_FILE_SIZE)
            check_expansion(unpacked_size, stored_size, name)
            path = PurePosixPath(member.name.replace("\\", "/"))  # some Windows programs write backslashes
            if not any(_lies_in(path, place) for place in wanted):
                continue
            # The libraries would follow some links and silently mend some paths, and so change what is read.
            if not member.is_plain_file or not path.parts or path.is_absolute() or ".." in path.parts:
                raise NbmlmError(
                    f"{name}: {quoted(member.name)} is a link, or leads out of the archive. Pack plain files."
                )
            if (folder / path).exists():
                raise NbmlmError(f"{name} holds {quoted(member.name)} twice. Pack it again.")
            member.extract(str(path), folder)
            bar.update()


def _lies_in(path: PurePosixPath, place: Path) -> bool:
    """Tell whether a member's path begins with ``place``, either at once or after one top folder."""
    depth = len(place.parts)
    return place.parts in (path.parts[:depth], path.parts[1 : 1 + depth])


def _below_wrappers(path: Path) -> Path:
    """Go down through the folders that hold one entry only."""
    while path.is_dir():
        entries = visible(path)
        if len(entries) != 1:
            break
        path = entries[0]
    return path


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as tar:

        def extract(entry: tarfile.TarInfo, path: str, folder: Path) -> None:
            entry.name = path
            tar.extract(entry, folder, set_attrs=False, filter="data")

        for entry in tar:
            if not entry.isdir():
                yield _Member(entry.name, entry.size, entry.isfile(), partial(extract, entry))

        # tarfile takes a cut between two files for the end. A whole archive is padded with zeros there.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut short")
        tar.fileobj.read(_MOST_TAR_PADDING)  # the decompressor verifies its checksum only at the very end


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        if _OFFICE_FILES.intersection(zipped.namelist()):
            raise NbmlmError(f"{archive} is an office document, not a table. Export it as CSV, xlsx or plain text.")

        def extract(entry: zipfile.ZipInfo, path: str, folder: Path) -> None:
            entry.filename = path
            zipped.extract(entry, folder)

        for entry in zipped.infolist():
            is_folder = entry.filename.endswith(("/", "\\"))
            if not is_folder:
                unix_mode = entry.external_attr >> 16
                yield _Member(_zip_name(entry), entry.file_size, not stat.S_ISLNK(unix_mode), partial(extract, entry))


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Return an entry's true name. macOS and Linux write UTF-8 without flagging it, so zipfile decodes it as cp437."""
    if entry.flag_bits & _ZIP_UTF8_FLAG:
        return entry.filename
    try:
        return entry.filename.encode("cp437").decode("utf-8")
    except UnicodeError:
        return entry.filename
