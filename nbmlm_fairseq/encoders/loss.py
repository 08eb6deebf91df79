"""The projection to the vocabulary and the cross-entropy in one, so that the logits are never all held."""

from __future__ import annotations

from typing import Any

import torch

_LOGITS_AT_ONCE = {"cpu": 1 << 24, "gpu": 1 << 27}
_LEAST = 1e-37  # a smaller probability underflows. This caps a token's reported loss, and leaves its gradient alone


def token_loss(x_ND: torch.Tensor, weight_VD: torch.Tensor, bias_V: torch.Tensor | None, ids_N: torch.Tensor) -> Any:
    """``cross_entropy(linear(x, weight, bias), ids, reduction="sum")``, in float32."""
    device = x_ND.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight_VD.dtype
    bias_V = weight_VD.new_zeros(len(weight_VD)) if bias_V is None else bias_V
    with torch.autocast(device, enabled=False):
        return _TokenLoss.apply(x_ND.to(dtype), weight_VD.to(dtype), bias_V.to(dtype), ids_N, torch.is_grad_enabled())


class _TokenLoss(torch.autograd.Function):
    """One buffer holds a chunk's logits, then its probabilities, then their gradient, which is used at once."""

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, ids: torch.Tensor, training: bool
    ) -> torch.Tensor:
        chunks = max(1, -(-len(x) * len(weight) // _LOGITS_AT_ONCE["cpu" if x.is_cpu else "gpu"]))
        step = max(1, -(-len(x) // chunks))
        buffer, loss = x.new_empty(step, len(weight)), x.new_zeros((), dtype=torch.float32)
        if training:
            grad_x, grad_bias = torch.empty_like(x), torch.zeros_like(bias)
            grad_weight = torch.empty_like(weight) if len(x) else torch.zeros_like(weight)
            ctx.grads = grad_x, grad_weight, grad_bias
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            logits, targets = torch.addmm(bias, x[rows], weight.T, out=buffer[: len(x[rows])]), ids[rows, None]
            if logits.is_cpu and logits.dtype == torch.float32:
                chances = torch.softmax(logits, 1, out=logits)
            else:
                chances = torch.softmax(logits, 1, dtype=torch.float32)
            right = chances.gather(1, targets)
            loss -= right.clamp(min=_LEAST).log().sum()
            if training:
                errors = chances.scatter_(1, targets, right - 1).to(x.dtype)
                torch.mm(errors, weight, out=grad_x[rows])
                grad_weight.addmm_(errors.T, x[rows], beta=int(start > 0))
                grad_bias += errors.sum(0)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        grads, ctx.grads = ctx.grads, None  # with no other owner, autograd keeps them rather than copies
        unscaled = scale.is_cpu and scale == 1
        return (*(grad if unscaled else grad.mul_(scale) for grad in grads), None, None)
