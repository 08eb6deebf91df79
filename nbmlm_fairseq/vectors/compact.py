"""Makes a large n-gram table small, by keeping only the rows that count, in eight bits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

MOST_BYTES = 100_000_000  # a table that takes no more in half precision is left as it is
_LARGEST_STEP = 127


class CompactTable(NamedTuple):
    ids: np.ndarray  # of the n-grams whose rows are kept, in rising order
    steps: np.ndarray  # int8, with a row for each of those
    step_sizes: np.ndarray  # a row of the table is its steps times its step size

    @classmethod
    def of(cls, table: np.ndarray, importance: np.ndarray) -> CompactTable:
        """Keep as many of the most important rows as fit in ``MOST_BYTES``."""
        ids = np.sort(np.argsort(-importance, kind="stable")[: MOST_BYTES // table.shape[1]])
        rows = table[ids].astype(np.float32)
        step_sizes = np.maximum(np.abs(rows).max(axis=1), 1e-12) / _LARGEST_STEP
        rows /= step_sizes[:, None]
        return cls(ids.astype(np.int32), rows.round().astype(np.int8), step_sizes)

    def expanded(self, size: int) -> np.ndarray:
        """Return a float16 table of ``size`` rows, with zeros in those that were not kept."""
        table = np.zeros((size, self.steps.shape[1]), np.float16)
        table[self.ids] = self.steps * self.step_sizes[:, None]
        return table
