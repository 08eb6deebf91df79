"""The two forms of a trained n-gram table, whole and small, as inference reads them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# For converting float16 by hand, which is several times as fast as NumPy's own way.
_HALF_BIAS = 2.0**112  # the gap between the exponent biases of float32 and float16
_EXTRA_BITS = 13  # float32 has this many more bits of mantissa
_SIGN_AND_HALF_BITS = 0x8FFFE000  # of a float32: the sign, and the place of a float16's exponent and mantissa


class WholeTable(NamedTuple):
    """The table as it was trained."""

    halves: np.ndarray  # float16

    @property
    def shape(self) -> tuple[int, ...]:
        return self.halves.shape

    def rows(self, ids: np.ndarray) -> np.ndarray:
        """Return a new float32 array, with a row in the place of each id."""
        bits = self.halves.view(np.int16).take(ids, axis=0).astype(np.int32).view(np.uint32)
        bits <<= _EXTRA_BITS
        bits &= _SIGN_AND_HALF_BITS
        rows = bits.view(np.float32)
        rows *= _HALF_BIAS
        return rows

    def restored(self, vectors: np.ndarray) -> np.ndarray:
        return vectors


class SmallTable(NamedTuple):
    """Every row of a table, along the axes that count most, in whole steps of eight bits or four.

    A row is right only up to a factor of its own, which is in the scales of the table's moments.
    """

    steps: np.ndarray  # int8; of four bits, the bytes' upper halves hold a row's first steps, and the lower the rest
    step_sizes: np.ndarray  # by axis
    axes: np.ndarray  # a unit vector in each row, as wide as the whole table

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.steps), len(self.axes)

    @staticmethod
    def in_pairs(steps: np.ndarray) -> np.ndarray:
        """Pack int8 rows whose steps have four bits."""
        upper, lower = np.split(steps, 2, axis=1)
        return upper * 16 | lower & 15

    def rows(self, ids: np.ndarray) -> np.ndarray:
        """Return a new float32 array, with a row in the place of each id."""
        steps = self.steps.take(ids, axis=0)
        is_in_pairs = steps.shape[-1] < len(self.axes)
        if is_in_pairs:
            steps = np.concatenate([steps, steps * 16], axis=-1) >> 4
        rows = steps.astype(np.float32)
        rows *= self.step_sizes
        return rows

    def restored(self, vectors: np.ndarray) -> np.ndarray:
        """Turn vectors along the axes into those of the whole table, each by a product of its own."""
        return (vectors[:, None, :] @ self.axes)[:, 0, :]
