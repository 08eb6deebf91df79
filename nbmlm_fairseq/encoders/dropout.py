"""Dropout that draws one random number a tensor, not one an element.

On a CPU, torch's generator is serial, and drawing the masks takes longer than a small model's matrix products.
So a mask is a slice of one long random mask, from a random start. Its elements are independent, each is dropped at
the given rate, and the backward pass needs nothing stored. The start comes from torch's generator, which fairseq
seeds at every update, so resuming stays exact.
"""

from __future__ import annotations

from functools import cache

import numpy as np
import torch

_SPAN = 1 << 22  # the longest slice, and the number of starts


@cache
def _long_mask(rate: float, dtype: torch.dtype) -> torch.Tensor:
    kept = np.random.default_rng(0).random(2 * _SPAN, np.float32) >= rate
    return torch.from_numpy(kept).to(dtype).div_(1 - rate if rate < 1 else 1)


def mask_like(x: torch.Tensor, rate: float) -> torch.Tensor:
    """Zeros, and ``1 / (1 - rate)`` elsewhere. It may be a view, and must not be written to."""
    sizes = [min(_SPAN, x.numel() - done) for done in range(0, max(1, x.numel()), _SPAN)]
    starts = torch.randint(_SPAN, (len(sizes),)).tolist()
    slices = [_long_mask(rate, x.dtype)[start : start + size] for start, size in zip(starts, sizes, strict=True)]
    return (slices[0] if len(slices) == 1 else torch.cat(slices)).view(x.shape)


def dropout(x: torch.Tensor, rate: float) -> torch.Tensor:
    if not rate:
        return x
    return x * mask_like(x, rate) if x.is_cpu else torch.dropout(x, rate, train=True)


def add_dropped(residual: torch.Tensor, x: torch.Tensor, rate: float) -> torch.Tensor:
    return torch.addcmul(residual, x, mask_like(x, rate)) if rate and x.is_cpu else residual + dropout(x, rate)
