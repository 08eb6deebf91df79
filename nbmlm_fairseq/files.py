"""Writes outputs so that they appear whole or not at all, and keeps two runs from writing to one place.

An output is written in a hidden scratch folder beside its destination, and then renamed.
"""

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

from nbmlm_fairseq.errors import NbmlmError, worded

log = logging.getLogger(__name__)

# A killed run's scratch folder is known by its age, because not every file system has locks.
_ABANDONED_AFTER_SECONDS = 2 * 24 * 60 * 60
_REPLACED = "old"  # where, in a scratch folder, the folder that is being replaced waits to be deleted
_NO_ROOM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FULL_DISK_BYTES = 1 << 16  # a disk with less than this free counts as full


def _overwrite() -> str:
    return worded("--overwrite", "overwrite=True")


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse to replace anything but an empty folder, unless ``overwrite`` allows it."""
    if _is_occupied(path) and not overwrite:
        raise NbmlmError(f"{path} exists. Pass {_overwrite()} to replace it, or choose another destination.")


def check_folder(path: Path, overwrite: bool, marker: str) -> None:
    """Refuse also to replace a folder that lacks the file ``marker``, so that a slip cannot wipe unrelated files."""
    if _is_occupied(path) and not (path / marker).is_file():
        raise NbmlmError(
            f"{path} exists and was not made by this command (it has no {marker}), so even {_overwrite()} "
            "will not replace it. Choose another destination."
        )
    check_destination(path, overwrite)


def check_outside(sources: Iterable[str | Path], folder: Path) -> None:
    """Refuse a destination ``folder`` that holds one of the command's own inputs."""
    for source in sources:
        if folder.resolve() in Path(source).resolve().parents:
            raise NbmlmError(f"{source} lies inside {folder}, which would be replaced. Choose another destination.")


def _is_occupied(path: Path) -> bool:
    """Tell whether anything but an empty folder is there."""
    return any(path.iterdir()) if path.is_dir() else path.exists()


@contextmanager
def new_file(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a path to write to, with the same name. The file becomes ``path`` if the ``with`` body succeeds."""
    if path.is_dir():
        raise NbmlmError(f"{path} is a folder. Give the name of a file to write.")
    check_destination(path, overwrite)
    is_device_or_pipe = path.exists() and not path.is_file()
    if is_device_or_pipe:  # nothing can be renamed over it
        yield path
        return
    target = path.resolve()
    with _scratch_beside(target) as scratch:
        yield scratch / target.name
        os.replace(scratch / target.name, target)


@contextmanager
def new_folder(path: Path, overwrite: bool, marker: str) -> Iterator[Path]:
    """Yield an empty folder, which becomes ``path`` if the ``with`` body succeeds. ``check_folder`` guards it."""
    target = path.resolve()
    with _scratch_beside(target) as scratch:
        check_folder(path, overwrite, marker)
        new = scratch / "new"
        new.mkdir()
        yield new
        check_folder(path, overwrite, marker)  # another run may have finished meanwhile
        try:
            if target.exists():
                target.rename(scratch / _REPLACED)
            new.rename(target)
        except BaseException:
            _undo_half_a_replacement(scratch, target)
            raise


def make_writable_folder(folder: Path) -> None:
    """Make a folder if it is missing, and refuse one in which no file can be written."""
    with _write_errors_explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def work_folder(folder: Path, identity: str, overwrite: bool) -> Iterator[None]:
    """Hold a folder of unfinished work, which one run may use at a time.

    The work that is there is kept if it was done under the same ``identity``. Other work is refused, or is deleted if
    ``overwrite`` allows it.
    """
    marker = folder / "fingerprint"
    if _is_occupied(folder) and not marker.is_file():
        raise NbmlmError(f"{folder} is in the way: this command did not make it. Move it, or choose another --out.")
    make_writable_folder(folder)
    with exclusive(folder), full_disk_explained(folder):
        earlier_work = [path for path in folder.iterdir() if path != marker]
        if earlier_work and marker.read_text() == identity:
            log.info("Going on from the work in %s", folder)
        elif earlier_work and not overwrite:
            raise NbmlmError(
                f"{folder} holds stages of other data or settings. Repeat that command to go on from them, or pass "
                "--overwrite to start again."
            )
        else:
            for path in earlier_work:
                _delete(path)
            marker.write_text(identity)
        yield


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


@contextmanager
def exclusive(folder: Path, name: Path | None = None) -> Iterator[None]:
    """Lock a folder until the ``with`` body or the process ends. If another run has it, refuse at once.

    The lock is on the folder itself, so there is no lock file to be left behind. Where folders cannot be locked, the
    work goes on without a lock. The message speaks of ``name``, if that is given.
    """
    from filelock import lock_descriptor  # it is slow to import, and `nbmlm --help` does not need it

    if sys.platform == "win32":  # it cannot open a folder
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            is_free = lock_descriptor(descriptor, blocking=False)
        except OSError:  # some network file systems have no locks
            is_free = True
        if not is_free:
            raise NbmlmError(f"Another run is writing {name or folder}. Wait for it, or choose another place.")
        yield
    finally:
        os.close(descriptor)


@contextmanager
def full_disk_explained(target: Path) -> Iterator[None]:
    """Give one message for a full disk, for which torch, safetensors and numpy each have an error of their own."""
    try:
        yield
    except (NbmlmError, BrokenPipeError):
        raise
    except Exception as error:
        if getattr(error, "errno", None) in _NO_ROOM_ERRORS or _free_bytes(target) < _FULL_DISK_BYTES:
            raise NbmlmError(
                f"No room is left to write {target}. What was there is unchanged. Free some space."
            ) from None
        raise


def _free_bytes(target: Path) -> int:
    """Return the free space on the disk where ``target`` is, or would be."""
    nearest = next(path for path in (target, *target.resolve().parents) if path.exists())
    return shutil.disk_usage(nearest).free


@contextmanager
def _write_errors_explained(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NbmlmError(f"Cannot write {target}: {error.strerror}. Choose another destination.") from None


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    """Yield a new, locked scratch folder, and delete it afterwards. Refuse if another run has one for ``target``."""
    prefix = f".{target.name}.partial-"
    with _write_errors_explained(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        for other_scratch in target.parent.glob(f"{glob.escape(prefix)}*"):
            with exclusive(other_scratch, target):
                _undo_half_a_replacement(other_scratch, target)
                if time.time() - other_scratch.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(other_scratch, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
    try:
        with exclusive(scratch, target), full_disk_explained(target):
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _undo_half_a_replacement(scratch: Path, target: Path) -> None:
    """Put the old folder back, if a run stopped after moving it away and before moving the new one in."""
    replaced = scratch / _REPLACED
    if replaced.is_dir() and not target.exists():
        replaced.rename(target)
