"""Dropout that draws one random number for a whole tensor, rather than one for each element.

On a CPU, torch's generator is serial, and drawing the masks takes longer than a small model's matrix products.
So a mask is a slice of one long random mask, from a random start. Its elements are independent, each is dropped at
the given rate, and the backward pass needs nothing stored. The start comes from torch's generator, which fairseq
seeds at every update, so resuming stays exact.
"""

from __future__ import annotations

from functools import cache

import numpy as np
import torch

_SPAN = 1 << 22  # both the length of the longest slice, and the number of possible starts


@cache
def _long_mask(rate: float, dtype: torch.dtype) -> torch.Tensor:
    kept = np.random.default_rng(0).random(2 * _SPAN, np.float32) >= rate
    share_kept = 1 - rate if rate < 1 else 1  # at a rate of 1 the mask is all zeros, and must not become NaN
    return torch.from_numpy(kept).to(dtype).div_(share_kept)


def mask_like(x: torch.Tensor, rate: float) -> torch.Tensor:
    """Return a mask in the shape of ``x``, which is zero with probability ``rate`` and ``1 / (1 - rate)`` elsewhere.

    It may be a view of the long mask, so it must not be written to.
    """
    # A tensor that is longer than the span takes several slices, and an empty one takes one empty slice.
    sizes = [min(_SPAN, x.numel() - done) for done in range(0, max(1, x.numel()), _SPAN)]
    starts = torch.randint(_SPAN, (len(sizes),)).tolist()
    long_mask = _long_mask(rate, x.dtype)
    slices = [long_mask[start : start + size] for start, size in zip(starts, sizes, strict=True)]
    flat_mask = slices[0] if len(slices) == 1 else torch.cat(slices)
    return flat_mask.view(x.shape)


def dropout(x: torch.Tensor, rate: float) -> torch.Tensor:
    if not rate:
        return x
    if x.is_cpu:
        return x * mask_like(x, rate)
    return torch.dropout(x, rate, train=True)


def add_dropped(residual: torch.Tensor, x: torch.Tensor, rate: float) -> torch.Tensor:
    """Return ``residual + dropout(x, rate)``, in one pass over the tensors on a CPU."""
    if rate and x.is_cpu:
        return torch.addcmul(residual, x, mask_like(x, rate))
    return residual + dropout(x, rate)
