"""Makes a trained n-gram table small, without losing any n-gram.

Rare n-grams are most of a table, and together they matter. But the rows lie close to a space of far fewer dimensions
than they were trained in, and a document's vector averages out the rounding of its many rows.
"""

from __future__ import annotations

import math

import numpy as np

from nbmlm_fairseq.vectors.inference import Moments
from nbmlm_fairseq.vectors.rows import SmallTable, WholeTable
from nbmlm_fairseq.vectors.settings import TINY

MOST_BYTES = 100_000_000  # a table that would take more in the fine form gets the coarse one
_FINE = (352, 8)  # axes, and bits a number; on short texts, fewer of either cost a little
_COARSE = (224, 4)  # this costs nothing on IMDB's dev split
_ROUNDED_AT_ONCE = 1024  # rows


def shrunk(table: WholeTable, moments: Moments) -> tuple[SmallTable, Moments]:
    """Return the small table, and the moments that go with it."""
    size = len(moments.scales)
    most_axes, bits = _FINE if size * math.prod(_FINE) // 8 <= MOST_BYTES else _COARSE
    axes, variances = _principal_axes(moments, most_axes)
    mean = axes @ moments.mean
    step_sizes = np.sqrt(variances + mean**2 + TINY)  # so that every axis makes full use of its steps
    in_steps = axes.T / step_sizes

    largest_step = 2 ** (bits - 1) - 1
    steps = np.empty((size, len(axes) * bits // 8), np.int8)
    scales = np.empty(size, np.float32)
    for start in range(0, size, _ROUNDED_AT_ONCE):
        ids = np.arange(start, min(start + _ROUNDED_AT_ONCE, size))
        rows = table.rows(ids) @ in_steps
        factors = np.maximum(np.abs(rows).max(axis=1), TINY) / largest_step
        rounded = np.rint(rows / factors[:, None]).astype(np.int8)
        steps[ids] = rounded if bits == 8 else SmallTable.in_pairs(rounded)
        scales[ids] = factors * moments.scales[ids]
    return SmallTable(steps, step_sizes, axes), Moments(scales, mean, variances)


def _principal_axes(moments: Moments, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the axes that keep most of the rows' lengths, and the variance along each. They are uncorrelated."""
    mean, covariance = moments.mean.astype(np.float64), moments.covariance.astype(np.float64)
    # The mean must lie in the space too. Rows hardly vary along it, but every score depends on it.
    space = np.linalg.eigh(covariance + np.outer(mean, mean))[1][:, -most:]
    variances, turn = np.linalg.eigh(space.T @ covariance @ space)
    return np.ascontiguousarray((space @ turn).T, np.float32), np.maximum(variances, 0).astype(np.float32)
