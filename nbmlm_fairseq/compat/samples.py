"""Cuts texts into samples with fairseq's own private function, so that they are exactly those of ``masked_lm``."""

from __future__ import annotations

import numpy as np
from fairseq.data import token_block_utils_fast

from nbmlm_fairseq.compat.checks import require

_BLANK_LINE_SIZE = 1  # under complete_doc, an item that holds </s> alone separates two documents


def stock_spans(sizes: np.ndarray, break_mode: str, length: int) -> np.ndarray:
    """Return the start and the stop of each sample of about ``length`` tokens, in items that lie end to end."""
    slice_indices = require(token_block_utils_fast, "_get_slice_indices_fast", f"use --sample-break-mode {break_mode}")
    return slice_indices(sizes, break_mode, length, _BLANK_LINE_SIZE).reshape(-1, 2)
