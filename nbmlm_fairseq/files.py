"""Writes outputs so that they appear whole or not at all, and keeps two runs from writing to one place.

An output is written in a hidden scratch folder beside its destination, and then renamed. Of what was there, only
the files that ``ownership.py`` knows to be ours and unchanged are deleted.
"""

from __future__ import annotations

import errno
import filecmp
import glob
import itertools
import logging
import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nbmlm_fairseq.errors import NbmlmError, worded
from nbmlm_fairseq.layouts import FINGERPRINT
from nbmlm_fairseq.ownership import (
    OurFiles,
    files_below,
    is_clutter,
    is_readable_file,
    is_real_folder,
    record_file,
    record_folder,
)

log = logging.getLogger(__name__)

# A killed run's scratch folder is known by its age, because not every file system has locks.
_ABANDONED_AFTER_SECONDS = 2 * 24 * 60 * 60
_NEW = "new"  # where, in a scratch folder, the output is written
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
    """Refuse also to replace a folder in which we did not write ``marker``, the file that all of its kind have."""
    if _is_occupied(path) and not OurFiles.of(path).are_marked_by(marker):
        raise NbmlmError(
            f"{path} exists and was not made by this command (it has no {marker} of ours), so even {_overwrite()} "
            "will not replace it. Choose another destination."
        )
    check_destination(path, overwrite)


def make_way(path: Path, overwrite: bool, marker: str) -> None:
    """Rename what ``check_folder`` would refuse. It has come during the work, which a refusal would now lose."""
    try:
        check_folder(path, overwrite, marker)
    except NbmlmError:
        _set_aside(path.resolve(), path.resolve())


def cache_folder() -> Path:
    """Return our folder among the user's caches. It raises RuntimeError if the user has no home."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nbmlm")


def check_outside(sources: Iterable[str | Path], folder: Path) -> None:
    """Refuse a destination ``folder`` that holds one of the command's own inputs."""
    for source in sources:
        if folder.resolve() in Path(source).resolve().parents:
            raise NbmlmError(f"{source} lies inside {folder}, which would be replaced. Choose another destination.")


def _is_occupied(path: Path) -> bool:
    """Tell whether anything but an empty folder is there."""
    return not all(map(is_clutter, path.iterdir())) if path.is_dir() else path.exists()


@contextmanager
def new_file(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a path to write to, with the same name. The file becomes ``path`` if the ``with`` body succeeds.

    A file that was there is kept under another name, unless it is ours and unchanged or the new one repeats it.
    """
    if path.is_dir():
        raise NbmlmError(f"{path} is a folder. Give the name of a file to write.")
    check_destination(path, overwrite)
    is_device_or_pipe = path.exists() and not path.is_file()
    if is_device_or_pipe:  # nothing can be renamed over it
        yield path
        return
    target = path.resolve()
    with _scratch_beside(target) as scratch:
        new = scratch / _NEW / target.name
        yield new
        _follow_umask(new.parent)
        if (
            target.is_file()
            and not _is_repeated_in(target, new)
            and not OurFiles.of(target.parent).is_unchanged(target)
        ):
            _set_aside(target, target)
        os.replace(new, target)
        record_file(target)


@contextmanager
def new_folder(path: Path, overwrite: bool, marker: str) -> Iterator[Path]:
    """Yield an empty folder, which becomes ``path`` if the ``with`` body succeeds. ``check_folder`` guards it.

    Files that people added to the old folder stay where they are. Those that they changed stay under other names.
    """
    target = path.resolve()
    with _scratch_beside(target) as scratch:
        check_folder(path, overwrite, marker)
        new = scratch / _NEW
        yield new
        _follow_umask(new)
        record_folder(new)
        make_way(path, overwrite, marker)
        if target.exists():
            target.rename(scratch / _REPLACED)
        new.rename(target)


def _follow_umask(folder: Path) -> None:
    """Give all that is in a new folder the usual permissions. safetensors, for one, writes for its owner alone."""
    usual = stat.S_IMODE(folder.stat().st_mode)  # mkdir applied the umask, which cannot be read safely among threads
    for path in folder.rglob("*"):
        with suppress(OSError):  # some file systems have no permissions
            path.chmod(usual if path.is_dir() else usual & 0o666)


def _is_repeated_in(old: Path, new: Path) -> bool:
    """Tell whether the file ``new`` holds all that ``old`` does."""
    if not (is_readable_file(old) and is_readable_file(new)):
        return False
    return old.stat().st_size == 0 or filecmp.cmp(old, new, shallow=False)


def _set_aside(path: Path, place: Path) -> None:
    """Keep a file or a folder under a free name beside ``place``, where it was, and say so."""
    names = (place.with_name(f"{place.stem}.kept-{number}{place.suffix}") for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    path.rename(kept)
    log.warning("%s may hold work of yours, so it is kept as %s", place, kept.name)


def make_writable_folder(folder: Path) -> None:
    """Make a folder if it is missing, and refuse one in which no file can be written."""
    with _write_errors_explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def work_folder(folder: Path, identity: str, overwrite: bool) -> Iterator[None]:
    """Hold a folder of unfinished work, which one run may use at a time.

    The work that is there is kept if it was done under the same ``identity``. Other work is refused, or is deleted if
    ``overwrite`` allows it. ``layouts.py`` says which files are work, and what an identity looks like.
    """
    marker = folder / FINGERPRINT
    if _is_occupied(folder) and not OurFiles.of(folder).are_marked_by(FINGERPRINT):
        raise NbmlmError(f"{folder} is in the way: this command did not make it. Move it, or choose another --out.")
    make_writable_folder(folder)
    with exclusive(folder), full_disk_explained(folder):
        earlier_work = [path for path in OurFiles.of(folder).below(folder) if path != marker]
        if earlier_work and marker.read_text() == identity:
            log.info("Going on from the work in %s", folder)
        elif earlier_work and not overwrite:
            raise NbmlmError(
                f"{folder} holds stages of other data or settings. Repeat that command to go on from them, or pass "
                "--overwrite to start again."
            )
        else:
            _empty_of_work(folder)
            marker.write_text(identity)
        yield


def delete_work_folder(folder: Path) -> None:
    """Delete the work in a folder, and the folder too unless people have put files in it."""
    _empty_of_work(folder)
    if list(files_below(folder)) == [folder / FINGERPRINT]:
        shutil.rmtree(folder)
    else:
        log.info("%s is kept, as it holds files of yours", folder)


def _empty_of_work(folder: Path) -> None:
    """Delete our files but for the fingerprint. A stage that is not all ours is renamed, or it would pass for done."""
    ours = OurFiles.of(folder)
    for stage in sorted(folder.iterdir()):
        if stage.name == FINGERPRINT:
            continue
        written = ours.below(stage)
        for path in filter(ours.is_unchanged, written):
            path.unlink()
        if is_real_folder(stage) and not any(files_below(stage)):
            shutil.rmtree(stage)
        elif written and os.path.lexists(stage):
            _set_aside(stage, stage)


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
                _end_replacement(other_scratch, target)
                if time.time() - other_scratch.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(other_scratch, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
        (scratch / _NEW).mkdir()
    try:
        with exclusive(scratch, target), full_disk_explained(target):
            try:
                yield scratch
            finally:
                _end_replacement(scratch, target)
    finally:
        if not (scratch / _REPLACED).exists():  # or it may still hold people's files, which the next run brings back
            shutil.rmtree(scratch, ignore_errors=True)


def _end_replacement(scratch: Path, target: Path) -> None:
    """Move people's files from the old folder to the new one. If a run stopped before that came, put the old back."""
    replaced = scratch / _REPLACED
    if not replaced.is_dir():
        return
    if not target.exists():
        replaced.rename(target)
        return
    ours = OurFiles.of(replaced)
    try:
        for path in ours.others(replaced):
            place = target / path.relative_to(replaced)
            if _is_repeated_in(path, place):
                continue
            place.parent.mkdir(parents=True, exist_ok=True)
            if ours.include(path) or os.path.lexists(place):
                _set_aside(path, place)
            else:
                path.rename(place)
    except OSError as error:
        raise NbmlmError(
            f"Your files cannot be moved to {target} from {replaced}: {error.strerror}. "
            "Move them, and delete that folder."
        ) from None
    replaced.rename(scratch / "to delete")
