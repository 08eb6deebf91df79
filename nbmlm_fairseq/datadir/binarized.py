"""fairseq's mmap format: ids in ``.bin``, and each item's size and byte offset in ``.idx``."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ragged import CHUNK_IDS, Ragged, offsets_of, runs

_HEADER = struct.Struct("<9sQBQ")  # magic, version, type code, items
_MAGIC = b"MMIDIDX\x00\x00"
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4"}
_UINT16, _INT32 = 8, 4


@dataclass(frozen=True, eq=False)
class MappedItems(Ragged):
    path: Path

    def chunks(self, most: int = CHUNK_IDS) -> Iterator[tuple[slice, Ragged]]:
        """Reads the file rather than the map, whose pages would stay in the process's memory."""
        for rows in runs(self.offsets, most):
            offsets = self.offsets[rows.start : rows.stop + 1]
            start, stop = int(offsets[0]), int(offsets[-1])
            ids = np.fromfile(self.path, self.ids.dtype, stop - start, offset=start * self.ids.itemsize)
            yield rows, Ragged(ids, offsets - start)


def exists(prefix: Path) -> bool:
    return Path(f"{prefix}.idx").is_file()


def read_items(prefix: Path) -> MappedItems:
    index, data = Path(f"{prefix}.idx"), Path(f"{prefix}.bin")
    for path in (index, data):
        if not path.is_file():
            raise NbmlmError(f"{path}: no such file. Run `nbmlm preprocess` or `fairseq-preprocess` to make it.")
    with open(index, "rb") as file:
        magic, _, code, count = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if magic != _MAGIC or code not in _TYPES:
            raise NbmlmError(f"{index} is not in fairseq's mmap format. Binarize again with --dataset-impl mmap.")
        whole = index.stat().st_size >= _HEADER.size + 12 * count
        # Items lie end to end, so their offsets follow from the sizes. The stored ones can have overflowed.
        offsets = offsets_of(np.fromfile(file, "<i4", count if whole else 0))
    dtype = np.dtype(_TYPES[code])
    if not whole or data.stat().st_size != offsets[-1] * dtype.itemsize:
        raise NbmlmError(f"{data} and {index.name} do not agree; one was cut short. Copy or preprocess them again.")
    ids = np.memmap(data, dtype, "r").view(np.ndarray) if offsets[-1] else np.zeros(0, dtype)
    return MappedItems(ids, offsets, data)


def write_index(path: Path, sizes: np.ndarray, code: int) -> None:
    with open(path, "wb") as file:
        file.write(_HEADER.pack(_MAGIC, 1, code, len(sizes)))
        file.write(sizes.astype("<i4").tobytes())
        file.write((offsets_of(sizes)[:-1] * np.dtype(_TYPES[code]).itemsize).astype("<i8").tobytes())


class ItemWriter:
    """Appends items with ids below ``id_limit``. The index is written when the ``with`` block ends well."""

    def __init__(self, prefix: Path, id_limit: int = 2**31) -> None:
        self._prefix = prefix
        self._code = _UINT16 if id_limit < 65_500 else _INT32  # fairseq's own threshold
        self._sizes = array("i")

    def __enter__(self) -> ItemWriter:
        self._prefix.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(f"{self._prefix}.bin", "wb")
        return self

    def add(self, items: Ragged) -> None:
        self._file.write(items.ids.astype(_TYPES[self._code]).tobytes())
        self._sizes.extend(items.sizes.tolist())

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._file.close()
        if error_type is None:
            write_index(Path(f"{self._prefix}.idx"), np.asarray(self._sizes), self._code)
