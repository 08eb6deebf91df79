"""Tells which files we wrote and nobody has changed since. Only those may ever be deleted.

An output folder holds a record of its files, with their checksums. A single file is stamped with its checksum. A folder
of an earlier release has no record, nor has one of unfinished work, so those are known by their layout.
"""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from nbmlm_fairseq.layouts import LAYOUTS, RECORD, Layout

_BYTES_AT_ONCE = 1 << 22
_NANOSECONDS_A_MILLISECOND = 1_000_000
_CLUTTER = re.compile(r"\.DS_Store|\._.+|Thumbs\.db|desktop\.ini")  # what file managers leave in any folder
_RECORDED = Layout(RECORD, signature="", internal=re.escape(RECORD))
_NOT_OURS = Layout(marker="", signature="", internal="")


@dataclass(frozen=True)
class OurFiles:
    """The files that we wrote in a folder. There are none, if the folder is not ours."""

    folder: Path
    checksums: Mapping[str, str] = field(default_factory=dict)
    layout: Layout = _NOT_OURS

    @classmethod
    def of(cls, folder: Path) -> OurFiles:
        if recorded := _checksums_in(folder / RECORD):
            return cls(folder, recorded, _RECORDED)
        for layout in LAYOUTS:
            is_signed = re.search(layout.signature, _text_of(folder / layout.marker), re.DOTALL)
            if is_signed and re.fullmatch(layout.folder_name, folder.name):
                return cls(folder, _checksums_in(folder / layout.marker), layout)
        return cls(folder)

    def are_marked_by(self, marker: str) -> bool:
        """Tell whether the folder is ours, and is of the kind that the file ``marker`` stands for."""
        return (self.folder / marker).is_file() and (marker in self.checksums or marker == self.layout.marker)

    def include(self, path: Path) -> bool:
        """Tell whether we wrote a file of that name, whatever it holds now."""
        name = self._name(path)
        return name in self.checksums or bool(re.fullmatch(f"{self.layout.internal}|{self.layout.editable}", name))

    def below(self, path: Path) -> list[Path]:
        """Return those that are at or below ``path``."""
        return [file for file in files_below(path) if self.include(file)]

    def is_unchanged(self, path: Path) -> bool:
        """Tell whether a file is as we wrote it. Where that cannot be known, the answer is no."""
        name = self._name(path)
        if path.is_symlink() or not is_readable_file(path):
            return False
        if recorded := self.checksums.get(name) or _checksums_in(path.parent / RECORD).get(path.name):
            return checksum(path) == recorded
        return bool(re.fullmatch(self.layout.internal, name)) or _has_stamp(path)

    def others(self, folder: Path) -> Iterator[Path]:
        """Yield what people have added or changed below ``folder``. A folder of their own comes whole."""
        for path in sorted(folder.iterdir()):
            if is_real_folder(path) and self.below(path):
                yield from self.others(path)
            elif any(files_below(path)) and not (self.include(path) and self.is_unchanged(path)):
                yield path

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def record_folder(folder: Path) -> None:
    """Record every file of a new folder as ours."""
    known = _checksums_in(folder / "model.json")  # a saved model has worked most of them out already
    names = [path.relative_to(folder).as_posix() for path in files_below(folder)]
    _write_record(folder, {name: known.get(name) or checksum(folder / name) for name in names})


def record_file(path: Path) -> None:
    """Record a new file as ours: in its folder's record if it takes the place of a file there, and else by a stamp."""
    recorded = _checksums_in(path.parent / RECORD)
    if path.name in recorded:
        _write_record(path.parent, recorded | {path.name: checksum(path)})
        return
    status = path.stat()
    whole_milliseconds = status.st_mtime_ns - status.st_mtime_ns % _NANOSECONDS_A_MILLISECOND
    with suppress(OSError):  # a file without a stamp is kept, so nothing is lost
        os.utime(path, ns=(status.st_atime_ns, whole_milliseconds + _stamp(path)))


def _stamp(path: Path) -> int:
    """Return six digits of a file's checksum. They become the digits of its modification time below a millisecond.

    That needs no second file and no room in the file's format, and an edit breaks it. So does a plain copy.
    """
    return int(checksum(path), 16) % _NANOSECONDS_A_MILLISECOND


def _has_stamp(path: Path) -> bool:
    return path.stat().st_mtime_ns % _NANOSECONDS_A_MILLISECOND == _stamp(path)


def checksum(path: Path) -> str:
    """Return a file's CRC-32."""
    value = 0
    with open(path, "rb") as file:
        for chunk in iter(partial(file.read, _BYTES_AT_ONCE), b""):
            value = zlib.crc32(chunk, value)
    return f"{value:08x}"


def files_below(path: Path) -> Iterator[Path]:
    """Yield all but folders and clutter, at or below ``path``. Links are not followed."""
    if is_real_folder(path):
        for inner in sorted(path.iterdir()):
            yield from files_below(inner)
    elif not is_clutter(path):
        yield path


def is_readable_file(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK)


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def is_clutter(path: Path) -> bool:
    return bool(_CLUTTER.fullmatch(path.name))


def _write_record(folder: Path, checksums: Mapping[str, str]) -> None:
    (folder / RECORD).write_text(json.dumps({"checksums": checksums}, indent=1) + "\n", encoding="utf-8")


def _checksums_in(path: Path) -> dict[str, Any]:
    """Return the checksums that a record or a model.json lists. One that is missing or damaged lists none."""
    try:
        return dict(json.loads(_text_of(path))["checksums"])
    except (ValueError, KeyError, TypeError):
        return {}


def _text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""
