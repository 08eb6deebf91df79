"""Finds a damaged file in a saved model, which could otherwise load without complaint and give wrong answers."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.ownership import checksum


def checksums_of(folder: Path) -> dict[str, str]:
    """Return the CRC-32 of every file below the folder, by its path from there."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files}


def check_files(folder: Path, checksums: Mapping[str, str]) -> None:
    for name, expected in checksums.items():
        path = folder / name
        if not path.is_file():
            raise NbmlmError(f"{folder} is damaged: it has no {name}. Copy the whole folder again.")
        if checksum(path) != expected:
            raise NbmlmError(
                f"{folder} is damaged: {name} has changed since it was saved. Copy the whole folder again."
            )
