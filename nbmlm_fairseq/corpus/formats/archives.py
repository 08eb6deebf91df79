"""Unpacks zip and tar files into a temporary folder. Only plain files are written, and only inside that folder."""

from __future__ import annotations

import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from nbmlm_fairseq.corpus.documents import check_expansion, quoted
from nbmlm_fairseq.corpus.formats.encoding import open_bytes
from nbmlm_fairseq.corpus.formats.folders import visible
from nbmlm_fairseq.corpus.formats.libraries import faults_of
from nbmlm_fairseq.corpus.formats.lines import names_of_labels
from nbmlm_fairseq.corpus.formats.workbooks import is_workbook
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.progress import progress

_ARCHIVE_NAME = re.compile(r".*\.(zip|tar(\.\w+)?|tgz|tbz2?|txz)", re.IGNORECASE)
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")  # the second is an empty one's
_OFFICE_FILES = {"[Content_Types].xml", "mimetype"}  # Microsoft's and OpenDocument's formats are zip files with these
_LEAST_FILE_SIZE = 512  # every file counts as this many bytes, so that a million empty ones are an expansion too
_MOST_TAR_PADDING = 1 << 24


class _Member(NamedTuple):
    """An entry of a zip or tar file, other than a folder."""

    name: str
    size: int
    is_plain_file: bool  # and not a link or a device
    open: Callable[[], Any]


def is_archive(path: Path) -> bool:
    """Tell a zip or tar archive, even one that has lost its suffix. A workbook is a zip file, but does not count."""
    if _ARCHIVE_NAME.fullmatch(path.name) or _starts_as_a_zip(path):
        return not is_workbook(path)
    # Left to decompress the file itself, tarfile also tries the compressed bytes, which can pass for a header.
    with suppress(NbmlmError), open_bytes(path, path.name) as content, tarfile.open(fileobj=content, mode="r:") as tar:
        return tar.next() is not None
    return False


def _starts_as_a_zip(path: Path) -> bool:
    """``zipfile.is_zipfile`` seeks four bytes anywhere near the end, which any other file may hold by chance."""
    with open(path, "rb") as file:
        return file.read(4) in _ZIP_STARTS


class Unpacker(ExitStack):
    """Unpacks each archive once, however many of a command's ``sources`` lead into it. It deletes the files on exit."""

    def __init__(self, sources: Iterable[str | Path]) -> None:
        super().__init__()
        self._sources = [Path(source) for source in sources]
        self._folders: dict[Path, Path] = {}

    def new_folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def unpacked(self, archive: Path, source: Path, name: str) -> Path:
        """Return where the file or folder that a source names now lies. ``name`` is what messages call the source.

        The source may leave out a top folder: ``imdb.tgz/train`` finds ``aclImdb/train``. If it is the archive itself,
        it stands for the one file or folder that the archive holds, or else for the whole.
        """
        if archive not in self._folders:
            sources = [source, *(other for other in self._sources if other.is_relative_to(archive))]
            wanted = [place for one in sources for place in _places_inside(archive, one)]
            self._folders[archive] = self.new_folder()
            with faults_of(name, "and that TMPDIR has room"):
                _extract_wanted(archive, wanted, self._folders[archive], name)
        folder = self._folders[archive]
        inside = _places_inside(archive, source)[0]
        if not inside.parts:
            while folder.is_dir() and len(entries := visible(folder)) == 1:
                folder = entries[0]
            return folder
        for top in (folder, *visible(folder)):
            if (top / inside).exists():
                return top / inside
        raise NbmlmError(f"{archive} holds no {inside}. Check the path.")


def _places_inside(archive: Path, source: Path) -> list[Path]:
    """Return what a source needs of an archive. That is one path, and any file of labels beside it."""
    inside = source.relative_to(archive) if archive in source.parents else Path()
    inside = inside.with_suffix(".texts") if inside.suffix == ".labels" else inside
    return [inside, *map(inside.with_name, names_of_labels(inside.name))]


def _extract_wanted(archive: Path, wanted: list[Path], folder: Path, name: str) -> None:
    """Copy the members out. The libraries' own ``extract`` would follow some links, and silently mend some paths."""
    is_zip = archive.suffix.lower() == ".zip" or _starts_as_a_zip(archive)
    stored_size = archive.stat().st_size
    unpacked_size = 0
    with progress(f"Unpacking {archive.name}", "files") as bar:
        for member in _zip_members(archive) if is_zip else _tar_members(archive):
            unpacked_size += max(member.size, _LEAST_FILE_SIZE)
            check_expansion(unpacked_size, stored_size, name)
            path = PurePosixPath(member.name.replace("\\", "/"))  # some Windows programs write backslashes
            if not any(_lies_in(path, place) for place in wanted):
                continue
            if not member.is_plain_file or ".." in path.parts or folder not in (folder / path).parents:
                cause = f"{quoted(member.name)} is a link, or leads out of the archive"
                raise NbmlmError(f"{name}: {cause}. Pack plain files.")
            if (folder / path).exists():
                raise NbmlmError(f"{name} holds {quoted(member.name)} twice. Pack it again.")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with member.open() as content, open(folder / path, "xb") as target:
                shutil.copyfileobj(content, target)
            bar.update()


def _lies_in(path: PurePosixPath, place: Path) -> bool:
    """Tell whether a member's path begins with ``place``, either at once or after one top folder."""
    depth = len(place.parts)
    return place.parts in (path.parts[:depth], path.parts[1 : 1 + depth])


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as tar:
        for entry in tar:
            if not entry.isdir():
                yield _Member(entry.name, entry.size, entry.isfile(), partial(tar.extractfile, entry))
        # tarfile takes a cut between two files for the end. A whole archive is padded with zeros there.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut short")
        tar.fileobj.read(_MOST_TAR_PADDING)  # the decompressor verifies its checksum only at the very end


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        if _OFFICE_FILES.intersection(zipped.namelist()):
            raise NbmlmError(f"{archive} is an office document, not a table. Export it as CSV, xlsx or plain text.")
        for entry in zipped.infolist():
            name = entry.filename
            with suppress(UnicodeError):  # macOS and Linux write UTF-8 unflagged, so zipfile reads it as cp437
                name = name.encode("cp437").decode("utf-8")
            if not name.endswith(("/", "\\")):
                yield _Member(
                    name, entry.file_size, not stat.S_ISLNK(entry.external_attr >> 16), partial(zipped.open, entry)
                )
