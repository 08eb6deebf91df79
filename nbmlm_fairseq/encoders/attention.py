"""Attention within each document, over tokens that are stored end to end.

Letters after a name give its shape: B documents, N tokens, Q queries and K keys a document, H heads of width E, and
D = H * E.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from nbmlm_fairseq.encoders.dropout import mask_like

_SCORES_AT_ONCE = 1 << 20  # stay in the cache between the two products


class Layout:
    """Where each document's rows lie. Only attention sees them padded, and batches are of like lengths."""

    def __init__(self, lengths: torch.Tensor) -> None:
        shortest, longest = torch.stack(tuple(lengths.aminmax())).tolist()
        self.shape = len(lengths), longest
        self.real_BK = None
        if shortest < longest:
            self.real_BK = torch.arange(longest, device=lengths.device) < lengths[:, None]
            self._places = self.real_BK.flatten().nonzero()[:, 0]
            self._rows = (self.real_BK.flatten().cumsum(0) - 1).clamp(min=0)  # padding repeats a row

    def pad(self, x_ND: torch.Tensor, heads: int) -> torch.Tensor:
        rows = x_ND if self.real_BK is None else x_ND.index_select(0, self._rows)
        return rows.view(*self.shape, heads, x_ND.shape[1] // heads).transpose(1, 2)

    def unpad(self, x_BHQE: torch.Tensor) -> torch.Tensor:
        rows = x_BHQE.transpose(1, 2).flatten(2).flatten(0, 1)
        return rows if self.real_BK is None else rows.index_select(0, self._places)


def attend(
    q_BHQE: torch.Tensor, k_BHKE: torch.Tensor, v_BHKE: torch.Tensor, real_BK: torch.Tensor | None, rate: float
) -> torch.Tensor:
    real = None if real_BK is None else real_BK[:, None, None]
    if rate and q_BHQE.is_cpu:  # torch's fused kernel for CPUs has no dropout
        return _AttentionWithDropout.apply(q_BHQE, k_BHKE, v_BHKE, real, rate)
    return scaled_dot_product_attention(q_BHQE, k_BHKE, v_BHKE, real, rate)


class _AttentionWithDropout(torch.autograd.Function):
    """Works through a few documents at a time, and keeps the probabilities alone."""

    @staticmethod
    def forward(
        ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, real: torch.Tensor | None, rate: float
    ) -> torch.Tensor:
        documents, heads, queries, width = q.shape
        step = max(1, _SCORES_AT_ONCE // max(1, heads * queries * k.shape[2]))
        ctx.blocks = [slice(start, start + step) for start in range(0, documents, step)]
        q, out, kept = q * width**-0.5, _empty_like(q), []
        for rows in ctx.blocks:
            scores = q[rows] @ k[rows].mT
            if real is not None and not real[rows].all():
                scores += torch.where(real[rows], 0.0, -torch.inf)
            chances, mask = torch.softmax(scores, -1), mask_like(scores, rate)
            out[rows] = torch.mul(chances, mask, out=scores) @ v[rows]
            kept += [chances, mask]
        ctx.save_for_backward(q, k, v, *kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        q, k, v, *kept = ctx.saved_tensors
        grad_q, grad_k, grad_v = map(_empty_like, (q, k, v))
        for rows, chances, mask in zip(ctx.blocks, kept[::2], kept[1::2], strict=True):
            grad_v[rows] = (chances * mask).mT @ grad[rows]
            grad_scores = torch._softmax_backward_data((grad[rows] @ v[rows].mT).mul_(mask), chances, -1, q.dtype)
            torch.mul(grad_scores @ k[rows], q.shape[3] ** -0.5, out=grad_q[rows])
            grad_k[rows] = grad_scores.mT @ q[rows]
        return grad_q, grad_k, grad_v, None, None


def _empty_like(x_BHQE: torch.Tensor) -> torch.Tensor:
    """Stored token by token, so that the layers around take it without a copy."""
    return torch.empty_like(x_BHQE.transpose(1, 2), memory_format=torch.contiguous_format).transpose(1, 2)
