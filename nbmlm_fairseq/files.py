"""Outputs appear whole or not at all: each is written under a temporary name, then renamed."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nbmlm_fairseq.errors import NbmlmError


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
    check_folder(path, overwrite, marker)
    target = path.resolve()
    with _scratch_beside(target) as scratch:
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


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{target.name}.partial-", dir=target.parent))
    except OSError as error:
        raise NbmlmError(f"Cannot write {target}: {error.strerror}. Choose another destination.") from None
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
