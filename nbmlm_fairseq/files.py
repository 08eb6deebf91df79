"""Outputs appear whole or not at all: each is written under a temporary name, then renamed."""

from __future__ import annotations

import errno
import glob
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_ABANDONED = 2 * 86_400  # seconds. A killed run's files are known by age, as not every file system has locks


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuses to replace anything but an empty folder unless asked."""
    if not overwrite and path.exists() and not _is_empty_folder(path):
        raise NbmlmError(f"{path} exists. Pass --overwrite to replace it, or choose another destination.")


@contextmanager
def new_file(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yields a name to write to, with the same suffix. It becomes ``path`` if the block succeeds."""
    if path.is_dir():
        raise NbmlmError(f"{path} is a folder. Give the name of a file to write.")
    check_destination(path, overwrite)
    if path.exists() and not path.is_file():  # a device or a pipe cannot be renamed over
        yield path
        return
    target = path.resolve()
    with _scratch_beside(target) as scratch:
        yield scratch / target.name
        os.replace(scratch / target.name, target)


def check_folder(path: Path, overwrite: bool, marker: str) -> None:
    """Only a folder that holds the file ``marker`` is ever replaced, so a slip cannot wipe unrelated files."""
    if path.exists() and not _is_empty_folder(path) and not (path / marker).is_file():
        raise NbmlmError(
            f"{path} exists and was not made by this command (it has no {marker}), so even --overwrite "
            "will not replace it. Choose another destination."
        )
    check_destination(path, overwrite)


def check_outside(sources: Iterable[str | Path], folder: Path) -> None:
    for source in sources:
        if folder.resolve() in Path(source).resolve().parents:
            raise NbmlmError(f"{source} lies inside {folder}, which would be replaced. Choose another destination.")


@contextmanager
def new_folder(path: Path, overwrite: bool, marker: str) -> Iterator[Path]:
    """Yields an empty folder that becomes ``path`` if the block succeeds."""
    target = path.resolve()
    with _scratch_beside(target) as scratch:
        check_folder(path, overwrite, marker)
        new, old = scratch / "new", scratch / "old"
        new.mkdir()
        yield new
        check_folder(path, overwrite, marker)  # another run may have finished meanwhile
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        except BaseException:
            if old.exists() and not target.exists():
                old.rename(target)
            raise


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def make_writable_folder(folder: Path) -> None:
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def work_folder(folder: Path, identity: str, overwrite: bool) -> Iterator[None]:
    """A folder of unfinished work, which one run holds at a time. It is kept for a run of the same ``identity``."""
    marker = folder / "fingerprint"
    if folder.exists() and not marker.is_file() and not _is_empty_folder(folder):
        raise NbmlmError(f"{folder} is in the way: this command did not make it. Move it, or choose another --out.")
    make_writable_folder(folder)
    with exclusive(folder), full_disk_explained(folder):
        others = [path for path in folder.iterdir() if path != marker]
        if others and marker.read_text() == identity:
            log.info("Going on from the work in %s", folder)
        elif others and not overwrite:
            raise NbmlmError(
                f"{folder} holds stages of other data or settings. Repeat that command to go on from them, or pass "
                "--overwrite to start again."
            )
        else:
            for path in others:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            marker.write_text(identity)
        yield


@contextmanager
def exclusive(folder: Path, name: Path | None = None) -> Iterator[None]:
    """Locks a folder until the block or the process ends. Where the file system has no such locks, it does nothing."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NbmlmError(
                f"Another run is writing {name or folder}. Wait for it, or choose another place."
            ) from None
        except OSError:
            pass
        yield
    finally:
        os.close(descriptor)


@contextmanager
def full_disk_explained(target: Path) -> Iterator[None]:
    """torch, safetensors and numpy each have their own words for a full disk."""
    try:
        yield
    except (NbmlmError, BrokenPipeError):
        raise
    except Exception as error:
        place = next(path for path in (target, *target.resolve().parents) if path.exists())
        refused = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if refused or shutil.disk_usage(place).free < 1 << 16:
            raise NbmlmError(
                f"No room is left to write {target}. What was there is unchanged. Free some space."
            ) from None
        raise


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NbmlmError(f"Cannot write {target}: {error.strerror}. Choose another destination.") from None


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    prefix = f".{target.name}.partial-"
    with _writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        for other in target.parent.glob(f"{glob.escape(prefix)}*"):
            with exclusive(other, target):
                if (other / "old").is_dir() and not target.exists():  # its run was killed between the two renames
                    (other / "old").rename(target)
                if time.time() - other.stat().st_mtime > _ABANDONED:
                    shutil.rmtree(other, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
    try:
        with exclusive(scratch, target), full_disk_explained(target):
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
