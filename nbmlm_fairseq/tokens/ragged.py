"""Rows of ids of unequal length, in two flat arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

CHUNK_IDS = 1 << 21  # the ids that are worked on at once, which bounds the temporary arrays
_ID_BITS = 32


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Return where each row starts, and where the last ends. They are 64-bit, as a corpus can pass 2**31 ids."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def cut_into(pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut row ``i`` into ``pieces[i]`` pieces. Return each piece's row, and its number within that row.

    For ``[2, 0, 3]``, the rows are ``[0, 0, 2, 2, 2]`` and the numbers are ``[0, 1, 0, 1, 2]``.
    """
    rows = np.repeat(np.arange(len(pieces)), pieces)
    first_piece_of_row = offsets_of(pieces)[:-1]
    return rows, np.arange(len(rows)) - first_piece_of_row[rows]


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
    def concatenate(cls, chunks: Sequence[Ragged]) -> Ragged:
        """Return the rows of all the chunks, in order."""
        sizes = np.concatenate([chunk.sizes for chunk in chunks])
        return cls(np.concatenate([chunk.ids for chunk in chunks]), offsets_of(sizes))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    @property
    def sizes(self) -> np.ndarray:
        """The number of ids in each row."""
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray, limit: int | None = None) -> Ragged:
        """Return a copy of the given rows, each cut to ``limit`` ids."""
        starts = self.offsets[rows]
        sizes = self.offsets[rows + 1] - starts
        if limit is not None:
            sizes = np.minimum(sizes, limit)
        stops = starts + sizes
        taken = [self.ids[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
        no_ids = self.ids[:0]  # gives the type where no row is taken
        return Ragged(np.concatenate([no_ids, *taken]), offsets_of(sizes))

    def only(self, is_kept: np.ndarray) -> Ragged:
        """Return the same rows, with just the marked ids."""
        kept = np.flatnonzero(is_kept)
        return Ragged(self.ids[kept], np.searchsorted(kept, self.offsets))

    def distinct(self) -> tuple[Ragged, np.ndarray]:
        """Return each row's distinct ids in rising order, and how often each of those is in its row."""
        row_starts = np.arange(len(self.offsets), dtype=np.int64) << _ID_BITS
        entries, repeats = np.unique(np.repeat(row_starts[:-1], self.sizes) | self.ids, return_counts=True)
        return Ragged(entries & ((1 << _ID_BITS) - 1), np.searchsorted(entries, row_starts)), repeats

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of each row's values. ``values`` has a number, or a row of numbers, for each id."""
        sums = np.zeros((len(self), *values.shape[1:]), values.dtype)
        has_ids = self.sizes > 0
        sums[has_ids] = np.add.reduceat(values, self.offsets[:-1][has_ids])
        return sums

    def chunks(self, most: int = CHUNK_IDS) -> Iterator[tuple[slice, Ragged]]:
        """Yield runs of whole rows with about ``most`` ids each: the rows' numbers, and a view of those rows."""
        for rows in runs(self.offsets, most):
            offsets = self.offsets[rows.start : rows.stop + 1]
            yield rows, Ragged(self.ids[offsets[0] : offsets[-1]], offsets - offsets[0])


def runs(offsets: np.ndarray, most: int = CHUNK_IDS) -> Iterator[slice]:
    """Cut rows into consecutive runs of at most ``most`` ids; a longer row is a run of its own."""
    start = 0
    while start < len(offsets) - 1:
        last_that_fits = int(np.searchsorted(offsets, offsets[start] + most, "right")) - 1
        stop = max(start + 1, last_that_fits)
        yield slice(start, stop)
        start = stop
