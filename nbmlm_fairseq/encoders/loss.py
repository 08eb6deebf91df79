"""The projection to the vocabulary and the cross-entropy in one, so that the logits are never all held at once.

The letters after a name give its shape: N targets, D dimensions of a state, and V tokens in the vocabulary.
"""

from __future__ import annotations

import math
from typing import Any

import torch

_LOGITS_AT_ONCE = {"cpu": 1 << 24, "gpu": 1 << 27}
# A smaller probability would underflow. This caps the loss that a token reports, and leaves its gradient alone.
_LEAST_PROBABILITY = 1e-37


def token_loss(x_ND: torch.Tensor, weight_VD: torch.Tensor, bias_V: torch.Tensor | None, ids_N: torch.Tensor) -> Any:
    """Return ``cross_entropy(linear(x, weight, bias), ids, reduction="sum")``, in float32."""
    device = x_ND.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight_VD.dtype
    if bias_V is None:
        bias_V = weight_VD.new_zeros(len(weight_VD))
    needs_gradients = torch.is_grad_enabled()  # inside a Function's forward, that is always false
    with torch.autocast(device, enabled=False):
        return _TokenLoss.apply(x_ND.to(dtype), weight_VD.to(dtype), bias_V.to(dtype), ids_N, needs_gradients)


class _TokenLoss(torch.autograd.Function):
    """Works through the targets in chunks, and computes the gradients in the forward pass already.

    One buffer holds a chunk's logits, then its probabilities, and then the logits' gradient, which is used at once.
    """

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, ids: torch.Tensor, needs_gradients: bool
    ) -> torch.Tensor:
        chunk_size = _chunk_size(x, vocabulary_size=len(weight))
        buffer = x.new_empty(chunk_size, len(weight))
        loss = x.new_zeros((), dtype=torch.float32)
        if needs_gradients:
            grad_x = torch.empty_like(x)
            grad_bias = torch.zeros_like(bias)
            # The first chunk overwrites this gradient, so it needs zeros only if there is no chunk.
            grad_weight = torch.empty_like(weight) if len(x) else torch.zeros_like(weight)
            ctx.grads = (grad_x, grad_weight, grad_bias)

        for start in range(0, len(x), chunk_size):
            rows = slice(start, start + chunk_size)
            states = x[rows]
            targets = ids[rows, None]
            logits = torch.addmm(bias, states, weight.T, out=buffer[: len(states)])
            probabilities = _softmax(logits)
            target_probabilities = probabilities.gather(1, targets)
            loss -= target_probabilities.clamp(min=_LEAST_PROBABILITY).log().sum()
            if needs_gradients:
                # The gradient of the logits is the probabilities, less one at each target.
                grad_logits = probabilities.scatter_(1, targets, target_probabilities - 1).to(x.dtype)
                torch.mm(grad_logits, weight, out=grad_x[rows])
                grad_weight.addmm_(grad_logits.T, states, beta=0 if start == 0 else 1)
                grad_bias += grad_logits.sum(0)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        grads = ctx.grads
        ctx.grads = None  # autograd takes over a gradient that has no other owner, and would otherwise copy it
        is_unscaled = scale.is_cpu and scale == 1  # on a GPU, that comparison would make the host wait
        if not is_unscaled:
            for grad in grads:
                grad.mul_(scale)
        return (*grads, None, None)


def _chunk_size(x: torch.Tensor, vocabulary_size: int) -> int:
    """Return the number of targets in a chunk, such that the chunks are as few and as even as they can be."""
    most_logits = _LOGITS_AT_ONCE["cpu" if x.is_cpu else "gpu"]
    chunks = max(1, math.ceil(len(x) * vocabulary_size / most_logits))
    return max(1, math.ceil(len(x) / chunks))


def _softmax(logits: torch.Tensor) -> torch.Tensor:
    """Return the probabilities in float32. On a CPU, they overwrite logits that are float32 already."""
    if logits.is_cpu and logits.dtype == torch.float32:
        return torch.softmax(logits, 1, out=logits)
    return torch.softmax(logits, 1, dtype=torch.float32)
