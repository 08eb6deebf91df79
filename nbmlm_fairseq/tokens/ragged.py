"""Rows of ids of unequal length, in two flat arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

CHUNK_IDS = 1 << 21


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Where each row starts, and where the last ends. Always 64-bit: corpora pass 2**31 ids."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row ``i`` is ``ids[offsets[i]:offsets[i + 1]]``. ``ids`` may be a memory map."""

    ids: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[int]] | Sequence[np.ndarray]) -> Ragged:
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls(np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]), offsets)

    @classmethod
    def concatenate(cls, parts: Sequence[Ragged]) -> Ragged:
        sizes = np.concatenate([part.sizes for part in parts])
        return cls(np.concatenate([part.ids for part in parts]), offsets_of(sizes))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray, limit: int | None = None) -> Ragged:
        """A copy of the given rows, each cut to ``limit`` ids."""
        starts = self.offsets[rows]
        sizes = self.offsets[rows + 1] - starts
        if limit is not None:
            sizes = np.minimum(sizes, limit)
        pieces = [self.ids[a:b] for a, b in zip(starts.tolist(), (starts + sizes).tolist(), strict=True)]
        return Ragged(np.concatenate([self.ids[:0], *pieces]), offsets_of(sizes))

    def chunks(self, most: int = CHUNK_IDS) -> Iterator[tuple[slice, Ragged]]:
        """Runs of whole rows with about ``most`` ids each, as views, with the rows that they cover."""
        for rows in runs(self.offsets, most):
            offsets = self.offsets[rows.start : rows.stop + 1]
            yield rows, Ragged(self.ids[offsets[0] : offsets[-1]], offsets - offsets[0])


def runs(offsets: np.ndarray, most: int = CHUNK_IDS) -> Iterator[slice]:
    """Cuts rows into consecutive runs of at most ``most`` ids; a longer row is a run of its own."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + most, "right")) - 1)
        yield slice(start, stop)
        start = stop
