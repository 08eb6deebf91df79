"""How many tokens one training pass of a model should take on its device."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

_STATES_ON_A_CPU = 1 << 20  # tokens times the model's width; so few stay in the cache
_BYTES_A_PARAMETER = 24  # the weights and the gradients in both precisions, Adam's two moments, and DDP's buffer
_BYTES_FOR_THE_LOSS = 3 << 29  # one chunk of logits, with its probabilities and its gradient
_MARGIN = 1.5  # for the estimate's error, the backward pass's own tensors, and fragmentation
_LEAST_TOKENS = 512


def tokens_that_fit(model: Any) -> int:
    """Return the number of tokens for one pass. On a GPU it is an estimate, from the memory that this process can have.

    There it is rounded down to a power of two, so that runs on the same card group their samples in the same way.
    """
    embedding = _token_embedding(model)
    if embedding.weight.is_cpu:
        return _STATES_ON_A_CPU // embedding.embedding_dim
    free, _ = torch.cuda.mem_get_info()
    parameters = sum(parameter.numel() for parameter in model.parameters())
    room = free + torch.cuda.memory_reserved() - _BYTES_A_PARAMETER * parameters - _BYTES_FOR_THE_LOSS
    tokens = max(_LEAST_TOKENS, int(room / (_MARGIN * bytes_a_token(model))))
    return 2 ** (tokens.bit_length() - 1)


def bytes_a_token(model: Any) -> int:
    """Estimate what the backward pass keeps of each token: about the input and the output of every linear layer."""
    embedding = _token_embedding(model)
    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    inner_layers = [layer for layer in layers if layer.out_features != embedding.num_embeddings]
    return embedding.weight.element_size() * sum(layer.in_features + layer.out_features for layer in inner_layers)


def _token_embedding(model: Any) -> nn.Embedding:
    return next(module for module in model.modules() if isinstance(module, nn.Embedding))
