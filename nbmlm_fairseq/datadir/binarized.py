"""fairseq's binarized data: ids in ``.bin``, each item's size and byte offset in ``.idx``, and tokens in dict.txt.

dict.txt lists the ids from 4 up; the first four are implied.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.ragged import CHUNK_IDS, Ragged, offsets_of, runs
from nbmlm_fairseq.tokens.vocabulary import FAIRSEQ_MASK, FAIRSEQ_SPECIALS, Specials, Vocabulary, one_line

_HEADER = struct.Struct("<9sQBQ")  # magic, version, type code, items
_MAGIC = b"MMIDIDX\x00\x00"
_VERSION = 1
_INDEX_BYTES_AN_ITEM = 12  # an int32 size and an int64 offset

# fairseq's codes for the type of the ids.
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4"}
_INT32 = 4
_UINT16 = 8
_UINT16_LIMIT = 65_500  # fairseq stores a dictionary that is smaller than this in 16 bits

IMPLIED = len(FAIRSEQ_SPECIALS)  # the ids that have no line
_REPEAT = " #fairseq:overwrite"  # without it, fairseq refuses a symbol that it has already seen


@dataclass(frozen=True, eq=False)
class MappedItems(Ragged):
    """Items whose ids are a memory map of the ``.bin`` file at ``path``."""

    path: Path

    def chunks(self, most: int = CHUNK_IDS) -> Iterator[tuple[slice, Ragged]]:
        """Yield runs of rows as ``Ragged`` does, but read from the file, as the map's pages would stay in memory."""
        for rows in runs(self.offsets, most):
            offsets = self.offsets[rows.start : rows.stop + 1]
            start = int(offsets[0])
            stop = int(offsets[-1])
            ids = np.fromfile(self.path, self.ids.dtype, stop - start, offset=start * self.ids.itemsize)
            yield rows, Ragged(ids, offsets - start)


def exists(prefix: Path) -> bool:
    """Return whether items are stored under ``prefix``, which is their path without ``.idx`` or ``.bin``."""
    return Path(f"{prefix}.idx").is_file()


def read_items(prefix: Path) -> MappedItems:
    """Map the items that are stored under ``prefix``, after checking that its two files agree."""
    index = Path(f"{prefix}.idx")
    data = Path(f"{prefix}.bin")
    for path in (index, data):
        if not path.is_file():
            raise NbmlmError(f"{path}: no such file. Run `nbmlm preprocess` or `fairseq-preprocess` to make it.")
    cut_short = f"{data} and {index.name} do not agree; one was cut short. Copy or preprocess them again."
    with open(index, "rb") as file:
        header = file.read(_HEADER.size).ljust(_HEADER.size)  # padded, so that a shorter file fails the next check
        magic, _version, code, count = _HEADER.unpack(header)
        if magic != _MAGIC or code not in _TYPES:
            raise NbmlmError(f"{index} is not in fairseq's mmap format. Binarize again with --dataset-impl mmap.")
        if index.stat().st_size < _HEADER.size + _INDEX_BYTES_AN_ITEM * count:
            raise NbmlmError(cut_short)
        # Items lie end to end, so their offsets follow from the sizes. The stored ones can have overflowed.
        offsets = offsets_of(np.fromfile(file, "<i4", count))
    dtype = np.dtype(_TYPES[code])
    total_ids = offsets[-1]
    if data.stat().st_size != total_ids * dtype.itemsize:
        raise NbmlmError(cut_short)
    # An empty file cannot be mapped.
    ids = np.memmap(data, dtype, "r").view(np.ndarray) if total_ids else np.zeros(0, dtype)
    return MappedItems(ids, offsets, data)


def write_index(path: Path, sizes: np.ndarray, code: int) -> None:
    """Write the ``.idx`` file of items with the given sizes, whose ids have the type that fairseq calls ``code``."""
    byte_offsets = offsets_of(sizes)[:-1] * np.dtype(_TYPES[code]).itemsize
    with open(path, "wb") as file:
        file.write(_HEADER.pack(_MAGIC, _VERSION, code, len(sizes)))
        file.write(sizes.astype("<i4").tobytes())
        file.write(byte_offsets.astype("<i8").tobytes())


class ItemWriter:
    """Writes items whose ids are below ``id_limit``. It writes the index on leaving ``with``, unless by an error."""

    def __init__(self, prefix: Path, id_limit: int = 2**31) -> None:
        self._prefix = prefix
        self._code = _UINT16 if id_limit < _UINT16_LIMIT else _INT32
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


def write_dictionary(path: Path, symbols: Sequence[str], counts: np.ndarray) -> None:
    """Write a file from which fairseq's ``Dictionary.load`` gets the same size and, from 4 up, the same ids."""
    seen = set(FAIRSEQ_SPECIALS)
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        for symbol, count in zip(map(one_line, symbols[IMPLIED:]), counts[IMPLIED:].tolist(), strict=True):
            flag = _REPEAT if symbol in seen else ""
            file.write(f"{symbol} {count}{flag}\n")
            seen.add(symbol)


def read_dictionary(path: Path) -> tuple[list[str], list[int]]:
    """Return the symbol and the count of each id, with fairseq's four specials first."""
    if not path.is_file():
        raise NbmlmError(f"{path}: no such file. Give a directory made by `nbmlm preprocess` or `fairseq-preprocess`.")
    symbols = list(FAIRSEQ_SPECIALS)
    counts = [0] * IMPLIED
    with open(path, encoding="utf-8", errors="replace") as file:
        for number, line in enumerate(file, 1):
            symbol, space, count = line.rstrip().removesuffix(_REPEAT).rpartition(" ")
            if not space or not count.isdecimal():
                raise NbmlmError(f"{path}, line {number}: expected a token, a space and a count. Is it a dict.txt?")
            symbols.append(symbol)
            counts.append(int(count))
    return symbols, counts


def read_stock_vocabulary(path: Path) -> Vocabulary:
    """Return the ids that stock ``masked_lm`` uses: those of the file, then ``<mask>``."""
    symbols, _ = read_dictionary(path)
    if FAIRSEQ_MASK not in symbols:
        symbols.append(FAIRSEQ_MASK)
    return Vocabulary(symbols, Specials(mask=symbols.index(FAIRSEQ_MASK)), str(path))
