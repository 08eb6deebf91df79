"""Attention and dropout that are fast on a CPU.

There torch's generator is serial, and drawing dropout's masks takes longer than a small model's matrix products.
So a mask is a slice of one long random mask, from a random start. Its elements are independent, each is dropped at
the given rate, and the backward pass needs nothing stored. The start comes from torch's generator, which fairseq
seeds at every update, so resuming stays exact.

The letters after a name give its shape: B documents, Q queries and K keys a document, and H heads of width E.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from nbmlm_fairseq.encoders.devices import torch_has

_SCORES_AT_ONCE = 1 << 20  # so few stay in the cache between the two matrix products
_SPAN = 1 << 22  # both the length of the longest slice, and the number of possible starts


def attend(
    q_BHQE: torch.Tensor, k_BHKE: torch.Tensor, v_BHKE: torch.Tensor, real_BK: torch.Tensor | None, rate: float
) -> torch.Tensor:
    """Return what each query attends to. ``real_BK`` is false at keys that are padding, and ``rate`` is dropout's."""
    real_B11K = None if real_BK is None else real_BK[:, None, None]
    fused_kernel_serves = not rate or not q_BHQE.is_cpu  # on a CPU, torch's fused kernel has no dropout
    if not fused_kernel_serves and torch_has("_softmax_backward_data", "training uses torch's slower attention"):
        return _AttentionWithDropout.apply(q_BHQE, k_BHKE, v_BHKE, real_B11K, rate)
    with kernels_for_any_shape():
        return scaled_dot_product_attention(q_BHQE, k_BHKE, v_BHKE, attn_mask=real_B11K, dropout_p=rate)


def kernels_for_any_shape() -> AbstractContextManager[Any]:
    """Keep torch's attention from choosing cuDNN, which builds a plan for each new shape. An epoch has thousands."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


class _AttentionWithDropout(torch.autograd.Function):
    """Works through a few documents at a time, and keeps only their probabilities and masks for the backward pass."""

    @staticmethod
    def forward(
        ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, real: torch.Tensor | None, rate: float
    ) -> torch.Tensor:
        documents, heads, queries, width = q.shape
        scores_in_document = max(1, heads * queries * k.shape[2])
        chunk_size = max(1, _SCORES_AT_ONCE // scores_in_document)
        ctx.chunks = [slice(start, start + chunk_size) for start in range(0, documents, chunk_size)]
        ctx.scale = width**-0.5
        q = q * ctx.scale
        attended = _empty_like(q)
        all_probabilities = []
        all_masks = []
        for chunk in ctx.chunks:
            scores = q[chunk] @ k[chunk].mT
            if real is not None and not real[chunk].all():
                scores += torch.where(real[chunk], 0.0, -torch.inf)
            probabilities = torch.softmax(scores, -1)
            mask = mask_like(scores, rate)
            dropped = torch.mul(probabilities, mask, out=scores)  # the scores' memory is free again
            attended[chunk] = dropped @ v[chunk]
            all_probabilities.append(probabilities)
            all_masks.append(mask)
        ctx.save_for_backward(q, k, v, *all_probabilities, *all_masks)
        return attended

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        q, k, v, *saved = ctx.saved_tensors  # q is already scaled
        all_probabilities = saved[: len(ctx.chunks)]
        all_masks = saved[len(ctx.chunks) :]
        grad_q, grad_k, grad_v = _empty_like(q), _empty_like(k), _empty_like(v)
        for chunk, probabilities, mask in zip(ctx.chunks, all_probabilities, all_masks, strict=True):
            grad_v[chunk] = (probabilities * mask).mT @ grad[chunk]
            grad_probabilities = (grad[chunk] @ v[chunk].mT).mul_(mask)
            grad_scores = torch._softmax_backward_data(grad_probabilities, probabilities, -1, q.dtype)
            del grad_probabilities  # so that the products below can reuse its memory
            torch.mul(grad_scores @ k[chunk], ctx.scale, out=grad_q[chunk])
            grad_k[chunk] = grad_scores.mT @ q[chunk]
        return grad_q, grad_k, grad_v, None, None


def _empty_like(x_BHQE: torch.Tensor) -> torch.Tensor:
    """Return an empty tensor that is stored token by token, so that the surrounding layers take it without a copy."""
    return torch.empty_like(x_BHQE.transpose(1, 2), memory_format=torch.contiguous_format).transpose(1, 2)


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
