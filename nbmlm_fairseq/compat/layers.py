"""Drops the unused copies of their weights that fairseq's encoder layers hold.

The copies double a layer's parameters. They get no gradient, which breaks ``pytorch_ddp``, and they go stale as the
real weights train. Stock fairseq fills them in when it loads a checkpoint, so it still reads ours.
"""

from __future__ import annotations

from typing import Any

import torch
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

from nbmlm_fairseq.compat.checks import require
from nbmlm_fairseq.encoders.roberta import UNUSED_COPIES


class _LayerWithoutCopies(TransformerEncoderLayerBase):
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Ignore the copies in a stock checkpoint, and skip the stock layer's method, which would make them again."""
        for name in UNUSED_COPIES:
            state_dict.pop(prefix + name, None)
        torch.nn.Module._load_from_state_dict(self, state_dict, prefix, *args)


def drop_unused_copies(model: torch.nn.Module) -> None:
    stock_layers = [module for module in model.modules() if type(module) is TransformerEncoderLayerBase]
    for layer in stock_layers:
        require(torch.nn.Module, "_load_from_state_dict", "load RoBERTa's layers without their unused weights")
        layer.__class__ = _LayerWithoutCopies
        for name in UNUSED_COPIES:
            delattr(layer, name)
