"""Reads rows of a trained n-gram table as float32."""

from __future__ import annotations

import numpy as np

Rows = np.ndarray  # float16

# For converting float16 by hand, which is several times as fast as NumPy's own way.
HALF_BIAS = 2.0**112  # the gap between the exponent biases of float32 and float16
EXTRA_BITS = 13  # float32 has this many more bits of mantissa
SIGN_AND_HALF_BITS = 0x8FFFE000  # of a float32: the sign, and the place of a float16's exponent and mantissa


def float_rows(table: Rows, ids: np.ndarray) -> np.ndarray:
    """Return a new float32 array, with a row in the place of each id."""
    bits = table.view(np.int16).take(ids, axis=0).astype(np.int32).view(np.uint32)
    bits <<= EXTRA_BITS
    bits &= SIGN_AND_HALF_BITS
    rows = bits.view(np.float32)
    rows *= HALF_BIAS
    return rows
